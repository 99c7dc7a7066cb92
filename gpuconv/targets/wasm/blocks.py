"""What all products do alike. An item is a block of rows times a panel of columns.

The block stays in cache while the panels pass over it, and a thread prepares it once. A tile is a strip of its rows.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gpuconv.codegen.sums import window_period
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import DType
from gpuconv.ir.expr import Expr, Load, choose, const, less
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE, Local, offset_of
from gpuconv.ir.nodes import MatMul, Node, Operand
from gpuconv.ir.shape import axis_vars, flatten
from gpuconv.layout.matrices import PANEL
from gpuconv.targets.wasm.loops import Loops


class Blocks:
    def __init__(self, out: Loops, node: MatMul, tall: int, most_strips: int) -> None:
        self.out, self.node, self.tall = out, node, tall
        self.m, self.n = node.shape[1:]
        strips = -(-ix.high(self.m) // tall)
        self.height = tall * -(-strips // -(-strips // max(most_strips, 1)))  # so that the blocks are alike
        self.vectors = range(min(PANEL // 4, -(-ix.high(self.n) // 4)))

    @contextmanager
    def items(self, prepare: Callable[[Index, Index], None] | None) -> Iterator[None]:
        """`prepare` takes a row's place in the block, and in the product."""
        out, blocks = self.out, (self.node.shape[0], ix.ceil_div(self.m, self.height))
        with out.items([*blocks, ix.ceil_div(self.n, PANEL)]) as (self.batch, block, self.panel):
            self.top = block * self.height
            self.rows = ix.minimum(self.m - self.top, self.height)
            self.columns = [self.panel * PANEL + 4 * vector + LANE for vector in self.vectors]
            if prepare:
                with out.once_for(flatten([self.batch, block], blocks)), out.loop("line", self.rows) as line:
                    prepare(line, self._known(self.top + line))
            yield

    def _known(self, row: Index) -> Index:
        return row if ix.at_most(row + 1, self.m) else self.out.variable("row", self.m, self.out.index(row))

    @contextmanager
    def strips(self) -> Iterator[list[Index]]:
        """Gives places in the block. Those past the last row hold anything."""
        with self.out.loop("strip", ix.ceil_div(self.rows, self.tall)) as strip:
            yield [strip * self.tall + row for row in range(self.tall)]

    def zeros(self, dtype: DType) -> list[list[Local]]:
        """Accumulators for a tile."""
        return [[self.out.accumulator(const(0, dtype), True) for _ in self.vectors] for _ in range(self.tall)]

    def store(self, lines: Sequence[Index], totals: Sequence[Sequence[Local]]) -> None:
        out = self.out
        for line, sums in zip(lines, totals):
            with out.below("row", self.top + line, self.m) as row:
                for vector, total in enumerate(sums):
                    with out.below("column", self.panel * (PANEL // 4) + vector, ix.ceil_div(self.n, 4)) as column:
                        out.store([self.batch, row, column * 4 + LANE], out.settled(total))

    def gather(self, row: Index, into: Node, line: Index) -> None:
        """Copy a row of the left operand, which may be a convolution's window."""
        out, a, depth = self.out, self.node.operands[0], self.node.depth
        period: Index = window_period(a) or depth
        wide = period % 4 == 0
        with out.loop("tap", depth // period) as tap, out.loop("k", period // 4 if wide else period) as k:
            along = tap * period + (k * 4 if wide else k)
            out.put(into, [line, along], a.at([self.batch, row, along + LANE if wide else along]), wide)

    def padded(self, row: Index) -> Callable[[Index], Expr]:
        """Reads four elements of a row of the left operand, from a multiple of four. Zeros follow its end."""
        a, depth = self.node.operands[0], self.node.depth
        place = [self.batch, row]
        if not has_plain_rows(a):
            self.gather(row, copy := self.out.scratch("row", (1, depth), a.body.dtype), 0)
            a, place = copy.read(), [0]

        def four(k: Index) -> Expr:
            value = choose(less(k + LANE, depth), a.at([*place, k + LANE]), const(0, a.body.dtype))
            return self.out.snapshot(self.out.vector(value), value.dtype, True)

        return four


def has_plain_rows(a: Operand) -> bool:
    """Whether each step of K is a fixed distance from the one before."""
    if not isinstance(a.body, Load):
        return False
    k = axis_vars(a.shape)[-1]
    return all(part == k.index or k not in ix.variables(part) for part in ix.coefficients(offset_of(a.body)))
