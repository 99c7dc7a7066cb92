// The GPU's time for a model of one operator, and its bandwidth.
import { gpuTime, loadBundle, overlapped } from "./measure.js";

// Milliseconds. A GPU that idles while weights load falls to a fifth of its clock, and short runs do not raise it.
const WAKING = 3000;
const [BUFFERS, BYTES] = [8, 2 ** 27];

/** `copy` is the gigabytes a second, read and written, that a copy reaches just before. */
export async function time(matrix, samples) {
  const model = await loadBundle("bundle", matrix);
  const inputs = {};
  for (const { name, shape } of model.inputs) inputs[name] = { data: new Float32Array(await (await fetch(`/site/${name}.bin`)).arrayBuffer()), shape };
  const { y } = await model.run(inputs);
  const copy = copier(model.device);
  await overlapped(copy, WAKING);
  return {
    copy: (2 * BYTES * BUFFERS) / (await gpuTime(model.device, copy, 0)) / 1e6,
    ms: await gpuTime(model.device, () => model.run(inputs), 20),
    y: samples.map((at) => y.data[at]),
  };
}

function copier(device) {
  const code = `@group(0) @binding(0) var<storage> a: array<vec4u>; @group(0) @binding(1) var<storage, read_write> b: array<vec4u>;
    @compute @workgroup_size(256) fn main(@builtin(global_invocation_id) i: vec3u) { b[i.x] = a[i.x] + i.x; }`;
  const pipeline = device.createComputePipeline({ layout: "auto", compute: { module: device.createShaderModule({ code }) } });
  const buffers = Array.from({ length: BUFFERS }, () => device.createBuffer({ size: BYTES, usage: GPUBufferUsage.STORAGE }));
  return () => {
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipeline);
    for (const i of buffers.keys()) {
      const entries = [0, 1].map((binding) => ({ binding, resource: { buffer: buffers[(i + (binding * BUFFERS) / 2) % BUFFERS] } }));
      pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
      pass.dispatchWorkgroups(BYTES / 16 / 256);
    }
    pass.end();
    device.queue.submit([encoder.finish()]);
    return device.queue.onSubmittedWorkDone();
  };
}
