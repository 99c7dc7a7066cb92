// What the chromium adapter calls in its page.

const runtime = "./gpuconv.js";
/** @type {import("../js/gpuconv.js").Model} */
let model;
/** @type {import("../js/gpuconv.js").Inputs} */
let inputs;

/** @param {import("../js/gpuconv.js").Target} target */
export async function open(target) {
  let [downloaded, start] = [0, performance.now()];
  const onProgress = () => (downloaded = performance.now() - start);
  model = await (await import(runtime)).load("./", { targets: [target], cache: false, onProgress });
  return { upload: downloaded / 1e3, compile: (performance.now() - start - downloaded) / 1e3 };
}

/** @param {[string, string, number[], string][]} tensors Each with its name, array type, shape and file. */
export async function feed(tensors) {
  inputs = {};
  for (const [name, type, shape, file] of tensors) {
    const bytes = await (await fetch(file)).arrayBuffer();
    inputs[name] = { shape, data: new /** @type {any} */ (globalThis)[type](bytes) };
  }
}

export async function run() {
  const outputs = await model.run(inputs);
  return model.outputs.map(({ name }) => {
    const { data, shape } = outputs[name];
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    let text = "";
    for (let at = 0; at < bytes.length; at += 8192) text += String.fromCharCode(...bytes.subarray(at, at + 8192));
    return [shape, btoa(text)];
  });
}

export async function timeRun() {
  const start = performance.now();
  await model.run(inputs);
  return performance.now() - start;
}

export function stateShapes() {
  return model.state;
}

export function timeParts() {
  return model.time(inputs);
}
