"""Bounds on integers that come from data. Quantised activations are stored as int32, but hold far less."""

import math

from gpuconv.ir.dtypes import BOOL, INT32, extremes, is_float, is_integer
from gpuconv.ir.expr import Check, Choose, Const, Expr, Load, Op
from gpuconv.ir.nodes import Input, Map, Node, Reduce, Weights

Range = tuple[float, float]
_ANY = -math.inf, math.inf
_MOST_DEPTH = 100  # of parts and nodes, beyond which nothing is known


class Ranges:
    """The least and the greatest value of an expression. Besides those, a float may be NaN."""

    def __init__(self) -> None:
        self._known: dict[Expr | Node, Range] = {}

    def of(self, x: Expr | Node, depth: int = 0) -> Range:
        if x not in self._known:
            if depth > _MOST_DEPTH:
                low, high = _ANY
            else:
                low, high = self._of_node(x, depth + 1) if isinstance(x, Node) else self._of_part(x, depth + 1)
            least, most = (0, 1) if x.dtype == BOOL else _ANY if is_float(x.dtype) else map(int, extremes(x.dtype))
            self._known[x] = (low, high) if least <= low <= high <= most else (least, most)  # integers wrap
        return self._known[x]

    def _of_node(self, node: Node, depth: int) -> Range:
        if isinstance(node, Weights) and node.dtype == INT32 and (data := node.values()).size:
            return int(data.min()), int(data.max())
        if isinstance(node, Input) and node.declared is not None and is_integer(node.declared):
            return extremes(node.declared)
        picks = (
            isinstance(node, Reduce)
            and node.op in ("min", "max")
            and all(isinstance(n, int) and n for n in node.extents)
        )
        return self.of(node.operands[0].body, depth) if isinstance(node, Map) or picks else _ANY

    def _of_part(self, x: Expr, depth: int) -> Range:
        if isinstance(x, Const):
            return x.value, x.value
        if isinstance(x, Load):
            return self.of(x.node, depth)
        name = x.name if isinstance(x, Op) else "select" if isinstance(x, Choose | Check) else ""
        if name == "select":
            lows, highs = zip(*(self.of(arg, depth) for arg in x.args[1:]))
            return min(lows), max(highs)
        if name in ("min", "max"):
            lows, highs = zip(*(self.of(arg, depth) for arg in x.args))
            return (min(lows), min(highs)) if name == "min" else (max(lows), max(highs))
        if name not in ("cast", "bitcast", "add", "sub", "and", "shr") or is_float(x.dtype):
            return _ANY
        (low, high), (least, most) = self.of(x.args[0], depth), self.of(x.args[-1], depth)
        if is_float(x.args[0].dtype):  # NaN becomes 0, and the rest is cut toward that
            return (min(low, 0), max(high, 0)) if name == "cast" and x.dtype != BOOL else _ANY
        if name in ("cast", "bitcast"):
            return low, high
        if name == "and":
            return (0, most) if least >= 0 else _ANY
        if name == "shr":
            return (int(low) >> int(least), int(high) >> int(least)) if 0 <= least == most < 32 else _ANY
        return (low + least, high + most) if name == "add" else (low - most, high - least)
