// Turns an output into premultiplied pixels, stretched over a canvas or a texture. One channel is white of that opacity.
/** @import { Look, Painter } from "./internal.js" */
import { borrowing, checked, drawables, frameOf, is, perBackend, resize, shader, show } from "./equipment.js";
import { sleep } from "./pace.js";
import { count, refuse } from "./tensors.js";

const STORAGES = ["float32", "int32", "uint32"];
const bits = (/** @type {number[]} */ ...floats) => new Int32Array(Float32Array.from(floats).buffer);

const PAINT_WGSL = `
struct Look { size: vec2i, surface: vec2i, strides: vec3i, channel: i32, channels: i32, kind: i32, low: f32, high: f32 }
@group(0) @binding(0) var<storage> words: array<u32>;
@group(0) @binding(1) var<uniform> look: Look;
fn level(at: vec2i, channel: i32) -> f32 {
  let word = words[dot(vec3i(clamp(at, vec2i(), look.size - 1).yx, look.channel + channel), look.strides)];
  let value = select(select(f32(word), f32(bitcast<i32>(word)), look.kind == 1), bitcast<f32>(word), look.kind == 0);
  return saturate((value - look.low) / (look.high - look.low));
}
fn pixel(at: vec2i) -> vec4f {
  if (look.channels == 1) { return vec4f(level(at, 0)); }
  return vec4f(level(at, 0), level(at, 1), level(at, 2), 1) * select(1, level(at, 3), look.channels == 4);
}
@vertex fn corner(@builtin(vertex_index) i: u32) -> @builtin(position) vec4f {
  return vec4f(select(-1., 3., i == 1), select(-1., 3., i == 2), 0, 1);
}
@fragment fn colour(@builtin(position) position: vec4f) -> @location(0) vec4f {
  let centre = position.xy * vec2f(look.size) / vec2f(look.surface) - 0.5;
  let at = vec2i(floor(centre));
  let part = centre - floor(centre);
  return mix(mix(pixel(at), pixel(at + vec2i(1, 0)), part.x), mix(pixel(at + vec2i(0, 1)), pixel(at + 1), part.x), part.y);
}`;

/** False if the first use of a WebGPU canvas lost the device, as it does in a browser that cannot show one. @type {{works?: boolean}} */
export const carrying = {};

export const onWebGpu = perBackend((backend, pool) => {
  const device = /** @type {GPUDevice} */ (backend.device);
  const { STORAGE, UNIFORM, COPY_DST } = GPUBufferUsage;
  const buffers = pool((size, usage) => device.createBuffer({ size, usage: usage | COPY_DST }), (buffer) => buffer.destroy());
  const module = device.createShaderModule({ code: PAINT_WGSL });
  /** @type {Record<string, GPURenderPipeline>} */
  const pipelines = {};
  /** Carries pixels to a 2D canvas. @type {GPUCanvasContext | undefined} */
  let carrier;

  /** @param {GPUTexture} texture @param {Look} look @param {GPUBuffer} buffer */
  function render(texture, look, buffer) {
    const { format } = texture;
    const pipeline = (pipelines[format] ??= device.createRenderPipeline({ layout: "auto", vertex: { module }, fragment: { module, targets: [{ format }] } }));
    const numbers = [look.width, look.height, texture.width, texture.height, ...look.strides, look.channel, look.channels, STORAGES.indexOf(look.storage)];
    const [uniforms, giveUniforms] = buffers(48, UNIFORM);
    device.queue.writeBuffer(uniforms, 0, Int32Array.of(...numbers, ...bits(look.low, look.high)));
    const entries = [buffer, uniforms].map((each, binding) => ({ binding, resource: { buffer: each } }));
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginRenderPass({ colorAttachments: [{ view: texture.createView({ mipLevelCount: 1 }), loadOp: "clear", storeOp: "store" }] });
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
    pass.draw(3);
    pass.end();
    device.queue.submit([encoder.finish()]);
    giveUniforms();
  }

  /** @param {CanvasRenderingContext2D} surface @param {Look} look @param {GPUBuffer} buffer */
  function carry(surface, look, buffer) {
    carrier ??= /** @type {GPUCanvasContext} */ (new OffscreenCanvas(look.width, look.height).getContext("webgpu"));
    resize(carrier.canvas, look.width, look.height);
    // Firefox forgets this with each bitmap that is taken.
    carrier.configure({ device, format: navigator.gpu.getPreferredCanvasFormat(), alphaMode: "premultiplied" });
    render(carrier.getCurrentTexture(), look, buffer);
    // Drawing the canvas itself gives nothing in a Chromium that has no Vulkan surface.
    const bitmap = /** @type {OffscreenCanvas} */ (carrier.canvas).transferToImageBitmap();
    show(surface, bitmap);
    bitmap.close();
  }

  /** @type {Painter} */
  return (surface, look, reads, afterwards) => {
    const [buffer, give] = buffers(4 * count(reads[0].of?.shape ?? []), STORAGE);
    afterwards.push(give);
    for (const read of reads) {
      read.onDevice = ({ runs }, place) => {
        if ("encoder" in place) for (const [to, from, n] of runs) place.encoder.copyBufferToBuffer(place.buffer, place.offset + 4 * from, buffer, 4 * to, 4 * n);
      };
    }
    return async () => {
      const error = await checked(device, () => {
        if (surface.drawImage) carry(surface, look, buffer);
        else render(is(surface, "GPUTexture") ? surface : surface.getCurrentTexture(), look, buffer);
      });
      if (error) await Promise.race([device.lost, sleep(100)]); // which may be said a moment later
      if (surface.drawImage) carrying.works ||= !backend.lost;
      return backend.lost ? refuse("the device was lost") : error;
    };
  };
});

