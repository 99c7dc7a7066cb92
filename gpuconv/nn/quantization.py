"""Linear quantisation. Scales and zero points must broadcast against the data; `spread` makes them so."""

from collections.abc import Sequence

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import FLOAT32, FLOAT64, INT32, DType, extremes
from gpuconv.ir.expr import Expr, index_value
from gpuconv.ir.index import Index
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Constant, Quantized, pack_bytes
from gpuconv.ir.shape import Shape, describe, max_elements
from gpuconv.nn.arithmetic import as_float
from gpuconv.nn.movement import axis_index, reshape
from gpuconv.nn.reduction import reduce

_MIN_WEIGHTS = 1 << 12


class SubByte(Value):
    """Integers of 2 or 4 bits, held in a byte each."""

    def __init__(self, codes: Value, bits: int) -> None:
        super().__init__(codes.builder, codes.node)
        self.bits = bits


def spread(parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A parameter that is given for the whole of x, for each slice along an axis, or for each block along it."""
    if ix.product(parameter.shape) == 1:
        return reshape(parameter, ())
    axis = axis_index(axis, x.rank)
    message = f"scales or zero points {describe(parameter.shape)} do not fit axis {axis} of {describe(x.shape)}"
    wanted = [ix.ceil_div(n, block) if a == axis else n for a, n in enumerate(x.shape)] if block else [x.shape[axis]]
    if parameter.rank != len(wanted):
        raise ModelError(message)
    for a, b in zip(parameter.shape, wanted):
        x.builder.require_equal(a, b, message)
    if not block:
        return reshape(parameter, (x.shape[axis], *[1] * (x.rank - axis - 1)))
    return x.builder.map(x.shape, lambda *i: parameter[*i[:axis], i[axis] // block, *i[axis + 1 :]])


def centre(codes: Value, zero: Value | None) -> Value:
    """The codes less their zero point, as int32."""
    return codes.cast(INT32) if zero is None else codes.cast(INT32) - zero.cast(INT32)


def dequantize(codes: Value, scale: Value, zero: Value | None = None) -> Value:
    """The result is at least float32."""
    scale = as_float(scale)
    return centre(codes, zero).cast(scale.dtype) * scale


def block_weights(
    packed: Value, bits: int, shape: Shape, block: Shape, scales: Value, zeros: Value | int, dtype: DType
) -> Value | None:
    """Constant codes as weights that stay quantised on the device. Nothing, if they are few or not constant.

    `packed` holds unsigned codes in bytes along its last axis. There is a scale and a zero point for each block.
    """
    tables = [packed, scales, *([zeros] if isinstance(zeros, Value) else [])]
    if max_elements(shape) < _MIN_WEIGHTS or dtype == FLOAT64 or not all(table.is_constant for table in tables):
        return None
    dims, blocks = tuple(map(ix.high, shape)), tuple(map(ix.high, block))
    counts = [-(-size // each) for size, each in zip(dims, blocks)]
    offsets = evaluate(zeros.node) if isinstance(zeros, Value) else np.array(zeros)
    node = Quantized(
        dims=dims,
        packed=evaluate(packed.node),
        bits=bits,
        block=blocks,
        scales=evaluate(scales.node).reshape(counts),
        zeros=np.array(offsets.flat[0]) if (offsets == offsets.flat[0]).all() else offsets.reshape(counts),
        element=dtype,
        sources=packed.builder.sources,
    )
    return Value(packed.builder, node)


def dequantize_along(codes: Value, scale: Value, zero: Value | None, axis: int, block: int, dtype: DType) -> Value:
    """With parameters as `spread` takes them. Constant weights stay quantised."""
    spread_out = spread(scale, codes, axis, block), None if zero is None else spread(zero, codes, axis, block)
    alike = zero is None or ix.product(zero.shape) in (1, ix.product(scale.shape))
    if (
        isinstance(codes.node, Constant)
        and codes.dtype.itemsize == 1
        and codes.node.data.size >= _MIN_WEIGHTS
        and alike
    ):
        data, blocks = codes.node.data, list(codes.shape)
        if ix.product(scale.shape) != 1:
            blocks = [1] * codes.rank if block else blocks
            blocks[axis] = block or 1
        least = min(int(data.min()), 0)
        bits = 4 if int(data.max()) - least < 16 else 8
        packed = codes.builder.constant(pack_bytes(data.view(np.uint8) - np.uint8(least % 256), bits))
        zeros = -least if zero is None else zero.cast(INT32) - least
        if weights := block_weights(packed, bits, codes.shape, tuple(blocks), scale, zeros, dtype):
            return weights
    return dequantize(codes, *spread_out).cast(dtype)


def quantize(x: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    return saturate(ops.quotient(x.cast(scale.dtype), scale), zero, dtype)


def saturate(steps: Value, zero: Value | None, dtype: DType) -> Value:
    """The codes nearest to a real number of steps from the zero point. Halves go to the even neighbour."""
    whole = ops.round_even(as_float(steps))
    return ops.clamp(whole if zero is None else whole + zero.cast(whole.dtype), *extremes(dtype)).cast(dtype)


def dynamic_parameters(x: Value, dtype: DType) -> tuple[Value, Value]:
    """The scale and zero point whose codes just cover zero and all of x."""
    first, last = extremes(dtype)
    least = ops.minimum(reduce("min", x, range(x.rank)), 0).cast(FLOAT32)
    most = ops.maximum(reduce("max", x, range(x.rank)), 0).cast(FLOAT32)
    scale = ops.where(most > least, ops.quotient(most - least, last - first), 1)
    return scale, saturate(first - ops.quotient(least, scale), None, dtype)


def unpack(packed: Value, bits: int, count: Index) -> Value:
    """The first `count` codes of each row of bytes, as int32."""
    packed.builder.require_at_most(count, packed.shape[-1] * 8 // bits, f"{packed.shape[-1]} bytes hold too few codes")
    return packed.builder.map((*packed.shape[:-1], count), lambda *i: code_at(packed, bits, i))


def code_at(packed: Value, bits: int, position: Sequence[Index]) -> Expr:
    """One code from rows of bytes, as int32. Low bits come first."""
    number, place = ix.divide(position[-1], 8 // bits)
    byte = packed[*position[:-1], number].cast(INT32)
    return byte if bits == 8 else (byte >> index_value(place * bits, INT32)) & ((1 << bits) - 1)
