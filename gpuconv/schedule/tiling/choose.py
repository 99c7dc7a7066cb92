"""Picks the algorithm and the tile for a node from its shape."""

import dataclasses
import math
from itertools import product

from gpuconv.errors import LimitError
from gpuconv.gpus import GPUS
from gpuconv.ir import index as ix
from gpuconv.ir.few_rows import AttentionParts, AttentionSum, MatVec
from gpuconv.ir.graph import Graph, Uses
from gpuconv.ir.nodes import Attention, Foreign, MatMul, Node, Reduce, Rows
from gpuconv.ir.rounded import Rounded
from gpuconv.ir.shape import axis_vars
from gpuconv.layout.axis_order import innermost_axis
from gpuconv.layout.products import expand_fully
from gpuconv.passes import clean
from gpuconv.schedule.tiling.attention_tiles import attention_tiles
from gpuconv.schedule.tiling.few_tiles import has_few_queries, has_few_rows, keys_tiles, vector_tiles
from gpuconv.schedule.tiling.gemm_tiles import candidates, choose_gemm, multiplies_halves, unpacks_by_words
from gpuconv.schedule.tiling.signature import measured, signature
from gpuconv.schedule.tiling.sizes import power_of_two_above, power_of_two_below
from gpuconv.schedule.tiling.tiles import (
    Choice,
    ElementTile,
    GemmTile,
    LoopTile,
    ReduceTile,
    TexelTile,
    Tile,
    VectorTile,
)
from gpuconv.schedule.tiling.unit_tiles import (
    dot_parts,
    dot_tiles,
    matrix_attention_tiles,
    matrix_choices,
    uses_dots,
    uses_matrix_units,
)
from gpuconv.schedule.variant import Variant
from gpuconv.target import SUBGROUPS

_MAX_WINDOW_PARTS = 1400  # of an unrolled window's expression
_MAX_WINDOW, _MAX_GROUP_WINDOW = 81, 256
_WINDOW_SLACK = 4
_MAX_ROW = 1 << 17
_MAX_SERIAL = 1 << 14  # some drivers silently stop a shader after 65,535 loop iterations


def expand_untiled(graph: Graph, variant: Variant) -> Graph:
    """A heavy node that no tile can run becomes the simpler nodes that define it."""

    def expand_heavy_node(node: Node, uses: Uses) -> Node | None:
        too_long = isinstance(node, Rows) and ix.high(node.shape[-1]) > _MAX_ROW
        untiled = too_long or (isinstance(node, Attention) and not variant.once(possible_tiles, node))
        return expand_fully(node) if untiled else None

    expanded = graph.rewrite(expand_heavy_node)
    return graph if expanded is graph else clean(expanded)


