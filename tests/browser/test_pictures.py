"""Pictures into a run and out of it, with their pixels staying on the GPU."""

import functools

import numpy as np
import pytest
from PIL import Image

import gpuconv
from gpuconv.target import TARGETS
from tests.browser.conftest import AS_HARDWARE
from tests.graphs import parse

ON_GPU = ["webgpu", "webgl"]
PICTURE = np.random.default_rng(0).integers(0, 256, (30, 44, 4), np.uint8) | np.uint8([0, 0, 0, 255])
RGB = PICTURE[..., :3]
PRELUDE = f"""
    const {{ load }} = await import("./gpuconv.js");
    const data = new ImageData(new Uint8ClampedArray({PICTURE.ravel().tolist()}), 44, 30);
    const blank = (width = 44, height = 30) => Object.assign(document.createElement("canvas"), {{ width, height }});
    const canvas = blank();
    canvas.getContext("2d").putImageData(data, 0, 0);
    const pixels = (from) => {{
        const copy = blank(from.width, from.height).getContext("2d");
        copy.drawImage(from, 0, 0);
        return Array.from(copy.getImageData(0, 0, from.width, from.height).data);
    }};
"""
# Counts every way in which pixels could reach JavaScript, or leave it.
SPY = """
    globalThis.moved = 0;
    for (const [type, names] of Object.entries({
        OffscreenCanvasRenderingContext2D: ["getImageData", "putImageData"],
        CanvasRenderingContext2D: ["getImageData", "putImageData"],
        WebGL2RenderingContext: ["readPixels", "getBufferSubData", "texSubImage2D"],
        GPUBuffer: ["getMappedRange"],
        GPUQueue: ["writeBuffer", "writeTexture"],
        VideoFrame: ["copyTo"],
    })) for (const name of type in globalThis ? names : []) {
        const { prototype } = globalThis[type], real = prototype[name];
        prototype[name] = function (...given) {
            moved += !(name === "writeBuffer" && given[2].byteLength <= 64); // which are sizes
            return real.apply(this, given);
        };
    }
"""
SMALL = {"max_binding_bytes": "4MiB", "max_texture_size": 512}  # the largest picture is in pieces
TINY = {"max_binding_bytes": 2048, "max_texture_size": 14}  # and here every output is


@functools.cache
def copier(target):
    """A picture of up to 64 × 64 comes out as it went in, in planes."""
    model = parse("(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Abs(x) }")
    dims = {"H": (1, 64), "W": (1, 64)}
    return gpuconv.convert(model, targets=[target], dims=dims, image_inputs={"x": {}}, limits=SMALL)


def script(page, body):
    return page.evaluate(f"async () => {{ {PRELUDE} {body} }}")


def planes(values, shape=RGB.shape):
    return np.reshape(values, (3, *shape[:2])).transpose(1, 2, 0) * 255


@pytest.mark.parametrize("target", TARGETS)
def test_each_kind_of_picture_is_taken_as_it_was_at_the_call(visit, target):
    results = script(
        visit(copier(target).files(), before=AS_HARDWARE),
        """const model = await load("./");
        const offscreen = new OffscreenCanvas(44, 30);
        offscreen.getContext("2d").drawImage(canvas, 0, 0);
        const image = Object.assign(new Image(), { src: canvas.toDataURL() });
        await image.decode();
        const closing = [await createImageBitmap(canvas), new VideoFrame(canvas, { timestamp: 0 })];
        const runs = [data, canvas, offscreen, image, ...closing].map((x) => model.run({ x }));
        for (const each of closing) each.close();
        for (const each of [canvas, offscreen]) each.getContext("2d").fillRect(0, 0, 44, 30);
        data.data.fill(0);
        runs.push(model.run({ x: canvas }));
        return (await Promise.all(runs)).map(({ y }) => Array.from(y.data));""",
    )
    assert [round(np.abs(planes(result) - RGB).max(), 2) for result in results[:-1]] == [0] * 6
    assert not any(results[-1])


