"""Between a quantised tensor's codes and the real numbers that they stand for.

Operators see only real numbers. Each result is rounded to its tensor's grid, as an integer kernel's would be.
"""

import numpy as np

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tflite.options import element_type
from gpuconv.importers.tflite.reader import Tensor
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import FLOAT32, INT32, extremes
from gpuconv.nn.quantization import dequantize_along


def real_value(builder: Builder, tensor: Tensor) -> Value:
    """The value of a constant. Weights stay bytes, which kernels dequantise as they read."""
    data, grid = tensor.data(), tensor.quantization
    if grid is None:
        return builder.constant(data)
    # Converters label a bias with the axis of its filters.
    axis = grid.axis if data.ndim > 1 else 0
    if not {len(grid.scales), len(grid.zeros)} <= {1, *data.shape[axis : axis + 1]}:
        raise ModelError(f"the scales of tensor {tensor.name!r} do not fit axis {axis} of {list(data.shape)}")
    shape = [-1 if n == axis else 1 for n in range(data.ndim)]
    zeros, scales = np.reshape(grid.zeros, shape), np.reshape(grid.scales, shape)
    if data.itemsize > 1:
        return builder.constant((data - zeros) * scales, FLOAT32)
    parameters = builder.constant(scales.ravel(), FLOAT32), builder.constant(zeros.ravel(), INT32)
    return dequantize_along(builder.constant(data), *parameters, axis, 0, FLOAT32)


def from_codes(codes: Value, tensor: Tensor) -> Value:
    if tensor.quantization is None:
        return codes
    scale, zero = _grid(tensor)
    return (codes.cast(FLOAT32) - zero) * scale


def to_codes(x: Value, tensor: Tensor) -> Value:
    if tensor.quantization is None:
        return x
    return (_steps(x, tensor) + _grid(tensor)[1]).cast(element_type(tensor.type))


def on_grid(x: Value, tensor: Tensor) -> Value:
    """The nearest numbers that the tensor can hold."""
    return _steps(x, tensor) * _grid(tensor)[0]


def _steps(x: Value, tensor: Tensor) -> Value:
    scale, zero = _grid(tensor)
    least, most = extremes(element_type(tensor.type))
    return ops.clamp(ops.round_even(x.cast(FLOAT32) / scale), least - zero, most - zero)


def _grid(tensor: Tensor) -> tuple[float, int]:
    grid = tensor.quantization
    assert grid is not None
    if len(grid.scales) > 1:
        raise UnsupportedError(f"tensor {tensor.name!r} has a scale for each channel, which only weights may have")
    return grid.scales[0], grid.zeros[0]
