// A model with its tokenizer: batches of texts, and embeddings.
/** @import { Entry, TextSettings } from "./internal.js" */
/** @import { Options } from "./gpuconv.js" */
/** @import { Item, TextModel } from "./gpuconv-text.js" */
/** @import { Tokenizer } from "@huggingface/tokenizers" */
import { openText, pauser, prepared } from "./gpuconv-tokenizer.js";
import { refuse } from "./tensors.js";

const EMBEDDING = "sentence_embedding";
const LEAST_FILL = 0.7; // a text that would fill less of a batch's row starts another batch

/** @param {string | URL} [url] @param {Options} [options] @returns {Promise<TextModel>} */
export async function loadText(url, options) {
  const { model, tokenizer, settings, entries } = await openText(url, options);
  const entry = /** @type {Entry} */ (entries.find(({ name }) => name === (options?.entry ?? entries[0].name)));
  const batcher = batching(entry, tokenizer, settings);
  const embeds = entry.outputs.some(({ name }) => name === EMBEDDING);
  if (embeds) await prepared(model, () => model.run(batcher.inputs([batcher.encode("")])));
  return {
    model,
    tokenizer,
    inputs: (items) => batcher.inputs(listed(items).map(batcher.encode)),
    async embed(texts, { signal, onProgress } = {}) {
      if (!embeds) throw refuse(`the model has no output "${EMBEDDING}"; convert a sentence-transformers model`);
      const pause = pauser();
      const rows = [];
      for (const text of listed(texts)) {
        rows.push({ ...batcher.encode(text), place: rows.length });
        await pause();
      }
      rows.sort((a, b) => b.ids.length - a.ids.length);
      /** @type {Float32Array[]} */
      const vectors = [];
      for (let done = 0; done < rows.length; await pause()) {
        signal?.throwIfAborted();
        const least = LEAST_FILL * rows[done].ids.length;
        const batch = rows.slice(done, done + batcher.most).filter((row) => row.ids.length >= least);
        const { data, shape } = (await model.run(batcher.inputs(batch)))[EMBEDDING];
        batch.forEach(({ place }, i) => (vectors[place] = /** @type {Float32Array} */ (data).slice(i * shape[1], (i + 1) * shape[1])));
        done += batch.length;
        onProgress?.({ done, total: rows.length });
      }
      return vectors;
    },
    dispose: model.dispose,
  };
}

/** @template T @param {T[]} items */
function listed(items) {
  if (!Array.isArray(items) || !items.flat().every((text) => typeof text === "string")) throw refuse("give an array of strings");
  return items;
}

/** Turns texts into an entry's inputs. @param {Entry} entry @param {Tokenizer} tokenizer @param {TextSettings} settings */
function batching(entry, tokenizer, settings) {
  const tokens = entry.inputs.find(({ name }) => name === "input_ids");
  const [rows, columns] = [0, 1].map((axis) => {
    const size = tokens?.shape[axis] ?? 0;
    return entry.symbols.find(({ name }) => name === size) ?? { min: Number(size), max: Number(size), step: 1 };
  });
  const idOf = (/** @type {string} */ token) => tokenizer.token_to_id(token) ?? tokenizer.model?.unk_token_id ?? 0;
  const pad = tokenizer.token_to_id(settings.tokens.pad_token) ?? 0;
  /** @param {string[][]} parts @returns {{ tokens: string[], token_type_ids?: number[] }} */
  const marked = (parts) => tokenizer.post_processor?.(parts[0], parts[1] ?? null, true) ?? { tokens: parts.flat() };
  const fitted = (/** @type {number} */ size, /** @type {typeof rows} */ { min, step }) => min + Math.ceil(Math.max(size - min, 0) / step) * step;

  return {
    most: rows.max,
    /** The longer text of a pair loses its end first, and the special tokens stay. @param {Item} item */
    encode(item) {
      if (!tokens) throw refuse('the model has no input "input_ids"');
      const parts = [item].flat().map((text) => tokenizer.tokenize(text));
      for (let over = marked(parts).tokens.length - columns.max; over > 0; over--) parts.reduce((a, b) => (a.length > b.length ? a : b)).pop();
      const whole = marked(parts);
      return { ids: whole.tokens.map(idOf), types: whole.token_type_ids };
    },
    /** @param {{ ids: number[], types?: number[] }[]} batch */
    inputs(batch) {
      const shape = [fitted(batch.length, rows), fitted(Math.max(...batch.map(({ ids }) => ids.length)), columns)];
      /** @type {Record<string, (row: (typeof batch)[0], at: number) => number>} */
      const values = {
        input_ids: ({ ids }, at) => ids[at] ?? pad,
        attention_mask: ({ ids }, at) => Number(at < ids.length),
        token_type_ids: ({ types }, at) => types?.[at] ?? 0,
        position_ids: (_, at) => at,
      };
      const fill = (/** @type {string} */ name) =>
        Int32Array.from({ length: shape[0] * shape[1] }, (_, i) => values[name](batch[Math.floor(i / shape[1])] ?? batch[0], i % shape[1]));
      return Object.fromEntries(entry.inputs.filter(({ name }) => Object.hasOwn(values, name)).map(({ name }) => [name, { data: fill(name), shape }]));
    },
  };
}
