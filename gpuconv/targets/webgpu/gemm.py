"""The matrix product, which is also the convolution: register-tiled, four columns to a vector.

Rows and columns past the edge repeat the last one and are never stored, so the inner loop has no tests
for them. Only a ragged end of K is filled with zeros.
"""

from collections.abc import Sequence
from contextlib import nullcontext

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import is_float
from gpuconv.ir.expr import Expr, Op, choose, const, less
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE
from gpuconv.ir.nodes import MatMul, Operand
from gpuconv.ir.shape import axis_vars, unflatten
from gpuconv.layout.axis_order import innermost_axis
from gpuconv.schedule.tiling.tiles import GemmTile
from gpuconv.targets.webgpu.shader import Shader
from gpuconv.targets.webgpu.staging import Stage, packed_run, seat, vector_at
from gpuconv.targets.webgpu.wgsl import type_name

_HALVES = "vec4<f16>"


def write_gemm(shader: Shader, tile: GemmTile) -> None:
    gemm = _Gemm(shader, tile)
    if tile.staged:
        gemm.staged_loop()
    else:
        gemm.direct_loop()
    if tile.slices > 1:
        gemm.store_slices()
    else:
        gemm.store()


def _without_scale(b: Operand) -> tuple[Operand, Operand | None]:
    """Packed weights, and apart from them a scale that holds for all of K, which need only multiply the sums."""
    body = b.body
    if packed_run(b) > 1 and isinstance(body, Op) and body.name == "mul" and not body.args[1].lookups:
        codes, scale = (Operand(b.shape, part) for part in body.args)
        if axis_vars(b.shape)[1] not in scale.body.variables:
            return codes, scale
    return b, None


