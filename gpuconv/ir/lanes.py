"""The four-lane vectoriser.

A template puts `4 × n + LANE` in place of an index. An expression that then depends on LANE is a vector,
and all others stay scalar. The index algebra shows which loads read four neighbours at once.
"""

from collections.abc import Sequence
from functools import lru_cache

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import UINT32, DType
from gpuconv.ir.expr import Expr, Load, choose, less, transform
from gpuconv.ir.index import Index, Var
from gpuconv.ir.shape import flatten

LANE_VAR = Var("lane", 4)
LANE = LANE_VAR.index


class Local(Expr):
    """A variable of the template, such as an accumulator: a scalar, a vector, or one lane of a vector."""

    def _setup(self, name: str, dtype: DType, lane: Index | None) -> None:
        self.name, self.lane = name, lane
        self._describe(dtype, indices=() if lane is None else (lane,))

    def rebuild(self, args: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return Local(self.name, self.dtype, indices[0])

    def __str__(self) -> str:
        return self.name


def is_vector(x: Expr) -> bool:
    return LANE_VAR in x.variables


def has_lanes(position: Sequence[Index]) -> bool:
    return any(LANE_VAR in ix.variables(index) for index in position)


@lru_cache(maxsize=1 << 12)
def lane_of(x: Expr, lane: int) -> Expr:
    return transform(x, {LANE_VAR: lane})


def offset_of(load: Load) -> Index:
    return _offset(load.indices, load.node.shape)


_offset = lru_cache(maxsize=1 << 14)(flatten)


@lru_cache(maxsize=1 << 14)
def vector_number(offset: Index) -> Index | None:
    """n, where the offset is 4 × n + LANE."""
    start = offset - LANE
    if LANE_VAR in ix.variables(start) or any(factor % 4 for _, factor in ix.terms(start)):
        return None
    return start // 4


def reads_whole_vectors(x: Expr) -> bool:
    """Whether no load in x has to be gathered lane by lane."""
    return all(not is_vector(load) or vector_number(offset_of(load)) is not None for load in x.loads)


class Word(Expr):
    """The four lanes of a load of bytes, as the one word that they lie in."""

    def _setup(self, load: Expr) -> None:
        self._describe(UINT32, (load,))
        self.variables -= {LANE_VAR}

    def rebuild(self, args: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return Word(args[0])

    @staticmethod
    def vector(lanes: Sequence[Expr]) -> Expr:
        """Of four scalars."""
        return choose(less(LANE, 2), choose(less(LANE, 1), *lanes[:2]), choose(less(LANE, 3), *lanes[2:]))
