// Tokens from a decoder. The bundle samples; this only submits steps ahead and collects what they drew.
/** @import { Decoder, Generation, Model } from "./gpuconv.js" */
import { refuse } from "./tensors.js";

const IN_FLIGHT = 4;

/** For each model: the tokens that its cache is known to hold, as of that many `changes`.
 * @type {WeakMap<Model, {known: number[], changes: number}>} */
const caches = new WeakMap();

/** Lets the page paint and take events, which runs on the CPU never wait for. A timer would take far longer. */
function pause() {
  const { port1, port2 } = new MessageChannel();
  port2.postMessage(0);
  return new Promise((done) => (port1.onmessage = () => done(port1.close())));
}

/** @param {string} name @param {unknown} value @param {number} least @param {number} most */
function requireNumber(name, value, least, most, whole = false) {
  if (typeof value === "number" && value >= least && value <= most && (!whole || Math.floor(value) === value)) return;
  const span = most < Infinity ? `from ${least} to ${most}` : `of ${least} or more`;
  throw refuse(`${name} must be a ${whole ? "whole " : ""}number ${span}, not ${String(value)}`);
}

/** @param {string} name @param {any} tokens @param {Decoder} decoder */
function checkedTokens(name, tokens, { vocabulary }) {
  const ids = typeof tokens === "object" && tokens?.[Symbol.iterator] ? Array.from(tokens, (id) => (typeof id === "bigint" ? Number(id) : id)) : [NaN];
  if (!ids.every(Number.isInteger)) throw refuse(`${name} must be a flat list of token ids; turn text into ids with the model's tokenizer`);
  const stray = ids.find((id) => id < 0 || id >= vocabulary);
  if (stray !== undefined) throw refuse(`${name} holds ${stray}, and the model's ids are 0..${vocabulary - 1}`);
  return /** @type {number[]} */ (ids);
}

/**
 * @param {Model} model @param {() => number} changes Counts the runs and resets that were asked for.
 * @param {Iterable<number | bigint>} ids @param {Generation} options
 */
