// Times the parts of a run. It is loaded only when a page asks for that.
/** @import { Backend, Job, Program, Travel } from "./internal.js" */
/** @import { Times } from "./gpuconv.js" */
import { checked } from "./equipment.js";
import { sleep } from "./pace.js";

const QUERIES = 4096; // the most in a set
const TICKS = 20; // that a measurement should span, where the clock is coarse
const MOST_REPEATS = 500;

/** How often each of a program's steps is repeated, as its last timing suggested. @type {WeakMap<Program, number[]>} */
const learnt = new WeakMap();

/**
 * A way of making the run, one part at a time.
 * @param {Program} program @param {Backend} backend @param {(times: Times) => void} report
 * @returns {Travel}
 */
export function timed(program, backend, report) {
  const { device, gl } = backend;
  const extension = gl?.getExtension("EXT_disjoint_timer_query_webgl2");
  const hasStamps = device?.features.has("timestamp-query");
  /** @type {Times} */
  const times = { steps: program.plan.steps.map(() => 0), upload: 0, download: 0, timer: hasStamps || extension ? "gpu" : "page" };
  report(times);
  return async (job) => {
    const submit = (/** @type {Partial<Job>} */ part) => program.run({ ...job, start: 0, stop: 0, writes: [], reads: [], ...part });
    const measure = async (/** @type {Partial<Job>} */ part) => {
      const start = performance.now();
      await (await submit(part))[0];
      return performance.now() - start;
    };
    times.upload += await measure({ writes: job.writes });
    const steps = Array.from({ length: job.stop - job.start }, (_, i) => job.start + i);
    if (device && hasStamps) {
      // The steps of a plan that keeps nothing may be gone through again, with the repeats that they have shown to need.
      const isPure = !program.plan.control && program.plan.pools.every((pool) => pool.role !== "state");
      let found = await stamped(program, device, steps, job);
      for (let round = 0; isPure && !found.isFine && round < 3; round++) found = await stamped(program, device, steps, job);
      steps.forEach((step, i) => (times.steps[step] += found.ms[i]));
    } else {
      const idle = Math.min(await measure({}), await measure({}));
      for (const start of steps) {
        const query = gl && extension ? gl.createQuery() : null;
        // A query must end before the commands are flushed, or it counts the wait that follows.
        const around = (/** @type {() => void} */ onDevice) => (query ? [{ view: program.plan.steps[start].views[0], count: 0, runs: [], onDevice }] : []);
        const writes = around(() => query && gl?.beginQuery(extension.TIME_ELAPSED_EXT, query));
        const reads = around(() => gl?.endQuery(extension.TIME_ELAPSED_EXT));
        const byClock = Math.max((await measure({ start, stop: start + 1, writes, reads })) - idle, 0);
        const byQuery = gl && query && (await elapsed(gl, query, extension));
        if (byQuery === null) times.timer = "page";
        times.steps[start] += byQuery ?? byClock;
      }
    }
    times.download += await measure({ reads: job.reads });
    return [Promise.resolve()];
  };
}

/** Milliseconds, or null if something disturbed the GPU's clock. @param {WebGL2RenderingContext} gl @param {WebGLQuery} query @param {any} extension */
async function elapsed(gl, query, extension) {
  const isReady = () => gl.getQueryParameter(query, gl.QUERY_RESULT_AVAILABLE);
  for (let tries = 0; !isReady() && tries < 500; tries++) await sleep(1);
  const ms = isReady() && !gl.getParameter(extension.GPU_DISJOINT_EXT) ? gl.getQueryParameter(query, gl.QUERY_RESULT) / 1e6 : null;
  gl.deleteQuery(query);
  return ms;
}

/**
 * Each step in a pass of its own, between two timestamps. Browsers round those, so a short step is repeated in its pass.
 * @param {Program} program @param {GPUDevice} device @param {number[]} steps @param {Job} job
 */
async function stamped(program, device, steps, { size }) {
  const repeats = learnt.get(program) ?? program.plan.steps.map(() => 1);
  learnt.set(program, repeats);
  /** @type {bigint[]} */
  let stamps = [];
  for (let first = 0; first < steps.length; first += QUERIES / 2) {
    const some = steps.slice(first, first + QUERIES / 2);
    const [count, { QUERY_RESOLVE, COPY_SRC, COPY_DST, MAP_READ }] = [2 * some.length, GPUBufferUsage];
    const querySet = device.createQuerySet({ type: "timestamp", count });
    const [resolved, host] = [QUERY_RESOLVE | COPY_SRC, COPY_DST | MAP_READ].map((usage) => device.createBuffer({ size: 8 * count, usage }));
    try {
      const error = await checked(device, () => {
        some.forEach((step, i) => {
          const encoder = device.createCommandEncoder(); // one each, which keeps a submission clear of the watchdog
          const pass = encoder.beginComputePass({ timestampWrites: { querySet, beginningOfPassWriteIndex: 2 * i, endOfPassWriteIndex: 2 * i + 1 } });
          for (let n = 0; n < repeats[step]; n++) program.dispatch?.(pass, step, size);
          pass.end();
          device.queue.submit([encoder.finish()]);
        });
        const encoder = device.createCommandEncoder();
        encoder.resolveQuerySet(querySet, 0, count, resolved, 0);
        encoder.copyBufferToBuffer(resolved, 0, host, 0, 8 * count);
        device.queue.submit([encoder.finish()]);
      });
      if (error) throw error;
      await host.mapAsync(GPUMapMode.READ);
      stamps = stamps.concat([...new BigUint64Array(host.getMappedRange())]);
    } finally {
      for (const item of [querySet, resolved, host]) item.destroy();
    }
  }
  /** @type {(a: bigint, b: bigint) => bigint} */
  const divisor = (a, b) => (b ? divisor(b, a % b) : a);
  const tick = Math.min(Number(stamps.reduce(divisor, 0n)) / 1e6, 0.1); // in ms. Few stamps may share more by chance
  let isFine = true;
  const ms = steps.map((step, i) => {
    const [span, count] = [stamps[2 * i] ? Math.max(Number(stamps[2 * i + 1] - stamps[2 * i]), 0) / 1e6 : 0, repeats[step]];
    isFine &&= 2 * span >= TICKS * tick || count === MOST_REPEATS;
    repeats[step] = Math.min(Math.ceil((count * TICKS * tick) / Math.max(span, tick / 2)) || 1, MOST_REPEATS);
    return span / count;
  });
  return { ms, isFine };
}
