// Loads a model with its tokenizer, for the modules for text and chat.
/** @import { Entry, Folder, TextSettings } from "./internal.js" */
/** @import { Model, Options } from "./gpuconv.js" */
import { Tokenizer } from "@huggingface/tokenizers";
import { load } from "./gpuconv.js";
import { refuse } from "./tensors.js";

const LONGEST_BLOCK_MS = 50;

/** The tokenizer comes beside the weights, and counts in their progress. @param {string | URL} [url] @param {Options} [options] */
export async function openText(url, options) {
  /** @type {Folder} */
  let folder = /** @type {any} */ (null);
  /** @type {Promise<any[]>} */
  let files = Promise.resolve([]);
  const read = async (/** @type {number} */ blob) => new Response(await folder.file(blob)).json();
  const opened = (/** @type {Folder} */ found) => {
    const { text } = (folder = found).manifest;
    if (!text) throw refuse("the bundle has no tokenizer; convert the model by its hf: name, or from its folder");
    (files = Promise.all([read(text.tokenizer), read(text.settings)])).catch(() => {});
  };
  let listener = options?.onProgress;
  const onProgress = listener && ((/** @type {any} */ progress) => listener?.(progress));
  const model = await load(url, /** @type {Options} */ ({ ...options, onProgress, opened })).catch((error) => {
    listener = undefined; // the tokenizer may still be coming, and news of it would hide the error
    throw error;
  });
  return prepared(model, async () => {
    const [vocabulary, /** @type {TextSettings} */ settings] = await files;
    const { manifest } = folder;
    // Plans for other sizes, which a later visit may need when it is offline.
    const own = manifest.variants?.filter((v) => v.target === model.target && v.gpus?.includes(model.gpu ?? "") !== false) ?? [];
    const builds = options?.cache === false ? [] : await Promise.all(own.map(({ blob }) => read(/** @type {number} */ (blob))));
    const main = manifest.plans.find((plan) => plan.target === model.target);
    const kernels = [...builds.flatMap((build) => build.kernels), ...(main?.steps.map((step) => manifest.kernels[step.kernel]) ?? [])];
    if (builds.length && model.target !== "wasm") await Promise.all([...new Set(kernels.map(({ blob }) => blob))].map(folder.file));
    const tokenizer = new Tokenizer(vocabulary, { ...settings.tokens, clean_up_tokenization_spaces: false });
    /** @type {Entry[]} */
    const entries = [{ ...manifest, name: manifest.entry ?? "main" }, ...(manifest.entries ?? [])];
    return { model, tokenizer, settings: /** @type {TextSettings} */ (settings), entries };
  });
}

/** Nobody else could free a model that fails to get ready. @template T @param {Model} model @param {() => Promise<T>} work */
export async function prepared(model, work) {
  try {
    return await work();
  } catch (error) {
    await model.dispose();
    throw error;
  }
}

/** WASM computes on the calling thread. The function that this gives lets the page paint and take clicks now and then. */
export function pauser() {
  let since = performance.now();
  return async () => {
    if (performance.now() - since < LONGEST_BLOCK_MS) return;
    const { port1, port2 } = new MessageChannel(); // a timer would wait for a second in a hidden tab
    await new Promise((resolve) => ((port1.onmessage = resolve), port2.postMessage(0)));
    port1.close();
    since = performance.now();
  };
}
