// What the chromium adapter calls in its page.

const runtime = "./gpuconv.js";
/** @type {import("../js/gpuconv.js").Model} */
let model;
/** @type {import("../js/gpuconv.js").Inputs} */
let inputs;

/** @type {string} */
let entry;

/** @param {import("../js/gpuconv.js").Options} options */
export async function open(options) {
  let [downloaded, start] = [0, performance.now()];
  const onProgress = () => (downloaded = performance.now() - start);
  model = await (await import(runtime)).load("./", { ...options, cache: false, onProgress });
  const seconds = { upload: downloaded / 1e3, compile: (performance.now() - start - downloaded) / 1e3 };
  return { seconds, gpu: model.gpu, features: model.features };
}

/** @param {[string, [string, string, number[], string][]]} call An entry, and each input's name, array type, shape and file. */
export async function feed([chosen, tensors]) {
  [entry, inputs] = [chosen, {}];
  for (const [name, type, shape, file] of tensors) {
    const bytes = await (await fetch(file)).arrayBuffer();
    inputs[name] = { shape, data: new /** @type {any} */ (globalThis)[type](bytes) };
  }
}

export async function run() {
  const outputs = await model.run(inputs, {}, { entry });
  return model.entries[entry].outputs.map(({ name }) => {
    const { data, shape } = outputs[name];
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    let text = "";
    for (let at = 0; at < bytes.length; at += 8192) text += String.fromCharCode(...bytes.subarray(at, at + 8192));
    return [shape, btoa(text)];
  });
}

export async function timeRun() {
  const start = performance.now();
  await model.run(inputs, {}, { entry });
  return performance.now() - start;
}

export function stateShapes() {
  return model.state;
}

export function timeParts() {
  return model.time(inputs, { entry });
}
