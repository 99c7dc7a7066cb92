"""Ways of reading inputs and attributes that many operators share."""

from collections.abc import Collection, Iterator
from typing import TypeVar

from gpuconv.errors import ModelError, UnsupportedError, choices
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Value
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn.movement import reshape
from gpuconv.nn.recurrent import MAX_STEPS

T = TypeVar("T")


def scalar(x: Value) -> Value:
    """Converters write a scalar with any rank."""
    if ix.product(x.shape) != 1:
        raise ModelError(f"a tensor of shape {describe(x.shape)} stands where one number should")
    return reshape(x, ())


def size(given: Value, what: str) -> Index:
    """One number, which may be symbolic."""
    return scalar(given).indices(what)[0]


def integer(given: Value, what: str) -> int:
    return ix.fixed(size(given, what), what)


def integers(given: Value, what: str) -> list[int]:
    return [ix.fixed(number, what) for number in given.indices(what)]


def pairs(given: Value, what: str) -> list[tuple[Index, Index]]:
    """The rows of a tensor [n, 2]."""
    numbers = given.indices(what)
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def option(name: str, value: T, known: Collection[T]) -> T:
    """An attribute that has a few legal values."""
    if value not in known:
        raise UnsupportedError(f"{name} is {value!r}; {choices(str(value), map(str, known))}")
    return value


def decided(condition: Value) -> bool:
    """The condition of a branch or a loop, which is followed at conversion."""
    return bool(scalar(condition).array("the condition"))


def iterations() -> Iterator[int]:
    """Count the turns of a loop that is being unrolled, and refuse one that goes on too long."""
    yield from range(MAX_STEPS + 1)
    raise UnsupportedError(f"loops are unrolled, and this one turns more than {MAX_STEPS} times; shorten its input")
