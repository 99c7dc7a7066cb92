// Messages in, and text out. `gpuconv/chat.py` does the same.
/** @import { Options } from "./gpuconv.js" */
/** @import { Chat } from "./gpuconv-chat.js" */
import { Template } from "@huggingface/jinja";
import { openText, pauser, prepared } from "./gpuconv-tokenizer.js";
import { refuse } from "./tensors.js";

const LEAD = 4; // tokens of a prompt that tell how the next one is spelled

/** @param {string | URL} [url] @param {Options} [options] @returns {Promise<Chat>} */
export async function loadChat(url, options) {
  const { model, tokenizer, settings } = await openText(url, options);
  const { temperature, top_k: topK, top_p: topP, repetition_penalty: repetitionPenalty } = settings.sampling;
  const encoder = model.entries[model.decoder?.before[0] ?? ""];
  /** @type {Template | undefined} */
  let compiled;

  /** @type {Chat["tokens"]} */
  function tokens(prompt, variables) {
    if (typeof prompt !== "string" && !Array.isArray(prompt)) throw refuse("a prompt is text, or an array of { role, content }");
    if (!settings.template || encoder) {
      if (typeof prompt !== "string") throw refuse("the model has no chat template, so it takes no messages; give it text");
      return tokenizer.encode(prompt).ids;
    }
    const messages = typeof prompt === "string" ? [{ role: "user", content: prompt }] : prompt;
    compiled ??= new Template(settings.template);
    const text = compiled.render({ ...settings.tokens, add_generation_prompt: true, ...variables, messages });
    return tokenizer.encode(text, { add_special_tokens: false }).ids;
  }

  /** @type {Chat["reply"]} */
  async function* reply(prompt, { template, ...given } = {}) {
    const ids = tokens(prompt, template);
    const source = encoder && { input_ids: { data: Int32Array.from(ids), shape: [1, ids.length] } };
    const drawn = model.generate(source ? settings.start : ids, { temperature, topK, topP, repetitionPenalty, ...given, source });
    const decode = (/** @type {number[]} */ some) => (some.length ? tokenizer.decode(some, { skip_special_tokens: true }) : "");
    // A character may take several tokens, and a token's spaces depend on the one before.
    let [shown, waiting] = [source || settings.template ? [] : ids.slice(-LEAD), /** @type {number[]} */ ([])];
    const fresh = () => decode([...shown, ...waiting]).slice(decode(shown).length);
    const pause = pauser();
    for await (const token of drawn) {
      waiting.push(token);
      const text = fresh();
      if (text && !text.endsWith("\ufffd")) {
        [shown, waiting] = [waiting, []];
        yield text;
      }
      await pause();
    }
    if (fresh()) yield fresh();
  }

  return prepared(model, async () => {
    if (!model.decoder) throw refuse("the model is no decoder; for embeddings and scores, use loadText");
    if (encoder && encoder.inputs[0].name !== "input_ids") throw refuse("the model reads no text; use loadText, and model.generate");
    // A first answer compiles the kernels now, while the page still says that it is loading.
    for await (const _ of reply("Hi", { maxTokens: 2, stop: [], signal: options?.signal }));
    return { model, tokenizer, tokens, reply, dispose: model.dispose };
  });
}