@pytest.mark.parametrize("target", TARGETS)
def test_large_pictures_agree_with_python(visit, target):
    """The first is in several pieces, and the second is over the limit on a side."""
    model = parse("(float[40, 60, 3] x) => (float[40, 60, 3] y) { y = Abs(x) }")
    settings = {"x": {"fit": "letterbox", "scale": 1}}
    bundle = gpuconv.convert(model, targets=[target], image_inputs=settings, limits=SMALL)
    page = visit(bundle.files())
    for rows, columns in (40, 27), (3, 49):
        picture = RGB.repeat(rows, 0).repeat(columns, 1)[:, :-1]
        results, region, box = script(
            page,
            f"""const model = await load("./"), large = blank({picture.shape[1]}, {picture.shape[0]});
            const context = Object.assign(large.getContext("2d"), {{ imageSmoothingEnabled: false }});
            context.drawImage(canvas, 0, 0, 44 * {columns}, 30 * {rows});
            const runs = [large, context.getImageData(0, 0, large.width, large.height)].map((x) => model.run({{ x }}));
            const {{ toPicture, ...region }} = model.region(large);
            const box = [...toPicture([3, 4, 50, 31]), ...toPicture([0.25, 0.5], {{ normalized: true }})];
            return [(await Promise.all(runs)).map(({{ y }}) => Array.from(y.data)), Object.values(region), box];""",
        )
        with gpuconv.Session(bundle) as session:
            expected, own = session.run({"x": picture})["y"], session.region(picture)
        by_the_canvas = target == "wasm" and columns > 46  # which shrinks in its own way
        for result in results[by_the_canvas:]:
            assert np.abs(np.reshape(result, expected.shape) - expected).max() <= 1.01
        assert np.abs(np.reshape(results[0], expected.shape) - expected).mean() < 1
        assert np.allclose(region, list(vars(own).values()))
        assert np.allclose(box, [*own.to_picture([3, 4, 50, 31]), *own.to_picture([0.25, 0.5], normalized=True)])


@pytest.mark.parametrize("target", ON_GPU)
def test_a_frame_reaches_a_canvas_with_no_pixel_in_javascript(visit, target):
    model = parse("(float[1, 3, 30, 44] x) => (float[1, 3, 30, 44] y) { y = Abs(x) }")
    shown, moved, control = script(
        visit(gpuconv.convert(model, targets=[target], image_inputs={"x": {}}).files(), before=AS_HARDWARE + SPY),
        """const model = await load("./"), [camera, screen] = [blank(1280, 720), blank()];
        Object.assign(camera.getContext("2d"), { imageSmoothingEnabled: false }).drawImage(canvas, 0, 0, 1280, 720);
        const frame = new VideoFrame(camera, { timestamp: 0 });
        moved = 0;
        await Promise.all([model.run({ x: blank() }, { y: screen }), model.run({ x: frame }, { y: screen })]);
        const count = moved;
        await model.run({ x: data });
        const control = moved;
        return [pixels(screen), count, control];""",
    )
    assert np.array_equal(np.reshape(shown, PICTURE.shape), PICTURE)
    assert (moved, control >= 2) == (0, True)


@pytest.mark.parametrize("target", TARGETS)
def test_outputs_are_drawn_in_any_layout_and_range(visit, target):
    model = parse(
        """(float[1, 30, 44, 3] x) => (float[?, ?, ?, ?] planar, uint8[?, ?, ?, ?] bytes, float[?, ?, ?, ?] five,
                                       float[?, ?, ?, ?] rgba, bool[?, ?] mask, float[?] sums) {
            moved = Transpose <perm = [0, 3, 1, 2]> (x) planar = Sub(moved, half)
            bytes = Cast <to = 2> (x)
            five = Gather <axis = 1> (moved, order)
            rgba = Gather <axis = 3> (x, four)
            peak = ReduceMin <axes = [0, 3], keepdims = 0> (x) mask = Greater(peak, half)
            sums = ReduceMax <axes = [0, 1, 2], keepdims = 0> (x)
        }""",
        half=np.float32(127.5),
        order=np.array([0, 0, 0, 2, 1]),
        four=np.array([0, 1, 2, 0]),
    )
    page = visit(gpuconv.convert(model, targets=[target], limits=TINY).files())
    shown, sums, messages = script(
        page,
        """const model = await load("./");
        const x = { data: Float32Array.from(data.data.filter((_, i) => i % 4 < 3)), shape: [1, 30, 44, 3] };
        await model.run({ x });
        const early = performance.getEntriesByType("resource").some(({ name }) => name.includes("draw"));
        const screens = [blank(), new OffscreenCanvas(44, 30), blank(), blank(), blank(88, 60)];
        Object.assign(screens[0].getContext("2d"), { globalAlpha: 0.5 }).translate(5, 5);
        screens[2].getContext("2d").fillRect(0, 0, 44, 30);
        const { sums, bytes } = await model.run({ x }, {
            planar: { to: screens[0], range: [-127.5, 127.5] },
            bytes: screens[1],
            five: { to: screens[2], range: [255, 0], channel: 3 },
            rgba: { to: screens[3], range: [0, 255] },
            mask: screens[4],
        });
        const to = blank();
        const wrong = [{ sums: to }, { five: to }, { five: { to, channel: 5 } }];
        wrong.push({ mask: { to, range: [1, 1] } }, { mask: [] });
        const messages = await Promise.all(wrong.map((into) => model.run({ x }, into).catch((e) => e.message)));
        return [screens.map(pixels), [early, bytes.data === screens[1], ...sums.data], messages];""",
    )
    planar, whole, five, rgba = (np.reshape(each, PICTURE.shape) for each in shown[:4])
    assert np.array_equal(planar, PICTURE) and np.array_equal(whole, PICTURE)
    assert np.array_equal(five[..., 3], 255 - RGB[..., 2]) and (five[five[..., 3] > 0, :3] >= 254).all()
    assert np.array_equal(rgba[..., 3], RGB[..., 0])
    assert np.abs((rgba[..., :3] - RGB) * (rgba[..., 3:] / 255)).max() <= 1.01  # a canvas keeps them premultiplied
    mask = Image.fromarray(np.float32(255) * (RGB.min(-1) > 127.5)).resize((88, 60), Image.Resampling.BILINEAR)
    assert np.abs(np.reshape(shown[4], (60, 88, 4))[..., 3] - mask).max() <= 2
    assert sums == [False, True, *RGB.max((0, 1))]
    wanted = ["two or three axes", "5 channels", "5 channels", "numbers that differ", "needs a GPUBuffer, a canvas"]
    assert [part for part, message in zip(wanted, messages, strict=True) if part not in message] == []


