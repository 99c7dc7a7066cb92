"""Tiles for int8 dot products and for matrix units, chosen by how well they fill the device."""

import math
from itertools import product

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32, UINT32, Encoding
from gpuconv.ir.nodes import Attention, MatMul, Node, Operand, Weights
from gpuconv.ir.rounded import BLOCK
from gpuconv.schedule.dots import is_exact, is_rounded, may_round
from gpuconv.schedule.tiling.sizes import MAX_PARTIAL_SUMS
from gpuconv.schedule.tiling.tiles import Choice, DotTile, MatrixAttentionTile, MatrixTile
from gpuconv.schedule.variant import Variant
from gpuconv.target import DOTS, MATRIX

_PLAIN_SHARE = 0.5  # of the GPU's float32 peak, for register tiles
_STEP_US = 0.25  # the least that a step of K takes, since it waits for memory
_UNIT_BYTES, _UNIT_REGISTERS = 48 << 10, 1 << 16  # that the workgroups on one compute unit share
_PARTS = (1, 2, 3, 4, 6, 8)
_SMALL = 1 << 12


def holds_halves(operand: Operand) -> bool:
    """Whether it is float16 already, or weights in fewer bits, give or take a bias or a rotation."""

    def is_half(source: Node) -> bool:
        small = isinstance(source, Weights) and (source.dtype == UINT32 or source.max_bytes < 4 * _SMALL)
        return small or source.encoding is Encoding.FLOAT16

    return operand.body.dtype == FLOAT32 and bool(operand.inputs) and is_half(max(operand.inputs, key=_elements))


def _elements(node: Node) -> int:
    return ix.high(ix.product(node.shape))


def plain_us(node: MatMul, variant: Variant) -> float:
    return 2 * variant.typical(ix.product(node.shape) * node.depth) / (variant.gpu.tflops * 1e6 * _PLAIN_SHARE)


def _sizes(node: MatMul, variant: Variant) -> list[tuple[int, ...]]:
    return list(zip(*map(variant.sampled, (*node.shape, node.depth))))


