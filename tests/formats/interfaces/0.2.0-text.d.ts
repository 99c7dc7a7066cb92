import type { Inputs, Model, Options } from "./gpuconv.js";

/** A text, or a pair of them, such as a query and a passage. */
export type Item = string | [string, string];

/** The part of `@huggingface/tokenizers` that most pages need. */
export interface Tokenizer {
  encode(text: string, options?: { text_pair?: string; add_special_tokens?: boolean }): { ids: number[]; tokens: string[] };
  decode(ids: number[], options?: { skip_special_tokens?: boolean }): string;
}

export interface TextModel {
  readonly model: Model;
  readonly tokenizer: Tokenizer;
  /** One batch for `model.run`. Each item is cut to the longest length that the model takes, and padded. */
  inputs(items: Item[]): Inputs;
  /** A vector for each of any number of texts, in their order. They are run in batches of like length. */
  embed(texts: string[], options?: { signal?: AbortSignal; onProgress?: (progress: { done: number; total: number }) => void }): Promise<Float32Array[]>;
  dispose(): Promise<void>;
}

/** Load a bundle with its tokenizer. It fetches all that later runs may need, so that they work offline. */
export function loadText(url?: string | URL, options?: Options): Promise<TextModel>;