def test_textures_and_canvases_of_webgpu(visit, target="webgpu"):
    taken, shown, foreign = script(
        visit(copier(target).files()),
        """const open = async () => (await navigator.gpu.requestAdapter()).requestDevice();
        const device = await open(), model = await load("./", { device });
        const { TEXTURE_BINDING, COPY_DST, RENDER_ATTACHMENT } = GPUTextureUsage;
        const usage = TEXTURE_BINDING | COPY_DST | RENDER_ATTACHMENT;
        const texture = (format, on = device) => on.createTexture({ size: [44, 30], format, usage });
        const [given, between] = [texture("rgba8unorm"), texture("rgba16float")];
        device.queue.writeTexture({ texture: given }, data.data, { bytesPerRow: 176 }, [44, 30]);
        const running = model.run({ x: given }, { y: between });
        given.destroy();
        await running;
        const screen = blank();
        screen.getContext("webgpu").configure({ device, format: "bgra8unorm" });
        await model.run({ x: between }, { y: screen });
        const shown = pixels(screen), other = texture("rgba8unorm", await open());
        const refusals = [model.run({ x: other }), model.run({ x: canvas }, { y: other })];
        const messages = await Promise.all(refusals.map((run) => run.then(() => "", (e) => e.message)));
        return [Array.from((await model.run({ x: between })).y.data), shown, messages];""",
    )
    assert np.abs(planes(taken) - RGB).max() < 0.01
    assert np.array_equal(np.reshape(shown, PICTURE.shape), PICTURE)
    assert all(message.startswith("gpuconv: ") for message in foreign)


