// Branches, loops, sizes that the data decides, and state. Only a bundle that has one of them loads this.
/** @import { Decoder, Engine, Entry, Plan, Request, State, Statement, Transfer, Travel, Words } from "./internal.js" */
import { count, matchShape, refuse, stored, symbolOf, toFloat16 } from "./tensors.js";

/** @param {Entry[]} entries @param {Decoder} [decoder] */
export function controller(entries, decoder) {
  /** The shapes of what the device holds. Entries share it by the inputs' names. @type {Record<string, number[]>} */
  let shapes = {};
  /** Which engine that is on, or null after a failed run. @type {object | null | undefined} */
  let holder;
  /** Rejects if a run that wrote the state has failed. @type {Promise<unknown>} */
  let written = Promise.resolve();
  let resets = 0;

  const kept = entries.flatMap((entry) => entry.state);
  const growing = () => kept.filter(({ input, grows }) => grows !== undefined && shapes[input]);
  const length = () => growing().reduce((rows, { input, grows = 0 }, i) => Math.min(i ? rows : Infinity, shapes[input][grows]), 0);

  return {
    shapes: () => structuredClone(shapes),
    length,
    rewind(/** @type {number} */ rows) {
      if (!(rows >= 0) || Math.floor(rows) !== rows) throw refuse(`the length must be a whole number of 0 or more, not ${rows}`);
      if (rows >= length()) return;
      const rewritten = kept.find(({ output, unread, grows }) => output && !unread && grows === undefined);
      if (rewritten && !decoder?.rewinds) throw refuse(`the state "${rewritten.input}" is rewritten by each run, and cannot be rewound; call reset()`);
      for (const { input, grows = 0 } of growing()) shapes[input][grows] = rows;
    },
    reset() {
      [shapes, holder, written] = [{}, undefined, Promise.resolve()];
      resets++;
    },
    /** Copy the given state now, and give the function that makes the run. @param {Entry} entry @param {Request} request @param {any} inputs */
    start(entry, request, inputs) {
      const states = entry.state.map((state) => {
        const number = entry.inputs.findIndex((input) => input.name === state.input);
        const [info, input] = [entry.inputs[number], inputs?.[state.input]];
        if (input && !ArrayBuffer.isView(input.data)) throw refuse(`the state "${info.name}" needs a typed array`);
        if (input) matchShape(entry, info, input.shape, request.sizes);
        const given = input && { shape: [...input.shape], words: stored(info, input.data, count(input.shape), (bytes) => new ArrayBuffer(bytes)).slice() };
        return { ...state, number, info, given };
      });
      const read = states.filter((state) => !state.unread);
      const { sizes, size } = request;
      const outer = new Map(sizes);

      /** @param {Engine} engine @param {() => Promise<{plan: Plan, run: Travel}>} ready @returns {Promise<[Promise<any>]>} */
      return async (engine, ready) => {
        sizes.clear(); // of an earlier try
        for (const pair of outer) sizes.set(...pair);
        const inherits = read.some((state) => !state.given);
        if (inherits && holder !== undefined && holder !== engine.about) throw lost();
        for (const { info, given } of read) if (!given && shapes[info.name]) matchShape(entry, info, shapes[info.name], sizes);
        // The state that is given, or that starts as zeros, with the fewest rows that are allowed.
        const fresh = read.filter(({ info, given }) => given || !shapes[info.name]).map((state) => {
          const least = state.info.shape.map((dim) => (typeof dim === "string" ? (sizes.get(dim) ?? symbolOf(entry, dim).min) : dim));
          const shape = state.given?.shape ?? least;
          matchShape(entry, state.info, shape, sizes);
          return { ...state, shape };
        });
        const { plan, run: travel } = await ready();
        const writes = request.prepare(plan).job.writes.concat(fresh.flatMap((state) => stateWrites(plan, state, state.number, state.shape, state.given?.words)));
        if (!states.length) return replay(entry, plan, request, writes, travel);

        if (holder !== engine.about) shapes = Object.fromEntries(Object.entries(shapes).filter(() => holder === undefined));
        holder = null;
        const [outputs] = await replay(entry, plan, request, writes, travel);
        for (const state of states) shapes[state.input] = state.shape.map(size);
        holder = engine.about;
        // The next run may be submitted before this one's fault is known, so it waits for that too.
        const [since, earlier] = [resets, inherits && written.catch(() => Promise.reject(lost()))];
        const result = Promise.all([outputs, earlier]).then(([value]) => value);
        const mine = (written = result.then(() => {}));
        mine.catch(() => since === resets && written === mine && (holder = null));
        return [result];
      };
    },
  };
}

