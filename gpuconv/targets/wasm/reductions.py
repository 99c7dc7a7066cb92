"""Sums, products and extremes along axes. Lanes run as the data lies: across the results, or along the sum."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from gpuconv.codegen.sums import serial_sums
from gpuconv.ir import index as ix
from gpuconv.ir.expr import Choose, Expr, Negative, substituted
from gpuconv.ir.index import Index, Var
from gpuconv.ir.lanes import LANE, LANE_VAR, Local, is_vector, offset_of
from gpuconv.ir.nodes import Operand, Reduce, neutral
from gpuconv.ir.shape import axis_vars, max_elements
from gpuconv.targets.wasm.loops import Loops

_SHORT = 9  # a sum of no more is unrolled whole
_UNROLLED = 16  # operations in a trip of a longer one


def write_reduction(out: Loops, node: Reduce) -> None:
    _Reduction(out, node).write()


class _Reduction:
    def __init__(self, out: Loops, node: Reduce) -> None:
        self.out, self.node, self.rank = out, node, len(node.shape)
        self.operand, self.end = _without_padding(node)
        self.axes = axis_vars(self.operand.shape)
        self.length = node.shape[-1] if node.shape else 1
        # Results that share a loop must share its end.
        self.together = bool(node.shape) and self.axes[self.rank - 1] not in ix.variables(self.end)

    def write(self) -> None:
        is_long = ix.high(self.node.extents[-1]) > _SHORT
        fills_vectors = self.together and self.length % 4 == 0
        if is_long and fills_vectors and self._lies_along(self.rank - 1):
            self._across()
        elif is_long and self._lies_along(-1):
            self._along()
        else:
            self._gathered()

    def _lies_along(self, axis: int) -> bool:
        """Whether four neighbours on that axis take one load of each tensor."""
        position = [var.index for var in self.axes]
        position[axis] = Var("probe", ix.ceil_div(self.operand.shape[axis], 4)).index * 4 + LANE
        loads = filter(is_vector, self.operand.at(position).loads)
        return all(LANE_VAR not in ix.variables(offset_of(load) - LANE) for load in loads)

    def _place(self, stack: ExitStack, width: int) -> list[Index]:
        """Items go through the largest tensor in the order in which it lies, as through a cache by its keys."""
        shape = [*self.node.shape[:-1], ix.ceil_div(self.length, width)]
        largest = max(self.operand.body.loads, key=lambda load: max_elements(load.node.shape), default=None)

        def span(axis: int) -> int:
            if not largest or largest.lookups or axis >= self.rank:
                return 0
            along = substituted(offset_of(largest), {var: 0 for var in self.axes if var != self.axes[axis]})
            return ix.high(along) - ix.low(along)

        order = sorted(range(len(shape)), key=span, reverse=True)
        place = stack.enter_context(self.out.items([shape[axis] for axis in order]))
        return [place[order.index(axis)] for axis in range(len(shape))]

    def _count(self, position: Sequence[Index]) -> Index:
        """The steps of the innermost sum."""
        return substituted(self.end, dict(zip(self.axes, position)))

    def _add(self, totals: Sequence[Local], count: Index, terms: Callable[[Index], list[Expr]]) -> None:
        most = _UNROLLED // (len(totals) * max(self.operand.body.operations, 1))
        unroll = next((n for n in (4, 2) if n <= most and count % n == 0), 1)
        with self.out.hoisting_loop("k", count // unroll, lambda step: terms(step * unroll)) as step:
            for k in range(unroll):
                for total, term in zip(totals, terms(step * unroll + k)):
                    self.out.update(total, self.node.op, [term])

    def _across(self) -> None:
        out, node = self.out, self.node
        width = next(n for n in (32, 16, 8, 4) if self.length % n == 0)
        with ExitStack() as stack:
            *row, last = self._place(stack, width)
            positions = [[*row, last * width + start + LANE] for start in range(0, width, 4)]
            totals = [out.accumulator(neutral(node.op, node.dtype), True) for _ in positions]
            with ExitStack() as nest:
                outer = [nest.enter_context(out.loop("k", extent)) for extent in node.extents[:-1]]
                self._add(totals, self._count(row), lambda k: [self.operand.at([*p, *outer, k]) for p in positions])
            for position, total in zip(positions, totals):
                out.store(position, out.settled(total))

    def _along(self) -> None:
        """Each result has a vector of partial sums, and a scalar for what is left over."""
        out, node, start = self.out, self.node, neutral(self.node.op, self.node.dtype)
        width = 4 if self.together and ix.high(self.length) >= 4 else 1
        with ExitStack() as stack:
            *row, last = self._place(stack, width)
            lasts = [out.bounded("result", last * width + n, self.length) for n in range(width)]
            positions = [[*row, each][: self.rank] for each in lasts]
            count = self._count(positions[0])
            vectors = [out.accumulator(start, True) for _ in positions]
            rests = [out.accumulator(start, False) for _ in positions if count % 4 != 0]
            with ExitStack() as nest:
                outer = [nest.enter_context(out.loop("k", extent)) for extent in node.extents[:-1]]

                def terms(k: Index) -> list[Expr]:
                    return [self.operand.at([*position, *outer, k]) for position in positions]

                self._add(vectors, count // 4, lambda k: terms(4 * k + LANE))
                if rests:
                    self._add(rests, count % 4, lambda k: terms(count // 4 * 4 + k))
            if width == 1:
                result = out.across(node.op, vectors[0])
                out.store(positions[0], Expr.apply(node.op, result, out.settled(rests[0])) if rests else result)
                return
            result = out.across_each(node.op, vectors)
            if rests:
                left = out.snapshot(out.pack([rest.name for rest in rests], node.dtype), node.dtype, True)
                result = Expr.apply(node.op, result, left)
            out.store([*row, last * 4 + LANE], result)

    def _gathered(self) -> None:
        out, node = self.out, self.node
        width = next((n for n in (16, 8, 4) if self.length % n == 0), 1)
        if any(self.axes[-1] in ix.variables(load.indices[-1]) for load in self.operand.body.loads if load.indices):
            width = min(width, 4)  # each row is read along its length
        with out.items([*node.shape[:-1], self.length // width]) as (*row, last):
            lasts = [last * width + start + LANE for start in range(0, width, 4)] if width > 1 else [last]
            positions = [[*row, each][: self.rank] for each in lasts]
            for position, total in zip(positions, serial_sums(out, node, positions)):
                out.store(position, total)


def _without_padding(node: Reduce) -> tuple[Operand, Index]:
    """The last part of a split sum is padded. Its loop can end early instead, and then needs no test at each step."""
    operand, extent = node.operands[0], node.extents[-1]
    body, inner = operand.body, axis_vars(operand.shape)[-node.count :]
    if isinstance(body, Choose) and body.args[2] is neutral(node.op, node.dtype):
        test = body.args[0]
        if isinstance(test, Negative) and not test.loads:
            end = inner[-1].index - test.index
            if ix.variables(end).isdisjoint(inner):
                return Operand(operand.shape, body.args[1]), ix.minimum(ix.maximum(end, 0), extent)
    return operand, extent
