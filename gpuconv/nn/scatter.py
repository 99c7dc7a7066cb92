"""Scatters, turned round so that each output finds its own updates: a kernel writes only its own element.

`reduction` is none, add, mul, min, max or mean. With none, the last update of an element wins.
"""

from collections.abc import Sequence

import numpy as np

from gpuconv.caps import MAX_KNOWN_ELEMENTS
from gpuconv.errors import InputError, ModelError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import BOOL, INT32, is_float
from gpuconv.ir.expr import Expr, all_of, choose, const, index_value, less, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Operand, neutral
from gpuconv.ir.shape import describe, flatten, unflatten
from gpuconv.nn import sort
from gpuconv.nn.arithmetic import floor_mod, regrouped, widen
from gpuconv.nn.movement import checked, from_front, move_axis, pad, reshape
from gpuconv.nn.scan import scan

_MAX_DIRECT = 128  # with no more updates or places than this, each place simply looks through all updates


def scatter_elements(x: Value, indices: Value, updates: Value, axis: int, reduction: str = "none") -> Value:
    """The inverse of `gather_elements`."""
    message = f"indices {describe(indices.shape)} do not fit updates {describe(updates.shape)} and {describe(x.shape)}"
    if not x.rank == indices.rank == updates.rank:
        raise ModelError(message)
    builder = x.builder
    for a, b in zip(indices.shape, updates.shape):
        builder.require_equal(a, b, message)
    x, indices, updates = (move_axis(each, axis, -1) for each in (x, indices, updates))
    rows, extent = indices.shape[:-1], x.shape[-1]
    for a, b in zip(rows, x.shape):
        builder.require_at_most(a, b, message)
    if 0 in indices.shape:
        return move_axis(x, -1, axis)
    targets = builder.map(indices.shape, lambda *i: _target(builder, indices[i], extent))
    touched = pad(x, [*((0, a - b) for a, b in zip(rows, x.shape)), (0, 0)])
    batch, count = ix.product(rows), indices.shape[-1]
    y = scatter(
        reshape(touched, (batch, extent, 1)),
        reshape(targets, (batch, count)),
        reshape(updates, (batch, count, 1)),
        reduction,
    )
    result = builder.map(
        x.shape, lambda *i: choose(all_of(list(map(less, i, rows))), y[flatten(i[:-1], rows), i[-1], 0], x[i])
    )
    return move_axis(result, -1, axis)


def scatter_nd(x: Value, indices: Value, updates: Value, reduction: str = "none") -> Value:
    """The inverse of `gather_nd`."""
    builder, lead, depth = x.builder, indices.shape[:-1], ix.fixed(indices.shape[-1], "the length of an index")
    message = f"indices {describe(indices.shape)} do not fit updates {describe(updates.shape)} and {describe(x.shape)}"
    if depth > x.rank or updates.rank != len(lead) + x.rank - depth:
        raise ModelError(message)
    for a, b in zip(updates.shape, (*lead, *x.shape[depth:])):
        builder.require_equal(a, b, message)
    if 0 in updates.shape:
        return x

    def target(_: Index, number: Index) -> Expr:
        offset: Expr = const(0, indices.dtype)
        for n, extent in enumerate(x.shape[:depth]):
            offset = offset * extent + _target(builder, indices[*unflatten(number, lead), n], extent)
        return offset

    count, width = ix.product(lead), ix.product(x.shape[depth:])
    places = reshape(x, (1, ix.product(x.shape[:depth]), width))
    y = scatter(places, builder.map((1, count), target), reshape(updates, (1, count, width)), reduction)
    if reduction != "none" or indices.is_constant:
        return reshape(y, x.shape)

    def update(*i: Index) -> Expr:
        value = updates[i]
        for n, extent in enumerate(x.shape[:depth]):
            value = checked(builder, indices[*i[: len(lead)], n], extent, value) if extent == 1 else value
        return value

    def position(*i: Index) -> list[Index]:
        picked = ((indices[*i[: len(lead)], n], extent) for n, extent in enumerate(x.shape[:depth]))
        return [*(lookup(_target(builder, index, extent), extent) for index, extent in picked), *i[len(lead) :]]

    return builder.patched(reshape(y, x.shape), x, Operand.trace(updates.shape, update), position)


