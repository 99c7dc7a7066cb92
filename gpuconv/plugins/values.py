"""What a Python operator computes with. It wraps the IR, in which `==` is identity and `if` is always true."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuconv.ir import builder as ir
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.dtypes import BOOL, FLOAT32, INT64, DType, is_float, is_integer
from gpuconv.ir.expr import Const, Expr, as_index, const, index_value, lookup
from gpuconv.ir.index import Index, Poly
from gpuconv.ir.shape import Shape
from gpuconv.nn.arithmetic import floor_mod
from gpuconv.nn.linear import matmul

_REDUCTIONS = ("add", "mul", "min", "max")


def _both_ways(function: Callable[[Any, Any], Value]) -> tuple[Callable[[Any, Any], Value], ...]:
    return function, lambda a, b: function(b, a)


def _reflected(name: str) -> Callable[[Any, Any], Value]:
    return lambda a, b: Value.apply(name, b, a)


def _pair(a: Any, b: Any) -> list[Value]:
    builder = (a if isinstance(a, Value) else b).builder
    return [Value(part, builder) for part in builder._alike([a, b])]


def _divide(a: Any, b: Any) -> Value:
    """Whole numbers divide as floats."""
    kind = next((x.dtype for x in (a, b) if isinstance(x, Value) and is_float(x.dtype)), FLOAT32)
    return Value.apply("div", *(x.cast(kind) if isinstance(x, Value) and not is_float(x.dtype) else x for x in (a, b)))


def _modulo(a: Any, b: Any) -> Value:
    return floor_mod(*_pair(a, b))


def _floor_divide(a: Any, b: Any) -> Value:
    a, b = _pair(a, b)
    if is_float(a.dtype):
        return ops.where(b == 0, a / b, ops.round_even((a - a % b) / b))
    return Value.apply("div", a, b) - (a % b != ops.remainder(a, b))


def _matmul(a: Any, b: Any) -> Value:
    a, b = _pair(a, b)
    if not a.shape or not b.shape:
        raise TypeError("@ takes two tensors")
    return Value(matmul(a._inner, b._inner), a.builder)


class Value(ops.Arithmetic):
    """A tensor, a symbolic size, or within `map` and `reduce` an element or a position. Operators follow numpy's."""

    def __init__(self, inner: ir.Value | Expr, builder: Builder) -> None:
        self._inner, self.builder, self.dtype = inner, builder, inner.dtype

    @property
    def shape(self) -> tuple[int | Value, ...]:
        """A symbolic size is a value too, so that it takes part in arithmetic and `if` cannot misjudge it."""
        sizes = self._inner.shape if isinstance(self._inner, ir.Value) else ()
        return tuple(size if isinstance(size, int) else Value(index_value(size), self.builder) for size in sizes)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @classmethod
    def apply(cls, name: str, *args: Any, dtype: DType | None = None) -> Value:
        builder = next(arg.builder for arg in args if isinstance(arg, Value))
        first = len(args) if name in ("cast", "bitcast") else int(name == "select")
        parts = [*map(builder._unwrap, args[:first]), *builder._alike(args[first:])]
        if not any(isinstance(part, ir.Value) for part in parts):
            return Value(Expr.apply(name, *parts, dtype=dtype), builder)
        if any(isinstance(part, Expr) and part.variables for part in parts):
            raise TypeError("a position or an element met a whole tensor; index that too, as x[i, j]")
        return Value(ir.Value.apply(name, *parts, dtype=dtype), builder)

    def cast(self, dtype: Any) -> Value:
        return super().cast(np.dtype(dtype))

    def bitcast(self, dtype: Any) -> Value:
        return super().bitcast(np.dtype(dtype))

    def __getitem__(self, position: Any) -> Value:
        """One element. An index outside its axis is clamped."""
        parts = [self.builder._unwrap(part) for part in (position if isinstance(position, tuple) else [position])]
        if not isinstance(self._inner, ir.Value) or len(parts) != self.ndim or not all(map(_is_index, parts)):
            raise TypeError(f"a tensor of {self.ndim} axes takes as many whole numbers; for a slice, use builder.map")
        sizes = self._inner.shape
        counted = [p + size if isinstance(p, int) and p < 0 else p for p, size in zip(parts, sizes)]
        at = [lookup(p if isinstance(p, Expr) else index_value(p), size) for p, size in zip(counted, sizes)]
        return Value(self._inner[at], self.builder)

    def __iter__(self) -> Any:
        raise TypeError("a tensor cannot be iterated; use builder.map or builder.reduce")

    def __bool__(self) -> bool:
        if isinstance(self._inner, Const):
            return bool(self._inner.value)
        raise TypeError("values are known only at a run, so `if`, `and` and `or` cannot test them; use ops.where")

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]
        return ops.equal(self, other)

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return ~ops.equal(self, other)

    __hash__ = object.__hash__

    def __pos__(self) -> Value:
        return self

    def __repr__(self) -> str:
        return f"Value({self.dtype} {list(self.shape)})"

    __truediv__, __rtruediv__ = _both_ways(_divide)
    __floordiv__, __rfloordiv__ = _both_ways(_floor_divide)
    __mod__, __rmod__ = _both_ways(_modulo)
    __matmul__, __rmatmul__ = _both_ways(_matmul)
    __pow__, __rpow__ = _both_ways(lambda a, b: Value.apply("pow", a, b))
    __rand__, __ror__, __rxor__, __rlshift__, __rrshift__ = map(_reflected, ("and", "or", "xor", "shl", "shr"))


