"""Quantised weights stay packed on the device, and `--weights` makes them from floats."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import gpuconv
from gpuconv.target import TARGETS
from tests.graphs import error, normal, parse, reference, run

K, N = 150, 203  # neither fills its last block, word, vector or panel
TIGHT = {"max_binding_bytes": 120_000, "max_texture_size": 100}
RANDOM = np.random.default_rng(0)


def codes(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.1, shape).astype(np.float32)


def blocked():
    text = f"""(float[3, {K}] x) => (float[3, {N}] y) {{
        y = com.microsoft.MatMulNBits <K = {K}, N = {N}, bits = 4, block_size = 32> (x, w, s, z) }}"""
    model = parse(text, w=codes(np.uint8, N, 5, 16), s=scales(N * 5), z=codes(np.uint8, N * 3))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


# Each with its input's shape, and the most bits that it may take for each of its K × N weights.
FILES = {
    "QDQ product": (
        parse(
            f"""(float[7, {K}] x) => (float[7, {N}] y) {{
                v = DequantizeLinear <axis = 0> (w, s, z)  y = Gemm <transB = 1> (x, v) }}""",
            w=codes(np.int8, N, K),
            s=scales(N),
            z=codes(np.int8, N),
        ),
        (7, K),
        10,
    ),
    "QDQ convolution": (
        parse(
            f"""(float[1, 6, 9, 9] x) => (float[1, {N}, 9, 9] y) {{
                v = DequantizeLinear(w, s, z)  y = Conv <pads = [2, 2, 2, 2]> (x, v) }}""",
            w=codes(np.uint8, N, 6, 5, 5),
            s=np.float32(0.02),
            z=np.uint8(131),
        ),
        (1, 6, 9, 9),
        9,
    ),
    "dynamic int8": (
        parse(
            f"""(float[5, {K}] x) => (int32[5, {N}] y) {{
                q, s, z = DynamicQuantizeLinear(x)  y = MatMulInteger(q, w, z) }}""",
            w=codes(np.int8, K, N) // 2,  # onnxruntime's AVX2 kernel saturates beyond this
        ),
        (5, K),
        9,
    ),
    "a quantised table": (
        parse(
            f"""(float[4, {K}] x) => (float[4, {N}] y) {{
                i = ArgMax <axis = 1, keepdims = 0> (x)  q = Gather(w, i)  y = DequantizeLinear(q, s) }}""",
            w=codes(np.int8, K, N),
            s=np.float32(0.5),
        ),
        (4, K),
        9,
    ),
    "blocked int4": (blocked(), (3, K), 7),
}


def weight_bits(bundle):
    return 8 * sum(pool.bytes for pool in bundle.plan().pools if pool.role == "weights")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", FILES)
def test_a_quantised_file_keeps_its_size(name, target, random):
    model, shape, bits = FILES[name]
    bundle, feed = gpuconv.convert(model, targets=[target]), {"x": normal(random, *shape)}
    assert error(run(bundle, feed)["y"], reference(model, feed)["y"]) < 1e-5
    assert weight_bits(bundle) <= bits * K * N


@pytest.mark.parametrize("target", ["webgpu", "webgl"])
def test_packed_weights_can_be_split(target, random):
    model, shape, _ = FILES["blocked int4"]
    bundle = gpuconv.convert(model, targets=[target], limits={"max_binding_bytes": 8000, "max_texture_size": 24})
    feed = {"x": normal(random, *shape)}
    assert error(run(bundle, feed)["y"], reference(model, feed)["y"]) < 1e-5


FLOAT = parse(
    f"(int64[9] i) => (float[9, {N}] y) {{ [embed] x = Gather(table, i)  [product] y = MatMul(x, w) }}",
    table=normal(RANDOM, 1100, K),
    w=normal(RANDOM, K, N),
)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("weights", "bits", "noise"), [("int8", 9, 0.011), ("int4", 6, 0.125)])
def test_weights_compresses_a_float_model(target, weights, bits, noise):
    """Rounding normal weights to steps of their peak over 2^(bits − 1), in both tensors, gives about this noise."""
    bundle, feed = gpuconv.convert(FLOAT, targets=[target], weights=weights), {"i": np.arange(9) * 131}
    actual, expected = run(bundle, feed)["y"], reference(FLOAT, feed)["y"]
    assert np.linalg.norm(actual - expected) < noise * np.linalg.norm(expected)
    assert weight_bits(bundle) <= bits * K * (N + 1100)


def test_nodes_can_be_exempt_from_weights():
    bundle, feed = gpuconv.convert(FLOAT, weights="int4", keep_fp32=["embed", "product"]), {"i": np.arange(9)}
    assert error(run(bundle, feed)["y"], reference(FLOAT, feed)["y"]) < 1e-5


@pytest.mark.parametrize("target", TARGETS)
def test_bfloat16_is_rounded_by_casts_and_kept_at_the_interface(target, random):
    model = parse(
        """(float[N] x, bfloat16[N] b) => (float[N] rounded, bfloat16[N] y) {
            short = Cast <to = 16> (x)
            rounded = Cast <to = 1> (short)
            y = Mul(b, w)
        }""",
        w=np.array([-2], ml_dtypes.bfloat16),
    )
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -np.inf, np.nan, *normal(random, 30) * 1e20])
    b = normal(random, len(x)).astype(ml_dtypes.bfloat16)
    outputs = run(gpuconv.convert(model, targets=[target], dims={"N": len(x)}), {"x": x, "b": b})
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(outputs["rounded"], x.astype(b.dtype).astype(np.float32))
    assert outputs["y"].dtype == b.dtype and np.array_equal(outputs["y"], -(b + b))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("options", "bits", "most"), [({}, 33, 1e-5), ({"weights": "int8"}, 10, 0.03), ({"limits": TIGHT}, 33, 1e-5)]
)
def test_a_tied_table_is_stored_once(target, options, bits, most, random):
    table = normal(random, 1100, 70)
    model = parse(
        "(int64[5] i) => (float[5, 1100] y) { x = Gather(table, i)  y = MatMul(x, w) }", table=table, w=table.T
    )
    bundle, feed = gpuconv.convert(model, targets=[target], **options), {"i": np.array([0, 1099, 7, 550, 549])}
    assert error(run(bundle, feed)["y"], reference(model, feed)["y"]) < most
    assert weight_bits(bundle) <= 1.03 * bits * table.size
