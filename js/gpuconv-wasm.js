// Runs WASM plans. One module holds the steps of them all and shares them among the threads, so a run is one call.
/** @import { Backend, Device, Plan, Pool } from "./internal.js" */
/** @import { Options } from "./gpuconv.js" */

/** A module whose one function splats three zeros and then runs `instruction`. @param {number[]} instruction */
function supports(...instruction) {
  const body = [0, ...[0, 0, 0].flatMap(() => [65, 0, 253, 15]), 253, ...instruction, 11];
  const start = [0, 97, 115, 109, 1, 0, 0, 0, 1, 5, 1, 96, 0, 1, 123, 3, 2, 1, 0];
  return globalThis.WebAssembly?.validate(Uint8Array.of(...start, 10, body.length + 2, 1, body.length, ...body));
}
const [BITSELECT, RELAXED_MADD] = [[82], [133, 2]];
const [PAGE, LINE] = [1 << 16, 64];

const WORK = "(([module, memory, thread]) => new WebAssembly.Instance(module, { env: { memory } }).exports.work(thread))";
/** Loads one of Node's modules, where there are no web workers. @type {((name: string) => any) | undefined} */
const node = "Worker" in globalThis ? undefined : /** @type {any} */ (globalThis).process?.getBuiltinModule;

/** @param {Options} options @returns {Device} */
export function probe(options) {
  if (!supports(...BITSELECT)) throw new Error("there is no WebAssembly SIMD here");
  return { open: async (_, plan) => create(plan.module, options) };
}

/** @param {Plan["module"]} module @param {Options} options */
function create({ relaxed, plain, pages, max_threads, fixed_bytes = 0 }, options) {
  const cores = node?.("os").availableParallelism() ?? globalThis.navigator?.hardwareConcurrency ?? 1;
  const usual = Math.min(Math.ceil(cores / 2), 8);
  const threads = node || globalThis.crossOriginIsolated ? Math.min(Math.max(options.threads ?? usual, 1), max_threads) : 1;
  const memory = new WebAssembly.Memory({ initial: Math.ceil(fixed_bytes / PAGE) || pages, maximum: pages, shared: threads > 1 });
  /** @type {Worker[]} */
  const workers = [];
  let [script, disposed] = ["", false];
  /** @type {Record<string, Function> | undefined} */
  let exports;
  /** @type {Promise<Record<string, Function>> | undefined} */
  let started;

  /** @param {unknown[]} data @returns {Worker} */
  function spawn(data) {
    if (node) {
      const code = `${WORK}(process.getBuiltinModule("worker_threads").workerData)`;
      const worker = new (node("worker_threads").Worker)(code, { eval: true, workerData: data });
      worker.on("error", () => {}).unref(); // a model that is never disposed must not keep the process alive
      return worker;
    }
    script ||= URL.createObjectURL(new Blob([`onmessage = ({ data }) => close(${WORK}(data))`], { type: "text/javascript" }));
    const worker = new Worker(script);
    worker.postMessage(data);
    return worker;
  }

  /** @param {(blob: number) => Promise<Uint8Array<ArrayBuffer>>} file */
  async function start(file) {
    const bytes = await file(supports(...RELAXED_MADD) ? relaxed : plain);
    // The flag after the import's name and kind says whether memory is shared, which only isolated pages allow.
    if (threads === 1) bytes[String.fromCharCode(...bytes.subarray(0, 1024)).indexOf("memory\x02") + 7] = 1;
    const { module, instance } = await WebAssembly.instantiate(bytes, { env: { memory } });
    if (disposed) throw new Error("disposed"); // by a load that failed meanwhile, and would leave the workers running
    exports = /** @type {Record<string, Function>} */ (instance.exports);
    // A run never waits for a worker, so one that is slow to start, or that the page's policy forbids, only costs speed.
    try {
      while (workers.length + 1 < threads) workers.push(spawn([module, memory, workers.length + 1]));
      Atomics.wait(new Int32Array(memory.buffer), 0, 0, 0); // which throws on a thread that may not block
      exports.may_sleep?.();
    } catch {}
    return exports;
  }

  /** The address and the bytes of each pool of state. @type {Map<string, number[]>} */
  let state = new Map();

  /** State comes first, and moves up when some of it grows. Plans take turns in the memory after it. @param {Pool[]} pools */
  function place(pools) {
    const lined = (/** @type {Pool} */ { bytes }) => Math.ceil(bytes / LINE) * LINE;
    const sizes = new Map([...state].map(([name, [, bytes]]) => [name, bytes]));
    for (const pool of pools) if (pool.name) sizes.set(pool.name, Math.max(lined(pool), sizes.get(pool.name) ?? 0));
    let end = fixed_bytes;
    const next = (/** @type {number} */ bytes) => (end += bytes) - bytes;
    const moved = new Map([...sizes].map(([name, bytes]) => [name, [next(bytes), bytes]]));
    const addresses = pools.map((pool) => moved.get(pool.name ?? "")?.[0] ?? pool.address ?? next(lined(pool)));
    if (end > memory.buffer.byteLength) memory.grow(Math.ceil((end - memory.buffer.byteLength) / PAGE));
    for (const [name, [from, bytes]] of [...state].reverse()) new Uint8Array(memory.buffer).copyWithin(moved.get(name)?.[0] ?? from, from, from + bytes);
    if (`${[...moved]}` !== `${[...state]}`) backend.version++;
    state = moved;
    return addresses;
  }

  /** @type {Backend} */
  const backend = {
    lost: false,
    alignment: LINE,
    version: 0,
    start: (file) => (started ??= start(file)),
    dispose() {
      disposed = true;
      exports?.stop();
      for (const worker of workers) worker.terminate();
      if (script) URL.revokeObjectURL(script);
    },
    upload: async (pool, data) => new Uint8Array(memory.buffer).set(data, pool.address ?? 0),

    async compile(_, { io, module: { table, first_step = 0 } }, file) {
      const { run } = await (started ??= start(file));
      /** Of each view, in words. @type {number[]} */
      let places;
      return {
        allocate({ pools, views }) {
          const addresses = place(pools);
          places = views.map((view) => (addresses[view.pool] + view.offset) / 4);
          if (table) new Uint32Array(memory.buffer, table).set(places.map((word) => 4 * word));
        },
        async run({ sizes, start: first, stop, writes, reads }) {
          const words = new Uint32Array(memory.buffer);
          if (io.sizes !== null) words.set(sizes, places[io.sizes]);
          if (io.status !== null) words[places[io.status]] = 0;
          for (const write of writes) words.set(write.words ?? [], places[write.view]);
          if (first < stop) run(workers.length + 1, first_step + first, first_step + stop);
          for (const read of reads) read.words = words.slice(places[read.view], places[read.view] + read.count);
          return [Promise.resolve()];
        },
      };
    },
  };
  return backend;
}
