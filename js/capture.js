// Copies a picture on the GPU, and packs its pixels into words there. One that is too large is averaged over squares.
/** @import { Capture } from "./internal.js" */
import { borrowing, checked, drawables, is, perBackend, resize, shader, show } from "./equipment.js";
import { refuse } from "./tensors.js";

const PACK_WGSL = `
@group(0) @binding(0) var source: texture_2d<f32>;
@group(0) @binding(1) var<storage, read_write> words: array<u32>;
override factor: u32;
@compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) at: vec3u) {
  let size = textureDimensions(source);
  if (any(at.xy * factor >= size)) { return; }
  var sum = vec4f();
  for (var i = 0u; i < factor * factor; i++) {
    sum += textureLoad(source, min(at.xy * factor + vec2u(i % factor, i / factor), size - 1), 0);
  }
  words[at.y * ((size.x + factor - 1) / factor) + at.x] = pack4x8unorm(sum / f32(factor * factor));
}`;

export const onWebGpu = perBackend((backend, pool) => {
  const device = /** @type {GPUDevice} */ (backend.device);
  const destroy = (/** @type {GPUTexture | GPUBuffer} */ item) => item.destroy();
  const usage = GPUTextureUsage.TEXTURE_BINDING | GPUTextureUsage.COPY_DST | GPUTextureUsage.RENDER_ATTACHMENT;
  const textures = pool((...size) => device.createTexture({ size, format: "rgba8unorm", usage }), destroy);
  const buffers = pool((size) => device.createBuffer({ size, usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC }), destroy);
  const module = device.createShaderModule({ code: PACK_WGSL });
  // Chromium's GPU in software ends its process at a frame, unless the browser itself was started on Vulkan.
  const isSoftware = device.adapterInfo?.isFallbackAdapter;
  /** @type {OffscreenCanvasRenderingContext2D | undefined} */
  let context;
  /** @param {CanvasImageSource} picture @param {number[]} size */
  function redrawn(picture, [width, height]) {
    context ??= /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(width, height).getContext("2d"));
    resize(context.canvas, width, height);
    show(context, picture);
    return context.canvas;
  }
  /** By the factor. @type {GPUComputePipeline[]} */
  const pipelines = [];

  /** @param {GPUTexture} texture @param {number} factor @param {number[]} shape @param {GPUBuffer} buffer */
  function pack(texture, factor, [rows, columns], buffer) {
    const pipeline = (pipelines[factor] ??= device.createComputePipeline({ layout: "auto", compute: { module, constants: { factor } } }));
    const entries = [texture.createView(), { buffer }].map((resource, binding) => ({ binding, resource }));
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
    pass.dispatchWorkgroups(Math.ceil(columns / 8), Math.ceil(rows / 8));
    pass.end();
    device.queue.submit([encoder.finish()]);
  }

  /** @type {Capture} */
  return (picture, size, factor, shape, afterwards) => {
    const isTexture = is(picture, "GPUTexture");
    if (!isTexture && Math.max(...size) > device.limits.maxTextureDimension2D) return null;
    const [buffer, giveBuffer] = buffers(4 * shape[0] * shape[1]);
    const [texture, giveTexture] = isTexture ? [picture] : textures(...size);
    afterwards.push(giveBuffer);
    const copy = (/** @type {any} */ source) => device.queue.copyExternalImageToTexture({ source }, { texture }, size);
    try {
      const verdict = checked(device, () => {
        try {
          if (!isTexture) copy(isSoftware ? redrawn(picture, size) : picture);
        } catch {
          copy(redrawn(picture, size)); // as Firefox needs for a video
        }
        pack(texture, factor, shape, buffer);
      });
      afterwards.push(() => verdict.then((error) => error && !backend.lost && Promise.reject(error)));
      return { buffer };
    } catch {
      return null;
    } finally {
      giveTexture?.();
    }
  };
});

// p[0] is the picture's size and the factor. Browsers differ on the size at which they upload a frame.
const SHRINK_GLSL = `uniform sampler2D source; out vec4 colour;
void main() {
  int factor = p[0].z;
  colour = vec4(0);
  for (int i = 0; i < factor * factor; i++) {
    ivec2 at = min(ivec2(gl_FragCoord.xy) * factor + ivec2(i % factor, i / factor), p[0].xy - 1);
    colour += texelFetch(source, (2 * at + 1) * textureSize(source, 0) / (2 * p[0].xy), 0);
  }
  colour /= float(factor * factor);
}`;
// p[0] is a piece's first column and row, its columns and its words. p[1] is its first texel, and the sheet's width.
const PACK_GLSL = `uniform sampler2D source; out uvec4 words;
void main() {
  int first = 4 * (int(gl_FragCoord.y) * p[1].y + int(gl_FragCoord.x) - p[1].x);
  if (first < 0 || first >= p[0].w) discard;
  uvec4 four;
  for (int lane = 0; lane < 4; lane++) {
    int n = min(first + lane, p[0].w - 1);
    uvec4 c = uvec4(texelFetch(source, p[0].xy + ivec2(n % p[0].z, n / p[0].z), 0) * 255. + .5);
    four = uvec4(four.yzw, c.r | c.g << 8 | c.b << 16 | c.a << 24);
  }
  words = four;
}`;

export const onWebGl = perBackend((backend, pool) => {
  const gl = /** @type {WebGL2RenderingContext} */ (backend.gl);
  const uploads = pool(() => gl.createTexture(), (texture) => gl.deleteTexture(texture));
  const copies = drawables(gl, pool);
  const [shrink, pack] = borrowing(backend, () => [SHRINK_GLSL, PACK_GLSL].map((code) => shader(backend, code)));
  const largest = gl.getParameter(gl.MAX_TEXTURE_SIZE);

  /** @type {Capture} */
  return (picture, size, factor, [rows, columns], afterwards) =>
    borrowing(backend, () => {
      if (picture.texture && !gl.isTexture(picture.texture)) throw refuse("the texture is not one of the context that `load` was given");
      if (Math.max(...size) > largest) return null;
      const [source, giveSource] = picture.texture ? [picture.texture] : uploads();
      const [copy, giveCopy] = copies(columns, rows);
      afterwards.push(giveCopy);
      try {
        gl.bindTexture(gl.TEXTURE_2D, source);
        if (!picture.texture) gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, gl.RGBA, gl.UNSIGNED_BYTE, picture);
        shrink(source, copy.frame, [0, 0, columns, rows], [...size, factor]);
      } catch {
        return null; // this browser cannot upload that kind of picture
      } finally {
        giveSource?.();
      }
      return {
        onDevice({ start: [top, left] = [], box = [], count }, place) {
          if (!("frame" in place)) return;
          const [first, end] = [Math.floor(place.texel / place.width), Math.ceil((place.texel + count / 4) / place.width)];
          pack(copy.texture, place.frame, [0, first, place.width, end - first], [left, top, box[1], count, place.texel, place.width]);
        },
      };
    });
});
