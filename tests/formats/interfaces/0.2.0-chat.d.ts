import type { Generation, Model, Options } from "./gpuconv.js";
import type { Tokenizer } from "./gpuconv-text.js";

export interface Message {
  role: "system" | "user" | "assistant" | (string & {});
  content: string;
}

/** Text is one message from the user. A model with no chat template continues it, and an encoder-decoder reads it. */
export type Prompt = string | Message[];

/** Sampling follows the model's own generation config, unless it is given here. */
export interface Reply extends Omit<Generation, "source"> {
  /** More variables for the chat template, such as `tools` or `enable_thinking`. */
  template?: Record<string, unknown>;
}

export interface Chat {
  readonly model: Model;
  readonly tokenizer: Tokenizer;
  /** The tokens that the model would read. They must be fewer than `model.decoder.context`. */
  tokens(prompt: Prompt, template?: Reply["template"]): number[];
  /** The answer, piece by piece. Give the whole conversation each time: only what is new in it is computed. */
  reply(prompt: Prompt, options?: Reply): AsyncGenerator<string, void>;
  dispose(): Promise<void>;
}

/** Load a decoder with its tokenizer and chat template. It fetches all that a reply may need, so that one works offline. */
export function loadChat(url?: string | URL, options?: Options): Promise<Chat>;
