"""What a value from data provably stays within, such as a count of true elements or a clipped number."""

import math
from itertools import product

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL, extremes, is_integer
from gpuconv.ir.expr import Check, Choose, Const, Expr, IndexValue, Load, Op
from gpuconv.ir.nodes import Constant, Map, Node, Reduce

Span = tuple[float, float]

_ANY: Span = -math.inf, math.inf
_DEPTH = 48  # past this, a value may be anything


def span(value: Expr) -> Span:
    """The least and the greatest that it can be. Either may be infinite."""
    done: dict[Expr, Span] = {}

    def of_node(node: Node, depth: int) -> Span:
        if isinstance(node, Constant):
            return (node.data.min().item(), node.data.max().item()) if node.data.size else _ANY
        if isinstance(node, Map):
            return visit(node.operands[0].body, depth)
        if not isinstance(node, Reduce):
            return _ANY
        each, count = visit(node.operands[0].body, depth), ix.product(node.extents)
        if node.op == "add":
            return _combine("mul", [each, (ix.low(count), ix.high(count))])
        return each if node.op in ("min", "max") and ix.low(count) > 0 else _ANY

    def of_part(x: Expr, depth: int) -> Span:
        if isinstance(x, Const):
            return x.value, x.value
        if x.dtype == BOOL:
            return 0, 1
        if isinstance(x, IndexValue):
            return ix.low(x.index), ix.high(x.index)
        if not depth:
            return _ANY
        if isinstance(x, Load):
            return of_node(x.node, depth - 1)
        name = "select" if isinstance(x, Choose | Check) else x.name if isinstance(x, Op) else ""
        return _combine(name, [visit(arg, depth - 1) for arg in x.args[name == "select" :]])

    def visit(x: Expr, depth: int) -> Span:
        if x not in done:
            low, high = of_part(x, depth)
            least, most = extremes(x.dtype)
            if is_integer(x.dtype) and not isinstance(x, Const):
                # What overflows wraps round, but a sum of 64-bit integers is taken not to.
                wraps = x.dtype.str[1:] != "i8" and not least <= low <= high <= most
                low, high = _ANY if wraps else _combine("round", [(low, high)])
            done[x] = (low, high) if low <= high else _ANY  # which is false for NaN
        return done[x]

    return visit(value, _DEPTH)


def _combine(name: str, spans: list[Span]) -> Span:
    lows, highs = [low for low, _ in spans], [high for _, high in spans]
    if name in ("select", "cast"):
        return min(lows), max(highs)
    if name in ("min", "max"):
        return (min(lows), min(highs)) if name == "min" else (max(lows), max(highs))
    if name in ("add", "sub"):
        return (sum(lows), sum(highs)) if name == "add" else (lows[0] - highs[1], highs[0] - lows[1])
    if name == "mul":
        corners = [a * b if a and b else 0 for a, b in product(*spans)]
        return min(corners), max(corners)
    if name in ("floor", "ceil", "trunc", "round"):
        low, high = spans[0]
        return math.floor(low) if math.isfinite(low) else low, math.ceil(high) if math.isfinite(high) else high
    if name == "abs":
        return 0, max(-lows[0], highs[0])
    if name in ("div", "rem") and lows[1] >= 1:  # neither moves a value away from zero
        reach = highs[1] if name == "rem" else math.inf
        return max(min(lows[0], 0), -reach), min(max(highs[0], 0), reach)
    return _ANY
