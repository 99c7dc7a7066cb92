"""A list of tensors. While its length and indices are known at conversion, it reaches no kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tensorflow.arguments import element, known_integers
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import INT32, DType
from gpuconv.ir.expr import Expr, as_index, choose, const, index_value, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.shape import Shape, axes, describe
from gpuconv.nn import movement, scatter
from gpuconv.nn.reduction import reduce

_OUTSIDE = "an index is outside the list"
_WRITTEN_ONE_BY_ONE = 4


@dataclass(frozen=True, eq=False)
class TensorList:
    """Elements are in `items`, or else in `rows`, or else zero. Only those in `items` may differ in shape."""

    builder: Builder
    dtype: DType
    length: Index
    declared: Shape | None = None  # the shape of an element, if the model states all of it
    grows: bool = True
    items: Mapping[int, Value] = field(default_factory=dict)
    rows: Value | None = None

    @property
    def element_shape(self) -> Shape | None:
        if self.rows is not None:
            return self.rows.shape[1:]
        return next((item.shape for item in self.items.values()), self.declared)

    def holding(self, rows: Value) -> TensorList:
        return replace(self, dtype=rows.dtype, length=rows.shape[0], items={}, rows=rows)

    def shaped_like(self, shape: Shape) -> TensorList:
        """A list with no elements yet learns their shape from what will be written."""
        return replace(self, declared=shape) if self.element_shape is None else self

    def read(self, index: Expr) -> Value:
        place = as_index(index)
        if isinstance(place, int) and place in self.items:
            return self.items[place]
        rows = (replace(self, items={}, declared=self.element_shape) if isinstance(place, int) else self).stacked()
        index = self._inside(index)
        return self.builder.map(
            rows.shape[1:], lambda *i: self._checked(index, rows[lookup(index, ix.maximum(self.length, 1)), *i])
        )

    def write(self, index: Expr, x: Value) -> TensorList:
        place = as_index(index)
        if self.grows:
            needed = self.builder.read_size(index + 1, "the length of the list") if place is None else place + 1
            return self.resized(ix.maximum(self.length, needed))._written(index, x)
        return self._written(index, x)

    def _written(self, index: Expr, x: Value) -> TensorList:
        place, index = as_index(index), self._inside(index)
        if isinstance(place, int) and isinstance(self.length, int):
            return replace(self, dtype=x.dtype, items={**self.items, place: x})
        return self.holding(self._with_row(self.shaped_like(x.shape).stacked(), index, x))

    def gather(self, indices: Value) -> Value:
        if self.items and (places := known_integers(indices)):
            return movement.stack([self.read(const(place, INT32)) for place in places])
        return self.stacked() if self._counts_all(indices) else movement.gather(self.stacked(), indices, 0)

    def scatter(self, indices: Value, x: Value) -> TensorList:
        self.builder.require_equal(indices.shape[0], x.shape[0], "there is not one index for each element")
        result = self
        if self._counts(indices) and (self.length == x.shape[0] or (self.grows and self.length == 0)):
            return self.holding(x)
        if (places := known_integers(indices)) is not None and isinstance(self.length, int):
            for number, place in enumerate(places):
                result = result.write(const(place, INT32), self.holding(x).read(const(number, INT32)))
            return result
        if self.grows:
            needed = element(ops.maximum(reduce("max", indices, [0]), -1) + 1)
            result = self.resized(ix.maximum(self.length, self.builder.read_size(needed, "the length of the list")))
        rows = result.shaped_like(x.shape[1:]).stacked()
        return result.holding(scatter.scatter_nd(rows, movement.unsqueeze(indices, [1]), x))

    def resized(self, length: Index) -> TensorList:
        if length == self.length:
            return self
        if self.rows is None and (isinstance(length, int) or not self.items):
            items = {place: x for place, x in self.items.items() if place < length}
            return replace(self, length=length, items=items, declared=self.element_shape)
        rows = self.stacked()
        return self.holding(movement.pad(rows, [(0, length - self.length), *[(0, 0)] * (rows.rank - 1)]))

    def stacked(self) -> Value:
        """The whole list as one tensor, which is how a branch or a loop carries it."""
        if (shape := self.element_shape) is None:
            raise UnsupportedError("a list is read before it is written, and the shape of its elements is not given")
        if self.items and len(self.items) >= min(ix.high(self.length), _WRITTEN_ONE_BY_ONE):
            return movement.stack(self.parts())
        rows = self.rows or self.builder.full((self.length, *shape), 0, self.dtype)
        for place, x in self.items.items():
            rows = self._with_row(rows, const(place, INT32), x)
        return rows

    def concatenated(self) -> Value:
        if self.items:
            return movement.concat(self.parts(), 0)
        rows = self.stacked()
        return movement.reshape(rows, (rows.shape[0] * rows.shape[1], *rows.shape[2:]))

    def parts(self) -> Sequence[Value]:
        return [self.read(const(place, INT32)) for place in range(ix.fixed(self.length, "the length of a list"))]

    def _with_row(self, rows: Value, index: Expr, x: Value) -> Value:
        message = f"a list that the data indexes cannot hold both {describe(rows.shape[1:])} and {describe(x.shape)}"
        if (x.rank, x.dtype) != (rows.rank - 1, rows.dtype):
            raise ModelError(message)
        for a, b in zip(rows.shape[1:], x.shape):
            self.builder.require_equal(a, b, message)
        return self.builder.map(
            rows.shape, lambda n, *i: self._checked(index, choose(ops.equal(index, n), x[i], rows[n, *i]))
        )

    def _inside(self, index: Expr) -> Expr:
        """An index that follows from sizes is checked here, and one from data by `_checked`."""
        if (place := as_index(index)) is None:
            self.builder.require_at_most(1, self.length, _OUTSIDE)
            return index.cast(INT32)
        message = f"index {place} is outside a list of {self.length}" if isinstance(place, int) else _OUTSIDE
        self.builder.require_at_most(0, place, message)
        self.builder.require_at_most(place + 1, self.length, message)
        return index_value(place, INT32)

    def _checked(self, index: Expr, value: Expr) -> Expr:
        known = as_index(index) is not None
        return value if known else self.builder.check((index >= 0) & (index < self.length), value, _OUTSIDE)

    def _counts_all(self, indices: Value) -> bool:
        return indices.shape == (self.length,) and self._counts(indices)

    @staticmethod
    def _counts(indices: Value) -> bool:
        """Whether the indices are 0, 1, 2 and so on."""
        if (places := known_integers(indices)) is not None:
            return places == list(range(len(places)))
        (position,) = axes(indices.shape)
        return as_index(indices[position]) == position
