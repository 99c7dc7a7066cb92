"""Arithmetic that is not a single operation of the IR."""

from collections.abc import Callable

import numpy as np

from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, is_float
from gpuconv.ir.ops import T


def widen(x: T) -> T:
    """float16 as float32, for computations whose counts, sums or constants would not fit it."""
    return x.cast(FLOAT32) if x.dtype in (FLOAT16, BFLOAT16) else x


def regrouped(combine: Callable[..., Value], op: str, *operands: Value) -> Value:
    """`combine(op, *operands)`, which may group the elements in any order.

    Finite factors may then overflow before they meet a zero, which must not turn their product into NaN.
    """
    result = combine(op, *operands)
    if op != "mul" or not is_float(result.dtype):
        return result
    worst = combine("max", *(ops.where(ops.isfinite(x), ops.equal(x, 0).cast(INT32), 2) for x in operands))
    return ops.where(ops.equal(worst, 1) & ops.isnan(result), 0, result)


def as_float(x: T) -> T:
    """x in a floating type of at least 32 bits."""
    return widen(x) if is_float(x.dtype) else x.cast(FLOAT64)


def floor_mod(a: T, b: T) -> T:
    """The remainder with the sign of the divisor, as in Python."""
    rest = ops.remainder(a, b)
    return rest if a.dtype.kind == "u" else rest + ops.where(_differ_in_sign(rest, b), b, 0).cast(a.dtype)


def floor_div(a: T, b: T) -> T:
    """The quotient, rounded down."""
    if is_float(a.dtype):
        return ops.floor(a / b)
    return a / b if a.dtype.kind == "u" else a / b - _differ_in_sign(ops.remainder(a, b), b).cast(a.dtype)


def _differ_in_sign(a: T, b: T) -> T:
    return ((a < 0) & (b > 0)) | ((a > 0) & (b < 0))


def summable(x: T) -> T:
    """x in a type whose sums never wrap, since a mean fits where its sum does not."""
    return widen(x) if is_float(x.dtype) else x.cast(np.dtype(np.uint64 if x.dtype.kind == "u" else np.int64))


def power(base: Value, exponent: Value) -> Value:
    """The result has the type of the base, whatever the exponent's."""
    if is_float(exponent.dtype) and not is_float(base.dtype):
        # Whole powers stay in integers, since a device's floats hold only 24 bits.
        whole = ops.equal(ops.floor(exponent), exponent) & (exponent >= 0) & (exponent < 64)
        rough = ops.power(as_float(base), ops.where(whole, 0, exponent).cast(FLOAT64)).cast(base.dtype)
        return rough * ops.power(base, ops.where(whole, exponent, 0).cast(base.dtype))
    wide = base if base.dtype == exponent.dtype else widen(base)
    return ops.power(wide, exponent.cast(wide.dtype)).cast(base.dtype)


def plus(x: Value, other: Value | None) -> Value:
    """With a bias or a residual, if there is one."""
    return x if other is None else x + other
