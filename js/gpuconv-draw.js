// Draws a run's outputs to canvases and textures. It is loaded only when a page asks for that.
/** @import { Afterwards, Backend, Entry, Look, Painter, Program, TensorInfo, Travel } from "./internal.js" */
import { is } from "./equipment.js";
import { carrying, onWebGl, onWebGpu, throughBytes } from "./paint.js";
import { isBuffer, refuse } from "./tensors.js";

/**
 * A way of making the run, which then draws what `into` names.
 * @param {Program} program @param {Backend} backend @param {Entry} entry @param {Record<string, any>} into @param {Afterwards} afterwards
 * @returns {Travel}
 */
export function drawing(program, backend, entry, into, afterwards) {
  // All that can be refused is refused here, before the run has changed any state.
  const wanted = entry.outputs.filter(({ name }) => Object.hasOwn(into, name) && !isBuffer(into[name])).map((info) => {
    const { to = into[info.name], ...options } = into[info.name]?.to ? into[info.name] : {};
    return { info, look: lookOf(info, options), ...surfaceOf(to, backend, info.name) };
  });
  return async (job) => {
    const paints = wanted.map(({ info, look, painter, surface }) => {
      const reads = job.reads.filter((read) => read.of?.info === info);
      return reads.length ? painter(surface, look(reads[0].of?.shape ?? []), reads, afterwards) : null;
    });
    const [done] = await program.run(job);
    const paint = async () => {
      const hasFault = program.plan.io.status !== null && job.reads.at(-1)?.words?.[0];
      for (const error of hasFault ? [] : await Promise.all(paints.map((each) => each?.()))) if (error) throw error;
    };
    return [done.then(paint)];
  };
}

/**
 * Which axes are the picture's, and what black and white are.
 * @param {TensorInfo} info @param {{range?: number[], channel?: number}} options
 * @returns {(shape: number[]) => Look}
 */
function lookOf({ name, dtype, storage, shape: dims }, { range, channel }) {
  const wrong = (/** @type {string} */ why) => refuse(`output "${name}" has shape [${dims}], and cannot be drawn: ${why}`);
  const [low, high] = range ?? (dtype === "int8" ? [-128, 127] : dtype.includes("int") ? [0, 255] : [0, 1]);
  if (!isFinite(1 / (high - low)) || !isFinite(high - low)) throw refuse(`the range of "${name}" must be two numbers that differ, as in [-1, 1]`);
  const last = dims.length - 1;
  if (last < 1 || dims.slice(0, -3).some((dim) => typeof dim === "number" && dim > 1)) throw wrong("a picture has two or three axes");
  // A free size before the rows is a batch, of which the first is drawn.
  const count = (/** @type {number} */ axis) => (typeof dims[axis] === "number" ? dims[axis] : axis < last - 1 && axis < 1 ? 1 : Infinity);
  const isLast = last > 1 && ([1, 3].includes(count(last)) || (![1, 3].includes(count(last - 2)) && count(last) <= count(last - 2)));
  const axes = isLast ? [last - 2, last - 1, last] : [last - 1, last, last - 2];
  const total = count(axes[2]);
  if (channel === undefined ? ![1, 3, 4].includes(total) : !(Number.isInteger(channel) && channel >= 0 && channel < total)) {
    throw wrong(`it has ${total} channels, so name one as in { to: canvas, channel: 0 }`);
  }
  return (shape) => {
    const strides = axes.map((axis) => (axis < 0 ? 0 : shape.slice(axis + 1).reduce((a, b) => a * b, 1)));
    const [height, width] = axes.map((axis) => shape[axis]);
    return { width, height, axes, strides, channel: channel ?? 0, channels: channel === undefined ? total : 1, storage, low, high };
  };
}

/** What to draw on, and with what. @param {any} to @param {Backend} backend @param {string} name @returns {{painter: Painter, surface: any}} */
function surfaceOf(to, backend, name) {
  const { device, gl, guest } = backend;
  const needs = (/** @type {string} */ what) => refuse(`output "${name}" needs ${what}`);
  if (is(to, "GPUTexture")) {
    if (!device || !(to.usage & GPUTextureUsage.RENDER_ATTACHMENT)) throw needs("webgpu, and a texture with RENDER_ATTACHMENT");
    return { painter: onWebGpu(backend), surface: to };
  }
  if (gl && (to === gl.canvas || (is(to?.texture, "WebGLTexture") && gl.isTexture(to.texture) && to.width > 0 && to.height > 0))) {
    return { painter: onWebGl(backend), surface: to };
  }
  if (!to?.getContext) throw needs("a GPUBuffer, a canvas, a GPUTexture, or { texture, width, height } of the context that `load` was given");
  const flat = to.getContext("2d");
  // The canvas of the page's own context is not ours to draw on in passing.
  if (flat) return { painter: device && carrying.works !== false ? onWebGpu(backend) : gl && !guest ? onWebGl(backend) : throughBytes, surface: flat };
  const configured = device && to.getContext("webgpu");
  if (!configured) throw needs("a 2D canvas, or one that draws with the model's device or context");
  return { painter: onWebGpu(backend), surface: configured };
}
