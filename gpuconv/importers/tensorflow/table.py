"""Tables of operators. Each is one function, called as `importers.calling` describes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from gpuconv.errors import Error, ModelError, UnsupportedError
from gpuconv.importers.calling import MALFORMED, call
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
        return call(self.function, context, inputs, attributes, gaps=True)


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
        raise error.reworded(f"{operator} node {name!r}: {error}") from None
    except MALFORMED as error:
        raise ModelError(f"{operator} node {name!r} is malformed: {error}") from error
    finally:
        builder.source, builder.aliases = outer


TENSORFLOW = Table()
op = TENSORFLOW.op
