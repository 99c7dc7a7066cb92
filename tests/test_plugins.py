"""Custom operators, in Python and in WGSL."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers

import gpuconv
from gpuconv import plugins
from gpuconv.cli import main
from gpuconv.plugins import ops
from gpuconv.target import TARGETS
from tests.graphs import error, normal, parse, run
from tests.importers.tfjs import models as tfjs
from tests.importers.tflite import models as tflite
from tests.runtime.device.shaders import each

PLUGIN = Path(__file__).parents[1] / "examples" / "plugin.py"


@pytest.fixture(autouse=True)
def loaded(monkeypatch):
    monkeypatch.setattr(plugins, "_REGISTERED", {})
    plugins.load(PLUGIN)


def custom(text, **weights):
    model = parse(text, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("example", 1))
    return model


def snake(x, alpha):
    return x + np.sin(alpha * x.astype(np.float64)) ** 2 / alpha


def blend(a, b, share):
    return a + (b.astype(np.float64) - a) * share


BLENDS = custom(
    """(float[N, 5] x) => (float[N, 5] y, float[5, N] same, float[N, 5] r) {
        r = Relu(x)
        b = example.Blend <share = 0.25> (r, x)
        c = example.Blend <share = 0.5> (b, b)
        y = example.Blend <share = 0.75> (c, r)
        t = Transpose(x)
        u = example.Blend <share = 0.5> (t, t)
        same = Neg(u)
    }"""
)


@pytest.mark.parametrize("target", TARGETS)
def test_a_python_operator_runs_on_every_target(target, random):
    model, x = (
        custom("(float[3, 7] x) => (float[3, 7] y) { y = example.Snake <alpha = 2.0> (x) }"),
        normal(random, 3, 7),
    )
    assert error(run(gpuconv.convert(model, targets=[target]), {"x": x})["y"], snake(x, 2)) < 1e-5


def whole(x):
    return (x * 9).astype(np.int32) if isinstance(x, np.ndarray) else (x * 9).cast("int32")


W = np.float32([[1, 2], [3, 4], [5, 6], [7, 8]])
ALIKE = {
    "powers": lambda x: abs(x) ** 1.5 + 2**x,
    "floats divided": lambda x: x % 0.75 + x // -0.75,
    "integers divided": lambda x: whole(x) // 4 * 100 + whole(x) % -3,
    "true division": lambda x: whole(x) / 4 + 1 / (x * x + 1),
    "equality": lambda x: (whole(x) == 2) | (whole(x) != whole(-x)) & (x > 1),
    "truth as a number": lambda x: x * (x > 0) + (x < 0) * 0.5,
    "reflected": lambda x: 7 % (abs(whole(x)) + 1) + 7 // (abs(whole(x)) + 1) + (1 << (3 & whole(+x))),
    "the least integer divided": lambda x: (whole(x) * 0 + -(2**31)) // 3,
    "symbolic sizes": lambda x: x * x.shape[0] ** -0.5 + (x.shape[0] == 3) + 1 / x.shape[0] + x.shape[0] // 2,
    "arrays": lambda x: (x * W[:, 0]) @ W,
}
ROW, COLUMN = np.indices((3, 4))
BY_POSITION = {
    "triangle": (
        lambda x, i, j: ops.where(i == j, 1.0, ops.where(j < i, x[i, j] * j, 0)),
        lambda x: np.where(ROW == COLUMN, 1, (COLUMN < ROW) * x * COLUMN),
    ),
    "clamped": (
        lambda x, i, j: x[i - 1, j * 2] + x[-1, (j + 1) % 4] + j / 2,
        lambda x: x[(ROW - 1).clip(0), (COLUMN * 2).clip(0, 3)] + x[-1, (COLUMN + 1) % 4] + COLUMN / 2,
    ),
    "positions among floats": (
        lambda x, i, j: x[i, j] * (j // 2) + x[i, j] * (j & 1) * 2**i,
        lambda x: x * (COLUMN // 2) + x * (COLUMN & 1) * 2**ROW,
    ),
    "picked by data": (lambda x, i, j: x[i, whole(x[i, j]) // 2], lambda x: x[ROW, (whole(x) // 2).clip(0, 3)]),
}


def computed(function, x):
    gpuconv.operator("Mine")(function)
    model = custom("(float[N, 4] x) => (float[?, ?] y) { m = example.Mine(x) y = Cast <to = 1> (m) }")
    return run(gpuconv.convert(model, targets=["wasm"], dims={"N": (1, 3)}), {"x": x})["y"]


@pytest.mark.parametrize("name", ALIKE)
def test_pythons_operators_mean_what_numpys_do(name, random):
    x = normal(random, 3, 4)
    assert error(computed(ALIKE[name], x), ALIKE[name](x)) < 1e-5


@pytest.mark.parametrize("name", BY_POSITION)
def test_elements_can_be_computed_from_their_positions(name, random):
    (element, expected), x = BY_POSITION[name], normal(random, 3, 4)
    assert error(computed(lambda x: x.builder.map(x.shape, lambda i, j: element(x, i, j)), x), expected(x)) < 1e-5


def test_a_sum_can_be_spelled_out(random):
    def gram(x):
        return x.builder.reduce("add", (4, 4), x.shape[:1], lambda i, j, k: x[k, i] * x[k, j]) / x.shape[0]

    x = normal(random, 3, 4)
    assert error(computed(gram, x), x.T @ x / 3) < 1e-5

    def positives(x):
        counts = x.builder.reduce("add", (x.shape[0] // 2 + 1,), [np.int64(4)], lambda i, k: x[i, k] > 0)
        return x.builder.map((1, counts.shape[0]), lambda _, i: counts[i])

    assert computed(positives, x).tolist() == [(x[:2] > 0).sum(1).tolist()]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 2 else -x, "use ops.where"),
        (lambda x: x[0], "as many whole numbers"),
        (lambda x: x if x.shape[0] == 2 else -x, "use ops.where"),
        (lambda x: x.cast("uint8") < 300, "300 does not fit uint8"),
        (lambda x: x.builder.map([4], lambda i: x.builder.reduce("add", (), [2], lambda k: x[k, i])), "be nested"),
        (lambda x: x.builder.map([4], lambda i: (x * i)[0, 0]), "met a whole tensor"),
        (lambda x: W, "not arrays"),
    ],
)
def test_what_cannot_be_traced_is_refused(function, message):
    with pytest.raises(gpuconv.UsageError, match=message):
        computed(function, W.T)


@pytest.mark.parametrize("adapter", ["webgpu", "chromium"])
def test_an_operators_workgroup_memory_starts_as_zeros(adapter):
    body = "out[i] = a[i] + spare[i % 64]; spare[i % 64] = 5;"
    gpuconv.wgsl_operator("Same", each(body, header="var<workgroup> spare: array<f32, 64>;"))
    bundle, x = gpuconv.convert(custom("(float[640] x) => (float[640] y) { y = example.Same(x) }")), np.ones(640, "f")
    with gpuconv.Session(bundle, adapter=adapter) as session:
        assert np.array_equal(session.run({"x": x})["y"], x)


def test_a_typo_in_an_operators_wgsl_shows_its_line():
    gpuconv.wgsl_operator("Typo", each("out[i] = nothing * a[i];"))
    with pytest.raises(gpuconv.Error, match=r"line \d+ of the WGSL: .*nothing.*\n.*out\[i\] = nothing"):
        gpuconv.Session(gpuconv.convert(custom("(float[3] x) => (float[3] y) { y = example.Typo(x) }")))


def test_it_serves_the_other_formats_too(tmp_path, random):
    x = normal(random, 3, 7)
    lite = tflite.single("Snake", [tflite.Fed(x)], flexbuffers.Dumps({"alpha": 2.0}))
    graph = tfjs.single("Snake", [x], {"alpha": 2.0})
    for model in lite, graph:
        bundle = gpuconv.convert(model.save(tmp_path), targets=["wasm"])
        [y] = run(bundle, {tensor.name: x for tensor in bundle.manifest.inputs}).values()
        assert error(y, snake(x, 2)) < 1e-5


@pytest.mark.parametrize(("adapter", "precision"), [("webgpu", "fp32"), ("webgpu", "fp16"), ("chromium", "fp32")])
def test_a_wgsl_operator_ships_in_the_bundle(tmp_path, random, adapter, precision):
    onnx.save(BLENDS, tmp_path / "m.onnx")
    plugins._REGISTERED.clear()
    words = [
        "convert",
        str(tmp_path / "m.onnx"),
        "-o",
        str(tmp_path / "out"),
        "--dim",
        "N=1..40",
        "--precision",
        precision,
    ]
    assert main(words) == 2 and main([*words, "--plugin", str(PLUGIN)]) == 0
    plugins._REGISTERED.clear()
    with gpuconv.Session(gpuconv.load(tmp_path / "out"), adapter=adapter) as session:
        for rows in 40, 3:
            outputs = session.run({"x": (x := normal(random, rows, 5))})
            assert error(outputs["y"], blend(blend(x.clip(0), x, 0.25), x.clip(0), 0.75)) < 1e-6
            assert np.array_equal(outputs["same"], -x.T)


def test_a_wgsl_operator_can_choose_its_shape_and_threads(random):
    source = """struct Sizes { rows: u32, columns: u32 }
        @binding(7) @group(1) var<uniform> main: Sizes;
        @group(0) @binding(0) var<storage, read_write> y: array<i32>;
        @group(0) @binding(1) var<storage, read> x: array<i32>;
        @compute @workgroup_size(2, 1, 4) fn flip(@builtin(global_invocation_id) id: vec3u) {
            if (id.x < main.rows && id.z < main.columns) { y[id.z * main.rows + id.x] = x[id.x * main.columns + id.z]; }
        }"""
    gpuconv.wgsl_operator(
        "Flip",
        source,
        shape=lambda x: x[::-1],
        threads=lambda x: (x[0], 1, x[1]),
        params=lambda x: {"rows": x[0], "columns": x[1]},
    )
    model, x = custom("(int64[3, N] x) => (int64[N, 3] y) { y = example.Flip(x) }"), random.integers(-9, 9, (3, 6))
    y = run(gpuconv.convert(model, dims={"N": (1, 9)}), {"x": x})["y"]
    assert y.dtype == np.int64 and np.array_equal(y, x.T)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": ["wasm"]}, "only on webgpu"),
        ({"limits": {"max_binding_bytes": 256}}, "cannot be split"),
        ({"limits": {"max_workgroups": 3}, "dims": {"N": 400}}, "larger @workgroup_size"),
    ],
)
def test_wgsl_is_refused_where_it_cannot_run(options, message):
    with pytest.raises(gpuconv.Error, match=message):
        gpuconv.convert(BLENDS, **{"dims": {"N": 40}, **options})


def test_a_fault_in_a_plugin_names_its_line(tmp_path):
    path = tmp_path / "broken.py"
    path.write_text("import gpuconv\n@gpuconv.operator('Snake')\ndef snake(x):\n    return x * unknown\n")
    plugins._REGISTERED.clear()
    plugins.load(path)
    with pytest.raises(gpuconv.UsageError, match=r"broken\.py, line 4: NameError"):
        gpuconv.convert(custom("(float[3] x) => (float[3] y) { y = example.Snake(x) }"))
    path.write_text("def (")
    with pytest.raises(gpuconv.UsageError, match="SyntaxError"):
        plugins.load(path)
