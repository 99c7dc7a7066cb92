"""Constant folding, common subexpressions, and views."""

import dataclasses
from typing import Any

import numpy as np

from gpuconv.errors import InputError, ModelError
from gpuconv.ir import index as ix
from gpuconv.ir.expr import Choose, Const, Expr, Load, const, walk
from gpuconv.ir.graph import Uses, inline
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Codes, Constant, Foreign, Input, Map, Node, Operand, Stored
from gpuconv.ir.shape import max_elements

_FREE_BYTES = 1 << 14  # a folded constant may outgrow what it replaces by this much
_MAX_FOLD_STEPS = 1 << 26
_SMALL_ELEMENTS = 1 << 12
_MAX_VIEW_PARTS = 24
_MAX_DEQUANTIZE_PARTS = 64
_MAX_INDEX_TEXT = 400  # stands in for the work that a view's index costs each reader


def is_static(operand: Operand) -> bool:
    """Whether the operand can be evaluated at conversion."""
    sized = not operand.body.symbols and not any(map(ix.symbols, operand.shape))
    return sized and all(isinstance(source, Constant) for source in operand.inputs)


def fold_constants(node: Node, uses: Uses) -> Node | None:
    """Evaluate what depends on constants alone, such as a transposed weight, unless the result would be larger.

    before:  weights ─ transpose ─ matmul
    after:   weights' ─ matmul
    """
    if isinstance(node, Constant):
        return _as_fill(node)
    if not node.operands or not all(map(is_static, node.operands)) or (not node.inputs and is_view(node)):
        return None
    if isinstance(node, Foreign):
        return None
    stored = sum(source.data.nbytes for source in node.inputs if isinstance(source, Constant))
    steps = max(max_elements(operand.shape) for operand in node.operands)
    if max_elements(node.shape) * node.dtype.itemsize > stored + _FREE_BYTES or steps > max(_MAX_FOLD_STEPS, stored):
        return None
    try:
        folded = Constant(data=evaluate(node), sources=node.sources)
    except InputError as error:
        raise ModelError(str(error)) from None
    return _as_fill(folded) or folded


def _as_fill(node: Constant) -> Node | None:
    """A constant that repeats one value needs no memory."""
    data = node.data
    if data.size == 0 or data.flat[0] != data.flat[-1] or not (data == data.flat[0]).all():
        return None
    if data.flat[0] == 0 and np.signbit(data).any():
        return None
    return Map.of(Operand(node.shape, const(data.flat[0], node.dtype)))


def is_view(node: Node) -> bool:
    """Whether the node only rearranges, pads or dequantises one tensor, or is a cheap function of the position."""
    if type(node) is Map and any(isinstance(source, Codes) for source in node.inputs) and is_static(node.operands[0]):
        return sum(1 for _ in walk(node.body)) <= _MAX_DEQUANTIZE_PARTS
    if not isinstance(node, Map) or isinstance(node, Stored) or node.body.depth > _MAX_VIEW_PARTS:
        return False
    parts = list(walk(node.body))
    if len(parts) > _MAX_VIEW_PARTS or any(len(str(part.indices)) > _MAX_INDEX_TEXT for part in parts):
        return False
    return not node.inputs or (len(node.body.loads) == 1 and _only_moves(node.body))


def _only_moves(x: Expr) -> bool:
    if isinstance(x, Choose):
        return not x.args[0].loads and _only_moves(x.args[1]) and _only_moves(x.args[2])
    return isinstance(x, Const) or (isinstance(x, Load) and not x.lookups)


def inline_views(node: Node, uses: Uses) -> Node | None:
    """Let every reader apply a view's index arithmetic itself.

    before:  b ─ transpose ─ matmul(a[m, k], t[k, n])
    after:   b ─ matmul(a[m, k], b[n, k])
    """
    views = [source for source in node.inputs if is_view(source)]
    result = inline(node, views) if views else node
    if isinstance(result, Map) and isinstance(result.body, Load) and result.operands[0] == result.body.node.read():
        return result.body.node
    return result


class Deduplicate:
    """Common subexpression elimination. One instance serves one sweep."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Any, ...], Node] = {}

    def merge_duplicates(self, node: Node, uses: Uses) -> Node | None:
        key: tuple[Any, ...]
        if isinstance(node, Input) or (isinstance(node, Constant) and node.data.size > _SMALL_ELEMENTS):
            return None
        if isinstance(node, Constant):
            key = (node.dtype, node.data.dtype, node.shape, node.data.tobytes())
        else:
            names = [field.name for field in dataclasses.fields(node) if field.name not in ("sources", "serial")]
            key = (type(node), *(getattr(node, name) for name in names))
        return self._seen.setdefault(key, node)
