"""Tiles for fused attention."""

import math
from itertools import product

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.masks import Within
from gpuconv.ir.nodes import Attention
from gpuconv.schedule.tiling.tiles import AttentionTile, StreamedTile
from gpuconv.schedule.variant import Variant

_MAX_HEAD = 160
_MAX_KEYS = 1 << 14  # for a head that rests in workgroup memory
_MAX_TRIPS = 1 << 15  # some drivers silently stop a shader after 65,535 iterations of all its loops


def attention_tiles(node: Attention, variant: Variant) -> list[AttentionTile]:
    """The tiles that can run this node, best first. With none, it runs as two products and a softmax."""
    (q, k, _, v), limits = node.operands, variant.limits
    depth, width = q.shape[-1], v.shape[-1]
    if not isinstance(depth, int) or not isinstance(width, int) or node.dtype != FLOAT32 or not depth * width:
        return []
    resident = not depth % 4 and not width % 4 and max(depth, width) <= _MAX_HEAD and ix.high(k.shape[-2]) <= _MAX_KEYS
    tiles = [AttentionTile(*sizes) for sizes in product((4, 8, 16, 32), (4, 8, 16), (1, 2, 4)) if resident]
    tiles += [
        tile
        for tile in (StreamedTile(*sizes) for sizes in product((4, 8, 16, 32), (4, 8, 16), (4, 8), (1, 2, 3, 4)))
        if 4 * tile.across * (tile.columns - 1) < width
        and tile.rows * tile.columns <= 16
        and ix.high(k.shape[-2]) // tile.keys * (depth // 16 + 6) <= _MAX_TRIPS
    ]
    tiles = [
        tile
        for tile in tiles
        if 64 <= tile.threads <= min(limits.max_workgroup_invocations, 256)
        and tile.workgroup_bytes(depth, width) <= limits.max_workgroup_bytes
    ]
    heads, queries, keys = map(variant.typical, (ix.product(q.shape[:-2]), q.shape[-2], k.shape[-2]))

    def strain(tile: AttentionTile) -> float:
        shared = tile.workgroup_bytes(depth, width) / tile.threads / variant.gpu.shared_bytes
        return max(tile.registers(depth, width) / variant.gpu.registers, shared)

    def cost(tile: AttentionTile) -> float:
        """In cycles, roughly. The factors are fitted to measurements."""
        groups = heads * -(-queries // tile.queries)
        steps = -(-keys // tile.keys)
        multiplies = 4 * tile.rows * (depth + -(-width // tile.keys) * tile.keys)
        fetches = tile.keys * (depth + width) / 4 / tile.threads
        step = multiplies + 16 * tile.rows * tile.across + 50 * fetches + 500
        if isinstance(tile, StreamedTile):
            groups *= -(-width // (tile.keys * tile.columns))
            chunks = -(-depth // 16)
            fetches = (4 * chunks * (tile.queries + tile.keys) + tile.keys * tile.across * tile.columns) / tile.threads
            reads = 4 * chunks * (4 + tile.rows) + tile.keys * (tile.rows / 4 + tile.columns)
            multiplies = 4 * tile.rows * (16 * chunks + tile.keys * tile.columns)
            step = 0.7 * multiplies + 3 * reads + 3 * tile.rows * tile.across + 30 * fetches + 80 * chunks + 500
        waves: float = -(-groups // variant.gpu.units)
        if isinstance(node.operands[2].body, Within) and waves > 1:  # about half is skipped, and the longest end last
            waves = groups / variant.gpu.units * min((keys + tile.queries + tile.keys) / (2 * keys), 1) + 0.5
        warps = waves * tile.threads / 32
        return step * (steps * math.sqrt((warps / 4) ** 2 + 1.5) + 1)

    return sorted(tiles, key=lambda tile: (max(strain(tile), 1), cost(tile)))
