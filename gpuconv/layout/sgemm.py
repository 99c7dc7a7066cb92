"""Brings convolutions and matrix products to the one form that kernels compute: [G, M, K] × [G, K, N]."""

import dataclasses
from collections import Counter
from collections.abc import Callable

import numpy as np

from gpuconv.ir import index as ix
from gpuconv.ir.expr import Expr, Load, choose, const, less
from gpuconv.ir.graph import Graph, Uses, ancestors, merge_sources, with_inputs
from gpuconv.ir.index import Index, Var
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.lanes import LANE, reads_whole_vectors
from gpuconv.ir.nodes import Attention, Codes, Constant, Conv, Map, MatMul, Node, Operand, Reduce, Rows, Stored
from gpuconv.ir.shape import Shape, axes, axis_vars, flatten, max_elements, unflatten
from gpuconv.layout.codes import has_codes, rearranged
from gpuconv.passes.cleanup import is_static

PANEL = 8
_NARROW_GROUP = 8  # a group with no more filters than this fills no tile
_MAX_PACKING_GROWTH = 4
_MAX_MERGED_BYTES = 1 << 25


def lower_conv(node: Node, uses: Uses) -> Node | None:
    """A convolution is a product whose left operand reads the windows in place, or with narrow groups a plain sum."""
    if not isinstance(node, Conv):
        return None
    filters = node.operands[1]
    width = filters.shape[-1] // node.groups
    if node.groups == 1 or ix.high(width) > _NARROW_GROUP:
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


def pack_weights(node: Node, uses: Uses) -> Node | None:
    """Store a constant right operand as [G, K, N], with rows padded to whole vectors."""
    if not isinstance(node, MatMul) or not is_static(weights := node.operands[1]) or not weights.inputs:
        return None
    if max_elements(weights.shape) > 2 ** has_codes(weights) * _MAX_PACKING_GROWTH * sum(
        max_elements(s.shape) for s in weights.inputs
    ):
        return None
    laid = _by_parts(weights, lambda part: packed(evaluate(Map.of(part)), part))
    return dataclasses.replace(node, operands=(node.operands[0], laid))


def _by_parts(weights: Operand, lay: Callable[[Operand], Operand]) -> Operand:
    return rearranged(weights, lay) if is_static(weights) and has_codes(weights) else lay(weights)


def _constant(data: np.ndarray, source: Operand | None) -> Constant:
    return Codes(data=data.astype(np.uint8)) if source and has_codes(source) else Constant(data=data)


def packed(data: np.ndarray, source: Operand | None = None) -> Operand:
    shape = data.shape
    if spare := -shape[-1] % 4:
        data = np.pad(data, [(0, 0), (0, 0), (0, spare)])
    return Operand(shape, _constant(data, source).at(axes(shape)))


def merge_sibling_products(graph: Graph, fired: Counter[str] | None) -> Graph:
    """Attention's three projections of one input become one wider product.

    before:  x ─┬─ matmul(Wq)    after:  x ─ matmul([Wq Wk Wv]) ─┬─ slice
                ├─ matmul(Wk)                                    ├─ slice
                └─ matmul(Wv)                                    └─ slice

    Other siblings stay apart: merging would cost them their epilogues, which attention can do as it reads.
    """
    families: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if isinstance(node, Attention):
            groups: dict[Operand, list[Node]] = {}
            for product in dict.fromkeys(filter(None, (_projection(o, graph.uses) for o in node.operands))):
                groups.setdefault(product.operands[0], []).append(product)
            for group in groups.values():
                if len(group) > 1 and sum(_weights(member).nbytes for member in group) <= _MAX_MERGED_BYTES:
                    families.update({member.operands[1].inputs[0]: group for member in group})
    merged: dict[Node, MatMul] = {}

    def merge_projections(node: Node, uses: Uses) -> Node | None:
        # The sweep rebuilds products, but not their weights, so those identify them.
        weights = node.operands[1].inputs if isinstance(node, MatMul) else ()
        if not weights or weights[0] not in families:
            return None
        group = families[weights[0]]
        if group[0] not in merged:
            operands = node.operands[0], packed(np.concatenate([_weights(member) for member in group], axis=-1))
            merged[group[0]] = MatMul(operands=operands, sources=merge_sources(*(member.sources for member in group)))
        before = group[: [member.operands[1].inputs for member in group].index(weights)]
        start = sum(_weights(member).shape[-1] for member in before)
        return Map.of(Operand.trace(node.shape, lambda g, m, n: merged[group[0]].at([g, m, start + n])))

    return graph.rewrite(merge_projections, fired)


