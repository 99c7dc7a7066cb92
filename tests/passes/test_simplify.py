"""Each rewrite fires on the forms that exporters write, and keeps onnxruntime's result."""

import re

import numpy as np
import pytest

from gpuconv.importers import import_model
from gpuconv.ir import interpreter
from gpuconv.ir.nodes import Constant, Map
from gpuconv.options import Interface
from gpuconv.passes import simplify
from tests.graphs import error, normal, parse, reference

RANDOM = np.random.default_rng(0)
NUMBERS = {
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "root2": 2**0.5,
    "c": 0.7978845608,
    "cubic": 0.044715,
    "eps": 1e-5,
}
WEIGHTS = {name: np.float32(value) for name, value in NUMBERS.items()}
WEIGHTS |= {
    "w": normal(RANDOM, 4, 2, 3, 3),
    "m": normal(RANDOM, 8, 8),
    "g": normal(RANDOM, 8),
    "mask": normal(RANDOM, 6, 6),
}
WEIGHTS |= {name: np.abs(normal(RANDOM, 4)) + 0.5 for name in ("b", "scale", "shift", "mean", "var")}
LAST = "<axes = [-1]>"


def simplified(body):
    used = {name: data for name, data in WEIGHTS.items() if re.search(rf"\b{name}[,)]", body)}
    model = parse(f"(float[1, 2, 6, 8] x) => (float[?, ?, ?, ?] y) {{ {body} }}", opset=12, **used)
    graph, feed = simplify(import_model(model, Interface())), {"x": normal(RANDOM, 1, 2, 6, 8)}
    assert error(interpreter.run(graph, feed)["y"], reference(model, feed)["y"]) < 1e-5
    return graph


def kinds(graph):
    """The heavy nodes' kinds, and each Map's outermost operation."""
    found = (
        getattr(node.body, "name", None) if isinstance(node, Map) else node.kind
        for node in graph.nodes
        if node.operands
    )
    return list(filter(None, found))


SCORES = "t = Transpose <perm = [0, 1, 3, 2]> (x) s = MatMul(x, t) d = Div(s, three) a = Add(d, mask)"
MOMENTS = (
    f"u = ReduceMean {LAST} (x) d = Sub(x, u) s = Pow(d, two) v = ReduceMean {LAST} (s) e = Add(v, eps) r = Sqrt(e)"
)
CASES = {
    "gelu": ("a = Div(x, root2) e = Erf(a) p = Add(e, one) q = Mul(x, p) y = Mul(q, half)", ["gelu"]),
    "gelu, halved first": ("h = Mul(half, x) a = Div(x, root2) e = Erf(a) p = Add(one, e) y = Mul(p, h)", ["gelu"]),
    "not gelu": (
        "a = Div(x, two) e = Erf(a) p = Add(e, one) q = Mul(x, p) y = Mul(q, half)",
        ["div", "erf", "add", "mul", "mul"],
    ),
    "gelu by tanh": (
        "h = Mul(x, half) k = Pow(x, three) l = Mul(k, cubic) s = Add(x, l) u = Mul(s, c) t = Tanh(u) "
        "p = Add(t, one) y = Mul(h, p)",
        ["gelu_tanh"],
    ),
    "layer norm": (f"{MOMENTS} y = Div(d, r)", ["layer_norm"]),
    "layer norm as TensorFlow writes it": (
        f"{MOMENTS} i = Div(g, r) p = Mul(x, i) q = Mul(u, i) o = Sub(g, q) y = Add(p, o)",
        ["layer_norm"],
    ),
    "softmax": (
        f"u = ReduceMax {LAST} (x) d = Sub(x, u) e = Exp(d) s = ReduceSum {LAST} (e) y = Div(e, s)",
        ["softmax"],
    ),
    "softmax without its shift": (f"e = Exp(x) s = ReduceSum {LAST} (e) y = Div(e, s)", ["softmax"]),
    "attention": (f"{SCORES} p = Softmax <axis = 3> (a) y = MatMul(p, x)", ["attention"]),
    "batch norm": (
        "k = Conv(x, w, b) n = BatchNormalization(k, scale, shift, mean, var) y = Mul(n, two)",
        ["conv", "add"],
    ),
    "transposed operand": ("t = Transpose <perm = [0, 1, 3, 2]> (x) y = MatMul(t, x)", ["matmul"]),
    "common and dead": ("p = Exp(x) q = Exp(x) dead = Tanh(x) y = Add(p, q)", ["exp", "add"]),
    "constants": ("p = Exp(g) q = Mul(p, two) y = Add(x, q)", ["add"]),
}


@pytest.mark.parametrize("case", CASES)
def test_rewrite(case):
    body, expected = CASES[case]
    assert kinds(simplified(body)) == expected


def test_a_transpose_folds_into_constant_weights():
    [weights] = [node for node in simplified("t = Transpose(m) y = MatMul(x, t)").nodes if isinstance(node, Constant)]
    assert np.array_equal(weights.data, WEIGHTS["m"].T)


def test_a_fused_node_answers_for_its_sources():
    graph = simplified("[first] a = Div(x, root2) [second] e = Erf(a) p = Add(e, one) q = Mul(x, p) y = Mul(q, half)")
    assert graph.outputs["y"].sources == ("first", "second", "p", "q", "y")


def test_folding_never_makes_a_large_blob():
    text = "(float[1] x) => (float[?, ?] y) { outer = Mul(column, row) y = Add(outer, x) }"
    graph = simplify(import_model(parse(text, column=normal(RANDOM, 2000, 1), row=normal(RANDOM, 2000)), Interface()))
    assert sum(node.data.size for node in graph.nodes if isinstance(node, Constant)) == 4000
