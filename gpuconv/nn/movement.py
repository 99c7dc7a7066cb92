"""Operators that only move elements. They are index expressions, so they fuse into their readers."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import Scalar
from gpuconv.ir.expr import Expr, all_of, choose, const, index_value, less, lookup, within
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Constant
from gpuconv.ir.shape import describe, flatten, unflatten
from gpuconv.ir.tabulation import tightest

_JOINED_AT_ONCE = 4


def axis_index(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def reshape(x: Value, shape: Sequence[Index]) -> Value:
    """One dimension may be -1, which takes what is left."""
    message = f"cannot reshape {describe(x.shape)} to {describe(shape)}"
    total, given = ix.product(x.shape), ix.product(dim for dim in shape if dim != -1)
    if list(shape).count(-1) > (given != 0):
        raise ModelError(message)
    sizes = tuple(total // given if dim == -1 else dim for dim in shape)
    x.builder.require_equal(total, ix.product(sizes), message)
    if sizes == x.shape:
        return x
    if total == 0:
        return x.builder.full(sizes, 0, x.dtype)
    # Leading axes that stay as they are need no arithmetic.
    same = next((n for n, (old, new) in enumerate(zip(x.shape, sizes)) if old != new), min(x.rank, len(sizes)))
    return x.builder.map(sizes, lambda *i: x[*i[:same], *unflatten(flatten(i[same:], sizes[same:]), x.shape[same:])])


def transpose(x: Value, order: Sequence[int]) -> Value:
    order = [axis_index(axis, x.rank) for axis in order]
    if sorted(order) != list(range(x.rank)):
        raise ModelError(f"{order} is not an order of {x.rank} axes")
    if order == sorted(order):
        return x
    return x.builder.map([x.shape[axis] for axis in order], lambda *i: x[[i[order.index(a)] for a in range(x.rank)]])


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(axis_index(destination, x.rank), order.pop(axis_index(source, x.rank)))
    return transpose(x, order)


def unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    """Insert axes of extent 1, numbered as in the result."""
    rank = x.rank + len(axes)
    new = {axis_index(axis, rank) for axis in axes}
    if len(new) != len(axes):
        raise ModelError(f"the axes {list(axes)} name one axis twice")
    sizes = iter(x.shape)
    shape = [1 if axis in new else next(sizes) for axis in range(rank)]
    return x.builder.map(shape, lambda *i: x[[index for axis, index in enumerate(i) if axis not in new]])


def with_axes_of(x: Value, others: Sequence[Value]) -> Value:
    """x with axes of extent 1 where the tensor of greatest rank has axes that x lacks, if those can be 1."""
    longest, own, lacking = max((other.shape for other in others), key=len), list(x.shape), list[int]()
    for axis, size in enumerate(longest):
        if len(lacking) < len(longest) - x.rank and own[:1] != [size] and ix.low(size) <= 1 <= ix.high(size):
            lacking.append(axis)
        else:
            own = own[1:]
    return unsqueeze(x, lacking) if lacking else x


def broadcast_to(x: Value, shape: Sequence[Index]) -> Value:
    """Broadcast both ways, as ONNX's Expand does: where `shape` has 1, x keeps its size."""
    result = x.builder.broadcast_shapes(x.shape, tuple(shape))
    return x if result == x.shape else x.builder.map(result, lambda *i: x.broadcast_at(i))


def take_range(x: Value, axis: int, start: Index, length: Index, step: int = 1) -> Value:
    """`length` elements along an axis, all of which the caller knows to exist."""
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return x.builder.map(shape, lambda *i: x[*i[:axis], start + i[axis] * step, *i[axis + 1 :]])


def concat(parts: Sequence[Value], axis: int) -> Value:
    axis = axis_index(axis, parts[0].rank)
    parts = [part for part in parts if part.shape[axis : axis + 1] != (0,)] or parts[:1]
    builder, shape = parts[0].builder, list(parts[0].shape)
    for part in parts[1:]:
        message = f"cannot join {describe(parts[0].shape)} and {describe(part.shape)} along axis {axis}"
        if part.rank != len(shape):
            raise ModelError(message)
        shape = [
            a if n == axis else builder.require_equal(a, b, message) for n, (a, b) in enumerate(zip(shape, part.shape))
        ]
    starts: list[Index] = [0, *accumulate(part.shape[axis] for part in parts)]
    shape[axis] = starts[-1]

    def pick(i: Sequence[Index], first: int, stop: int) -> Expr:
        middle = (first + stop) // 2
        if middle == first:
            return parts[first][*i[:axis], i[axis] - starts[first], *i[axis + 1 :]]
        return choose(less(i[axis], starts[middle]), pick(i, first, middle), pick(i, middle, stop))

    return builder.map(shape, lambda *i: pick(i, 0, len(parts)))


def stack(steps: Sequence[Value]) -> Value:
    """Join steps along a new first axis."""
    return concat_in_stages([unsqueeze(step, [0]) for step in steps], 0)


