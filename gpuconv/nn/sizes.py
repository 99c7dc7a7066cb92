"""Operators whose sizes come in a tensor that may be data. What conversion knows stays known, and is not read."""

from collections.abc import Sequence

from gpuconv.errors import ModelError, as_typed
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import BOOL, INT64
from gpuconv.ir.expr import Choose, Const, Expr, Op, all_of, as_index, const, index_value, lookup, replace, walk
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Map
from gpuconv.ir.recorder import DEFAULT_BOUND
from gpuconv.ir.shape import describe, max_elements
from gpuconv.ir.spans import span
from gpuconv.ir.tabulation import is_of_sizes, simplest, table, tightest
from gpuconv.nn import movement

_MAX_PROVED = 1 << 24  # a larger bound is no use, though it holds
_MAX_LISTED = 1 << 16  # entries in a table of sizes that the bundle holds
_OPEN_END = 1 << 30  # exporters write the greatest int32 or int64 for "to the end"
_MAX_PLANNED = 1 << 26  # elements in a result whose bounds the user did not choose


class Sizes:
    """A short tensor of sizes. Each entry is an int64 expression, and `known` has None for those that are data."""

    def __init__(self, given: Value, what: str) -> None:
        self.given, self.what, self.builder = given, what, given.builder
        if given.is_constant:
            self.entries: list[Expr] = [const(number, INT64) for number in given.indices(what)]
        else:
            self.entries = [simplest(element.cast(INT64)) for element in given.may_be_data(what)]
            self.builder.sized.update([self.builder.source, *self.builder.aliases])
        self.known = [as_index(entry) for entry in self.entries]
        self.unknown = [n for n, size in enumerate(self.known) if size is None]

    def read(self, provable: Index | None = None) -> list[Index]:
        return [read(self.builder, entry, self.what, provable) for entry in self.entries]

    def plan(self, shape: Sequence[Index], source: Value | None = None) -> Sequence[Index]:
        """The shape of a result, unless the bounds of what was read multiply into an absurd plan."""
        builder, planned = self.builder, max_elements(shape)
        chosen = not builder.interface.bounds.keys().isdisjoint([builder.source, *builder.aliases])
        if (
            self.unknown
            and not chosen
            and planned > max(_MAX_PLANNED, 4 * max_elements(source.shape if source else ()))
        ):
            flag = f"--bound {as_typed((builder.source or 'size') + '=N')}"
            raise self.given.not_known(
                f"its result could have {planned:,} elements, so give {flag}; "
                f"without that, {self.what} must be known at conversion"
            )
        return shape


def read(builder: Builder, value: Expr, what: str, provable: Index | None = None, least: int = 0) -> Index:
    """As `Builder.read_size`, within what the value's own arithmetic proves. It may be as low as `least`."""
    if as_index(value) is not None or value in builder.frame.reads:
        return builder.read(value, 0, 0)
    if is_of_sizes(value):
        builder.sized.update([builder.source, *builder.aliases])
        if (known := as_index(simplest(value))) is not None:
            return known
    low, high = span(value)
    if (listed := table(value)) is not None:
        low, high = span(listed)
        if max_elements(listed.node.shape) <= _MAX_LISTED and least <= low and high <= _MAX_PROVED:
            shift = max(-int(low), 0)
            builder.frame.reads[value] = builder.read(listed + shift, int(low) + shift, int(high) + shift) - shift
            return builder.frame.reads[value]
        low, high = low - 1, high + 1  # a device's floats may round the other way
    proved = [*([] if provable is None else [ix.high(provable)]), *([int(max(high, 0))] if high <= _MAX_PROVED else [])]
    most, message = builder.bound(what, min(proved, default=None))
    # A symbol with one possible value would be a constant, which nothing reads or checks.
    lowest = min(int(max(least, low)), max(most - 1, 0))
    shift = max(-lowest, 0)  # symbols are never negative
    return builder.read(value + shift, lowest + shift, most + shift, message) - shift


def full(shape: Value, value: Expr) -> Value:
    """A tensor that is one scalar throughout."""
    sizes = Sizes(shape, "the shape")
    return shape.builder.map(sizes.plan(sizes.read()), lambda *_: value)


