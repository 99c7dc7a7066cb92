"""Variants that use optional features agree with numpy, and are chosen only where they are allowed."""

import dataclasses

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import gpuconv
from gpuconv.bundle import Bundle
from gpuconv.gpus import GPUS
from gpuconv.nn import linear, reduction
from gpuconv.runtime import session as sessions
from gpuconv.schedule.tiling import choose
from gpuconv.schedule.tiling.tiles import DotTile
from gpuconv.target import DOTS, FEATURES, HALF, MATRIX, SUBGROUPS
from tests import matrix_units
from tests.graphs import assert_matches_interpreter, bundle_of, error, loadable, normal, parse, reference, trace
from tests.targets.kernel_cases import CASES, N, conv, dense, weights, window


def run(bundle, feed, features, mark):
    """With kernels that show the mark."""
    with gpuconv.Session(loadable(bundle), features=features) as session:
        result = session.run(feed)
        view = bundle.view(session.variant)
    assert mark in "".join(map(view.source, view.manifest.kernels))
    return next(iter(result.values()))


@pytest.mark.parametrize("name", ["softmax", "layer norm", "long softmax", "one row", "maximum"])
def test_reductions_with_subgroups_and_without(name):
    graph, bundle = CASES[name].build("webgpu")
    feed = CASES[name].feed(37)
    assert_matches_interpreter(bundle.narrowed(features=()), graph, feed, tolerance=CASES[name].tolerance)
    assert error(run(bundle, feed, [SUBGROUPS], "subgroupShuffleXor"), run(bundle, feed, [], "")) < 1e-5


def test_float16_arithmetic_is_only_for_those_who_ask(random):
    graph, feed = trace(lambda x: dense(*normalised(x)), normal(random, 70, 600))
    exact = run(bundle_of(graph), feed, [], "")
    assert (
        1e-4
        < error(run(bundle_of(graph, arithmetic="fp16", gpu="integrated"), feed, [HALF], "vec4<f16>"), exact)
        < 3e-3
    )
    assert not any(
        HALF in v.requires.features for v in bundle_of(graph, precision="fp16", gpu="mobile").manifest.variants
    )


def n_bits(random, bits, zeros, level, depth=192, columns=44):
    blocks = depth // 32
    arrays = {
        "codes": random.integers(256, size=(columns, blocks, 4 * bits), dtype=np.uint8),
        "scales": random.uniform(0.5, 1.5, columns * blocks).astype(np.float32),
        **({"zeros": random.integers(256, size=(columns, blocks * bits // 8), dtype=np.uint8)} if zeros else {}),
    }
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": 32, "accuracy_level": level}
    node = helper.make_node("MatMulNBits", ["x", *arrays], ["y"], domain="com.microsoft", **attributes)
    ends = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [37, n]) for name, n in (("x", depth), ("y", columns))
    )
    graph = helper.make_graph(
        [node], "product", *([end] for end in ends), [*map(numpy_helper.from_array, arrays.values(), arrays)]
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)], ir_version=10
    )


ROOMY = dataclasses.replace(GPUS["discrete"], fitted=False)  # the fitted one leaves small products in float32


def test_a_large_gpu_rounds_only_what_is_worth_a_dispatch():
    def variants(rows):
        model = parse(f"(float[{rows}, 512] x) => (float[?, 512] y) {{ y = MatMul(x, w) }}", w=np.eye(512, dtype="f"))
        return [
            v.requires.features for v in gpuconv.convert(model, arithmetic="int8", gpu="discrete").manifest.variants
        ]

    assert (variants(64), variants(4096)) == ([], [[DOTS]])


@pytest.mark.parametrize("gpu", ["mobile", ROOMY], ids=["mobile", "roomy"])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_activations_are_rounded_where_the_model_allows_it(bits, zeros, gpu, random):
    strict, lenient = (n_bits(np.random.default_rng(1), bits, zeros, level) for level in (0, 4))
    x = normal(random, 37, 6, 32) * random.uniform(0.01, 100, (37, 6, 1)).astype(np.float32)
    steps = np.abs(x).max(-1, keepdims=True) / np.float32(127)
    x = (np.rint(x / steps) + random.uniform(-0.4, 0.4, x.shape) * (np.abs(x) < 126 * steps)).astype(np.float32) * steps
    expected = reference(strict, {"x": (np.rint(x / steps) * steps).reshape(37, -1)})["y"]
    assert (
        error(run(gpuconv.convert(lenient, gpu=gpu), {"x": x.reshape(37, -1)}, [DOTS], "dot4I8Packed"), expected) < 1e-5
    )
    assert not gpuconv.convert(strict, gpu=gpu).manifest.variants


@pytest.mark.parametrize("shape", [(16, 8, 6, 8), (16, 16, 6, 4), (16, 8, 4, 12)])
def test_dot_products_in_tiles_that_are_no_power_of_two(shape, random, monkeypatch):
    feed = {"x": normal(random, 37, 192)}
    model = n_bits(random, 4, True, 4, columns=200)
    expected = run(gpuconv.convert(model, gpu="mobile"), feed, [DOTS], "dot4I8Packed")
    monkeypatch.setattr(choose, "dot_tiles", lambda *_: [DotTile(*shape, rounded=True)])
    assert (
        error(run(gpuconv.convert(model, gpu=ROOMY), feed, [DOTS], f"{shape[2]}x{shape[3]} a thread"), expected) < 1e-6
    )


