"""Layers over one, two or three axes of space: convolutions, pools, padding and resizing."""

from collections.abc import Callable, Sequence
from typing import Any

from gpuconv.errors import UnsupportedError
from gpuconv.importers.arguments import option
from gpuconv.importers.tensorflow import windows
from gpuconv.importers.tensorflow.resize import resized
from gpuconv.importers.tfjs.layers.table import Context, Writer, layer
from gpuconv.ir.builder import Value
from gpuconv.nn import pooling, reduction
from gpuconv.nn.movement import move_axis, pad, unsqueeze

Sizes = int | Sequence[int]

_LAST = "channels_last"


def _family(name: str, ranks: str = "123") -> list[str]:
    return [name.format(f"{rank}D") for rank in ranks]


def _channels(data_format: str) -> int:
    return -1 if option("data_format", data_format, [_LAST, "channels_first"]) == _LAST else 1


def _each(given: Sizes, x: Value) -> list[int]:
    """One number for each axis of space."""
    numbers = [given] if isinstance(given, int) else list(given)
    return numbers * (x.rank - 2) if len(numbers) == 1 else numbers


def _padding(name: str, window: Sequence[int] = (), dilations: Sequence[int] = ()) -> windows.Padding:
    if option("padding", name, ["valid", "same", "causal"] if window else ["valid", "same"]) == "causal":
        return [((size - 1) * dilation, 0) for size, dilation in zip(window, dilations)]
    return name.upper()


