"""Operators that rearrange elements in ways known at conversion."""

from collections.abc import Sequence

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import integer, integers, option, scalar
from gpuconv.importers.bounds import check_node_count
from gpuconv.importers.tensorflow.arguments import pairs
from gpuconv.importers.tensorflow.table import op
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.expr import Expr, all_of, as_index, index_value, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe, flatten, unflatten
from gpuconv.ir.spans import span
from gpuconv.nn import movement, sizes
from gpuconv.nn.movement import axis_index


@op("Reshape", moves=True)
def reshape(x: Value, shape: Value) -> Value:
    return sizes.reshape(x, shape)


@op("Transpose", moves=True)
def transpose(x: Value, order: Value) -> Value:
    return movement.transpose(x, integers(order, "the order of axes"))


@op("ExpandDims", moves=True)
def expand_dims(x: Value, axis: Value) -> Value:
    return movement.unsqueeze(x, [integer(axis, "the axis")])


@op("Squeeze", moves=True)
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    return movement.squeeze(x, squeeze_dims or movement.unit_axes(x))


@op("BroadcastTo", moves=True)
def broadcast_to(x: Value, shape: Value) -> Value:
    return sizes.broadcast_to(x, shape)


@op("Tile", moves=True)
def tile(x: Value, multiples: Value) -> Value:
    return sizes.tile(x, multiples)


@op("ReverseV2", moves=True)
def reverse(x: Value, axes: Value) -> Value:
    for axis in integers(axes, "the axes"):
        x = movement.flip(x, axis_index(axis, x.rank))
    return x


@op("ConcatV2")
def concat(*inputs: Value) -> Value:
    return movement.concat(inputs[:-1], integer(inputs[-1], "the axis"))


@op("Concat")
def concat_axis_first(axis: Value, *parts: Value) -> Value:
    return concat(*parts, axis)


@op("Pack")
def pack(*parts: Value, axis: int = 0) -> Value:
    return movement.concat([movement.unsqueeze(part, [axis]) for part in parts], axis)


@op("Unpack", moves=True)
def unpack(x: Value, *, num: int, axis: int = 0) -> list[Value]:
    check_node_count(num)
    return [movement.squeeze(part, [axis]) for part in movement.split(x, axis, [1] * num)]


