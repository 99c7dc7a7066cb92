"""Maps, and reductions over a small window, with one thread for each few results."""

from functools import reduce

import numpy as np

from gpuconv.ir import index as ix
from gpuconv.ir.expr import Choose, Const, Expr, Load, transform
from gpuconv.ir.index import Index, Var
from gpuconv.ir.lanes import LANE, is_vector, reads_whole_vectors, vector_number
from gpuconv.ir.nodes import Node, Operand, Reduce
from gpuconv.ir.ops import where
from gpuconv.ir.shape import axis_vars, unflatten
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.tiles import ElementTile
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
        if tile.block == 1:
            shader.store(position, _element(anchor, position))
        else:
            _write_block(shader, tile, position)


def _write_block(shader: Shader, tile: ElementTile, position: list[Index]) -> None:
    """Neighbours share most of their windows. The last block overlaps the one before it rather than overrun."""
    anchor = shader.kernel.anchor
    start = shader.bounded("start", position[tile.axis] * tile.block, anchor.shape[tile.axis] - tile.block + 1)
    places = [[*position[: tile.axis], start + step, *position[tile.axis + 1 :]] for step in range(tile.block)]
    results = [_element(anchor, place) for place in places]
    for result in results:  # all loads come before any store, which they might otherwise have to wait for
        shader.value(result)
    for place, result in zip(places, results):
        shader.store(place, result)


def _element(anchor: Node, position: list[Index]) -> Expr:
    operand = anchor.operands[0]
    if not isinstance(anchor, Reduce):
        return operand.at(position)
    taps = (operand.at([*position, *tap]) for tap in np.ndindex(*map(ix.high, anchor.extents)))
    return reduce(
        lambda total, tap: Expr.apply(anchor.op, total, tap), (transform(tap, rule=_without_branch) for tap in taps)
    )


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


def _is_flat(kernel: Kernel) -> bool:
    """Whether vectors can run across the ends of rows, because every tensor is read as it lies."""
    anchor = kernel.anchor
    total = ix.product(anchor.shape)
    if total % 4 != 0 or isinstance(anchor, Reduce):
        return False
    position = unflatten(Var("item", total // 4).index * 4 + LANE, anchor.shape)
    offset = ix.substitute(kernel.offset, dict(zip(axis_vars(anchor.shape), position)))
    bodies = anchor.operands[0].at(position), Operand(anchor.shape, kernel.epilogue).at(position)
    return vector_number(offset) is not None and all(map(reads_whole_vectors, bodies))
