"""Convolutions and pools. The helpers take images [N, *space, C] and one stride for each axis of space."""

from collections.abc import Callable, Sequence

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.arguments import Ints, option
from gpuconv.importers.tensorflow.table import op
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Value
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn import linear, pooling
from gpuconv.nn.movement import move_axis, reshape

Padding = str | Sequence[tuple[int, int]]  # SAME, VALID, or the pixels before and after each axis
Pool = Callable[[Value, Sequence[pooling.Window]], Value]


def pad_widths(
    padding: Padding, sizes: Sequence[Index], window: Sequence[Index], strides: Ints, dilations: Ints
) -> Sequence[tuple[Index, Index]]:
    if not isinstance(padding, str):
        return padding
    if option("padding", padding, ["SAME", "VALID"]) == "VALID":
        return [(0, 0)] * len(strides)
    return list(map(linear.same_padding, sizes, window, strides, dilations))


def convolve(x: Value, filters: Value, strides: Ints, dilations: Ints, padding: Padding) -> Value:
    """Filters are [*window, C / groups, F], which tells the number of groups."""
    groups = ix.fixed(x.shape[-1] // filters.shape[-2], "the number of channels")
    widths = pad_widths(padding, x.shape[1:], filters.shape, strides, dilations)
    return linear.conv(x, filters, strides, dilations, widths, groups)


def convolve_depthwise(x: Value, filters: Value, strides: Ints, dilations: Ints, padding: Padding) -> Value:
    """Filters are [*window, C, multiplier]."""
    message = f"filters {describe(filters.shape)} do not fit an image {describe(x.shape)}"
    x.builder.require_equal(x.shape[-1], filters.shape[-2], message)
    return convolve(x, reshape(filters, (*filters.shape[:-2], 1, -1)), strides, dilations, padding)


def convolve_transposed(
    x: Value, filters: Value, sizes: Sequence[Index], strides: Ints, dilations: Ints, padding: Padding
) -> Value:
    """The gradient of convolving an image of `sizes` with filters [*window, F, C]."""
    crops = []
    widths = pad_widths(padding, sizes, filters.shape, strides, dilations)
    for axis, (size, stride, dilation, (before, after)) in enumerate(
        zip(sizes, strides, dilations, widths, strict=True)
    ):
        span, extent = (filters.shape[axis] - 1) * dilation + 1, x.shape[1 + axis]
        message = f"an image {describe(x.shape)} cannot grow to {describe(sizes)} with strides {list(strides)}"
        x.builder.require_equal((size + before + after - span) // stride + 1, extent, message)
        crops.append((before, (extent - 1) * stride + span - before - size))
    return linear.conv_transpose(x, move_axis(filters, -1, -2), strides, dilations, crops)


def pool(combine: Pool, x: Value, window: Ints, strides: Ints, padding: Padding) -> Value:
    widths = pad_widths(padding, x.shape[1:], window, strides, [1] * len(window))
    return combine(
        x, [pooling.Window(n, step, 1, *width) for n, step, width in zip(window, strides, widths, strict=True)]
    )


def along_channels(vector: Value, x: Value, data_format: str) -> Value:
    """A vector with an element for each channel, shaped to broadcast against x."""
    return reshape(vector, (-1, *[1] * (x.rank - 2))) if _channels_first(data_format) else vector


def _channels_first(data_format: str) -> bool:
    return option("data_format", data_format, ["NHWC", "NCHW", "NDHWC", "NCDHW"]).startswith("NC")


class _Format:
    """Reads attributes that have an entry for every axis, batch and channels included."""

    def __init__(self, x: Value, data_format: str) -> None:
        self.axis, self.rank = 1 if _channels_first(data_format) else x.rank - 1, x.rank
        self.space = [axis for axis in range(1, x.rank) if axis != self.axis]
        self.image = move_axis(x, self.axis, -1)

    def restore(self, y: Value) -> Value:
        return move_axis(y, -1, self.axis)

    def spatial(self, name: str, values: Ints, idle: int = 1) -> list[int]:
        values = values or [idle] * self.rank
        if len(values) != self.rank:
            raise ModelError(f"{name} is {list(values)}, but the image has {self.rank} axes")
        if values[0] != idle or values[self.axis] != idle:
            raise UnsupportedError(f"{name} is {list(values)}, but must be {idle} for the batch and the channels")
        return [values[axis] for axis in self.space]

    def padding(self, padding: str, explicit: Ints) -> Padding:
        if padding != "EXPLICIT":
            return padding
        return list(zip(*(self.spatial("explicit_paddings", explicit[side::2], 0) for side in (0, 1))))


def _convolution(function: Callable[[Value, Value, Ints, Ints, Padding], Value]) -> Callable[..., Value]:
    def operator(
        x: Value,
        filters: Value,
        *,
        strides: Ints,
        padding: str,
        dilations: Ints = (),
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
    ) -> Value:
        form = _Format(x, data_format)
        steps = form.spatial("strides", strides), form.spatial("dilations", dilations)
        return form.restore(function(form.image, filters, *steps, form.padding(padding, explicit_paddings)))

    return operator


def _pool(combine: Pool) -> Callable[..., Value]:
    def operator(
        x: Value, *, ksize: Ints, strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC"
    ) -> Value:
        form = _Format(x, data_format)
        steps = form.spatial("ksize", ksize), form.spatial("strides", strides)
        return form.restore(pool(combine, form.image, *steps, form.padding(padding, explicit_paddings)))

    return operator


conv = op("Conv2D", "Conv3D")(_convolution(convolve))
depthwise_conv = op("DepthwiseConv2dNative", "DepthwiseConv2d")(_convolution(convolve_depthwise))
op("MaxPool", "MaxPool3D")(_pool(pooling.max_pool))
op("AvgPool", "AvgPool3D")(_pool(pooling.average_pool))


@op("Conv2DBackpropInput")
def conv_transpose(
    shape: Value,
    filters: Value,
    x: Value,
    *,
    strides: Ints,
    padding: str,
    dilations: Ints = (),
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Value:
    form, sizes = _Format(x, data_format), shape.indices("the output's shape")
    space = sizes if len(sizes) == len(form.space) else [sizes[axis] for axis in form.space]
    steps = form.spatial("strides", strides), form.spatial("dilations", dilations)
    return form.restore(
        convolve_transposed(form.image, filters, space, *steps, form.padding(padding, explicit_paddings))
    )


@op("BiasAdd")
def bias_add(x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return x + along_channels(bias, x, data_format)
