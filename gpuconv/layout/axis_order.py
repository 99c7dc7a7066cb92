"""Stores each tensor in the axis order of the one it is computed from.

Convolutions are channels-last, so whatever follows one becomes channels-last too, and the transposes that
an importer put around each of them cancel.
"""

import dataclasses

from gpuconv.ir import index as ix
from gpuconv.ir.expr import Load
from gpuconv.ir.graph import Graph, Uses
from gpuconv.ir.nodes import Input, Map, Node, Operand, Reduce, Rows, Weights
from gpuconv.ir.shape import axis_vars, max_elements
from gpuconv.passes import clean
from gpuconv.passes.cleanup import inline_views, is_view

_SHORT_ROW = 64  # a row this short stays in cache however it is strided


def choose_axis_orders(graph: Graph) -> Graph:
    def follow_main_operand(node: Node, uses: Uses) -> Node | None:
        """
        before:  conv[N, H, W, C] ─ relu[N, C, H, W] ─ conv
        after:   conv[N, H, W, C] ─ relu[N, H, W, C] ─ conv
        """
        node = inline_views(node, uses) or node
        if not isinstance(node, Map | Reduce) or is_view(node):
            return node
        operand, rank = node.operands[0], len(node.shape)
        order = storage_order(operand, rank)
        if order == sorted(order):
            return node
        stored = dataclasses.replace(node, operands=(operand.transpose([*order, *range(rank, len(operand.shape))]),))
        return Map.of(stored.read().transpose([order.index(axis) for axis in range(rank)]))

    return clean(graph.rewrite(follow_main_operand))


def main_load(operand: Operand) -> Load | None:
    """The load that moves the most data. Computed tensors win ties, since their layout was chosen."""
    loads = [load for load in operand.body.loads if not isinstance(load.node, Weights)]
    return max(loads, key=lambda load: (max_elements(load.node.shape), not isinstance(load.node, Input)), default=None)


def storage_order(operand: Operand, rank: int) -> list[int]:
    """The first `rank` axes, outermost first, as the main load lies in memory. Others keep their places."""
    load = main_load(operand)
    if load is None:
        return list(range(rank))
    places = {}
    for axis, var in enumerate(axis_vars(operand.shape)[:rank]):
        found = [place for place, index in enumerate(load.indices) if var in ix.variables(index)]
        if found and not any(var in lookup.variables for lookup in load.lookups):
            places[axis] = found[-1]
    moved = iter(sorted(places, key=places.__getitem__))
    return [next(moved) if axis in places else axis for axis in range(rank)]


def innermost_axis(operand: Operand) -> int | None:
    """The axis along which neighbouring elements of the operand are nearest in memory."""
    load = main_load(operand) or next(iter(operand.body.loads), None)
    variables = axis_vars(operand.shape)
    for index in reversed(load.indices if load else ()):
        found = [
            (ix.high(stride), -axis)
            for moving, stride in ix.coefficients(index).items()
            for axis, var in enumerate(variables)
            if var in ix.variables(moving)
        ]
        if found:
            return -min(found, key=lambda pair: (abs(pair[0]), pair[1]))[1]
    return None


def has_strided_rows(node: Node) -> bool:
    """Long rows that run across memory, as instance norm's do on channels-last data, are better reduced apart."""
    if not isinstance(node, Rows) or ix.high(node.shape[-1]) <= _SHORT_ROW:
        return False
    return innermost_axis(node.operands[0]) not in (None, len(node.shape) - 1)
