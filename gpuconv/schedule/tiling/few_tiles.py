"""Tiles for products and attention over a few rows."""

from itertools import product

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.expr import transform
from gpuconv.ir.few_rows import MatVec
from gpuconv.ir.index import Index, Var
from gpuconv.ir.lanes import offset_of
from gpuconv.ir.nodes import Attention, MatMul, Node, Operand
from gpuconv.ir.shape import axis_vars
from gpuconv.schedule.tiling.attention_tiles import attention_tiles
from gpuconv.schedule.tiling.signature import measured, stored_bits
from gpuconv.schedule.tiling.sizes import power_of_two_above, power_of_two_below
from gpuconv.schedule.tiling.tiles import AttentionTile, GemmTile, KeysTile, VectorTile
from gpuconv.schedule.variant import Variant

_FEW = 4
_LEAST_DEPTH = 32
_MOST_TRIPS = 1 << 13  # some drivers silently stop a shader after 65,535 iterations of all its loops
_MOST_QUERIES = 8
_MOST_PARTS = 32


def _threads(variant: Variant) -> int:
    return power_of_two_below(min(variant.limits.max_workgroup_invocations, variant.limits.max_workgroup_bytes // 64))


def has_few_rows(node: Node, variant: Variant) -> bool:
    """Whether it is a product that runs as matrix × vector."""
    if not isinstance(node, MatMul) or not variant.traits.workgroups or not 0 < ix.high(node.shape[1]) <= _FEW:
        return False
    if (choice := measured(node, variant)) and isinstance(choice.tile, GemmTile):
        return False
    room = _threads(variant) >= 64 and variant.limits.max_workgroup_bytes >= 1 << 14
    return room and _LEAST_DEPTH <= ix.high(node.depth) <= 16 * _MOST_TRIPS


def vector_tiles(node: MatVec, variant: Variant) -> list[VectorTile]:
    """Best first."""
    right, gpu = node.rights[0], variant.gpu
    run = 8 if stored_bits(right) < 8 else 4
    along, sums = _lies_along_depth(right, run), ix.high(node.shape[1]) * len(node.rights)
    vectors = variant.typical(node.shape[0] * ix.ceil_div(node.shape[2], 4))
    wide = not along and vectors >= 8 * gpu.units  # enough for each workgroup to read whole lines of memory
    run = 8 if wide and sums == 1 and gpu.registers >= 128 else run
    runs = -(-ix.high(node.depth) // run)
    tiles = [
        VectorTile(threads // slices, slices, columns, run, along)
        for threads, slices, columns in product((64, 128, 256), (2, 4, 8, 16, 32, 64, 128, 256), (1, 2, 4))
        if slices <= threads <= _threads(variant)
        and runs <= slices * _MOST_TRIPS
        and 16 * threads * (sums * columns + bool(node.ops)) <= variant.limits.max_workgroup_bytes
    ]
    busy = 4 * gpu.busy_threads
    # Packed weights are so small that reading the row costs more, unless several columns share it.
    columns = 2 if along and sums == 1 and vectors * min(runs // 4, 64) >= 2 * busy else 1
    least, most = (8, 256) if along else (4, 64)
    slices = max(min(power_of_two_above(busy * columns / vectors), power_of_two_below(max(runs // 2, 1)), most), least)
    threads = max(128, slices * (1 if along else 4))
    if wide:
        slices = min(power_of_two_below(max(runs // 2, 4)), 32)
        threads = max(128, 8 * slices)

    def distance(tile: VectorTile) -> tuple[int, ...]:
        pairs = (tile.columns, columns), (tile.threads, min(threads, _threads(variant))), (tile.slices, slices)
        narrow = not along and tile.across < 4  # neighbours would not fill a sector of memory
        return narrow, *(abs(a.bit_length() - b.bit_length()) for a, b in pairs)

    return sorted(tiles, key=distance)


def _lies_along_depth(matrix: Operand, run: int) -> bool:
    """Whether the next run of K is nearer in memory than the next vector of columns."""
    load = max(matrix.body.loads, key=lambda load: load.node.max_bytes, default=None)
    if load is None or load.lookups:
        return False
    g, k, n = axis_vars(matrix.shape)
    origin, down, across = (
        ix.high(ix.substitute(offset_of(load), {g: 0, k: a, n: b})) for a, b in ((0, 0), (run, 0), (0, 4))
    )
    return abs(down - origin) < abs(across - origin)


def has_few_queries(node: Attention, variant: Variant) -> bool:
    if (
        (choice := measured(node, variant))
        and isinstance(choice.tile, AttentionTile)
        and attention_tiles(node, variant)
    ):
        return False
    return ix.high(node.operands[0].shape[-2]) <= _FEW and bool(keys_tiles(node, variant))


def keys_tiles(node: Attention, variant: Variant) -> list[KeysTile]:
    """Best first: the more queries share a workgroup, the fewer times a key is read."""
    q, k, _, v = node.operands
    depth, width, queries = q.shape[-1], v.shape[-1], ix.high(q.shape[-2])
    if not isinstance(depth, int) or not isinstance(width, int) or node.dtype != FLOAT32 or not depth * width * queries:
        return []
    axis, shared = _shared_heads(k, v)
    tiles = [
        KeysTile(threads, axis, heads, each)
        for threads, heads, each in product((64, 128), range(1, shared + 1), range(1, min(queries, _MOST_QUERIES) + 1))
        if threads <= variant.limits.max_workgroup_invocations
        and shared % heads == 0
        and heads * each * -(-width // (4 * threads)) <= _MOST_QUERIES
    ]
    tiles = [tile for tile in tiles if tile.workgroup_bytes(depth, width) <= variant.limits.max_workgroup_bytes]
    return sorted(tiles, key=lambda tile: (shared // tile.heads * -(-queries // tile.queries), tile.rows, tile.threads))


def _shared_heads(k: Operand, v: Operand) -> tuple[int, int]:
    """A batch axis, and how many neighbours along it have the same keys and values."""
    best = 0, 1
    for axis, extent in enumerate(k.shape[:-2]):
        for count in range(best[1] + 1, extent + 1 if isinstance(extent, int) and extent <= 256 else 0):
            member = Var("member", count)
            head = {axis_vars(k.shape)[axis]: Var("group", extent // count).index * count + member.index}
            if extent % count == 0 and all(member not in transform(x.body, head).variables for x in (k, v)):
                best = axis, count
    return best


def key_parts(node: Attention, variant: Variant) -> Index:
    """Enough to fill the device, as far as there are blocks of keys."""
    tile, (q, k, _, _) = keys_tiles(node, variant)[0], node.operands
    groups = variant.typical(ix.product(q.shape[:-2]) * ix.ceil_div(q.shape[-2], tile.queries)) // tile.heads
    blocks = ix.maximum(ix.ceil_div(k.shape[-2], tile.threads), 1)
    wanted = min(power_of_two_above(16 * variant.gpu.units / max(groups, 1)), _MOST_PARTS)
    trips = ix.high(blocks) * (ix.high(q.shape[-1]) // 16 + tile.threads // 4)
    parts = max(wanted if ix.high(blocks) > 4 else 1, -(-trips // _MOST_TRIPS))
    return ix.minimum(blocks, parts)