def _time(tile: DotTile | MatrixTile, sizes: tuple[int, ...], parts: int, variant: Variant) -> float:
    """Microseconds. `dearness` is the time of a multiplication over that at float32's peak, as fitted on an H200:
    the more operands a tile moves for each, through memory and through registers, the dearer it is."""
    (count, m, n, k), gpu = sizes, variant.gpu
    staged, held = 1 / tile.height + 1 / tile.width, 1 / tile.rows + 1 / tile.columns
    if isinstance(tile, MatrixTile):
        depth, dearness = tile.depth, 4.6 * staged + 0.25 * held + 2.1 / tile.depth
        registers = tile.threads * (64 + 8 * tile.rows * tile.columns)
        resident = max(min(_UNIT_BYTES // tile.workgroup_bytes, _UNIT_REGISTERS // registers), 1)
    else:
        depth, dearness, resident = BLOCK, 0.39 + 2.5 * staged + 0.8 * held, 1 << 20
    groups, steps = parts * count * -(-m // tile.height) * -(-n // tile.width), -(-k // (parts * depth))
    each = 2 * tile.height * tile.width * depth * gpu.units / (gpu.tflops * 1e6) * dearness
    alone = max(each * 100 / tile.threads, _STEP_US)  # too few threads cannot hide their waits
    adding = 2 * gpu.dispatch_us + 6 * (parts + 1) * count * m * n / (gpu.gb_per_s * 1e3) if parts > 1 else 0
    full, rest = divmod(-(-groups // gpu.units), resident)
    return (steps + 1) * (
        full * math.hypot(resident * each, alone) + bool(rest) * math.hypot(rest * each, alone)
    ) + adding


def matrix_choices(node: MatMul, variant: Variant, *, may_split: bool = False) -> list[Choice]:
    """Best first."""
    sizes, limits = _sizes(node, variant), variant.limits
    shapes = product((1, 2, 4), (1, 2, 4), (1, 2, 4), (2, 4), (32, 64))
    times = {
        Choice(tile, parts): sum(_time(tile, size, parts, variant) for size in sizes)
        for tile in (MatrixTile(*each) for each in shapes)
        if 128 <= tile.threads <= min(limits.max_workgroup_invocations, 256)
        and tile.height * tile.width <= 1 << 14  # larger ones leave no registers for a second workgroup
        and tile.workgroup_bytes <= limits.max_workgroup_bytes
        and tile.depth * (tile.height + tile.width) <= (64 if tile.depth == 32 else 48) * tile.threads  # prefetched
        for parts in (_PARTS if may_split and 32 * _elements(node) <= variant.piece_bytes() else (1,))
        if parts == 1 or node.depth % (parts * tile.depth) == 0
    }
    return sorted(times, key=lambda choice: round(times[choice], 6))


def uses_matrix_units(node: Node, variant: Variant) -> bool:
    if MATRIX not in variant.features or not isinstance(node, MatMul | Attention):
        return False
    if isinstance(node, Attention):
        q, k, _, v = node.operands
        return (
            all(map(holds_halves, (q, k, v)))
            and ix.high(q.shape[-2]) >= 32
            and bool(matrix_attention_tiles(node, variant))
        )
    sizes = ix.high(node.shape[1]), ix.high(node.shape[2]), ix.high(node.depth)
    return min(sizes) >= 32 and node.depth % 4 == 0 and sizes[2] <= 1 << 17 and all(map(holds_halves, node.operands))


def matrix_attention_tiles(node: Attention, variant: Variant) -> list[MatrixAttentionTile]:
    depth, width = node.operands[0].shape[-1], node.shape[-1]
    if not isinstance(depth, int) or not isinstance(width, int) or max(depth, width) > 128:
        return []
    tiles = (MatrixAttentionTile(queries, keys) for queries, keys in product((64, 32), (32, 64)))
    sizes = -(-depth // 16) * 16, -(-width // 16) * 16
    return [tile for tile in tiles if tile.workgroup_bytes(*sizes) <= variant.limits.max_workgroup_bytes]


def uses_dots(node: Node, variant: Variant) -> bool:
    if DOTS not in variant.features or not isinstance(node, MatMul):
        return False
    settled = is_rounded(node) or is_exact(node)
    if not (settled or (may_round(node) and not uses_matrix_units(node, variant))) or not (
        tiles := dot_tiles(node, variant)
    ):
        return False
    if settled or not variant.gpu.fitted:
        return True
    # On a large GPU, a small product gains less than the dispatch that rounds its rows costs.
    sizes = _sizes(node, variant)[len(variant.samples) // 2]
    return _time(tiles[0], sizes, 1, variant) + 2 * variant.gpu.dispatch_us < plain_us(node, variant)


def dot_parts(node: MatMul, variant: Variant) -> int:
    """Into how many parts to split K. Exact sums stay whole."""
    if is_exact(node) or not may_round(node):
        return 1
    room = min(MAX_PARTIAL_SUMS, variant.piece_bytes() // 4)
    times = {
        parts: min(_dot_times(node, parts, variant).values())
        for parts in _PARTS
        if parts == 1 or (node.depth % (parts * BLOCK) == 0 and parts * _elements(node) <= room)
    }
    return min(times, key=times.__getitem__)


def dot_tiles(node: MatMul, variant: Variant) -> list[DotTile]:
    """Best first."""
    times = _dot_times(node, 1, variant)
    return sorted(times, key=times.__getitem__)


def _dot_times(node: MatMul, parts: int, variant: Variant) -> dict[DotTile, float]:
    sizes, limits, frugal = _sizes(node, variant), variant.limits, variant.gpu.registers < 128
    shapes = product((8, 16), (8, 16), *(((2, 4), (4,)) if frugal else ((2, 4, 6, 8), (4, 8, 12))))
    return {
        tile: round(sum(_time(tile, size, parts, variant) for size in sizes), 6)
        for tile in (DotTile(a, b, c, d, is_rounded(node), 2 if frugal else 8) for a, b, c, d in shapes)
        if tile.threads <= limits.max_workgroup_invocations
        and tile.workgroup_bytes <= limits.max_workgroup_bytes
        and tile.rows * tile.columns <= 64
    }
