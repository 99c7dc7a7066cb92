"""The tensor-level API that operators are written in.

Small tensors that depend only on constants and sizes are evaluated as they are built, so an exporter's
Shape, Gather and Concat chains become plain dimensions and never reach a kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuconv.caps import MAX_CONTEXT, MAX_ELEMENTS, MAX_KNOWN_ELEMENTS, MAX_NODES, MAX_RANK
from gpuconv.errors import InputError, ModelError, UnsupportedError, UsageError, choices
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL, INT64, DType
from gpuconv.ir.expr import Const, Expr, as_index, choose, const, index_value, less
from gpuconv.ir.graph import Graph, Patch, ancestors
from gpuconv.ir.index import Index, Poly, Symbol
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.liveness import without_dead_statements
from gpuconv.ir.nodes import Constant, Foreign, Input, Map, MatMul, Node, Operand, Reduce, neutral
from gpuconv.ir.ops import Arithmetic
from gpuconv.ir.recorder import SMALL_ELEMENTS, Recorder
from gpuconv.ir.shape import Shape, axes, describe, max_elements, too_many_elements
from gpuconv.ir.tabulation import simplest
from gpuconv.options import Interface

_WIDEST_HEAD = 1024
_MOST_INDICES = 1 << 16  # each becomes an axis, a part or a bound


class Builder(Recorder):
    def __init__(self, interface: Interface | None = None) -> None:
        super().__init__(interface)
        self._count = 0
        self._patches: dict[Node, Patch] = {}

    def finish(self, outputs: Mapping[str, Value]) -> Graph:
        symbols = (symbol for node in self._inputs for dim in node.shape for symbol in ix.symbols(dim))
        for name in self.interface.bounds:
            if self.interface.lacks(name, {*self._bounded, *self.sized}):
                raise UsageError(
                    f"--bound names {name!r}, which has no size that the data decides; {choices(name, self._bounded)}"
                )
        graph = Graph(
            inputs=tuple(self._inputs),
            outputs={name: value.node for name, value in outputs.items()},
            symbols=tuple[Symbol, ...](dict.fromkeys(symbols)),
            guards=tuple(self._guards.values()),
            control=tuple(self.frame.statements),
            notices=tuple(dict.fromkeys(self.notices)),
            patches=self._patches,
        )
        return without_dead_statements(graph)

    def input(self, name: str, shape: Sequence[Index], dtype: DType) -> Value:
        self._inputs.append(Input(name=name, dims=tuple(shape), element=dtype))
        return self.add(self._inputs[-1])

    def constant(self, data: Any, dtype: DType | None = None) -> Value:
        return Value(self, Constant(data=np.asarray(data, dtype), sources=self.sources))

    def full(self, shape: Sequence[Index], value: Any, dtype: DType) -> Value:
        return self.map(shape, lambda *_: index_value(value, dtype) if isinstance(value, Poly) else const(value, dtype))

    def sizes(self, values: Sequence[Index]) -> Value:
        """A vector of int64 that holds dimensions."""
        return Value(self, _tabulate([index_value(value, INT64) for value in values], (len(values),), INT64))

    def map(self, shape: Sequence[Index], element: Callable[..., Expr]) -> Value:
        """The tensor whose element at each position is `element(*position)`."""
        return self.add(Map.of(Operand.trace(shape, element), self.sources))

    def reduce(self, op: str, shape: Sequence[Index], extents: Sequence[Index], element: Callable[..., Expr]) -> Value:
        """Combine `element(*position, *inner)` over all `inner` in `extents`, with add, mul, min or max."""
        operand = Operand.trace((*shape, *extents), element)
        if 0 in extents:
            return self.full(shape, neutral(op, operand.body.dtype).value, operand.body.dtype)
        if ix.product(extents) == 1:
            return self.map(shape, lambda *position: operand.at([*position, *[0] * len(extents)]))
        if op == "add" and isinstance(operand.body, Const) and operand.body.dtype.kind == "i":  # as over a full mask
            return self.map(shape, lambda *_: operand.body * index_value(ix.product(extents), operand.body.dtype))
        if operand.body.dtype == BOOL:
            op = {"add": "max", "mul": "min"}.get(op, op)
        return self.add(Reduce(operands=(operand,), op=op, count=len(extents), sources=self.sources))

    def patched(self, result: Value, base: Value, updates: Operand, position: Callable[..., Sequence[Index]]) -> Value:
        """Note that `result` is `base` with the updates at their positions, so that state can be changed in place."""
        self._patches[result.node] = Patch(base.node, updates, tuple(position(*axes(updates.shape))))
        return result

    def add(self, node: Node) -> Value:
        """Take in a node, evaluating it now if it is shape arithmetic."""
        self._count += 1
        if self._count > MAX_NODES:
            raise UnsupportedError(f"the model expands to more than {MAX_NODES:,} operations; cut it with --output")
        if len(node.shape) > MAX_RANK:
            raise UnsupportedError(f"a tensor has {len(node.shape):,} axes, and the limit is {MAX_RANK}")
        for dim in node.shape:
            self.require_at_most(0, dim, f"a dimension of {describe(node.shape)} is negative")
        if max_elements(node.shape) > MAX_ELEMENTS and not _may_be_scores(node):
            raise UnsupportedError(too_many_elements(node.shape))
        if 0 in node.shape and node.operands:
            return Value(self, Map.of(Operand(node.shape, const(0, node.dtype)), self.sources))
        return Value(self, _evaluate_small(node) or node)

    def broadcast_shapes(self, *shapes: Shape) -> Shape:
        result: list[Index] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, dim in enumerate(shape, len(result) - len(shape)):
                if result[axis] == 1:
                    result[axis] = dim
                elif dim not in (1, result[axis]):
                    message = f"shapes {' and '.join(map(describe, shapes))} do not broadcast"
                    result[axis] = self.require_equal(result[axis], dim, message)
        return tuple(result)


class Value(Arithmetic):
    """A tensor under construction. Operators broadcast as numpy's do, and `value[i, j]` is one element."""

    def __init__(self, builder: Builder, node: Node) -> None:
        self.builder, self.node = builder, node
        self.shape, self.dtype, self.rank = node.shape, node.dtype, len(node.shape)

    @classmethod
    def apply(cls, name: str, *args: Any, dtype: DType | None = None) -> Value:
        return pointwise(lambda *elements: Expr.apply(name, *elements, dtype=dtype), *args)

    def __getitem__(self, position: Index | Sequence[Index]) -> Expr:
        position = [position] if isinstance(position, int | Poly) else position
        if isinstance(self.node, Map) and not self.node.inputs and self.node.body.depth < 16:
            return self.node.operands[0].at(position)
        return self.node.at(position)

    def broadcast_at(self, position: Sequence[Index]) -> Expr:
        """The element that lands at a position of a larger shape."""
        return self[position[len(position) - self.rank :]]

    def read(self) -> Operand:
        return Operand.trace(self.shape, lambda *position: self[position])

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(node, Input | Foreign) or node.symbols for node in ancestors([self.node]))

    @property
    def is_cheap(self) -> bool:
        """Whether conversion has the memory to compute it."""
        operands = (operand for node in ancestors([self.node]) for operand in node.operands)
        return all(max_elements(operand.shape) <= MAX_KNOWN_ELEMENTS for operand in operands)

    def array(self, what: str) -> np.ndarray:
        """The data, which must be known at conversion."""
        if not self.is_constant:
            raise self.not_known(f"{what} must be known at conversion")
        if not self.is_cheap:
            raise UnsupportedError(
                f"{what} must be known at conversion, but takes more than {MAX_KNOWN_ELEMENTS:,} elements to compute"
            )
        return evaluate(self.node)

    def indices(self, what: str) -> list[Index]:
        """The elements as whole numbers, which may depend on symbolic dimensions but not on data."""
        if max_elements(self.shape) > _MOST_INDICES:
            raise UnsupportedError(f"{what} has more than {_MOST_INDICES:,} elements")
        if self.is_constant:
            return [int(x) for x in self.array(what).ravel()]
        if isinstance(self.node, Map) and (not self.node.inputs or max_elements(self.shape) <= SMALL_ELEMENTS):
            found = list(map(as_index, self.elements(what)))
            if None not in found:
                return [index for index in found if index is not None]
        raise self.not_known(f"{what} must follow from constants and input shapes")

    def elements(self, what: str) -> list[Expr]:
        """Each element of a short tensor, folded as far as conversion can. `as_index` tells which are not data."""
        shape = [ix.fixed(dim, f"the length of {what}") for dim in self.shape]
        if isinstance(self.node, Map) and not self.node.inputs:
            return [self.node.operands[0].at(position) for position in np.ndindex(*shape)]
        return [self.builder.known(self.node, position) for position in np.ndindex(*shape)]

    def may_be_data(self, what: str) -> list[Expr]:
        """As `elements`, for an operator that can take its sizes from data with `Builder.read_size`."""
        elements = self.elements(what)
        inputs = [node for node in ancestors(load.node for x in elements for load in x.loads) if type(node) is Input]
        if inputs and not self.builder.interface.sizes_from_inputs and all(len(node.shape) < 2 for node in inputs):
            raise self.not_known(f"{what} must follow from constants and input shapes")
        return elements

    def not_known(self, problem: str) -> UnsupportedError:
        """The error for a value that conversion needs and cannot have, with how to give it."""
        names = [node.name for node in ancestors([self.node]) if type(node) is Input]
        if not names:
            return UnsupportedError(f"{problem}; give the symbolic dimensions fixed sizes with --shape or --dim")
        error = UnsupportedError(
            f"{problem}, but it depends on the data in {names[0]!r}; if that never changes, give --fix {names[0]}=VALUE"
        )
        error.input_to_fix = names[0]
        return error

    def __repr__(self) -> str:
        return repr(self.node)


