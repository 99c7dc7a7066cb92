"""Decides how tensors lie in memory: axis order, the operands of matrix products, lifetimes and offsets.

Storage is always row-major. Choosing an axis order therefore means rewriting a node's shape.
"""

import dataclasses
from collections import Counter

from gpuconv.ir.control import Store
from gpuconv.ir.dtypes import Encoding
from gpuconv.ir.expr import Expr, all_of, choose, const, within
from gpuconv.ir.graph import Graph, Uses
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Attention, Foreign, Map, MatMul, Node, Operand, Quantized, Rows
from gpuconv.ir.shape import max_elements
from gpuconv.ir.verifier import verify
from gpuconv.layout.axis_order import choose_axis_orders, has_strided_rows
from gpuconv.layout.encodings import assign_encodings
from gpuconv.layout.faults import checks_as_output
from gpuconv.layout.grids import store_as_bytes
from gpuconv.layout.products import expand_fully, flatten_batches, lower_conv
from gpuconv.layout.tables import tie_tables
from gpuconv.layout.weights import lay_out_weights
from gpuconv.options import Destination
from gpuconv.passes import clean
from gpuconv.passes.state.scatters import without_rows


def lay_out(graph: Graph, destination: Destination, fired: Counter[str], *, alone: bool = True) -> Graph:
    """After this there is no Conv, and every MatMul is [G, M, K] × [G, K, N] with its weights packed.

    Nothing here depends on a GPU, on its features or on a class of sizes, so all variants share the weights. Unless
    the graph is `alone` in its bundle, their order does not depend on its sizes either, so that entries share them too.
    """
    traits = destination.traits

    def expand_heavy_node(node: Node, uses: Uses) -> Node | None:
        lacks_template = isinstance(node, Rows | Attention | Foreign) and not traits.workgroups
        return expand_fully(node) if lacks_template or has_strided_rows(node) else None

    def allow_int8(node: Node, uses: Uses) -> Node | None:
        packed = isinstance(node, MatMul) and any(isinstance(source, Quantized) for source in node.operands[1].inputs)
        allowed = packed and destination.keep_fp32.isdisjoint(node.sources)
        return dataclasses.replace(node, rounds_to_int8=True) if allowed else None  # type: ignore[call-arg]

    def placeable(store: Store) -> list[Store]:
        """Only a kernel that may write anywhere in a tensor, which is in one piece, can follow the data."""
        whole = max(4 * max_elements(node.shape) for node in (store.variable, store.value)) <= destination.piece_bytes()
        store = without_rows(store) if store.rows and (traits.texels or not whole) else store
        return [store if not traits.texels or (whole and _is_run_of_texels(store)) else _as_whole(store)]

    graph = choose_axis_orders(graph.with_stores(placeable))
    if (expanded := graph.rewrite(expand_heavy_node, fired)) is not graph:
        graph = choose_axis_orders(expanded)
    graph = clean(clean(graph.rewrite(lower_conv, fired)).rewrite(flatten_batches))
    if Encoding.BYTE.label in traits.encodings:
        graph = store_as_bytes(graph, fired)
    graph = assign_encodings(tie_tables(graph, fired), destination)
    if destination.arithmetic == "int8":
        graph = graph.rewrite(allow_int8, fired)
    graph = lay_out_weights(graph, destination, fired, alone=alone)
    if traits.texels:
        whole = {s.variable for s in graph.stores if s.value.shape == s.variable.shape}
        full = {node.name for node in graph.inputs if node in whole}
        filled = {name: rows for name, rows in graph.filled.items() if name not in full}
        graph = clean(checks_as_output(dataclasses.replace(graph, filled=filled)))
    verify(graph)
    return graph


def _is_run_of_texels(store: Store) -> bool:
    variable = store.variable
    rows = store.value.shape[1:] == variable.shape[1:] and max_elements(variable.shape[1:]) % 4 == 0
    return rows and not any((store.start or ())[1:])


def _as_whole(store: Store) -> Store:
    """A draw writes whole texels, so a variable takes a value of its own shape, which repeats the rows it keeps."""
    variable, value = store.variable, store.value

    def element(*i: Index) -> Expr:
        place = [index - at for index, at in zip(i, store.start or [0] * len(i))]
        rest = variable.at(i) if store.start else const(0, value.dtype)
        return choose(all_of(list(map(within, place, value.shape))), value.at(place), rest)

    return Store(variable, Map.of(Operand.trace(variable.shape, element), value.sources[-1:]))
