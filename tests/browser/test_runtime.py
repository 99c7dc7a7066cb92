"""The JS runtime, in Chromium and in Node."""

import gzip
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import wasmtime
from playwright.sync_api import Error as PageError

import gpuconv
from gpuconv.runtime.browser.server import site
from gpuconv.target import TARGETS
from tests.browser.conftest import AS_HARDWARE
from tests.graphs import error, normal, parse, reference

RANDOM = np.random.default_rng(0)
MODEL = parse(
    """(int64[N] ids, float[N, 24] x) => (float[N, 10] y, int64[N] best, bool[N, 10] positive) {
        [embed] rows = Gather(table, ids)
        sum = Add(rows, x)
        y = MatMul(sum, w)
        best = ArgMax <axis = 1, keepdims = 0> (y)
        positive = Greater(y, zero)
    }""",
    table=normal(RANDOM, 200, 24),
    w=normal(RANDOM, 24, 10),
    zero=np.float32(0),
)
FEED = {"ids": RANDOM.integers(0, 200, 37), "x": normal(RANDOM, 37, 24)}
EXPECTED = reference(MODEL, FEED)
PRELUDE = f"""
    const inputs = {{
        ids: {{ data: BigInt64Array.from({FEED["ids"].tolist()}, BigInt), shape: [37] }},
        x: {{ data: new Float32Array({FEED["x"].ravel().tolist()}), shape: [37, 24] }},
    }};
    const plain = (outputs) => Object.fromEntries(Object.entries(outputs).map(
        ([name, t]) => [name, [t.data.constructor.name, t.shape, Array.from(t.data, Number)]]));
"""
NO_WEBGPU = "delete Navigator.prototype.gpu;"
NO_WEBGL = "OffscreenCanvas.prototype.getContext = HTMLCanvasElement.prototype.getContext = () => null;"


@pytest.fixture(scope="module")
def bundle():
    """Small limits, so that inputs, outputs and weights are all in pieces on the GPU targets."""
    return gpuconv.convert(
        MODEL, targets=TARGETS, dims={"N": (1, 60)}, limits={"max_binding_bytes": 2048, "max_texture_size": 14}
    )


def script(page, body):
    return page.evaluate(f"async () => {{ const {{ load }} = await import('./gpuconv.js'); {PRELUDE} {body} }}")


def has_relaxed_simd(page):
    code = wasmtime.wat2wasm("(module (func (param v128) (result v128) (i32x4.relaxed_trunc_f32x4_s (local.get 0))))")
    return page.evaluate("(bytes) => WebAssembly.validate(new Uint8Array(bytes))", list(code))


def files_of(bundle, variant, simd):
    """Its plan, its code and its weights."""
    view = bundle.view(variant)
    plan = view.plan()
    code = getattr(plan.module, simd) if plan.module else view.manifest.kernels[plan.steps[0].kernel].blob
    numbers = variant.blob, code, *(pool.blob for pool in plan.pools)
    return {bundle.manifest.blobs[number].file for number in numbers if number is not None}


def assert_right(outputs, tolerance=1e-5):
    assert [kind for kind, _, _ in outputs.values()] == ["Float32Array", "BigInt64Array", "Uint8Array"]
    for name, (_, shape, data) in outputs.items():
        assert error(np.reshape(data, shape), EXPECTED[name]) <= tolerance, name


@pytest.mark.parametrize(("before", "target"), [("", "webgpu"), (NO_WEBGPU, "webgl"), (NO_WEBGPU + NO_WEBGL, "wasm")])
def test_falls_back_and_downloads_only_what_it_uses(visit, bundle, before, target):
    page = visit(bundle.files(), before=AS_HARDWARE + before)
    chosen, fallbacks, outputs, progress, early = script(
        page,
        """const seen = [];
        const model = await load("./", { onProgress: (p) => seen.push(p) });
        const early = performance.getEntriesByType("resource").map(({ name }) => name.split("/").at(-1));
        return [model.target, model.fallbacks, plain(await model.run(inputs)), seen.at(-1), early];""",
    )
    assert chosen == target
    assert_right(outputs)
    assert [(f["target"], "there is no Web" in f["reason"]) for f in fallbacks] == [
        (t, True) for t in TARGETS[: TARGETS.index(target)]
    ]
    blobs, requested = bundle.manifest.blobs, set(page.requests)
    simd = "relaxed" if has_relaxed_simd(page) else "plain"
    assert {blob.file for blob in blobs} & requested in [
        files_of(bundle, variant, simd) for variant in bundle.manifest.all_variants if variant.target == target
    ]
    assert progress["loaded"] == progress["total"] == sum(blob.bytes for blob in blobs if blob.file in early) > 0
    assert {name for name in requested if name.endswith(".js")} == {"gpuconv.js", f"gpuconv-{target}.js"} | (
        {"gpuconv-webgl.js"} if target == "wasm" else set()  # which is what finds that there is no WebGL
    )


