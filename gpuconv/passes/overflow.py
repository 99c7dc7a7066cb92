"""Checks that fail where computing a 64-bit value in 32 bits would change it."""

import dataclasses
import operator
from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np

from gpuconv.errors import UnsupportedError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, extremes, is_float, is_integer
from gpuconv.ir.expr import Const, Expr, Op, all_of, check, const, index_value
from gpuconv.ir.index import Atom, Call, Index
from gpuconv.ir.nodes import Node, Operand, Reduce

_FLOAT32 = np.finfo(np.float32)
_GROWING = frozenset(["add", "sub", "mul", "div", "quotient", "pow", "exp", "expm1", "sinh", "cosh"])


def is_wide_integer(dtype: DType) -> bool:
    return is_integer(dtype) and dtype.itemsize == 8


def require_fit(data: np.ndarray, where: str) -> None:
    """Refuse a constant that 32 bits cannot hold. A tiny float beside others that count is as good as zero."""
    lost: list[int | float] = []
    if is_wide_integer(data.dtype) and data.size:
        least, most = extremes(data.dtype)
        lost = [value for value in (int(data.min()), int(data.max())) if not least <= value <= most]
    elif data.dtype == FLOAT64 and (finite := data[np.isfinite(data)]).size:
        peak = float(max(finite.min(), finite.max(), key=abs))
        with np.errstate(over="ignore", under="ignore"):
            lost = [peak] if peak and not _FLOAT32.tiny <= abs(np.float32(peak)) <= _FLOAT32.max else []
    if lost:
        raise UnsupportedError(
            f"{where} holds {lost[0]}, but devices compute {data.dtype} in 32 bits; use values that fit those"
        )


def saturated(x: Expr, name: str) -> Expr:
    """An operand of an operation. A bound beyond 32 bits, as in min(x, INT64_MAX), never applies to what fits."""
    if isinstance(x, Const) and is_wide_integer(x.dtype) and name in ("min", "max"):
        least, most = extremes(x.dtype)
        return const(min(x.value, most) if name == "min" else max(x.value, least), x.dtype)
    if isinstance(x, Const) and x.dtype == FLOAT64 and abs(x.value) > float(_FLOAT32.max):
        never_applies = name == ("min" if x.value > 0 else "max") or name in ("lt", "le")
        return const(x.value * np.inf, x.dtype) if never_applies else x
    return x


def checked_operation(x: Op, args: Sequence[Expr], result: Expr, where: str) -> Expr:
    """`result`, which is x computed from the narrowed `args`, in a run that fails unless it is x's own value."""
    if x.dtype == FLOAT64 and x.name in _GROWING:
        exempt = [ops.isinf(arg) for arg in args]
        if x.name in ("div", "quotient", "pow"):  # a pole is no overflow
            exempt.append(ops.equal(args[x.name != "pow"], 0))
        return check(reduce(operator.or_, exempt, ~ops.isinf(result)), result, _too_large(where))
    if x.name == "cast" and x.args[0].dtype == FLOAT64 and is_integer(x.dtype):
        message = f"{where}: devices compute float64 in 32 bits, which hold whole numbers only up to 16,777,215"
        result = check(~(abs(args[0]) >= 2.0**24), result, message)
    return check(_fits(x, args, result), result, _wrapped(where)) if is_wide_integer(x.dtype) else result


def _fits(x: Op, args: Sequence[Expr], result: Expr) -> Expr:
    (least, most), first, signed = extremes(x.dtype), args[0], x.dtype.kind == "i"
    if x.name in ("add", "sub", "mul", "pow"):
        return _near(result, Expr.apply(x.name, *(arg.cast(FLOAT32) for arg in args)))
    if x.name == "shl":
        return ops.equal(result >> args[1], first)
    if x.name in ("neg", "abs") and signed:
        return first > least
    if x.name == "neg":
        return ops.equal(first, 0)
    if x.name == "div" and signed:
        return (first > least) | ~ops.equal(args[1], -1)
    if x.name == "cast" and is_float(first.dtype):  # devices saturate here instead of wrapping
        # An infinity has no 64-bit value to lose. Models cast log(0) on the side of a Where that they do not take.
        return ((ops.trunc(first) >= float(least)) & (first < most + 1.0)) | ops.isinf(first)
    if x.name in ("cast", "bitcast") and is_integer(first.dtype) and first.dtype != result.dtype:
        return (result if signed else first) >= 0
    return const(signed or x.name != "not", np.dtype(bool))


def checked_sum(node: Node, dtype: DType, where: str) -> Expr:
    """An element of a narrowed sum or product of many, which is `dtype` in the model."""
    result = node.read().body
    if dtype == FLOAT64:
        finite = all_of([_all_finite(operand, node.sources) for operand in node.operands])
        return check(~finite | ops.isfinite(result), result, _too_large(where))
    floats = [Operand(operand.shape, operand.body.cast(FLOAT32)) for operand in node.operands]
    fits = _near(result, dataclasses.replace(node, operands=tuple(floats)).read().body)
    if len(floats) > 1:  # huge products that cancel would leave nothing of the estimate
        sizes = tuple(Operand(operand.shape, abs(operand.body)) for operand in floats)
        fits &= dataclasses.replace(node, operands=sizes).read().body < 2.0**44
    return check(fits, result, _wrapped(where))


def _near(result: Expr, estimate: Expr) -> Expr:
    """Wrapping moves a result by a multiple of 2³², far more than the same sum in floats is off."""
    return abs(result.cast(FLOAT32) - estimate) < 2.0**30


def _all_finite(operand: Operand, sources: tuple[str, ...]) -> Expr:
    each = Operand(operand.shape, ops.isfinite(operand.body))
    return Reduce(operands=(each,), op="min", count=len(operand.shape), sources=sources).at(())


def _wrapped(where: str) -> str:
    return f"{where}: a 64-bit integer does not fit the 32 bits that devices compute in"


def _too_large(where: str) -> str:
    return f"{where}: a float64 does not fit the 32 bits that devices compute in"


@lru_cache(maxsize=1 << 15)
def may_wrap(index: Index, is_position: bool) -> bool:
    """Whether a kernel could get an index wrong. Sums and products may wrap on their way to a position in range."""
    if not is_position and not ix.fits_int32(index):
        return True
    calls = (atom for monomial, _ in ix.terms(index) for atom in monomial if isinstance(atom, Call))
    return any(
        may_wrap(side, call.op in ("//", "%") and ix.low(side) >= 0 and ix.high(side) < 2**32)  # division is unsigned
        for call in calls
        for side in (call.a, call.b)
    )


def spelled_out(index: Index) -> Expr:
    """An index as operations on int64, which can be checked one by one."""
    if isinstance(index, int) or not may_wrap(index, False):
        return index_value(index)
    terms = (
        reduce(operator.mul, map(_spelled_atom, atoms), const(factor, INT64)) for atoms, factor in index.terms[::-1]
    )
    return reduce(operator.add, terms)


def _spelled_atom(atom: Atom) -> Expr:
    if not isinstance(atom, Call):
        return index_value(atom.index)
    a, b = spelled_out(atom.a), spelled_out(atom.b)
    if atom.op in ("min", "max"):
        return Expr.apply(atom.op, a, b)
    b = ops.maximum(b, 1)
    below = (ops.remainder(a, b) < 0).cast(INT64)
    return a / b - below if atom.op == "//" else ops.remainder(a, b) + below * b
