// The page's half of wasm.py. Each side loads its runtime and the model, and returns one run.

/** @typedef {Record<string, {type: string, data: any, shape: number[]}>} Feed */
/** @typedef {(file: string, feed: Feed, threads: number) => Promise<() => Promise<ArrayLike<number>[]>>} Side */

const local = (/** @type {string} */ name) => import(`./${name}`);
const mapValues = (/** @type {object} */ object, /** @type {(value: any) => any} */ change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));

/** @type {Record<string, Side>} */
const SIDES = {
  async gpuconv(_, feed, threads) {
    const model = await (await local("gpuconv.js")).load("./", { threads });
    return async () => Object.values(await model.run(feed)).map((tensor) => tensor.data);
  },
  async onnxruntime(file, feed, threads) {
    const ort = await local("ort.wasm.min.mjs");
    ort.env.wasm.numThreads = threads;
    const session = await ort.InferenceSession.create(file);
    const inputs = mapValues(feed, ({ type, data, shape }) => new ort.Tensor(type, data, shape));
    return async () => Object.values(await session.run(inputs)).map((tensor) => tensor.data);
  },
  async tfjs(file, feed, threads) {
    for (const name of ["core", "converter", "backend-wasm"]) {
      const script = Object.assign(document.createElement("script"), { src: `tf-${name}.min.js` });
      await new Promise((done) => document.head.appendChild(script).addEventListener("load", done));
    }
    const { tf } = /** @type {any} */ (globalThis);
    tf.wasm.setThreadsCount(threads);
    await tf.setBackend("wasm");
    const model = await tf.loadGraphModel(file);
    const [{ data, shape }] = Object.values(feed);
    const names = model.outputNodes.toSorted();
    return async () => tf.tidy(() => [model.execute(tf.tensor(data, shape), names)].flat().map((tensor) => tensor.dataSync()));
  },
};

/** @param {string} side @param {string} file @param {number} threads */
export async function measure(side, file, threads) {
  const feed = mapValues(await (await fetch("feed.json")).json(), ([type, shape, values]) => {
    return { type, shape, data: type === "int64" ? BigInt64Array.from(values, BigInt) : Float32Array.from(values) };
  });
  const start = performance.now();
  const run = await SIDES[side](file, feed, threads);
  const outputs = await run();
  const first = performance.now() - start;
  const times = [];
  for (const end = performance.now() + 2500; performance.now() < end || times.length < 20; ) {
    const before = performance.now();
    await run();
    times.push(performance.now() - before);
    await new Promise((done) => setTimeout(done));
  }
  const warm = times.slice(times.length / 2).toSorted((a, b) => a - b); // engines optimise during the first half
  return { first, ms: warm[warm.length >> 1], outputs: outputs.map((data) => Array.from(data)) };
}