@pytest.mark.parametrize("target", TARGETS)
def test_overlapping_runs_faults_and_dispose(visit, bundle, target):
    results, messages = script(
        visit(bundle.files()),
        f"""const model = await load("./", {{ targets: ["{target}"], threads: 2 }});
        const short = {{
            ids: {{ data: new BigInt64Array(2), shape: [2] }},
            x: {{ data: new Float32Array(48), shape: [2, 24] }},
        }};
        const wrong = [
            {{ ...short, ids: {{ data: BigInt64Array.of(0n, 200n), shape: [2] }} }},
            {{ ...short, ids: {{ data: BigInt64Array.of(0n, 2n ** 40n), shape: [2] }} }},
            {{ ...short, ids: {{ data: new Float32Array(2), shape: [2] }} }},
            {{ ...short, ids: inputs.ids }},
            {{ ...short, x: {{ data: new Float32Array(48), shape: [2, 12, 2] }} }},
            {{ ...short, z: short.x }},
            {{ ids: short.ids }},
        ];
        const refusal = (given) => model.run(given).catch((e) => e.message);
        const runs = [model.run(inputs), ...wrong.map(refusal), model.run(short), model.run(inputs)];
        inputs.x.data.fill(0);
        const [results] = await Promise.all([Promise.all(runs), model.dispose()]);
        return [[plain(results[0]), plain(results.at(-1))], [...results.slice(1, -2), await refusal(short)]];""",
    )
    for outputs in results:
        assert_right(outputs)
    wanted = [
        "embed: ",
        "does not fit 32 bits",
        "must be a BigInt64Array",
        "N is 37 elsewhere",
        "has shape [2,12,2]",
        '"z" is not',
        "missing",
        "disposed",
    ]
    assert [part for part, message in zip(wanted, messages, strict=True) if part not in message] == []


SPY = """
    const request = globalThis.GPUAdapter?.prototype.requestDevice;
    if (request) GPUAdapter.prototype.requestDevice = async function (d) {
        const device = await request.call(this, d);
        globalThis.lose = () => device.destroy();
        return device;
    };
    for (const { prototype } of [OffscreenCanvas, HTMLCanvasElement]) {
        const get = prototype.getContext;
        prototype.getContext = function (...a) {
            const gl = get.apply(this, a);
            globalThis.lose = () => gl.getExtension("WEBGL_lose_context").loseContext();
            return gl;
        };
    }
"""


@pytest.mark.parametrize("target", ["webgpu", "webgl"])
def test_recovers_from_a_lost_device(visit, bundle, target):
    body = f"""const model = await load("./", {{ targets: ["{target}"] }});
        await model.run(inputs);
        const first = lose;
        lose();
        return [plain(await model.run(inputs)), lose !== first];"""
    outputs, reopened = script(visit(bundle.files(), before=SPY), body)
    assert reopened
    assert_right(outputs)


def test_uses_the_pages_device_and_buffers(visit, bundle):
    y, message = script(
        visit(bundle.files()),
        """const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const model = await load("./", { device });
        const x = device.createBuffer({ size: 37 * 96, usage: GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST });
        const y = device.createBuffer({ size: 37 * 40, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
        device.queue.writeBuffer(x, 0, inputs.x.data);
        const outputs = await model.run({ ...inputs, x: { data: x, shape: [37, 24] } }, { y });
        await outputs.y.data.mapAsync(GPUMapMode.READ);
        const result = Array.from(new Float32Array(y.getMappedRange()));
        device.destroy();
        return [result, await model.run(inputs).catch((e) => e.message)];""",
    )
    assert error(np.reshape(y, (37, 10)), EXPECTED["y"]) < 1e-5
    assert "the device was lost" in message


def test_works_on_a_plain_http_page(visit, bundle):
    page = visit(bundle.files(), secure=False, isolated=False)
    assert page.evaluate("[isSecureContext, typeof crypto.subtle, typeof caches]") == [False, "undefined", "undefined"]
    for target in "webgl", "wasm":
        assert_right(script(page, f'return plain(await (await load("./", {{ targets: ["{target}"] }})).run(inputs));'))


