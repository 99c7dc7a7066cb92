"""Ways of reading inputs and attributes that the operators of every format share."""

from collections.abc import Collection, Sequence
from typing import TypeVar

from gpuconv.errors import ModelError, UnsupportedError, choices
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Value
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn.movement import reshape
from gpuconv.nn.sizes import Sizes

T = TypeVar("T")
Ints = Sequence[int]


def scalar(x: Value) -> Value:
    """Exporters write a scalar with any rank."""
    if ix.product(x.shape) != 1:
        raise ModelError(f"a tensor of shape {describe(x.shape)} stands where one number should")
    return reshape(x, ())


def size(given: Value, what: str) -> Index:
    """One number, which may be symbolic."""
    return scalar(given).indices(what)[0]


def size_from_data(given: Value, what: str, provable: Index | None = None) -> Index:
    """One number, which is read from the device if the data decides it."""
    return Sizes(scalar(given), what).read(provable)[0]


def integer(given: Value, what: str) -> int:
    return ix.fixed(size(given, what), what)


def integers(given: Value | Ints, what: str) -> list[int]:
    """Fixed numbers, whether an attribute or an input gives them."""
    return [ix.fixed(number, what) for number in given.indices(what)] if isinstance(given, Value) else list(given)


def option(name: str, value: T, known: Collection[T]) -> T:
    """An attribute that has a few legal values."""
    if value not in known:
        raise UnsupportedError(f"{name} is {value!r}; {choices(str(value), map(str, known))}")
    return value
