"""The table of operators, and how a node's inputs and attributes reach its function.

An operator is one function. Positional parameters are the node's inputs (None where omitted) and
keyword-only parameters are its attributes. One more keyword, `node`, gives access to the `Context`. A function
that hands attributes on to another takes `**attributes`, and names that other function in `like`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from gpuconv.errors import ModelError, UnsupportedError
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
    signature: inspect.Signature
    since: int
    attributes: frozenset[str]

    def __call__(self, context: Context, inputs: Sequence[Value | None], attributes: Mapping[str, Any]) -> list[Value]:
        parameters = self.signature.parameters
        for name in attributes:
            if name not in self.attributes:
                raise UnsupportedError(f"the attribute {name!r} is not supported")
        keywords = {**attributes, "node": context} if "node" in parameters else attributes
        try:
            bound = self.signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise ModelError(f"wrong inputs or attributes: {error}") from None
        for name, value in bound.arguments.items():
            given = value if parameters[name].kind == inspect.Parameter.VAR_POSITIONAL else [value]
            if any(part is None for part in given) and parameters[name].default is inspect.Parameter.empty:
                raise ModelError(f"the input {name!r} is missing")
        result = self.function(*inputs, **keywords)
        return [result] if isinstance(result, Value) else list(result)


OPERATORS: dict[tuple[str, str], list[Operator]] = {}


def op(name: str, *, since: int = 1, domain: str = "", like: Callable[..., Any] | None = None) -> Callable[[F], F]:
    """Register an operator. Where opsets differ much, register one function for each, with `since`."""

    def register(function: F) -> F:
        versions = OPERATORS.setdefault((domain, name), [])
        assert all(version.since != since for version in versions), f"{name} is registered twice"
        attributes = _attributes(function) | _attributes(like or function)
        versions.append(Operator(function, inspect.signature(function), since, attributes))
        return function

    return register


def _attributes(function: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset(p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.name != "node")


def find(domain: str, name: str, opset: int) -> Operator | None:
    versions = [version for version in OPERATORS.get((domain, name), []) if version.since <= opset]
    return max(versions, key=lambda version: version.since, default=None)
