"""Elementwise operations. Each works alike on scalar expressions and on the builder's tensors."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

from gpuconv.ir.dtypes import DType

T = TypeVar("T", bound="Arithmetic")


class Arithmetic:
    """Python's operators. Operands share one type, to which plain numbers adapt. `==` stays identity."""

    dtype: DType
    __array_ufunc__ = None  # makes numpy scalars defer to the reflected operators

    @classmethod
    def apply(cls, name: str, *args: Any, dtype: DType | None = None) -> Any:
        raise NotImplementedError

    def cast(self, dtype: DType) -> Self:
        return self if dtype == self.dtype else self.apply("cast", self, dtype=dtype)

    def bitcast(self, dtype: DType) -> Self:
        return self if dtype == self.dtype else self.apply("bitcast", self, dtype=dtype)

    def __add__(self, other: Any) -> Self:
        return self.apply("add", self, other)

    def __sub__(self, other: Any) -> Self:
        return self.apply("sub", self, other)

    def __rsub__(self, other: Any) -> Self:
        return self.apply("sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return self.apply("mul", self, other)

    def __truediv__(self, other: Any) -> Self:
        return self.apply("div", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self.apply("div", other, self)

    def __and__(self, other: Any) -> Self:
        return self.apply("and", self, other)

    def __or__(self, other: Any) -> Self:
        return self.apply("or", self, other)

    def __xor__(self, other: Any) -> Self:
        return self.apply("xor", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __lshift__(self, other: Any) -> Self:
        return self.apply("shl", self, other)

    def __rshift__(self, other: Any) -> Self:
        return self.apply("shr", self, other)

    def __lt__(self, other: Any) -> Self:
        return self.apply("lt", self, other)

    def __le__(self, other: Any) -> Self:
        return self.apply("le", self, other)

    def __gt__(self, other: Any) -> Self:
        return self.apply("lt", other, self)

    def __ge__(self, other: Any) -> Self:
        return self.apply("le", other, self)

    def __neg__(self) -> Self:
        return self.apply("neg", self)

    def __abs__(self) -> Self:
        return self.apply("abs", self)

    def __invert__(self) -> Self:
        return self.apply("not", self)


def _unary(name: str) -> Callable[[T], T]:
    return lambda x: x.apply(name, x)


def _binary(name: str) -> Callable[[T, Any], T]:
    return lambda a, b: a.apply(name, a, b)


sign, floor, ceil, trunc, round_even = map(_unary, ["sign", "floor", "ceil", "trunc", "round"])
sqrt, rsqrt, exp, expm1, log, log1p = map(_unary, ["sqrt", "rsqrt", "exp", "expm1", "log", "log1p"])
sin, cos, tan, asin, acos, atan = map(_unary, ["sin", "cos", "tan", "asin", "acos", "atan"])
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"])
erf, sigmoid, gelu, gelu_tanh = map(_unary, ["erf", "sigmoid", "gelu", "gelu_tanh"])
isnan, isinf = map(_unary, ["isnan", "isinf"])
quotient, remainder, power, minimum, maximum, equal = map(_binary, ["quotient", "rem", "pow", "min", "max", "eq"])


def isfinite(x: T) -> T:
    return ~(isnan(x) | isinf(x))


def where(condition: T, a: Any, b: Any) -> T:
    """Pick between two values, both of which are computed."""
    return condition.apply("select", condition, a, b)


def clamp(x: T, least: Any, most: Any) -> T:
    return x.apply("min", x.apply("max", x, least), most)
