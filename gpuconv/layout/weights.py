"""Brings the right operands of products into the order that the target reads, and stores each weight once."""

import dataclasses
from collections import Counter

from gpuconv.ir import index as ix
from gpuconv.ir.expr import Choose, Expr, Load, choose, const, less
from gpuconv.ir.graph import Graph, Uses, merge_sources, with_loads
from gpuconv.ir.index import Index, Var
from gpuconv.ir.lanes import LANE, reads_whole_vectors
from gpuconv.ir.nodes import Attention, Codes, Map, MatMul, Node, Operand, Quantized, Rows, Stored, Variable
from gpuconv.ir.shape import axes, max_elements
from gpuconv.layout.codes import pack_codes
from gpuconv.layout.matrices import PANEL, Matrix, joined, matrix_of
from gpuconv.layout.tables import transposed_table
from gpuconv.options import Destination
from gpuconv.passes import clean
from gpuconv.passes.cleanup import is_static
from gpuconv.passes.matching import embeddings

_MANY_ROWS = 16
_MAX_PACKING_GROWTH = 4
_MAX_MERGED_BYTES = 1 << 25
_MAX_STEPS_TO_ATTENTION = 12


def lay_out_weights(graph: Graph, destination: Destination, fired: Counter[str], *, alone: bool) -> Graph:
    order = destination.traits.weights_order if destination.sgemm_rewrites else "rows"
    tables = {load.node for node in graph.nodes for load in embeddings(node)}
    families = _projections(graph) if destination.traits.workgroups else {}
    products = [node for node in graph.nodes if isinstance(node, MatMul)]
    few_rows = {node.operands[1] for node in products if ix.low(node.shape[1]) < _MANY_ROWS}
    tiled = {node.operands[1] for node in products if alone and destination.traits.workgroups} - few_rows
    laid: dict[Operand, Operand | None] = {}
    merged: dict[tuple[Operand, Operand], Node] = {}
    joints: dict[Operand, Operand] = {}
    tied: dict[Node, Operand] = {}

    def merge_projections(node: Node, uses: Uses) -> Node | None:
        """Attention's three projections of one input become one wider product.

        before:  x ─┬─ matmul(Wq)    after:  x ─ matmul([Wq Wk Wv]) ─┬─ slice
                    ├─ matmul(Wk)                                    ├─ slice
                    └─ matmul(Wv)                                    └─ slice

        Other siblings stay apart: merging would cost them their epilogues, which attention can do as it reads.
        """
        # The sweep rebuilds products, but not their weights, so those identify them.
        if not isinstance(node, MatMul) or not (family := families.get(node.operands[1])):
            return None
        weights = [member.operands[1] for member in family]
        if weights[0] not in joints:
            joints[weights[0]] = joined(list(family.values())).laid(order, for_tiles=weights[0] in tiled)
        if (pair := (node.operands[0], joints[weights[0]])) not in merged:
            merged[pair] = MatMul(
                operands=pair,
                rounds_to_int8=all(isinstance(member, MatMul) and member.rounds_to_int8 for member in family),
                sources=merge_sources(*(member.sources for member in family)),
                encoding=max((member.encoding for member in family), key=lambda encoding: encoding.bits),
            )
        start = sum(other.shape[2] for other in weights[: weights.index(node.operands[1])])
        return Map.of(Operand.trace(node.shape, lambda g, m, n: merged[pair].at([g, m, start + n])))

    def pack_weights(node: Node, uses: Uses) -> Node | None:
        if not isinstance(node, MatMul):
            return None
        a, b = node.operands
        if b not in laid:
            laid[b] = _laid(b, order, for_tiles=b in tiled)
        if (right := laid[b]) and (table := transposed_table(b)) in tables:
            row, k = axes(table.shape)
            tied[table] = Operand(table.shape, right.at([0, k, row]))
        if order == "depth":
            return _along_depth(node, right)
        right = right or (_in_panels(b, node.sources) if order == "panels" else None)
        return dataclasses.replace(node, operands=(a, right)) if right else None

    def share_tied_table(node: Node, uses: Uses) -> Node | None:
        """A language model's last product often has its table of embeddings as weights. Lookups can read those."""
        if tied.keys().isdisjoint(node.inputs):
            return None
        return with_loads(node, lambda load: tied[load.node].at(load.indices) if load.node in tied else None)

    graph = graph.rewrite(merge_projections, fired).rewrite(pack_weights, fired).rewrite(share_tied_table, fired)
    return clean(pack_codes(graph))


def _is_worth_packing(weights: Operand) -> bool:
    held = sum(max_elements(source.shape) * (1 + isinstance(source, Codes)) for source in weights.inputs)
    return is_static(weights) and 0 < max_elements(weights.shape) <= _MAX_PACKING_GROWTH * held


