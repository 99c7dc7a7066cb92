"""Convolutions and pools."""

from collections.abc import Sequence

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import Ints, option
from gpuconv.importers.onnx.operators.axes import channels_first, channels_last
from gpuconv.importers.onnx.table import Context, op
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe, flatten
from gpuconv.nn import linear, pooling, reduction
from gpuconv.nn.arithmetic import widen
from gpuconv.nn.movement import reshape, transpose
from gpuconv.nn.pooling import Window

_AUTO_PADS = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def windows(
    space: Sequence[Index], sizes: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str, ceil_mode: int = 0
) -> list[Window]:
    """The attributes that convolutions and pools share, for each axis of space."""
    count, auto_pad = len(space), option("auto_pad", auto_pad or "NOTSET", _AUTO_PADS)
    strides, dilations, pads = strides or [1] * count, dilations or [1] * count, pads or [0] * 2 * count
    if not count == len(sizes) == len(strides) == len(dilations) == len(pads) / 2:
        raise ModelError(f"the kernel, strides, dilations and pads do not all describe {count} axes of space")
    result = []
    for extent, size, stride, dilation, before, after in zip(space, sizes, strides, dilations, pads, pads[count:]):
        widths: tuple[Index, Index] = (0, 0) if auto_pad == "VALID" else (before, after)
        if auto_pad.startswith("SAME"):
            widths = linear.same_padding(extent, size, stride, dilation, upper=auto_pad == "SAME_UPPER")
        result.append(Window(size, stride, dilation, *widths, ceil=bool(ceil_mode) and auto_pad == "NOTSET"))
    return result


def kernel_of(w: Value, kernel_shape: Ints) -> list[int]:
    sizes = [ix.fixed(size, "the kernel's size") for size in w.shape[2:]]
    if kernel_shape and list(kernel_shape) != sizes:
        raise ModelError(f"kernel_shape is {list(kernel_shape)}, but the weights are {describe(w.shape)}")
    return sizes


@op("Conv")
def conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    axes = windows(x.shape[2:], kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    y = linear.conv(
        channels_last(x),
        transpose(w, [*range(2, w.rank), 1, 0]),
        [axis.stride for axis in axes],
        [axis.dilation for axis in axes],
        [(axis.before, axis.after) for axis in axes],
        group,
    )
    return channels_first(y if bias is None else y + bias)


@op("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    space = x.shape[2:]
    axes = windows(space, kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    crops = []
    for n, (axis, extra) in enumerate(zip(axes, output_padding or [0] * len(axes), strict=True)):
        before, after = axis.before, axis.after
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[n - len(axes)] if output_shape else space[n] * axis.stride
            total = (space[n] - 1) * axis.stride + axis.span + extra - wanted
            before = ix.maximum(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        crops.append((before, after - extra))
    # [C, F / groups, *window] becomes [*window, C / groups, F].
    grouped = transpose(reshape(w, (group, -1, *w.shape[1:])), [*range(3, w.rank + 1), 1, 0, 2])
    filters = reshape(grouped, (*grouped.shape[:-2], -1))
    steps, gaps = [axis.stride for axis in axes], [axis.dilation for axis in axes]
    y = linear.conv_transpose(channels_last(x), filters, steps, gaps, crops, group)
    return channels_first(y if bias is None else y + bias)


@op("MaxPool")
def max_pool(
    x: Value,
    *,
    node: Context,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Value]:
    axes = windows(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    image, order = channels_last(x), -1 if storage_order else 1
    results = [pooling.max_pool(image, axes)]

    def number(*i: Index) -> Index:
        return flatten((i[0], i[-1], *i[1:-1][::order]), (*x.shape[:2], *x.shape[2:][::order]))

    if node.outputs > 1:
        results.append(pooling.max_pool_positions(image, results[0], axes, number))
    return [channels_first(result) for result in results]


@op("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    axes = windows(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return channels_first(pooling.average_pool(channels_last(widen(x)), axes, bool(count_include_pad))).cast(x.dtype)


@op("LpPool", since=2)
def lp_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    axes = windows(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    total = pooling.sum_pool(ops.power(abs(channels_last(widen(x))), p), axes)
    return channels_first(ops.power(total, 1 / p)).cast(x.dtype)


@op("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return reduction.mean(widen(x), range(2, x.rank), True).cast(x.dtype)


@op("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return reduction.reduce("max", x, range(2, x.rank), True)


@op("GlobalLpPool", since=2)
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    total = reduction.reduce("add", ops.power(abs(widen(x)), p), range(2, x.rank), True)
    return ops.power(total, 1 / p).cast(x.dtype)
