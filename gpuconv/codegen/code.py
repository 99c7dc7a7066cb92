"""A small builder for block-structured source code."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from heapq import heappop, heappush


@dataclass
class Scope:
    head: list[str] = field(default_factory=list)  # the block's opening, and its finished arms
    lines: list[str] = field(default_factory=list)
    names: dict[Hashable, str] = field(default_factory=dict)  # what has been computed here already
    spent: list[tuple[str, int]] = field(default_factory=list)  # names that die with it


class Code:
    """A block joins its parent only when it closes, so a line can still be hoisted above it."""

    def __init__(self) -> None:
        self.scopes = [Scope()]
        self._counts: dict[str, int] = {}
        self._free: dict[str, list[int]] = {}

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    def line(self, text: str, depth: int | None = None) -> None:
        self.scopes[-1 if depth is None else depth].lines.append(text)

    @contextmanager
    def block(self, opening: str, closing: str = "}") -> Iterator[None]:
        self.scopes.append(Scope(head=[opening]))
        yield
        self.divide(closing)
        closed = self.scopes.pop()
        self.scopes[-1].lines += closed.head

    def divide(self, text: str) -> None:
        """Begin the next arm of the open block, as `else` does."""
        scope = self.scopes[-1]
        for stem, number in scope.spent:
            heappush(self._free.setdefault(stem, []), number)
        self.scopes[-1] = Scope(head=[*scope.head, *(f"  {line}" for line in scope.lines), text])

    def fresh(self, stem: str) -> str:
        self._counts[stem] = self._counts.get(stem, -1) + 1
        return f"{stem}{self._counts[stem]}"

    def local(self, stem: str, depth: int | None = None) -> str:
        """A name that is free again once its block closes. Blocks that do the same then read the same, and compress."""
        free = self._free.get(stem)
        number = heappop(free) if free else int(self.fresh(stem).removeprefix(stem))
        self.scopes[-1 if depth is None else depth].spent.append((stem, number))
        return f"{stem}{number}"

    def recall(self, key: Hashable) -> str | None:
        return next((scope.names[key] for scope in reversed(self.scopes) if key in scope.names), None)

    def remember(self, key: Hashable, name: str, depth: int | None = None) -> str:
        self.scopes[-1 if depth is None else depth].names[key] = name
        return name

    @property
    def lines(self) -> list[str]:
        return self.scopes[0].lines
