// The page's side of camera.py.

const runtime = "./model/gpuconv.js";
/** @type {typeof import("../gpuconv/runtime/js/gpuconv.js")} */
const { load } = await import(runtime);

/** Calls that take pixels to JavaScript, or from it. */
let moves = 0;
for (const [type, names] of Object.entries({
  OffscreenCanvasRenderingContext2D: ["getImageData", "putImageData"],
  WebGL2RenderingContext: ["getBufferSubData", "texSubImage2D"],
  GPUBuffer: ["getMappedRange"],
})) {
  const { prototype } = /** @type {any} */ (globalThis)[type];
  for (const name of names) {
    const real = prototype[name];
    prototype[name] = function (/** @type {unknown[]} */ ...given) {
      moves++;
      return real.apply(this, given);
    };
  }
}

/** @param {number} width @param {number} height */
const blank = (width, height, willReadFrequently = false) =>
  /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently }));

/** @param {import("../gpuconv/runtime/js/gpuconv.js").Target} target @param {number} frames */
export async function measure(target, frames) {
  const model = await load("./model/", { targets: [target], cache: false });
  const video = Object.assign(document.createElement("video"), { muted: true });
  const camera = (video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { width: 1280, height: 720 } }));
  await video.play();
  const [[{ name: input }], [{ name: output }]] = [model.inputs, model.outputs];
  const [, rows, columns] = (await model.run({ [input]: video }))[output].shape;
  const [reader, mask] = [blank(video.videoWidth, video.videoHeight, true), new ImageData(columns, rows)];
  mask.data.fill(255);

  /** The median over new frames, each waited for apart, since a browser may keep what it made of the last. @param {(screen: OffscreenCanvasRenderingContext2D) => Promise<unknown>} step */
  async function time(step) {
    const [screen, times] = [blank(columns, rows), /** @type {number[]} */ ([])];
    await step(screen);
    moves = 0;
    while (times.length < frames) {
      await new Promise((next) => video.requestVideoFrameCallback(next));
      const start = performance.now();
      await step(screen);
      times.push(performance.now() - start);
    }
    const figures = { ms: times.sort((a, b) => a - b)[frames >> 1], moves: moves / frames };
    return { figures, alpha: screen.getImageData(0, 0, columns, rows).data.filter((_, i) => i % 4 === 3) };
  }
  const direct = await time((screen) => model.run({ [input]: video }, { [output]: screen.canvas }));
  const copied = await time(async (screen) => {
    reader.drawImage(video, 0, 0);
    const { data } = (await model.run({ [input]: reader.getImageData(0, 0, video.videoWidth, video.videoHeight) }))[output];
    for (let i = 0; i < data.length; i++) mask.data[4 * i + 3] = 255 * Number(data[i]);
    screen.putImageData(mask, 0, 0);
  });
  const size = `${video.videoWidth} × ${video.videoHeight}`;
  for (const track of camera.getTracks()) track.stop();
  await model.dispose();
  const mean = (/** @type {(alpha: number, i: number) => number} */ of) => direct.alpha.reduce((sum, alpha, i) => sum + of(alpha, i), 0) / (rows * columns);
  return { size, direct: direct.figures, copied: copied.figures, cover: mean((alpha) => alpha / 255), difference: mean((alpha, i) => Math.abs(alpha - copied.alpha[i])) };
}