def concat_in_stages(parts: Sequence[Value], axis: int) -> Value:
    """A few at a time, so that no kernel reads many tensors."""
    while len(parts) > 1:
        parts = [concat(parts[n : n + _JOINED_AT_ONCE], axis) for n in range(0, len(parts), _JOINED_AT_ONCE)]
    return parts[0]


def pad(x: Value, widths: Sequence[tuple[Index, Index]], value: Scalar | Value = 0) -> Value:
    """Surround x with a constant, by (before, after) on each axis. Negative widths crop."""
    if all(width == (0, 0) for width in map(tuple, widths)):
        return x
    fill = value[[0] * value.rank] if isinstance(value, Value) else const(value, x.dtype)

    def element(*i: Index) -> Expr:
        position = [index - before for index, (before, _) in zip(i, widths)]
        return choose(all_of(list(map(within, position, x.shape))), x[position], fill)

    sizes = zip(x.shape, widths, strict=True)
    return x.builder.map([size if sum(width) == 0 else tightest(size + sum(width)) for size, width in sizes], element)


def indexed(x: Value, axis: int, index: Expr, position: Sequence[Index]) -> Expr:
    """x at `position`, with an index from data inserted at `axis`. It may count from the end, and is checked."""
    extent = x.shape[axis]
    element = x[*position[:axis], lookup(from_front(index, extent), extent), *position[axis:]]
    return checked(x.builder, index, extent, element)


def from_front(index: Expr, extent: Index) -> Expr:
    """An index from data that may count from the end."""
    return index + ops.where(index < 0, index_value(extent, index.dtype), 0)


def checked(builder: Builder, index: Expr, extent: Index, value: Expr) -> Expr:
    """`value`, in a run that fails if the index is out of range.

    Check what is read, not what goes into `lookup`: on an axis of extent 1, that is dropped.
    """
    wrapped = from_front(index, extent)
    return builder.check((wrapped >= 0) & (wrapped < extent), value, f"an index is outside 0..{extent - 1}")


def gather(x: Value, indices: Value, axis: int) -> Value:
    axis = axis_index(axis, x.rank)
    end = axis + indices.rank
    if isinstance(indices.node, Constant) and indices.rank == 1 and indices.node.data.size > 1:
        known = indices.node.data.astype(np.int64)
        steps = np.unique(np.diff(known))
        if len(steps) == 1 and known.min() >= 0 and known.max() < ix.low(x.shape[axis]):  # a slice in disguise
            return take_range(x, axis, int(known[0]), len(known), int(steps[0]))
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return x.builder.map(shape, lambda *i: indexed(x, axis, indices[i[axis:end]], (*i[:axis], *i[end:])))


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    gone = {axis_index(axis, x.rank) for axis in axes}
    for axis in gone:
        x.builder.require_equal(x.shape[axis], 1, f"axis {axis} of {describe(x.shape)} is not 1, so it cannot go")
    kept = [axis for axis in range(x.rank) if axis not in gone]
    return x.builder.map(
        [x.shape[axis] for axis in kept], lambda *i: x[[0 if a in gone else i[kept.index(a)] for a in range(x.rank)]]
    )


def unit_axes(x: Value) -> list[int]:
    """Those of extent 1. Comparing a symbolic size refuses one that is 1 only in some runs."""
    return [axis for axis, size in enumerate(x.shape) if size <= 1 and size >= 1]


def slice_axis(x: Value, axis: int, start: Index, stop: Index, step: int = 1) -> Value:
    """Negative bounds count from the end, and bounds are clamped to the axis."""
    axis = axis_index(axis, x.rank)
    if step == 0:
        raise ModelError("the step of a slice is 0")
    extent = x.shape[axis]
    start, stop = counted_from_front(start, extent), counted_from_front(stop, extent)
    last = extent if step > 0 else extent - 1
    start = ix.minimum(ix.maximum(start, 0), last)
    stop = ix.minimum(ix.maximum(stop, 0 if step > 0 else -1), last)
    stride = min(abs(step), max(ix.high(extent), 1))  # a huge step must not reach a kernel
    length = tightest(ix.maximum(ix.ceil_div(stop - start if step > 0 else start - stop, stride), 0))
    if step == 1 and length == extent:
        return x
    return take_range(x, axis, tightest(start), length, stride if step > 0 else -stride)


def counted_from_front(bound: Index, extent: Index) -> Index:
    """A bound that counts from the end if it is negative, which may differ from run to run."""
    return bound + extent * ix.minimum(ix.maximum(-bound, 0), 1)


def split(x: Value, axis: int, lengths: Sequence[Index]) -> list[Value]:
    axis = axis_index(axis, x.rank)
    message = f"parts of {describe(lengths)} do not make up axis {axis} of {describe(x.shape)}"
    x.builder.require_equal(sum(lengths), x.shape[axis], message)
    return [take_range(x, axis, start, length) for start, length in zip([0, *accumulate(lengths)], lengths)]