def _convolution(kind: str) -> Callable[..., Value]:
    def convolve(
        x: Value,
        *,
        node: Context,
        kernel_size: Sizes,
        filters: int | None = None,
        strides: Sizes = 1,
        padding: str = "valid",
        data_format: str = _LAST,
        dilation_rate: Sizes = 1,
        groups: int = 1,
        depth_multiplier: int | None = None,  # TF.js leaves it out of a separable convolution
        activation: str | None = None,
        use_bias: bool = True,
    ) -> Value:
        x = move_axis(x, _channels(data_format), -1)
        window, steps, dilations = (_each(given, x) for given in (kernel_size, strides, dilation_rate))
        geometry = steps, dilations, _padding(padding, window, dilations)
        if kind == "plain":
            option("depth_multiplier", depth_multiplier, [None])
            y = windows.convolve(x, node.weight("kernel", (*window, x.shape[-1] // groups, filters)), *geometry)
        else:
            option("groups", groups, [1])
            name = "kernel" if (kind, node.store.writer) == ("depthwise", Writer.KERAS_3) else "depthwise_kernel"
            kernel = node.weight(name, (*window, x.shape[-1], depth_multiplier))
            y = windows.convolve_depthwise(x, kernel, *geometry)
        if kind == "separable":
            ones = [1] * len(window)
            y = windows.convolve(y, node.weight("pointwise_kernel", (*ones, y.shape[-1], filters)), ones, ones, "VALID")
        return _finish(node, y, use_bias, activation, data_format)

    return convolve


def _finish(node: Context, y: Value, use_bias: bool, activation: str | None, data_format: str) -> Value:
    """The activation comes last, because softmax takes the last axis whatever that holds."""
    return node.finish(move_axis(node.finish(y, use_bias, None), -1, _channels(data_format)), False, activation)


layer(*_family("Conv{}"))(_convolution("plain"))
layer(*_family("DepthwiseConv{}", "12"))(_convolution("depthwise"))
layer(*_family("SeparableConv{}", "12"))(_convolution("separable"))


@layer(*_family("Conv{}Transpose"))
def conv_transpose(
    x: Value,
    *,
    node: Context,
    filters: int,
    kernel_size: Sizes,
    strides: Sizes = 1,
    padding: str = "valid",
    data_format: str = _LAST,
    dilation_rate: Sizes = 1,
    groups: int = 1,
    activation: str | None = None,
    use_bias: bool = True,
) -> Value:
    option("groups", groups, [1])
    x = move_axis(x, _channels(data_format), -1)
    window, steps, dilations = (_each(given, x) for given in (kernel_size, strides, dilation_rate))
    sizes = [
        extent * step + (max((size - 1) * dilation + 1 - step, 0) if padding == "valid" else 0)
        for extent, size, step, dilation in zip(x.shape[1:], window, steps, dilations)
    ]
    kernel = node.weight("kernel", (*window, filters, x.shape[-1]))
    y = windows.convolve_transposed(x, kernel, sizes, steps, dilations, _padding(padding))
    return _finish(node, y, use_bias, activation, data_format)


def _pool(combine: windows.Pool) -> Callable[..., Value]:
    def pool(
        x: Value, *, pool_size: Sizes = 2, strides: Sizes = (), padding: str = "valid", data_format: str = _LAST
    ) -> Value:
        axis = _channels(data_format)
        window, steps = _each(pool_size, x), _each(strides or pool_size, x)
        return move_axis(windows.pool(combine, move_axis(x, axis, -1), window, steps, _padding(padding)), -1, axis)

    return pool


layer(*_family("MaxPooling{}"))(_pool(pooling.max_pool))
layer(*_family("AveragePooling{}"))(_pool(pooling.average_pool))


def _space(x: Value, data_format: str) -> range:
    return range(1, x.rank - 1) if _channels(data_format) == -1 else range(2, x.rank)


@layer(*_family("GlobalMaxPooling{}"))
def global_max(x: Value, *, data_format: str = _LAST, keepdims: bool = False) -> Value:
    return reduction.reduce("max", x, _space(x, data_format), keepdims)


@layer(*_family("GlobalAveragePooling{}"))
def global_average(x: Value, *, node: Context, data_format: str = _LAST, keepdims: bool = False) -> Value:
    """Keras leaves out the steps of a sequence that are masked, and TF.js does not."""
    if (mask := node.mask(x)) and x.rank == 3 and node.store.writer is not Writer.TFJS:
        weights = unsqueeze(mask.cast(x.dtype), [_channels(data_format)])
        total, count = (reduction.reduce("add", y, _space(x, data_format), keepdims) for y in (x * weights, weights))
        return total / count
    return reduction.mean(x, _space(x, data_format), keepdims)


def _widths(given: Any, x: Value, data_format: str, sign: int) -> list[tuple[int, int]]:
    """A number for all sides, or for each axis a number or a pair. With one axis, just the pair."""
    space = _space(x, data_format)
    sides = [given] * len(space) if isinstance(given, int) or len(space) == 1 else given
    pairs = dict(zip(space, ((side, side) if isinstance(side, int) else side for side in sides), strict=True))
    return [(sign * pairs[axis][0], sign * pairs[axis][1]) if axis in pairs else (0, 0) for axis in range(x.rank)]


@layer(*_family("ZeroPadding{}"))
def zero_pad(x: Value, *, padding: Any = 1, data_format: str = _LAST) -> Value:
    return pad(x, _widths(padding, x, data_format, 1))


@layer(*_family("Cropping{}"))
def crop(x: Value, *, cropping: Any, data_format: str = _LAST) -> Value:
    return pad(x, _widths(cropping, x, data_format, -1))


@layer(*_family("UpSampling{}"))
def upsample(
    x: Value, *, node: Context, size: Sizes = 2, data_format: str = _LAST, interpolation: str = "nearest"
) -> Value:
    """TF.js interpolates without half-pixel centres, unlike Keras. It cannot load what Keras 3 saves."""
    factors = dict(zip(_space(x, data_format), _each(size, x), strict=True))
    shape = [extent * factors.get(axis, 1) for axis, extent in enumerate(x.shape)]
    if option("interpolation", interpolation, ["nearest", "bilinear"]) == "nearest":
        return x.builder.map(shape, lambda *i: x[[index // factors.get(axis, 1) for axis, index in enumerate(i)]])
    axis = _channels(data_format)
    sizes, centres = [shape[n] for n in factors], node.store.writer is Writer.KERAS_3
    return move_axis(resized(move_axis(x, axis, -1), sizes, nearest=False, centres=centres), -1, axis)


@layer("Resizing")
def resize(
    x: Value, *, height: int, width: int, interpolation: str = "bilinear", crop_to_aspect_ratio: bool = False
) -> Value:
    if crop_to_aspect_ratio:
        raise UnsupportedError("crop_to_aspect_ratio is not supported")
    nearest = option("interpolation", interpolation, ["nearest", "bilinear"]) == "nearest"
    return resized(x, (height, width), nearest, centres=True)
