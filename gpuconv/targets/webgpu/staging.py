"""Moves a block of an operand into workgroup memory, by way of registers."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuconv.ir import index as ix
from gpuconv.ir.expr import Expr, Load, choose, const, less
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE, offset_of, vector_number
from gpuconv.ir.nodes import Operand
from gpuconv.targets.webgpu.shader import Shader
from gpuconv.targets.webgpu.wgsl import type_name


def vector_at(element: Callable[[Index], Expr], number: Index, extent: Index, *, zero_tail: bool) -> Expr:
    """Elements 4 × number to 4 × number + 3 of a row. Those past `extent` are zero if `zero_tail`, else anything."""
    index = number * 4 + LANE
    value = element(index)
    # A whole vector that begins inside a tensor ends inside its buffer.
    if not zero_tail and isinstance(value, Load) and vector_number(offset_of(value)) is not None:
        return value
    return choose(less(index, extent), value, const(0, value.dtype))


@dataclass
class _Item:
    register: str
    row: Index
    column: Index
    mine: Expr


class Stage:
    """A block of `rows` × `columns` vectors, shared out among the threads.

    Fetching and storing are apart, so that the next block can be on its way while this one is used.
    """

    def __init__(
        self, shader: Shader, name: str, thread: Index, rows: int, columns: int, operand: Operand, rows_first: bool
    ) -> None:
        """With `rows_first`, neighbouring threads take neighbouring rows, for an operand that lies that way."""
        self.shader = shader
        self.packed = bool(operand.inputs) and shader.only_moves_halves(operand.body)
        self.items = []
        total = rows * columns
        for start in range(0, total, shader.threads):
            item = shader.bounded("item", thread + start, total)
            row, column = (item % rows, item // rows) if rows_first else (item // columns, item % columns)
            register = shader.code.fresh(name)
            shader.code.line(f"var {register}: {'vec2<u32>' if self.packed else type_name(operand.body.dtype, True)};")
            self.items.append(_Item(register, row, column, less(thread + start, total)))

    def fetch(self, vector: Callable[[int, Index, Index], Expr]) -> None:
        """`vector` takes the item's number within the thread, its row and its column."""
        for number, item in enumerate(self.items):
            value = vector(number, item.row, item.column)
            self.shader.assign(item.register, self.shader.packed(value) if self.packed else self.shader.vector(value))

    def _fetched(self, item: _Item) -> str:
        return self.shader.let(f"widen({item.register})") if self.packed else item.register

    def store(self, array: str, start: Index, stride: int) -> None:
        for item in self.items:
            with self.shader.when(item.mine):
                place = self.shader.index(ix.rejoin(start + item.row * stride + item.column))
                self.shader.code.line(f"{array}[{place}] = {self._fetched(item)};")

    def store_transposed(self, array: str, stride: int) -> None:
        """Into an array of scalars, with the block's columns as lines."""
        for item in self.items:
            with self.shader.when(item.mine):
                vector = self._fetched(item)
                for number, lane in enumerate("xyzw"):
                    place = self.shader.index((item.column * 4 + number) * stride + item.row)
                    self.shader.code.line(f"{array}[{place}] = {vector}.{lane};")
