// Branches, loops, sizes that the data decides, and state. Only a bundle that has one of them loads this.
/** @import { Backend, Job, Manifest, Plan, Request, Statement, Transfer } from "./internal.js" */
import { count, matchShape, refuse, runsOf, stored, symbolOf } from "./gpuconv-tensors.js";

/** @typedef {(job: Job) => Promise<void>} Travel */

/** @param {Manifest} manifest */
export function controller(manifest) {
  const states = manifest.state.map((state) => {
    const number = manifest.inputs.findIndex((input) => input.name === state.input);
    return { ...state, number, info: manifest.inputs[number] };
  });
  /** The shapes of what the device holds. @type {Record<string, number[]>} */
  let shapes = {};
  /** Where that is, or null after a failed run. @type {Backend | null | undefined} */
  let holder;

  /**
   * The writes for the state that is given, or that starts as zeros.
   * @param {Plan} plan @param {Backend} backend @param {Request} request @param {any[]} given
   */
  function stateWrites(plan, backend, { sizes }, given) {
    states.forEach(({ info }, i) => given[i] && matchShape(manifest, info, given[i].shape, sizes));
    return states.flatMap(({ info, number, room }, i) => {
      const kept = !given[i] && holder !== undefined;
      if (kept && holder !== backend) throw refuse("the state was lost in a failed run; call reset(), or give it as inputs");
      const least = info.shape.map((dim) => (typeof dim === "string" ? (sizes.get(dim) ?? symbolOf(manifest, dim).min) : dim));
      const shape = given[i]?.shape ?? (kept ? shapes[info.name] : least);
      matchShape(manifest, info, shape, sizes);
      if (kept || !count(shape)) return [];
      const whole = new Uint32Array(count(room));
      for (const [to, from, length] of given[i] ? runsOf(room, room.map(() => 0), shape) : []) {
        whole.set(given[i].data.subarray(from, from + length), to);
      }
      return plan.io.inputs[number].map((piece) => {
        const box = /** @type {number[]} */ (piece.shape);
        const words = new Uint32Array(count(box));
        for (const [from, to, length] of runsOf(room, piece.start, box)) words.set(whole.subarray(from, from + length), to);
        return { view: piece.view, count: words.length, words, runs: [] };
      });
    });
  }

  return {
    shapes: () => structuredClone(shapes),
    reset() {
      [shapes, holder] = [{}, undefined];
    },
    /** Copy the given state now, and give the function that makes the run. @param {Request} request @param {any} inputs */
    start(request, inputs) {
      const given = states.map(({ info }) => {
        const input = inputs?.[info.name];
        if (input && !ArrayBuffer.isView(input.data)) throw refuse(`the state "${info.name}" needs a typed array`);
        if (input) matchShape(manifest, info, input.shape, new Map());
        return input && { shape: [...input.shape], data: stored(info, input.data, count(input.shape)) };
      });
      /** @param {Plan} plan @param {Backend} backend @param {Travel} [travel] */
      return async (plan, backend, travel = (job) => backend.run(job)) => {
        const writes = [...stateWrites(plan, backend, request, given), ...request.prepare(plan).job.writes];
        if (states.length) holder = null;
        const outputs = await replay(manifest, plan, request, writes, travel);
        shapes = Object.fromEntries(states.map((state) => [state.input, state.shape.map(request.size)]));
        if (states.length) holder = backend;
        return outputs;
      };
    },
  };
}

/**
 * Steps are gathered, and go to the device only when the page needs an answer.
 * @param {Manifest} manifest @param {Plan} plan @param {Request} request @param {Transfer[]} writes @param {Travel} travel
 */
async function replay(manifest, plan, { sizes, size, prepare }, writes, travel) {
  let steps = plan.control ? [] : [...plan.steps.keys()];
  const fail = (/** @type {number} */ status) => refuse(plan.messages[2 ** 32 - 1 - status]);

  /** @param {number[]} views */
  async function flush(...views) {
    if (!steps.length && !views.length) return 0;
    // On WebGL the status is an output, which only the last steps write.
    const status = plan.target === "webgl" || plan.io.status === null ? [] : [plan.io.status];
    /** @type {Transfer[]} */
    const reads = [...status, ...views].map((view) => ({ view, count: 1, runs: [] }));
    await travel({ ...prepare(plan, false).job, steps, writes, reads });
    [steps, writes] = [[], []];
    const words = reads.map((read) => read.words?.[0] ?? 0);
    if (status.length && words[0]) throw fail(words[0]);
    return words[status.length];
  }

  /** @param {Statement[]} statements */
  async function block(statements) {
    for (const { op, symbols, sizes: parts, steps: [start, stop], view, message, blocks } of statements) {
      const values = parts.map(size);
      if (op === "run") {
        if (steps.at(-1) !== start - 1) await flush();
        for (let step = start; step < stop; step++) steps.push(step);
      } else if (op === "read") {
        const word = await flush(view);
        if (word && !symbols.length) throw fail(word);
        for (const name of symbols) {
          const { min, max } = symbolOf(manifest, name);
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
  await travel({ ...job, steps, writes });
  return finish();
}
