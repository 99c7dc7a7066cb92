// The GPU's time for a model of one operator, and its bandwidth.
import { gpuTime, loadBundle } from "./measure.js";

export async function time(matrix, samples) {
  const model = await loadBundle("bundle", matrix);
  const inputs = {};
  for (const { name, shape } of model.inputs) inputs[name] = { data: new Float32Array(await (await fetch(`/site/${name}.bin`)).arrayBuffer()), shape };
  const { y } = await model.run(inputs);
  return { ms: await gpuTime(model.device, () => model.run(inputs)), y: samples.map((at) => y.data[at]) };
}

/** Gigabytes a second, read and written, of a kernel that copies 128 MiB. */
export async function bandwidth() {
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  const [device, size] = [await adapter.requestDevice({ requiredFeatures: ["timestamp-query"] }), 2 ** 27];
  const code = `@group(0) @binding(0) var<storage> a: array<vec4u>; @group(0) @binding(1) var<storage, read_write> b: array<vec4u>;
    @compute @workgroup_size(256) fn main(@builtin(global_invocation_id) i: vec3u) { b[i.x] = a[i.x] + i.x; }`;
  const pipeline = device.createComputePipeline({ layout: "auto", compute: { module: device.createShaderModule({ code }) } });
  const buffers = Array.from({ length: 8 }, () => device.createBuffer({ size, usage: GPUBufferUsage.STORAGE }));
  const ms = await gpuTime(device, () => {
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipeline);
    for (const i of buffers.keys()) {
      const entries = [0, 1].map((binding) => ({ binding, resource: { buffer: buffers[(i + 4 * binding) % 8] } }));
      pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
      pass.dispatchWorkgroups(size / 16 / 256);
    }
    pass.end();
    device.queue.submit([encoder.finish()]);
  });
  return (2 * size * buffers.length) / ms / 1e6;
}
