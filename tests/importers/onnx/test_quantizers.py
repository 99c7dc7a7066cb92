"""What onnxruntime's quantisers and optimiser write, against onnxruntime, or numpy where its CPU has no kernel."""

import numpy as np
import onnx
import pytest
import scipy.special

import gpuconv
from gpuconv.target import TARGETS
from tests.graphs import error, normal, parse, reference, run
from tests.importers.onnx import models
from tests.importers.onnx.models import Node, assert_matches_onnxruntime, floats, load
from tests.importers.onnx.quantizers import MODES

RANDOM = np.random.default_rng(1)
FEED = {"x": normal(RANDOM, 1, 3, 8, 8), "ids": np.int32([[3, 1, 4, 15, 9, 2]]), "mask": np.int32([[1, 1, 1, 1, 0, 0]])}


def weights(**shapes):
    return {name: normal(RANDOM, *shape) / np.float32(4) for name, shape in shapes.items()}


PLAIN = parse(
    """(float[1, 3, 8, 8] x, int32[1, 6] ids, int32[1, 6] mask) => (float[6, 48] y, float[?, ?, ?, ?] z) {
        [conv] c = Conv(x, filters)  [leaky] l = LeakyRelu(c)  [pool] g = GlobalAveragePool(l)  [flat] f = Flatten(g)
        [embed] e = Gather(table, ids)  [add] a = Add(e, f)  [product] m = MatMul(a, w)  [gate] s = Sigmoid(m)
        [mul] p = Mul(m, s)  [seen] u = Unsqueeze(mask, last)  [flag] b = Cast <to = 9> (u)
        [pick] h = Where(b, p, m)  [rows] r = Reshape(h, shape)  [softmax] y = Softmax(r)
        [time] t = Transpose <perm = [1, 0, 2]> (a)
        [lstm] z = LSTM <hidden_size = 16, direction = "bidirectional"> (t, lw, lr, lb) }""",
    **weights(filters=(64, 3, 3, 3), table=(160, 64), w=(64, 48), lw=(2, 64, 64), lr=(2, 64, 16), lb=(2, 128)),
    last=[-1],
    shape=[6, 48],
)
FUSED = parse(
    """(float[1, 3, 8, 8] x, int32[1, 6] ids, int32[1, 6] mask) => (float[1, 6, 32] y) {
        [embed] e, ends = com.microsoft.EmbedLayerNormalization(ids, mask, words, places, parts, scale, shift, mask)
        [attend] y = com.microsoft.Attention <num_heads = 4> (e, w, b, ends) }""",
    **weights(words=(20, 32), places=(8, 32), parts=(2, 32), scale=(32,), shift=(32,), w=(32, 96), b=(96,)),
)
FUSED.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
# The operators that each case is there to cover.
WRITES = {
    (False, "dynamic int8"): {"DynamicQuantizeLSTM"},
    (False, "QOperator uint8"): {"QLinearSoftmax", "QLinearWhere", "QLinearAdd"},
    (False, "4 bits"): {"GatherBlockQuantized", "MatMulNBits"},
    (False, "NF4"): {"MatMulBnb4"},
    (True, "dynamic int8"): {"QAttention", "QEmbedLayerNormalization"},
    (True, "dynamic uint8 by channel"): {"QAttention"},
}


def quantized(folder, fused, mode):
    source, target = str(folder / "float.onnx"), str(folder / "quantized.onnx")
    onnx.save(FUSED if fused else PLAIN, source)
    MODES[mode](source, target, FEED)
    model = onnx.load(target)
    assert WRITES.get((fused, mode), set()) <= {node.op_type for node in model.graph.node}
    return model


@pytest.mark.parametrize(("fused", "mode"), dict.fromkeys([*((False, mode) for mode in MODES), *WRITES]))
def test_every_mode(tmp_path, fused, mode):
    model = quantized(tmp_path, fused, mode)
    assert_matches_onnxruntime(model, load(model), FEED)


@pytest.mark.parametrize("target", [t if t == "wasm" else pytest.param(t, marks=pytest.mark.sweep) for t in TARGETS])
@pytest.mark.parametrize(("fused", "mode"), WRITES)
def test_on_every_target(tmp_path, fused, mode, target):
    model = quantized(tmp_path, fused, mode)
    outputs = run(gpuconv.convert(model, targets=[target]), FEED)
    for name, expected in reference(model, FEED).items():
        assert error(outputs[name], expected) < 1e-4


