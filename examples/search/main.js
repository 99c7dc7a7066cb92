// Ranks passages by how close their embeddings are to a query's.

const runtime = "./model/gpuconv-text.js";
const [query, passages, bar, status, results] = /** @type {[HTMLInputElement, HTMLTextAreaElement, HTMLProgressElement, HTMLOutputElement, HTMLElement]} */ (
  ["input", "textarea", "progress", "output", "ol"].map((tag) => document.querySelector(tag))
);
const dot = (/** @type {Float32Array} */ a, /** @type {Float32Array} */ b) => a.reduce((sum, x, i) => sum + x * b[i], 0);

try {
  /** @type {typeof import("../../js/gpuconv-text.js")} */
  const { loadText } = await import(runtime);
  const { model, embed } = await loadText("./model/", {
    onProgress({ loaded, total }) {
      bar.value = loaded / total;
      status.value = `Loading the model: ${Math.round(loaded / 1e6)} of ${Math.round(total / 1e6)} MB`;
    },
  });

  async function index() {
    const [texts, start] = [passages.value.split("\n").filter((line) => line.trim()), performance.now()];
    bar.hidden = false;
    const vectors = await embed(texts, { onProgress: ({ done, total }) => (bar.value = done / total) });
    bar.hidden = true;
    return { texts, vectors, rate: (1000 * texts.length) / (performance.now() - start) };
  }

  async function search() {
    const [asked, { texts, vectors, rate }, start] = [query.value, await indexed, performance.now()];
    if (asked !== query.value) return; // a newer search follows
    const [wanted] = await embed([asked]);
    const scores = vectors.map((vector) => dot(vector, wanted) / Math.sqrt(dot(vector, vector) * dot(wanted, wanted)));
    const best = [...scores.keys()].sort((a, b) => scores[b] - scores[a]).slice(0, 5);
    results.replaceChildren(...best.map((i) => Object.assign(document.createElement("li"), { textContent: texts[i], style: `--score: ${100 * scores[i]}%` })));
    status.value = `Searched in ${Math.round(performance.now() - start)} ms on ${model.target}; indexed ${Math.round(rate)} passages a second`;
  }

  let indexed = index();
  passages.onchange = () => ((indexed = index()), search().catch(explain));
  query.oninput = () => search().catch(explain);
  query.disabled = false;
  await search();
} catch (error) {
  explain(error);
}

/** @param {any} error */
function explain(error) {
  bar.hidden = true;
  status.value = `The model cannot run here. ${error.message}`;
}