@pytest.mark.parametrize("bits", [4, 8])
def test_a_deep_rounded_product_with_few_tiles_splits_k(bits, random, monkeypatch):
    model, feed = n_bits(random, bits, True, 4, depth=3072, columns=64), {"x": normal(random, 37, 3072)}
    split = run(gpuconv.convert(model, gpu=ROOMY), feed, [DOTS], "[8, 37, 64], K = 384; tile")
    monkeypatch.setattr(choose, "dot_parts", lambda *_: 1)
    assert error(split, run(gpuconv.convert(model, gpu=ROOMY), feed, [DOTS], "K = 3072")) < 1e-5


def test_int8_arithmetic_quantises_a_float_model(random):
    graph, feed = trace(dense, normal(random, 70, 256))
    rounded = run(bundle_of(graph, arithmetic="int8", gpu="integrated"), feed, [DOTS], "dot4I8Packed")
    assert error(rounded, run(bundle_of(graph), feed, [], "")) < 2e-2


QUANTISED = {
    "QDQ": """(float[1, 16, 9, 9] x) => (float[1, 72, 9, 9] y) {
        earlier = Conv(x, identity)
        codes = QuantizeLinear(earlier, scale, zero)
        image = DequantizeLinear(codes, scale, zero)
        filters = DequantizeLinear <axis = 0> (w, scales)
        y = Conv <pads = [1, 1, 1, 1]> (image, filters)
    }""",
    "ConvInteger": """(float[1, 16, 9, 9] x) => (int32[1, 72, 9, 9] y) {
        earlier = Conv(x, identity)
        codes = QuantizeLinear(earlier, scale, zero)
        y = ConvInteger <pads = [1, 1, 1, 1]> (codes, unsigned, zero, zero)
    }""",
    "dynamic": """(float[36, 36] x) => (float[36, 288] y) {
        codes, step, offset = DynamicQuantizeLinear(x)
        matrix = Reshape(unsigned, wide)
        sums = MatMulInteger(codes, matrix, offset, zero)
        real = Cast <to = 1> (sums)
        y = Mul(real, step)
    }""",
}


@pytest.mark.parametrize("name", QUANTISED)
def test_a_quantised_model_keeps_bytes_and_multiplies_them_exactly(name, random):
    w = random.integers(-127, 128, (72, 16, 3, 3), np.int8)
    constants = {
        "scale": np.float32(0.03),
        "zero": np.uint8(101),
        "scales": random.uniform(1, 2, 72).astype(np.float32),
    }
    constants["identity"] = np.eye(16, dtype=np.float32)[..., None, None]
    model = parse(
        QUANTISED[name],
        w=w,
        unsigned=w.view(np.uint8),
        wide=np.int64([36, 288]),
        **constants,
    )
    feed, bundle = (
        {"x": normal(random, *(36, 36) if name == "dynamic" else (1, 16, 9, 9))},
        gpuconv.convert(model, gpu="integrated"),
    )
    for features, mark in ([], "spread("), ([DOTS], "dot4U8Packed"):
        assert error(run(bundle, feed, features, mark), reference(model, feed)["y"]) <= (
            0 if name == "ConvInteger" else 1e-6
        )


@pytest.fixture
def with_matrix_units(monkeypatch):
    source = Bundle.source
    monkeypatch.setattr(Bundle, "source", lambda bundle, kernel: matrix_units.emulate(source(bundle, kernel)))
    monkeypatch.setattr(sessions, "allowed_features", lambda _, wanted: frozenset(wanted))
    monkeypatch.setattr("gpuconv.schedule.features._MATRIX_WORKGROUP_BYTES", 32 << 10)  # what the adapter has


def normalised(*tensors):
    return [reduction.standardize(x, [-1], 1e-5) * 0.5 + 0.1 for x in tensors]


@pytest.mark.parametrize(
    ("function", "shapes", "options"),
    [
        (lambda x: linear.matmul(*normalised(x), weights(x, 100, 70)), [(N, 100)], {}),
        (lambda x: linear.matmul(*normalised(x), weights(x, 96, 72)), [(70, 96)], {"weights": "int4"}),
        (lambda x: conv(3, 1, 40)(*normalised(x)), [(1, 7, 6, 12)], {}),
        (lambda *x: window(*normalised(*x)), [(2, N, 24), (2, 330, 24), (2, 330, 72)], {}),
    ],
    ids=["product", "packed", "convolution", "attention"],
)
@pytest.mark.usefixtures("with_matrix_units")
def test_matrix_units(function, shapes, options, random):
    graph, feed = trace(
        function, *(normal(random, *[70 if n is N else n for n in shape]) for shape in shapes), shapes=shapes
    )
    bundle = bundle_of(graph, precision="fp16", gpu="discrete", **options)
    assert error(run(bundle, feed, FEATURES, "matrix units"), run(bundle, feed, [], "")) < 2e-3
    assert not any(MATRIX in v.requires.features for v in bundle_of(graph, gpu="discrete", **options).manifest.variants)


@pytest.mark.parametrize("size", [1e-12, 1e12])
@pytest.mark.usefixtures("with_matrix_units")
def test_matrix_units_keep_activations_of_any_size(size, random, monkeypatch):
    monkeypatch.setattr("gpuconv.schedule.features._WORTH_SCALING_US", 0)
    graph, feed = trace(lambda x: linear.matmul(x, weights(x, 64, 72)), normal(random, 40, 64) * np.float32(size))
    bundle = bundle_of(graph, precision="fp16", gpu="discrete")
    assert error(run(bundle, feed, FEATURES, "matrix units"), run(bundle, feed, [], "")) < 1e-3
