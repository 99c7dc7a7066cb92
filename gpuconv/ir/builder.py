"""The tensor-level API that operators are written in.

Small tensors that depend only on constants and sizes are evaluated as they are built, so an exporter's
Shape, Gather and Concat chains become plain dimensions and never reach a kernel.
"""

from __future__ import annotations

import shlex
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuconv.caps import MAX_DEPTH, MAX_ELEMENTS, MAX_KNOWN_ELEMENTS, MAX_NODES, MAX_RANK
from gpuconv.errors import InputError, ModelError, UnsupportedError, UsageError, choices
from gpuconv.ir import index as ix
from gpuconv.ir.control import Guard, Read, Statement
from gpuconv.ir.dtypes import BOOL, INT32, INT64, DType, is_integer
from gpuconv.ir.expr import Const, Expr, Load, as_index, check, choose, const, index_value, less, transform
from gpuconv.ir.graph import Graph, ancestors
from gpuconv.ir.index import Index, Poly, Symbol
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.liveness import without_dead_statements
from gpuconv.ir.nodes import Constant, Foreign, Input, Map, Node, Operand, Reduce, neutral
from gpuconv.ir.ops import Arithmetic
from gpuconv.ir.shape import Shape, describe, max_elements
from gpuconv.options import Interface

DEFAULT_BOUND = 1024
_EAGER_ELEMENTS = 64
_MOST_INDICES = 1 << 16  # each becomes an axis, a part or a bound
_KNOWN_DEPTH = 24  # how many small Maps `known` sees through


@dataclass
class Frame:
    """The statements of the model, a branch or a loop's body, as they are built."""

    parent: Frame | None = None
    statements: list[Statement] = field(default_factory=list)
    reads: ChainMap[Expr, Index] = field(default_factory=ChainMap)  # scalars that are symbols by now
    guarded: ChainMap[Index, None] = field(default_factory=ChainMap)
    built: ChainMap[Hashable, Value] = field(default_factory=ChainMap)  # results that an operator may give again
    depth: int = 0


