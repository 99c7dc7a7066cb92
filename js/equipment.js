// What the modules for pictures keep on a device: shaders, and pools of textures and buffers.
/** @import { Backend } from "./internal.js" */
import { refuse, take } from "./tensors.js";

const SPARES = 8;

/**
 * One for each backend, made when it is first asked for. `make` is given a way to start pools, which end with the backend.
 * @template T
 * @param {(backend: Backend, pool: Pooling) => T} make
 * @returns {(backend: Backend) => T}
 */
export function perBackend(make) {
  /** @type {WeakMap<Backend, T>} */
  const made = new WeakMap();
  return (backend) => {
    if (!made.has(backend)) made.set(backend, make(backend, (create, drop) => pool(backend, create, drop)));
    return /** @type {T} */ (made.get(backend));
  };
}

/** @typedef {<Item>(make: (...size: number[]) => Item, drop: (item: Item) => void) => Lender<Item>} Pooling */

/**
 * Gives an item of a size, and the function that takes it back.
 * @template Item
 * @typedef {(...size: number[]) => [Item, () => void]} Lender
 */

/**
 * @template Item
 * @param {Backend} backend @param {(...size: number[]) => Item} make @param {(item: Item) => void} drop
 * @returns {Lender<Item>}
 */
function pool(backend, make, drop) {
  /** @type {{item: Item, key: string}[]} */
  const spares = [];
  let room = SPARES;
  const trim = () => spares.splice(room).forEach(({ item }) => drop(item));
  const { dispose } = backend;
  backend.dispose = () => ((room = 0), trim(), dispose());
  return (...size) => {
    const lent = take(spares, ({ key }) => key === `${size}`, () => ({ item: make(...size), key: `${size}` }));
    return [lent.item, () => (spares.unshift(lent), trim())];
  };
}

/** Do the work now, and later give what the device thought of it. @param {GPUDevice} device @param {() => void} work */
export function checked(device, work) {
  device.pushErrorScope("validation");
  let verdict;
  try {
    work();
  } finally {
    verdict = device.popErrorScope();
  }
  return verdict.then((error) => error && refuse(error.message), () => refuse("the device was lost"));
}

/** Do the work on the context, which may be the page's own. @template T @param {Backend} backend @param {() => T} work */
export const borrowing = (backend, work) => (backend.guest ? backend.guest.around(work)() : work());

/** A pool of RGBA8 textures to draw to, by their width and height. @param {WebGL2RenderingContext} gl @param {Pooling} pool */
export function drawables(gl, pool) {
  return pool(
    (width, height) => {
      const texture = gl.createTexture();
      gl.bindTexture(gl.TEXTURE_2D, texture);
      gl.texStorage2D(gl.TEXTURE_2D, 1, gl.RGBA8, width, height);
      return { texture, frame: frameOf(gl, texture) };
    },
    ({ texture, frame }) => (gl.deleteTexture(texture), gl.deleteFramebuffer(frame)),
  );
}

/**
 * A function that draws a fragment shader over the viewport. The shader has `source`, and the integers `p[0]`, `p[1]`...
 * @param {Backend} backend @param {string} code
 */
export function shader(backend, code) {
  const gl = /** @type {WebGL2RenderingContext} */ (backend.gl);
  const precisions = ["float", "int", "sampler2D", "usampler2D"].map((type) => `precision highp ${type};`).join("");
  const program = /** @type {WebGLProgram} */ (backend.link?.(`#version 300 es\n${precisions}uniform ivec4 p[4];${code}`));
  const place = gl.getUniformLocation(program, "p");
  // A texture's own filter may need mipmaps that it does not have.
  const sampler = gl.createSampler();
  gl.samplerParameteri(sampler, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
  gl.samplerParameteri(sampler, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
  const { dispose } = backend;
  backend.dispose = () => (gl.deleteSampler(sampler), dispose());
  /** @param {WebGLTexture} source @param {WebGLFramebuffer | null} frame @param {number[]} viewport @param {number[]} numbers */
  return (source, frame, [x, y, width, height], numbers) => {
    const padded = new Int32Array(16);
    padded.set(numbers);
    gl.useProgram(program);
    gl.uniform4iv(place, padded);
    gl.activeTexture(gl.TEXTURE0);
    gl.bindTexture(gl.TEXTURE_2D, source);
    gl.bindSampler(0, sampler);
    gl.bindFramebuffer(gl.FRAMEBUFFER, frame);
    gl.viewport(x, y, width, height);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    gl.bindSampler(0, null);
  };
}

/** A framebuffer that draws to the texture, left bound. @param {WebGL2RenderingContext} gl @param {WebGLTexture} texture */
export function frameOf(gl, texture) {
  const frame = gl.createFramebuffer();
  gl.bindFramebuffer(gl.FRAMEBUFFER, frame);
  gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
  return frame;
}

/** Replace all that a 2D canvas shows. @param {CanvasRenderingContext2D | OffscreenCanvasRenderingContext2D} context @param {CanvasImageSource} picture */
export function show(context, picture) {
  context.save();
  context.resetTransform();
  Object.assign(context, { globalCompositeOperation: "copy", globalAlpha: 1, filter: "none", shadowColor: "transparent" });
  context.drawImage(picture, 0, 0, context.canvas.width, context.canvas.height);
  context.restore();
}

/** Setting a canvas's size makes it a new buffer. @param {OffscreenCanvas | HTMLCanvasElement} canvas @param {number} width @param {number} height */
export function resize(canvas, width, height) {
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
}

/** Whether the value is of a class that this browser may lack. @param {unknown} value @param {string} name */
export const is = (value, name) => name in globalThis && value instanceof /** @type {any} */ (globalThis)[name];
