"""Quantisation, and products of quantised tensors."""

from typing import Any

import numpy as np
from onnx import TensorProto

from gpuconv.errors import ModelError
from gpuconv.importers.onnx.operators.convolution import conv
from gpuconv.importers.onnx.reader import element_type
from gpuconv.importers.onnx.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import DType, extremes, is_integer
from gpuconv.nn.arithmetic import as_float
from gpuconv.nn.linear import matmul
from gpuconv.nn.quantization import (
    SubByte,
    centre,
    dequantize,
    dequantize_along,
    dynamic_parameters,
    quantize,
    saturate,
    spread,
)

UINT8 = np.dtype(np.uint8)
_NIBBLES: dict[int, DType] = {TensorProto.INT4: np.dtype(np.int8), TensorProto.UINT4: UINT8}  # held in a byte each


@op("QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # concerns only the 8-bit floats, which `element_type` refuses
) -> Value:
    bits = zero.bits if isinstance(zero, SubByte) else 0
    if output_dtype in _NIBBLES:
        dtype, bits = _NIBBLES[output_dtype], 4
    else:
        dtype = element_type(output_dtype) if output_dtype else UINT8 if zero is None else zero.dtype
    if not is_integer(dtype):
        raise ModelError(f"{dtype} is not a quantised type")
    scale = scale.cast(element_type(precision)) if precision else as_float(scale) if is_integer(scale.dtype) else scale
    codes = quantize(x, spread(scale, x, axis, block_size), _spread(zero, x, axis, block_size), dtype)
    return SubByte(ops.clamp(codes, *(int(end) >> (8 - bits) for end in extremes(dtype))), bits) if bits else codes


@op("DequantizeLinear")
def dequantize_linear(
    x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    return dequantize_along(x, scale, zero, axis, block_size, dtype)


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    scale, zero = dynamic_parameters(x, UINT8)
    return quantize(x, scale, zero, UINT8), scale, zero


@op("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return matmul(centre(a, None if a_zero is None else _by_row(a_zero, a)), centre(b, b_zero))


@op("ConvInteger", like=conv)
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **attributes: Any
) -> Value:
    return conv(centre(x, _spread(x_zero, x, 1)), centre(w, _spread(w_zero, w, 0)), **attributes)


@op("QLinearMatMul")
def qlinear_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, scale: Value, zero: Value
) -> Value:
    sums = matmul_integer(a, b, a_zero, b_zero)
    factor = as_float(_by_row(a_scale, a)) * as_float(b_scale) / as_float(_by_row(scale, sums))
    return saturate(dequantize(sums, factor), _by_row(zero, sums), zero.dtype)


@op("QLinearConv", like=conv)
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Value:
    sums = conv(centre(x, spread(x_zero, x, 1)), centre(w, spread(w_zero, w, 0)), bias, **attributes)
    factor = spread(x_scale * w_scale / scale, sums, 1)
    return saturate(dequantize(sums, factor), spread(zero, sums, 1), zero.dtype)


def _spread(parameter: Value | None, x: Value, axis: int, block: int = 0) -> Value | None:
    return None if parameter is None else spread(parameter, x, axis, block)


def _by_row(parameter: Value, x: Value) -> Value:
    """A vector that belongs to a left operand has an element for each row."""
    return spread(parameter, x, -2) if parameter.rank == 1 else parameter
