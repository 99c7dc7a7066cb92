"""The operators that onnxruntime's quantisers write. Most dequantise, compute, and quantise again."""

from typing import Any

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import scalar
from gpuconv.importers.onnx.operators import convolution
from gpuconv.importers.onnx.operators.microsoft import contrib, embed_layer_normalization
from gpuconv.importers.onnx.operators.quantization import (
    dequantize_linear,
    dynamic_quantize_linear,
    matmul_integer,
    quantize_linear,
)
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.nn import activation, reduction
from gpuconv.nn.arithmetic import plus, widen
from gpuconv.nn.movement import axis_index, concat, move_axis, transpose
from gpuconv.nn.quantization import dequantize, quantize, saturate

contrib("QuantizeLinear")(quantize_linear)
contrib("DequantizeLinear")(dequantize_linear)


@contrib("QLinearAdd")
def qlinear_add(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value | None = None,
) -> Value:
    """Halves are common here, so it rounds as onnxruntime does: after adding the zero point."""
    steps = _real(a, a_scale / scale, a_zero) + _real(b, b_scale / scale, b_zero)
    return saturate(plus(steps, zero and zero.cast(steps.dtype)), None, a.dtype)


@contrib("QLinearMul")
def qlinear_mul(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value | None = None,
) -> Value:
    return quantize(_real(a, a_scale, a_zero) * _real(b, b_scale, b_zero), scale, zero, a.dtype)


@contrib("QLinearSigmoid")
def qlinear_sigmoid(x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value | None = None) -> Value:
    return quantize(ops.sigmoid(_real(x, x_scale, x_zero)), scale, zero, x.dtype)


@contrib("QLinearLeakyRelu")
def qlinear_leaky_relu(
    x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value | None = None, *, alpha: float = 0.01
) -> Value:
    return quantize(activation.leaky_relu(_real(x, x_scale, x_zero), alpha), scale, zero, x.dtype)


@contrib("QLinearConcat")
def qlinear_concat(scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    parts = [_real(*triples[n : n + 3]) for n in range(0, len(triples), 3)]
    return quantize(concat(parts, axis), scale, zero, zero.dtype)


@contrib("QLinearWhere")
def qlinear_where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    return quantize(ops.where(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), scale, zero, a.dtype)


@contrib("QLinearSoftmax")
def qlinear_softmax(
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    opset: int,
    axis: int | None = None,
) -> Value:
    """onnxruntime scales the result by a whole number of steps."""
    if scale is None:
        raise ModelError("y_scale is missing")
    first = axis_index((1 if opset < 13 else -1) if axis is None else axis, x.rank)
    weights = reduction.softmax(_real(x, x_scale, x_zero), range(first, x.rank) if opset < 13 else [first])
    return saturate(weights * ops.floor(1 / scalar(scale)), zero, x.dtype)


@contrib("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    words: Value,
    segments: Value | None = None,
    word_table: Value | None = None,
    position_table: Value | None = None,
    segment_table: Value | None = None,
    scale: Value | None = None,
    shift: Value | None = None,
    mask: Value | None = None,
    word_step: Value | None = None,
    position_step: Value | None = None,
    segment_step: Value | None = None,
    scale_step: Value | None = None,
    shift_step: Value | None = None,
    word_zero: Value | None = None,
    position_zero: Value | None = None,
    segment_zero: Value | None = None,
    scale_zero: Value | None = None,
    shift_zero: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    given = zip(
        (word_table, position_table, segment_table, scale, shift),
        (word_step, position_step, segment_step, scale_step, shift_step),
        (word_zero, position_zero, segment_zero, scale_zero, shift_zero),
    )
    word_table, position_table, segment_table, scale, shift = (
        None if codes is None or step is None else _real(codes, step, zero) for codes, step, zero in given
    )
    return embed_layer_normalization(
        words, segments, word_table, position_table, segment_table, scale, shift, mask, epsilon=epsilon
    )


@contrib("QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value, *, channels_last: int = 0
) -> Value:
    space = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return quantize(reduction.mean(_real(x, x_scale, x_zero), space, True), scale, zero, x.dtype)


@contrib("QLinearAveragePool", like=convolution.average_pool)
def qlinear_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Value:
    image = move_axis(_real(x, x_scale, x_zero), -1 if channels_last else 1, 1)
    y = move_axis(convolution.average_pool(image, **attributes), 1, -1 if channels_last else 1)
    return quantize(y, scale, zero, x.dtype)


@contrib("QGemm")
def qgemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    sums = matmul_integer(transpose(a, [1, 0]) if transA else a, transpose(b, [1, 0]) if transB else b, a_zero, b_zero)
    sums, factor = sums if c is None else sums + c, alpha * a_scale * b_scale
    if scale is None or zero is None:
        return dequantize(sums, factor)
    return saturate(dequantize(sums, factor / scale), zero, zero.dtype)


@contrib("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = matmul_integer(a, b, a_zero, b_zero)
    return plus(dequantize(sums, widen(a_scale) * widen(b_scale)).cast(a_scale.dtype), bias)


@contrib("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


def _real(codes: Value, scale: Value, zero: Value | None) -> Value:
    return dequantize(codes, scalar(scale), zero and scalar(zero))
