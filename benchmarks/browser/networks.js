// Times one model on one side, from a typed array to typed arrays, in the fastest way that the side's manual gives.
import { gpuTime, inTurns, loadBundle, openOnnxruntime, overlapped, steady, waitPromptly } from "./measure.js";

const ARRAYS = { float32: Float32Array, int32: Int32Array, int64: BigInt64Array };

// Each gives a run, whose result is the list of outputs, and its device.
const SIDES = {
  async gpuconv(folder, { name, data, shape }, _, matrix) {
    const model = await loadBundle(folder, matrix);
    return [async () => Object.values(await model.run({ [name]: { data, shape } })).map((tensor) => tensor.data), model.device];
  },
  async captured(file, { name, dtype, data, shape }, dims, matrix) {
    const [ort, session] = await openOnnxruntime(file, matrix, { enableGraphCapture: true, preferredOutputLocation: "gpu-buffer" });
    const [device, bytes] = [await ort.env.webgpu.device, dims.reduce((a, b) => a * b, 4)];
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    const [x, y] = [data.byteLength, bytes].map((size) => device.createBuffer({ size: (size + 15) & ~15, usage }));
    const host = device.createBuffer({ size: bytes, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
    const feeds = { [name]: ort.Tensor.fromGpuBuffer(x, { dataType: dtype, dims: shape }) };
    const fetches = { y: ort.Tensor.fromGpuBuffer(y, { dataType: "float32", dims }) };
    async function run() {
      device.queue.writeBuffer(x, 0, data);
      await session.run(feeds, fetches);
      const encoder = device.createCommandEncoder();
      encoder.copyBufferToBuffer(y, 0, host, 0, bytes);
      device.queue.submit([encoder.finish()]);
      await host.mapAsync(GPUMapMode.READ);
      const result = new Float32Array(host.getMappedRange()).slice();
      host.unmap();
      return [result];
    }
    return [run, device];
  },
  async uncaptured(file, { name, dtype, data, shape }, _, matrix) {
    const [ort, session] = await openOnnxruntime(file, matrix);
    return [async () => [(await session.run({ [name]: new ort.Tensor(dtype, data, shape) })).y.data], await ort.env.webgpu.device];
  },
  async litert(file, { data, shape }) {
    const litert = await import("/peers/litert.js");
    await litert.loadLiteRt("/peers/litert/", { jspi: true });
    const model = await litert.loadAndCompile(`/site/${file}`, { accelerator: "webgpu" });
    async function run() {
      const input = new litert.Tensor(data, shape);
      const outputs = await model.run(input);
      const values = await Promise.all(outputs.map((tensor) => tensor.data()));
      for (const tensor of [input, ...outputs]) tensor.delete();
      return values;
    }
    return [run, await litert.getWebGpuDevice()];
  },
};

/** Only the first of the builds is timed from a cold start. */
export async function time(side, builds, input, outputShape) {
  const data = new ARRAYS[input.dtype](await (await fetch("/site/x.bin")).arrayBuffer());
  const [results, runs] = [[], []];
  for (const [file, matrix] of builds) {
    const start = performance.now();
    const [run, device] = await SIDES[side](file, { ...input, data }, outputShape, matrix);
    await run();
    const result = { first: performance.now() - start, ...(await steady(run)), outputs: (await run()).map((y) => Array.from(y)) };
    if (side === "gpuconv") Object.assign(result, { overlapped: await overlapped(run), gpu: await gpuTime(device, run) });
    else if (device) result.prompt = (waitPromptly(device), await steady(run)).ms;
    results.push(result);
    runs.push(run);
  }
  if (runs.length > 1) (await inTurns(runs)).forEach((ms, number, [first]) => (results[number].relative = ms / first));
  return results;
}
