"""Running totals in a logarithmic number of passes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import Scalar
from gpuconv.ir.expr import Expr, choose, less
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import neutral
from gpuconv.ir.shape import max_elements
from gpuconv.nn.arithmetic import regrouped, widen
from gpuconv.nn.movement import axis_index, flip, pad

Position = Sequence[Index]

_MAX_RADIX = 32
_MANY_ELEMENTS = 1 << 22  # from here on, a pass over all of them costs more than a dispatch or two


def cumulative(op: str, x: Value, axis: int, exclusive: bool = False, reverse: bool = False) -> Value:
    """Running add, mul, min or max along an axis."""
    axis = axis_index(axis, x.rank)
    y = widen(flip(x, axis) if reverse else x)
    if exclusive:
        y = _delayed(y, axis, 1, neutral(op, y.dtype).value)
    y = regrouped(partial(scan, axis=axis), op, y)
    return (flip(y, axis) if reverse else y).cast(x.dtype)


def cumulative_log_sum_exp(x: Value, axis: int) -> Value:
    """Each pass doubles an element's reach. No one shift would keep all the running sums from underflowing."""
    axis, y = axis_index(axis, x.rank), widen(x)
    for stride in passes(ix.high(x.shape[axis]), 2)[1]:
        earlier = _delayed(y, axis, stride, -math.inf)
        larger = ops.where(ops.isnan(y) | (y > earlier), y, earlier)
        y = ops.where(ops.isinf(larger), larger, larger + ops.log1p(ops.exp(-abs(y - earlier))))
    return y.cast(x.dtype)


def _delayed(x: Value, axis: int, steps: int, fill: Scalar) -> Value:
    return pad(x, [(steps, -steps) if a == axis else (0, 0) for a in range(x.rank)], fill)


def scan(op: str, x: Value, axis: int, same_run: Callable[[Position, Position], Expr] | None = None) -> Value:
    """With `same_run`, which compares two positions, the total starts afresh in each run of neighbours.

    Each pass combines `radix` totals that lie `stride` apart, so an element's reach grows by that factor.
    """
    radix, strides = passes(ix.high(x.shape[axis]), _MAX_RADIX)
    if not same_run and len(strides) > (1 if max_elements(x.shape) > _MANY_ELEMENTS else 2):
        return _scan_in_blocks(op, x, axis)

    def widened(totals: Value, stride: int) -> Value:
        def element(*i: Index) -> Expr:
            here = i[:-1]
            there = (*i[:axis], i[axis] - i[-1] * stride, *here[axis + 1 :])
            nothing = totals[here] if op in ("min", "max") else neutral(op, x.dtype)
            part = ops.where(same_run(here, there), totals[there], nothing) if same_run else totals[there]
            return choose(less(-1, there[axis]), part, nothing)

        return x.builder.reduce(op, x.shape, [radix], element)

    for stride in strides:
        x = widened(x, stride)
    return x


def _scan_in_blocks(op: str, x: Value, axis: int) -> Value:
    """The running totals of whole blocks, plus those within each. Only two passes see every element.

    Each reads only its neighbours, so a tensor that a device must hold in pieces is split as easily as it is stored.
    """
    builder, nothing, length = x.builder, neutral(op, x.dtype), x.shape[axis]

    def member(i: Position, place: Index, counts: Expr) -> Expr:
        return choose(counts, x[*i[:axis], place, *i[axis + 1 : -1]], nothing)

    def of_block(*i: Index) -> Expr:
        place = i[axis] * _MAX_RADIX + i[-1]
        return member(i, place, less(place, length))

    def within_block(*i: Index) -> Expr:
        place = i[axis] // _MAX_RADIX * _MAX_RADIX + i[-1]
        return member(i, place, less(place, i[axis] + 1))

    blocks = (*x.shape[:axis], ix.ceil_div(length, _MAX_RADIX), *x.shape[axis + 1 :])
    before = _delayed(scan(op, builder.reduce(op, blocks, [_MAX_RADIX], of_block), axis), axis, 1, nothing.value)
    own = builder.reduce(op, x.shape, [_MAX_RADIX], within_block)
    return builder.map(
        x.shape, lambda *i: Expr.apply(op, before[*i[:axis], i[axis] // _MAX_RADIX, *i[axis + 1 :]], own[i])
    )


def passes(count: int, max_radix: int) -> tuple[int, list[int]]:
    """The least radix that covers `count` in the fewest passes, and the stride of each pass."""
    levels = next(n for n in range(64) if max_radix**n >= count)
    radix = next(r for r in range(1, max_radix + 1) if r**levels >= count)
    return radix, [radix**level for level in range(levels)]