def test_wasm_without_relaxed_simd(visit, bundle):
    before = """const validate = WebAssembly.validate;
        WebAssembly.validate = (bytes) => !bytes.includes(133) && validate(bytes);"""
    page = visit(bundle.files(), before=before)
    assert_right(script(page, 'return plain(await (await load("./", { targets: ["wasm"] })).run(inputs));'))
    assert bundle.manifest.blobs[bundle.plan("wasm").module.plain].file in page.requests


@pytest.mark.parametrize("target", TARGETS)
def test_works_in_a_worker(visit, bundle, target):
    worker = f"""import {{ load }} from "./gpuconv.js"; {PRELUDE}
        load(undefined, {{ targets: ["{target}"], threads: 2 }})
            .then((model) => model.run(inputs)).then(plain, String).then(postMessage);"""
    page = visit({**bundle.files(), "worker.js": worker.encode()})
    assert_right(
        page.evaluate(
            "new Promise((done) => (new Worker('worker.js', { type: 'module' }).onmessage = (e) => done(e.data)))"
        )
    )


@pytest.mark.parametrize("secure", [True, False])
@pytest.mark.parametrize(
    ("prefix", "change", "message"),
    [
        ("weights", lambda data: None, "cannot fetch .*weights.* HTTP 404"),
        ("weights", lambda data: data[:-4], "weights.* is damaged"),
        ("weights", lambda data: data[:8] + b"\x55" + data[9:], "weights.* is damaged"),
        ("manifest", lambda data: data.replace(b'"version":2', b'"version":99'), "has version 99"),
        ("manifest", lambda data: data.replace(b'"offset":0', b'"offset":4'), "manifest.json is damaged"),
        ("manifest", lambda data: b"<!doctype html>", "holds no bundle"),
    ],
)
def test_refuses_a_damaged_bundle(visit, bundle, prefix, change, message, secure):
    files = {name: change(data) if name.startswith(prefix) else data for name, data in bundle.files().items()}
    with pytest.raises(PageError, match=message):
        script(visit(files, secure=secure), 'await load("./");')


@pytest.mark.parametrize("target", TARGETS)
def test_a_thousand_runs_leave_memory_flat(visit, target):
    small = gpuconv.convert(MODEL, targets=[target], dims={"N": (1, 60)})
    before = """globalThis.made = 0;
        for (const { prototype } of [GPUDevice, WebGL2RenderingContext])
            for (const name of ["createBuffer", "createBindGroup", "createTexture"]) {
                const make = prototype[name];
                prototype[name] = function (...a) { made++; return make.apply(this, a); };
            }"""
    growth, made = script(
        visit(small.files(), before=before),
        """const model = await load("./");
        const heap = async (runs) => {
            for (let i = 0; i < runs; i++) await model.run(inputs);
            for (let i = 0; i < 4; i++) await gc({ type: "major", execution: "async", flavor: "last-resort" });
            return performance.memory.usedJSHeapSize;
        };
        const [start, count] = [await heap(100), made];
        return [(await heap(1000)) - start, made - count];""",
    )
    assert made == 0
    assert growth < 500_000  # one run's inputs alone, kept, would be 3,700,000


@pytest.mark.parametrize("target", TARGETS)
def test_takes_pictures(visit, target):
    import skimage.transform

    model = parse("(float[1, 3, 6, 8] x) => (float[1, 3, 6, 8] y) { y = Neg(x) }")
    bundle = gpuconv.convert(model, targets=[target], image_inputs={"x": {"mean": [10, 20, 30], "scale": "1/128"}})
    picture = RANDOM.integers(0, 256, (15, 11, 4), np.uint8) | np.uint8([0, 0, 0, 255])
    resized = skimage.transform.resize(
        picture[..., :3], (6, 8), order=1, mode="edge", anti_aliasing=False, preserve_range=True
    )
    expected = -((resized - [10, 20, 30]) / 128).transpose(2, 0, 1)[None]
    results = script(
        visit(bundle.files()),
        f"""const model = await load("./");
        const data = new ImageData(new Uint8ClampedArray({picture.ravel().tolist()}), 11, 15);
        const canvas = Object.assign(document.createElement("canvas"), {{ width: 11, height: 15 }});
        canvas.getContext("2d").putImageData(data, 0, 0);
        const pictures = [data, canvas, await createImageBitmap(canvas), new VideoFrame(canvas, {{ timestamp: 0 }})];
        return Promise.all(pictures.map(async (x) => Array.from((await model.run({{ x }})).y.data)));""",
    )
    with gpuconv.Session(bundle) as session:
        results.append(session.run({"x": picture[..., :3]})["y"])
    for result in results:
        assert error(np.reshape(result, expected.shape), expected) < 1e-5


