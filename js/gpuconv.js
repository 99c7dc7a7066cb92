// The runtime of a gpuconv bundle. It opens a target, and gives each run its turn on it.
/** @import { Afterwards, Backend, Engine, Entry, Program, Travel } from "./internal.js" */
/** @import { Inputs, Model, Options, Target } from "./gpuconv.js" */
import { FileError, openFolder } from "./files.js";
import { openTarget } from "./plans.js";
import { isBuffer, planRun, refuse } from "./tensors.js";

export { evaluate } from "./tensors.js";

const BACKENDS = {
  webgpu: () => import("./gpuconv-webgpu.js"),
  webgl: () => import("./gpuconv-webgl.js"),
  wasm: () => import("./gpuconv-wasm.js"),
};

/**
 * @param {string | URL} [url]
 * @param {Options} [options]
 * @returns {Promise<Model>}
 */
export async function load(url, options = {}) {
  const wanted = options.targets ?? /** @type {Target[]} */ (options.context ? ["webgl"] : Object.keys(BACKENDS));
  for (const target of wanted) if (!Object.hasOwn(BACKENDS, target)) throw refuse(`there is no target called ${target}`);
  const gpu = globalThis.navigator?.gpu;
  const ask = () => gpu?.requestAdapter({ powerPreference: "high-performance" }).catch(() => null);
  let asked = wanted[0] === "webgpu" && !options.device ? ask() : null; // while the manifest comes

  const folder = await openFolder(url ?? import.meta.url.replace(/[^/]*$/, ""), options);
  const { manifest } = folder;
  /** @type {any} */ (options).opened?.(folder); // for the text module, which has files of its own to fetch
  /** @type {Entry[]} */
  const entries = [{ ...manifest, name: manifest.entry ?? "main" }, ...(manifest.entries ?? [])];
  const entryOf = (name = options.entry ?? entries[0].name) => {
    const entry = entries.find((other) => other.name === name);
    if (!entry) throw refuse(`there is no entry called ${name}, only ${entries.map((other) => other.name).join(", ")}`);
    return entry;
  };
  const first = entryOf();
  const takesPictures = entries.some((entry) => entry.inputs.some((input) => input.image));
  const controlled = entries.some((entry) => entry.state.length || entry.symbols.some((symbol) => symbol.inner));
  const [pictures, control] = await Promise.all([
    takesPictures ? import("./gpuconv-image.js") : undefined,
    controlled || manifest.plans.some((plan) => plan.control) ? import("./gpuconv-control.js").then((m) => m.controller(entries, manifest.decoder)) : undefined,
  ]);

  /** @type {Record<string, number>} */
  const losses = { webgpu: 0, webgl: 0, wasm: 0 };

  async function open() {
    /** @type {Model["fallbacks"]} */
    const fallbacks = [];
    const has = (/** @type {Target} */ target) => manifest.plans.some((plan) => plan.target === target);
    const tries = [...wanted];
    for (const [turn, target] of tries.entries()) {
      // A GPU in software is far slower than WASM, and a third lost device would get the site blocked.
      const postpone = (/** @type {string} */ why) => {
        if (turn >= wanted.length) return;
        tries.push(target);
        throw new Error(why);
      };
      const software = () => options.targets || options.device || !has("wasm") || postpone("its GPU is in software");
      try {
        if (!has(target)) throw new Error(`the bundle was converted without --target ${target}`);
        if (losses[target] > 1) postpone("its device was lost twice");
        const adapter = target === "webgpu" && !options.device ? await (asked ?? ask()) : null;
        asked = null; // an adapter gives one device
        if (target === "webgpu" && !options.device && !adapter) throw new Error(`there is no WebGPU ${gpu ? "adapter" : "here"}`);
        if (adapter?.info?.isFallbackAdapter) software();
        const device = (await BACKENDS[target]()).probe(options, software, adapter);
        const engine = await openTarget(folder, first, target, device, options, losses[target]);
        return { ...engine, fallbacks: fallbacks.filter((fallback) => fallback.target !== target) };
      } catch (error) {
        folder.rethrow();
        if (error instanceof FileError) throw error;
        fallbacks.push({ target, reason: /** @type {Error} */ (error).message });
      }
    }
    throw refuse(`no target can run here. ${fallbacks.map((f) => `${f.target}: ${f.reason}`).join("; ")}`);
  }

  /** @type {Engine | null} */
  let engine = await open();
  let about = engine.about;
  let { fallbacks } = /** @type {Awaited<ReturnType<typeof open>>} */ (engine);
  await folder.loaded();
  let disposed = false;
  /** Each call is submitted after the one before it, and `idle` settles when all have ended. @type {Promise<unknown>} */
  let turn = Promise.resolve();
  let [idle, waiting] = [turn, 0];

  async function usable(/** @type {number} */ tries) {
    const lost = refuse("the device was lost; load the model again");
    if (engine?.backend.lost) {
      if (about.target === "webgpu" ? options.device : options.context) throw lost;
      losses[about.target]++;
      engine.backend.dispose();
      engine = null;
    }
    if (!engine) ({ about, fallbacks } = engine = await open());
    if (tries > 1 && losses[about.target] > 1) throw lost;
    return engine;
  }

  /**
   * `work` ends once it has submitted, and gives what to wait for. If the device is lost, it is done again on another.
   * @template T
   * @param {(engine: Engine) => Promise<[Promise<T> | T]>} work
   */
  function enqueue(work) {
    if (disposed) throw refuse("the model was disposed");
    const result = (async () => {
      for (let tries = 0; ; tries++) {
        /** @type {Engine | undefined} */
        let used;
        const submit = async () => work((used = engine?.backend.lost === false && tries < 2 ? engine : await usable(tries)));
        const submitted = waiting++ ? turn.then(submit) : submit();
        turn = submitted.catch(nothing).then(() => waiting--);
        try {
          return await (await submitted)[0];
        } catch (error) {
          if (!used?.backend.lost) throw error;
        }
      }
    })();
    idle = Promise.allSettled([idle, result]).then(nothing);
    return result;
  }

  /**
   * Take the inputs now, and make the run in its turn.
   * @param {Inputs} inputs @param {Record<string, any>} into @param {string} [name]
   * @param {(program: Program, backend: Backend) => Promise<Travel>} [route]
   */
  async function run(inputs, into = {}, name = undefined, route = undefined) {
    const entry = entryOf(name);
    changes++;
    /** @type {Afterwards} */
    const afterwards = [];
    try {
      const request = planRun(entry, inputs, into, spares, pictures && ((picture, info) => pictures.take(picture, info, entry, engine, afterwards)));
      afterwards.push(request.release);
      const controlledRun = control?.start(entry, request, inputs);
      const draws = !Object.values(into).every(isBuffer);
      const result = enqueue(async (on) => {
        const ready = async () => {
          const program = await on.program(entry, request.size);
          const travel = draws
            ? (await import("./gpuconv-draw.js")).drawing(program, on.backend, entry, into, afterwards)
            : await route?.(program, on.backend);
          return { plan: program.plan, run: travel ?? program.run };
        };
        if (controlledRun) return controlledRun(on, ready);
        const program = (!draws && !route && on.now(entry, request.size)) || (await ready());
        const { job, finish } = request.prepare(program.plan);
        return [(await program.run(job))[0].then(finish)];
      });
      request.keep(); // if the run could start at once, this overlaps with it
      return await result;
    } finally {
      await Promise.all(afterwards.map((each) => each()));
    }
  }
  /** Memory for the copies of inputs, since fresh memory is slow. @type {ArrayBuffer[]} */
  const spares = [];

  let changes = 0;

  const model = /** @type {Model} */ (
    /** @type {unknown} */ ({
      get target() {
        return about.target;
      },
      get fallbacks() {
        return fallbacks;
      },
      get gpu() {
        return about.gpu;
      },
      get features() {
        return about.features;
      },
      get variant() {
        return about.variant;
      },
      get device() {
        return engine?.backend.device;
      },
      get state() {
        return control?.shapes() ?? {};
      },
      get length() {
        return control?.length() ?? 0;
      },
      decoder: manifest.decoder,
      inputs: first.inputs,
      outputs: first.outputs,
      entries: Object.fromEntries(entries.map(({ name, inputs, outputs }) => [name, { inputs, outputs }])),

      run: (/** @type {Inputs} */ inputs, into = {}, { entry = first.name } = {}) => run(inputs, into, entry),
      region: (/** @type {unknown} */ picture, /** @type {string} */ name, { entry = first.name } = {}) => pictures?.region(entryOf(entry), picture, name),
      reset: async () => (changes++, enqueue(async () => [control?.reset()])),
      rewind: async (/** @type {number} */ length) => enqueue(async () => [control?.rewind(length)]),
      async *generate(/** @type {Iterable<number>} */ ids, /** @type {any} */ settings) {
        yield* (await import("./gpuconv-generate.js")).generate(model, () => changes, ids, settings);
      },
      time: async (/** @type {Inputs} */ inputs, { entry = first.name } = {}) => {
        /** @type {unknown} */
        let times;
        await run(inputs, {}, entry, async (...on) => (await import("./gpuconv-time.js")).timed(...on, (found) => (times = found)));
        return times;
      },
      async dispose() {
        disposed = true;
        await idle;
        engine?.backend.dispose();
        engine = null;
        spares.length = 0;
        control?.reset();
      },
    })
  );
  return model;
}

const nothing = () => {};
