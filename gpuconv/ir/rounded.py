"""Activations in blocks of signed bytes, for int8 dot products. The scheduler makes them."""

from dataclasses import dataclass

from gpuconv.ir.dtypes import FLOAT32, INT32, UINT32, DType
from gpuconv.ir.expr import Expr, index_value
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Node, Operand
from gpuconv.ir.shape import Shape

BLOCK = 32


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rounded(Node):
    """Each block of its operand's rows as twelve words: eight of codes, the scale, and the sum of what they stand for.

    If `interleaved`, eight codes lie as the even ones and then the odd, as masks take them from 4-bit weights.
    """

    interleaved: bool

    @property
    def shape(self) -> Shape:
        *rows, depth = self.operands[0].shape
        return (*rows, depth // BLOCK, 12)

    @property
    def dtype(self) -> DType:
        return UINT32

    def values(self) -> Operand:
        def element(g: Index, m: Index, k: Index) -> Expr:
            word, byte = (k % BLOCK // 8 * 2 + k % 2, k % 8 // 2) if self.interleaved else (k % BLOCK // 4, k % 4)
            code = (self.at([g, m, k // BLOCK, word]) << index_value(24 - 8 * byte, UINT32)).bitcast(INT32) >> 24
            return code.cast(FLOAT32) * self.at([g, m, k // BLOCK, 8]).bitcast(FLOAT32)

        return Operand.trace(self.operands[0].shape, element)