def reshape(x: Value, shape: Value, zero_copies: bool = False) -> Value:
    """An entry of -1 takes what is left. With `zero_copies`, 0 stands for the size that x has there."""
    sizes, total = Sizes(shape, "the shape"), ix.product(x.shape)
    dims = [x.shape[n] if size == 0 and zero_copies else size for n, size in enumerate(sizes.known)]
    rest = ix.product(dim for dim in dims if dim is not None and dim != -1)
    given = {n: sizes.entries[n] for n in sizes.unknown}
    for n, entry in given.items():
        if zero_copies and n < x.rank and span(entry)[0] <= 0:
            given[n] = ops.where(ops.equal(entry, 0), index_value(x.shape[n]), entry)
    if len(given) == 1 and -1 not in dims and ix.low(rest) > 0:  # there is only one size that it can be
        [entry] = given.values()
        y = movement.reshape(x, [-1 if dim is None else dim for dim in dims])
        fits = ops.equal(entry, -1) | ops.equal(entry, total // rest)
        return _checked(y, fits, f"the shape does not fit a tensor of shape {describe(x.shape)}")
    others = index_value(rest)
    for entry in given.values():
        others *= abs(entry)
    for n, entry in given.items():
        if -1 not in dims and span(entry)[0] < 0:
            entry = ops.where(ops.equal(entry, -1), index_value(total) / ops.maximum(others, 1), entry)
        least = min(ix.low(total), 1)
        dims[n] = read(x.builder, entry, sizes.what, total // ix.low(rest) if least and ix.low(rest) else None, least)
    found = [dim for dim in dims if dim is not None]
    sizes.plan([total // ix.maximum(rest, 1) if dim == -1 else dim for dim in found], x)
    return movement.reshape(x, found)


def broadcast_to(x: Value, shape: Value) -> Value:
    """Where the shape has 1, x keeps its size. So an axis that is longer than 1 needs no read."""
    builder, sizes = x.builder, Sizes(shape, "the shape")
    message = f"a tensor of shape {describe(x.shape)} does not broadcast to the shape"
    wanted: list[Index] = [1] * len(sizes.entries)
    fits, of_shapes = [], isinstance(shape.node, Map) and not shape.node.inputs and not sizes.unknown
    for n, (entry, known) in enumerate(zip(sizes.entries, sizes.known)):
        axis = n - len(wanted) + x.rank
        own = x.shape[axis] if axis >= 0 else 1
        # An entry that another operator has read is known, but it is still data, which may be 1 in some runs.
        if own in (1, known) or isinstance(known, int) or of_shapes:
            wanted[n] = read(builder, entry, sizes.what)
        elif ix.low(own) <= 1 <= ix.high(own):
            size = read(builder, ops.where(ops.equal(entry, 1), index_value(own), entry), sizes.what)
            builder.require_equal((own - 1) * (own - size), 0, message)
            x = _stretched(x, axis, size)
        else:
            fits.append(ops.equal(entry, 1) | ops.equal(entry, own))
    sizes.plan(builder.broadcast_shapes(x.shape, tuple(wanted)), x)
    return movement.broadcast_to(_checked(x, all_of(fits), message), wanted)


def tile(x: Value, repeats: Value) -> Value:
    sizes = Sizes(repeats, "the number of repeats")
    counts = sizes.read()
    sizes.plan([size * count for size, count in zip(x.shape, counts, strict=True)], x)
    return movement.tile(x, counts)


def split(x: Value, axis: int, lengths: Value) -> list[Value]:
    """The last length that is data takes what the others leave, and needs no read."""
    sizes, extent = Sizes(lengths, "the length of a part"), x.shape[movement.axis_index(axis, x.rank)]
    last = max(sizes.unknown, default=None)
    parts = [0 if n == last else read(x.builder, entry, sizes.what, extent) for n, entry in enumerate(sizes.entries)]
    if last is not None:
        parts[last] = ix.maximum(extent - sum(parts), 0)
        x = _checked(x, ops.equal(sizes.entries[last], parts[last]), f"the parts do not make up an axis of {extent}")
    return movement.split(x, axis, parts)


def padding(x: Value, widths: Sequence[tuple[Expr, Expr]], given: Sizes) -> list[tuple[Index, Index]]:
    """(before, after) for each axis, from the entries of `given`. Reading their sum keeps the new size simple."""
    result = []
    for extent, (first, last) in zip(x.shape, widths, strict=True):
        before, after = as_index(first), as_index(last)
        if before is None or after is None:
            growth = read(x.builder, first + last, given.what, least=-ix.high(extent))
            if after is not None:
                before = growth - after
            elif before is None:
                before = read(x.builder, first, given.what, least=-ix.high(extent) - DEFAULT_BOUND)
            after = growth - before
        result.append((before, after))
    given.plan([extent + sum(width) for extent, width in zip(x.shape, result)], x)
    return result


def slice_axis(x: Value, axis: int, start: Expr, stop: Expr, step: int = 1) -> Value:
    """As `movement.slice_axis`, with int64 bounds that may be data. At most the length is read."""
    begin, end = as_index(start), as_index(stop)
    if begin is not None and end is not None:
        return movement.slice_axis(x, axis, begin, end, step)
    axis = movement.axis_index(axis, x.rank)
    extent, sign = x.shape[axis], 1 if step > 0 else -1
    if step == 0:
        raise ModelError("the step of a slice is 0")
    stride = min(abs(step), max(ix.high(extent), 1))
    last = extent if step > 0 else extent - 1
    first, final = _clamped(start, extent, 0, last), _clamped(stop, extent, 0 if step > 0 else -1, last)
    begin, end = as_index(simplest(first)), as_index(simplest(final))
    if begin is not None and end is not None:
        length = tightest(ix.maximum(ix.ceil_div((end - begin) * sign, stride), 0))
        return movement.take_range(x, axis, begin, length, sign * stride)
    window = _distance(start, stop) if step > 0 else _distance(stop, start)
    if window is not None and first is start and final is stop:
        length = ix.ceil_div(window, stride)
    else:
        reach = at_least(final - first if step > 0 else first - final, 0)
        most = ix.ceil_div(extent if window is None else ix.minimum(window, extent), stride)
        length = read(x.builder, (reach + (stride - 1)) / stride, "the length of the slice", most)
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return x.builder.map(
        shape, lambda *i: x[*i[:axis], lookup(first + i[axis] * sign * stride, extent), *i[axis + 1 :]]
    )


def _clamped(bound: Expr, extent: Index, least: int, most: Index) -> Expr:
    """A bound of a slice, counted from the front. It is the same expression if that provably changes nothing."""
    if (known := as_index(bound)) is not None:
        return index_value(ix.minimum(ix.maximum(movement.counted_from_front(known, extent), least), most))
    parts = list(walk(bound))
    if any(isinstance(part, Const) and abs(part.value) >= _OPEN_END for part in parts):
        # Clamped case by case, an open end never reaches a device.
        tests = {part.args[0] for part in parts if isinstance(part, Op | Choose) and part.dtype != BOOL}
        tests = {test for test in tests if test.dtype == BOOL}
        if 0 < len(tests) <= 4:
            test = next(part for part in parts if part in tests)
            cases = (replace(bound, {test: const(holds, BOOL)}) for holds in (True, False))
            return ops.where(test, *(_clamped(case, extent, least, most) for case in cases))
    low, high = span(bound)
    inside = bound if low >= 0 else ops.maximum(movement.from_front(bound, extent), least)
    return inside if low >= 0 and high <= ix.low(most) else ops.minimum(inside, most)


def _distance(a: Expr, b: Expr) -> Index | None:
    """b - a, if that is neither data nor negative."""
    (base, near), (other, far) = _offset(a), _offset(b)
    return far - near if base is other and ix.at_most(near, far) else None


def _offset(x: Expr) -> tuple[Expr, Index]:
    """x as a value from data, plus what is known."""
    if isinstance(x, Op) and x.name in ("add", "sub"):
        for inner, amount in (x.args, x.args[::-1]) if x.name == "add" else (x.args,):
            if (known := as_index(amount)) is not None:
                base, offset = _offset(inner)
                return base, offset + known if x.name == "add" else offset - known
    return x, 0


def at_least(value: Expr, least: int) -> Expr:
    """Leaving a value as it is lets other operators share its read."""
    return value if span(value)[0] >= least else ops.maximum(value, least)


def _stretched(x: Value, axis: int, size: Index) -> Value:
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return x.builder.map(shape, lambda *i: x[*i[:axis], ix.minimum(i[axis], x.shape[axis] - 1), *i[axis + 1 :]])


def _checked(x: Value, condition: Expr, message: str) -> Value:
    if not condition.loads and span(condition)[0]:
        return x
    return x.builder.map(x.shape, lambda *i: x.builder.check(condition, x[i], message))
