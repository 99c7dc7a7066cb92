"""Operators that reshape, cut, join and pad."""

from collections.abc import Sequence

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import Ints, T, integers, option, scalar
from gpuconv.importers.bounds import check_node_count
from gpuconv.importers.onnx.operators.axes import channels_first, channels_last
from gpuconv.importers.onnx.table import Context, op
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT64, Scalar
from gpuconv.ir.expr import Expr, const, index_value
from gpuconv.ir.index import Index
from gpuconv.nn import movement, sizes
from gpuconv.nn.movement import axis_index


@op("Reshape", since=5)
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    return sizes.reshape(x, shape, zero_copies=not allowzero)


@op("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    cut = axis if axis == x.rank else axis_index(axis, x.rank)
    return movement.reshape(x, (ix.product(x.shape[:cut]), ix.product(x.shape[cut:])))


@op("Squeeze", since=13)
def squeeze(x: Value, axes: Value | Ints | None = None) -> Value:
    return movement.squeeze(x, movement.unit_axes(x) if axes is None else integers(axes, "the axes"))


@op("Squeeze")
def squeeze_by_attribute(x: Value, *, axes: Ints | None = None) -> Value:
    return squeeze(x, axes or None)


@op("Unsqueeze", since=13)
def unsqueeze(x: Value, axes: Value) -> Value:
    return movement.unsqueeze(x, integers(axes, "the axes"))


@op("Unsqueeze")
def unsqueeze_by_attribute(x: Value, *, axes: Ints) -> Value:
    return movement.unsqueeze(x, axes)


@op("Transpose")
def transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return movement.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@op("Expand")
def expand(x: Value, shape: Value) -> Value:
    return sizes.broadcast_to(x, shape)


@op("Tile", since=6)
def tile(x: Value, repeats: Value) -> Value:
    return sizes.tile(x, repeats)


@op("Concat")
def concat(*parts: Value, axis: int) -> Value:
    return movement.concat(parts, axis)


@op("Split", since=13)
def split(
    x: Value, lengths: Value | None = None, *, node: Context, axis: int = 0, num_outputs: int | None = None
) -> list[Value]:
    if lengths is not None and lengths.shape != (0,):
        return sizes.split(x, axis, lengths)
    extent, count = x.shape[axis_index(axis, x.rank)], num_outputs or node.outputs
    if num_outputs is None:
        return movement.split(x, axis, [extent // count] * count)
    check_node_count(count)
    length = ix.ceil_div(extent, count)
    return movement.split(x, axis, [*[length] * (count - 1), extent - length * (count - 1)])


@op("Split", since=2)
def split_by_attribute(x: Value, *, node: Context, axis: int = 0, split: Ints = ()) -> list[Value]:
    return movement.split(x, axis, split or [x.shape[axis] // node.outputs] * node.outputs)


@op("Slice", since=10)
def slice_(x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None) -> Value:
    first, last = sizes.Sizes(starts, "the starts").entries, sizes.Sizes(ends, "the ends").entries
    chosen = range(len(first)) if axes is None else integers(axes, "the axes")
    strides = [1] * len(first) if steps is None else integers(steps, "the steps")
    for bounds in zip(chosen, first, last, strides, strict=True):
        x = sizes.slice_axis(x, *bounds)
    return x


@op("Slice")
def slice_by_attributes(x: Value, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> Value:
    for bounds in zip(axes or range(len(starts)), starts, ends, strict=True):
        x = movement.slice_axis(x, *bounds)
    return x


@op("Pad", since=11)
def pad(
    x: Value, pads: Value, value: Value | None = None, axes: Value | None = None, *, mode: str = "constant"
) -> Value:
    chosen = range(x.rank) if axes is None else integers(axes, "the axes")
    fill = 0 if value is None or value.shape == (0,) else scalar(value)
    given = sizes.Sizes(pads, "the padding")
    widths = sizes.padding(x, _widths(x, given.entries, chosen, const(0, INT64)), given)
    return _pad(x, widths, mode, fill)


@op("Pad", since=2)
def pad_by_attributes(x: Value, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> Value:
    return _pad(x, _widths(x, pads, range(x.rank), 0), mode, value)


def _widths(x: Value, pads: Sequence[T], axes: Ints, zero: T) -> list[tuple[T, T]]:
    if len(pads) != 2 * len(axes):
        raise ModelError(f"{len(pads)} pads do not fit {len(axes)} axes")
    given = {axis_index(axis, x.rank): (pads[n], pads[n + len(axes)]) for n, axis in enumerate(axes)}
    return [given.get(axis, (zero, zero)) for axis in range(x.rank)]


def _pad(x: Value, widths: Sequence[tuple[Index, Index]], mode: str, fill: Scalar | Value) -> Value:
    if option("mode", mode, ["constant", "reflect", "edge", "wrap"]) == "constant":
        return movement.pad(x, widths, fill)
    return movement.extend(x, widths, mode)


@op("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal = const(0, INT64) if k is None else scalar(k)[()]

    def element(*i: Index) -> Expr:
        offset = index_value(i[-1] - i[-2])
        return ops.where(offset >= diagonal if upper else offset <= diagonal, x[i], 0)

    return x.builder.map(x.shape, element)


@op("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    channels_major = option("mode", mode, ["DCR", "CRD"]) == "CRD"
    return channels_first(movement.depth_to_space(channels_last(x), blocksize, channels_major))


@op("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    channels_major = option("mode", mode, ["DCR", "CRD"]) == "CRD"
    return channels_first(movement.space_to_depth(channels_last(x), blocksize, channels_major))


@op("CenterCropPad")
def center_crop_pad(x: Value, shape: Value, *, axes: Ints = ()) -> Value:
    widths: list[tuple[Index, Index]] = [(0, 0)] * x.rank
    for axis, size in zip(axes or range(x.rank), shape.indices("the shape"), strict=True):
        growth = size - x.shape[axis]
        before = ix.maximum(growth, 0) // 2 - ix.maximum(-growth, 0) // 2
        widths[axis] = before, growth - before
    return movement.pad(x, widths)
