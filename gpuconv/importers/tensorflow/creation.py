"""Operators that make tensors from sizes, and sizes from tensors."""

from gpuconv.importers.arguments import integer, scalar
from gpuconv.importers.tensorflow.table import op
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32, DType
from gpuconv.ir.expr import index_value
from gpuconv.nn import sizes
from gpuconv.nn.ranges import arange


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
def range_(start: Value, limit: Value, delta: Value) -> Value:
    return arange(scalar(start), scalar(limit), scalar(delta), counts_in_own_type=True)


@op("LinSpace")
def linear_space(start: Value, stop: Value, number: Value) -> Value:
    count = integer(number, "the count")
    steps = start.builder.map([count], lambda i: index_value(i, start.dtype))
    return scalar(start) + steps * (scalar(stop - start) / max(count - 1, 1))
