"""Splits sums that are too long for one workgroup into partial sums and a second stage.

That fills the device when there are few outputs. It also bounds every loop, which matters because some
drivers silently stop a shader after 65,535 iterations.
"""

import dataclasses
from collections import Counter
from functools import reduce
from typing import cast

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import Encoding
from gpuconv.ir.expr import Expr, choose, const, less
from gpuconv.ir.graph import Graph, Uses
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Map, MatMul, Node, Operand, Reduce, neutral
from gpuconv.ir.shape import max_elements, unflatten
from gpuconv.passes import clean
from gpuconv.schedule.tiling.choose import product_parts, reduction_parts
from gpuconv.schedule.tiling.signature import measured, signature
from gpuconv.schedule.variant import Variant

_MAX_UNROLLED_PARTS = 18


class SplitK:
    """`key` is equal for variants that split alike. `variant` also knows the measured tiles of the parts."""

    def __init__(self, graph: Graph, variant: Variant) -> None:
        self._graph, self.variant = graph, variant
        self.key = tuple(map(self._parts, graph.nodes))
        tiles = {
            signature(_partial_products(node, parts), variant): choice.tile
            for node, parts in zip(graph.nodes, self.key)
            if parts > 1 and isinstance(node, MatMul) and (choice := measured(node, variant))
        }
        if tiles:
            self.variant = dataclasses.replace(variant, part_tiles=tiles)

    def _parts(self, node: Node) -> int:
        if isinstance(node, Reduce):
            return reduction_parts(max(max_elements(node.shape), 1), max_elements(node.extents), self.variant)
        return self.variant.once(product_parts, node) if isinstance(node, MatMul) else 1

    def apply(self, fired: Counter[str]) -> Graph:
        turns = iter(self.key)

        def split_k(node: Node, uses: Uses) -> Node | None:
            if (parts := next(turns)) < 2:
                return None
            total = split_product(node, parts) if isinstance(node, MatMul) else self._split_reduce(cast(Reduce, node))
            return total and dataclasses.replace(total, encoding=node.encoding)

        graph = self._graph.rewrite(split_k, fired)
        return graph if graph is self._graph else clean(graph)

    def _split_reduce(self, node: Reduce) -> Node | None:
        length = ix.product(node.extents)
        if (parts := self._parts(node)) < 2:
            return None
        span = ix.ceil_div(length, parts * 4) * 4

        def element(*i: Index) -> Expr:
            along = i[0] * span + i[-1]
            value = node.operands[0].at([*i[1:-1], *unflatten(along, node.extents)])
            return choose(less(along, length), value, neutral(node.op, node.dtype))

        operand = Operand.trace((parts, *node.shape, span), element)
        partial = dataclasses.replace(node, operands=(operand,), count=1, encoding=Encoding.WORD)
        total = _combine(partial, node)
        return (self._split_reduce(total) if isinstance(total, Reduce) else None) or total


def split_product(node: MatMul, parts: int) -> Node:
    """Split-K: the parts of K become a batch axis, and a Map adds them. That Map takes over the epilogue."""
    partial = _partial_products(node, parts)
    total = Reduce(operands=(partial.read().reshape((parts, *node.shape)).transpose([1, 2, 3, 0]),), op="add", count=1)
    return _unrolled(dataclasses.replace(total, sources=node.sources))


def _partial_products(node: MatMul, parts: int) -> Node:
    a, b = node.operands
    count, rows, columns = node.shape
    span = ix.ceil_div(node.depth, parts * 4) * 4

    def piece(operand: Operand, g: Index, k: Index, other: Index) -> Expr:
        along = g // count * span + k
        position = [g % count, other, along] if operand is a else [g % count, along, other]
        return choose(less(along, node.depth), operand.at(position), const(0, node.dtype))

    left = Operand.trace((parts * count, rows, span), lambda g, m, k: piece(a, g, k, m))
    right = Operand.trace((parts * count, span, columns), lambda g, k, n: piece(b, g, k, n))
    return dataclasses.replace(node, operands=(left, right), encoding=Encoding.WORD)


def _combine(partial: Node, node: Reduce) -> Node:
    operand = partial.read().transpose([*range(1, len(partial.shape)), 0])
    return _unrolled(dataclasses.replace(node, operands=(operand,), count=1))


def _unrolled(node: Reduce) -> Node:
    """A sum of a few parts as a Map, which can fuse into its reader."""
    parts = ix.high(node.extents[0])
    if parts > _MAX_UNROLLED_PARTS:
        return node

    def total(*i: Index) -> Expr:
        return reduce(
            lambda x, y: Expr.apply(node.op, x, y), (node.operands[0].at([*i, part]) for part in range(parts))
        )

    return Map.of(Operand.trace(node.shape, total), node.sources)
