"""Reductions in which the threads of a workgroup share rows: one sum, or the several of softmax and layer norm."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL
from gpuconv.ir.expr import Expr, Param, choose, less, replace
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE, Local, is_vector, lane_of
from gpuconv.ir.nodes import Reduce, Rows, neutral
from gpuconv.ir.shape import unflatten
from gpuconv.schedule.tiling.tiles import ReduceTile
from gpuconv.targets.webgpu.shader import Shader

_FAN_IN = 16
LEAST_SUBGROUP, MOST_SUBGROUP = 4, 128


def write_reduce(shader: Shader, tile: ReduceTile) -> None:
    anchor = shader.kernel.anchor
    assert isinstance(anchor, Reduce)
    shape = list(anchor.shape)
    across = not tile.along and shape[-1] % 4 == 0
    if across:
        shape[-1] //= 4
    thread, row, has_row = _launch(shader, tile, ix.product(shape))
    team = Team(shader, tile, thread, ix.product(anchor.extents), tile.along and anchor.extents[-1] % 4 == 0)
    position = list(unflatten(row, shape))
    if across:
        position[-1] = position[-1] * 4 + LANE
    start = neutral(anchor.op, anchor.dtype)
    total = team.reduce(
        anchor.op, lambda i: anchor.operands[0].at([*position, *unflatten(i, anchor.extents)]), start, across
    )
    with shader.when(has_row & less(team.slice, 1)):
        shader.store(position, total)


def write_rows(shader: Shader, tile: ReduceTile) -> None:
    anchor = shader.kernel.anchor
    assert isinstance(anchor, Rows)
    *places, length = anchor.shape
    thread, row, has_row = _launch(shader, tile, ix.product(places))
    team, place = Team(shader, tile, thread, length, length % 4 == 0), unflatten(row, places)
    known: dict[Expr, Expr] = {}
    for number, (op, operand) in enumerate(zip(anchor.ops, anchor.operands)):
        dtype = operand.body.dtype
        # A NaN reaches a softmax's sum anyway, so its maximum need not keep one.
        quick = "fmax" if op == "max" and anchor.is_softmax else op
        known[Param(number, dtype)] = team.reduce(
            quick, lambda i, x=operand: replace(x.at([*place, i]), known), neutral(op, dtype), False
        )
    with team.steps() as steps:
        for index, inside in steps:
            with shader.when(has_row & inside):
                shader.store([*place, index], replace(anchor.operands[-1].at([*place, index]), known))


def _launch(shader: Shader, tile: ReduceTile, rows: Index) -> tuple[Index, Index, Expr]:
    """The thread, its row, and whether it has one. A team past the last row repeats it, to reach the barriers."""
    group, thread = shader.launch(ix.ceil_div(rows, tile.outputs), tile.threads)
    row = group * tile.outputs + (thread // tile.slices if tile.along else thread % tile.outputs)
    return thread, shader.bounded("row", row, rows), less(row, rows)


class Team:
    """The threads that share one row."""

    def __init__(self, shader: Shader, tile: ReduceTile, thread: Index, length: Index, wide: bool) -> None:
        self.shader, self.tile, self.thread, self.wide = shader, tile, thread, wide
        self.slice, self.stride = (thread % tile.slices, 1) if tile.along else (thread // tile.outputs, tile.outputs)
        self.units = length // 4 if wide else length
        self.count = ix.ceil_div(self.units, tile.slices)
        unrolled = ix.high(self.count) <= 2 * tile.unroll  # a row this short stays in registers
        self._unrolled = [self._step(step) for step in range(ix.high(self.count))] if unrolled else None
        self._arrays: set[str] = set()

    def _step(self, step: Index) -> tuple[Index, Expr]:
        unit = step * self.tile.slices + self.slice
        clamped = self.shader.bounded("unit", unit, self.units)
        return clamped * 4 + LANE if self.wide else clamped, less(unit, self.units)

    @contextmanager
    def steps(self) -> Iterator[Sequence[tuple[Index, Expr]]]:
        """This thread's positions in the row, always valid, each with whether it really is the thread's own."""
        if self._unrolled is not None:
            yield self._unrolled
        else:
            with self.shader.loop("step", ix.ceil_div(self.count, each := self.tile.unroll)) as step:
                yield [self._step(step * each + offset) for offset in range(each)]

    def reduce(self, op: str, element: Callable[..., Expr], start: Expr, across: bool) -> Expr:
        """The reduction of the whole row, in every thread. With `across`, each lane is a row of its own."""
        shader, dtype, wide = self.shader, start.dtype, self.wide or across
        total = shader.accumulator(start, wide)
        with self.steps() as steps:
            values = [(shader.snapshot(shader.value_as(element(i), wide), dtype, wide), inside) for i, inside in steps]
            shader.update(total, op, [choose(inside, value, start) for value, inside in values])
        result = shader.settled(total)
        if self.wide:
            result = reduce(lambda a, b: Expr.apply(op, a, b), [lane_of(result, lane) for lane in range(4)])
        return self._share(op, result, across)

    def _share(self, op: str, value: Expr, wide: bool) -> Expr:
        """Combine the team's values through workgroup memory, sixteen at a time, to need few barriers."""
        shader, dtype = self.shader, value.dtype
        array = f"partial_{dtype}"
        if self.tile.subgroups and dtype != BOOL:
            return self._shuffle(op, value, array)
        span = 1
        while span < self.tile.slices:
            if array in self._arrays:
                shader.barrier()
            else:
                self._arrays.add(array)
                shader.workgroup_array(array, dtype, wide, self.tile.threads)
            shader.code.line(f"{array}[{shader.index(self.thread)}] = {shader.value(value)};")
            shader.barrier()
            count = min(self.tile.slices // span, _FAN_IN)
            first = self.thread - self.slice // span % count * span * self.stride
            texts = [f"{array}[{shader.index(first + n * span * self.stride)}]" for n in range(count)]
            value = reduce(lambda a, b: Expr.apply(op, a, b), [shader.snapshot(text, dtype, wide) for text in texts])
            value = shader.snapshot(shader.value(value), dtype, wide)
            span *= count
        return value

    def _shuffle(self, op: str, value: Expr, array: str) -> Expr:
        """As `_share`: within each subgroup, and then among those that the team spans, whatever their size."""
        shader, slices, total = self.shader, self.tile.slices, self.shader.accumulator(value, False)
        shuffle(shader, [total], op, slices)
        lanes, thread = shader.subgroup_size(), shader.index(self.thread)
        with shader.conditional(f"{lanes} < {slices}u") if slices > LEAST_SUBGROUP else nullcontext():
            if slices <= LEAST_SUBGROUP:
                return shader.settled(total)
            if array in self._arrays:
                shader.barrier()
            else:
                self._arrays.add(array)
                shader.workgroup_array(array, value.dtype, False, self.tile.threads)
            shader.code.line(f"{array}[{thread}] = {total.name};")
            shader.barrier()
            first = shader.index(self.thread - self.slice)
            shader.assign(total.name, f"{array}[{first}]")
            with shader.code.block(f"for (var other = {lanes}; other < {slices}u; other += {lanes}) {{"):
                shader.update(total, op, [shader.snapshot(f"{array}[{first} + other]", value.dtype, False)])
        return shader.settled(total)


def shuffle(shader: Shader, totals: Sequence[Local], op: str, count: int, stride: int = 1) -> None:
    """Combine the values of `count` threads that lie `stride` apart, as far as they are in one subgroup."""
    for distance in (stride << shift for shift in range(count.bit_length() - 1) if stride << shift < MOST_SUBGROUP):
        lanes = shader.subgroup_size()
        with shader.conditional(f"{distance}u < {lanes}") if distance >= LEAST_SUBGROUP else nullcontext():
            for total in totals:
                other = f"subgroupShuffleXor({total.name}, {distance}u)"
                shader.update(total, op, [shader.snapshot(other, total.dtype, is_vector(total))])
