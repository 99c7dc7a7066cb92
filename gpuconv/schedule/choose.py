"""Picks the algorithm and the tile for a node from its shape."""

import math

from gpuconv.errors import LimitError
from gpuconv.ir import index as ix
from gpuconv.ir.expr import Choose, walk
from gpuconv.ir.nodes import Attention, Foreign, MatMul, Node, Reduce, Rows
from gpuconv.ir.shape import axis_vars
from gpuconv.layout.axis_order import innermost_axis
from gpuconv.options import Destination
from gpuconv.schedule.attention_tiles import attention_tiles
from gpuconv.schedule.gemm_tiles import candidates, choose_gemm
from gpuconv.schedule.sizes import power_of_two_above, power_of_two_below, typical
from gpuconv.schedule.tiles import ElementTile, LoopTile, ReduceTile, TexelTile, Tile

_BUSY_THREADS = 1 << 16  # about what it takes to fill a large GPU
_MAX_WINDOW_PARTS = 1400  # of an unrolled window's expression
_MAX_WINDOW, _MAX_GROUP_WINDOW = 81, 256
_MAX_ROW = 1 << 17
_MAX_SERIAL = 1 << 14  # some drivers silently stop a shader after 65,535 loop iterations


def signature(node: Node, destination: Destination) -> str:
    """What a measured choice depends on. Kernels of any model that agree in this share their choice."""
    if isinstance(node, MatMul) and node.origin:
        return node.origin
    shapes = (
        " ".join(str(dim) if isinstance(dim, int) else f"{ix.low(dim)}..{ix.high(dim)}" for dim in o.shape)
        for o in node.operands
    )
    reads = (
        f"{innermost_axis(o)}{'p' if isinstance(o.body, Choose) else ''}"
        for o in node.operands[: 2 if isinstance(node, MatMul) else 0]
    )
    limits = destination.limits
    checks = "checked" if destination.bounds_checks else "unchecked"
    device = f"{limits.max_workgroup_invocations}/{limits.max_workgroup_bytes}/{checks}"
    return f"{node.kind} {node.dtype} [{']['.join(shapes)}] {' '.join(reads)} {device}"


def must_expand(node: Node, destination: Destination) -> bool:
    """Whether the target runs this heavy node as the simpler nodes that define it."""
    if isinstance(node, Foreign):
        return destination.target != "webgpu"
    if isinstance(node, Rows):
        return destination.target != "webgpu" or ix.high(node.shape[-1]) > _MAX_ROW
    return isinstance(node, Attention) and (
        destination.target != "webgpu" or not attention_tiles(node, destination.limits)
    )


def product_parts(node: MatMul, destination: Destination) -> int:
    """Into how many parts to split K."""
    if destination.target == "wasm":
        return 1
    if destination.texels:
        return -(-ix.high(node.depth) // _MAX_SERIAL)
    measured = destination.tuning.get(signature(node, destination))
    return measured.parts if measured else choose_gemm(node, destination, may_split=True).parts


def reduction_parts(outputs: int, length: int, destination: Destination) -> int:
    """Enough partial sums to keep the device busy, as long as each still has a fair amount to do."""
    if destination.target == "wasm":
        return math.isqrt(length) // 4 if length > 512 else 1  # for accuracy: a long running sum loses digits
    team, least = (1, 128) if destination.texels else (16, 1024)
    busy = min(2 * _BUSY_THREADS // (outputs * team), length // least) if length > 2 * least else 1
    return max(busy, -(-length // _MAX_SERIAL))


def choose_tile(node: Node, destination: Destination) -> Tile:
    if destination.target != "webgpu":
        return TexelTile() if destination.texels else LoopTile()
    if isinstance(node, Foreign):
        return ElementTile(node.invocations)
    measured = destination.tuning.get(signature(node, destination))
    if measured and measured.tile in possible_tiles(node, destination):
        return measured.tile
    return _modelled_tile(node, destination)


def possible_tiles(node: Node, destination: Destination) -> list[Tile]:
    """All that can run the node on WebGPU, for tuning to try."""
    if isinstance(node, MatMul):
        return list(candidates(destination.limits).tiles)
    if isinstance(node, Attention):
        return list(attention_tiles(node, destination.limits))
    usual = _modelled_tile(node, destination)
    most = min(destination.limits.max_workgroup_invocations, destination.limits.max_workgroup_bytes // 16, 256)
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


def _modelled_tile(node: Node, destination: Destination) -> Tile:
    limits = destination.limits
    if isinstance(node, MatMul):
        return choose_gemm(node, destination).tile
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
    """Pooling, and convolution in narrow groups: a short sum for each of many outputs."""
    window, operand = ix.product(node.extents), node.operands[0]
    if not isinstance(window, int):
        return None
    outputs, axis = typical(ix.product(node.shape)), max(len(node.shape) - 2, 0)
    has_neighbours = len(node.shape) > 2 and node.count > 1 and ix.low(node.shape[axis]) >= 4
    block = min(max(outputs // (4 * _BUSY_THREADS), 1 + (window >= 25)), 4) if has_neighbours else 1
    if window > 16 and (innermost_axis(operand) or 0) >= len(node.shape):
        # Threads that share a row would read it better, unless each has weights that serve several outputs.
        place = axis_vars(operand.shape)[axis]
        weighted = has_neighbours and any(place not in load.variables for load in operand.body.loads)
        if not weighted or window > _MAX_GROUP_WINDOW or outputs < _BUSY_THREADS // 8:
            return None
        block = 4
    elif window > _MAX_WINDOW:
        return None
    block, size = power_of_two_below(block), sum(1 for _ in walk(operand.body))
    for loops in range(node.count if has_neighbours else 1):
        taps = ix.high(ix.product(node.extents[loops:]))
        if taps <= _MAX_WINDOW and taps * block * size <= _MAX_WINDOW_PARTS:
            return ElementTile(min(threads, 128), axis, block, loops)
    return None


def _reduce_tile(node: Reduce, threads: int) -> ReduceTile:
    outputs, length = typical(ix.product(node.shape)), typical(ix.product(node.extents))
    innermost = innermost_axis(node.operands[0])
    if outputs == 1 or innermost is None or innermost >= len(node.shape):
        return _row_tile(outputs, length, threads)
    vectors = -(-outputs // 4)
    slices = min(power_of_two_above(_BUSY_THREADS / vectors), power_of_two_above(length / 4), max(threads // 4, 1))
    return ReduceTile(min(threads // slices, power_of_two_above(vectors)), slices, along=False)
