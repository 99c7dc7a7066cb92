"""Non-maximum suppression. A box is two opposite corners: (y, x, y, x)."""

from collections.abc import Callable, Sequence

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32, INT64
from gpuconv.ir.expr import Expr, as_index, choose, const, index_value, less, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn import control, selection
from gpuconv.nn.movement import concat, move_axis, pad, stack, take_range, transpose, unsqueeze
from gpuconv.nn.reduction import reduce

Rescore = Callable[[Expr, Expr], Expr]  # takes a box's score and its overlap with the pick, and may give DROPPED

DROPPED = float(np.finfo(np.float32).min)  # the score of a box that is out of the running
_MAX_UNROLLED = 128
_PICKS_PER_TRIP = 8  # after which a loop asks the device whether any box is left


def overlap(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    """Intersection over union, which is 0 if a box has no area."""

    def shared(axis: int) -> Expr:
        start = ops.maximum(ops.minimum(a[axis], a[axis + 2]), ops.minimum(b[axis], b[axis + 2]))
        end = ops.minimum(ops.maximum(a[axis], a[axis + 2]), ops.maximum(b[axis], b[axis + 2]))
        return ops.maximum(end - start, 0)

    first, second = (abs((box[2] - box[0]) * (box[3] - box[1])) for box in (a, b))
    common = shared(0) * shared(1)
    return ops.where(common > 0, common / (first + second - common), 0)


def suppress(boxes: Value, scores: Value, most: int, rescore: Rescore) -> tuple[Value, Value]:
    """For each row of scores [..., rows, N], pick up to `most` of the boxes [..., N, 4], best first.

    Gives int32 positions and scores [..., rows, most]. Where the boxes ran out, the score is DROPPED.
    """
    if most < 0:
        raise ModelError(f"it cannot keep {most} boxes")
    steps = min(most, ix.high(_count(boxes, scores)))
    positions, best = _picks(boxes, scores, steps, rescore, _MAX_UNROLLED)
    widths = [*[(0, 0)] * (scores.rank - 1), (0, most - steps)]
    return pad(positions, widths), pad(best, widths, DROPPED)


def non_max_suppression(boxes: Value, scores: Value, most: Value, rescore: Rescore) -> tuple[Value, Value]:
    """As `suppress`, but only the boxes that are kept, row after row. `most` is a scalar, and may be data.

    Gives their positions in the scores [count, rank] as int64, and the scores with which they were picked [count].
    """
    builder, steps = boxes.builder, ix.high(_count(boxes, scores))
    known = as_index(most.elements("the number of boxes to keep")[0])
    if known is not None:
        steps = max(min(steps, ix.high(known)), 0)
    limit = None if isinstance(known, int) else most.cast(INT32)
    positions, best = _picks(boxes, scores, steps, rescore, _PICKS_PER_TRIP, limit)
    kept = best > DROPPED
    if limit is not None:
        kept &= builder.map([steps], lambda n: index_value(n, INT32)) < limit
    places = transpose(selection.nonzero(kept, "the number of kept boxes"), [1, 0])

    def of_kept(x: Value) -> Value:
        return builder.map(
            places.shape[:1], lambda n: x[[lookup(places[n, a], size) for a, size in enumerate(x.shape)]]
        )

    rows = take_range(places, 1, 0, scores.rank - 1)
    return concat([rows, unsqueeze(of_kept(positions).cast(INT64), [1])], 1), of_kept(best)


def _count(boxes: Value, scores: Value) -> Index:
    message = f"boxes {describe(boxes.shape)} do not fit scores {describe(scores.shape)}"
    if not 2 <= boxes.rank == scores.rank:
        raise ModelError(message)
    for a, b in zip(boxes.shape, (*scores.shape[:-2], scores.shape[-1], 4)):
        boxes.builder.require_equal(a, b, message)
    return scores.shape[-1]


def _picks(
    boxes: Value, scores: Value, steps: int, rescore: Rescore, unroll: int, limit: Value | None = None
) -> tuple[Value, Value]:
    """Past `unroll` steps this is a loop, which stops early once no box is left or `limit` is reached."""
    builder, shape = boxes.builder, (*scores.shape[:-1], steps)
    nothing = builder.full(shape, 0, INT32), builder.full(shape, DROPPED, scores.dtype)
    if 0 in shape:
        return nothing
    if steps <= unroll:
        return _unrolled(boxes, scores, steps, rescore)[:2]

    def trip(number: Value, carried: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        *new, live = _unrolled(boxes, carried[-1], _PICKS_PER_TRIP, rescore)
        done = number.indices("the trip")[0] * _PICKS_PER_TRIP
        going = reduce("max", live, range(live.rank)) > DROPPED
        if limit is not None:
            going &= limit > done + _PICKS_PER_TRIP
        return going, [*(_appended(old, done, part) for old, part in zip(carried, new)), live], []

    trips = builder.constant(ix.ceil_div(steps, _PICKS_PER_TRIP), INT64)
    (positions, best, _), _ = control.loop(builder, trips, None, [*nothing, scores], trip, unroll=0)
    return positions, best


def _appended(old: Value, start: Index, part: Value) -> Value:
    def element(*i: Index) -> Expr:
        step = i[-1] - start
        return choose(less(-1, step) & less(step, part.shape[-1]), part[*i[:-1], step], old[i])

    return old.builder.map(old.shape, element)


def _unrolled(boxes: Value, scores: Value, steps: int, rescore: Rescore) -> tuple[Value, Value, Value]:
    """The positions and scores of the next picks, and the scores of the boxes that are left."""
    builder, rows, count = boxes.builder, scores.shape[:-1], scores.shape[-1]

    def pick(live: Value) -> tuple[Value, Value, Value]:
        def holder(*i: Index) -> Expr:
            return ops.where(live[i] < best[i[:-1]], index_value(count - 1, INT32), index_value(i[-1], INT32))

        def rescored(*i: Index) -> Expr:
            pair = i[-1], lookup(position[i[:-1]], count)
            iou = overlap(*([boxes[*i[:-2], box, side] for side in range(4)] for box in pair))
            stays = (live[i] > DROPPED) & ~ops.equal(position[i[:-1]], i[-1])
            return choose(stays, rescore(live[i], iou), const(DROPPED, live.dtype))

        best = reduce("max", live, [-1])
        position = builder.reduce("min", rows, [count], holder)
        return position, best, builder.map(live.shape, rescored)

    positions, picked = [], []
    for _ in range(steps):
        position, best, scores = pick(scores)
        positions.append(position)
        picked.append(best)
    return move_axis(stack(positions), 0, -1), move_axis(stack(picked), 0, -1), scores
