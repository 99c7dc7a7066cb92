// Shows the person in front of the camera, without their background. On a GPU, no pixel passes through this script.

const runtime = "./model/gpuconv.js";
/** @type {typeof import("../../gpuconv/runtime/js/gpuconv.js")} */
const { load } = await import(runtime);

const status = /** @type {HTMLOutputElement} */ (document.querySelector("output"));
const video = /** @type {HTMLVideoElement} */ (document.querySelector("video"));
const canvas = /** @type {HTMLCanvasElement} */ (document.querySelector("canvas"));

try {
  const [model, camera] = await Promise.all([load("./model/"), navigator.mediaDevices.getUserMedia({ video: { width: 1280, height: 720 } })]);
  video.srcObject = camera;
  await video.play();
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const mask = new OffscreenCanvas(256, 256);

  for (let [frames, since] = [0, performance.now()]; ; ) {
    await new Promise((next) => video.requestVideoFrameCallback(next));
    const [width, height] = [video.videoWidth, video.videoHeight]; // which change when a phone is turned
    await model.run({ input_1: video }, { activation_10: mask });

    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    context.globalCompositeOperation = "copy";
    context.drawImage(mask, 0, 0, width, height);
    context.globalCompositeOperation = "source-in";
    context.drawImage(video, 0, 0);

    const seconds = (performance.now() - since) / 1000;
    frames++;
    if (seconds < 1) continue;
    status.value = `${(frames / seconds).toFixed(1)} frames a second at ${width} × ${height}, on ${model.target}`;
    [frames, since] = [0, performance.now()];
  }
} catch (error) {
  status.value = `stopped: ${/** @type {Error} */ (error).message}`;
}
