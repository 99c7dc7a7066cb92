"""Lets attention for many queries skip the blocks of keys that a causal mask, a window or an empty cache hides."""

import dataclasses

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import INT32
from gpuconv.ir.expr import Expr, index_value, less
from gpuconv.ir.graph import Uses
from gpuconv.ir.index import Index
from gpuconv.ir.masks import VISIBLE, Within, mask_of
from gpuconv.ir.nodes import Attention, Node, Operand, Reduce
from gpuconv.ir.ops import where
from gpuconv.ir.shape import axes, axis_vars
from gpuconv.schedule.kernel import bindings_needed
from gpuconv.schedule.tiling.few_tiles import has_few_queries
from gpuconv.schedule.variant import Variant

_LEAST_KEYS = 256


class HiddenKeys:
    """Two small reductions find the keys that each query can see. Layers with the same mask share them."""

    def __init__(self, variant: Variant) -> None:
        self._variant, self._bounds = variant, dict[Operand, Node]()

    def skip_hidden_keys(self, node: Node, uses: Uses) -> Node | None:
        if type(node) is not Attention or self._variant.once(has_few_queries, node):
            return None
        q, k, score, v = node.operands
        mask, (*heads, query, key) = mask_of(score.body), axis_vars(score.shape)
        if not mask or not {query, key} <= mask.variables or ix.high(key.extent) < _LEAST_KEYS:
            return None
        # A bias for each head would cost as much to search as it could save.
        if any(head in mask.variables for head in heads[1:]):
            return None
        if bindings_needed(*(operand.body for operand in node.operands), output=node) >= self._variant.max_bindings:
            return None
        lead = [head.extent if head in mask.variables else 1 for head in heads]
        masks = Operand.trace((*lead, query.extent, key.extent), lambda *i: Operand(score.shape, mask).at(i))
        if masks not in self._bounds:
            self._bounds[masks] = _bounds(masks, node.sources[:1])
        hidden, stop = (self._bounds[masks].at([*axes(score.shape)[:-1], side]) for side in range(2))
        body = Within(score.body, index_value(key.extent, INT32) - hidden, stop)
        return dataclasses.replace(node, operands=(q, k, Operand(score.shape, body), v))


def _bounds(masks: Operand, sources: tuple[str, ...]) -> Node:
    """For each query: how many keys there are from its first visible one on, and up to its last. A query whose keys
    are all hidden alike sees them all, as it does in the model."""
    *rows, keys = masks.shape
    highest = Reduce(operands=(masks,), op="max", count=1, sources=sources)

    def count(*i: Index) -> Expr:
        *row, side, key = i
        hidden = masks.at([*row, key]) - highest.at(row) < VISIBLE
        return where(hidden, 0, where(less(side, 1), index_value(keys - key, INT32), index_value(key + 1, INT32)))

    return Reduce(operands=(Operand.trace((*rows, 2, keys), count),), op="max", count=1, sources=sources)
