"""Computes only the one row of a tensor that is read, such as a decoder's last position or an encoder's first."""

import dataclasses
from collections import Counter

from gpuconv.ir import index as ix
from gpuconv.ir.graph import Graph, with_inputs
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Map, MatMul, Node, Operand, Rows

Picks = dict[int, Index]  # the one position that is read along each of some axes


def only_rows_in_use(graph: Graph, fired: Counter[str] | None) -> Graph:
    """
    before:  x[n, k] ─ norm ─ matmul ─ row n − 1
    after:   x[n, k] ─ row n − 1 ─ norm ─ matmul
    """
    wanted: dict[Node, Picks] = {node: {} for node in graph.roots}
    narrowed: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        picks = {axis: at for axis, at in wanted.get(node, {}).items() if _can_narrow(node, axis, at)}
        new = narrowed[node] = _narrowed(node, picks) if picks else node
        for load in (load for operand in new.operands for load in operand.body.loads):
            own = {axis: at for axis, at in enumerate(load.indices) if not ix.variables(at)}
            wanted[load.node] = {axis: at for axis, at in wanted.get(load.node, own).items() if own.get(axis) == at}
    if not any(new is not node and isinstance(node, MatMul) for node, new in narrowed.items()):
        return graph
    replaced: dict[Node, Node] = {}
    for node in graph.nodes:
        if (new := with_inputs(narrowed[node], replaced)) is not node:
            replaced[node] = new  # a load ignores its index along an axis of length 1
    if fired is not None:
        fired[only_rows_in_use.__name__] += 1
    return graph.replacing(replaced)


def _can_narrow(node: Node, axis: int, at: Index) -> bool:
    """Not the columns of a product, whose weights others may share, nor what checks its data."""
    kind = type(node) is Map or (isinstance(node, MatMul | Rows) and axis < len(node.shape) - 1)
    inside = ix.low(at) >= 0 and ix.at_most(at + 1, node.shape[axis])
    return kind and inside and node.shape[axis] != 1 and not any(operand.body.has_checks for operand in node.operands)


def _narrowed(node: Node, picks: Picks) -> Node:
    def narrow(operand: Operand, own: Picks) -> Operand:
        shape = [1 if axis in own else size for axis, size in enumerate(operand.shape)]
        return Operand.trace(shape, lambda *i: operand.at([own.get(axis, index) for axis, index in enumerate(i)]))

    batch = {axis: at for axis, at in picks.items() if axis < len(node.shape) - 2}
    each = [picks, batch] if isinstance(node, MatMul) else [picks] * len(node.operands)
    return dataclasses.replace(node, operands=tuple(map(narrow, node.operands, each)))