class _Gemm:
    def __init__(self, shader: Shader, tile: GemmTile) -> None:
        node = shader.kernel.anchor
        assert isinstance(node, MatMul)
        self.shader, self.tile, self.dtype = shader, tile, node.dtype
        self.a, self.b = node.operands
        self.b, self.scale = (self.b, None) if tile.half else _without_scale(self.b)
        count, self.m, self.n = node.shape
        self.k = node.depth
        self.n_vectors = ix.ceil_div(self.n, 4)
        self.steps = ix.ceil_div(self.k, tile.depth)
        self._declare_memory()

        tiles = (count, ix.ceil_div(self.m, tile.height), ix.ceil_div(self.n, tile.width))
        group, self.thread = shader.launch(ix.product(tiles), tile.threads)
        names = "batch", "tile_row", "tile_column"
        self.batch, top, left = (
            shader.variable(n, e, shader.index(i)) for n, e, i in zip(names, tiles, unflatten(group, tiles))
        )
        self.top, self.left = top * tile.height, left * (tile.width // 4)
        self.slice, member = ix.divide(self.thread, tile.down * tile.across)
        self.y, self.x = seat(shader, member, tile.down, tile.across) if tile.staged else ix.divide(member, tile.across)
        self.sums = [[f"sum{row}_{column}" for column in range(tile.columns // 4)] for row in range(tile.rows)]
        for row in self.sums:
            shader.code.line(" ".join(f"var {name} = {type_name(self.dtype, True)}();" for name in row))

    def _declare_memory(self) -> None:
        """`left` and `right` hold the operands' blocks. At the end, slices add up their sums in `right`."""
        shader, tile = self.shader, self.tile
        most = shader.limits.max_workgroup_bytes
        room = (most if tile.room == GemmTile.room else min(tile.room, most)) - tile.least_workgroup_bytes
        vector = (_HALVES, 8) if tile.half else (type_name(self.dtype, True), 16)
        # Padding, where there is room for it, spreads neighbouring lines of the left block over the banks.
        if tile.k_major:
            shader.workgroup_array(
                "left", self.dtype, False, tile.depth, tile.height // 4 + (room >= 16 * tile.depth), 4
            )
        elif tile.staged:
            spare = room >= 16 * tile.height and tile.depth > 8
            shader.workgroup_memory("left", *vector, tile.rows, tile.down, tile.depth // 4 + spare)
        lines = tile.depth // tile.slices if tile.staged else 0
        if tile.slices > 1:
            room = min(most - shader.shared_bytes, tile.room - shader.shared_bytes * (tile.room < GemmTile.room))
            fitting = max(room // (4 * tile.width * tile.slices), lines, tile.down)
            self.rows_at_once = min(fitting // tile.down, tile.rows)
            lines = max(lines, self.rows_at_once * tile.down)
        shape = tile.slices, lines, tile.columns // 4, tile.across
        if tile.by_words:  # threads may not write the lanes of one vector
            shader.workgroup_array("right", self.dtype, False, *shape, 4)
        elif lines:
            shader.workgroup_memory("right", *vector, *shape)

    def _left(self, row: Index, k: Index) -> str:
        """`k` counts scalars in a K-major block, and vectors in any other."""
        tile = self.tile
        return self.shader.element(
            "left", *((k, *ix.divide(row, 4)) if tile.k_major else (*ix.divide(row, tile.down), k))
        )

    def _right(self, part: Index, line: Index, column: Index) -> str:
        return self.shader.element("right", part, line, *ix.divide(column, self.tile.across))

    def _read_right(self, part: Index, line: Index, column: Index) -> str:
        place = self._right(part, line, column)
        return f"vec4({', '.join(f'{place}[{lane}]' for lane in range(4))})" if self.tile.by_words else place

    def _row_of(self, y: Index, row: Index) -> Index:
        if self.tile.k_major:  # four neighbouring rows, which the driver then reads as one vector
            return (y + row // 4 * self.tile.down) * 4 + row % 4
        return y + row * self.tile.down

    def _row(self, offset: Index) -> Index:
        return self.shader.bounded("row", self.top + offset, self.m)

    def _column(self, offset: Index) -> Index:
        return self.shader.bounded("column", self.left + offset, self.n_vectors)

    def _a(self, row: Index, k_vector: Index) -> Expr:
        return vector_at(lambda k: self.a.at([self.batch, row, k]), k_vector, self.k, zero_tail=True)

    def _b(self, k: Index, column: Index) -> Expr:
        value = vector_at(lambda n: self.b.at([self.batch, k, n]), column, self.n, zero_tail=False)
        return choose(less(k, self.k), value, const(0, self.dtype))

    def _multiply(self, a: Sequence[str], b: Sequence[str]) -> None:
        form = "{sum} = fma(vec4({a}), {b}, {sum});" if is_float(self.dtype) else "{sum} += {a} * {b};"
        for left, sums in zip(a, self.sums):
            self.shader.code.line(
                " ".join(
                    form.format(sum=f"half_{name}" if self.tile.half else name, a=left, b=right)
                    for name, right in zip(sums, b)
                )
            )

    def direct_loop(self) -> None:
        """Each thread reads its own operands. With little reuse to be had, that beats waiting at barriers."""
        shader, tile = self.shader, self.tile
        rows = [self._row(self.y + row * tile.down) for row in range(tile.rows)]
        columns = [self._column(self.x + column * tile.across) for column in range(tile.columns // 4)]
        each = tile.depth // 4 // tile.slices
        with shader.loop("step", self.steps) as step:
            ks = [(step * tile.slices + self.slice) * each + part for part in range(each)]
            a = [[shader.let(shader.vector(self._a(row, k))) for row in rows] for k in ks]
            b = [[[shader.let(shader.vector(self._b(4 * k + n, c))) for c in columns] for n in range(4)] for k in ks]
            for left, right in zip(a, b):
                for lane, vectors in zip("xyzw", right):
                    self._multiply([f"{name}.{lane}" for name in left], vectors)

    def staged_loop(self) -> None:
        """Blocks of both operands pass through workgroup memory, and the next pair is fetched meanwhile."""
        shader, tile = self.shader, self.tile
        k_vectors = tile.depth // 4
        a = Stage(
            shader,
            "next_a",
            self.thread,
            (self.steps, tile.height, k_vectors),
            lambda step, row, column: self._a(self._row(row), step * k_vectors + column),
            rows_first=innermost_axis(self.a) == 1,
        )
        b = self._right_stage()

        def fetch(step: Index) -> None:
            a.fetch(step)
            b.fetch(step)

        fetch(0)
        with shader.loop("step", self.steps) as step:
            form = f"{_HALVES}({{}})" if tile.half else "{}"
            a.store_scalars(step, self._left) if tile.k_major else a.store(step, self._left, form)
            b.store(step, self._staged_right, form)
            shader.barrier()
            if self.steps != 1 and tile.k_major:  # one fetch too many is cheaper here than a branch
                fetch(shader.bounded("next", step + 1, self.steps))
            elif self.steps != 1:
                with shader.below("next", step + 1, self.steps) as following:
                    fetch(following)
            for row in self.sums * tile.half:
                shader.enable("f16")
                shader.code.line(" ".join(f"var half_{name} = {_HALVES}();" for name in row))
            for part in range(k_vectors // tile.slices):
                with shader.code.block("{"):
                    self._multiply_staged(part)
            for row in self.sums * tile.half:
                shader.code.line(" ".join(f"{name} += vec4<f32>(half_{name});" for name in row))
            shader.barrier()

    def _right_stage(self) -> Stage:
        tile = self.tile

        def value(step: Index, row: Index, column: Index) -> Expr:
            k = step * tile.depth + row
            if not tile.by_words:
                return self._b(k, self._column(column))
            n = self.shader.bounded("column", 4 * self.left + column, self.n)
            return choose(less(k, self.k), self.b.at([self.batch, k, n]), const(0, self.dtype))

        return Stage(
            self.shader,
            "next_b",
            self.thread,
            (self.steps, tile.depth, tile.width if tile.by_words else tile.width // 4),
            value,
            rows_first=innermost_axis(self.b) == 1 and not tile.by_words,
            run=packed_run(self.b),
            scalars=tile.by_words,
        )

    def _staged_right(self, k: Index, column: Index) -> str:
        line = ix.divide(k, self.tile.depth // self.tile.slices)
        if self.tile.by_words:
            return self.shader.element(self._right(*line, column // 4), column % 4)
        return self._right(*line, column)

    def _multiply_staged(self, part: int) -> None:
        """Four steps of K, from this slice's share of the blocks."""
        let, tile = self.shader.let, self.tile
        k_vector = self.slice * (tile.depth // 4 // tile.slices) + part
        rows = [self._row_of(self.y, row) for row in range(tile.rows)]
        columns = [self.x + column * tile.across for column in range(tile.columns // 4)]
        vectors = [] if tile.k_major else [let(self._left(row, k_vector)) for row in rows]
        for step, lane in enumerate("xyzw"):
            with self.shader.code.block("{"):
                k = 4 * k_vector + step
                left = [f"{name}.{lane}" for name in vectors] or [let(self._left(row, k)) for row in rows]
                self._multiply(left, [let(self._read_right(self.slice, 4 * part + step, column)) for column in columns])

    def _store(self, row: Index, column: Index, text: str) -> None:
        shader = self.shader
        with (
            shader.below("row", self.top + row, self.m) as m,
            shader.below("column", self.left + column, self.n_vectors) as n,
        ):
            total = shader.snapshot(text, self.dtype, True)
            if scale := self.scale:
                total *= vector_at(lambda i: scale.at([self.batch, 0, i]), n, self.n, zero_tail=False)
            shader.store([self.batch, m, n * 4 + LANE], total)

    def store(self) -> None:
        ragged = self.m % self.tile.height != 0  # then each row has a test of its own, whose name a block can reuse
        for row, sums in enumerate(self.sums):
            with self.shader.code.block("{") if ragged else nullcontext():
                for column, name in enumerate(sums):
                    self._store(self._row_of(self.y, row), self.x + column * self.tile.across, name)

    def store_slices(self) -> None:
        """Add the slices' sums through workgroup memory, a few rows at a time. All threads share the epilogue."""
        shader, tile = self.shader, self.tile
        width = tile.width // 4
        for first in range(0, tile.rows, self.rows_at_once):
            rows = self.sums[first : first + self.rows_at_once]
            size = len(rows) * tile.down * width
            if first:
                shader.barrier()
            for row, sums in enumerate(rows):
                for column, name in enumerate(sums):
                    place = self._right(self.slice, row * tile.down + self.y, self.x + column * tile.across)
                    value = f"array({name}.x, {name}.y, {name}.z, {name}.w)" if tile.by_words else name
                    shader.code.line(f"{place} = {value};")
            shader.barrier()
            for start in range(0, size, tile.threads):
                with shader.below("item", self.thread + start, size) as item:
                    row_number, y, x = unflatten(item, (len(rows), tile.down, width))
                    total = " + ".join(self._read_right(part, item // width, x) for part in range(tile.slices))
                    self._store(self._row_of(y, first + row_number), x, total)
