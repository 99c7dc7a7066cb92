// Replays a WebGL plan: one draw for each step, over the rows that hold its output.
/** @import { Backend, Context, Words } from "./internal.js" */

const VERTEX = "#version 300 es\nvoid main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }";

/** @param {Context} context @returns {Promise<Backend>} */
export async function create({ plan, kernels, download }) {
  const canvas = globalThis.OffscreenCanvas ? new OffscreenCanvas(1, 1) : globalThis.document?.createElement("canvas");
  const found = canvas?.getContext("webgl2", { powerPreference: "high-performance", antialias: false, depth: false });
  if (!found) throw new Error("there is no WebGL 2 here");
  const gl = /** @type {WebGL2RenderingContext} */ (found);
  const width = plan.texture_width;
  const dispose = () => gl.isContextLost() || gl.getExtension("WEBGL_lose_context")?.loseContext();

  const firstTexel = (/** @type {number} */ view) => plan.views[view].offset / 4 / plan.pools[plan.views[view].pool].channels;
  const format = (/** @type {number} */ pool) => (plan.pools[pool].channels === 4 ? gl.RGBA_INTEGER : gl.RED_INTEGER);

  /** @param {number} type @param {string} source */
  function shader(type, source) {
    const result = /** @type {WebGLShader} */ (gl.createShader(type));
    gl.shaderSource(result, source);
    gl.compileShader(result);
    return result;
  }

  /** Write words from a texel on: the rest of its row, whole rows, and the start of one more. @param {number} pool @param {number} texel @param {Words} words */
  function write(pool, texel, words) {
    const { channels } = plan.pools[pool];
    gl.bindTexture(gl.TEXTURE_2D, pools[pool].texture);
    for (let done = 0; done < words.length; ) {
      const [x, left] = [texel % width, Math.floor((words.length - done) / channels)];
      const columns = Math.min(width - x, left) || 1;
      const rows = columns === width ? Math.floor(left / width) || 1 : 1;
      const data = left ? words.subarray(done) : Uint32Array.of(...words.subarray(done), 0, 0, 0);
      gl.texSubImage2D(gl.TEXTURE_2D, 0, x, Math.floor(texel / width), columns, rows, format(pool), gl.UNSIGNED_INT, data);
      texel += columns * rows;
      done += columns * rows * channels;
    }
  }

  /** @type {{texture: WebGLTexture, frame: WebGLFramebuffer}[]} */
  const pools = [];
  /** @type {{program: WebGLProgram, places?: WebGLUniformLocation | null, sizes?: WebGLUniformLocation | null}[]} */
  const programs = [];
  try {
    for (const [key, name] of /** @type {const} */ ([["max_texture_size", gl.MAX_TEXTURE_SIZE], ["max_texture_units", gl.MAX_TEXTURE_IMAGE_UNITS]])) {
      const [need, limit] = [plan.requires.limits[key], gl.getParameter(name)];
      if (need > limit) throw new Error(`${key} is ${limit}, not ${need}`);
    }
    const files = download(kernels[plan.steps[0]?.kernel]?.blob ?? 0);
    for (const { bytes, channels } of plan.pools) {
      const [texture, frame] = [gl.createTexture(), gl.createFramebuffer()];
      gl.bindTexture(gl.TEXTURE_2D, texture);
      gl.texStorage2D(gl.TEXTURE_2D, 1, channels === 4 ? gl.RGBA32UI : gl.R32UI, width, Math.ceil(bytes / 4 / channels / width));
      for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
      gl.bindFramebuffer(gl.FRAMEBUFFER, frame);
      gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
      pools.push({ texture, frame });
    }

    // Nothing asks how the programs fared until the weights are in, so the browser compiles them meanwhile.
    gl.getExtension("KHR_parallel_shader_compile");
    const [code, vertex] = [await files.code, shader(gl.VERTEX_SHADER, VERTEX)];
    for (const number of new Set(plan.steps.map((step) => step.kernel))) {
      const { offset, bytes } = kernels[number];
      const { program } = (programs[number] = { program: gl.createProgram() });
      gl.attachShader(program, vertex);
      gl.attachShader(program, shader(gl.FRAGMENT_SHADER, new TextDecoder().decode(code.subarray(offset, offset + bytes))));
      gl.linkProgram(program);
    }
    await Promise.all(files.weights.map(async (data, pool) => data && write(pool, 0, new Uint32Array((await data).buffer))));
    programs.forEach((entry, number) => {
      const find = (/** @type {string} */ name) => gl.getUniformLocation(entry.program, name);
      if (!gl.getProgramParameter(entry.program, gl.LINK_STATUS)) {
        throw new Error(`${kernels[number].name} did not compile: ${gl.getProgramInfoLog(entry.program)}`);
      }
      gl.useProgram(entry.program);
      kernels[number].bindings.forEach((_, unit) => gl.uniform1i(find(`in${unit}`), unit));
      Object.assign(entry, { places: find("places"), sizes: find("sizes") });
    });
    if (gl.getError()) throw new Error("the textures could not be allocated");
  } catch (error) {
    dispose();
    throw error;
  }
  const readback = gl.createBuffer();

  return {
    get lost() {
      return gl.isContextLost();
    },
    dispose,
    async run(job) {
      for (const { view, words } of job.writes) if (words) write(plan.views[view].pool, firstTexel(view), words);
      for (const number of job.steps) {
        const { kernel, views } = plan.steps[number];
        const { program, places = null, sizes } = programs[kernel];
        const [output, [count]] = [views[views.length - 1], job.grids[number]];
        const top = Math.floor(firstTexel(output) / width);
        gl.useProgram(program);
        views.slice(0, -1).forEach((view, unit) => {
          gl.activeTexture(gl.TEXTURE0 + unit);
          gl.bindTexture(gl.TEXTURE_2D, pools[plan.views[view].pool].texture);
        });
        gl.uniform1uiv(places, [...views.map(firstTexel), count]);
        if (sizes) gl.uniform4uiv(sizes, job.sizes);
        gl.bindFramebuffer(gl.FRAMEBUFFER, pools[plan.views[output].pool].frame);
        gl.viewport(0, top, width, Math.ceil((firstTexel(output) + count) / width) - top);
        gl.drawArrays(gl.TRIANGLES, 0, 3);
      }

      // Read whole rows into a buffer and wait on a fence, which leaves the page's thread free.
      let size = 0;
      const spans = job.reads.map(({ view, count }) => {
        const [top, x] = [Math.floor(firstTexel(view) / width), firstTexel(view) % width];
        const rows = Math.ceil((x + count / 4) / width);
        return { top, x, rows, at: (size += 16 * width * rows) - 16 * width * rows };
      });
      gl.bindBuffer(gl.PIXEL_PACK_BUFFER, readback);
      gl.bufferData(gl.PIXEL_PACK_BUFFER, size, gl.STREAM_READ);
      spans.forEach(({ top, rows, at }, i) => {
        gl.bindFramebuffer(gl.FRAMEBUFFER, pools[plan.views[job.reads[i].view].pool].frame);
        gl.readPixels(0, top, width, rows, gl.RGBA_INTEGER, gl.UNSIGNED_INT, at);
      });
      const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
      gl.flush();
      if (fence) while (gl.clientWaitSync(fence, 0, 0) === gl.TIMEOUT_EXPIRED) await new Promise((resolve) => setTimeout(resolve));
      gl.deleteSync(fence);
      job.reads.forEach((read, i) => {
        gl.getBufferSubData(gl.PIXEL_PACK_BUFFER, spans[i].at + 16 * spans[i].x, (read.words = new Uint32Array(read.count)));
      });
      const error = gl.getError();
      if (error || gl.isContextLost()) throw new Error(`gpuconv: WebGL failed with error ${error}`);
    },
  };
}
