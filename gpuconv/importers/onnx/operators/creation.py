"""Operators that make a tensor from attributes and sizes."""

import math

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import scalar
from gpuconv.importers.onnx.reader import element_type
from gpuconv.importers.onnx.table import Context, op
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import FLOAT32, FLOAT64, INT64, is_float
from gpuconv.ir.expr import as_index, const, index_value, within
from gpuconv.nn import sizes
from gpuconv.nn.movement import reshape


@op("Constant")
def constant(
    *,
    node: Context,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Value:
    forms = [(value, None), (sparse_value, None), (value_float, FLOAT32), (value_floats, FLOAT32)]
    given = [form for form in (*forms, (value_int, INT64), (value_ints, INT64)) if form[0] is not None]
    if len(given) != 1:
        raise ModelError(f"it has {len(given)} values instead of one")
    return node.builder.constant(*given[0])


@op("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: np.ndarray | None = None) -> Value:
    fill = np.zeros(1, FLOAT32) if value is None else value
    return sizes.full(shape, const(fill.item(), fill.dtype))


@op("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return x.builder.sizes(x.shape[start:end])


@op("Size")
def size_of(x: Value) -> Value:
    return reshape(x.builder.sizes([ix.product(x.shape)]), ())


@op("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    element = x.dtype if dtype is None else element_type(dtype)
    return x.builder.map(x.shape, lambda row, column: within(column - row - k, 1).cast(element))


@op("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """`stash_type` is the type in which float16 is computed, and devices have only float32."""
    builder, dtype = start.builder, start.dtype
    bounds = [scalar(bound) for bound in (start, limit, delta)]
    if is_float(dtype) and all(bound.is_constant for bound in bounds):
        first, last, step = (float(bound.array("the range")) for bound in bounds)
        count = max(math.ceil((last - first) / step), 0)
        return builder.map([count], lambda i: index_value(i, FLOAT64) * step + first).cast(dtype)
    begin, end, stride = (
        as_index(const(bound.array("the range"), dtype) if bound.is_constant else bound.elements("the range")[0])
        for bound in bounds
    )
    if begin is None or end is None or not isinstance(stride, int):
        return sizes.arange(*bounds)
    length = ix.maximum(ix.ceil_div(end - begin if stride > 0 else begin - end, abs(stride)), 0)
    return builder.map([length], lambda i: index_value(begin + i * stride, dtype))
