// A chat with a model that runs in the page.
/** @import { Chat, Message } from "../../js/gpuconv-chat.js" */

const runtime = "./model/gpuconv-chat.js";
const [log, bar, form, input, button, status] = /** @type {[HTMLElement, HTMLProgressElement, HTMLFormElement, HTMLInputElement, HTMLButtonElement, HTMLOutputElement]} */ (
  ["main", "progress", "form", "input", "button", "output"].map((tag) => document.querySelector(tag))
);
const bubble = (/** @type {string} */ role, textContent = "") => log.appendChild(Object.assign(document.createElement("p"), { className: role, textContent }));

/** @type {Message[]} */
const messages = [];
/** @type {AbortController | null} */
let answering = null;

/** @param {Chat} chat @param {string} content @param {AbortSignal} signal */
async function answer(chat, content, signal) {
  const question = { role: "user", content };
  // The oldest turns make room for the answer.
  while (messages.length && chat.tokens([...messages, question]).length > 0.75 * (chat.model.decoder?.context ?? 0)) messages.splice(0, 2);
  bubble("user", content);
  const shown = bubble("assistant");
  let [pieces, start] = [0, 0];
  for await (const text of chat.reply([...messages, question], { signal })) {
    shown.textContent += text;
    log.scrollTop = log.scrollHeight;
    start ||= performance.now();
    if (pieces++) status.value = `${((1000 * (pieces - 1)) / (performance.now() - start)).toFixed(1)} tokens a second on ${chat.model.target}`;
  }
  messages.push(question, { role: "assistant", content: shown.textContent });
}

try {
  /** @type {typeof import("../../js/gpuconv-chat.js")} */
  const { loadChat } = await import(runtime);
  const chat = await loadChat("./model/", {
    onProgress({ loaded, total }) {
      bar.value = loaded / total;
      status.value = `Loading the model: ${Math.round(loaded / 1e6)} of ${Math.round(total / 1e6)} MB`;
    },
  });
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (answering) return answering.abort();
    const content = input.value.trim();
    if (!content) return;
    [answering, input.value, button.textContent] = [new AbortController(), "", "Stop"];
    await answer(chat, content, answering.signal).catch((error) => (status.value = `The model could not answer. ${error.message}`));
    [answering, button.textContent] = [null, "Send"];
  };
  input.disabled = button.disabled = false;
  input.select();
  status.value = `Ready on ${chat.model.target}. Nothing that you write leaves this device.`;
} catch (error) {
  status.value = `The model cannot run here. ${/** @type {Error} */ (error).message}`;
}
bar.hidden = true;
