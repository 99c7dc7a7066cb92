"""The operators that onnxruntime's quantisers write. Most dequantise, compute, and quantise again."""

from typing import Any

from gpuconv.importers.arguments import scalar
from gpuconv.importers.onnx.operators import convolution
from gpuconv.importers.onnx.operators.microsoft import contrib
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
from gpuconv.nn.movement import concat, move_axis, transpose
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
    return quantize(_real(a, a_scale, a_zero) + _real(b, b_scale, b_zero), scale, zero, a.dtype)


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


def _real(codes: Value, scale: Value, zero: Value) -> Value:
    return dequantize(codes, scalar(scale), scalar(zero))
