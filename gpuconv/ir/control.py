"""Control flow, as statements beside the graph.

Nodes stay pure, and every pass treats them as it does any others. They read variables and symbols, which only
statements change. A node is computed when a statement needs it, from the values that those have then.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from gpuconv.ir.index import Index, Symbol
from gpuconv.ir.nodes import Node


@dataclass(frozen=True)
class Guard:
    """A fact about sizes that could not be proved: the run fails unless `zero` is 0."""

    zero: Index
    message: str


@dataclass(frozen=True)
class Read:
    """Gives a symbol the value of an int32 scalar, or fails with the message if that is out of its range.

    With no symbol, the scalar is a status word.
    """

    symbol: Symbol | None
    node: Node
    message: str = ""


@dataclass(frozen=True)
class Store:
    """A value for a variable. With a `start` it is written there, and the rest of the variable is kept.

    With `rows`, the value is [count, width], and its row n goes to row `rows[n]` of the variable at that width.
    """

    variable: Node
    value: Node
    start: tuple[Index, ...] | None = None
    rows: Node | None = None

    @property
    def needs(self) -> tuple[Node, ...]:
        return (self.value, self.rows) if self.rows else (self.value,)

    @property
    def adds_rows(self) -> bool:
        return bool(self.rows) or any(self.start or ())


@dataclass(frozen=True)
class Assign:
    """Changes variables and symbols, all at once."""

    stores: tuple[Store, ...] = ()
    sizes: tuple[tuple[Symbol, Index], ...] = ()


@dataclass(frozen=True)
class If:
    condition: Index  # holds unless it is 0
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Loop:
    """Repeats its body while the condition is not 0."""

    condition: Index
    body: Block


@dataclass(frozen=True)
class Compute:
    nodes: tuple[Node, ...]


Statement: TypeAlias = Guard | Read | Assign | If | Loop | Compute
Block: TypeAlias = tuple[Statement, ...]


def statements(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, nested ones too."""
    for statement in block:
        yield statement
        if isinstance(statement, If):
            yield from statements(statement.then + statement.otherwise)
        elif isinstance(statement, Loop):
            yield from statements(statement.body)


def needs(statement: Statement) -> tuple[Node, ...]:
    """The nodes that the statement itself has to compute."""
    if isinstance(statement, Assign):
        return tuple(node for store in statement.stores for node in store.needs)
    return (
        (statement.node,) if isinstance(statement, Read) else statement.nodes if isinstance(statement, Compute) else ()
    )


def changes(block: Iterable[Statement]) -> list[Node | Symbol]:
    """The variables and symbols that a block may write."""
    found: list[Node | Symbol] = []
    for statement in statements(block):
        if isinstance(statement, Read) and statement.symbol:
            found.append(statement.symbol)
        elif isinstance(statement, Assign):
            found += [*(store.variable for store in statement.stores), *(symbol for symbol, _ in statement.sizes)]
    return found


def edit(block: Block, rule: Callable[[Statement], Statement | None]) -> Block:
    """Replace each plain statement by what `rule` gives, or drop it. An If or a Loop that is left empty goes too."""
    result: list[Statement | None] = []
    for statement in block:
        if isinstance(statement, If):
            sides = edit(statement.then, rule), edit(statement.otherwise, rule)
            result.append(If(statement.condition, *sides) if any(sides) else None)
        elif isinstance(statement, Loop):
            result.append(Loop(statement.condition, body) if (body := edit(statement.body, rule)) else None)
        else:
            result.append(rule(statement))
    return tuple(statement for statement in result if statement)


def with_stores(block: Block, rule: Callable[[Store], Iterable[Store]]) -> Block:
    def on_statement(statement: Statement) -> Statement:
        if isinstance(statement, Assign):
            return Assign(tuple(new for store in statement.stores for new in rule(store)), statement.sizes)
        return statement

    return edit(block, on_statement)


def with_reads(block: Block, rule: Callable[[Node], Node]) -> Block:
    return edit(block, lambda s: Read(s.symbol, rule(s.node), s.message) if isinstance(s, Read) else s)
