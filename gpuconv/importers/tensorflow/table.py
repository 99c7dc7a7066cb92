"""Tables of operators, and how a node's inputs and attributes reach its function.

An operator is one function. Positional parameters are the node's inputs (None where omitted) and
keyword-only parameters are its attributes. One more keyword, `node`, gives access to the importer's context.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from gpuconv.errors import Error, ModelError, UnsupportedError
from gpuconv.ir.builder import Builder, Value

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Complex:
    """A complex tensor, which exists only between a Fourier transform and the operator that makes it real."""

    real: Value
    imaginary: Value


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    moves: bool = False  # it only rearranges the elements of its first input
    structured: bool = False  # it takes more than plain tensors: complex ones, or lists

    def __call__(self, context: object, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
        if self.moves and inputs and isinstance(x := inputs[0], Complex):
            parts = (self(context, [part, *inputs[1:]], attributes) for part in (x.real, x.imaginary))
            return list(map(Complex, *parts))
        if not self.structured and not all(x is None or isinstance(x, Value) for x in inputs):
            raise UnsupportedError("it takes only real tensors, not complex ones or lists")
        signature = inspect.signature(self.function)
        parameters = signature.parameters
        for name in attributes:
            if name == "node" or name not in parameters or parameters[name].kind != inspect.Parameter.KEYWORD_ONLY:
                raise UnsupportedError(f"the attribute {name!r} is not supported")
        keywords = {**attributes, "node": context} if "node" in parameters else attributes
        try:
            bound = signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise ModelError(f"wrong inputs or attributes: {error}") from None
        for name, value in bound.arguments.items():
            if value is None and name not in keywords and parameters[name].default is inspect.Parameter.empty:
                raise ModelError(f"the input {name!r} is missing")
        result = self.function(*inputs, **keywords)
        return list(result) if isinstance(result, list | tuple) else [result]


class Table(dict[str, Operator]):
    def op(self, *names: str, moves: bool = False, structured: bool = False) -> Callable[[F], F]:
        """Register a function under one name or several."""

        def register(function: F) -> F:
            assert self.keys().isdisjoint(names), f"{names} is registered twice"
            self.update(dict.fromkeys(names, Operator(function, moves, structured)))
            return function

        return register


@contextmanager
def building(builder: Builder, operator: str, name: str, aliases: Sequence[str] = ()) -> Iterator[None]:
    """Make a node of the model answer for what is built, and for what goes wrong. --bound takes its aliases too."""
    outer = builder.source, builder.aliases
    builder.source, builder.aliases = name, aliases
    try:
        yield
    except Error as error:
        raise type(error)(f"{operator} node {name!r}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        # Attributes and ranks that the format forbids surface as these.
        raise ModelError(f"{operator} node {name!r} is malformed: {error}") from error
    finally:
        builder.source, builder.aliases = outer


TENSORFLOW = Table()
op = TENSORFLOW.op
