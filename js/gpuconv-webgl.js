// Replays WebGL plans: one draw for each step, over the rows that hold its output.
/** @import { Backend, Device, Plan, Pool, Words } from "./internal.js" */
/** @import { Options } from "./gpuconv.js" */
import { pacer, sleep } from "./pace.js";
import { refuse } from "./tensors.js";

const VERTEX = "#version 300 es\nvoid main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }";

/** A browser keeps only a few contexts, so all models share one, whichever copy of this module loaded them. @type {{gl?: WebGL2RenderingContext | null}} */
const shared = (/** @type {any} */ (globalThis)[Symbol.for("gpuconv.webgl")] ??= {});

/** @param {Options} options @param {() => unknown} software @returns {Device} */
export function probe(options, software) {
  // Safari 16 has OffscreenCanvas, but no WebGL 2 in it.
  for (const canvas of options.context ? [] : [globalThis.OffscreenCanvas && new OffscreenCanvas(1, 1), globalThis.document?.createElement("canvas")]) {
    if (shared.gl?.isContextLost() === false) break;
    shared.gl = /** @type {any} */ (canvas?.getContext("webgl2", { powerPreference: "high-performance", antialias: false, depth: false }));
  }
  const gl = /** @type {WebGL2RenderingContext} */ (options.context ?? shared.gl);
  if (!gl) throw new Error("there is no WebGL 2 here");
  const renderer = gl.getParameter(gl.getExtension("WEBGL_debug_renderer_info")?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER);
  if (!options.context && /swiftshader|llvmpipe|software|basic render/i.test(renderer)) software();
  return {
    lacks(key, need) {
      const limit = gl.getParameter(key === "max_texture_size" ? gl.MAX_TEXTURE_SIZE : gl.MAX_TEXTURE_IMAGE_UNITS);
      return need > limit && `${key} is ${limit}, not ${need}`;
    },
    async open(_, plan, losses) {
      const backend = create(gl, plan.texture_width, losses);
      return options.context ? (await import("./gpuconv-context.js")).asGuest(backend) : backend;
    },
  };
}

