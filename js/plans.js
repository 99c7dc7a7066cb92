// Picks the plans that suit a device, loads each when a run first needs it, and fits its memory to the run.
/** @import { Build, Device, Engine, Entry, Folder, Plan, Program, Size, Variant } from "./internal.js" */
/** @import { Options, Target } from "./gpuconv.js" */
import { FileError } from "./files.js";
import { evaluate, refuse } from "./tensors.js";

/**
 * @param {Folder} folder @param {Entry} first The entry to make ready. @param {Target} target @param {Device} device
 * @param {Options} options @param {number} losses How often this target's device has been lost.
 * @returns {Promise<Engine>}
 */
export async function openTarget(folder, first, target, device, options, losses) {
  const { manifest } = folder;
  const { gpus = [], entry: main = "main" } = manifest;
  const whole = /** @type {Plan} */ (manifest.plans.find((plan) => plan.target === target));
  const like = options.gpu ?? device.like;
  const named = gpus.find((gpu) => gpu.name === like) ?? gpus.find((gpu) => gpu.like === like);
  if (options.gpu && gpus.length && !named) throw new FileError(`gpuconv: the bundle has no plans for the GPU ${like}`);
  const gpu = (named ?? gpus[0])?.name;

  const shortfall = (/** @type {Pick<Plan, "requires">} */ { requires }) =>
    requires.features.find((name) => !device.has?.(name) || options.features?.includes(name) === false) ??
    Object.entries(requires.limits).map(([key, need]) => device.lacks?.(key, need)).find(Boolean);
  if (shortfall(whole)) throw new Error(`${shortfall(whole)}`);
  /** @type {Variant[]} */
  const able = [...(manifest.variants ?? []), { ...whole, entry: main, blob: null }].filter((v) => v.target === target && !shortfall(v));
  // Another GPU's plans come last, for sizes that this one's cannot take.
  const variants = [true, false].flatMap((own) => able.filter((v) => (!v.gpus?.length || v.gpus.includes(gpu)) === own));

  const opening = device.open(variants, whole, losses);
  /** @type {Map<number, Promise<void>>} */
  const weights = new Map();
  /** @type {Map<Variant, Promise<Program>>} */
  const programs = new Map();
  const about = { target, gpu, features: [...new Set(variants.flatMap((v) => v.requires.features))], variant: /** @type {any} */ (null) };

  /**
   * What fails is tried again by the next who asks.
   * @template K, V
   * @param {Map<K, Promise<V>>} map @param {K} key @param {() => Promise<V>} make
   */
  function once(map, key, make) {
    if (!map.has(key)) map.set(key, make().catch((error) => (map.delete(key), Promise.reject(error))));
    return /** @type {Promise<V>} */ (map.get(key));
  }
  const upload = (/** @type {Plan} */ { pools }) =>
    Promise.all(pools.map((pool) => pool.blob !== null &&
      once(weights, pool.blob, () => folder.weights(/** @type {number} */ (pool.blob), pool.widen, async (data) => (await opening).upload(pool, data)))));
  /** @param {Variant} variant @returns {Promise<Build>} */
  const build = async ({ blob }) => (blob === null ? { kernels: manifest.kernels, plan: whole } : new Response(await folder.file(blob)).json());
  const load = (/** @type {Variant} */ variant) =>
    once(programs, variant, async () => {
      const { kernels, plan } = await build(variant);
      const compiled = opening.then((backend) => backend.compile(kernels, plan, folder.file));
      const [{ allocate, ...program }] = await Promise.all([compiled, upload(plan)]);
      return { ...program, plan, ...fitter(plan, await opening, allocate) };
    });
  const fitting = (/** @type {Entry} */ entry, /** @type {(x: Size) => number} */ size) =>
    variants.find((v) => v.entry === entry.name && (v.sizes ?? []).every((bound) => size(bound.size) <= bound.max));

  /** @type {Variant | undefined} */
  let lastVariant;
  /** @type {Program | undefined} */
  let last;
  /** @type {Engine["now"]} */
  const now = (entry, size) => (target === "webgpu" && fitting(entry, size) === lastVariant && last?.fits(size) ? last : undefined);

  /** @type {Engine["program"]} */
  async function program(entry, size) {
    const variant = fitting(entry, size);
    if (!variant) throw refuse(`no plan for ${entry.symbols.map(({ name }) => `${name}=${size(name)}`).join(", ") || entry.name} fits the limits; use smaller inputs`);
    const found = await load(variant).catch(async (error) => {
      // A driver may offer a feature and still refuse a kernel.
      if (!variant.requires.features.length || !(error instanceof GPUPipelineError) || (await opening).lost) throw error;
      if (variants.includes(variant)) variants.splice(variants.indexOf(variant), 1);
    });
    if (!found) return program(entry, size);
    await found.fit(size);
    [lastVariant, last] = [variant, found];
    about.variant = { entry: entry.name, gpus: variant.gpus ?? [], features: variant.requires.features, sizes: variant.sizes ?? [] };
    return found;
  }

  // Where the sizes cannot change the plan, it is made ready now. Others wait for their first run.
  const [least, most] = /** @type {const} */ (["min", "max"]).map((end) => {
    const sizes = new Map(first.symbols.map((symbol) => [symbol.name, symbol[end]]));
    return (/** @type {Size} */ x) => evaluate(x, sizes);
  });
  const smallest = fitting(first, least);
  try {
    await Promise.all([
      opening.then((backend) => backend.start?.(folder.file)),
      first.name === main ? upload(whole) : smallest && build(smallest).then(({ plan }) => upload(plan)),
      smallest === fitting(first, most) && program(first, least),
    ]);
  } catch (error) {
    opening.then((backend) => backend.dispose(), () => {});
    throw error;
  }
  return { backend: await opening, about, program, now };
}

