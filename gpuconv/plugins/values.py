"""What a Python operator computes with. It wraps the IR, in which `==` is identity and `if` is always true."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuconv.ir import builder as ir
from gpuconv.ir import ops
from gpuconv.ir.dtypes import BOOL, FLOAT32, INT64, DType, is_float, is_integer
from gpuconv.ir.expr import Expr, IndexValue, as_index, const, index_value, lookup
from gpuconv.ir.index import Index, Poly
from gpuconv.ir.shape import Shape
from gpuconv.nn.arithmetic import floor_mod
from gpuconv.nn.linear import matmul

_REDUCTIONS = ("add", "mul", "min", "max")


class Value(ops.Arithmetic):
    """A tensor; or, within `map` and `reduce`, an element or a position. Operators follow numpy's."""

    def __init__(self, inner: ir.Value | Expr, builder: Builder) -> None:
        self._inner, self.builder, self.dtype = inner, builder, inner.dtype
        self.shape: Shape = inner.shape if isinstance(inner, ir.Value) else ()
        self.ndim = len(self.shape)

    @classmethod
    def apply(cls, name: str, *args: Any, dtype: DType | None = None) -> Value:
        builder = next(arg.builder for arg in args if isinstance(arg, Value))
        parts = [builder._unwrap(arg) for arg in args]
        if name not in ("cast", "bitcast"):
            first = int(name == "select")
            parts[first:] = _alike(parts[first:])
        if any(isinstance(part, ir.Value) for part in parts):
            return Value(ir.Value.apply(name, *parts, dtype=dtype), builder)
        return Value(Expr.apply(name, *parts, dtype=dtype), builder)

    def cast(self, dtype: Any) -> Value:
        return super().cast(np.dtype(dtype))

    def bitcast(self, dtype: Any) -> Value:
        return super().bitcast(np.dtype(dtype))

    def __getitem__(self, position: Any) -> Value:
        """One element. An index outside its axis is clamped."""
        parts = [self.builder._unwrap(part) for part in (position if isinstance(position, tuple) else [position])]
        if not isinstance(self._inner, ir.Value) or len(parts) != self.ndim or not all(map(_is_index, parts)):
            raise TypeError(f"a tensor of {self.ndim} axes takes as many whole numbers; for a slice, use builder.map")
        counted = [p + size if isinstance(p, int) and p < 0 else p for p, size in zip(parts, self.shape)]
        at = [lookup(p if isinstance(p, Expr) else index_value(p), size) for p, size in zip(counted, self.shape)]
        return Value(self._inner[at], self.builder)

    def __iter__(self) -> Any:
        raise TypeError("a tensor cannot be iterated; use builder.map or builder.reduce")

    def __bool__(self) -> bool:
        raise TypeError("values are known only at a run, so `if`, `and` and `or` cannot test them; use ops.where")

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]
        return ops.equal(self, other)

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return ~ops.equal(self, other)

    __hash__ = object.__hash__

    def __truediv__(self, other: Any) -> Value:
        return _divide(self, other)

    def __rtruediv__(self, other: Any) -> Value:
        return _divide(other, self)

    def __pow__(self, other: Any) -> Value:
        return self.apply("pow", self, other)

    def __rpow__(self, other: Any) -> Value:
        return self.apply("pow", other, self)

    def __mod__(self, other: Any) -> Value:
        return floor_mod(self, other)

    def __floordiv__(self, other: Any) -> Value:
        whole = self.apply("div", self - self % other, other)
        return ops.round_even(whole) if is_float(whole.dtype) else whole

    def __matmul__(self, other: Any) -> Value:
        return Value(matmul(self.builder._unwrap(self), self.builder._unwrap(other)), self.builder)

    def __repr__(self) -> str:
        return f"Value({self.dtype} {list(self.shape)})"


class Builder:
    """Every value has one, as its `builder`."""

    def __init__(self, inner: ir.Builder) -> None:
        self._inner = inner

    def constant(self, data: Any, dtype: Any = None) -> Value:
        return Value(self._inner.constant(data, dtype), self)

    def map(self, shape: Sequence[Index], element: Callable[..., Any]) -> Value:
        """The tensor whose element at each position is `element(*position)`."""
        return Value(self._inner.map(tuple(shape), self._traced(element)), self)

    def reduce(self, op: str, shape: Sequence[Index], extents: Sequence[Index], element: Callable[..., Any]) -> Value:
        """Combine `element(*position, *inner)` over all `inner` in `extents`, with add, mul, min or max."""
        if op not in _REDUCTIONS:
            raise ValueError(f"reduce takes one of {', '.join(_REDUCTIONS)}, not {op!r}")
        return Value(self._inner.reduce(op, tuple(shape), tuple(extents), self._traced(element)), self)

    def _traced(self, element: Callable[..., Any]) -> Callable[..., Expr]:
        def trace(*position: Index) -> Expr:
            result = self._unwrap(element(*(Value(index_value(index), self) for index in position)))
            if isinstance(result, ir.Value) and not result.shape:
                return result[()]
            if isinstance(result, ir.Value):
                raise TypeError("the function must give one element, such as x[i, j], not a tensor")
            return _alike([result])[0]

        return trace

    def _unwrap(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return self._inner.constant(value) if value.ndim else value.item()
        return value._inner if isinstance(value, Value) else value


def tensor_of(value: Any) -> ir.Value | None:
    """The IR's tensor behind an operator's result, if it is one."""
    return value._inner if isinstance(value, Value) and isinstance(value._inner, ir.Value) else None


def _is_plain(part: Any) -> bool:
    return isinstance(part, int | float | Poly)


def _is_position(part: Any) -> bool:
    return isinstance(part, Expr) and part.dtype == INT64 and as_index(part) is not None


def _is_index(part: Any) -> bool:
    return isinstance(part, int | Poly) or (isinstance(part, Expr) and is_integer(part.dtype))


def _alike(parts: list[Any]) -> list[Any]:
    """Plain numbers, positions and truth values take the type of what they meet."""
    truths = [isinstance(part, bool) or getattr(part, "dtype", None) == BOOL for part in parts]
    yields = [truth or _is_plain(part) or _is_position(part) for part, truth in zip(parts, truths)]
    usual = BOOL if all(truths) else FLOAT32 if any(isinstance(part, float) for part in parts) else INT64
    dtype = next((part.dtype for part, soft in zip(parts, yields) if not soft), usual)
    return [_as_type(part, dtype) if soft else part for part, soft in zip(parts, yields)]


def _as_type(part: Any, dtype: DType) -> Any:
    return (
        IndexValue(part, dtype)
        if isinstance(part, Poly)
        else const(part, dtype)
        if _is_plain(part)
        else part.cast(dtype)
    )


def _divide(a: Any, b: Any) -> Value:
    """Whole numbers divide as float32."""
    kind = next((x.dtype for x in (a, b) if isinstance(x, Value) and is_float(x.dtype)), FLOAT32)
    a, b = (x.cast(kind) if isinstance(x, Value) and not is_float(x.dtype) else x for x in (a, b))
    return Value.apply("div", a, b)
