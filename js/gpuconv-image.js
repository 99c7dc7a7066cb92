// Takes a picture's pixels, on the GPU where it can. The bundle's own kernels then resize and normalise them.
/** @import { Afterwards, Engine, Entry, Size, Source, TensorInfo, Words } from "./internal.js" */
/** @import { Region } from "./gpuconv.js" */
import { onWebGl, onWebGpu } from "./capture.js";
import { is } from "./equipment.js";
import { evaluate, refuse, symbolOf } from "./tensors.js";

/** Its size, and the whole factor by which it must shrink to the `shape` that the input takes. @param {any} picture @param {TensorInfo} info @param {Entry} entry */
function measure(picture, info, entry) {
  const size = ["Width", "Height"].map((side) =>
    picture?.[`video${side}`] ?? picture?.[`display${side}`] ?? picture?.[`natural${side}`] ?? picture?.[side.toLowerCase()]);
  if (!size.every((side) => side > 0)) throw refuse(`input "${info.name}" is no picture, or is empty, or has not loaded yet`);
  const factor = Math.ceil(Math.max(...size) / symbolOf(entry, info.shape[0]).max);
  return { size, factor, shape: size.map((side) => Math.ceil(side / factor)).reverse() };
}

/**
 * Captures the picture as it is now.
 * @param {any} picture @param {TensorInfo} info @param {Entry} entry @param {Engine | null} engine @param {Afterwards} afterwards
 * @returns {Source}
 */
export function take(picture, info, entry, engine, afterwards) {
  const { size, factor, shape } = measure(picture, info, entry);
  if (picture.data) return { shape, words: fromBytes(picture.data, size, factor, shape) };
  const backend = engine?.backend.lost === false ? engine.backend : undefined;
  const needs = is(picture, "GPUTexture") ? "webgpu" : picture.texture ? "webgl" : null;
  if (needs && engine?.about.target !== needs) throw refuse(`input "${info.name}" is a texture for ${needs}, and this is ${engine?.about.target}`);

  // An image is decoded on the CPU anyway, at a size that only a canvas knows. A video that is seeking has no frame to copy.
  const capture = backend && !picture.naturalWidth && !(picture.readyState < 2) && (backend.device ? onWebGpu : backend.gl && onWebGl);
  const captured = capture && capture(backend)(picture, size, factor, shape, afterwards);
  const kept = captured && is(picture, "VideoFrame") ? picture.clone() : picture;
  if (kept !== picture) afterwards.push(() => kept.close());
  /** @type {Words | undefined} */
  let words;
  const read = () => {
    if (needs) throw refuse(`the device that held the texture of input "${info.name}" was lost`);
    return (words ??= fromCanvas(kept, shape, factor));
  };
  if (!captured) return { shape, words: read() };
  // A lost device takes the copy with it, and the run is made again on another.
  return {
    shape,
    get words() {
      return backend.lost ? read() : undefined;
    },
    get buffer() {
      return backend.lost ? undefined : captured.buffer;
    },
    get onDevice() {
      return backend.lost ? undefined : captured.onDevice;
    },
  };
}

/** @type {OffscreenCanvasRenderingContext2D | null} */
let context = null;

/** @param {CanvasImageSource} picture @param {number[]} shape @param {number} factor */
function fromCanvas(picture, [rows, columns], factor) {
  context ??= new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  if (!context) throw refuse("there is no 2D canvas here; pass ImageData");
  Object.assign(context.canvas, { width: columns, height: rows }); // which also clears it
  if (factor > 1) context.imageSmoothingQuality = "high";
  context.drawImage(picture, 0, 0, columns, rows);
  return new Uint32Array(context.getImageData(0, 0, columns, rows).data.buffer);
}

/** @param {Uint8ClampedArray<ArrayBuffer>} data @param {number[]} size @param {number} factor @param {number[]} shape */
function fromBytes(data, [width, height], factor, [rows, columns]) {
  if (data.BYTES_PER_ELEMENT !== 1 || data.length !== 4 * width * height) throw refuse("a picture's data must have four bytes for each pixel");
  const bytes = new Uint8Array(4 * rows * columns);
  if (factor === 1) bytes.set(data);
  for (let at = 0; factor > 1 && at < bytes.length; at++) {
    const [top, left] = [Math.floor((at >> 2) / columns) * factor, ((at >> 2) % columns) * factor];
    let sum = 0;
    for (let y = top; y < top + factor; y++) {
      for (let x = left; x < left + factor; x++) sum += data[4 * (Math.min(y, height - 1) * width + Math.min(x, width - 1)) + (at & 3)];
    }
    bytes[at] = Math.round(sum / factor ** 2);
  }
  return new Uint32Array(bytes.buffer);
}

/** As gpuconv/runtime/pictures.py has it. @param {Entry} entry @param {any} picture @param {string} [name] @returns {Region} */
export function region(entry, picture, name) {
  const info = entry.inputs.find((input) => input.image && input.name === (name ?? input.name));
  if (!info) throw refuse(`no input ${name ? `called "${name}" ` : ""}takes a picture`);
  if (!info.placement) throw refuse("the bundle does not say where its pictures go; convert the model again");
  const { size, shape } = measure(picture, info, entry);
  const sizes = new Map(entry.symbols.map((symbol) => [symbol.name, shape[info.shape.indexOf(symbol.name)] ?? symbol.min]));
  const sizeOf = (/** @type {Size} */ x) => evaluate(x, sizes);
  for (const symbol of entry.symbols) if (symbol.value) sizes.set(symbol.name, sizeOf(symbol.value));
  const [left, top, scaledWidth, scaledHeight, ...sides] = info.placement.map(sizeOf);
  const steps = [size[0] / scaledWidth, size[1] / scaledHeight];
  const [corner, extent] = [[0 - left, 0 - top], sides].map((pair) => pair.map((length, axis) => length * steps[axis]));
  return {
    x: corner[0],
    y: corner[1],
    width: extent[0],
    height: extent[1],
    inputWidth: sides[0],
    inputHeight: sides[1],
    toPicture: (points, { normalized = false } = {}) => Array.from(points, (value, i) => corner[i % 2] + value * (normalized ? extent : steps)[i % 2]),
  };
}
