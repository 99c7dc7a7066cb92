"""Ways of reading inputs that only TensorFlow's operators need."""

from gpuconv.importers.arguments import integers, scalar
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import BOOL
from gpuconv.ir.expr import Const, Expr
from gpuconv.ir.index import Index


def element(given: Value) -> Expr:
    """One number, folded as far as conversion can. `as_index` tells whether it is data."""
    return scalar(given).elements("a scalar")[0]


def known_integers(given: Value) -> list[int] | None:
    return integers(given, "the indices") if given.is_constant else None


def pairs(given: Value, what: str) -> list[tuple[Index, Index]]:
    """The rows of a tensor [n, 2]."""
    numbers = given.indices(what)
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def decided(condition: Value) -> bool | None:
    """The condition of a branch or a loop, or None if only a run can tell."""
    holds = element(condition).cast(BOOL)
    if isinstance(holds, Const):
        return bool(holds.value)
    return bool(condition.array("the condition").item()) if condition.is_constant else None
