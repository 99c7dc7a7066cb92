"""Constant folding, common subexpressions, and views."""

import dataclasses
from typing import Any

import numpy as np

from gpuconv.errors import InputError, ModelError
from gpuconv.ir import index as ix
from gpuconv.ir.expr import Check, Choose, Const, Expr, Load, check, const, transform, walk
from gpuconv.ir.graph import Uses, inline
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Codes, Constant, Foreign, Map, Node, Operand, Quantized, Weights
from gpuconv.ir.shape import max_elements

_FREE_BYTES = 1 << 14  # a folded constant may outgrow what it replaces by this much
_MAX_FOLD_STEPS = 1 << 26
_SMALL_ELEMENTS = 1 << 12
_MAX_VIEW_PARTS = 24
_MAX_DEQUANTIZE_PARTS = 64
_MAX_INDEX_COST = 250  # each reader of a view computes its indices again


def is_static(operand: Operand) -> bool:
    """Whether the operand can be evaluated at conversion."""
    sized = not operand.body.symbols and not any(map(ix.symbols, operand.shape))
    return sized and all(isinstance(load.node, Constant | Quantized) for load in operand.body.loads)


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
    stored = sum(source.held_bytes for source in node.inputs if isinstance(source, Weights))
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
    if type(node) is not Map:
        return False
    body = node.body
    if any(isinstance(source, Codes | Quantized) for source in node.inputs) and is_static(node.operands[0]):
        return body.size <= _MAX_DEQUANTIZE_PARTS
    if body.depth > _MAX_VIEW_PARTS or len(body.loads) > 1 or (body.loads and not _only_moves(body)):
        return False
    return body.size <= _MAX_VIEW_PARTS and all(sum(map(ix.cost, x.indices)) <= _MAX_INDEX_COST for x in walk(body))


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
        if isinstance(node, Constant) and node.data.size <= _SMALL_ELEMENTS:
            key = (node.dtype, node.data.dtype, node.shape, node.encoding, node.data.tobytes())
        elif node.operands:
            key = _without_messages(node).structure
        else:
            return None
        return self._seen.setdefault(key, node)


def _without_messages(node: Node) -> Node:
    """Layers that make the same check word it each in their own name. The first of them would fail first."""
    if not any(operand.body.has_checks for operand in node.operands):
        return node

    def unworded(x: Expr) -> Expr | None:
        return check(x.args[0], x.args[1], "") if isinstance(x, Check) else None

    operands = tuple(Operand(operand.shape, transform(operand.body, rule=unworded)) for operand in node.operands)
    return dataclasses.replace(node, operands=operands)
