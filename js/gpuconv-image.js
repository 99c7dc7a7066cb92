// Reads a picture's pixels. The bundle's own kernels then resize and normalise them.
/** @import { Engine, Entry, Source, TensorInfo } from "./internal.js" */
import { symbolOf } from "./tensors.js";

/** @type {OffscreenCanvasRenderingContext2D | null} */
let context = null;

/** @param {any} picture @param {TensorInfo} info @param {Entry} entry @param {Engine | null} _engine @returns {Source} */
export function take(picture, info, entry, _engine) {
  const most = symbolOf(entry, info.shape[0]).max;
  const width = picture.videoWidth ?? picture.displayWidth ?? picture.naturalWidth ?? picture.width;
  const height = picture.videoHeight ?? picture.displayHeight ?? picture.naturalHeight ?? picture.height;
  if (!(width > 0 && height > 0)) throw new Error("gpuconv: the input is no picture, or is empty, or has not loaded yet");
  if (picture.data) return { words: new Uint32Array(picture.data.slice().buffer), shape: [height, width] };

  const [rows, columns] = [Math.min(height, most), Math.min(width, most)];
  context ??= new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  if (!context) throw new Error("gpuconv: there is no 2D canvas here; pass ImageData");
  Object.assign(context.canvas, { width: columns, height: rows }); // which also clears it
  context.drawImage(picture, 0, 0, columns, rows);
  return { words: new Uint32Array(context.getImageData(0, 0, columns, rows).data.buffer), shape: [rows, columns] };
}
