"""Convolutions, pools, dense layers and normalisations."""

import struct
from collections.abc import Callable, Sequence

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import option
from gpuconv.importers.tensorflow import reduction, windows
from gpuconv.importers.tflite.operators.table import Context, activate, op
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.nn import pooling
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import move_axis, reshape, transpose
from gpuconv.nn.reduction import reduce

_LEAST_NORM = 1e-6


def _convolution(arrange: Callable[[Value], Value]) -> Callable[..., Value]:
    """`arrange` turns the file's filters into [*window, C / groups, F]."""

    def operator(
        x: Value,
        filters: Value,
        bias: Value | None = None,
        *,
        padding: str,
        stride_h: int,
        stride_w: int,
        dilation_h_factor: int,
        dilation_w_factor: int,
        fused_activation_function: str,
    ) -> Value:
        y = windows.convolve(x, arrange(filters), (stride_h, stride_w), (dilation_h_factor, dilation_w_factor), padding)
        return activate(y, fused_activation_function, bias)

    return operator


op("CONV_2D")(_convolution(lambda filters: move_axis(filters, 0, -1)))
op("DEPTHWISE_CONV_2D")(_convolution(lambda filters: move_axis(filters, 0, -2)))


@op("CONV_3D")
def conv_3d(
    x: Value,
    filters: Value,
    bias: Value | None = None,
    *,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str,
) -> Value:
    strides, dilations = (stride_d, stride_h, stride_w), (dilation_d_factor, dilation_h_factor, dilation_w_factor)
    return activate(windows.convolve(x, filters, strides, dilations, padding), fused_activation_function, bias)


@op("TRANSPOSE_CONV")
def conv_transpose(
    shape: Value,
    filters: Value,
    x: Value,
    bias: Value | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    fused_activation_function: str,
) -> Value:
    sizes = shape.indices("the output's shape")[1:-1]
    y = windows.convolve_transposed(x, move_axis(filters, 0, -2), sizes, (stride_h, stride_w), (1, 1), padding)
    return activate(y, fused_activation_function, bias)


@op("Convolution2DTransposeBias")
def mediapipe_conv_transpose(x: Value, filters: Value, bias: Value, *, node: Context) -> Value:
    """Its options are a C struct, and it works out the size of its result by a rule of its own."""
    if node.custom is None or len(node.custom) < 12 or any(node.custom[12:]):
        raise ModelError("its options are not a padding and two strides")
    code, stride_w, stride_h = struct.unpack_from("<3i", node.custom)
    padding = {1: "SAME", 2: "VALID"}[option("the padding", code, [1, 2])]
    sizes = []
    for extent, window, stride in zip(x.shape[1:], filters.shape[1:], (stride_h, stride_w)):
        cut = ix.maximum(window - (extent - 1) % stride - 1, 0) if padding == "SAME" else 0
        sizes.append((extent - 1) * stride + window - cut)
    return (
        windows.convolve_transposed(x, move_axis(filters, 0, -2), sizes, (stride_h, stride_w), (1, 1), padding) + bias
    )


def _pool(combine: windows.Pool) -> Callable[..., Value]:
    def operator(
        x: Value,
        *,
        padding: str,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
        fused_activation_function: str,
    ) -> Value:
        y = windows.pool(combine, x, (filter_height, filter_width), (stride_h, stride_w), padding)
        return activate(y, fused_activation_function)

    return operator


def _root_mean_square(x: Value, sliding: Sequence[pooling.Window]) -> Value:
    return ops.sqrt(pooling.average_pool(x * x, sliding))


op("MAX_POOL_2D")(_pool(pooling.max_pool))
op("AVERAGE_POOL_2D")(_pool(pooling.average_pool))
op("L2_POOL_2D")(_pool(_root_mean_square))


@op("FULLY_CONNECTED")
def fully_connected(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    fused_activation_function: str = "NONE",
    weights_format: str = "DEFAULT",
    keep_num_dims: bool = False,
) -> Value:
    option("weights_format", weights_format, ["DEFAULT"])
    rows = x if keep_num_dims else reshape(x, (-1, weights.shape[1]))
    return activate(matmul(rows, transpose(weights, [1, 0])), fused_activation_function, bias)


@op("SOFTMAX")
def softmax(x: Value, *, beta: float) -> Value:
    return reduction.softmax(x if beta == 1 else x * beta)


@op("L2_NORMALIZATION")
def l2_normalize(x: Value, *, fused_activation_function: str = "NONE") -> Value:
    norm = ops.sqrt(reduce("add", x * x, [-1], keep_dims=True))
    return activate(x / ops.maximum(norm, _LEAST_NORM), fused_activation_function)


@op("LOCAL_RESPONSE_NORMALIZATION")
def local_response_norm(x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    return reduction.local_response_norm(x, depth_radius=radius, bias=bias, alpha=alpha, beta=beta)
