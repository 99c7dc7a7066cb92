"""Operators that keep as many elements as the data decides. Each reads that number from the device once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import BOOL, INT32, INT64, is_float
from gpuconv.ir.expr import Const, Expr, all_of, choose, const, index_value, less, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn.movement import axis_index, move_axis, pad, reshape, take_range
from gpuconv.nn.scan import scan
from gpuconv.nn.sort import arg_sort, count_at_most, reorder


class Unique(NamedTuple):
    """All but the values are int64 vectors."""

    values: Value
    firsts: Value  # where each value first occurs
    inverse: Value  # which value each of the input's is
    counts: Value


def positions(mask: Value, what: str = "the number of kept elements") -> Value:
    """The row-major offsets of the elements that are not zero, in order, as int32."""
    built, key = mask.builder.frame.built, ("positions", mask.node)
    if key not in built:  # exporters search one mask again for each tensor that it indexes
        built[key] = _positions(mask, what)
    return built[key]


def _positions(mask: Value, what: str) -> Value:
    builder, length = mask.builder, ix.product(mask.shape)
    flags = reshape(mask.cast(BOOL), [length])
    if flags.is_constant and flags.is_cheap:
        return builder.constant(np.flatnonzero(flags.array("the mask")), INT32)
    if isinstance(same := flags.read().body, Const):  # how old exporters spell a range
        return builder.map([length if same.value else 0], lambda i: index_value(i, INT32))
    totals = scan("add", flags.cast(INT32), 0)
    last = choose(less(0, length), totals[ix.maximum(length - 1, 0)], const(0, INT32))
    # An element is preceded by those whose running total is at most its own number in the result.
    return count_at_most(totals, builder.map([builder.read_size(last, what, length)], lambda i: index_value(i, INT32)))


def nonzero(x: Value, what: str = "the number of elements that are not zero") -> Value:
    """[rank, count]: the position of each element that is not zero, as int64."""
    offsets = positions(x, what).cast(INT64)

    def coordinate(axis: Index, n: Index) -> Expr:
        result: Expr = const(0, INT64)
        for own in reversed(range(x.rank)):
            place = offsets[n] / ix.maximum(ix.product(x.shape[own + 1 :]), 1)
            place = ops.remainder(place, ix.maximum(x.shape[own], 1)) if own else place
            result = place if own == x.rank - 1 else choose(less(axis, own + 1), place, result)
        return result

    return x.builder.map((x.rank, *offsets.shape), coordinate)


def compress(x: Value, mask: Value, axis: int | None = None) -> Value:
    """The slices along an axis, or the elements, for which a vector holds. It may be shorter than the axis."""
    if mask.rank != 1:
        raise ModelError(f"the mask must be a vector, not a tensor of shape {describe(mask.shape)}")
    if axis is None:
        x, axis = reshape(x, [ix.product(x.shape)]), 0
    axis = axis_index(axis, x.rank)
    if not ix.at_most(mask.shape[0], x.shape[axis]):
        mask = take_range(mask, 0, 0, ix.minimum(mask.shape[0], x.shape[axis]))
    return _take(x, positions(mask), axis)


def unique(x: Value, axis: int | None = None, ascending: bool = True) -> Unique:
    """The distinct slices along an axis, or elements: sorted, or else as they first occur. All NaNs are one value."""
    if axis is None:
        x, axis = reshape(x, [ix.product(x.shape)]), 0
    builder, axis = x.builder, axis_index(axis, x.rank)
    length, rows = x.shape[axis], move_axis(x.cast(INT32) if x.dtype == BOOL else x, axis, -1)
    if length == 0:
        return Unique(x, *[builder.full([0], 0, INT64)] * 3)
    keys = reshape(rows, (ix.product(rows.shape[:-1]), length))
    while ix.high(keys.shape[0]) > 2:  # each round halves the keys of a slice, by ranking them in pairs
        keys = _ranks(*_runs(_pairs(keys)))
    order, fresh = (reshape(each, [length]) for each in _runs([keys] if keys.shape[0] == 1 else _pairs(keys)))
    starts = positions(fresh, "the number of distinct values")
    (count,) = starts.shape
    firsts, inverse = reorder(order, starts), _ranks(order, fresh)
    counts = builder.map(
        [count], lambda n: choose(less(n + 1, count), starts[n + 1], index_value(length, INT32)) - starts[n]
    )
    if not ascending:
        seen = arg_sort(firsts, count)
        firsts, counts, inverse = reorder(firsts, seen), reorder(counts, seen), reorder(arg_sort(seen, count), inverse)
    return Unique(_take(x, firsts, axis), *(each.cast(INT64) for each in (firsts, inverse, counts)))


def _take(x: Value, offsets: Value, axis: int) -> Value:
    shape = (*x.shape[:axis], *offsets.shape, *x.shape[axis + 1 :])
    return x.builder.map(shape, lambda *i: x[*i[:axis], lookup(offsets[i[axis]], x.shape[axis]), *i[axis + 1 :]])


def _pairs(keys: Value) -> list[Value]:
    """The even rows and the odd ones, filled up with zeros."""
    half = ix.maximum(ix.ceil_div(keys.shape[0], 2), 1)
    whole = pad(keys, [(0, 2 * half - keys.shape[0]), (0, 0)])
    return [take_range(whole, 0, start, half, 2) for start in (0, 1)]


def _runs(keys: Sequence[Value]) -> tuple[Value, Value]:
    """The stable order of each row by several keys, the first foremost, and where in it a new value starts."""
    order = arg_sort(keys[-1], keys[0].shape[-1])
    for key in reversed(keys[:-1]):
        order = reorder(order, arg_sort(reorder(key, order), order.shape[-1]))
    ordered = [reorder(key, order) for key in keys]

    def fresh(row: Index, n: Index) -> Expr:
        repeats = all_of([_same(key[row, n], key[row, ix.maximum(n - 1, 0)]) for key in ordered])
        return less(n, 1) | ~repeats

    return order, order.builder.map(order.shape, fresh)


def _ranks(order: Value, fresh: Value) -> Value:
    """For each element, how many distinct values are below it."""
    return reorder(scan("add", fresh.cast(INT32), fresh.rank - 1) - 1, arg_sort(order, order.shape[-1]))


def _same(a: Expr, b: Expr) -> Expr:
    return ops.equal(a, b) | (ops.isnan(a) & ops.isnan(b)) if is_float(a.dtype) else ops.equal(a, b)
