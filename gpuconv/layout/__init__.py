"""Decides how tensors lie in memory: axis order, the operands of matrix products, lifetimes and offsets.

Storage is always row-major. Choosing an axis order therefore means rewriting a node's shape.
"""

from collections import Counter

from gpuconv.ir.graph import Graph
from gpuconv.ir.verifier import verify
from gpuconv.layout.axis_order import choose_axis_orders, expand_strided_rows
from gpuconv.layout.sgemm import flatten_batches, lower_conv, merge_sibling_products, pack_weights
from gpuconv.passes import clean


def lay_out(graph: Graph, fired: Counter[str] | None = None) -> Graph:
    """After this there is no Conv, and every MatMul is [G, M, K] × [G, K, N] with its weights packed."""
    graph = choose_axis_orders(graph, fired)
    if (expanded := graph.rewrite(expand_strided_rows, fired)) is not graph:
        graph = choose_axis_orders(expanded, fired)
    graph = clean(graph.rewrite(lower_conv, fired)).rewrite(flatten_batches)
    graph = merge_sibling_products(clean(graph).rewrite(pack_weights, fired), fired)
    graph = clean(graph)
    verify(graph)
    return graph
