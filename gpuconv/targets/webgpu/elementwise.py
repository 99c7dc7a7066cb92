"""Maps, and reductions over a window, with one thread for each few results."""

from collections.abc import Sequence

import numpy as np

from gpuconv.codegen.sums import looped_sums
from gpuconv.ir import index as ix
from gpuconv.ir.expr import Choose, Const, Expr, Load, replace, substituted, transform, walk
from gpuconv.ir.index import Index, Var
from gpuconv.ir.lanes import LANE, Local, has_lanes, is_vector, reads_whole_vectors, vector_number
from gpuconv.ir.nodes import Operand, Reduce
from gpuconv.ir.ops import where
from gpuconv.ir.shape import axis_vars, unflatten
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.tiling.tiles import ElementTile
from gpuconv.targets.webgpu.shader import Shader


def write_elementwise(shader: Shader, tile: ElementTile) -> None:
    anchor = shader.kernel.anchor
    shape = list(anchor.shape)
    by_last_axis = bool(shape) and shape[-1] % 4 == 0
    flat_vectors = not by_last_axis and tile.block == 1 and _is_flat(shader.kernel)
    if by_last_axis:
        shape[-1] //= 4
    if tile.block > 1:
        shape[tile.axis] = ix.ceil_div(shape[tile.axis], tile.block)
    count = ix.product(shape) // (4 if flat_vectors else 1)

    group, thread = shader.launch(ix.ceil_div(count, tile.threads), tile.threads)
    with shader.below("item", group * tile.threads + thread, count) as item:
        position = list(unflatten(item * 4 + LANE if flat_vectors else item, shape))
        if by_last_axis:
            position[-1] = position[-1] * 4 + LANE
        places = [position] if tile.block == 1 else _block(shader, tile, position)
        if isinstance(anchor, Reduce):
            results = _windows(shader, anchor, places, tile.loops)
        else:
            results = [anchor.operands[0].at(place) for place in places]
        for result in results if tile.block > 1 else ():  # a load after a store might have to wait for it
            shader.value(result)
        for place, result in zip(places, results):
            shader.store(place, result)


def _block(shader: Shader, tile: ElementTile, position: list[Index]) -> list[list[Index]]:
    """Neighbours share most of their windows. The last block overlaps the one before it rather than overrun."""
    extent = shader.kernel.anchor.shape[tile.axis]
    start = shader.bounded("start", position[tile.axis] * tile.block, extent - tile.block + 1)
    return [[*position[: tile.axis], start + step, *position[tile.axis + 1 :]] for step in range(tile.block)]


def _windows(shader: Shader, node: Reduce, places: list[list[Index]], loops: int) -> list[Expr]:
    def taps(number: int, outer: Sequence[Index]) -> list[Expr]:
        inner = np.ndindex(*map(ix.high, node.extents[loops:]))
        found = [transform(node.operands[0].at([*places[number], *outer, *tap]), rule=_without_branch) for tap in inner]
        return [_from_vectors(shader, tap) for tap in found] if node.extents[-1] % 4 == 0 else found

    return looped_sums(shader, node.op, node.dtype, node.extents[:loops], list(map(has_lanes, places)), taps)


def _without_branch(x: Expr) -> Expr | None:
    """Padding as a clamped load and a select. Behind branches, a window's loads would wait for each other."""
    if (
        not isinstance(x, Choose)
        or is_vector(x.args[0])
        or not isinstance(load := x.args[1], Load)
        or not isinstance(x.args[2], Const)
    ):
        return None
    clamped = [
        ix.minimum(ix.maximum(index, 0), ix.maximum(extent - 1, 0))
        for index, extent in zip(load.indices, load.node.shape)
    ]
    return where(x.args[0], load.node.at(clamped), x.args[2])


def _from_vectors(shader: Shader, tap: Expr) -> Expr:
    """Four taps along a row, such as a group's channels, share one load."""
    if any(isinstance(part, Choose) for part in walk(tap)):
        return tap
    lanes = {}
    for load in tap.loads:
        whole = load.indices and load.node.shape[-1] % 4 == 0 and load.node is not shader.kernel.overwrites
        if whole and not is_vector(load) and isinstance(lane := load.indices[-1] % 4, int):
            vector = load.node.at([*load.indices[:-1], load.indices[-1] - lane + LANE])
            lanes[load] = Local(shader.value(vector), load.dtype, lane)
    return replace(tap, lanes)


def _is_flat(kernel: Kernel) -> bool:
    """Whether vectors can run across the ends of rows, because every tensor is read as it lies."""
    anchor = kernel.anchor
    total = ix.product(anchor.shape)
    if total % 4 != 0 or isinstance(anchor, Reduce):
        return False
    position = unflatten(Var("item", total // 4).index * 4 + LANE, anchor.shape)
    offset = substituted(kernel.offset, dict(zip(axis_vars(anchor.shape), position)))
    bodies = anchor.operands[0].at(position), Operand(anchor.shape, kernel.epilogue).at(position)
    return vector_number(offset) is not None and all(map(reads_whole_vectors, bodies))