// p[0] is a piece's start, as row, column and channel, and its first texel. p[1] is its strides, and the sheet's width.
// p[2] is the first channel that is wanted, the kind of number, and the range.
const GATHER_GLSL = `uniform usampler2D source; out vec4 colour;
float level(int channel) {
  ivec3 at = (ivec3(ivec2(gl_FragCoord.yx), p[2].x + channel) - p[0].xyz) * p[1].xyz;
  int n = max(at.x + at.y + at.z, 0), texel = p[0].w + n / 4;
  uvec4 four = texelFetch(source, ivec2(texel % p[1].w, texel / p[1].w), 0);
  uint word = n % 4 == 0 ? four.x : n % 4 == 1 ? four.y : n % 4 == 2 ? four.z : four.w;
  vec2 range = intBitsToFloat(p[2].zw);
  return ((p[2].y == 0 ? uintBitsToFloat(word) : p[2].y == 1 ? float(int(word)) : float(word)) - range.x) / (range.y - range.x);
}
void main() { colour = vec4(level(0), level(1), level(2), level(3)); }`;
// p[0] is the surface's size, the channels, and whether rows run upwards, as a canvas's do.
const PAINT_GLSL = `uniform sampler2D source; out vec4 colour;
vec4 pixel(ivec2 at) {
  vec4 c = texelFetch(source, clamp(at, ivec2(0), textureSize(source, 0) - 1), 0);
  return p[0].z == 1 ? c.rrrr : vec4(c.rgb, 1) * (p[0].z == 4 ? c.a : 1.);
}
void main() {
  vec2 share = gl_FragCoord.xy / vec2(p[0].xy);
  vec2 centre = vec2(share.x, p[0].w == 1 ? 1. - share.y : share.y) * vec2(textureSize(source, 0)) - .5, part = fract(centre);
  ivec2 at = ivec2(floor(centre));
  colour = mix(mix(pixel(at), pixel(at + ivec2(1, 0)), part.x), mix(pixel(at + ivec2(0, 1)), pixel(at + 1), part.x), part.y);
}`;

export const onWebGl = perBackend((backend, pool) => {
  const gl = /** @type {WebGL2RenderingContext} */ (backend.gl);
  const pictures = drawables(gl, pool);
  const [gather, paint] = borrowing(backend, () => [GATHER_GLSL, PAINT_GLSL].map((code) => shader(backend, code)));

  /** @type {Painter} */
  return (surface, look, reads, afterwards) => {
    const [picture, give] = borrowing(backend, () => pictures(look.width, look.height));
    afterwards.push(give);
    for (const read of reads) {
      read.onDevice = ({ start = [], box = [] }, place) => {
        if (!("texture" in place) || start.some((from, axis) => from && !look.axes.includes(axis))) return;
        const [from, sides] = [look.axes.map((axis) => start[axis] ?? 0), look.axes.map((axis) => box[axis] ?? 1)];
        const strides = look.axes.map((axis) => (axis < 0 ? 0 : count(box.slice(axis + 1))));
        const holds = (/** @type {number} */ n) => look.channel + n >= from[2] && look.channel + n < from[2] + sides[2];
        const numbers = [...from, place.texel, ...strides, place.width, look.channel, STORAGES.indexOf(look.storage), ...bits(look.low, look.high)];
        gl.colorMask(holds(0), holds(1), holds(2), holds(3));
        gather(place.texture, picture.frame, [from[1], from[0], sides[1], sides[0]], numbers);
        gl.colorMask(true, true, true, true);
      };
    }
    return () =>
      borrowing(backend, () => {
        if (surface.drawImage) resize(gl.canvas, look.width, look.height);
        const frame = surface.texture ? frameOf(gl, surface.texture) : null;
        const size = frame ? [surface.width, surface.height] : [gl.drawingBufferWidth, gl.drawingBufferHeight];
        const isSound = !frame || gl.checkFramebufferStatus(gl.FRAMEBUFFER) === gl.FRAMEBUFFER_COMPLETE;
        if (isSound) paint(picture.texture, frame, [0, 0, ...size], [...size, look.channels, frame ? 0 : 1]);
        gl.deleteFramebuffer(frame);
        if (surface.drawImage) show(surface, gl.canvas);
        return isSound ? null : refuse("WebGL cannot draw to that texture; give it RGBA8 storage");
      });
  };
});

/** @type {OffscreenCanvasRenderingContext2D | undefined} */
let scratch;

/** For results that are on the CPU. @type {Painter} */
export const throughBytes = (surface, look, reads) => () => {
  const words = new Uint32Array(count(reads[0].of?.shape ?? []));
  for (const read of reads) for (const [to, from, n] of read.runs) words.set(read.words?.subarray(from, from + n) ?? [], to);
  const values = new [Float32Array, Int32Array, Uint32Array][STORAGES.indexOf(look.storage)](words.buffer);
  const { width, height, strides, channel, channels, low, high } = look;
  const picture = new ImageData(width, height);
  const bytes = picture.data.fill(255);
  for (let y = 0, at = channels === 1 ? 3 : 0; y < height; y++) {
    for (let x = 0; x < width; x++, at += 4) {
      for (let n = 0; n < channels; n++) bytes[at + n] = (255 * (values[y * strides[0] + x * strides[1] + (channel + n) * strides[2]] - low)) / (high - low);
    }
  }
  scratch ??= /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(width, height).getContext("2d"));
  resize(scratch.canvas, look.width, look.height);
  scratch.putImageData(picture, 0, 0);
  show(surface, scratch.canvas);
};
