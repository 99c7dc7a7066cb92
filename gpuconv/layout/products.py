"""Brings convolutions and matrix products to the one form that kernels compute: [G, M, K] × [G, K, N]."""

import dataclasses
from collections import Counter

from gpuconv.ir import index as ix
from gpuconv.ir.expr import Expr
from gpuconv.ir.graph import Uses, ancestors, with_inputs
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Conv, Map, MatMul, Node, Operand, Reduce, Rows
from gpuconv.ir.shape import axes, axis_vars, flatten, unflatten


def lower_conv(node: Node, uses: Uses) -> Node | None:
    """A convolution is a product whose left operand reads the windows in place, or with narrow groups a plain sum."""
    if not isinstance(node, Conv):
        return None
    filters = node.operands[1]
    width = filters.shape[-1] // node.groups
    if not node.is_narrow:
        return node.expand()
    rank = len(node.shape)

    def product(*i: Index) -> Expr:
        place, column, tap = i[: rank - 1], i[rank - 1], i[rank:]
        return node.pixel(place, tap, column // width) * filters.at([*tap, column])

    products = Operand.trace((*node.shape, *filters.shape[:-1]), product)
    return Reduce(operands=(products,), op="add", count=rank - 1, sources=node.sources)


def flatten_batches(node: Node, uses: Uses) -> Node | None:
    """Batch axes along which the right operand repeats become more rows.

    before:  [B, S, K] × [B, K, N], the same weights for each B
    after:   [1, B × S, K] × [1, K, N]
    """
    if not isinstance(node, MatMul):
        return None
    a, b = node.operands
    rank = len(node.shape)
    batch = [axis for axis, var in enumerate(axis_vars(b.shape)[:-2]) if var in b.body.variables]
    rows = [axis for axis in range(rank - 1) if axis not in batch]
    batch_shape, row_shape = ([node.shape[axis] for axis in group] for group in (batch, rows))

    def place(g: Index, m: Index) -> list[Index]:
        found = dict(zip(batch + rows, unflatten(g, batch_shape) + unflatten(m, row_shape)))
        return [found[axis] for axis in range(rank - 1)]

    count = ix.product(batch_shape)
    left = Operand.trace((count, ix.product(row_shape), node.depth), lambda g, m, k: a.at([*place(g, m), k]))
    right = Operand.trace((count, *b.shape[-2:]), lambda g, k, n: b.at([*place(g, 0)[:-1], k, n]))
    flat = dataclasses.replace(node, operands=(left, right))
    i = axes(node.shape)
    position = [
        flatten([i[axis] for axis in batch], batch_shape),
        flatten([i[axis] for axis in rows], row_shape),
        i[-1],
    ]
    return Map.of(Operand(node.shape, flat.at(position)))


def expand_fully(node: Node) -> Node:
    """A Rows or Attention node as Maps, Reduces and three-dimensional products."""
    replaced: dict[Node, Node] = {}
    root = node.expand()
    for part in ancestors([root], dict.fromkeys(node.inputs)):
        new = with_inputs(part, replaced)
        replaced[part] = new.expand() if isinstance(new, Rows) else flatten_batches(new, Counter()) or new
    return replaced[root]
