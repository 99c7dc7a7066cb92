// Marks the text in a picture. The bundle resizes and normalises the picture itself.

const runtime = "./model/gpuconv.js";
/** @type {typeof import("../../gpuconv/runtime/js/gpuconv.js")} */
const { load } = await import(runtime);

const input = /** @type {HTMLInputElement} */ (document.querySelector("input"));
const status = /** @type {HTMLOutputElement} */ (document.querySelector("output"));
const canvas = /** @type {HTMLCanvasElement} */ (document.querySelector("canvas"));

const loading = load("./model/", {
  onProgress: ({ loaded, total }) => (status.value = `loading: ${Math.round((100 * loaded) / total)}%`),
});

input.addEventListener("change", async () => {
  if (!input.files?.length) return;
  const [model, picture] = await Promise.all([loading, createImageBitmap(input.files[0])]);
  const [{ data, shape }] = Object.values(await model.run({ x: picture }));

  const mask = new ImageData(shape[3], shape[2]);
  data.forEach((chance, i) => mask.data.set([0, 160, 255, 110 * Number(chance)], 4 * i));
  const context = Object.assign(canvas, { width: picture.width, height: picture.height }).getContext("2d");
  context?.drawImage(picture, 0, 0);
  context?.drawImage(await createImageBitmap(mask), 0, 0, picture.width, picture.height);
  status.value = `ran on ${model.target}`;
});

await loading;
status.value = "choose a picture";