def pointwise(function: Callable[..., Expr], *args: Any) -> Value:
    """Apply a function of scalar expressions to broadcast tensors. Other arguments pass through."""
    tensors = [arg for arg in args if isinstance(arg, Value)]
    builder = tensors[0].builder
    shape = builder.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return builder.map(shape, lambda *i: function(*(a.broadcast_at(i) if isinstance(a, Value) else a for a in args)))


def _evaluate_small(node: Node) -> Node | None:
    """The node as a table of constants or sizes, if it is small and needs no data."""
    if not node.operands or any(
        ix.symbols(sum(o.shape)) or max_elements(o.shape) > SMALL_ELEMENTS for o in node.operands
    ):
        return None
    if isinstance(node, Foreign):
        return None
    tables = [source for source in node.inputs if not isinstance(source, Constant)]
    if not tables and not any(operand.body.symbols for operand in node.operands):
        try:
            return Constant(data=np.array(evaluate(node)), sources=node.sources)
        except InputError as error:
            raise ModelError(str(error)) from None
    if tables or not isinstance(node, Map | Reduce):
        return None
    shape = tuple(map(ix.high, node.shape))
    elements = []
    for position in np.ndindex(*shape):
        inner = np.ndindex(*map(ix.high, node.extents)) if isinstance(node, Reduce) else [()]
        total, *rest = (node.operands[0].at((*position, *offset)) for offset in inner)
        for part in rest:
            assert isinstance(node, Reduce)
            total = Expr.apply(node.op, total, part)
        elements.append(simplest(total))
    return None if any(element.loads for element in elements) else _tabulate(elements, shape, node.dtype)


def _tabulate(elements: Sequence[Expr], shape: tuple[int, ...], dtype: DType) -> Node:
    values = [element.value for element in elements if isinstance(element, Const)]
    if len(values) == len(elements):
        return Constant(data=np.array(values, dtype).reshape(shape))

    def pick(index: Index, start: int, stop: int) -> Expr:
        middle = (start + stop) // 2
        if middle == start:
            return elements[start]
        return choose(less(index, middle), pick(index, start, middle), pick(index, middle, stop))

    return Map.of(Operand.trace([len(elements)], lambda i: pick(i, 0, len(elements))).reshape(shape))


def _may_be_scores(node: Node) -> bool:
    """Attention never stores its scores, so they may pass the cap. If they prove to be something else, it holds."""
    if isinstance(node, MatMul):
        return max(map(ix.high, node.shape[-2:])) <= MAX_CONTEXT and ix.high(node.depth) <= _WIDEST_HEAD
    return any(max_elements(source.shape) >= max_elements(node.shape) for source in node.inputs)
