// The runtime of a gpuconv bundle. It picks a target and replays that target's plan.
/** @import { Backend, Plan } from "./internal.js" */
/** @import { Inputs, Model, Options, Target } from "./gpuconv.js" */
import { FileError, openFolder } from "./gpuconv-files.js";
import { planRun } from "./gpuconv-tensors.js";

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
  const folder = await openFolder(url ?? import.meta.url.replace(/[^/]*$/, ""), options);
  const { manifest } = folder;
  const pictures = manifest.inputs.some((input) => input.image) ? await import("./gpuconv-image.js") : undefined;

  const controlled = manifest.state.length || manifest.plans.some((plan) => plan.control);
  const control = controlled ? (await import("./gpuconv-control.js")).controller(manifest) : undefined;

  async function open() {
    const fallbacks = [];
    for (const target of options.targets ?? /** @type {Target[]} */ (Object.keys(BACKENDS))) {
      if (!Object.hasOwn(BACKENDS, target)) throw new Error(`gpuconv: there is no target called ${target}`);
      const plan = manifest.plans.find((other) => other.target === target);
      try {
        if (!plan) throw new Error(`the bundle was converted without --target ${target}`);
        const download = (/** @type {number} */ code) => folder.download(plan, code);
        const backend = await (await BACKENDS[target]()).create({ plan, kernels: manifest.kernels, options, download });
        return { plan, backend, fallbacks };
      } catch (error) {
        if (error instanceof FileError || options.signal?.aborted) throw error;
        fallbacks.push({ target, reason: /** @type {Error} */ (error).message });
      }
    }
    throw new Error(`gpuconv: no target can run here. ${fallbacks.map((f) => `${f.target}: ${f.reason}`).join("; ")}`);
  }

  let state = await open();
  let disposed = false;
  /** @type {Promise<unknown>} */
  let queue = Promise.resolve();

  /**
   * Run after the calls before it. If the device was lost, open another one and try once more.
   * @template T
   * @param {(plan: Plan, backend: Backend) => Promise<T>} work
   */
  function enqueue(work) {
    if (disposed) throw new Error("gpuconv: the model was disposed");
    const result = queue.then(async () => {
      for (let tries = 0; ; tries++) {
        try {
          if (!state.backend.lost) return await work(state.plan, state.backend);
        } catch (error) {
          if (!state.backend.lost) throw error;
        }
        if (tries || (options.device && state.plan.target === "webgpu")) {
          throw new Error("gpuconv: the device was lost; load the model again");
        }
        state.backend.dispose();
        state = await open();
      }
    });
    queue = result.catch(() => {});
    return result;
  }

  /**
   * Take the inputs, and give the function that makes the run.
   * @param {Inputs} inputs @param {Record<string, GPUBuffer>} into
   * @returns {(plan: Plan, backend: Backend, travel?: Backend["run"]) => Promise<any>}
   */
  function start(inputs, into) {
    const request = planRun(manifest, inputs, into, pictures?.pixels);
    return control?.start(request, inputs) ?? (async (plan, backend, travel = backend.run) => {
      const { job, finish } = request.prepare(plan);
      await travel(job);
      return finish();
    });
  }

  return /** @type {Model} */ ({
    get target() {
      return state.plan.target;
    },
    get fallbacks() {
      return state.fallbacks;
    },
    inputs: manifest.inputs,
    outputs: manifest.outputs,

    /** @param {Inputs} inputs @param {Record<string, GPUBuffer>} into */
    async run(inputs, into = {}) {
      return enqueue(start(inputs, into));
    },
    get state() {
      return control?.shapes() ?? {};
    },
    async reset() {
      await enqueue(async () => control?.reset());
    },

    async time(inputs) {
      const run = start(inputs, {});
      return enqueue(async (plan, backend) => (await import("./gpuconv-time.js")).time(plan, backend, run));
    },
    async dispose() {
      disposed = true;
      await queue;
      state.backend.dispose();
    },
  });
}
