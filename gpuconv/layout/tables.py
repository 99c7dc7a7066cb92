"""Tables of embeddings, which a language model's last product often has as its weights too."""

import dataclasses
from collections import Counter

import numpy as np

from gpuconv.ir.expr import Load
from gpuconv.ir.graph import Graph, Uses
from gpuconv.ir.nodes import Constant, MatMul, Node, Operand, Quantized
from gpuconv.ir.shape import axes
from gpuconv.passes.matching import embeddings


def transposed_table(weights: Operand) -> Node | None:
    """The matrix [N, K] that a product's right operand reads as [1, K, N]."""
    body, (_, k, n) = weights.body, axes(weights.shape)
    is_whole = isinstance(body, Load) and body.indices == (n, k) and weights.shape == (1, *body.node.shape[::-1])
    return body.node if is_whole and isinstance(body, Load) else None


def tie_tables(graph: Graph, fired: Counter[str]) -> Graph:
    """Let a product read the table that its weights repeat. That goes by content: exporters write the two apart."""
    tables = list(dict.fromkeys(load.node for node in graph.nodes for load in embeddings(node)))

    def tie_table(node: Node, uses: Uses) -> Node | None:
        for table in tables if isinstance(node, MatMul) else ():
            a, b = node.operands
            if b.shape == (1, *table.shape[::-1]) and table not in b.inputs and _repeats(b, table):
                _, k, n = axes(b.shape)
                return dataclasses.replace(node, operands=(a, Operand(b.shape, table.at([n, k]))))
        return None

    return graph.rewrite(tie_table, fired) if tables else graph


def _repeats(weights: Operand, table: Node) -> bool:
    body, transposed = weights.body, transposed_table(weights)
    if isinstance(table, Quantized) and isinstance(transposed, Quantized):
        fields = "bits", "block", "zeros", "scales", "packed"
        return all(np.array_equal(getattr(table, name), getattr(transposed, name)) for name in fields)
    if not isinstance(table, Constant) or not isinstance(body, Load) or not isinstance(body.node, Constant):
        return False
    if not transposed and (body.indices != axes(weights.shape)[1:] or body.node.shape != weights.shape[1:]):
        return False
    data = body.node.data if transposed else body.node.data.T
    return np.array_equal(data[0], table.data[0]) and np.array_equal(data, table.data)
