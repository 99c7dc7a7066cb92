"""Arithmetic and movement whose inputs or options differ from TensorFlow's."""

import operator
from collections.abc import Callable, Sequence

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tensorflow import indexing, movement
from gpuconv.importers.tensorflow.elementwise import binary, unary
from gpuconv.importers.tflite.operators.table import Context, activate, op
from gpuconv.importers.tflite.options import element_type
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import FLOAT32, INT32
from gpuconv.ir.expr import Expr, all_of, choose, index_value, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Constant
from gpuconv.ir.shape import describe
from gpuconv.nn import activation
from gpuconv.nn.movement import concat, gather, reshape


def _fused(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def arithmetic(a: Value, b: Value, *, fused_activation_function: str = "NONE") -> Value:
        return activate(function(a, b), fused_activation_function)

    return arithmetic


op("ADD")(_fused(operator.add))
op("SUB")(_fused(operator.sub))
op("MUL")(_fused(operator.mul))
op("DIV")(_fused(operator.truediv))
op("BITWISE_XOR")(binary(operator.xor))
op("RIGHT_SHIFT")(binary(operator.rshift))
op("HARD_SWISH")(unary(activation.hard_swish))
op("RELU_0_TO_1")(unary(lambda x: ops.clamp(x, 0, 1)))
op("RELU_N1_TO_1")(unary(lambda x: ops.clamp(x, -1, 1)))
op("GATHER", moves=True)(indexing.gather_batched)


@op("GELU")
def gelu(x: Value, *, approximate: bool = False) -> Value:
    return ops.gelu_tanh(x) if approximate else ops.gelu(x)


@op("QUANTIZE", "DENSIFY", moves=True)
def unchanged(x: Value) -> Value:
    """Constants are made dense as they are read, and every result is rounded to its tensor's grid."""
    return x


@op("DEQUANTIZE")
def dequantize(x: Value) -> Value:
    """Quantised tensors are real already, which leaves float16."""
    if x.dtype.kind != "f":
        raise ModelError("its input has no scale")
    return x.builder.constant(x.node.data, FLOAT32) if isinstance(x.node, Constant) else x.cast(FLOAT32)


@op("CAST")
def cast(x: Value, *, node: Context) -> Value:
    return x.cast(element_type(node.outputs[0].type))


@op("BITCAST")
def bitcast(x: Value, *, node: Context) -> Value:
    dtype = element_type(node.outputs[0].type)
    if dtype.itemsize != 4 or x.dtype.itemsize != 4:
        raise UnsupportedError(f"only types of 32 bits can be reinterpreted, not {x.dtype} as {dtype}")
    return x.bitcast(dtype)


@op("RESHAPE", moves=True)
def reshape_either_way(x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = ()) -> Value:
    """Old files give the shape as an option, in which [0] stands for a scalar."""
    if shape is not None and shape.rank == 1:
        return movement.reshape(x, shape)
    return reshape(x, () if tuple(new_shape) == (0,) else new_shape)


@op("CONCATENATION")
def concatenate(*parts: Value, axis: int = 0, fused_activation_function: str = "NONE") -> Value:
    return activate(concat(parts, axis), fused_activation_function)


@op("SPLIT")
def split(axis: Value, x: Value, *, num_splits: int) -> list[Value]:
    return movement.split(axis, x, num_split=num_splits)


@op("SPLIT_V", moves=True)
def split_by_sizes(x: Value, sizes: Value, axis: Value, *, num_splits: int) -> list[Value]:
    return movement.split_by_sizes(x, sizes, axis, num_split=num_splits)


@op("STRIDED_SLICE", moves=True)
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """With `offset`, the end counts from the start."""
    return movement.strided_slice(
        x,
        begin,
        begin + end if offset else end,
        strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


@op("EMBEDDING_LOOKUP")
def embedding_lookup(indices: Value, table: Value) -> Value:
    return gather(table, indices, 0)


@op("DYNAMIC_UPDATE_SLICE")
def update_slice(x: Value, update: Value, starts: Value) -> Value:
    """The start is moved so that the update fits."""
    message = f"an update {describe(update.shape)} does not fit {describe(x.shape)}"
    x.builder.require_equal(starts.shape[0], x.rank, message)
    for length, extent in zip(update.shape, x.shape, strict=True):
        x.builder.require_at_most(length, extent, message)

    def element(*i: Index) -> Expr:
        inside, position = [], []
        for axis, (length, extent) in enumerate(zip(update.shape, x.shape)):
            if length == extent:
                position.append(i[axis])
                continue
            step = index_value(i[axis], INT32) - ops.clamp(starts[axis].cast(INT32), 0, extent - length)
            inside.append((step >= 0) & (step < length))
            position.append(lookup(step, length))
        return choose(all_of(inside), update[position], x[i])

    return x if 0 in update.shape else x.builder.map(x.shape, element)
