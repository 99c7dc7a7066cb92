// Runs a WASM plan. The module holds the steps and shares them among the threads, so a run is one call.
/** @import { Backend, Context } from "./internal.js" */

/** A module whose one function splats three zeros and then runs `instruction`. @param {number[]} instruction */
function supports(...instruction) {
  const body = [0, ...[0, 0, 0].flatMap(() => [65, 0, 253, 15]), 253, ...instruction, 11];
  const start = [0, 97, 115, 109, 1, 0, 0, 0, 1, 5, 1, 96, 0, 1, 123, 3, 2, 1, 0];
  return globalThis.WebAssembly?.validate(Uint8Array.of(...start, 10, body.length + 2, 1, body.length, ...body));
}
const [BITSELECT, RELAXED_MADD] = [[82], [133, 2]];

const WORKER = `onmessage = ({ data: [module, memory, thread] }) => {
  new WebAssembly.Instance(module, { env: { memory } }).exports.work(thread);
  close();
};`;

/** @param {Context} context @returns {Promise<Backend>} */
export async function create({ plan, options, download }) {
  if (!supports(...BITSELECT)) throw new Error("there is no WebAssembly SIMD here");
  const { relaxed, plain, pages, max_threads } = plan.module;
  const usual = Math.min(Math.ceil((globalThis.navigator?.hardwareConcurrency ?? 1) / 2), 8);
  const threads = globalThis.crossOriginIsolated ? Math.min(Math.max(options.threads ?? usual, 1), max_threads) : 1;
  const files = download(supports(...RELAXED_MADD) ? relaxed : plain);
  const memory = new WebAssembly.Memory({ initial: pages, maximum: pages, shared: threads > 1 });

  const compiling = files.code.then((code) => {
    const bytes = code.slice();
    // The flag after the import's name and kind says whether memory is shared, which only isolated pages allow.
    if (threads === 1) bytes[String.fromCharCode(...bytes.subarray(0, 1024)).indexOf("memory\x02") + 7] = 1;
    return WebAssembly.instantiate(bytes, { env: { memory } });
  });
  const uploads = files.weights.map(async (data, pool) => data && new Uint8Array(memory.buffer).set(await data, plan.pools[pool].address));
  const [{ module, instance }] = await Promise.all([compiling, ...uploads]);
  const { run, stop } = /** @type {Record<string, Function>} */ (instance.exports);

  // A run never waits for a worker, so one that is slow to start, or is forbidden, only costs speed.
  /** @type {Worker[]} */
  const workers = [];
  const script = threads > 1 ? URL.createObjectURL(new Blob([WORKER], { type: "text/javascript" })) : "";
  for (let thread = 1; thread < threads; thread++) {
    workers.push(new Worker(script));
    workers[thread - 1].postMessage([module, memory, thread]);
  }

  let words = new Uint32Array(memory.buffer);
  const place = (/** @type {number} */ view) => (plan.pools[plan.views[view].pool].address + plan.views[view].offset) / 4;
  return {
    lost: false,
    dispose() {
      stop();
      for (const worker of workers) worker.terminate();
      if (script) URL.revokeObjectURL(script);
      words = new Uint32Array();
    },
    async run({ sizes, steps, writes, reads }) {
      if (plan.io.sizes !== null) words.set(sizes, place(plan.io.sizes));
      if (plan.io.status !== null) words[place(plan.io.status)] = 0;
      for (const write of writes) words.set(write.words ?? [], place(write.view));
      if (steps.length) run(threads, steps[0], steps[0] + steps.length);
      for (const read of reads) read.words = words.slice(place(read.view), place(read.view) + read.count);
    },
  };
}
