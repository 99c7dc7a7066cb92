"""Brings the weights of products into the form that the target reads, and stores each once."""

from collections import Counter

import numpy as np

from gpuconv.ir.graph import Graph, Uses, with_loads
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Constant, Map, MatMul, Node, Operand
from gpuconv.ir.shape import axes
from gpuconv.layout.codes import has_codes, pack_codes
from gpuconv.layout.compress import Compressor, embeddings
from gpuconv.layout.sgemm import merge_sibling_products, pack_along_depth, pack_panels, pack_weights
from gpuconv.options import Destination
from gpuconv.passes import clean
from gpuconv.passes.cleanup import is_static


def lay_out_weights(graph: Graph, destination: Destination, fired: Counter[str] | None) -> Graph:
    pack = {"webgpu": pack_weights, "webgl": pack_along_depth, "wasm": pack_panels}[destination.target]
    packs = destination.sgemm_rewrites or not destination.texels
    compressor = Compressor(destination)
    tables = list(dict.fromkeys(load.node for node in graph.nodes for load in embeddings(node)))
    tied: dict[Node, Operand] = {}

    def pack_product(node: Node, uses: Uses) -> Node | None:
        if not isinstance(node, MatMul):
            return None
        new = compressor.product(node)
        new = (pack(new, uses) if packs else None) or new
        for table in tables:
            if table not in tied and _is_transpose(node.operands[1], table):
                row, k = axes(table.shape)
                tied[table] = Operand(table.shape, new.operands[1].at([0, k, row]))
        return new

    def share_tied_table(node: Node, uses: Uses) -> Node | None:
        """A language model's last product often has its table of embeddings as weights. Lookups can read those."""
        if tied.keys().isdisjoint(node.inputs) or not destination.keep_fp32.isdisjoint(node.sources):
            return None
        return with_loads(node, lambda load: tied[load.node].at(load.indices) if load.node in tied else None)

    pack_product.__name__ = pack.__name__  # under which it is counted
    graph = (
        graph.rewrite(pack_product, fired).rewrite(share_tied_table, fired).rewrite(compressor.quantize_tables, fired)
    )
    if destination.target == "webgpu":
        graph = merge_sibling_products(graph, fired)
    return pack_codes(clean(graph))


def _is_transpose(weights: Operand, table: Node) -> bool:
    """By content, since exporters often write the two out apart."""
    assert isinstance(table, Constant)
    if weights.shape != (1, *table.shape[::-1]) or not is_static(weights) or has_codes(weights):
        return False
    data = evaluate(Map.of(weights))[0]
    return np.array_equal(data[0], table.data[:, 0]) and np.array_equal(data, table.data.T)