/**
 * Closes up the pools around the bytes that a run needs. A view never shrinks, and one that grows at least doubles.
 * @param {Plan} plan @param {{alignment: number, version: number}} backend @param {(plan: Plan) => unknown} allocate
 */
function fitter(plan, backend, allocate) {
  const held = plan.views.map(() => 0);
  const up = (/** @type {number} */ bytes, unit = backend.alignment) => Math.ceil(bytes / unit) * unit;
  let version = -1; // the backend's rises when shared state moves
  const fits = (/** @type {(x: Size) => number} */ size) => {
    plan.views.forEach(({ bytes, used = bytes }, i) => {
      if (held[i] === bytes || (held[i] && size(used) <= held[i])) return;
      held[i] = Math.min(Math.max(up(size(used), 16), 2 * held[i], 16), bytes);
      version = -1;
    });
    return version === backend.version;
  };
  const fit = async (/** @type {(x: Size) => number} */ size) => {
    if (fits(size)) return;
    const views = plan.views.map((view, i) => ({ ...view, bytes: held[i], from: view.offset, to: view.offset + view.bytes }));
    const pools = plan.pools.map((pool, number) => {
      const own = views.filter((view) => view.pool === number);
      if (own.every((view) => view.used === undefined)) return pool;
      // Views that lay apart keep their order, so no two that live together come to overlap.
      const ending = [...own].sort((a, b) => b.to - a.to);
      let [offset, bytes] = [0, 0];
      for (const view of own.sort((a, b) => a.from - b.from)) {
        for (let below; (below = ending[ending.length - 1]).to <= view.from; ending.pop()) offset = Math.max(offset, up(below.offset + below.bytes));
        view.offset = offset;
        bytes = Math.max(bytes, offset + view.bytes);
      }
      return { ...pool, bytes };
    });
    await allocate({ ...plan, pools, views });
    version = backend.version;
  };
  return { fits, fit };
}
