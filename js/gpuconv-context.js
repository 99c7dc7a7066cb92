// Works in the page's own WebGL2 context. Each stretch of work starts from a plain state, and puts the page's back.
/** @import { Backend, Guest } from "./internal.js" */

const SWITCHES = "BLEND CULL_FACE DEPTH_TEST DITHER RASTERIZER_DISCARD SAMPLE_ALPHA_TO_COVERAGE SAMPLE_COVERAGE SCISSOR_TEST STENCIL_TEST";
const ZEROS = `PACK_ROW_LENGTH PACK_SKIP_PIXELS PACK_SKIP_ROWS UNPACK_ROW_LENGTH UNPACK_SKIP_PIXELS UNPACK_SKIP_ROWS
  UNPACK_FLIP_Y_WEBGL UNPACK_PREMULTIPLY_ALPHA_WEBGL`;

/** @param {Backend} backend @returns {Backend} */
export function asGuest(backend) {
  const gl = /** @type {WebGL2RenderingContext} */ (backend.gl);
  const constants = (/** @type {string} */ names) => names.split(/\s+/).map((name) => /** @type {number} */ (/** @type {any} */ (gl)[name]));
  const attributes = gl.createVertexArray(); // none, where the page's may lack a buffer
  /** @typedef {[parameter: number, set: (value: any) => void, plain?: unknown]} Setting */
  const store = (/** @type {number} */ name, /** @type {number} */ plain) => /** @type {Setting} */ ([name, (value) => gl.pixelStorei(name, value), plain]);
  /** @type {Setting[]} */
  const settings = [
    ...constants(SWITCHES).map((name) => /** @type {Setting} */ ([name, (on) => (on ? gl.enable(name) : gl.disable(name)), false])),
    ...constants(ZEROS).map((name) => store(name, 0)),
    store(gl.PACK_ALIGNMENT, 4),
    store(gl.UNPACK_ALIGNMENT, 4),
    store(gl.UNPACK_COLORSPACE_CONVERSION_WEBGL, gl.BROWSER_DEFAULT_WEBGL),
    [gl.PIXEL_PACK_BUFFER_BINDING, (buffer) => gl.bindBuffer(gl.PIXEL_PACK_BUFFER, buffer), null],
    [gl.PIXEL_UNPACK_BUFFER_BINDING, (buffer) => gl.bindBuffer(gl.PIXEL_UNPACK_BUFFER, buffer), null],
    [gl.COPY_READ_BUFFER_BINDING, (buffer) => gl.bindBuffer(gl.COPY_READ_BUFFER, buffer)],
    [gl.DRAW_FRAMEBUFFER_BINDING, (frame) => gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, frame)],
    [gl.READ_FRAMEBUFFER_BINDING, (frame) => gl.bindFramebuffer(gl.READ_FRAMEBUFFER, frame)],
    [gl.VERTEX_ARRAY_BINDING, (array) => gl.bindVertexArray(array), attributes],
    [gl.CURRENT_PROGRAM, (program) => gl.useProgram(program)],
    [gl.COLOR_WRITEMASK, ([r, g, b, a]) => gl.colorMask(r, g, b, a), [true, true, true, true]],
    [gl.VIEWPORT, ([x, y, width, height]) => gl.viewport(x, y, width, height)],
    // Settings are put back in reverse, so each unit is again the active one when its texture is.
    ...Array.from({ length: gl.getParameter(gl.MAX_TEXTURE_IMAGE_UNITS) }, (_, unit) => /** @type {Setting[]} */ ([
      [gl.ACTIVE_TEXTURE, (active) => gl.activeTexture(active), gl.TEXTURE0 + unit],
      [gl.TEXTURE_BINDING_2D, (texture) => gl.bindTexture(gl.TEXTURE_2D, texture)],
      [gl.SAMPLER_BINDING, (sampler) => gl.bindSampler(unit, sampler), null],
    ])).flat(),
    [gl.ACTIVE_TEXTURE, (active) => gl.activeTexture(active), gl.TEXTURE0],
  ];
  /** The page's values, while ours are in force. @type {unknown[] | null} */
  let saved = null;

  function enter() {
    if (saved || gl.isContextLost()) return;
    for (let left = 8; left && gl.getError(); ) left--; // the page's errors are no faults of the run
    saved = settings.map(([name, set, plain]) => {
      const value = gl.getParameter(name);
      if (plain !== undefined) set(plain);
      return value;
    });
  }
  function leave() {
    const values = gl.isContextLost() ? null : saved;
    saved = null;
    for (let i = values?.length ?? 0; i--; ) settings[i][1](values?.[i]);
  }
  /** @type {Guest["around"]} */
  const around = (work) => (...given) => {
    const isOutermost = !saved;
    enter();
    try {
      return work(...given);
    } finally {
      if (isOutermost) leave();
    }
  };

  const { upload, compile, dispose } = backend;
  backend.guest = { enter, leave, around };
  backend.upload = around(upload);
  backend.compile = async (...given) => {
    const { allocate, run } = await compile(...given);
    return { allocate: around(allocate), run: around(run) };
  };
  backend.dispose = () => (gl.deleteVertexArray(attributes), dispose());
  return backend;
}
