"""The loops of a kernel. Its work is a number of items, and a call does those from `first` up to `last`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

import numpy as np

from gpuconv.codegen.stores import store_result
from gpuconv.codegen.sums import serial_sums, window_period
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL
from gpuconv.ir.expr import Choose, Expr, Load, all_of, const, less, replace, walk
from gpuconv.ir.index import Index, Var
from gpuconv.ir.lanes import LANE, offset_of
from gpuconv.ir.nodes import Input, Map, MatMul, Operand, Reduce
from gpuconv.ir.shape import axis_vars, flatten, unflatten
from gpuconv.layout.matrices import PANEL
from gpuconv.schedule.kernel import Kernel
from gpuconv.targets.wasm.wat import Module, Wat

_MAX_WINDOW = 49
_MANY_ROWS = 16
_ROWS = 5  # with two vectors a row, that is ten of x86's sixteen registers
_BLOCK_BYTES = 96 << 10  # of the left operand, which should stay in the second-level cache
_ENOUGH_ITEMS = 32


class Loops(Wat):
    def __init__(self, kernel: Kernel, module: Module, typical: Callable[[Index], int]) -> None:
        super().__init__(module)
        self.kernel, self.typical = kernel, typical
        self.count: Index = 1
        self.workspace = 0  # bytes that each thread needs
        self.pointers[kernel.output] = self.pointer("out0")
        anchor = kernel.anchor
        if isinstance(anchor, MatMul):
            self._product(anchor)
        elif isinstance(anchor, Map) or (isinstance(anchor, Reduce) and _is_window(anchor)):
            self._elementwise()
        else:
            assert isinstance(anchor, Reduce)
            self._reduction(anchor)
        self.inputs = [node for node in self.pointers if node in kernel.inputs and node is not kernel.output]
        self.source = self.function(
            ["first0", "last0", "work0", *(self.pointers[node].text for node in [*self.inputs, kernel.output])]
        )

    @contextmanager
    def _items(self, shape: Sequence[Index]) -> Iterator[list[Index]]:
        self.count = ix.product(shape)
        with self.counted("each0", "last0", "first0"):
            item = self.variable("item", self.count, "each0")
            yield list(unflatten(item, shape))

    def _store(self, position: Sequence[Index], result: Expr) -> None:
        store_result(self, self.kernel, position, result, partial(self.write, self.kernel.output))

    def _element(self, position: Sequence[Index]) -> Expr:
        anchor = self.kernel.anchor
        if not isinstance(anchor, Reduce):
            return anchor.operands[0].at(position)
        taps = [anchor.operands[0].at([*position, *tap]) for tap in np.ndindex(*map(ix.high, anchor.extents))]
        return reduce(lambda total, tap: Expr.apply(anchor.op, total, tap), taps)

    def _elementwise(self) -> None:
        shape = self.kernel.anchor.shape
        *rows, length = shape or (1,)
        if self.typical(ix.product(rows)) < _MANY_ROWS and self.typical(length) > 1024 and length % 4 == 0:
            with self._items([*rows, length // 4]) as place:
                position = [*place[:-1], place[-1] * 4 + LANE]
                self._store(position, self._element(position))
            return
        with self._items(rows) as place:
            # Most windows touch no padding. One test for the row spares them a branch for every tap.
            probe = Var("probe", length)
            choices = (
                part.args[0]
                for part in walk(self._element([*place, probe.index][: len(shape)]))
                if isinstance(part, Choose)
            )
            settled = list(dict.fromkeys(c for c in choices if probe not in c.variables and not c.loads))
            if not settled or not isinstance(self.kernel.anchor, Reduce):
                self._row(place, length, [])
                return
            with self.when(all_of(settled)):
                self._row(place, length, settled)
                self.code.divide(") (else")
                self._row(place, length, [])

    def _row(self, place: list[Index], length: Index, known: list[Expr]) -> None:
        """Whole vectors, then what is left over."""
        rank = len(self.kernel.anchor.shape)

        def compute(position: list[Index]) -> Expr:
            return replace(self._element(position[:rank]), dict.fromkeys(known, const(True, BOOL)))

        if ix.high(length) >= 4:
            with self.loop("column", length // 4) as column:
                store_result(
                    self,
                    self.kernel,
                    position := [*place, column * 4 + LANE],
                    compute(position),
                    partial(self.write, self.kernel.output),
                    whole=True,
                )
        if length % 4 != 0:
            with self.loop("rest", length % 4) as rest:
                position = [*place, self.variable("column", length, self.index(length // 4 * 4 + rest))]
                self._store(position[:rank], compute(position))

    def _reduction(self, node: Reduce) -> None:
        *rows, length = node.shape or (1,)
        width = next((n for n in (16, 8, 4) if length % n == 0), 1)
        probe = [*(Var(f"probe{axis}", extent).index for axis, extent in enumerate(node.operands[0].shape))]
        innermost = [load.indices[-1] for load in node.operands[0].at(probe).loads if load.indices]
        if any(not ix.variables(index).isdisjoint(ix.variables(probe[-1])) for index in innermost):
            width = min(width, 4)  # each row is read along its length, into a vector of its own
        with self._items([*rows, length // width]) as place:
            lasts = [place[-1] * width + start + LANE for start in range(0, width, 4)] if width > 1 else place[-1:]
            positions = [[*place[:-1], last][: len(node.shape)] for last in lasts]
            for position, total in zip(positions, serial_sums(self, node, positions)):
                self._store(position, total)

    def _product(self, node: MatMul) -> None:
        """An item is a block of rows times a few panels. The block stays in cache while each panel passes over it."""
        a, _ = node.operands
        count, m, n = node.shape
        tall = min(ix.high(m), _ROWS)
        tall = next((rows for rows in (tall, 4) if isinstance(m, int) and m % rows == 0), tall)
        strips = max(min(_BLOCK_BYTES // (4 * ix.high(node.depth) * tall), -(-self.typical(m) // (4 * tall)), 16), 1)
        height, panels = strips * tall, ix.ceil_div(n, PANEL)
        blocks = ix.ceil_div(m, height)
        gathered = not _has_plain_rows(a)
        shares = min(
            -(-_ENOUGH_ITEMS // self.typical(count * blocks)), max(self.typical(panels) // (8 if gathered else 2), 1)
        )
        each = ix.ceil_div(panels, shares)

        with self._items([count, blocks, shares]) as (batch, block, share):
            top = block * height
            left = self._gather(node, batch, top, height) if gathered else None
            with (
                self.loop("panel", each) as step,
                self.below("panel", share * each + step, panels) as panel,
                self.loop("strip", strips) as strip,
                self.when(less(top + strip * tall, m)),
            ):
                offsets = [strip * tall + row for row in range(tall)]
                rows = [] if left else [self.bounded("row", top + offset, m) for offset in offsets]

                def element(row: int, k: Index) -> Expr:
                    return left.at([offsets[row], k]) if left else a.at([batch, rows[row], k])

                self._tile(node, element, [batch, panel], [top + offset for offset in offsets])

    def _gather(self, node: MatMul, batch: Index, top: Index, height: int) -> Input:
        """Copy a block of windows into the thread's workspace, so that the inner loop reads plain rows."""
        a, depth = node.operands[0], node.depth
        block = Input(name="block", dims=(height, depth), element=node.dtype)
        self.pointers[block] = self.pointer("work0")
        self.workspace = 4 * height * ix.high(depth)
        period: Index = window_period(a) or depth
        with self.loop("line", height) as line:
            row = self.bounded("row", top + line, node.shape[1])
            taps = depth // period
            with self.loop("tap", taps) as tap:
                wide = period % 4 == 0
                with self.loop("k", period // 4 if wide else period) as k:
                    along = tap * period + (k * 4 if wide else k)
                    value = a.at([batch, row, along + LANE if wide else along])
                    self.write(block, flatten([line, along], block.shape), self.value_as(value, wide), wide)
        return block

    def _tile(self, node: MatMul, left: Callable[[int, Index], Expr], where: list[Index], rows: list[Index]) -> None:
        batch, panel = where
        vectors = range(min(PANEL // 4, -(-ix.high(node.shape[2]) // 4)))
        totals = [[self.accumulator(const(0, node.dtype), True) for _ in vectors] for _ in rows]
        word = window_period(node.operands[1].transpose([0, 2, 1])) or 1  # the steps of K in a word of codes
        unroll = next(n for n in (word if 4 < word <= 16 else 4, 4, 3, 2, 1) if node.depth % n == 0)
        with self.loop("k", node.depth // unroll) as step:
            for k in (step * unroll + offset for offset in range(unroll)):
                right = [node.operands[1].at([batch, k, panel * PANEL + 4 * vector + LANE]) for vector in vectors]
                right = [self.snapshot(self.vector(value), node.dtype, True) for value in right]
                for number, sums in enumerate(totals):
                    for total, value in zip(sums, right):
                        self.update(total, "add", [left(number, k) * value])
        for index, sums in zip(rows, totals):
            with self.below("row", index, node.shape[1]) as row:
                for vector, total in zip(vectors, sums):
                    with self.below("column", panel * (PANEL // 4) + vector, ix.ceil_div(node.shape[2], 4)) as column:
                        self._store([batch, row, column * 4 + LANE], self.settled(total))


def _has_plain_rows(a: Operand) -> bool:
    """Whether each step of K is a fixed distance from the one before."""
    if not isinstance(a.body, Load):
        return False
    k = axis_vars(a.shape)[-1]
    return all(part == k.index or k not in ix.variables(part) for part in ix.coefficients(offset_of(a.body)))


def _is_window(node: Reduce) -> bool:
    window = ix.product(node.extents)
    return isinstance(window, int) and window <= (_MAX_WINDOW if node.count > 1 else 4)