def scatter(x: Value, targets: Value, updates: Value, reduction: str = "none") -> Value:
    """Put updates [batch, count, width] into x [batch, places, width] at targets [batch, count], all in range."""
    builder, targets = x.builder, targets.cast(INT32)
    if reduction == "mean":
        ones = [builder.full((*each.shape[:2], 1), 1, INT32) for each in (x, updates)]
        total = scatter(_summable(x), targets, _summable(updates), "add")
        counts = scatter(ones[0], targets, ones[1], "add").cast(total.dtype)
        return ((total if is_float(x.dtype) else total - floor_mod(total, counts)) / counts).cast(x.dtype)
    op = {"add": "max", "mul": "min"}.get(reduction, reduction) if x.dtype == BOOL else reduction
    return regrouped(lambda op, x, updates: _scatter(op, x, targets, updates), op, x, updates)


def _scatter(op: str, x: Value, targets: Value, updates: Value) -> Value:
    builder, places, count = x.builder, x.shape[1], targets.shape[1]
    last = _last_known(targets, places, distinct=op != "none")
    if last is None and min(ix.high(places), ix.high(count)) <= _MAX_DIRECT:
        if op != "none":
            return _combine_all(op, x, targets, updates)
        last = builder.reduce(
            "max",
            x.shape[:2],
            [count],
            lambda b, place, n: ops.where(ops.equal(targets[b, n], place), index_value(n, INT32), -1),
        )
    elif last is None:
        last, updates = _last_sorted(op, targets, updates, places)

    def element(b: Index, place: Index, column: Index) -> Expr:
        old, new = x[b, place, column], updates[b, lookup(last[b, place], count), column]
        return choose(last[b, place] >= 0, new if op == "none" else Expr.apply(op, old, new), old)

    return builder.map(x.shape, element)


def _target(builder: Builder, index: Expr, extent: Index) -> Expr:
    return checked(builder, index, extent, from_front(index, extent))


def _summable(x: Value) -> Value:
    return widen(x) if is_float(x.dtype) or x.dtype.itemsize >= 4 else x.cast(INT32)


def _last_known(targets: Value, places: Index, distinct: bool) -> Value | None:
    """For each place, the number of its last update or else -1, if the targets are constants."""
    if not isinstance(places, int) or not targets.is_constant:
        return None
    if not targets.is_cheap or ix.high(targets.shape[0]) * places > MAX_KNOWN_ELEMENTS:
        return None
    try:
        known = targets.array("the indices")
    except InputError as error:
        raise ModelError(str(error)) from None
    last = np.full((len(known), places), -1, INT32)
    np.maximum.at(last, (np.arange(len(known))[:, None], known), np.arange(known.shape[1], dtype=INT32)[None])
    return None if distinct and np.count_nonzero(last >= 0) < known.size else targets.builder.constant(last)


def _combine_all(op: str, x: Value, targets: Value, updates: Value) -> Value:
    def part(b: Index, place: Index, column: Index, n: Index) -> Expr:
        nothing = x[b, place, column] if op in ("min", "max") else neutral(op, x.dtype)
        return choose(ops.equal(targets[b, n], place), updates[b, n, column], nothing)

    return Value.apply(op, x, x.builder.reduce(op, x.shape, targets.shape[1:], part))


def _last_sorted(op: str, targets: Value, updates: Value, places: Index) -> tuple[Value, Value]:
    """Sort the updates by target and total each run of them. Each place then searches for the end of its run."""
    builder, (batch, count) = targets.builder, targets.shape
    order = sort.arg_sort(targets, count)
    ordered = sort.reorder(targets, order)
    runs = builder.map(updates.shape, lambda b, n, column: updates[b, lookup(order[b, n], count), column])

    def same_target(here: Sequence[Index], there: Sequence[Index]) -> Expr:
        return ops.equal(ordered[here[:2]], ordered[there[:2]])

    ends = sort.count_at_most(ordered, builder.map((batch, places), lambda _, place: index_value(place, INT32))) - 1
    last = builder.map(
        ends.shape, lambda b, p: ops.where(ops.equal(ordered[b, lookup(ends[b, p], count)], p), ends[b, p], -1)
    )
    return last, runs if op == "none" else scan(op, runs, 1, same_target)
