"""Evenly spaced numbers. A range has one length, whether conversion counts it or a run does."""

import math

from gpuconv.errors import ModelError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import FLOAT64, INT64, is_float
from gpuconv.ir.expr import Const, Expr, as_index, const, index_value
from gpuconv.nn.arithmetic import widen
from gpuconv.nn.sizes import at_least, read

_NO_STEP = "the step of a range is 0"


def arange(start: Value, limit: Value, delta: Value, counts_in_own_type: bool = False) -> Value:
    """From three scalars of one type. At most the length is read.

    That is ceil((limit - start) / delta) in float64, as in numpy and onnxruntime, or in the floats' own type, as in
    TensorFlow. From 0 to 0.3 in steps of 0.1, in float32, the first gives 4 elements and the second 3.
    """
    builder, dtype = start.builder, start.dtype
    first, last, step = map(_element, (start, limit, delta))
    begin, end, stride = map(as_index, (first, last, step))
    if stride == 0:
        raise ModelError(_NO_STEP)
    folded = is_float(dtype) and isinstance(first, Const) and isinstance(last, Const) and isinstance(step, Const)
    if begin is not None and end is not None and isinstance(stride, int) and not folded:
        length = ix.maximum(ix.ceil_div(end - begin if stride > 0 else begin - end, abs(stride)), 0)
        return builder.map([length], lambda i: index_value(begin + i * stride, dtype))
    if not is_float(dtype):
        low, high = _ascending(first, last, step)
        count = (high - low + (abs(step) - 1)) / ops.maximum(abs(step), 1)
    elif counts_in_own_type:
        count = ops.ceil((last - first) / step)
    elif folded:
        count = ops.ceil((last.cast(FLOAT64) - first.cast(FLOAT64)) / step.cast(FLOAT64))
    else:
        count = _exact_count(builder, *_ascending(first, last, step), abs(step))
    if isinstance(count, Const) and not count.value < math.inf:
        raise ModelError("the range has no end")
    whole = index_value(max(int(count.value), 0)) if isinstance(count, Const) else at_least(count, 0).cast(INT64)
    length = read(builder, builder.check(abs(step) > 0, whole, _NO_STEP), "the length")
    return builder.map([length], lambda i: (first + index_value(i, step.dtype) * step).cast(dtype))


def _element(scalar: Value) -> Expr:
    x = const(scalar.array("the range"), scalar.dtype) if scalar.is_constant else scalar.may_be_data("the range")[0]
    return widen(x) if is_float(x.dtype) else x.cast(INT64)


def _ascending(first: Expr, last: Expr, step: Expr) -> tuple[Expr, Expr]:
    return ops.where(step < 0, last, first), ops.where(step < 0, first, last)


def _exact_count(builder: Builder, low: Expr, high: Expr, stride: Expr) -> Expr:
    """The count without rounding, in float32. Remainders are exact, and they decide the last element."""
    if as_index(stride) == 1 and as_index(low) is not None and low.dtype != FLOAT64:
        return ops.ceil(high) - low
    quotient = (high - low) / stride
    near, bottom, top = ops.round_even(quotient), ops.remainder(low, stride), ops.remainder(high, stride)
    whole = ops.round_even(quotient - (top - bottom) / stride)
    # The remainders lie within two strides of one another. Less the larger of them, a stride is exact where it counts.
    left, smaller = stride - ops.maximum(abs(top), abs(bottom)), ops.minimum(abs(top), abs(bottom))
    more = (top > bottom).cast(stride.dtype) + ((top > 0) & (bottom < 0) & (smaller > left)).cast(stride.dtype)
    fewer = ((top < 0) & (bottom > 0) & (smaller >= left)).cast(stride.dtype)
    count = ops.minimum(whole + more - fewer, near + 1)  # which changes nothing, and proves a bound
    if stride.dtype != FLOAT64:
        return count
    clear = ops.equal(top, bottom) | (abs(quotient - near) * stride > (abs(low) + abs(high)) * 2.0**-21) | (near < 0)
    message = "devices compute float64 in 32 bits, too few to tell if a range takes its last step; move its limit"
    return builder.check(clear, count, message)
