"""Recognises GELU, in its exact form and its tanh form, however the factors are ordered."""

import math

import numpy as np
from numpy.polynomial import Polynomial

from gpuconv.ir import ops
from gpuconv.ir.dtypes import is_float
from gpuconv.ir.expr import Const, Expr, Op
from gpuconv.ir.graph import Uses
from gpuconv.ir.nodes import Map, Node, Operand
from gpuconv.passes.matching import Matcher

_ROOT = math.sqrt(2 / math.pi)
# The function that is added to 1, its argument as a polynomial in x, and what the whole then is.
_FORMS = {"erf": ([0, math.sqrt(0.5)], ops.gelu), "tanh": ([0, _ROOT, 0, _ROOT * 0.044715], ops.gelu_tanh)}
_TOLERANCE = 2e-6  # exporters round the constants to float32, or to a few digits more
_MAX_DEPTH = 6


def recognise_gelu(node: Node, uses: Uses) -> Node | None:
    """
    before:  x ─ ÷ √2 ─ erf ─ + 1 ─ × x ─ × 0.5
    after:   x ─ gelu
    """
    if not isinstance(node, Map) or not isinstance(node.body, Op) or not is_float(node.dtype):
        return None
    matcher = Matcher(uses)
    scale, factors = _factors(node.body, matcher, _MAX_DEPTH)
    if scale != 0.5 or len(factors) != 2:
        return None
    for x, gate in factors, factors[::-1]:
        if not (
            isinstance(gate, Op) and gate.name == "add" and isinstance(one := gate.args[1], Const) and one.value == 1
        ):
            continue
        curve = matcher.open(gate.args[0])
        if isinstance(curve, Op) and curve.name in _FORMS:
            wanted, function = _FORMS[curve.name]
            found = _polynomial(curve.args[0], x, matcher, _MAX_DEPTH)
            if found is not None and np.abs((found - Polynomial(wanted)).coef).max() < _TOLERANCE:
                return Map.of(Operand(node.shape, function(x)), matcher.sources(node))
    return None


def _factors(x: Expr, matcher: Matcher, budget: int) -> tuple[float, list[Expr]]:
    x = matcher.open(x)
    if isinstance(x, Const):
        return x.value, []
    if budget and isinstance(x, Op) and x.name == "mul":
        (a, left), (b, right) = (_factors(arg, matcher, budget - 1) for arg in x.args)
        return a * b, left + right
    if budget and isinstance(x, Op) and x.name == "div" and isinstance(x.args[1], Const) and x.args[1].value:
        scale, factors = _factors(x.args[0], matcher, budget - 1)
        return scale / x.args[1].value, factors
    return 1.0, [x]


def _polynomial(y: Expr, x: Expr, matcher: Matcher, budget: int) -> Polynomial | None:
    y = matcher.open(y)
    if y is x or isinstance(y, Const):
        return Polynomial([0, 1] if y is x else [y.value])  # type: ignore[attr-defined]
    if not budget or not isinstance(y, Op) or y.name not in ("add", "mul", "div"):
        return None
    a, b = (_polynomial(arg, x, matcher, budget - 1) for arg in y.args)
    if a is None or b is None or (y.name == "div" and (b.degree() or not b.coef[0])):
        return None
    return a + b if y.name == "add" else a * b if y.name == "mul" else a / b.coef[0]