class Builder:
    """Every value has it, as its `builder`."""

    def __init__(self, inner: ir.Builder) -> None:
        self._inner, self._tracing = inner, False

    def constant(self, data: Any, dtype: Any = None) -> Value:
        """Plain Python floats become float32."""
        array = np.asarray(data, dtype)
        plain = dtype is None and not hasattr(data, "dtype") and is_float(array.dtype)
        return Value(self._inner.constant(array, FLOAT32 if plain else None), self)

    def map(self, shape: Sequence[Any], element: Callable[..., Any]) -> Value:
        """The tensor whose element at each position is `element(*position)`."""
        return Value(self._inner.map(self._sizes(shape), self._traced(element)), self)

    def reduce(self, op: str, shape: Sequence[Any], extents: Sequence[Any], element: Callable[..., Any]) -> Value:
        """Combine `element(*position, *inner)` over all `inner` in `extents`, with add, mul, min or max."""
        if op not in _REDUCTIONS:
            raise ValueError(f"reduce takes one of {', '.join(_REDUCTIONS)}, not {op!r}")
        traced = self._traced(element)

        def widened(*position: Index) -> Expr:
            x = traced(*position)
            return x.cast(INT64) if op in ("add", "mul") and not is_float(x.dtype) and x.dtype.itemsize < 4 else x

        return Value(self._inner.reduce(op, self._sizes(shape), self._sizes(extents), widened), self)

    def _result(self, value: Any) -> ir.Value | None:
        """The IR's tensor behind what an operator returned, if that is a value."""
        if not isinstance(value, Value):
            return None
        return value._inner if isinstance(value._inner, ir.Value) else self._result(self.map((), lambda: value))

    def _sizes(self, shape: Sequence[Any]) -> Shape:
        sizes = [as_index(size) if isinstance(size, Expr) else size for size in map(self._unwrap, shape)]
        if not all(isinstance(size, int | Poly) for size in sizes):
            raise TypeError("a shape holds whole numbers, which may come from other shapes but not from data")
        return tuple(size for size in sizes if size is not None)

    def _traced(self, element: Callable[..., Any]) -> Callable[..., Expr]:
        if self._tracing:
            raise TypeError("map and reduce cannot be nested; compute the inner tensor first, and then index it")

        def trace(*position: Index) -> Expr:
            self._tracing = True
            [result] = self._alike([element(*(Value(index_value(index), self) for index in position))])
            self._tracing = False
            if isinstance(result, ir.Value) and result.shape:
                raise TypeError("the function must give one element, such as x[i, j], not a tensor")
            return result[()] if isinstance(result, ir.Value) else result

        return trace

    def _unwrap(self, value: Any) -> Any:
        if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
            return value.item()
        return value._inner if isinstance(value, Value) else value

    def _alike(self, values: Sequence[Any]) -> list[Any]:
        """Numbers, arrays, truth values and whatever follows from positions take the type of what they meet."""
        parts = list(map(self._unwrap, values))
        for part in parts:
            if not isinstance(part, int | float | np.ndarray | Expr | ir.Value):
                raise TypeError(f"a value cannot be combined with a {type(part).__name__}")
        kinds = {"f" if is_float(kind := _type_of(part)) else kind.kind for part in parts}
        usual = BOOL if kinds == {"b"} else FLOAT32 if "f" in kinds else INT64
        hard = (part.dtype for part in parts if not _yields(part))
        dtype = next(hard, parts[0].dtype if len(parts) == 1 and isinstance(parts[0], Expr) else usual)
        return [self._as_type(part, dtype) if _yields(part) else part for part in parts]

    def _as_type(self, part: Any, dtype: DType) -> Any:
        if isinstance(part, Expr | ir.Value):
            index = as_index(part) if isinstance(part, Expr) else None
            _require_fit(np.array([0] if index is None else [ix.low(index), ix.high(index)]), dtype)
            if is_float(part.dtype) and not is_float(dtype) and index is None:
                raise TypeError(f"{dtype} cannot be combined with {part.dtype}; cast one of them")
            return part.cast(dtype)
        _require_fit(np.asarray(part, float), dtype)
        return self._inner.constant(part, dtype) if isinstance(part, np.ndarray) else const(part, dtype)


def _type_of(part: Any) -> DType:
    return part.dtype if hasattr(part, "dtype") else np.dtype(type(part))


def _yields(part: Any) -> bool:
    return not isinstance(part, Expr | ir.Value) or part.dtype == BOOL or (isinstance(part, Expr) and not part.loads)


def _require_fit(numbers: np.ndarray, dtype: DType) -> None:
    with np.errstate(all="ignore"):
        held = numbers.astype(dtype).astype(float)
    lost = np.isfinite(numbers) & ~np.isfinite(held) if is_float(dtype) else held != numbers
    if lost.any():
        raise OverflowError(f"{numbers[lost].flat[0]:g} does not fit {dtype}; cast the tensor to a wider type first")


def _is_index(part: Any) -> bool:
    return isinstance(part, int) or (isinstance(part, Expr) and is_integer(part.dtype))