class Builder:
    def __init__(self, interface: Interface | None = None) -> None:
        self.interface = interface or Interface()
        self.source = ""  # the model's node that is being imported
        self.aliases: Sequence[str] = ()  # what else --bound may call it, such as its outputs
        self.frame = Frame()
        self.notices: list[str] = []
        self._bounded: dict[str, None] = {}  # every name that --bound could give
        self._symbols: dict[str, Symbol] = {}  # those that statements set
        self._count = 0
        self._inputs: list[Input] = []
        self._guards: dict[Index, Guard] = {}

    def finish(self, outputs: Mapping[str, Value]) -> Graph:
        symbols = (symbol for node in self._inputs for dim in node.shape for symbol in ix.symbols(dim))
        for name in self.interface.bounds:
            if name not in self._bounded:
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
        )
        return without_dead_statements(graph)

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.source,) if self.source else ()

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
        if operand.body.dtype == BOOL:
            op = {"add": "max", "mul": "min"}.get(op, op)
        return self.add(Reduce(operands=(operand,), op=op, count=len(extents), sources=self.sources))

    def add(self, node: Node) -> Value:
        """Take in a node, evaluating it now if it is shape arithmetic."""
        self._count += 1
        if self._count > MAX_NODES:
            raise UnsupportedError(f"the model expands to more than {MAX_NODES:,} operations; cut it with --output")
        if len(node.shape) > MAX_RANK:
            raise UnsupportedError(f"a tensor has {len(node.shape):,} axes, and the limit is {MAX_RANK}")
        for dim in node.shape:
            self.require_at_most(0, dim, f"a dimension of {describe(node.shape)} is negative")
        if max_elements(node.shape) > MAX_ELEMENTS:
            raise UnsupportedError(f"a tensor of shape {describe(node.shape)} has more than {MAX_ELEMENTS:,} elements")
        if 0 in node.shape and node.operands:
            return Value(self, Map.of(Operand(node.shape, const(0, node.dtype)), self.sources))
        return Value(self, _evaluate_small(node) or node)

    def require_equal(self, a: Index, b: Index, message: str) -> Index:
        """Insist that two sizes agree, now or else at each run, and return the simpler one."""
        gap = a - b
        if ix.low(gap) > 0 or ix.high(gap) < 0:
            raise ModelError(message)
        if gap != 0 and gap not in self._guards and gap not in self.frame.guarded:
            guard = Guard(gap, self._named(message))
            if self.frame.parent or any(symbol.name in self._symbols for symbol in ix.symbols(gap)):
                self.frame.guarded[gap] = None
                self.state(guard)
            else:
                self._guards[gap] = guard
        return min(a, b, key=lambda size: (isinstance(size, Poly), len(str(size))))

    def require_at_most(self, a: Index, b: Index, message: str) -> None:
        self.require_equal(ix.maximum(a - b, 0), 0, message)

    def check(self, condition: Expr, value: Expr, message: str) -> Expr:
        """`value`, in a run that fails with the message wherever the condition does not hold."""
        return check(condition, value, self._named(message))

    def _named(self, message: str) -> str:
        return f"{self.source}: {message}" if self.source else message

    def state(self, statement: Statement) -> None:
        if not isinstance(statement, Guard) or statement.zero != 0:
            self.frame.statements.append(statement)

    @contextmanager
    def within(self, frame: Frame) -> Iterator[list[Statement]]:
        """Build in another frame, as an importer does when a branch first asks for a tensor from outside."""
        before, self.frame = self.frame, frame
        try:
            yield frame.statements
        finally:
            self.frame = before

    def nested(self) -> AbstractContextManager[list[Statement]]:
        outer = self.frame
        if outer.depth == MAX_DEPTH:
            raise UnsupportedError(f"branches and loops nest more than {MAX_DEPTH} deep")
        return self.within(
            Frame(
                outer, [], outer.reads.new_child(), outer.guarded.new_child(), outer.built.new_child(), outer.depth + 1
            )
        )

    def symbol(self, least: int, most: int) -> Symbol:
        """A new size, for a statement to set."""
        assert least >= 0, "runtimes hold sizes unsigned"
        taken = {*self._symbols, *(s.name for node in self._inputs for s in node.symbols)}
        name = f"{self.source or 'size'}#{len(taken)}"
        while name in taken:
            name += "'"
        return self._symbols.setdefault(name, Symbol(name, least, most, 1))

    def known(self, node: Node, position: Sequence[Index]) -> Expr:
        """An element, seen through the small Maps that compute it, so that all which is not data folds."""
        done: dict[Expr, Expr] = {}

        def through(x: Expr, depth: int) -> Expr:
            def rule(part: Expr) -> Expr | None:
                small = isinstance(part, Load) and max_elements(part.node.shape) <= _EAGER_ELEMENTS
                if isinstance(part, Load) and isinstance(part.node, Map) and small and depth and not part.variables:
                    if part not in done:
                        done[part] = through(part.node.operands[0].at(part.indices), depth - 1)
                    return done[part]
                if part in self.frame.reads and is_integer(part.dtype):
                    return index_value(self.frame.reads[part], part.dtype)
                return None

            return transform(x, rule=rule)

        return through(node.at(position), _KNOWN_DEPTH)

    def read(self, value: Expr, least: int, most: int, message: str = "") -> Index:
        """A scalar as a size. The run waits for the device there, and fails unless least <= value <= most."""
        if (known := as_index(value)) is not None:
            return known
        if value not in self.frame.reads:
            symbol = self.symbol(least, most)
            self.state(Read(symbol, Map.of(Operand((), value.cast(INT32)), self.sources), self._named(message)))
            self.frame.reads[value] = symbol.size
        return self.frame.reads[value]

    def bound(self, what: str, provable: int | None = None, at_least: int = 0) -> tuple[int, str]:
        """The most that a size which the data decides may be, and what to say when a run passes that."""
        names = [*filter(None, [self.source]), *self.aliases] or ["size"]
        self._bounded.update(dict.fromkeys(names))
        given = [self.interface.bounds[name] for name in names if name in self.interface.bounds]
        most = min([*given, *([] if provable is None else [provable])], default=max(DEFAULT_BOUND, at_least))
        flag = f"--bound {shlex.quote(names[0] + '=N')}"
        if not given:
            reason = "the most it can be" if provable is not None else "and a run that needs more fails"
            self.notices.append(
                f"the data decides {what} of {names[0]!r}: it is planned for {most:,}, {reason}; {flag} changes that"
            )
        return most, f"{what} is outside its bound, 0..{most}; convert the model again with a larger {flag}"

    def read_size(self, value: Expr, what: str, provable: Index | None = None) -> Index:
        """A size that the data decides. It is bounded by --bound, by what it provably stays within, or by default."""
        if value in self.frame.reads or as_index(value) is not None:
            return self.read(value, 0, 0)
        most, message = self.bound(what, None if provable is None else ix.high(provable))
        return self.read(value, 0, most, message)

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
            raise UnsupportedError(f"{what} must be known at conversion{self.how_to_fix()}")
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
        if isinstance(self.node, Map) and (not self.node.inputs or max_elements(self.shape) <= _EAGER_ELEMENTS):
            found = list(map(as_index, self.elements(what)))
            if None not in found:
                return [index for index in found if index is not None]
        raise UnsupportedError(f"{what} must follow from constants and input shapes{self.how_to_fix()}")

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
            raise UnsupportedError(f"{what} must follow from constants and input shapes{self.how_to_fix()}")
        return elements

    def how_to_fix(self) -> str:
        names = [node.name for node in ancestors([self.node]) if type(node) is Input]
        if names:
            return f", but it depends on the data in {names[0]!r}; if that never changes, give --fix {names[0]}=VALUE"
        return "; give the symbolic dimensions fixed sizes with --shape or --dim"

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
        ix.symbols(sum(o.shape)) or max_elements(o.shape) > _EAGER_ELEMENTS for o in node.operands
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
        elements.append(total)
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