def flip(x: Value, axis: int) -> Value:
    return take_range(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def tile(x: Value, repeats: Sequence[Index]) -> Value:
    shape = [size * count for size, count in zip(x.shape, repeats, strict=True)]
    if 0 in shape:
        return x.builder.full(shape, 0, x.dtype)
    return x.builder.map(shape, lambda *i: x[[index % size for index, size in zip(i, x.shape)]])


def extend(x: Value, widths: Sequence[tuple[Index, Index]], mode: str) -> Value:
    """Pad with x's own elements: edge, wrap, reflect or symmetric, as in numpy. Negative widths crop first."""
    x = pad(x, [(ix.minimum(before, 0), ix.minimum(after, 0)) for before, after in widths])
    widths = [(ix.maximum(before, 0), ix.maximum(after, 0)) for before, after in widths]
    for size, width in zip(x.shape, widths):
        if width != (0, 0):
            x.builder.require_at_most(ix.minimum(sum(width), 1), size, f"an empty axis cannot be padded in mode {mode}")

    def source(index: Index, size: Index, width: tuple[Index, Index]) -> Index:
        index -= width[0]
        if width == (0, 0):
            return index
        if mode == "edge" or size == 1:
            return ix.minimum(ix.maximum(index, 0), size - 1)
        if mode == "wrap":
            return index % size
        repeat = {"reflect": 0, "symmetric": 1}[mode]
        period = 2 * (size - 1 + repeat)
        near = all(ix.at_most(side, size - 1) for side in width)
        index = ix.maximum(index, -index - repeat) if near else index % ix.maximum(period, 1)
        return ix.minimum(index, period - repeat - index)

    shape = [size + before + after for size, (before, after) in zip(x.shape, widths)]
    return x.builder.map(shape, lambda *i: x[list(map(source, i, x.shape, widths))])


def gather_elements(x: Value, indices: Value, axis: int) -> Value:
    """As numpy's take_along_axis, without broadcasting."""
    axis = axis_index(axis, x.rank)
    message = f"indices {describe(indices.shape)} do not fit data {describe(x.shape)}"
    if indices.rank != x.rank:
        raise ModelError(message)
    for other in set(range(x.rank)) - {axis}:
        x.builder.require_at_most(indices.shape[other], x.shape[other], message)
    return x.builder.map(indices.shape, lambda *i: indexed(x, axis, indices[i], (*i[:axis], *i[axis + 1 :])))


def gather_nd(x: Value, indices: Value, batch_dims: int = 0) -> Value:
    """The last axis of `indices` holds positions in the axes of x that follow the batch axes."""
    count, lead = ix.fixed(indices.shape[-1], "the length of an index"), indices.rank - 1
    message = f"indices {describe(indices.shape)} do not fit data {describe(x.shape)}"
    if not 0 <= batch_dims <= min(lead, x.rank - count):
        raise ModelError(message)
    for a, b in zip(x.shape[:batch_dims], indices.shape):
        x.builder.require_equal(a, b, message)
    extents = x.shape[batch_dims : batch_dims + count]

    def element(*i: Index) -> Expr:
        given = [(indices[*i[:lead], n], size) for n, size in enumerate(extents)]
        value = x[*i[:batch_dims], *(lookup(from_front(index, size), size) for index, size in given), *i[lead:]]
        for index, size in given:
            value = checked(x.builder, index, size, value)
        return value

    return x.builder.map((*indices.shape[:-1], *x.shape[batch_dims + count :]), element)


def reverse_sequences(x: Value, lengths: Value, batch_axis: int, time_axis: int) -> Value:
    """Reverse the start of each sequence, and leave the rest."""
    extent = x.shape[time_axis]
    x.builder.require_equal(lengths.shape[0], x.shape[batch_axis], "there is not one length for each sequence")

    def element(*i: Index) -> Expr:
        length, time = lengths[i[batch_axis]], index_value(i[time_axis], lengths.dtype)
        source = lookup(ops.where(time < length, length - 1 - time, time), extent)
        found = x[*i[:time_axis], source, *i[time_axis + 1 :]]
        return x.builder.check((length >= 0) & (length <= extent), found, f"a length is outside 0..{extent}")

    return x.builder.map(x.shape, element)


def depth_to_space(x: Value, block: int, channels_major: bool = False) -> Value:
    """Spread the channels of [N, H, W, C] over squares. They count (row, column, channel), or channel first."""
    batch, height, width, depth = x.shape
    channels = depth // block**2
    x.builder.require_equal(channels * block**2, depth, f"{depth} channels do not fill squares of {block}")

    def element(n: Index, row: Index, column: Index, c: Index) -> Expr:
        place = row % block * block + column % block
        return x[n, row // block, column // block, c * block**2 + place if channels_major else place * channels + c]

    return x.builder.map((batch, height * block, width * block, channels), element)


def space_to_depth(x: Value, block: int, channels_major: bool = False) -> Value:
    """The inverse of `depth_to_space`."""
    batch, height, width, channels = x.shape
    for size in height, width:
        x.builder.require_equal(size % block, 0, f"a size of {size} does not divide into blocks of {block}")

    def element(n: Index, row: Index, column: Index, d: Index) -> Expr:
        c, place = ix.divide(d, block**2) if channels_major else ix.divide(d, channels)[::-1]
        return x[n, row * block + place // block, column * block + place % block, c]

    return x.builder.map((batch, height // block, width // block, channels * block**2), element)
