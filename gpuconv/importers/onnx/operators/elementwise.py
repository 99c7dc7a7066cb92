"""Arithmetic, comparisons, logic and casts."""

import operator
from collections.abc import Callable
from functools import reduce

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import option, scalar
from gpuconv.importers.onnx.operators.axes import along
from gpuconv.importers.onnx.reader import element_type
from gpuconv.importers.onnx.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import BOOL, is_float
from gpuconv.nn import arithmetic

_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": operator.abs,
    "Neg": operator.neg,
    "Not": operator.invert,
    "BitwiseNot": operator.invert,
    "Identity": lambda x: x,
    "Reciprocal": lambda x: 1 / x,
    "Sign": ops.sign,
    "Floor": ops.floor,
    "Ceil": ops.ceil,
    "Round": ops.round_even,
    "Sqrt": ops.sqrt,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Sin": ops.sin,
    "Cos": ops.cos,
    "Tan": ops.tan,
    "Asin": ops.asin,
    "Acos": ops.acos,
    "Atan": ops.atan,
    "Sinh": ops.sinh,
    "Cosh": ops.cosh,
    "Tanh": ops.tanh,
    "Asinh": ops.asinh,
    "Acosh": ops.acosh,
    "Atanh": ops.atanh,
    "Erf": lambda x: ops.erf(x) if is_float(x.dtype) else ops.erf(arithmetic.as_float(x)).cast(x.dtype),
    "IsNaN": ops.isnan,
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Pow": arithmetic.power,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Equal": ops.equal,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}


def _register_binary(name: str, function: Callable[[Value, Value], Value]) -> None:
    @op(name)
    def aligned(a: Value, b: Value, *, broadcast: int = 0, axis: int | None = None) -> Value:
        return function(a, along(b, axis, a.rank) if broadcast and axis is not None else b)

    op(name, since=7)(lambda a, b: function(a, b))


for _name, _unary in _UNARY.items():
    op(_name)(_unary)
for _name, _binary in _BINARY.items():
    _register_binary(_name, _binary)


@op("Sum")
def sum_(first: Value, *rest: Value) -> Value:
    return reduce(operator.add, rest, first)


@op("Mean")
def mean(first: Value, *rest: Value) -> Value:
    return sum_(first, *rest) / (1 + len(rest))


@op("Min")
def min_(first: Value, *rest: Value) -> Value:
    return reduce(ops.minimum, rest, first)


@op("Max")
def max_(first: Value, *rest: Value) -> Value:
    return reduce(ops.maximum, rest, first)


@op("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return ops.remainder(a, b) if option("fmod", fmod, [0, 1]) else arithmetic.floor_mod(a, b)


@op("BitShift")
def bit_shift(x: Value, amount: Value, *, direction: str) -> Value:
    """A device takes the amount modulo 32, so shifts by the whole width or more are spelled out."""
    width = 8 * x.dtype.itemsize
    left = option("direction", direction, ["LEFT", "RIGHT"]) == "LEFT"
    beyond = 0 if left or x.dtype.kind == "u" else -(x < 0).cast(x.dtype)
    return ops.where((amount >= 0) & (amount < width), x << amount if left else x >> amount, beyond)


@op("Where")
def where(condition: Value, a: Value, b: Value) -> Value:
    return ops.where(condition, a, b)


@op("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return ops.isinf(x)
    return ops.isinf(x) & (((x < 0) & bool(detect_negative)) | ((x > 0) & bool(detect_positive)))


@op("Clip")
def clip_by_attributes(x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)


@op("Clip", since=11)
def clip(x: Value, least: Value | None = None, most: Value | None = None) -> Value:
    x = x if least is None else ops.maximum(x, scalar(least))
    return x if most is None else ops.minimum(x, scalar(most))


@op("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """`saturate` and `round_mode` concern only the 8-bit floats, which `element_type` refuses."""
    return x.cast(element_type(to))


@op("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return x.cast(like.dtype)


@op("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = element_type(to)
    if dtype.itemsize != x.dtype.itemsize:
        raise ModelError(f"{x.dtype} and {dtype} differ in width")
    return x.cast(dtype) if BOOL in (x.dtype, dtype) else x.bitcast(dtype)
