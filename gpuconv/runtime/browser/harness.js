// What the browser adapters call in their page.
/** @import { Inputs, Model, Options } from "../js/gpuconv.js" */

const runtime = "./gpuconv.js";
const webgpu = "./gpuconv-webgpu.js";

/** What the browser says of itself, and of its device for each target. @param {string[]} features Those to ask about. */
export async function describe(features) {
  const ask = () => navigator.gpu?.requestAdapter({ powerPreference: "high-performance" }).catch(() => null);
  let adapter = await ask();
  // A Chromium that has just started gives none until its GPU process is up.
  for (let tries = 0; !adapter && navigator.gpu && location.hash === "#own" && tries < 20; tries++) {
    await new Promise((wake) => setTimeout(wake, 250));
    adapter = await ask();
  }
  const { vendor, architecture, description } = adapter?.info ?? {};
  const device = adapter && (await import(webgpu)).probe({}, null, adapter);
  const gl = document.createElement("canvas").getContext("webgl2", { powerPreference: "high-performance" });
  const hints = await /** @type {any} */ (navigator).userAgentData?.getHighEntropyValues(["fullVersionList", "model"]).catch(() => null);
  /** @type {{brand: string, version: string}[]} */
  const brands = (hints?.fullVersionList ?? []).filter((/** @type {any} */ { brand }) => !/not.a.brand/i.test(brand));
  const brand = brands.find((each) => each.brand !== "Chromium") ?? brands[0];
  const [, product, version] = /(Firefox|FxiOS|CriOS|Edg|Chrome|Version)\/([\d.]+)/.exec(navigator.userAgent) ?? [];
  return {
    browser: brand ? `${brand.brand} ${brand.version}` : product && `${product === "Version" ? (/Linux/.test(navigator.userAgent) ? "WebKit" : "Safari") : product} ${version}`,
    system: hints?.model || ["iPhone", "iPad", "Android", "Windows", "Mac", "CrOS", "Linux"].find((name) => navigator.userAgent.includes(name)),
    cores: navigator.hardwareConcurrency,
    secure: isSecureContext,
    webgpu: adapter && {
      name: description || [...new Set([vendor, architecture])].join(" "),
      like: device.like,
      features: features.filter(device.has),
      limits: {
        max_binding_bytes: adapter.limits.maxStorageBufferBindingSize,
        max_buffer_bytes: adapter.limits.maxBufferSize,
        max_storage_buffers: adapter.limits.maxStorageBuffersPerShaderStage,
        max_workgroup_bytes: adapter.limits.maxComputeWorkgroupStorageSize,
        max_workgroup_invocations: adapter.limits.maxComputeInvocationsPerWorkgroup,
        max_workgroups: adapter.limits.maxComputeWorkgroupsPerDimension,
      },
    },
    webgl: gl && {
      name: gl.getParameter(gl.getExtension("WEBGL_debug_renderer_info")?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER),
      limits: { max_texture_size: gl.getParameter(gl.MAX_TEXTURE_SIZE), max_texture_units: gl.getParameter(gl.MAX_TEXTURE_IMAGE_UNITS) },
    },
    wasm: "WebAssembly" in globalThis ? {} : null,
  };
}

/** By its folder. @type {Map<string, {model: Model, inputs: Inputs, entry?: string}>} */
const sessions = new Map();
const session = (/** @type {string} */ folder) => /** @type {NonNullable<ReturnType<typeof sessions.get>>} */ (sessions.get(folder));

/** Gives the milliseconds of the download, and of the rest. @param {string} folder @param {Options} options */
export async function open(folder, options) {
  const { load } = await import(runtime);
  let [downloaded, start] = [0, performance.now()];
  const onProgress = () => (downloaded = performance.now() - start);
  sessions.set(folder, { model: await load(folder, { ...options, cache: false, onProgress }), inputs: {} });
  return [downloaded, performance.now() - start - downloaded];
}

/** @param {string} folder */
export async function close(folder) {
  await sessions.get(folder)?.model.dispose();
  sessions.delete(folder);
}

/** The last inputs, by their files, which are named for what they hold. @type {Map<string, ArrayBuffer>} */
let files = new Map();

/** @param {string} folder @param {string} entry @param {[string, string, number[], string][]} tensors Each input's name, array type, shape and file. */
export async function feed(folder, entry, tensors) {
  const earlier = files;
  files = new Map();
  for (const [, , , file] of tensors) files.set(file, files.get(file) ?? earlier.get(file) ?? (await (await fetch(file)).arrayBuffer()));
  const inputs = tensors.map(([name, type, shape, file]) => [name, { shape, data: new /** @type {any} */ (globalThis)[type](files.get(file)) }]);
  Object.assign(session(folder), { entry, inputs: Object.fromEntries(inputs) });
}

/** @param {string} folder */
function start(folder) {
  const { model, inputs, entry } = session(folder);
  return model.run(inputs, {}, { entry });
}

/** @type {any[]} */
let results = [];

/** Gives the run's milliseconds, and the shapes of the outputs and of the state. @param {string} folder */
export async function run(folder) {
  const [{ model, entry = "" }, since] = [session(folder), performance.now()];
  const outputs = await start(folder);
  const ms = performance.now() - since;
  const ordered = model.entries[entry].outputs.map(({ name }) => outputs[name]);
  results = ordered.map(({ data }) => data);
  return { ms, shapes: ordered.map(({ shape }) => shape), state: model.state };
}

/** The last run's outputs, end to end. */
export const outputs = () => new Blob(results.splice(0));

/** The milliseconds of runs in a row, so that the device never waits for the network. @param {string} folder @param {number} ms @param {number} most */
export async function timeRuns(folder, ms, most) {
  const times = [];
  for (let now = performance.now(), end = now + ms; !times.length || (now < end && times.length < most); ) {
    await start(folder);
    times.push(-now + (now = performance.now()));
  }
  return times;
}

/** The milliseconds of all of them. @param {string} folder @param {number} count @param {number} inFlight */
export async function timeOverlapping(folder, count, inFlight) {
  const since = performance.now();
  await Promise.all(Array.from({ length: inFlight }, async () => {
    while (count-- > 0) await start(folder);
  }));
  return [performance.now() - since];
}

/** The milliseconds to the first token, and of the rest. @param {string} folder @param {number[]} prompt @param {number} count */
export async function timeGeneration(folder, prompt, count) {
  const moments = [performance.now()];
  for await (const _ of session(folder).model.generate(prompt, { maxTokens: count + 1, temperature: 0, stop: [] })) moments.push(performance.now());
  return [moments[1] - moments[0], moments[moments.length - 1] - moments[1]];
}

/** @param {string} folder */
export async function timeParts(folder) {
  const { model, inputs, entry } = session(folder);
  const { steps, upload, download, timer } = await model.time(inputs, { entry });
  return { timer, times: [upload, download, ...steps] };
}