def product_parts(node: MatMul, variant: Variant) -> int:
    """Into how many parts to split K."""
    if variant.traits.one_memory or has_few_rows(node, variant):
        return 1
    if variant.texels:
        return -(-ix.high(node.depth) // _MAX_SERIAL)
    if uses_dots(node, variant):
        return dot_parts(node, variant)
    if uses_matrix_units(node, variant):
        return matrix_choices(node, variant, may_split=True)[0].parts
    if multiplies_halves(node, variant):
        return choose_gemm(node, variant, may_split=True).parts
    return (measured(node, variant) or choose_gemm(node, variant, may_split=True)).parts


def reduction_parts(outputs: int, length: int, variant: Variant) -> int:
    """Enough partial sums to keep the device busy, as long as each still has a fair amount to do."""
    if variant.traits.one_memory:
        return math.isqrt(length) // 4 if length > 512 else 1  # for accuracy: a long running sum loses digits
    team, least = (1, 128) if variant.texels else (16, 1024)
    busy = min(2 * variant.gpu.busy_threads // (outputs * team), length // least) if length > 2 * least else 1
    return max(busy, -(-length // _MAX_SERIAL))


def choose_tile(node: Node, variant: Variant) -> Tile:
    if not variant.traits.workgroups:
        return TexelTile() if variant.texels else LoopTile()
    if isinstance(node, Foreign):
        return ElementTile(node.invocations)
    if isinstance(node, AttentionSum | Rounded):
        return ElementTile(min(variant.limits.max_workgroup_invocations, 64))
    tile = _measured_tile(node, variant) or _modelled_tile(node, variant)
    if SUBGROUPS in variant.features and isinstance(tile, VectorTile | ReduceTile) and tile.shuffles:
        return dataclasses.replace(tile, subgroups=True)
    if isinstance(tile, GemmTile):
        return dataclasses.replace(tile, by_words=unpacks_by_words(node, tile, variant))
    return tile


def _measured_tile(node: Node, variant: Variant) -> Tile | None:
    if not variant.tuning:
        return None
    tile = variant.part_tiles.get(signature(node, variant)) or (measured(node, variant) or Choice(LoopTile())).tile
    roomy = dataclasses.replace(variant, gpu=GPUS["discrete"])  # a measurement outweighs the model of registers
    return tile if tile in possible_tiles(node, variant) or tile in possible_tiles(node, roomy) else None


def possible_tiles(node: Node, variant: Variant) -> list[Tile]:
    """All that can run the node on WebGPU, for tuning to try."""
    if isinstance(node, MatMul):
        if uses_dots(node, variant):
            return list(dot_tiles(node, variant))
        if uses_matrix_units(node, variant):
            return [choice.tile for choice in matrix_choices(node, variant)]
        return (
            [choose_gemm(node, variant).tile]
            if multiplies_halves(node, variant)
            else list(candidates(variant.limits).tiles)
        )
    if isinstance(node, MatVec):
        return list(vector_tiles(node, variant))
    if isinstance(node, Attention):
        few = isinstance(node, AttentionParts) or has_few_queries(node, variant)
        if not few and uses_matrix_units(node, variant):
            return list(matrix_attention_tiles(node, variant))
        return list(keys_tiles(node, variant) if few else attention_tiles(node, variant))
    usual = _modelled_tile(node, variant)
    most = min(variant.limits.max_workgroup_invocations, variant.limits.max_workgroup_bytes // 16, 256)
    sizes = [threads for threads in (32, 64, 128, 256) if threads <= most]
    if isinstance(usual, ElementTile):
        longest = min(ix.low(node.shape[usual.axis]), 4) if isinstance(node, Reduce) and len(node.shape) > 2 else 1
        return [
            ElementTile(threads, usual.axis, block, usual.loops)
            for threads in sizes
            for block in (1, 2, 4)
            if block <= max(longest, 1)
        ]
    assert isinstance(usual, ReduceTile)
    slices = [usual.slices * 4 >> shift for shift in range(5) if usual.slices * 4 >> shift]
    return [ReduceTile(threads // n, n, usual.along) for threads in sizes for n in slices if n <= threads]


def _modelled_tile(node: Node, variant: Variant) -> Tile:
    limits = variant.limits
    if isinstance(node, MatMul) and not uses_dots(node, variant) and not uses_matrix_units(node, variant):
        return choose_gemm(node, variant).tile
    if isinstance(node, Attention | MatVec | MatMul):
        return possible_tiles(node, variant)[0]
    threads = power_of_two_below(min(limits.max_workgroup_invocations, limits.max_workgroup_bytes // 16, 256))
    if isinstance(node, Rows):
        if threads < 16:
            raise LimitError(
                f"{node.kind} needs max_workgroup_invocations of at least 16 and max_workgroup_bytes of 256"
            )
        return _row_tile(variant.typical(ix.product(node.shape[:-1])), ix.high(node.shape[-1]), threads, variant)
    if isinstance(node, Reduce):
        return _window_tile(node, threads, variant) or _reduce_tile(node, threads, variant)
    return ElementTile(min(threads, 128))


def _unroll(variant: Variant) -> int:
    return 2 if variant.gpu.has_few_registers else 4


def _row_tile(rows: int, length: int, threads: int, variant: Variant) -> ReduceTile:
    vectors = -(-length // 4)
    each = 1 if rows * vectors < variant.gpu.busy_threads else 4
    slices = min(power_of_two_above(vectors / each), threads)
    return ReduceTile(max(min(threads, 128) // slices, 1), slices, along=True, unroll=_unroll(variant))


def _window_tile(node: Reduce, threads: int, variant: Variant) -> ElementTile | None:
    """Pooling, and convolution in narrow groups: a short sum for each of many outputs."""
    window, operand = ix.product(node.extents), node.operands[0]
    if not isinstance(window, int):
        return None
    outputs, axis = variant.typical(ix.product(node.shape)), max(len(node.shape) - 2, 0)
    has_neighbours = len(node.shape) > 2 and node.count > 1 and ix.low(node.shape[axis]) >= 4
    block = min(max(outputs // (4 * variant.gpu.busy_threads), 1 + (window >= 25)), 4) if has_neighbours else 1
    if window > 16 and (innermost_axis(operand) or 0) >= len(node.shape):
        # Threads that share a row would read it better, unless each has weights that serve several outputs.
        place = axis_vars(operand.shape)[axis]
        weighted = has_neighbours and any(place not in load.variables for load in operand.body.loads)
        if not weighted or window > _MAX_GROUP_WINDOW or outputs < variant.gpu.busy_threads // 8:
            return None
        block = 4
    elif window > _MAX_WINDOW:
        return None
    block, size = power_of_two_below(block), operand.body.size
    for loops, each in product(range(node.count if has_neighbours else 1), (block, max(block // 2, 1), 1)):
        taps, row = ix.high(ix.product(node.extents[loops:])), ix.high(node.extents[-1])
        # Compilers load every vector of an unrolled window before they use any.
        registers = 4 * (taps * len(operand.body.loads) + (each - 1) * taps // row + each)
        frugal = registers <= variant.gpu.registers + _WINDOW_SLACK or variant.gpu.fitted
        if (
            taps <= _MAX_WINDOW
            and taps * each * size <= _MAX_WINDOW_PARTS
            and frugal
            and (each == block or not variant.gpu.fitted)
        ):
            return ElementTile(min(threads, 128), axis, each, loops)
    return None


def _reduce_tile(node: Reduce, threads: int, variant: Variant) -> ReduceTile:
    outputs, length = variant.typical(ix.product(node.shape)), variant.typical(ix.product(node.extents))
    innermost = innermost_axis(node.operands[0])
    if outputs == 1 or innermost is None or innermost >= len(node.shape):
        return _row_tile(outputs, length, threads, variant)
    vectors = -(-outputs // 4)
    slices = min(
        power_of_two_above(variant.gpu.busy_threads / vectors), power_of_two_above(length / 4), max(threads // 4, 1)
    )
    return ReduceTile(min(threads // slices, power_of_two_above(vectors)), slices, along=False, unroll=_unroll(variant))