const lost = () => refuse("the state was lost in a failed run; call reset(), or give it as inputs");

/**
 * State is stored at its largest shape, perhaps in float16, with the axis that grows outermost.
 * @param {Plan} plan @param {State} state @param {number} number @param {number[]} shape @param {Words} [given]
 * @returns {Transfer[]}
 */
function stateWrites(plan, { grows }, number, shape, given) {
  const order = [...shape.keys()].sort((a, b) => Number(b === grows) - Number(a === grows));
  const strides = order.map((axis) => count(shape.slice(axis + 1)));
  return plan.io.inputs[number].flatMap(({ view, start, shape: room }) => {
    const box = /** @type {number[]} */ (room);
    const part = order.map((axis, at) => Math.max(Math.min(shape[axis] - start[at], box[at]), 0));
    if (!count(part)) return [];
    const { half } = plan.pools[plan.views[view].pool];
    const words = new Uint32Array(((part[0] ?? 1) * count(box.slice(1))) >> (half ? 1 : 0));
    const [target, source] = half && given ? [new Uint16Array(words.buffer), halves(given)] : [words, given];
    const copy = (/** @type {number} */ axis, /** @type {number} */ from, /** @type {number} */ to) => {
      if (axis === box.length) target[to] = source?.[from] ?? 0;
      else for (let i = 0; i < part[axis]; i++) copy(axis + 1, from + (start[axis] + i) * strides[axis], to * box[axis] + i);
    };
    if (source) copy(0, 0, 0);
    return [{ view, count: words.length, words, runs: [] }];
  });
}

/** The bits of each float32 as a float16. Scaling moves the exponent's bias. @param {Words} words */
function halves(words) {
  const scaled = new Float32Array(words.buffer, words.byteOffset, words.length).map((x) => toFloat16(x) * 2 ** -112);
  return Uint16Array.from(new Uint32Array(scaled.buffer), (bits) => ((bits >>> 16) & 0x8000) | ((bits >>> 13) & 0x7fff));
}

/**
 * Steps are gathered, and the page waits for them only when it needs an answer.
 * @param {Entry} entry @param {Plan} plan @param {Request} request @param {Transfer[]} writes @param {Travel} travel
 * @returns {Promise<[Promise<any>]>}
 */
async function replay(entry, plan, { sizes, size, prepare }, writes, travel) {
  let [start, stop] = [0, plan.control ? 0 : plan.steps.length];
  const fail = (/** @type {number} */ status) => refuse(plan.messages[2 ** 32 - 1 - status]);

  /** @param {number[]} views */
  async function flush(...views) {
    if (start === stop && !views.length) return 0;
    // On WebGL the status is an output, which only the last steps write.
    const status = plan.target === "webgl" || plan.io.status === null ? [] : [plan.io.status];
    /** @type {Transfer[]} */
    const reads = [...status, ...views].map((view) => ({ view, count: 1, runs: [] }));
    await (await travel({ ...prepare(plan, false).job, start, stop, writes, reads }))[0];
    [start, writes] = [stop, []];
    const words = reads.map((read) => read.words?.[0] ?? 0);
    if (status.length && words[0]) throw fail(words[0]);
    return words[status.length];
  }

  /** @param {Statement[]} statements */
  async function block(statements) {
    for (const { op, symbols, sizes: parts, steps, view, message, blocks } of statements) {
      const values = parts.map(size);
      if (op === "run") {
        if (stop !== steps[0]) [start] = [steps[0], await flush()];
        stop = steps[1];
      } else if (op === "read") {
        const word = await flush(view);
        if (word && !symbols.length) throw fail(word);
        for (const name of symbols) {
          const { min, max } = symbolOf(entry, name);
          if (word < min || word > max) throw refuse(`${message} (it is ${word | 0})`);
          sizes.set(name, word);
        }
      } else if (op === "set") {
        await flush();
        symbols.forEach((name, i) => sizes.set(name, values[i]));
      } else if (op === "check" && values[0]) throw refuse(message);
      else if (op === "if") await block(blocks[values[0] ? 0 : 1]);
      while (op === "loop" && size(parts[0])) await block(blocks[0]);
    }
  }

  await block(plan.control ?? []);
  const { job, finish } = prepare(plan, false);
  return [(await travel({ ...job, start, stop, writes }))[0].then(finish)];
}
