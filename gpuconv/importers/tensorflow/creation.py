"""Operators that make tensors from sizes, and sizes from tensors."""

import math

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import integer, scalar, size
from gpuconv.importers.tensorflow.arguments import element
from gpuconv.importers.tensorflow.table import op
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32, DType, is_float
from gpuconv.ir.expr import as_index, index_value
from gpuconv.nn import sizes


@op("Shape")
def shape_of(x: Value, *, out_type: DType = INT32) -> Value:
    return x.builder.sizes(x.shape).cast(out_type)


@op("ShapeN")
def shapes_of(*tensors: Value, out_type: DType = INT32) -> list[Value]:
    return [shape_of(x, out_type=out_type) for x in tensors]


@op("Size")
def size_of(x: Value, *, out_type: DType = INT32) -> Value:
    return x.builder.full((), ix.product(x.shape), out_type)


@op("Rank")
def rank_of(x: Value) -> Value:
    return x.builder.constant(x.rank, INT32)


@op("BroadcastArgs")
def broadcast_shapes(a: Value, b: Value) -> Value:
    shape = a.builder.broadcast_shapes(tuple(a.indices("a shape")), tuple(b.indices("a shape")))
    return a.builder.sizes(shape).cast(a.dtype)


@op("Fill")
def fill(shape: Value, value: Value) -> Value:
    return sizes.full(shape, scalar(value)[()])


@op("ZerosLike")
def zeros_like(x: Value) -> Value:
    return x.builder.full(x.shape, 0, x.dtype)


@op("OnesLike")
def ones_like(x: Value) -> Value:
    return x.builder.full(x.shape, 1, x.dtype)


@op("Range")
def arange(start: Value, limit: Value, delta: Value) -> Value:
    builder, dtype = start.builder, start.dtype
    counted = not is_float(dtype) and all(as_index(element(bound)) is not None for bound in (start, limit))
    if not delta.is_constant or not (counted or (start.is_constant and limit.is_constant)):
        return sizes.arange(scalar(start), scalar(limit), scalar(delta))
    step = scalar(delta).array("the step").item()
    if step == 0:
        raise ModelError("the step is 0")
    if is_float(dtype):
        first, last = (scalar(bound).array("a bound of the range")[()] for bound in (start, limit))
        count = max(math.ceil((last - first) / step), 0)
        return builder.map([count], lambda i: index_value(i, dtype) * step + first.item())
    begin, end = size(start, "the start"), size(limit, "the limit")
    length = ix.maximum(ix.ceil_div(end - begin if step > 0 else begin - end, abs(step)), 0)
    return builder.map([length], lambda i: index_value(begin + i * step, dtype))


@op("LinSpace")
def linear_space(start: Value, stop: Value, number: Value) -> Value:
    count = integer(number, "the count")
    steps = start.builder.map([count], lambda i: index_value(i, start.dtype))
    return scalar(start) + steps * (scalar(stop - start) / max(count - 1, 1))
