"""The fused operators that onnxruntime's optimisers write, taken apart again."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import option
from gpuconv.importers.onnx.operators import convolution, linear, normalization
from gpuconv.importers.onnx.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32
from gpuconv.ir.expr import index_value
from gpuconv.nn import activation as activations
from gpuconv.nn import reduction
from gpuconv.nn.arithmetic import plus, widen
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import axis_index, gather, move_axis, reshape, split, unsqueeze

contrib = partial(op, domain="com.microsoft")

_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "": lambda x: x,
    "Relu": activations.relu,
    "Tanh": ops.tanh,
    "Sigmoid": ops.sigmoid,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "HardSwish": activations.hard_swish,
    "LeakyRelu": lambda x, alpha=0.01: activations.leaky_relu(x, alpha),
    "ThresholdedRelu": lambda x, alpha=1.0: activations.thresholded_relu(x, alpha),
    "HardSigmoid": activations.hard_sigmoid,
    "Elu": activations.elu,
    "Selu": activations.selu,
    "Clip": ops.clamp,
}

contrib("Gelu")(ops.gelu)


@contrib("BiasGelu")
def bias_gelu(x: Value, bias: Value) -> Value:
    return ops.gelu(x + bias)


@contrib("FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.gelu_tanh(plus(x, bias))


@contrib("GemmFastGelu")
def gemm_fast_gelu(x: Value, weights: Value, bias: Value | None = None) -> Value:
    return fast_gelu(matmul(x, weights), bias)


@contrib("BiasAdd")
def bias_add(x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip


@contrib("QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return activations.swish(x, alpha)


@contrib("BiasSplitGelu")
def bias_split_gelu(x: Value, bias: Value) -> Value:
    value, gate = split(x + bias, -1, [x.shape[-1] // 2] * 2)
    return value * ops.gelu(gate)


@contrib("FusedConv", like=convolution.conv)
def fused_conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Value:
    y = plus(convolution.conv(x, w, bias, **attributes), residual)
    return _ACTIVATIONS[option("activation", activation, _ACTIVATIONS)](y, *activation_params)


@contrib("NhwcConv", like=convolution.conv)
def nhwc_conv(x: Value, w: Value, bias: Value | None = None, **attributes: Any) -> Value:
    """The filters have their channels last too."""
    return move_axis(convolution.conv(move_axis(x, -1, 1), move_axis(w, -1, 1), bias, **attributes), 1, -1)


@contrib("FusedGemm", like=linear.gemm)
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Value:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    function = _ACTIVATIONS[option("activation", activation, _ACTIVATIONS)]
    parameters = {name: value for name, value in given.items() if value is not None}
    return function(linear.gemm(a, b, c, **attributes), **parameters)


@contrib("FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, batch: int, matrix: int) -> Value:
        x = move_axis(x, 0, -2) if batch else x
        return move_axis(x, -1, -2) if matrix and x.rank > 1 else x

    return matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)) * alpha


@op("SimplifiedLayerNormalization")  # onnxruntime keeps this one in the standard's domain
def simplified_layer_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, Value]:
    squares = reduction.mean(widen(x) * widen(x), range(axis_index(axis, x.rank), x.rank), True)
    return normalization.rms_normalization(x, scale, axis=axis, epsilon=epsilon), ops.rsqrt(squares + epsilon)


@contrib("SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = plus(x, bias) + skip
    return [*normalization.layer_normalization(total, scale, shift, epsilon=epsilon), total]


@contrib("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = plus(x, bias) + skip
    y, inverse = simplified_layer_normalization(total, scale, epsilon=epsilon)
    return [y, x.builder.full(inverse.shape, 0, inverse.dtype), inverse, total]


@contrib("GroupNorm")
def group_norm(
    x: Value, scale: Value, shift: Value, *, groups: int, activation: int, channels_last: int = 1, epsilon: float = 1e-5
) -> Value:
    y = widen(x if channels_last else move_axis(x, 1, -1))
    grouped = reshape(y, (*y.shape[:-1], groups, y.shape[-1] // groups))
    y = reshape(reduction.standardize(grouped, [*range(1, y.rank - 1), -1], epsilon), y.shape)
    y = y * widen(scale) + widen(shift)
    y = (activations.swish(y, 1.0) if option("activation", activation, [0, 1]) else y).cast(x.dtype)
    return y if channels_last else move_axis(y, -1, 1)


@contrib("SkipGroupNorm", like=group_norm)
def skip_group_norm(
    x: Value, scale: Value, shift: Value, skip: Value, bias: Value | None = None, **attributes: Any
) -> list[Value]:
    space = [1, 2] if attributes.get("channels_last", 1) else [2, 3]
    total = x + (unsqueeze(skip, space) if skip.rank == 2 else skip)
    total = plus(total, bias and unsqueeze(bias, [0, *space]))
    return [group_norm(total, scale, shift, **attributes), total]


@contrib("EmbedLayerNormalization")
def embed_layer_normalization(
    words: Value,
    segments: Value | None = None,
    word_table: Value | None = None,
    position_table: Value | None = None,
    segment_table: Value | None = None,
    scale: Value | None = None,
    shift: Value | None = None,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # the node's outputs say the same
) -> list[Value]:
    if word_table is None or position_table is None or scale is None or (segments is None) != (segment_table is None):
        raise ModelError("an embedding table, the segments or the scale is missing")
    builder = words.builder
    positions = builder.map(words.shape[1:], index_value) if positions is None else positions
    total = gather(word_table, words, 0) + gather(position_table, positions, 0)
    if segments is not None and segment_table is not None:
        total += gather(segment_table, segments, 0)
    present = builder.full(words.shape, 0, INT32) if mask is None else ops.equal(mask, 1).cast(INT32)
    y = normalization.layer_normalization(total, scale, shift, epsilon=epsilon)[0]
    return [y, reduction.reduce("add", present, [1]), total]