@op("Split")
def split(axis: Value, x: Value, *, num_split: int) -> list[Value]:
    along = axis_index(integer(axis, "the axis"), x.rank)
    check_node_count(num_split)
    return movement.split(x, along, [x.shape[along] // num_split] * num_split)


@op("SplitV", moves=True)
def split_by_sizes(x: Value, given: Value, axis: Value, *, num_split: int) -> list[Value]:
    along, lengths = axis_index(integer(axis, "the axis"), x.rank), given.indices("the sizes")
    if len(lengths) != num_split or lengths.count(-1) > 1:
        raise ModelError(f"{describe(lengths)} are not the sizes of {num_split} parts")
    rest = x.shape[along] - sum(length for length in lengths if length != -1)
    return movement.split(x, along, [rest if length == -1 else length for length in lengths])


@op("Slice", moves=True)
def slice_block(x: Value, begin: Value, size: Value) -> Value:
    """A length of -1 takes the rest. A start from data needs no read."""
    builder, starts, given = x.builder, sizes.Sizes(begin, "the start"), sizes.Sizes(size, "the size")
    message = f"the block does not lie within {describe(x.shape)}"
    lengths, fits = [], []
    for start, wanted, extent in zip(starts.entries, given.entries, x.shape, strict=True):
        length = sizes.read(builder, _or_rest(wanted, index_value(extent) - start), given.what, extent)
        lengths.append(length)
        if (known := as_index(start)) is None:
            fits.append((start >= 0) & (start <= extent - length))
        builder.require_at_most(0, known or 0, message)
        builder.require_at_most((known or 0) + length, extent, message)

    def element(*i: Index) -> Expr:
        parts = zip(starts.entries, starts.known, i, x.shape)
        value = x[[lookup(start + n, extent) if known is None else known + n for start, known, n, extent in parts]]
        return builder.check(all_of(fits), value, message)

    return builder.map(lengths, element)


def _or_rest(length: Expr, rest: Expr) -> Expr:
    if (known := as_index(length)) is not None:
        return rest if known == -1 else length
    return length if span(length)[0] >= 0 else ops.where(ops.equal(length, -1), rest, length)


@op("StridedSlice", moves=True)
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """Python's subscripts. Bit n of each mask says what kind of subscript the nth is."""
    starts, stops = sizes.Sizes(begin, "the start").entries, sizes.Sizes(end, "the end").entries
    parts = list(zip(starts, stops, integers(strides, "the step"), strict=True))
    axis = 0
    for number, (start, stop, step) in enumerate(parts):
        bit = 1 << number
        if ellipsis_mask & bit:
            axis = x.rank - sum(not new_axis_mask >> later & 1 for later in range(number + 1, len(parts)))
        elif new_axis_mask & bit:
            x = movement.unsqueeze(x, [axis])
            axis += 1
        elif shrink_axis_mask & bit:
            x = _picked(x, axis, index_value(0) if begin_mask & bit else start)
        else:
            beyond = ix.high(x.shape[axis]) + 1
            start = index_value(0 if step > 0 else beyond) if begin_mask & bit else start
            stop = index_value(beyond if step > 0 else -beyond) if end_mask & bit else stop
            x = sizes.slice_axis(x, axis, start, stop, step)
            axis += 1
    return x


def _picked(x: Value, axis: int, index: Expr) -> Value:
    if (known := as_index(index)) is not None:
        return subscript(x, axis, known)
    return x.builder.map((*x.shape[:axis], *x.shape[axis + 1 :]), lambda *i: movement.indexed(x, axis, index, i))


def subscript(x: Value, axis: int, index: Index) -> Value:
    """One slice of x, without the axis. The index may count from the end."""
    extent = x.shape[axis]
    message = f"index {index} is outside axis {axis} of {describe(x.shape)}"
    place = movement.counted_from_front(index, extent)
    x.builder.require_at_most(0, place, message)
    x.builder.require_at_most(place + 1, extent, message)
    return x.builder.map((*x.shape[:axis], *x.shape[axis + 1 :]), lambda *i: x[*i[:axis], place, *i[axis:]])


@op("Pad", "PadV2")
def pad(x: Value, widths: Value, value: Value | None = None) -> Value:
    given = sizes.Sizes(widths, "the padding")
    amounts = given.read()
    sides = list(zip(amounts[::2], amounts[1::2], strict=True))
    given.plan([size + sum(side) for size, side in zip(x.shape, sides)], x)
    return movement.pad(x, sides, 0 if value is None else scalar(value))


@op("MirrorPad", moves=True)
def mirror_pad(x: Value, widths: Value, *, mode: str = "REFLECT") -> Value:
    return movement.extend(x, pairs(widths, "the padding"), option("mode", mode, ["REFLECT", "SYMMETRIC"]).lower())


@op("DepthToSpace", moves=True)
def depth_to_space(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    option("data_format", data_format, ["NHWC"])
    return movement.depth_to_space(x, block_size)


@op("SpaceToDepth", moves=True)
def space_to_depth(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    option("data_format", data_format, ["NHWC"])
    return movement.space_to_depth(x, block_size)


@op("SpaceToBatchND", moves=True)
def space_to_batch(x: Value, block_shape: Value, widths: Value) -> Value:
    blocks = integers(block_shape, "the block")
    end = 1 + len(blocks)
    padded = movement.pad(x, [(0, 0), *pairs(widths, "the padding"), *[(0, 0)] * (x.rank - end)])
    for extent, block in zip(padded.shape[1:], blocks):
        x.builder.require_equal(extent % block, 0, f"a size of {extent} does not divide into blocks of {block}")

    def element(*i: Index) -> Expr:
        *offsets, image = unflatten(i[0], (*blocks, x.shape[0]))
        return padded[image, *(p * block + offset for p, block, offset in zip(i[1:], blocks, offsets)), *i[end:]]

    space = (extent // block for extent, block in zip(padded.shape[1:], blocks))
    return x.builder.map((x.shape[0] * ix.product(blocks), *space, *x.shape[end:]), element)


@op("BatchToSpaceND", moves=True)
def batch_to_space(x: Value, block_shape: Value, crops: Value) -> Value:
    blocks, cuts = integers(block_shape, "the block"), pairs(crops, "the crops")
    end, (batch, rest) = 1 + len(blocks), ix.divide(x.shape[0], ix.product(blocks))
    x.builder.require_equal(rest, 0, f"a batch of {x.shape[0]} does not divide into blocks of {blocks}")
    for side in (side for cut in cuts for side in cut):
        x.builder.require_at_most(0, side, "a crop is negative")

    def element(*i: Index) -> Expr:
        places, offsets = zip(*(ix.divide(p + before, block) for p, block, (before, _) in zip(i[1:], blocks, cuts)))
        return x[flatten((*offsets, i[0]), (*blocks, batch)), *places, *i[end:]]

    space = (n * block - sum(cut) for n, block, cut in zip(x.shape[1:end], blocks, cuts, strict=True))
    return x.builder.map((batch, *space, *x.shape[end:]), element)
