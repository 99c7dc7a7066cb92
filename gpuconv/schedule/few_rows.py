"""Rewrites for products and attention over a few rows. They come after splitting, so all variants share its pieces."""

import dataclasses
from collections import Counter

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import Encoding
from gpuconv.ir.expr import Choose, Expr, Load, Param, replace, walk
from gpuconv.ir.few_rows import AttentionParts, AttentionSum, MatVec
from gpuconv.ir.graph import Graph, Uses, inline, merge_sources
from gpuconv.ir.nodes import Attention, Map, MatMul, Node, Operand, Rows, Stored
from gpuconv.ir.shape import axes, axis_vars, flatten, invert
from gpuconv.passes import clean
from gpuconv.schedule.kernel import bindings_needed
from gpuconv.schedule.tiling.few_tiles import has_few_queries, has_few_rows, key_parts
from gpuconv.schedule.variant import Variant

_MOST_NORMALISED = 1 << 15  # columns: each workgroup repeats the norm, which in a wider product outweighs a dispatch


class FewRows:
    """A rewrite, for one sweep over that graph."""

    def __init__(self, graph: Graph, variant: Variant) -> None:
        self._variant, self._turns = variant, iter(graph.nodes)
        self._few = {node for node in graph.nodes if has_few_rows(node, variant)}
        readers = Counter(source for node in self._few for source in node.operands[0].inputs)
        self._norms = {
            node for node, count in readers.items() if count == graph.uses[node] and _is_norm(node, graph.uses)
        }

    def few_rows(self, node: Node, uses: Uses) -> Node | None:
        original, variant = next(self._turns), self._variant
        if original in self._few:
            normalises = (
                self._norms.issuperset(original.operands[0].inputs) and ix.high(node.shape[2]) <= _MOST_NORMALISED
            )
            return (_fitting(_with_norm(as_matvec(node)), variant) if normalises else None) or as_matvec(node)
        if isinstance(node, Attention) and variant.once(has_few_queries, node):
            return in_key_parts(node, variant.once(key_parts, node))
        return _with_joined_products(node, uses, variant) if isinstance(node, Map) else None


def _is_norm(node: Node, uses: Uses) -> bool:
    """Rows, or the Map that would be their epilogue."""
    return isinstance(node, Rows) or (
        isinstance(node, Map) and any(isinstance(source, Rows) and uses[source] == 1 for source in node.inputs)
    )


def as_matvec(node: Node) -> MatVec:
    result = Operand(node.shape, Param(0, node.dtype))
    return MatVec(operands=(*node.operands, result), sources=node.sources, encoding=node.encoding)


def _fitting(node: MatVec | None, variant: Variant) -> MatVec | None:
    fits = node and bindings_needed(*(operand.body for operand in node.operands), output=node) <= variant.max_bindings
    return node if fits else None


def _with_norm(node: MatVec) -> MatVec | None:
    """
    before:  x ─ rows ─ matvec
    after:   x ─ matvec, whose workgroups each normalise the row
    """
    left, k = node.left, axis_vars(node.left.shape)[-1]
    if isinstance(body := left.body, Load) and isinstance(body.node, Map):
        body = body.node.operands[0].at(body.indices)
    loads = [load for load in body.loads if isinstance(load.node, Rows)]
    if not isinstance(left.body, Load) or len(loads) != 1 or any(isinstance(part, Choose) for part in walk(body)):
        return None
    load, rows = loads[0], loads[0].node
    assert isinstance(rows, Rows)
    if (
        load.indices[-1] != k.index
        or rows.shape[-1] != node.depth
        or any(k in ix.variables(i) for i in load.indices[:-1])
    ):
        return None
    *sums, result = (operand.at(load.indices) for operand in rows.operands)
    stages = [Operand(left.shape, x) for x in (*sums, replace(body, {load: result}))]
    operands = *stages, *node.rights, Operand(node.shape, Param(len(rows.ops), node.dtype))
    return dataclasses.replace(
        node, operands=operands, ops=rows.ops, sources=merge_sources(rows.sources, left.body.node.sources, node.sources)
    )


def _with_joined_products(node: Map, uses: Uses, variant: Variant) -> Node | None:
    """A gate and what it gates, be they two products or the halves of one.

    before:  x ─┬─ matvec(gate) ─┬─ map
                └─ matvec(up) ───┘
    after:   x ─ matvec(gate, up)
    """
    loads = [load for load in node.body.loads if isinstance(load.node, MatVec) and uses[load.node] == 1]
    products = [load.node for load in loads if isinstance(load.node, MatVec)]
    if len(loads) != 2 or any(len(each.rights) > 1 for each in products):
        return None
    first, starts = products[0], [ix.low(load.indices[2]) for load in loads]
    [place, other] = ((*load.indices[:2], load.indices[2] - start) for load, start in zip(loads, starts))
    shape = (*first.shape[:2], ix.high(place[2]) + 1)
    if place != other or first.operands[:-2] != products[1].operands[:-2] or first.ops != products[1].ops:
        return None
    if any(
        start % 4 or start < 0 or not ix.at_most(start + shape[2], p.shape[2]) for start, p in zip(starts, products)
    ):
        return None
    if first is products[1] and abs(starts[0] - starts[1]) < shape[2]:
        return None
    position = invert(flatten(place, shape), node.shape, flatten(axes(shape), shape), ix.product(shape))
    if position is None:
        return None
    g, k, n = axes(matrix := (shape[0], first.depth, shape[2]))
    rights = [Operand(matrix, each.rights[0].at([g, k, n + start])) for each, start in zip(products, starts)]
    sums: dict[Expr, Expr] = {load: Param(len(first.ops) + number, load.dtype) for number, load in enumerate(loads)}
    result = Operand(shape, Operand(node.shape, replace(node.body, sums)).at(position))
    sources = merge_sources(*(each.sources for each in products), node.sources)
    both = dataclasses.replace(
        first, operands=(*first.operands[:-2], *rights, result), sources=sources, encoding=node.encoding
    )
    return _fitting(both, variant) and dataclasses.replace(node, operands=(Operand(node.shape, both.at(place)),))


def in_key_parts(node: Attention, parts: ix.Index) -> Node:
    """A few queries would leave most of the device idle, so workgroups share the keys."""
    if parts == 1:
        return node
    partial = AttentionParts(operands=node.operands, parts=parts, sources=node.sources, encoding=Encoding.WORD)
    width = ix.high(node.shape[-1])
    return AttentionSum(operands=(partial.read(),), width=width, sources=node.sources, encoding=node.encoding)


def without_copies(graph: Graph) -> Graph:
    """For a target with no templates: one row does not repay arranging a computed matrix, such as a cache."""

    def read_in_place(node: Node, uses: Uses) -> Node | None:
        if not isinstance(node, MatMul) or ix.high(node.shape[1]) > 1:
            return None
        copies = [source for source in node.operands[1].inputs if isinstance(source, Stored)]
        return inline(node, copies).expand() if copies else None

    plain = graph.rewrite(read_in_place)
    return graph if plain is graph else clean(plain)