def _projection(operand: Operand, uses: Uses) -> Node | None:
    """The product with packed weights that an operand comes from, past a bias or a scale."""
    computed = [source for source in operand.inputs if not isinstance(source, Constant)]
    if len(computed) != 1 or uses[node := computed[0]] != 1:
        return None
    if isinstance(node, Map):
        return _projection(node.operands[0], uses)
    if not isinstance(node, MatMul) or not isinstance(load := node.operands[1].body, Load):
        return None
    whole = type(load.node) is Constant and node.operands[1] == load.node.read()
    return node if whole and uses[load.node] == 1 else None


def _weights(product: Node) -> np.ndarray:
    source = product.operands[1].inputs[0]
    assert isinstance(source, Constant)
    return source.data


def expand_fully(node: Node) -> Node:
    """A Rows or Attention node as Maps, Reduces and three-dimensional products."""
    replaced: dict[Node, Node] = {}
    root = node.expand()
    for part in ancestors([root], dict.fromkeys(node.inputs)):
        new = with_inputs(part, replaced)
        replaced[part] = new.expand() if isinstance(new, Rows) else flatten_batches(new, Counter()) or new
    return replaced[root]


def pack_along_depth(node: Node, uses: Uses) -> Node | None:
    """For textures: a texel of either operand holds four steps of K, so two fetches feed four multiplications.

    before:  a[m, k] × b[k, n]
    after:   a'[m, K↑4] × b'[k // 4, n % 4, n // 4, k % 4]

    K is padded with zeros. The right operand's order also lets neighbouring fragments fetch neighbouring
    texels. A constant is rearranged now, and a computed operand gets a Map that fuses into its producer.
    """
    if not isinstance(node, MatMul):
        return None
    a, b = node.operands
    count, rows, columns = node.shape
    depth, zero = ix.ceil_div(node.depth, 4) * 4, const(0, node.dtype)
    left = Operand.trace((count, rows, depth), lambda g, m, k: choose(less(k, node.depth), a.at([g, m, k]), zero))
    g, m, _ = axes(left.shape)
    stored = sum(max_elements(source.shape) for source in a.inputs)
    if (
        not reads_whole_vectors(left.at([g, m, Var("k", depth // 4).index * 4 + LANE]))
        and max_elements(left.shape) <= 2 * stored
    ):
        left = _stored(left, node.sources).read()

    def in_blocks(part: Operand, shape: Shape | None = None) -> Operand:
        def element(g: Index, step: Index, lane: Index, column: Index, k: Index) -> Expr:
            inside = less(step * 4 + k, node.depth) & less(column * 4 + lane, columns)
            return choose(inside, part.at([g, step * 4 + k, column * 4 + lane]), const(0, part.body.dtype))

        blocks = _stored(Operand.trace((count, depth // 4, 4, ix.ceil_div(columns, 4), 4), element), node.sources)
        return Operand.trace(shape or part.shape, lambda g, k, n: blocks.at([g, k // 4, n % 4, n // 4, k % 4]))

    if is_static(b) and has_codes(b):
        laid = rearranged(b, in_blocks)
        right = Operand.trace(
            (count, depth, columns), lambda g, k, n: choose(less(k, node.depth), laid.at([g, k, n]), zero)
        )
    else:
        right = in_blocks(b, (count, depth, columns))
    return dataclasses.replace(node, operands=(left, right))


def pack_panels(node: Node, uses: Uses) -> Node | None:
    """For a CPU: the right operand as panels of a few columns, each of which the inner loop reads from end to end.

    before:  a[m, k] × b[k, n]
    after:   a[m, k] × b'[n // 8, k, n % 8]
    """
    if not isinstance(node, MatMul):
        return None
    a, b = node.operands
    count, depth, columns = b.shape

    def in_panels(part: Operand) -> Operand:
        def element(g: Index, panel: Index, k: Index, n: Index) -> Expr:
            inside = less(panel * PANEL + n, columns)
            return choose(inside, part.at([g, k, panel * PANEL + n]), const(0, part.body.dtype))

        panels = _stored(Operand.trace((count, ix.ceil_div(columns, PANEL), depth, PANEL), element), node.sources)
        return Operand.trace(b.shape, lambda g, k, n: panels.at([g, n // PANEL, k, n % PANEL]))

    return dataclasses.replace(node, operands=(a, _by_parts(b, in_panels)))


def _stored(operand: Operand, sources: tuple[str, ...]) -> Node:
    small = max_elements(operand.shape) <= 16 * sum(max_elements(source.shape) for source in operand.inputs)
    return (
        _constant(evaluate(Map.of(operand)), operand) if is_static(operand) and small else Stored.of(operand, sources)
    )
