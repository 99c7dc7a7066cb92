"""Moves a block of an operand into workgroup memory, by way of registers."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL
from gpuconv.ir.expr import (
    Choose,
    Const,
    Expr,
    IndexValue,
    Load,
    Op,
    choose,
    const,
    index_value,
    less,
    replace,
    transform,
    walk,
)
from gpuconv.ir.index import Index, Var
from gpuconv.ir.lanes import LANE, Local, is_vector, offset_of, vector_number
from gpuconv.ir.nodes import Operand
from gpuconv.ir.shape import unflatten
from gpuconv.schedule.tiling.signature import stored_bits
from gpuconv.targets.webgpu.shader import Shader
from gpuconv.targets.webgpu.wgsl import type_name

_WARP, _PATCH_WIDTH = 32, 8
_MAX_AWAITED = 3  # loads for each vector: more would take too many registers


def vector_at(element: Callable[[Index], Expr], number: Index, extent: Index, *, zero_tail: bool) -> Expr:
    """Elements 4 × number to 4 × number + 3 of a row. Those past `extent` are zero if `zero_tail`, else anything."""
    index = number * 4 + LANE
    value = element(index)
    # A whole vector that begins inside a tensor ends inside its buffer.
    if not zero_tail and isinstance(value, Load) and vector_number(offset_of(value)) is not None:
        return value
    return choose(less(index, extent), value, const(0, value.dtype))


def packed_run(matrix: Operand) -> int:
    """The steps of K whose codes share a word."""
    return min(32 // bits, 8) if (bits := stored_bits(matrix)) <= 8 else 1


def seat(shader: Shader, member: Index, down: int, across: int) -> tuple[Index, Index]:
    """A thread's row and column in a team, such that the 32 which run together read workgroup memory soonest.

    They form a compact patch, numbered two rows at a time. NVIDIA's GPUs read vectors twice as fast if each thread
    wants the same one as its neighbour, or each as the next but one. In this order that holds for both operands.
    """
    wide = min(across, _PATCH_WIDTH)
    tall = min(down, _WARP // wide)
    patch_y, patch_x, pair, x, y = unflatten(member, (down // tall, across // wide, tall // 2, wide, 2))
    y, x = patch_y * tall + pair * 2 + y, patch_x * wide + x
    return shader.variable("y", down, shader.index(y)), shader.variable("x", across, shader.index(x))


@dataclass
class _Item:
    row: Index
    column: Index
    mine: Expr
    value: Expr
    registers: dict[Expr, tuple[str, Expr]]  # for each part of the value that is fetched: where to, and how


class Stage:
    """A block of `rows` × `columns` vectors for each of a loop's steps, shared out among the threads.

    Fetching and storing are apart, so that the next block can be on its way while this one is used. Arithmetic on a
    load would wait for it, so a bias, a scale or unpacking is left until the store.
    """

    def __init__(
        self,
        shader: Shader,
        name: str,
        thread: Index,
        shape: tuple[Index, int, int],
        vector: Callable[[Index, Index, Index], Expr],
        *,
        rows_first: bool = False,
        run: int = 1,
        scalars: bool = False,
    ) -> None:
        """`shape` counts the steps, rows and columns, and `vector` takes one of each.

        With `rows_first`, neighbouring threads take neighbouring rows, for an operand that lies that way. A thread
        takes up to a `run` of rows, which then share their loads, as packed weights can. With `scalars`, the
        columns are single elements, so that a thread can have a whole word of codes to itself.
        """
        steps, rows, columns = shape
        self._shader, self._step, self._items = shader, Var("staged", steps), []
        self._registers: dict[Expr, str] = {}
        self._scalars = scalars
        patched = run > 1 and not scalars and columns % _PATCH_WIDTH == 0
        run = max(
            n for n in (1, 2, 4, 8) if n == 1 or (n <= run and rows % n == 0 and rows // n * columns >= shader.threads)
        )
        total = rows // run * columns
        for start in range(0, total, shader.threads):
            item = shader.bounded("item", thread + start, total)
            if patched:  # a few columns, to spread over the banks, and then the rows, whose words lie together
                patch, first, column = unflatten(item, (columns // _PATCH_WIDTH, rows // run, _PATCH_WIDTH))
                first, column = (
                    shader.variable("part", e, shader.index(i))
                    for e, i in ((rows // run, first), (columns, patch * _PATCH_WIDTH + column))
                )
            else:
                first, column = (
                    (item % (rows // run), item // (rows // run)) if rows_first else ix.divide(item, columns)
                )
            for row in (first * run + n for n in range(run)):
                value = vector(self._step.index, row, column)
                value = transform(value, rule=_shared_shift) if run > 1 else value
                registers = {
                    part: (self._register(name, how), how) for part, how in _awaited(value, self._step).items()
                }
                self._items.append(_Item(row, column, less(thread + start, total), value, registers))

    def _register(self, name: str, how: Expr) -> str:
        if how not in self._registers:
            self._registers[how] = self._shader.code.fresh(name)
            words = "vec2<u32>" if is_vector(how) else "u32"
            kind = words if self._is_packed(how) else type_name(how.dtype, is_vector(how))
            self._shader.code.line(f"var {self._registers[how]}: {kind};")
        return self._registers[how]

    def _is_packed(self, x: Expr) -> bool:
        loaded = bool(x.loads) if is_vector(x) else self._scalars and len(x.loads) == 1
        return loaded and self._shader.only_moves_halves(x)

    def fetch(self, step: Index) -> None:
        shader = self._shader
        for how, register in self._registers.items():
            now = transform(how, {self._step: step})
            shader.assign(
                register, shader.packed(now) if self._is_packed(how) else shader.value_as(now, is_vector(how))
            )

    def _finished(self, item: _Item, step: Index) -> str:
        held = {}
        for part, (register, how) in item.registers.items():
            # A copy, since what is computed from a register is remembered, and the register changes.
            key, text = (register, step), self._widened(register, how, step) if self._is_packed(how) else register
            name = self._shader.code.recall(key) or self._shader.code.remember(key, self._shader.let(text))
            held[part] = Local(name, how.dtype, LANE if is_vector(how) else None)
        value = transform(held.get(item.value) or replace(item.value, held), {self._step: step})
        return self._shader.value_as(value, not self._scalars)

    def _widened(self, register: str, how: Expr, step: Index) -> str:
        if is_vector(how):
            return f"widen({register})"
        place = ix.substitute(offset_of(how.loads[0]), {self._step: step})
        return f"unpack2x16float({register} >> {self._shader.index(place % 2 * 16)}).x"

    def store(self, step: Index, place: Callable[[Index, Index], str], form: str = "{}") -> None:
        """`place` spells where the vector of a row and a column goes, and `form` what becomes of it first."""
        for item in self._items:
            with self._shader.when(item.mine):
                self._shader.code.line(f"{place(item.row, item.column)} = {form.format(self._finished(item, step))};")

    def store_halves(self, step: Index, place: Callable[[Index, Index], str]) -> None:
        """As `store`, in pairs of words."""
        for item in self._items:
            with self._shader.when(item.mine):
                ready = item.value in item.registers and self._is_packed(item.value)
                text = item.registers[item.value][0] if ready else self._shader.halved(self._finished(item, step))
                self._shader.code.line(f"{place(item.row, item.column)} = {text};")

    def store_scalars(self, step: Index, place: Callable[[Index, Index], str]) -> None:
        """As `store`, lane by lane, with columns that count scalars."""
        for item in self._items:
            with self._shader.when(item.mine):
                vector = self._finished(item, step)
                for number, lane in enumerate("xyzw"):
                    self._shader.code.line(f"{place(item.row, item.column * 4 + number)} = {vector}.{lane};")


def _shared_shift(x: Expr) -> Expr | None:
    """w >> (i + c) as (w >> i) >> c. The rows of a run share the first shift, and the second joins the one after it."""
    if not (isinstance(x, Op) and x.name == "shr" and isinstance(amount := x.args[1], IndexValue)):
        return None
    least = ix.low(amount.index)
    return (x.args[0] >> index_value(amount.index - least, amount.dtype)) >> least if least > 0 else None


def _awaited(value: Expr, step: Var) -> dict[Expr, Expr]:
    """The parts of a value to fetch ahead, each with its guard: the loads that change with the step, or the whole."""
    guarded = isinstance(value, Choose) and isinstance(value.args[2], Const) and not value.args[0].loads
    guard, body = value.args[:2] if guarded else (const(True, BOOL), value)
    loads = [load for load in body.loads if step in load.variables]
    plain = all(isinstance(part, Op | Load) or not part.loads for part in walk(body))
    if not plain or isinstance(body, Load) or not 0 < len(loads) <= _MAX_AWAITED or any(x.lookups for x in body.loads):
        return {value: value}
    if is_vector(guard) and not all(map(is_vector, loads)):
        return {value: value}
    return {load: choose(guard, load, const(0, load.dtype)) for load in loads}
