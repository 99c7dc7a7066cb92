// The page's half of wasm_quantized.py.

/** @typedef {{run: () => Promise<unknown>, output?: number[], prefill?: number}} Side */

const local = (/** @type {string} */ name) => import(`./${name}`);
const load = async (folder = 0, threads = 1) => (await local(`${folder}/gpuconv.js`)).load(undefined, { threads, cache: false });
const start = (/** @type {Float32Array} */ data) => Array.from(data.subarray(0, 1 << 16));

async function openPeer(folder = 0) {
  const ort = await local("ort.wasm.min.mjs");
  ort.env.wasm.numThreads = 1;
  return [ort, await ort.InferenceSession.create(`${folder}/model`)];
}

/** The sides take turns. Engines optimise during the first two rounds. @param {Side[]} sides @param {number} rounds @param {number} runs */
async function race(sides, rounds, runs) {
  const results = sides.map(({ output, prefill }) => ({ output, prefill, ms: /** @type {number[]} */ ([]) }));
  for (let round = -2; round < rounds; round++) {
    for (const [number, { run }] of sides.entries()) {
      for (let i = 0; i < runs; i++) {
        const before = performance.now();
        await run();
        if (round >= 0) results[number].ms.push(performance.now() - before);
      }
      await new Promise((done) => setTimeout(done));
    }
  }
  return results;
}

/** @param {number} count @param {number[]} values @param {number[]} shape */
export async function products(count, values, shape) {
  const [data, sides] = [Float32Array.from(values), /** @type {Side[]} */ ([])];
  for (let folder = 0; folder < count; folder++) {
    const [model, [ort, session]] = [await load(folder), await openPeer(folder)];
    for (const run of [() => model.run({ x: { data, shape } }), () => session.run({ x: new ort.Tensor("float32", data, shape) })]) {
      sides.push({ run, output: start((await run()).y.data) });
    }
  }
  return race(sides, 20, 3);
}

/** @param {any} model @param {number[]} prompt */
async function generating(model, prompt) {
  const tokens = model.generate(prompt, { temperature: 0 });
  await tokens.next();
  return () => tokens.next();
}

/** `step` takes tokens and the count of earlier ones, and gives the logits. Short prompts warm the engine first.
 * @param {(tokens: number[], seen: number) => Promise<Float32Array>} step @param {number[]} prompt */
async function prefilled(step, prompt) {
  for (let i = 0; i < 3; i++) await step(prompt.slice(0, 8), 0);
  const before = performance.now();
  await step(prompt, 0);
  return { prefill: performance.now() - before, output: start(await step([1], prompt.length)) };
}

/** Greedy decoding. @param {Record<string, number>} shape @param {number[]} prompt */
export async function decoders({ layers, shared, head }, prompt) {
  const [model, [ort, session]] = [await load(), await openPeer()];
  const names = Array.from({ length: 2 * layers }, (_, i) => `${i >> 1}.${i % 2 ? "value" : "key"}`);
  const row = (/** @type {number[]} */ tokens) => new ort.Tensor("int64", BigInt64Array.from(tokens, BigInt), [1, tokens.length]);
  const empty = new ort.Tensor("float16", new Uint16Array(), [1, shared, 0, head]);
  /** @type {any} */
  let last;
  /** @param {number[]} tokens @param {number} seen @returns {Promise<Float32Array>} */
  async function peerStep(tokens, seen) {
    const pasts = names.map((name) => [`past_key_values.${name}`, seen ? last[`present.${name}`] : empty]);
    last = await session.run({ input_ids: row(tokens), attention_mask: row(Array(seen + tokens.length).fill(1)), ...Object.fromEntries(pasts) });
    return last.logits.data;
  }
  const own = await prefilled(async (tokens, seen) => {
    model.rewind(seen);
    return (await model.run({ input_ids: { data: Int32Array.from(tokens), shape: [1, tokens.length] } })).logits.data;
  }, prompt);
  const peer = await prefilled(peerStep, prompt);
  const best = (/** @type {Float32Array} */ logits) => logits.reduce((at, value, i) => (value > logits[at] ? i : at), 0);
  const run = () => peerStep([best(last.logits.data)], last["present.0.key"].dims[2]);
  return race([{ ...own, run: await generating(model, prompt) }, { ...peer, run }], 12, 4);
}

/** One thread beside two. A worker may sleep while it waits, and the page may not. @param {string} where @param {number[]} prompt */
export async function threads(where, prompt) {
  if (where === "worker") {
    const code = `postMessage(await (await import("${import.meta.url}")).threads("here", [${prompt}]))`;
    const worker = new Worker(URL.createObjectURL(new Blob([code], { type: "text/javascript" })), { type: "module" });
    return new Promise((done) => (worker.onmessage = ({ data }) => (worker.terminate(), done(data))));
  }
  const models = [await load(0, 1), await load(0, 2)];
  const results = await race([{ run: await generating(models[0], prompt) }, { run: await generating(models[1], prompt) }], 10, 25);
  for (const model of models) await model.dispose();
  return results;
}