export async function* generate(model, changes, ids, options = {}) {
  const { decoder } = model;
  if (!decoder) throw refuse("generate needs a decoder; convert the model with --context");
  const { maxTokens = Infinity, temperature = 1, topK = 0, topP = 1, repetitionPenalty = 1, seed = Math.floor(Math.random() * 2 ** 32),
    stop = decoder.stop, signal, source, processLogits, ...others } = options;
  for (const name in others) throw refuse(`generate has no option called ${name}`);
  requireNumber("maxTokens", maxTokens, 0, Infinity, true);
  requireNumber("temperature", temperature, 0, 1e6);
  requireNumber("topK", topK, 0, Infinity, true);
  requireNumber("topP", topP, 0, 1);
  requireNumber("repetitionPenalty", repetitionPenalty, 1e-6, 1e6);
  requireNumber("seed", seed, 0, 2 ** 32 - 1, true);
  const { context, chunk, vocabulary, rewinds, before } = decoder;
  const [text, stops] = [checkedTokens("the prompt", ids, decoder), checkedTokens("stop", stop, decoder)];
  if (!text.length || text.length > context) throw refuse(`the prompt has ${text.length} tokens, and must have from 1 to ${context}`);
  if (source && !before.length) throw refuse("source is for a model with an encoder, and this one has none");
  const most = Math.min(maxTokens, context + 1 - text.length);
  if (!most || signal?.aborted) return;

  // Keep what the cache shares with the prompt, short of the last token, whose logits are needed.
  await model.rewind(Infinity); // which waits for the turn of earlier calls
  const earlier = caches.get(model);
  const held = earlier?.changes === changes() && !source ? earlier.known.slice(0, model.length) : [];
  let shared = 0;
  while (shared < text.length - 1 && held[shared] === text[shared]) shared++;
  if (!rewinds && shared < model.length) shared = 0;
  if (!source && before.length && !Object.keys(model.state).length) throw refuse("give the encoder's inputs as source");
  const cache = { known: text.slice(0, shared), changes: 0 };
  caches.set(model, cache);
  await (source || !(shared || before.length) ? model.reset() : model.rewind(shared));
  cache.changes = changes();
  const isCurrent = () => caches.get(model) === cache && cache.changes === changes();

  const device = /** @type {GPUDevice | undefined} */ (model.device);
  /** @type {Map<string, GPUBuffer>} */
  const buffers = new Map();
  /** Every run, until its result is needed. @type {Promise<unknown>[]} */
  let runs = [];
  const shape = [1, 1, vocabulary];

  /**
   * On WebGPU the `kept` outputs stay there, and are given at once. The others come with `done`.
   * @param {string} entry @param {any} inputs @param {Record<string, number[]>} kept Their shapes.
   * @returns {Promise<any>}
   */
  async function run(entry, inputs, kept = {}) {
    /** @type {Record<string, GPUBuffer>} */
    const into = {};
    for (const [name, dims] of device ? Object.entries(kept) : []) {
      const usage = GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
      if (!buffers.has(name)) buffers.set(name, /** @type {GPUDevice} */ (device).createBuffer({ size: 4 * dims[dims.length - 1], usage }));
      into[name] = /** @type {GPUBuffer} */ (buffers.get(name));
    }
    if (model.target === "wasm" && entry === "main") await pause();
    if (!isCurrent()) throw refuse("the model has been used since the last token; call generate again");
    const done = model.run(inputs, into, { entry });
    cache.changes = changes();
    done.catch(() => {});
    runs.push(done);
    if (!device || !Object.keys(kept).length) return { ...(await done), done };
    return { ...Object.fromEntries(Object.entries(kept).map(([name, dims]) => [name, { data: into[name], shape: dims }])), done };
  }
  const floats = (/** @type {number[]} */ ...values) => ({ data: Float32Array.from(values), shape: [values.length] });
  const row = (/** @type {number[]} */ tokens) => ({ data: Int32Array.from(tokens), shape: [1, tokens.length] });
  const penalized = repetitionPenalty !== 1;
  const step = async (/** @type {unknown} */ tokens) =>
    (await run("main", { [decoder.tokens]: tokens }, processLogits && !penalized ? {} : { logits: shape })).logits;

  let used = { data: new Int32Array(penalized ? vocabulary : 0), shape };
  if (penalized) for (const token of text) used.data[token] = 1;
  let last = row(text.slice(-1));

  /** Gives what the token will be, and the runs that must succeed for that. @param {any} logits @param {number} number */
  async function sample(logits, number) {
    if (penalized) {
      const inputs = { logits, used, token: last, penalty: floats(repetitionPenalty) };
      ({ kept: logits, marks: used } = await run("sample.penalize", inputs, processLogits ? {} : { kept: shape, marks: shape }));
    }
    if (processLogits) {
      const data = (await processLogits(logits.data, [...text])) ?? logits.data;
      if (data.length !== vocabulary) throw refuse(`processLogits must give ${vocabulary} logits, or change them in place`);
      logits = { data, shape };
    }
    for (const [count, share] of temperature ? [[topK, 1], [0, topP]] : []) {
      if ((count && count < vocabulary) || share < 1) {
        logits = (await run("sample.filter", { logits, settings: floats(temperature, count, share, number) }, { kept: shape })).kept;
      }
    }
    const inputs = { logits, temperature: floats(temperature), seed: { data: Uint32Array.of(seed, number), shape: [2] } };
    const { token, done } = await run("sample.draw", inputs, { token: [1, 1] });
    const needed = runs;
    [last, runs] = [token, []];
    return { needed, done };
  }

  /** @type {Awaited<ReturnType<typeof sample>>[]} */
  const pending = [];
  const depth = device && rewinds && !processLogits ? IN_FLIGHT : 1;
  try {
    for (const [number, entry] of source ? before.entries() : []) await run(entry, number ? {} : source);
    let logits;
    for (let start = shared; start < text.length; start += chunk) {
      if (start > shared) await Promise.all(runs); // so that an abort need not wait for all of a long prompt
      cache.known = text.slice(0, start);
      if (signal?.aborted) return;
      logits = await step(row(text.slice(start, start + chunk)));
    }
    for (let done = 0; done < most && !signal?.aborted; done++) {
      // The first token is not kept waiting for the steps behind it to be compiled.
      for (let next; (next = done + pending.length) < most && pending.length < (done ? depth : 1); ) {
        pending.push(await sample(next ? await step(last) : logits, next));
      }
      for (const each of pending[0].needed) await each;
      const token = (await pending[0].done).copy.data[0];
      pending.shift();
      cache.known = [...text];
      if (stops.includes(token) || signal?.aborted) return;
      text.push(token);
      const length = model.length;
      yield token;
      if (!isCurrent() || model.length < length) throw refuse("the model has been used since the last token; call generate again");
    }
  } finally {
    const rewound = isCurrent() && rewinds && (async () => model.rewind(cache.known.length))();
    await Promise.allSettled([rewound, ...runs, ...pending.flatMap(({ needed }) => needed)]);
    for (const buffer of buffers.values()) buffer.destroy();
  }
}
