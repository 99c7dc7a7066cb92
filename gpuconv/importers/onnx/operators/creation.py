"""Operators that make a tensor from attributes and sizes."""

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import scalar
from gpuconv.importers.onnx.reader import element_type
from gpuconv.importers.onnx.table import Context, op
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import FLOAT32, INT64
from gpuconv.ir.expr import const, within
from gpuconv.nn import sizes
from gpuconv.nn.movement import reshape
from gpuconv.nn.ranges import arange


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
    return arange(scalar(start), scalar(limit), scalar(delta))
