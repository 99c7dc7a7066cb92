"""Picks the algorithm and the tile for a node from its shape."""

from gpuconv.errors import LimitError
from gpuconv.ir import index as ix
from gpuconv.ir.expr import walk
from gpuconv.ir.nodes import Attention, MatMul, Node, Reduce, Rows
from gpuconv.layout.axis_order import innermost_axis
from gpuconv.options import Destination
from gpuconv.schedule.attention_tiles import attention_tiles
from gpuconv.schedule.gemm_tiles import choose_gemm
from gpuconv.schedule.sizes import power_of_two_above, power_of_two_below, typical
from gpuconv.schedule.tiles import ElementTile, ReduceTile, Tile

_BUSY_THREADS = 1 << 16  # about what it takes to fill a large GPU
_MAX_WINDOW_PARTS = 1400  # of an unrolled window's expression
_MAX_WINDOW = 81


def choose_tile(node: Node, destination: Destination) -> Tile:
    limits = destination.limits
    if isinstance(node, MatMul):
        return choose_gemm(node, destination)[0]
    if isinstance(node, Attention):
        return attention_tiles(node, limits)[0]
    threads = power_of_two_below(min(limits.max_workgroup_invocations, limits.max_workgroup_bytes // 16, 256))
    if isinstance(node, Rows):
        if threads < 16:
            raise LimitError(
                f"{node.kind} needs max_workgroup_invocations of at least 16 and max_workgroup_bytes of 256"
            )
        return _row_tile(typical(ix.product(node.shape[:-1])), ix.high(node.shape[-1]), threads)
    if isinstance(node, Reduce):
        return _window_tile(node, threads) or _reduce_tile(node, threads)
    return ElementTile(min(threads, 128))


def _row_tile(rows: int, length: int, threads: int) -> ReduceTile:
    vectors = -(-length // 4)
    each = 1 if rows * vectors < _BUSY_THREADS else 4
    slices = min(power_of_two_above(vectors / each), threads)
    return ReduceTile(max(min(threads, 128) // slices, 1), slices, along=True)


def _window_tile(node: Reduce, threads: int) -> ElementTile | None:
    """Pooling and depthwise convolution: a short sum for each of many outputs."""
    window = ix.product(node.extents)
    if not isinstance(window, int) or window > _MAX_WINDOW:
        return None
    parts = window * sum(1 for _ in walk(node.operands[0].body))
    outputs = typical(ix.product(node.shape))
    reads_along = (innermost_axis(node.operands[0]) or 0) >= len(node.shape)
    if parts > _MAX_WINDOW_PARTS or (window > 16 and reads_along):
        return None
    block = 1
    if len(node.shape) > 2 and node.count > 1 and typical(node.shape[-2]) >= 4:
        block = power_of_two_below(min(outputs // (4 * _BUSY_THREADS), 4, _MAX_WINDOW_PARTS // parts))
    return ElementTile(min(threads, 128), max(len(node.shape) - 2, 0), block)


def _reduce_tile(node: Reduce, threads: int) -> ReduceTile:
    outputs, length = typical(ix.product(node.shape)), typical(ix.product(node.extents))
    innermost = innermost_axis(node.operands[0])
    if outputs == 1 or innermost is None or innermost >= len(node.shape):
        return _row_tile(outputs, length, threads)
    vectors = -(-outputs // 4)
    slices = min(power_of_two_above(_BUSY_THREADS / vectors), power_of_two_above(length / 4), max(threads // 4, 1))
    return ReduceTile(min(threads // slices, power_of_two_above(vectors)), slices, along=False)