@pytest.mark.parametrize("target", TARGETS)
def test_half_weights(visit, target):
    bundle = gpuconv.convert(MODEL, targets=[target], dims={"N": 37}, precision="fp16", outputs=["y"])
    _, shape, data = script(visit(bundle.files()), 'return plain(await (await load("./")).run(inputs)).y;')
    assert 1e-6 < error(np.reshape(data, shape), EXPECTED["y"]) < 2e-3


def test_the_page_of_serve_times_every_target(visit, bundle):
    page = visit(site(bundle))
    page.wait_for_function("document.querySelector('#status').textContent.startsWith('done')", timeout=120_000)
    rows = [row.split() for row in page.locator("tbody tr").all_inner_texts()]
    assert [row[0] for row in rows] == list(TARGETS)
    assert all(float(row[3]) > 0 for row in rows)
    assert page.evaluate("crossOriginIsolated")
    assert page.evaluate("fetch('/%2e%2e/pyproject.toml').then((response) => response.status)") == 404


def test_the_page_of_serve_picks_sizes_that_agree(visit):
    model = parse(
        """(float[new] x, float[seen] past, float[total] mask) => (float[total] y) {
            present = Concat <axis = 0> (past, x) y = Mul(present, mask)
        }"""
    )
    page = visit(
        site(gpuconv.convert(model, targets=["wasm"], dims={"new": (1, 8), "seen": (0, 63), "total": (1, 64)}))
    )
    page.wait_for_function("document.querySelector('#status').textContent.startsWith('done')", timeout=120_000)
    assert float(page.locator("tbody td").last.inner_text()) >= 0  # a time, and not a refusal


def test_runs_in_node(bundle, tmp_path):
    bundle.save(tmp_path / "a bundle")
    (tmp_path / "package.json").write_text('{"type": "module"}')
    (tmp_path / "main.js").write_text(
        f'import {{ load }} from "./a bundle/gpuconv.js"; {PRELUDE}'
        'console.log(JSON.stringify(plain(await (await load("./a bundle")).run(inputs))));'
    )
    assert_right(json.loads(subprocess.run(["node", "main.js"], cwd=tmp_path, check=True, capture_output=True).stdout))


def test_builds_under_vite(visit, bundle, tmp_path):
    bundle.save(tmp_path / "public" / "model")
    bundle.save(tmp_path / "model")
    (tmp_path / "index.html").write_text(
        f'<script type="module">import {{ load }} from "./model/gpuconv.js"; {PRELUDE}'
        'globalThis.result = load("/model/", { targets: ["wasm"], threads: 2 })'
        ".then((model) => model.run(inputs)).then(plain);</script>"
    )
    vite = Path(__file__).parents[2] / "node_modules" / "vite" / "bin" / "vite.js"
    subprocess.run(["node", vite, "build", "--logLevel", "error"], cwd=tmp_path, check=True)
    built = tmp_path / "dist"
    page = visit({path.relative_to(built).as_posix(): path.read_bytes() for path in built.rglob("*") if path.is_file()})
    assert_right(page.evaluate("result"))


@pytest.mark.parametrize("target", TARGETS)
def test_the_runtime_is_small(bundle, target):
    files = bundle.files()
    names = "gpuconv.js", f"gpuconv-{target}.js"
    assert sum(len(gzip.compress(files[name])) for name in names) <= 10_000


def test_an_output_that_another_is_computed_from_lies_in_another_texture(visit):
    """Mesa lets a draw read the texture that it writes. A browser refuses, and a real GPU reads stale texels."""
    model = parse(
        "(float[37, 24] x) => (float[?, ?] a, float[?, ?] b, float[?, ?] c) { a = Sin(x) b = Neg(a) c = Mul(a, b) }"
    )
    page = visit(gpuconv.convert(model, targets=["webgl"]).files())
    outputs = script(page, "return plain(await (await load('./')).run({ x: inputs.x }));")
    assert error(np.reshape(outputs["c"][2], (37, 24)), -(np.sin(FEED["x"]) ** 2)) < 1e-5
