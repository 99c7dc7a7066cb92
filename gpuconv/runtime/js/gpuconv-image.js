// Reads a picture's pixels. The bundle's own kernels then resize and normalise them.

/** @type {OffscreenCanvasRenderingContext2D | null} */
let context = null;

/** @param {any} picture @param {number} most The longest side that the bundle takes. */
export function pixels(picture, most) {
  const width = picture.videoWidth ?? picture.displayWidth ?? picture.naturalWidth ?? picture.width;
  const height = picture.videoHeight ?? picture.displayHeight ?? picture.naturalHeight ?? picture.height;
  if (!(width > 0 && height > 0)) throw new Error("gpuconv: the input is no picture, or is empty, or has not loaded yet");
  if (picture.data) return { data: new Uint32Array(picture.data.slice().buffer), shape: [height, width] };

  const [rows, columns] = [Math.min(height, most), Math.min(width, most)];
  context ??= new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  if (!context) throw new Error("gpuconv: there is no 2D canvas here; pass ImageData");
  Object.assign(context.canvas, { width: columns, height: rows }); // which also clears it
  context.drawImage(picture, 0, 0, columns, rows);
  return { data: new Uint32Array(context.getImageData(0, 0, columns, rows).data.buffer), shape: [rows, columns] };
}
