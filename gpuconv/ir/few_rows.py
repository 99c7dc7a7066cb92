"""Nodes for a decoder's step, which is bound by memory and by the count of dispatches. The scheduler makes them."""

from dataclasses import dataclass

from gpuconv.ir.index import Index, ceil_div
from gpuconv.ir.nodes import Attention, Node, Operand
from gpuconv.ir.shape import Shape


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MatVec(Node):
    """A few rows [G, M, K] times one matrix [G, K, N] or more, and then a result [G, M, N] from the products.

    As in `Rows`, the first operands are reduced along K with `ops`, and later ones see that as `Param(n)`: so the rows
    can be normalised as they are read. The result sees the products as the parameters that follow.
    """

    ops: tuple[str, ...] = ()

    @property
    def shape(self) -> Shape:
        return self.operands[-1].shape

    @property
    def kind(self) -> str:
        return "matmul"

    @property
    def left(self) -> Operand:
        return self.operands[len(self.ops)]

    @property
    def rights(self) -> tuple[Operand, ...]:
        return self.operands[len(self.ops) + 1 : -1]

    @property
    def depth(self) -> Index:
        return self.left.shape[-1]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AttentionParts(Attention):
    """Attention to each of `parts` shares of the keys, not yet divided by the sum of the weights.

    Each row is the weighted values in whole vectors, then one that holds the highest score and that sum.
    """

    parts: Index

    @property
    def shape(self) -> Shape:
        *rows, width = super().shape
        return (*rows, self.parts, ceil_div(width, 4) * 4 + 4)

    @property
    def kind(self) -> str:
        return "attention"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AttentionSum(Node):
    """What the attention would have given, from its parts."""

    width: int

    @property
    def shape(self) -> Shape:
        return (*self.operands[0].shape[:-2], self.width)

    @property
    def kind(self) -> str:
        return "attention"