@pytest.mark.parametrize("target", TARGETS)
def test_a_quantised_lstm_of_free_length_takes_only_the_steps_it_has(tmp_path, random, target):
    source, saved = str(tmp_path / "float.onnx"), str(tmp_path / "quantized.onnx")
    text = """(float[T, 1, 8] x) => (float[T, 2, 1, 16] y) {
        [lstm] y = LSTM <hidden_size = 16, direction = "bidirectional"> (x, w, r) }"""
    onnx.save(parse(text, w=normal(random, 2, 64, 8) / 4, r=normal(random, 2, 64, 16) / 4), source)
    MODES["dynamic int8"](source, saved, {})
    model = onnx.load(saved)
    assert [node.op_type for node in model.graph.node] == ["DynamicQuantizeLSTM"]
    bundle = gpuconv.convert(model, targets=[target], dims={"T": (1, 24)})
    assert len(bundle.plan().steps) < 60
    for length in 1, 5, 24:
        feed = {"x": normal(random, length, 1, 8)}
        assert error(run(bundle, feed)["y"], reference(model, feed)["y"]) < 1e-4


@pytest.mark.parametrize("target", TARGETS)
def test_the_codes_of_bitsandbytes_stay_packed(random, target):
    codes, peaks = random.integers(256, size=150 * 203 // 2, dtype=np.uint8), normal(random, -(-150 * 203 // 64))
    node = Node("com.microsoft.MatMulBnb4", 21, floats(3, 150), codes, peaks, K=150, N=203, block_size=64, quant_type=1)
    bundle, feed = gpuconv.convert(node.model, targets=[target]), node.draw()
    assert error(run(bundle, feed)["y0"], reference(node.model, feed)["y0"]) < 1e-5
    assert 8 * sum(pool.bytes for pool in bundle.plan().pools if pool.role == "weights") < 5 * 150 * 203


def test_an_output_of_four_bits_is_refused():
    with pytest.raises(gpuconv.UnsupportedError, match="has 4 bits"):
        load(Node("QuantizeLinear", 21, floats(3), 0.1, output_dtype=onnx.TensorProto.INT4).model)


def result(name, *inputs, **attributes):
    return models.run(Node(f"com.microsoft.{name}", 17, *inputs, **attributes).model, {})[0]


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norms(random, channels_last):
    x, skip, (scale, shift, bias) = normal(random, 2, 3, 5, 8), normal(random, 2, 8), normal(random, 3, 8)
    grouped = (x.astype(np.float64) + skip[:, None, None] + bias).reshape(2, 15, 4, 2)
    grouped = (grouped - grouped.mean((1, 3), keepdims=True)) / np.sqrt(grouped.var((1, 3), keepdims=True) + 1e-5)
    y = grouped.reshape(x.shape) * scale + shift
    order = (0, 1, 2, 3) if channels_last else (0, 3, 1, 2)
    settings = {"groups": 4, "activation": 1, "channels_last": channels_last}
    actual = result("SkipGroupNorm", x.transpose(order), scale, shift, skip, bias, **settings)
    assert error(actual, (y * scipy.special.expit(y)).transpose(order)) < 1e-5


def test_fusions_that_only_gpus_have(random):
    x, w, b = normal(random, 1, 5, 4, 3), normal(random, 6, 2, 2, 3), normal(random, 6)
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 2), (1, 2))
    assert error(result("NhwcConv", x, w, b), np.einsum("nhwcij,fijc->nhwf", windows, w) + b) < 1e-5
    y = x @ w[:, 0, 0].T + b
    gelu = y * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))) / 2
    assert error(result("GemmFastGelu", x, w[:, 0, 0].T, b), gelu) < 1e-5
    assert error(result("BiasAdd", y[0], b, gelu[0]), y[0] + b + gelu[0]) < 1e-5


@pytest.mark.parametrize(
    ("both_ways", "buckets"),
    [
        (1, {-300: 15, -64: 14, -16: 10, -15: 9, -8: 8, -7: 7, 0: 0, 1: 17, 32: 28, 128: 31}),
        (0, {-300: 31, -64: 26, -16: 16, -15: 15, 0: 0, 5: 0}),
    ],
)
def test_relative_positions_fall_in_the_buckets_of_t5(both_ways, buckets):
    """The buckets are those of transformers' T5, by how far the key lies after the query."""
    by_head = np.arange(64, dtype=np.float32).reshape(32, 2)
    y = result("RelativePositionBias", by_head, 430, 430, max_distance=128, is_bidirectional=both_ways)
    assert {gap: y[0, 1, 300, 300 + gap] - 32 for gap in buckets} == buckets
