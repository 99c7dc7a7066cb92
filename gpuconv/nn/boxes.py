"""Non-maximum suppression with a result of fixed size. A box is two opposite corners: (y, x, y, x)."""

from collections.abc import Callable, Sequence

import numpy as np

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32
from gpuconv.ir.expr import Expr, index_value, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn.movement import move_axis, pad
from gpuconv.nn.recurrent import MAX_STEPS, stack

DROPPED = float(np.finfo(np.float32).min)  # the score of a box that is out of the running


def overlap(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    """Intersection over union, which is 0 if a box has no area."""

    def shared(axis: int) -> Expr:
        start = ops.maximum(ops.minimum(a[axis], a[axis + 2]), ops.minimum(b[axis], b[axis + 2]))
        end = ops.minimum(ops.maximum(a[axis], a[axis + 2]), ops.maximum(b[axis], b[axis + 2]))
        return ops.maximum(end - start, 0)

    first, second = (abs((box[2] - box[0]) * (box[3] - box[1])) for box in (a, b))
    common = shared(0) * shared(1)
    return ops.where(common > 0, common / (first + second - common), 0)


def suppress(boxes: Value, scores: Value, most: int, rescore: Callable[[Expr, Expr], Expr]) -> tuple[Value, Value]:
    """For each row of scores [rows, N], pick up to `most` of the boxes [N, 4], best first.

    After each pick, every other box gets `rescore(score, overlap with the pick)`, which may be DROPPED.
    Gives int32 positions and scores [rows, most]. Where the boxes ran out, the score is DROPPED.
    """
    builder, message = boxes.builder, f"boxes {describe(boxes.shape)} do not fit scores {describe(scores.shape)}"
    if boxes.rank != 2 or scores.rank != 2 or most < 0:
        raise ModelError(message)
    builder.require_equal(boxes.shape[1], 4, message)
    rows, count = scores.shape[0], builder.require_equal(boxes.shape[0], scores.shape[1], message)
    steps = min(most, ix.high(count))
    if steps > MAX_STEPS:
        raise UnsupportedError(f"suppression is unrolled, so it can keep at most {MAX_STEPS} boxes, not {most}")
    if steps == 0:
        return builder.full((rows, most), 0, INT32), builder.full((rows, most), DROPPED, scores.dtype)

    def pick(live: Value) -> tuple[Value, Value, Value]:
        def holder(row: Index, n: Index) -> Expr:
            return ops.where(live[row, n] < best[row], index_value(count - 1, INT32), index_value(n, INT32))

        def rescored(row: Index, n: Index) -> Expr:
            iou = overlap(*([boxes[box, side] for side in range(4)] for box in (n, lookup(position[row], count))))
            stays = (live[row, n] > DROPPED) & ~ops.equal(position[row], n)
            return ops.where(stays, rescore(live[row, n], iou), DROPPED)

        best = builder.reduce("max", [rows], [count], lambda row, n: live[row, n])
        position = builder.reduce("min", [rows], [count], holder)
        return position, best, builder.map((rows, count), rescored)

    positions, picked = [], []
    for _ in range(steps):
        position, best, scores = pick(scores)
        positions.append(position)
        picked.append(best)
    widths = [(0, 0), (0, most - steps)]
    return pad(move_axis(stack(positions), 0, 1), widths), pad(move_axis(stack(picked), 0, 1), widths, DROPPED)
