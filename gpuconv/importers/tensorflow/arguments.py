"""Ways of reading inputs and attributes that many operators share."""

from collections.abc import Collection
from typing import TypeVar

from gpuconv.errors import ModelError, UnsupportedError, choices
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import BOOL
from gpuconv.ir.expr import Const, Expr
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn.movement import reshape
from gpuconv.nn.sizes import Sizes

T = TypeVar("T")


def scalar(x: Value) -> Value:
    """Converters write a scalar with any rank."""
    if ix.product(x.shape) != 1:
        raise ModelError(f"a tensor of shape {describe(x.shape)} stands where one number should")
    return reshape(x, ())


def size(given: Value, what: str) -> Index:
    """One number, which may be symbolic."""
    return scalar(given).indices(what)[0]


def element(given: Value) -> Expr:
    """One number, folded as far as conversion can. `as_index` tells whether it is data."""
    return scalar(given).elements("a scalar")[0]


def data_size(given: Value, what: str, provable: Index | None = None) -> Index:
    """One size, which the data may decide."""
    return Sizes(scalar(given), what).read(provable)[0]


def known_integers(given: Value) -> list[int] | None:
    return integers(given, "the indices") if given.is_constant else None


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


def decided(condition: Value) -> bool | None:
    """The condition of a branch or a loop, or None if only a run can tell."""
    holds = element(condition).cast(BOOL)
    if isinstance(holds, Const):
        return bool(holds.value)
    return bool(condition.array("the condition").item()) if condition.is_constant else None
