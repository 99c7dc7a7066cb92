// The page of `gpuconv serve`.
/** @import { Manifest } from "../../../js/internal.js" */

const runtime = "./gpuconv.js"; // the bundle's own copy
/** @type {typeof import("../js/gpuconv.js")} */
const { load, evaluate } = await import(runtime);
/** @type {Manifest} */
const manifest = await (await fetch("manifest.json")).json();
const status = /** @type {HTMLElement} */ (document.querySelector("#status"));
const table = /** @type {HTMLTableSectionElement} */ (document.querySelector("tbody"));

/** @type {Record<string, any>} */
const ARRAYS = { float32: Float32Array, int32: Int32Array, uint32: Uint32Array };
/** @type {Record<string, any>} */
const NARROW = { bool: Uint8Array, int8: Int8Array, uint8: Uint8Array, int16: Int16Array, uint16: Uint16Array };

// Symbolic sizes are an eighth of their maximum, unless the address gives them, as in ?batch=2.
const given = new URLSearchParams(location.search);
const sizes = new Map(
  manifest.symbols.map(({ name, min, max, step }) => [
    name,
    Number(given.get(name) ?? min + step * Math.max(Math.ceil((max / 8 - min) / step), 0)),
  ]),
);
// One may have to follow the others, as a mask's length does a cache's.
const failures = (at = sizes) => manifest.plans[0].guards.filter((guard) => evaluate(guard.zero, at)).length;
for (const { name, min, max, step } of manifest.symbols.filter(({ name }) => !given.has(name))) {
  for (let size = min, left = failures(); left && size <= Math.min(max, min + 65536 * step); size += step) {
    const now = failures(new Map(sizes).set(name, size));
    if (now >= left) continue;
    sizes.set(name, size);
    left = now;
  }
}
for (const { name, value } of manifest.symbols) if (value) sizes.set(name, evaluate(value, sizes));

const inputs = Object.fromEntries(
  manifest.inputs.map(({ name, dtype, storage, shape: dims }) => {
    const shape = dims.map((dim) => evaluate(dim, sizes));
    const data = new (NARROW[dtype] ?? ARRAYS[storage])(shape.reduce((a, b) => a * b, 1));
    return [name, { shape, data: storage === "float32" ? data.map(Math.random) : data }];
  }),
);

/** @param {() => Promise<unknown>} work */
async function milliseconds(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

for (const { target } of manifest.plans) {
  const row = table.insertRow();
  row.insertCell().textContent = target;
  try {
    const onProgress = (/** @type {{loaded: number, total: number}} */ { loaded, total }) => {
      status.textContent = `loading ${target}: ${Math.round((100 * loaded) / total)}%`;
    };
    const loading = load("./", { targets: [target], onProgress });
    row.insertCell().textContent = (await milliseconds(() => loading)).toFixed(0);
    const model = await loading;
    status.textContent = `running ${target}`;
    row.insertCell().textContent = (await milliseconds(() => model.run(inputs))).toFixed(1);
    const times = [];
    for (const end = performance.now() + 1000; times.length < 3 || performance.now() < end; ) {
      times.push(await milliseconds(() => model.run(inputs)));
    }
    row.insertCell().textContent = times.toSorted((a, b) => a - b)[times.length >> 1].toFixed(2);
    await model.dispose();
  } catch (error) {
    Object.assign(row.insertCell(), { colSpan: 5 - row.cells.length, textContent: /** @type {Error} */ (error).message });
  }
}
status.textContent = `done\n${Object.entries(inputs).map(([name, { shape }]) => `${name} [${shape}]`).join("\n")}`;
