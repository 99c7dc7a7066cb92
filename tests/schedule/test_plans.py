"""A plan can be right and still be poor. These pin its dispatches, its scratch memory and its algorithms."""

from collections import Counter

import numpy as np
import pytest

import gpuconv
from gpuconv.target import GPU_CLASSES
from tests import corpus
from tests.graphs import error, normal, parse, reference, run


def kinds(bundle, gpu, features=()):
    narrowed = bundle.narrowed(gpu=gpu, features=features)
    return Counter(narrowed.manifest.kernels[step.kernel].kind for step in narrowed.plan().steps), narrowed.plan()


@pytest.fixture(scope="module")
def minilm():
    return gpuconv.convert(corpus.model_path("minilm"), dims={"batch_size": 8, "sequence_length": 128})


@pytest.mark.parametrize("gpu", GPU_CLASSES)
def test_an_encoder_layer_is_four_products_two_norms_and_one_attention(minilm, gpu):
    counts, plan = kinds(minilm, gpu)
    assert (counts["matmul"], counts["layer_norm"], counts["attention"]) == (6 * 4, 6 * 2 + 1, 6)
    assert counts.total() <= 6 * 8 + 3
    assert plan.memory.planned_bytes <= 1.3 * plan.memory.lower_bound_bytes <= 20 << 20  # so no scores are stored


@pytest.mark.parametrize("gpu", GPU_CLASSES)
def test_an_inverted_residual_is_three_dispatches(gpu, random):
    text = """(float[1, 16, 56, 56] x) => (float[1, 16, 56, 56] y) {
        a = Conv(x, up, bias) b = Relu(a) c = Conv <group = 64, pads = [1, 1, 1, 1]> (b, each) d = HardSwish(c)
        e = Conv(d, down) y = Add(e, x)
    }"""
    shapes = {"up": (64, 16, 1, 1), "bias": (64,), "each": (64, 1, 3, 3), "down": (16, 64, 1, 1)}
    counts, _ = kinds(gpuconv.convert(parse(text, **{k: normal(random, *s) for k, s in shapes.items()}), gpu=gpu), gpu)
    assert (counts["matmul"], counts["window"]) == (2, 1) and counts.total() <= 4  # and perhaps a transposed input


@pytest.mark.parametrize(("head", "keys"), [(128, 2048), (256, 512), (64, 32768), (20, 300)])
def test_attention_stores_no_scores(head, keys):
    tensors = ", ".join(f"float[1, 2, {keys}, {head}] {name}" for name in "qkv")
    model = parse(f"({tensors}) => (float[1, 2, ?, ?] y) {{ y = Attention <is_causal = 1> (q, k, v) }}", opset=23)
    bundle = gpuconv.convert(model)
    for gpu in GPU_CLASSES:
        counts, plan = kinds(bundle, gpu)
        assert counts["attention"] >= 1 and not counts["matmul"] and plan.memory.planned_bytes < keys * keys


def test_only_attention_may_pass_the_cap_on_elements():
    inputs = "float[4, 32768, 8] q, float[4, 8, 32768] k, float[4, 32768, 8] v"
    text = f"({inputs}) => (float[4, ?, ?] y) {{{{ s = MatMul(q, k) p = {{}}(s) y = MatMul(p, v) }}}}"
    assert kinds(gpuconv.convert(parse(text.format("Softmax"))), "integrated")[0].keys() == {"attention"}
    for operator, target in ("Tanh", "webgpu"), ("Softmax", "webgl"):
        with pytest.raises(gpuconv.Error, match="has more than 2,147,483,647 elements"):
            gpuconv.convert(parse(text.format(operator)), targets=[target])


def test_a_short_product_is_not_cut_into_idle_slices(random):
    bundle = gpuconv.convert(parse("(float[3, 6] x) => (float[3, 5] y) { y = MatMul(x, w) }", w=normal(random, 6, 5)))
    views = map(bundle.view, bundle.manifest.all_variants)
    headers = [view.source(kernel).partition("\n")[0] for view in views for kernel in view.manifest.kernels]
    assert headers and not [line for line in headers if "slices" in line and "K in 2 slices" not in line]


def test_rows_that_nothing_reads_are_not_computed(random):
    text = """(float[N, 32] x) => (float[1, 48] y) <int64[1] from = {-1}, int64[1] to = {1000}, int64[1] axis = {0}> {
        a = MatMul(x, w) b = Tanh(a) c = MatMul(b, v) y = Slice(c, from, to, axis)
    }"""
    model, feed = parse(text, w=normal(random, 32, 64), v=normal(random, 64, 48)), {"x": normal(random, 200, 32)}
    bundle = gpuconv.convert(model, dims={"N": 200})
    assert sum(step.flops for step in bundle.plan().steps) < 4 * (32 * 64 + 64 * 48)
    assert error(run(bundle, feed)["y"], reference(model, feed)["y"].astype(np.float64)) < 1e-5
