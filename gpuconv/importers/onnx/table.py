"""The table of operators. Each is one function, called as `importers.calling` describes, with a `Context`.

A function that hands attributes on to another takes `**attributes`, and names that other function in `like`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from gpuconv.importers.calling import attribute_names, call
from gpuconv.ir.builder import Builder, Value

F = TypeVar("F", bound=Callable[..., Any])
Subgraph = Callable[..., list[Value]]  # a graph attribute: calling it builds its outputs from its inputs


@dataclass(frozen=True)
class Context:
    builder: Builder
    opset: int  # of the operator's domain
    outputs: int  # how many the node has, counting omitted ones before the last


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    since: int
    handed_on: frozenset[str]  # the attributes of `like`

    def __call__(self, context: Context, inputs: Sequence[Value | None], attributes: Mapping[str, Any]) -> list[Value]:
        return call(self.function, context, inputs, attributes, more_attributes=self.handed_on)


OPERATORS: dict[tuple[str, str], list[Operator]] = {}


def op(name: str, *, since: int = 1, domain: str = "", like: Callable[..., Any] | None = None) -> Callable[[F], F]:
    """Register an operator. Where opsets differ much, register one function for each, with `since`."""

    def register(function: F) -> F:
        versions = OPERATORS.setdefault((domain, name), [])
        assert all(version.since != since for version in versions), f"{name} is registered twice"
        versions.append(Operator(function, since, attribute_names(like) if like else frozenset()))
        return function

    return register


def find(domain: str, name: str, opset: int) -> Operator | None:
    versions = [version for version in OPERATORS.get((domain, name), []) if version.since <= opset]
    return max(versions, key=lambda version: version.since, default=None)
