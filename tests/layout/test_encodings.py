"""What `--precision fp16` stores in 16 bits, and what would not survive that."""

import numpy as np
import pytest

import gpuconv
from tests.graphs import error, normal, parse, reference, run


def in_halves(model, feed):
    """The error, and whether any activation is stored in float16."""
    bundle = gpuconv.convert(model, precision="fp16", gpu="integrated")
    return error(run(bundle, feed)["y"], reference(model, feed)["y"]), any(
        "halve(v" in bundle.source(k).partition("@compute")[2] for k in bundle.manifest.kernels
    )


@pytest.mark.parametrize("last", ["y = Sin(a)", "b = Add(a, a) y = Cos(b)", "b = Floor(a) y = Sub(a, b)"])
def test_a_large_value_keeps_the_digits_that_a_later_operator_magnifies(last):
    body = f"m = MatMul(x, w) a = Add(m, c) {last} z = Neg(a)"
    text = f"(float[256, 1] x) => (float[256, 64] y, float[256, 64] z) {{ {body} }}"
    model = parse(text, w=np.ones((1, 64), np.float32), c=np.full(64, 0.25, np.float32))
    assert in_halves(model, {"x": np.arange(3000, 3256, dtype=np.float32)[:, None]})[0] < 1e-3


def test_tiny_activations_are_not_flushed_to_zero(random):
    text = "(float[64, 64] x) => (float[64, 64] y) { a = MatMul(x, w) b = Relu(a) y = MatMul(b, v) }"
    model = parse(text, w=normal(random, 64, 64), v=normal(random, 64, 64))
    assert in_halves(model, {"x": normal(random, 64, 64) * 1e-9})[0] < 2e-3


@pytest.mark.parametrize("cast", ["b = Relu(a)", "h = Cast <to = 10> (a) b = Cast <to = 1> (h)"])
def test_activations_of_an_ordinary_size_are_halved(cast, random):
    text = f"(float[64, 64] x) => (float[64, 64] y) {{ m = MatMul(x, w) a = Add(m, c) {cast} y = MatMul(b, w) }}"
    model = parse(text, w=normal(random, 64, 64), c=normal(random, 64))
    mismatch, halved = in_halves(model, {"x": normal(random, 64, 64)})
    assert halved and mismatch < 2e-3