/** @param {WebGL2RenderingContext} gl @param {number} width @param {number} losses */
function create(gl, width, losses) {
  /** @typedef {{texture: WebGLTexture, frame: WebGLFramebuffer, rows: number, channels: number}} Sheet */
  /** What must be deleted, each with how. @type {Map<unknown, () => void>} */
  const owned = new Map();
  const drop = (/** @type {unknown} */ item) => (owned.get(item)?.(), owned.delete(item));
  /** Weights by their blob, and state by its name. @type {Map<unknown, Sheet>} */
  const kept = new Map();
  /** @type {WebGLBuffer[]} */
  const readbacks = [];
  const pace = pacer(() => sleep(1000), losses);
  const check = (/** @type {string} */ problem) => {
    if (gl.getError() || gl.isContextLost()) throw refuse(problem);
  };

  /** Resolves when the device has done all that it was given, and leaves the page's thread free meanwhile. @param {number} cost */
  function finished(cost) {
    const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl.flush();
    backend.guest?.leave();
    const poll = async () => {
      if (fence) while (gl.clientWaitSync(fence, 0, 0) === gl.TIMEOUT_EXPIRED) await sleep(0);
      gl.deleteSync(fence);
    };
    return pace.wait(poll(), cost);
  }

  /** @param {Pool} pool @param {number} number */
  function sheetFor({ role, bytes, channels, blob, name }, number) {
    const key = blob ?? (role === "state" ? (name ?? `#${number}`) : null);
    const [old, rows] = [kept.get(key), Math.ceil(bytes / 4 / channels / width)];
    if (old && old.rows >= rows) return old;
    const sheet = { texture: gl.createTexture(), frame: gl.createFramebuffer(), rows, channels };
    owned.set(sheet, () => (gl.deleteTexture(sheet.texture), gl.deleteFramebuffer(sheet.frame)));
    if (key !== null) kept.set(key, sheet);
    gl.bindTexture(gl.TEXTURE_2D, sheet.texture);
    gl.texStorage2D(gl.TEXTURE_2D, 1, channels === 4 ? gl.RGBA32UI : gl.R32UI, width, rows);
    for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
    if (old) {
      gl.bindFramebuffer(gl.FRAMEBUFFER, old.frame);
      gl.copyTexSubImage2D(gl.TEXTURE_2D, 0, 0, 0, 0, 0, width, old.rows);
      drop(old);
      backend.version++;
    }
    gl.bindFramebuffer(gl.FRAMEBUFFER, sheet.frame);
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, sheet.texture, 0);
    return sheet;
  }

  /** Write words from a texel on: the rest of its row, whole rows, and the start of one more. @param {Sheet} sheet @param {number} texel @param {Words} words */
  function write({ texture, channels }, texel, words) {
    gl.bindTexture(gl.TEXTURE_2D, texture);
    for (let done = 0; done < words.length; ) {
      const [x, left] = [texel % width, Math.floor((words.length - done) / channels)];
      const columns = Math.min(width - x, left) || 1;
      const rows = columns === width ? Math.floor(left / width) || 1 : 1;
      const data = left ? words.subarray(done) : Uint32Array.of(...words.subarray(done), 0, 0, 0);
      gl.texSubImage2D(gl.TEXTURE_2D, 0, x, Math.floor(texel / width), columns, rows, channels === 4 ? gl.RGBA_INTEGER : gl.RED_INTEGER, gl.UNSIGNED_INT, data);
      texel += columns * rows;
      done += columns * rows * channels;
    }
  }

  /** @param {string} source */
  function link(source) {
    const program = gl.createProgram();
    owned.set(program, () => gl.deleteProgram(program));
    for (const [type, text] of /** @type {const} */ ([[gl.VERTEX_SHADER, VERTEX], [gl.FRAGMENT_SHADER, source]])) {
      const shader = /** @type {WebGLShader} */ (gl.createShader(type));
      gl.shaderSource(shader, text);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
      gl.deleteShader(shader);
    }
    gl.linkProgram(program);
    return program;
  }

  /** @type {Backend} */
  const backend = {
    get lost() {
      return gl.isContextLost();
    },
    gl,
    link,
    alignment: 16,
    version: 0,
    dispose: () => [...owned.keys()].forEach(drop),
    async upload(pool, data) {
      write(sheetFor(pool, 0), 0, new Uint32Array(data.buffer));
    },

    async compile(kernels, { steps }, file) {
      const text = steps.length ? await file(kernels[steps[0].kernel].blob) : new Uint8Array();
      gl.getExtension("KHR_parallel_shader_compile");
      /** @type {{program: WebGLProgram, places?: WebGLUniformLocation | null, sizes?: WebGLUniformLocation | null}[]} */
      const programs = [];
      for (const { kernel } of steps) {
        const { offset, bytes } = kernels[kernel];
        programs[kernel] ??= { program: link(new TextDecoder().decode(text.subarray(offset, offset + bytes))) };
      }
      /** @type {Plan} */
      let plan;
      /** @type {Sheet[]} */
      let pools = [];
      const sheetOf = (/** @type {number} */ view) => pools[plan.views[view].pool];
      const firstTexel = (/** @type {number} */ view) => plan.views[view].offset / 4 / sheetOf(view).channels;

      return {
        allocate(fitted) {
          // Nothing asks how the programs fared until the weights are in, so the browser compiles them meanwhile.
          if (!plan) programs.forEach((entry, number) => {
            const find = (/** @type {string} */ name) => gl.getUniformLocation(entry.program, name);
            if (!gl.getProgramParameter(entry.program, gl.LINK_STATUS)) {
              throw refuse(`${kernels[number].name} did not compile: ${gl.getProgramInfoLog(entry.program)}`);
            }
            gl.useProgram(entry.program);
            kernels[number].bindings.forEach((_, unit) => gl.uniform1i(find(`in${unit}`), unit));
            Object.assign(entry, { places: find("places"), sizes: find("sizes") });
          });
          pools.forEach((sheet, number) => ["weights", "state"].includes(plan.pools[number].role) || drop(sheet));
          plan = fitted;
          pools = plan.pools.map(sheetFor);
          check("the textures could not be allocated");
        },

        async run({ sizes, size, start, stop, writes, reads }) {
          const place = (/** @type {number} */ view) => ({ ...sheetOf(view), texel: firstTexel(view), width });
          for (const each of writes) {
            if (each.words) write(sheetOf(each.view), firstTexel(each.view), each.words);
            each.onDevice?.(each, place(each.view));
          }
          let cost = 0;
          for (const step of steps.slice(start, stop)) {
            const { program, places = null, sizes: symbols } = programs[step.kernel];
            const [output, count, skipped] = [step.views[step.views.length - 1], size(step.grid[0]), size(step.grid[1] ?? 0)];
            const first = firstTexel(output) + skipped;
            const [top, bottom] = [Math.floor(first / width), count ? Math.ceil((first + count) / width) : 0];
            const each = pace.cost(step, size) / (bottom - top);
            // A long draw is cut into bands of rows. Other models may use the context between them.
            for (let row = top, rows; row < bottom; row += rows) {
              rows = Math.min(Math.ceil(pace.budget() / each), bottom - row);
              if (cost && cost + rows * each > pace.budget()) [cost] = [0, await finished(cost), backend.guest?.enter()];
              cost += rows * each;
              gl.useProgram(program);
              step.views.slice(0, -1).forEach((view, unit) => {
                gl.activeTexture(gl.TEXTURE0 + unit);
                gl.bindTexture(gl.TEXTURE_2D, sheetOf(view).texture);
              });
              gl.uniform1uiv(places, [...step.views.slice(0, -1).map(firstTexel), first, count]);
              if (symbols) gl.uniform4uiv(symbols, sizes);
              gl.bindFramebuffer(gl.FRAMEBUFFER, sheetOf(output).frame);
              gl.viewport(0, row, width, rows);
              gl.drawArrays(gl.TRIANGLES, 0, 3);
            }
          }

          for (const read of reads) read.onDevice?.(read, place(read.view));
          // Whole rows are read into a buffer, from which the page takes them once they are there.
          let bytes = 0;
          const spans = reads.filter((read) => !read.onDevice).map((read) => {
            const [top, x] = [Math.floor(firstTexel(read.view) / width), firstTexel(read.view) % width];
            const rows = Math.ceil((x + read.count / 4) / width);
            return { read, top, x, rows, at: (bytes += 16 * width * rows) - 16 * width * rows };
          });
          const readback = readbacks.pop() ?? gl.createBuffer();
          owned.set(readback, () => gl.deleteBuffer(readback));
          gl.bindBuffer(gl.PIXEL_PACK_BUFFER, readback);
          gl.bufferData(gl.PIXEL_PACK_BUFFER, bytes, gl.STREAM_READ);
          for (const { read, top, rows, at } of spans) {
            gl.bindFramebuffer(gl.FRAMEBUFFER, sheetOf(read.view).frame);
            gl.readPixels(0, top, width, rows, gl.RGBA_INTEGER, gl.UNSIGNED_INT, at);
          }
          gl.bindBuffer(gl.PIXEL_PACK_BUFFER, null);
          const fetch = () => {
            gl.bindBuffer(gl.COPY_READ_BUFFER, readback);
            for (const { read, x, at } of spans) gl.getBufferSubData(gl.COPY_READ_BUFFER, at + 16 * x, (read.words = new Uint32Array(read.count)));
            readbacks.push(readback);
            check("WebGL failed");
          };
          return [finished(cost).then(backend.guest?.around(fetch) ?? fetch)];
        },
      };
    },
  };
  return backend;
}