def test_works_in_the_pages_own_context_and_leaves_its_state(visit, target="webgl"):
    changed, taken, from_canvas, shown = script(
        visit(copier(target).files()),
        """const screen = blank(), gl = screen.getContext("webgl2", { preserveDrawingBuffer: true, stencil: true });
        const texture = (...content) => {
            const texture = gl.createTexture();
            gl.bindTexture(gl.TEXTURE_2D, texture);
            gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA8, 44, 30, 0, gl.RGBA, gl.UNSIGNED_BYTE, ...content);
            return { texture, width: 44, height: 30 };
        };
        const [given, between] = [texture(data.data), texture(null)];
        const names = Object.keys(WebGL2RenderingContext).filter((name) => !/IMPLEMENTATION|DEPTH_BITS/.test(name));
        const known = names.filter((name) => (gl.getParameter(gl[name]), !gl.getError()));
        const state = () => known.map((name) => gl.getParameter(gl[name])).map((v) => (v?.map ? `${v}` : v));

        for (const name of ["BLEND", "CULL_FACE", "DEPTH_TEST", "RASTERIZER_DISCARD", "SCISSOR_TEST", "STENCIL_TEST"]) {
            gl.enable(gl[name]);
        }
        gl.blendFunc(gl.ZERO, gl.ONE), gl.cullFace(gl.FRONT_AND_BACK), gl.depthFunc(gl.NEVER), gl.scissor(0, 0, 1, 1);
        gl.stencilFunc(gl.NEVER, 0, 0), gl.colorMask(false, true, false, false), gl.enableVertexAttribArray(0);
        for (const name of Object.keys(WebGL2RenderingContext).filter((name) => /^(UN)?PACK_/.test(name))) {
            gl.pixelStorei(gl[name], /ALIGN/.test(name) ? 8 : /COLORSPACE/.test(name) ? gl.NONE : 1);
        }
        for (const name of ["PIXEL_PACK", "PIXEL_UNPACK", "COPY_READ"]) {
            gl.bindBuffer(gl[`${name}_BUFFER`], gl.createBuffer());
        }
        for (const unit of [0, 1, 2]) gl.bindSampler(unit, gl.createSampler());
        const before = state(), changed = new Set();
        const compare = () => state().forEach((value, i) => value === before[i] || changed.add(known[i]));
        gl.enable(0); // an error of the page's own

        const timer = setInterval(compare, 10);
        const model = await load("./", { context: gl });
        const running = model.run({ x: given }, { y: between });
        compare();
        await running;
        const values = async (x) => Array.from((await model.run({ x })).y.data), flat = blank();
        const results = [await values(between), await values(canvas)];
        await model.run({ x: data }, { y: screen });
        await model.run({ x: data }, { y: flat });
        await model.dispose();
        clearInterval(timer), compare();
        return [[...changed], ...results, [pixels(screen), pixels(flat)]];""",
    )
    assert changed == []
    assert np.abs(planes(taken) - RGB).max() < 0.01 and np.abs(planes(from_canvas) - RGB).max() < 0.01
    assert np.array_equal(np.reshape(shown, (2, *PICTURE.shape)), [PICTURE] * 2)


@pytest.mark.parametrize("target", ON_GPU)
@pytest.mark.parametrize("trouble", ["lost", pytest.param("unsupported", marks=pytest.mark.sweep)])
def test_a_canvas_stands_in_where_the_device_cannot(visit, target, trouble):
    before = """for (const { prototype } of [OffscreenCanvas, HTMLCanvasElement]) {
        const get = prototype.getContext;
        prototype.getContext = function (...a) {
            const context = get.apply(this, a);
            if (a[0] === "webgl2") globalThis.gl = context;
            return context;
        };
    }"""
    actions = {
        "lost": "model.device ? model.device.destroy() : gl.getExtension('WEBGL_lose_context').loseContext();",
        "unsupported": """const refuse = () => { throw new TypeError("no frames"); };
            (model.device?.queue ?? gl)[model.device ? "copyExternalImageToTexture" : "texImage2D"] = refuse;""",
    }
    shown = script(
        visit(copier(target).files(), before=before),
        f"""const model = await load("./"), screens = [blank(), blank()];
        const start = (y) => {{
            const x = new VideoFrame(canvas, {{ timestamp: 0 }}), run = model.run({{ x }}, {{ y }});
            return x.close(), run;
        }};
        const first = start(screens[0]);
        {actions[trouble]}
        await Promise.all([first, start(screens[1])]);
        return screens.map(pixels);""",
    )
    assert np.array_equal(np.reshape(shown, (2, *PICTURE.shape)), [PICTURE] * 2)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ON_GPU)
def test_frames_and_refusals_make_nothing_new_and_dispose_frees_all(visit, target):
    before = """globalThis.live = new Set(), globalThis.made = 0;
        const watch = (type, name, then) => {
            const { prototype } = globalThis[type] ?? Object, real = prototype[name];
            if (real) prototype[name] = function (...a) {
                const result = real.apply(this, a);
                return then(result, this, a[0]), result;
            };
        };
        for (const kind of ["Buffer", "Texture", "Sampler"]) {
            const note = (item) => (made++, live.add(item));
            for (const type of ["GPUDevice", "WebGL2RenderingContext"]) watch(type, `create${kind}`, note);
            watch(`GPU${kind}`, "destroy", (_, item) => live.delete(item));
            watch("WebGL2RenderingContext", `delete${kind}`, (_, __, item) => live.delete(item));
        }"""
    made, live = script(
        visit(copier(target).files(), before=before),
        """const model = await load("./"), y = blank();
        const frame = async () => {
            await model.run({ x: canvas }, { y });
            await model.run({ x: canvas }, { y: 7 }).catch(() => {});
        };
        await frame();
        const count = made;
        for (let i = 0; i < 10; i++) await frame();
        await model.dispose();
        return [[count > 3, made - count], live.size];""",
    )
    assert (made, live) == ([True, 0], 0)
