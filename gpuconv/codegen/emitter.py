"""Prints expressions as straight-line code. A target supplies the spelling.

Each value is computed once in a scope, and index arithmetic is hoisted out of the loops it does not depend on.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from gpuconv.codegen import maths
from gpuconv.codegen.code import Code
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32, UINT32, DType
from gpuconv.ir.expr import Check, Choose, Const, Expr, IndexValue, Load, Lookup, Negative, Op, const, less
from gpuconv.ir.index import Atom, Call, Index, Symbol, Var
from gpuconv.ir.lanes import LANE, LANE_VAR, Local, is_vector, lane_of, offset_of, vector_number
from gpuconv.ir.nodes import Node


class Emitter(ABC):
    replacements: maths.Replacements  # for the primitives that the target lacks, or gets wrong

    def __init__(self) -> None:
        self.code = Code()
        self._depths: dict[Var, int] = {}

    def new_name(self, stem: str, depth: int) -> str:
        return self.code.fresh(stem)

    def variable(self, stem: str, extent: Index, text: str) -> Index:
        """Bring a number that the template computed, known to lie in [0, extent), into the index algebra."""
        var = Var(self.new_name(stem, self.code.depth), extent)
        if extent != 1:
            self.declare(var.text, text, self.code.depth, UINT32, False)
        self._depths[var] = self.code.depth
        return var.index

    def bounded(self, stem: str, index: Index, extent: Index) -> Index:
        """The index, clamped into [0, extent) unless it provably lies there."""
        if ix.at_most(index + 1, extent):
            return index
        return self.variable(stem, extent, self.index(ix.minimum(index, extent - 1)))

    def index(self, x: Index) -> str:
        """Text for an index. The part that an outer scope can compute is computed there."""
        parts = [(self._depth(monomial), monomial, factor) for monomial, factor in ix.terms(x) if monomial]
        constant = [("", factor) for monomial, factor in ix.terms(x) if not monomial]
        total: list[tuple[str, int]] = []
        for depth in sorted({depth for depth, _, _ in parts}):
            total += [(self.times(list(map(self._atom, m))), factor) for d, m, factor in parts if d == depth]
            if len(total) > 1 or total[0][1] != 1:
                total = [(self.name_index(self.sum(total), depth), 1)]
        return self.sum(total + constant)

    def _depth(self, atoms: Sequence[Atom]) -> int:
        found = (var for atom in atoms for var in atom.variables)
        return max((self.code.depth if isinstance(var, Lookup) else self._depths[var] for var in found), default=0)

    def name_index(self, text: str, depth: int) -> str:
        if name := self.code.recall(text):
            return name
        self.declare(name := self.new_name("ix", depth), text, depth, UINT32, False)
        return self.code.remember(text, name, depth)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return self.symbol(atom)
        if isinstance(atom, Lookup):
            text = self.clamp_index(
                self.value(atom.value), atom.value.dtype, self.index(ix.maximum(atom.extent - 1, 0))
            )
        elif isinstance(atom, Call):
            text = self._call(atom)
        else:
            return atom.text
        return self.name_index(text, self._depth([atom]))

    def _call(self, call: Call) -> str:
        if call.op in ("min", "max"):
            signed = min(ix.low(call.a), ix.low(call.b)) < 0
            return self.index_call(call.op, self.index(call.a), self.index(call.b), signed)
        # Division is unsigned, so lift a numerator that may be negative by a multiple of the divisor.
        lift = max(-(ix.low(call.a) // max(ix.low(call.b), 1)), 0)
        text = self.index_call(call.op, self.index(call.a + call.b * lift), self.index(call.b), False)
        return self.sum([(text, 1), ("", -lift)]) if lift and call.op == "//" else text

    def value(self, x: Expr) -> str:
        """A name or a literal for x, which is a vector exactly if x depends on the lane."""
        if isinstance(x, Const):
            return self.literal(x)
        if isinstance(x, Local):
            return x.name if x.lane in (None, LANE) else self.extract(x.name, ix.high(x.lane or 0), x.dtype)
        return self.code.recall(x) or self.code.remember(x, self._compute(x))

    def vector(self, x: Expr) -> str:
        return self.value(x) if is_vector(x) else self.pack([self.value(x)], x.dtype)

    def value_as(self, x: Expr, wide: bool) -> str:
        return self.vector(x) if wide else self.value(x)

    def let(self, text: str, dtype: DType = FLOAT32, wide: bool = True) -> str:
        self.declare(name := self.new_name("v", self.code.depth), text, self.code.depth, dtype, wide)
        return name

    def snapshot(self, text: str, dtype: DType, wide: bool) -> Expr:
        """The present value of some code, as an expression."""
        return Local(self.let(text, dtype, wide), dtype, LANE if wide else None)

    def accumulator(self, start: Expr, wide: bool) -> Local:
        return Local(
            self.mutable("total", self.value_as(start, wide), start.dtype, wide), start.dtype, LANE if wide else None
        )

    def update(self, total: Local, op: str, values: Sequence[Expr]) -> None:
        """Combine values into an accumulator."""
        result = self.settled(total)
        for value in values:
            result = Expr.apply(op, result, value)
        self.assign(total.name, self.value_as(result, is_vector(total)))

    def settled(self, total: Local) -> Expr:
        """An accumulator as it is now. Expressions are computed once, so they must not hold one directly."""
        return self.snapshot(total.name, total.dtype, is_vector(total))

    def when(self, condition: Expr) -> AbstractContextManager[None]:
        return (
            nullcontext()
            if isinstance(condition, Const) and condition.value
            else self.conditional(self.value(condition))
        )

    @contextmanager
    def loop(self, stem: str, count: Index) -> Iterator[Index]:
        if count == 1:
            yield 0
            return
        counter = self.code.fresh("n")
        with self.counted(counter, self.index(count)):
            yield self.variable(stem, count, counter)

    @contextmanager
    def below(self, stem: str, index: Index, extent: Index) -> Iterator[Index]:
        """Run only where index < extent, and give the index as one that the algebra knows to be in range."""
        condition = less(index, extent)
        with self.when(condition):
            yield (
                index
                if isinstance(condition, Const) and condition.value
                else self.variable(stem, extent, self.index(index))
            )

    @staticmethod
    def status_code(messages: list[str], message: str) -> int:
        """Messages are numbered in the order of the steps. The highest code wins, so a fault hides those it causes."""
        if message not in messages:
            messages.append(message)
        return 2**32 - 1 - messages.index(message)

    def _compute(self, x: Expr) -> str:
        wide = is_vector(x)
        if isinstance(x, Load) and 0 in x.node.shape:  # a lookup that fails its check, and has no memory to read
            return self.value_as(const(0, x.dtype), wide)
        if isinstance(x, Op) and x.name in maths.BRANCHING:  # or each lane would compute its operands again
            x = x.rebuild([Local(self.value(a), a.dtype, LANE) if is_vector(a) else a for a in x.args], ())
        if isinstance(x, Op) and (simpler := maths.expand(x, self.replacements)) is not None:
            for arg in x.args:  # from here, so that a long chain does not nest the stack through each expansion
                self.value(arg)
            return self.value_as(simpler, wide)
        if isinstance(x, Check):
            self.report(self.value(x.args[0]), is_vector(x.args[0]), x.message)
            return self.value_as(x.args[1], wide)
        if isinstance(x, Choose) and not is_vector(x.args[0]):
            return self.branch(
                self.value(x.args[0]), x.args[1], x.args[2], lambda side: self.value_as(side, wide), wide
            )
        return self.let(self._spell(x, wide), x.dtype, wide)

    def _spell(self, x: Expr, wide: bool) -> str:
        if x.variables == {LANE_VAR} and not x.loads and all(isinstance(lane_of(x, lane), Const) for lane in range(4)):
            return self.pack([self.value(lane_of(x, lane)) for lane in range(4)], x.dtype)
        if isinstance(x, Op) and not (wide and self.is_scalar_only(x)):
            return self.operation(x, [self.value_as(arg, wide) for arg in x.args], wide)
        if isinstance(x, Op):
            x = x.rebuild([self.snapshot(self.value(a), a.dtype, True) if is_vector(a) else a for a in x.args], ())
        if isinstance(x, Load) and (number := vector_number(offset_of(x))) is not None:
            return self.load(x.node, self.index(number), True)
        if wide:
            return self.pack([self.value(lane_of(x, lane)) for lane in range(4)], x.dtype)
        if isinstance(x, Load):
            return self.load(x.node, self.index(offset_of(x)), False)
        assert isinstance(x, IndexValue | Negative), f"cannot print {x}"
        text = self.index(x.index)
        return self.is_negative(text) if isinstance(x, Negative) else self.from_index(text, x.dtype)

    def is_scalar_only(self, x: Op) -> bool:
        """Whether the target has this operation only for one lane at a time."""
        return False

    # The spelling. Indices are 32-bit and wrap, so a negative one is its two's complement.

    @abstractmethod
    def declare(self, name: str, text: str, depth: int, dtype: DType, wide: bool) -> None: ...

    @abstractmethod
    def mutable(self, stem: str, text: str | None, dtype: DType, wide: bool) -> str:
        """Declare a variable, and return its name."""

    @abstractmethod
    def assign(self, name: str, text: str) -> None: ...

    @abstractmethod
    def conditional(self, condition: str) -> AbstractContextManager[None]: ...

    @abstractmethod
    def counted(self, counter: str, count: str) -> AbstractContextManager[None]:
        """A loop that declares its counter."""

    @abstractmethod
    def sum(self, terms: Sequence[tuple[str, int]]) -> str:
        """A sum of indices, each with a factor. An empty text stands for 1."""

    @abstractmethod
    def times(self, factors: Sequence[str]) -> str: ...

    @abstractmethod
    def index_call(self, op: str, a: str, b: str, signed: bool) -> str: ...

    @abstractmethod
    def symbol(self, symbol: Symbol) -> str: ...

    @abstractmethod
    def clamp_index(self, value: str, dtype: DType, last: str) -> str: ...

    @abstractmethod
    def is_negative(self, index: str) -> str: ...

    @abstractmethod
    def from_index(self, index: str, dtype: DType) -> str: ...

    @abstractmethod
    def literal(self, x: Const) -> str: ...

    @abstractmethod
    def pack(self, lanes: Sequence[str], dtype: DType) -> str:
        """A vector of four scalars, or of one repeated."""

    @abstractmethod
    def extract(self, vector: str, lane: int, dtype: DType) -> str: ...

    @abstractmethod
    def operation(self, x: Op, args: Sequence[str], wide: bool) -> str: ...

    @abstractmethod
    def load(self, node: Node, index: str, wide: bool) -> str:
        """An element, or a whole vector by its number."""

    @abstractmethod
    def branch(self, condition: str, a: Expr, b: Expr, value: Callable[[Expr], str], wide: bool) -> str:
        """Compute only the chosen side, with `value`, and name the result."""

    @abstractmethod
    def report(self, condition: str, wide: bool, message: str) -> None:
        """Fail the run unless the condition holds in all lanes."""