def _laid(weights: Operand, order: str, *, for_tiles: bool) -> Operand | None:
    """Where the model computes its weights from codes in some way of its own, only the codes are arranged."""
    if not _is_worth_packing(weights):
        return None
    if matrix := matrix_of(weights):
        return matrix.laid(order, for_tiles=for_tiles)

    def arranged(x: Expr) -> Expr:
        if isinstance(x, Choose) or not any(isinstance(load.node, Codes | Quantized) for load in x.loads):
            return x  # what lies behind a condition may be out of range
        part = Operand(weights.shape, x)
        if len(x.loads) == 1 and _is_worth_packing(part) and (matrix := matrix_of(part)):
            return matrix.laid(order, for_tiles=for_tiles).body
        return x if isinstance(x, Load) else x.rebuild(list(map(arranged, x.args)), x.indices)

    return Operand(weights.shape, arranged(weights.body))


def _projections(graph: Graph) -> dict[Operand, dict[Node, Matrix]]:
    """For the weights of each product that feeds attention or a cache, all such products of the same input."""
    ends = [source for node in graph.nodes if isinstance(node, Attention) for source in node.inputs]
    ends += [store.value for store in graph.stores if store.adds_rows and isinstance(store.variable, Variable)]
    for _ in range(_MAX_STEPS_TO_ATTENTION):
        ends = list(dict.fromkeys(s for end in ends for s in (end.inputs if isinstance(end, Map | Rows) else [end])))
    groups: dict[tuple[object, ...], dict[Node, Matrix]] = {}
    for node in sorted((end for end in ends if isinstance(end, MatMul)), key=graph.nodes.index):
        a, b = node.operands
        if b.shape[2] % 4 == 0 and _is_worth_packing(b) and (matrix := matrix_of(b)):
            groups.setdefault((a, matrix.kind), {})[node] = matrix
    # Weights are stored once, so all their readers must merge alike, as the two sides of a merged decoder do.
    alike = Counter(frozenset(node.operands[1] for node in group) for group in groups.values())
    families: dict[Operand, dict[Node, Matrix]] = {}
    for group in groups.values():
        readers = alike[frozenset(node.operands[1] for node in group)]
        own = {n: matrix for n, matrix in group.items() if all(graph.uses[s] == readers for s in n.operands[1].inputs)}
        if len(own) > 1 and sum(matrix.bytes for matrix in own.values()) <= _MAX_MERGED_BYTES:
            families |= {node.operands[1]: own for node in own}
    return families


def _along_depth(node: MatMul, right: Operand | None) -> Node:
    """For textures: a texel of either operand holds four steps of K, so two fetches feed four multiplications.

    before:  a[m, k] × b[k, n]
    after:   a'[m, K↑4] × b'[k // 4, n % 4, n // 4, k % 4]

    K is padded with zeros. The right operand's order also lets neighbouring fragments fetch neighbouring
    texels. A computed operand gets a Map that fuses into its producer.
    """
    a, b = node.operands
    count, rows, columns = node.shape
    depth, zero = ix.ceil_div(node.depth, 4) * 4, const(0, node.dtype)
    left = Operand.trace((count, rows, depth), lambda g, m, k: choose(less(k, node.depth), a.at([g, m, k]), zero))
    g, m, k = axes(left.shape)
    whole = reads_whole_vectors(left.at([g, m, Var("k", depth // 4).index * 4 + LANE]))
    if not whole and max_elements(left.shape) <= 2 * sum(max_elements(source.shape) for source in a.inputs):
        left = Stored.of(left, node.sources).read()

    def element(g: Index, step: Index, lane: Index, column: Index, k: Index) -> Expr:
        inside = less(step * 4 + k, node.depth) & less(column * 4 + lane, columns)
        return choose(inside, b.at([g, step * 4 + k, column * 4 + lane]), zero)

    g, k, n = axes(shape := (count, depth, columns))
    if right:
        body = choose(less(k, right.shape[1]), right.at([g, k, n]), zero)
    else:
        blocks = Stored.of(Operand.trace((count, depth // 4, 4, ix.ceil_div(columns, 4), 4), element), node.sources)
        body = blocks.at([g, k // 4, n % 4, n // 4, k % 4])
    return dataclasses.replace(node, operands=(left, Operand(shape, body)))


def _in_panels(b: Operand, sources: tuple[str, ...]) -> Operand:
    """For a CPU: a computed right operand as panels of a few columns, which the inner loop reads from end to end.

    before:  b[k, n]
    after:   b'[n // 8, k, n % 8]
    """
    count, depth, columns = b.shape

    def element(g: Index, panel: Index, k: Index, n: Index) -> Expr:
        return choose(less(panel * PANEL + n, columns), b.at([g, k, panel * PANEL + n]), const(0, b.body.dtype))

    panels = Stored.of(Operand.trace((count, ix.ceil_div(columns, PANEL), depth, PANEL), element), sources)
    return Operand.trace(b.shape, lambda g, k, n: panels.at([g, n // PANEL, k, n % PANEL]))
