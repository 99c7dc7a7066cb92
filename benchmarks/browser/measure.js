// How the pages time a run.

export const SHIPPED = ["shader-f16", "subgroups", "packed_4x8_integer_dot_product"];
export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const cpuSeconds = async () => (await fetch("/cpu")).json();

export async function describe() {
  const { info } = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  return `${info.vendor} ${info.architecture}, ${navigator.userAgent.match(/Chrome\/\d+/)}`;
}

/** The launcher turns matrix units on, which customers' browsers do not, so only `matrix` builds may use them. */
export async function loadBundle(folder, matrix) {
  const { load } = await import(`/site/${folder}/gpuconv.js`);
  return load(`/site/${folder}/`, { targets: ["webgpu"], cache: false, features: matrix ? undefined : SHIPPED });
}

export async function openOnnxruntime(file, matrix, options) {
  const features = Object.getOwnPropertyDescriptor(GPUAdapter.prototype, "features");
  Object.defineProperty(GPUAdapter.prototype, "features", {
    get() {
      return new Set([...features.get.call(this)].filter((name) => matrix || !name.includes("matrix")));
    },
  });
  const ort = await import("/peers/ort.webgpu.min.mjs");
  return [ort, await ort.InferenceSession.create(`/site/${file}`, { executionProviders: ["webgpu"], ...options })];
}

async function timesOf(run, milliseconds, least) {
  const times = [];
  for (const end = performance.now() + milliseconds; times.length < least || performance.now() < end; ) {
    const start = performance.now();
    await run();
    times.push(performance.now() - start);
  }
  return times;
}

/** One awaited run at a time: the median, and what each costs all the browser's processes in CPU time. */
export async function steady(run, milliseconds = 700) {
  for (let i = 0; i < 4; i++) await run();
  const before = await cpuSeconds();
  const times = await timesOf(run, milliseconds, 5);
  return { ms: median(times), cpu: (1000 * ((await cpuSeconds()) - before)) / times.length };
}

/** The median of each, as they take short turns. The host's share drifts by more than near equals differ. */
export async function inTurns(runs, rounds = 25, milliseconds = 40) {
  const times = runs.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (const [number, run] of runs.entries()) {
      await run();
      times[number].push(...(await timesOf(run, milliseconds, 1)));
    }
  }
  return times.map(median);
}

/** Milliseconds a run, with four under way. */
export async function overlapped(run, milliseconds = 500) {
  let count = 0;
  const start = performance.now();
  const lane = async () => {
    for (; performance.now() < start + milliseconds; count++) await run();
  };
  await Promise.all([lane(), lane(), lane(), lane()]);
  return (performance.now() - start) / count;
}

/** Milliseconds that the GPU spends in a run's compute passes. */
export async function gpuTime(device, run, warmUp = 300) {
  const querySet = device.createQuerySet({ type: "timestamp", count: 512 });
  const resolved = device.createBuffer({ size: 4096, usage: GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC });
  const host = device.createBuffer({ size: 4096, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  const { beginComputePass } = GPUCommandEncoder.prototype;
  const times = [];
  let used;
  // An idle GPU lowers its clock.
  for (const end = performance.now() + warmUp; performance.now() < end; ) await Promise.all([run(), device.queue.onSubmittedWorkDone()]);
  GPUCommandEncoder.prototype.beginComputePass = function () {
    return beginComputePass.call(this, { timestampWrites: { querySet, beginningOfPassWriteIndex: used++, endOfPassWriteIndex: used++ } });
  };
  while (times.length < 9) {
    used = 0;
    await run();
    const encoder = device.createCommandEncoder();
    encoder.resolveQuerySet(querySet, 0, used, resolved, 0);
    encoder.copyBufferToBuffer(resolved, 0, host, 0, 8 * used);
    device.queue.submit([encoder.finish()]);
    await host.mapAsync(GPUMapMode.READ);
    times.push(Number(new BigInt64Array(host.getMappedRange(), 0, used).reduce((sum, tick, i) => sum + (i % 2 ? tick : -tick), 0n)) / 1e6);
    host.unmap();
  }
  GPUCommandEncoder.prototype.beginComputePass = beginComputePass;
  return median(times);
}

/** From now on, a peer waits for a mapping as gpuconv does: it speaks to the device until the result is there. */
export function waitPromptly(device) {
  const { mapAsync } = GPUBuffer.prototype;
  GPUBuffer.prototype.mapAsync = async function (...range) {
    const wait = { over: false };
    const done = mapAsync.apply(this, range).finally(() => (wait.over = true));
    while (!wait.over) {
      device.pushErrorScope("validation");
      device.queue.submit([]);
      await device.popErrorScope();
    }
    return done;
  };
}
