"""The side of the builder that makes statements: guards on sizes, and sizes that are read from data."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from gpuconv.caps import MAX_DEPTH
from gpuconv.errors import ModelError, UnsupportedError, as_typed
from gpuconv.ir import index as ix
from gpuconv.ir.control import Guard, Read, Statement
from gpuconv.ir.dtypes import INT32, is_integer
from gpuconv.ir.expr import Expr, Load, as_index, check, index_value, transform
from gpuconv.ir.index import Index, Poly, Symbol
from gpuconv.ir.nodes import Input, Map, Node, Operand
from gpuconv.ir.shape import max_elements
from gpuconv.ir.tabulation import simplest
from gpuconv.options import Interface

DEFAULT_BOUND = 1024
SMALL_ELEMENTS = 64  # a tensor this small may be shape arithmetic
_KNOWN_DEPTH = 24  # how many small Maps `known` sees through


@dataclass
class Frame:
    """The statements of the model, a branch or a loop's body, as they are built."""

    parent: Frame | None = None
    statements: list[Statement] = field(default_factory=list)
    reads: ChainMap[Expr, Index] = field(default_factory=ChainMap)  # scalars that are symbols by now
    guarded: ChainMap[Index, None] = field(default_factory=ChainMap)
    decided: ChainMap[Index, int] = field(default_factory=ChainMap)  # the conditions of the enclosing branches
    built: ChainMap[Hashable, Any] = field(default_factory=ChainMap)  # results that an operator may give again
    depth: int = 0


class Recorder:
    def __init__(self, interface: Interface | None) -> None:
        self.interface = interface or Interface()
        self.source = ""  # the model's node that is being imported
        self.aliases: Sequence[str] = ()  # what else --bound may call it, such as its outputs
        self.frame = Frame()
        self.notices: list[str] = []
        self.sized: set[str] = set()  # nodes with a size that needs no bound, since it follows from other sizes
        self._bounded: dict[str, None] = {}  # every name that --bound could give
        self._symbols: dict[str, Symbol] = {}  # those that statements set
        self._inputs: list[Input] = []
        self._guards: dict[Index, Guard] = {}

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.source,) if self.source else ()

    def require_equal(self, a: Index, b: Index, message: str) -> Index:
        """Insist that two sizes agree, now or else at each run, and return the simpler one."""
        gap = a - b
        if ix.low(gap) > 0 or ix.high(gap) < 0:
            raise ModelError(message)
        if gap != 0 and gap not in self._guards and gap not in self.frame.guarded:
            guard = Guard(gap, self._named(message))
            if self.frame.parent or not self.follows_from_inputs(gap):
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
        reads, guarded = outer.reads.new_child(), outer.guarded.new_child()
        decided, built = outer.decided.new_child(), outer.built.new_child()
        return self.within(Frame(outer, [], reads, guarded, decided, built, outer.depth + 1))

    def follows_from_inputs(self, size: Index) -> bool:
        """Whether a size is the same throughout a run."""
        return not any(symbol.name in self._symbols for symbol in ix.symbols(size))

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
                small = isinstance(part, Load) and max_elements(part.node.shape) <= SMALL_ELEMENTS
                if isinstance(part, Load) and isinstance(part.node, Map) and small and depth and not part.variables:
                    if part not in done:
                        done[part] = through(part.node.operands[0].at(part.indices), depth - 1)
                    return done[part]
                if part in self.frame.reads and is_integer(part.dtype):
                    return index_value(self.frame.reads[part], part.dtype)
                return None

            return transform(x, rule=rule)

        return simplest(through(node.at(position), _KNOWN_DEPTH))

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
        flag = f"--bound {as_typed(names[0] + '=N')}"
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
