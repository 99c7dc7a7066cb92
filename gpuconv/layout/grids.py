"""Stores the activations of a quantised model as the bytes that they are, whichever type the model computes them in."""

import math
from collections import Counter
from typing import NamedTuple

from gpuconv.ir.dtypes import FLOAT32, INT32, Encoding, extremes, is_integer
from gpuconv.ir.expr import Check, Const, Expr, Load, Op
from gpuconv.ir.graph import Graph, Uses, inline
from gpuconv.ir.nodes import Input, Map, MatMul, Node, Operand, Reduce, Stored
from gpuconv.ir.ops import round_even
from gpuconv.ir.shape import max_elements

_MIN_ELEMENTS = 1 << 10
_MOST_OFFSET = 1 << 12


class Grid(NamedTuple):
    """Every value is `step` times a whole number from `low` to `high`."""

    low: float = -math.inf
    high: float = math.inf
    step: float = 1

    @property
    def fits_byte(self) -> bool:
        return self.high - self.low < 256 and abs(self.low) < _MOST_OFFSET


def store_as_bytes(graph: Graph, fired: Counter[str]) -> Graph:
    """
    before:  quantise ─ dequantise ─ product
    after:   quantise ─ bytes ─ product, which dequantises as it reads
    """
    grids: dict[Node, Grid] = {}
    for node in graph.nodes:
        if isinstance(node, Input) and node.declared is not None and is_integer(node.declared):
            grids[node] = Grid(*extremes(node.declared))
        elif isinstance(node, Map) and (grid := _grid(node.body, grids)):
            grids[node] = grid
    read = {s for n in graph.nodes if isinstance(n, MatMul | Reduce) for s in n.operands[0].inputs if type(s) is Map}
    # A zero point from the data, as in dynamic quantisation, leaves the grid to the codes that it is taken from.
    centred = {node for node in read if _is_centred(node) and not grids.get(node, Grid()).fits_byte}
    coded = {node for node in read | {node.inputs[0] for node in centred} if _suits(node, grids.get(node))}
    coded -= set(graph.roots)
    centred = {node for node in centred if node.inputs[0] in coded}
    views: set[Node] = set()
    turns = iter(graph.nodes)

    def as_bytes(node: Node, uses: Uses) -> Node:
        original = next(turns)
        if opened := [source for source in node.inputs if source in views]:
            node = inline(node, opened)
        if original in coded:
            node = _through_bytes(node, grids[original])
        if original in coded or original in centred:
            views.add(node)
        return node

    return graph.rewrite(as_bytes, fired) if coded else graph


def _suits(node: Node, grid: Grid | None) -> bool:
    large = type(node) is Map and max_elements(node.shape) >= _MIN_ELEMENTS and node.shape[-1] % 4 == 0
    return large and grid is not None and grid.fits_byte


def _is_centred(node: Node) -> bool:
    body = node.operands[0].body
    simple = isinstance(body, Op) and body.name == "sub" and all(isinstance(arg, Load) for arg in body.args)
    return simple and node.dtype == INT32 and not body.args[1].variables


def _through_bytes(node: Node, grid: Grid) -> Map:
    body, low = node.operands[0].body, int(grid.low)
    whole = round_even(body * (1 / grid.step)).cast(INT32) if body.dtype == FLOAT32 else body.cast(INT32)
    codes = Stored(operands=(Operand(node.shape, whole - low),), sources=node.sources, encoding=Encoding.BYTE)
    value = (codes.read().body + low).cast(body.dtype)
    return Map.of(Operand(node.shape, value if grid.step == 1 else value * grid.step))


def _grid(x: Expr, grids: dict[Node, Grid]) -> Grid | None:
    if isinstance(x, Load):
        return grids.get(x.node)
    if isinstance(x, Check):
        return _grid(x.args[1], grids)
    if not isinstance(x, Op) or x.dtype not in (FLOAT32, INT32):
        return None
    first, last = x.args[0], x.args[-1]
    number = last.value if isinstance(last, Const) and math.isfinite(last.value) else None
    if x.name == "round":
        return Grid()
    if x.name == "and" and number is not None and number >= 0:
        return Grid(0, number)
    if x.name == "shr" and number is not None and 0 < number < 32:
        return Grid(-(2 ** (31 - number)), 2 ** (31 - number) - 1)
    if not (inner := _grid(first, grids) if x.name == "cast" or number is not None else None) or inner.step != 1:
        return None
    if x.name == "cast":
        return inner if inner.fits_byte else None
    assert number is not None
    if x.name == "mul" and x.dtype == FLOAT32 and 1e-30 < number < 1e30:
        return inner._replace(step=number)
    if not float(number).is_integer():
        return None
    if x.name in ("add", "sub"):
        shift = number if x.name == "add" else -number
        return Grid(inner.low + shift, inner.high + shift)
    pick = {"min": min, "max": max}.get(x.name)
    return pick and Grid(pick(inner.low, number), pick(inner.high, number))
