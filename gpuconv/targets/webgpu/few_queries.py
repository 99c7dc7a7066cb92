"""Attention for a few queries. A thread scores one key of a block, for all the queries of a group of heads."""

from collections.abc import Iterator
from functools import reduce

from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.expr import Expr, Param, const, less, replace
from gpuconv.ir.few_rows import AttentionParts
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE
from gpuconv.ir.masks import HIDDEN, VISIBLE, mask_of
from gpuconv.ir.nodes import Attention, Operand
from gpuconv.ir.shape import unflatten
from gpuconv.schedule.tiling.tiles import ElementTile, KeysTile
from gpuconv.targets.webgpu.attention import LOWEST
from gpuconv.targets.webgpu.shader import Shader
from gpuconv.targets.webgpu.staging import vector_at

_FAN_IN = 8
_LANES = "xyzw"


def write_few_queries(shader: Shader, tile: KeysTile) -> None:
    _FewQueries(shader, tile).write()


class _FewQueries:
    """Scores and weights are held four rows to a vector, called a quad. Part p has the blocks p, p + parts, ..."""

    def __init__(self, shader: Shader, tile: KeysTile) -> None:
        node = shader.kernel.anchor
        assert isinstance(node, Attention)
        self.shader, self.tile, self.line = shader, tile, shader.code.line
        self.q, self.k, self.score, self.v = node.operands
        *heads, self.queries, self.keys = self.score.shape
        self.is_part, self.parts = (True, node.parts) if isinstance(node, AttentionParts) else (False, 1)
        self.depth, self.width = (-(-ix.high(x.shape[-1]) // 4) for x in (self.q, self.v))  # in vectors
        self.quads, self.across = -(-tile.rows // 4), tile.across(4 * self.width)
        self.slices = tile.threads // self.across

        groups = [extent // (tile.heads if axis == tile.axis else 1) for axis, extent in enumerate(heads)]
        groups += [ix.ceil_div(self.queries, tile.queries), self.parts]
        group, self.thread = shader.launch(ix.product(groups), tile.threads)
        *self.group, self.block, self.part = (
            shader.variable("at", e, shader.index(i)) for e, i in zip(groups, unflatten(group, groups))
        )
        self.slice, self.x = ix.divide(self.thread, self.across)
        self.columns = [self.x + start for start in range(0, self.width, self.across)]
        # The queries, and at the end the slices' sums.
        shader.workgroup_array("rows", FLOAT32, True, tile.rows, max(self.depth, tile.threads * (self.slices > 1)))
        shader.workgroup_array("weights", FLOAT32, True, self.quads, tile.threads)
        shader.workgroup_array("peaks", FLOAT32, True, self.quads, tile.threads // _FAN_IN)

    def _place(self, row: Index) -> list[Index]:
        """The head and the query of a row. The query may lie past the last."""
        tile, (member, query) = self.tile, ix.divide(row, self.tile.queries)
        head = [i * tile.heads + member if axis == tile.axis else i for axis, i in enumerate(self.group)]
        return [*head, self.block * tile.queries + query]

    def _valid_place(self, row: Index) -> list[Index]:
        *head, query = self._place(row)
        return [*head, ix.minimum(query, self.queries - 1)]

    def _vector(self, operand: Operand, place: list[Index], number: Index, *, zero_tail: bool) -> str:
        value = vector_at(lambda n: operand.at([*place, n]), number, operand.shape[-1], zero_tail=zero_tail)
        return self.shader.vector(value)

    def _partly_unrolled(self, stem: str, count: int) -> Iterator[list[Index]]:
        most = 4 if self.shader.module.rolled else 8
        each = max(n for n in range(1, most + 1) if count % n == 0)
        with self.shader.loop(stem, count // each) as outer:
            yield [outer * each + inner for inner in range(each)]

    def _quads(self, rows: list[str], spare: str) -> list[str]:
        rows = rows + [spare] * (-len(rows) % 4)
        return [f"vec4({', '.join(rows[start : start + 4])})" for start in range(0, len(rows), 4)]

    def write(self) -> None:
        shader, tile = self.shader, self.tile
        with (
            shader.loop("load", -(-tile.rows * self.depth // tile.threads)) as turn,
            shader.below("item", turn * tile.threads + self.thread, tile.rows * self.depth) as item,
        ):
            row, number = ix.divide(item, self.depth)
            vector = self._vector(self.q, self._valid_place(row), number, zero_tail=True)
            self.line(f"{shader.element('rows', row, number)} = {vector};")
        for n in range(self.quads):
            self.line(f"var most{n} = vec4({shader.value(LOWEST)}); var total_{n} = vec4<f32>();")
        for r in range(tile.rows):
            self.line(" ".join(f"var sum{r}_{c} = vec4<f32>();" for c in range(len(self.columns))))
        mask = mask_of(self.score.body)
        masks = Operand(self.score.shape, mask) if mask else None
        limits = [self._hidden_below(masks, row) for row in range(tile.rows)] if masks else []
        shader.barrier()

        blocks = ix.ceil_div(self.keys, tile.threads)
        with shader.loop("step", ix.ceil_div(blocks, self.parts)) as step:
            first = (step * self.parts + self.part) * tile.threads
            key = shader.bounded("key", first + self.thread, self.keys)
            seen = [less(first + self.thread, self.keys)] * tile.rows
            if masks:
                seen = [
                    s & ~(masks.at([*self._valid_place(r), key]) < limit)
                    for r, (s, limit) in enumerate(zip(seen, limits))
                ]
            self._score(key, seen)
            self._weigh(seen)
            self._accumulate(first)
            shader.barrier()
        self._store()

    def _hidden_below(self, masks: Operand, row: int) -> Expr:
        """A row whose keys are all hidden by a finite mask still weighs them, so one must be known to be visible."""
        first, last = (masks.at([*self._valid_place(row), key]) > VISIBLE for key in (0, ix.maximum(self.keys - 1, 0)))
        limit = ops.where(first | last, const(HIDDEN, FLOAT32), LOWEST)
        return self.shader.snapshot(self.shader.value(limit), FLOAT32, False)

    def _score(self, key: Index, seen: list[Expr]) -> None:
        shader, rows = self.shader, range(self.tile.rows)
        head = self._place(0)[:-1]
        self.line(" ".join(f"var dot{r} = 0.0f;" for r in rows))
        with shader.when(reduce(Expr.__or__, seen)):
            for numbers in self._partly_unrolled("depth", self.depth):
                keys = [self._vector(self.k, [*head, key], number, zero_tail=True) for number in numbers]
                for number, vector in zip(numbers, keys):
                    self.line(" ".join(f"dot{r} += dot({shader.element('rows', r, number)}, {vector});" for r in rows))
        scores = []
        for r in rows:
            product = {Param(0, FLOAT32): shader.snapshot(f"dot{r}", FLOAT32, False)}
            scores.append(
                shader.value(ops.where(seen[r], replace(self.score.at([*self._valid_place(r), key]), product), LOWEST))
            )
        for n, quad in enumerate(self._quads(scores, "0.0f")):
            self.line(f"let score{n} = {quad}; {shader.element('weights', n, self.thread)} = score{n};")
        shader.barrier()

    def _weigh(self, seen: list[Expr]) -> None:
        shader, tile, count = self.shader, self.tile, self.tile.threads // _FAN_IN
        with shader.below("item", self.thread, self.quads * count) as item:
            n, first = ix.divide(item, count)
            scores = [shader.element("weights", n, first + start) for start in range(0, tile.threads, count)]
            self.line(f"{shader.element('peaks', n, first)} = {reduce('max({}, {})'.format, scores)};")
        shader.barrier()
        for n, real in enumerate(self._quads(list(map(shader.value, seen)), "false")):
            peaks = [shader.element("peaks", n, number) for number in range(count)]
            self.line(f"let before{n} = most{n}; most{n} = {reduce('max({}, {})'.format, peaks, f'most{n}')};")
            self.line(f"let shrink{n} = exp(before{n} - most{n}); total_{n} *= shrink{n};")
            self.line(
                f"{shader.element('weights', n, self.thread)} = select(vec4<f32>(), exp(score{n} - most{n}), {real});"
            )
        for r in range(tile.rows):
            self.line(" ".join(f"sum{r}_{c} *= shrink{r // 4}.{_LANES[r % 4]};" for c in range(len(self.columns))))
        shader.barrier()

    def _accumulate(self, first: Index) -> None:
        """Each slice of the threads takes a run of the block's keys, and reads no values for those of no weight."""
        shader, head = self.shader, self._place(0)[:-1]
        columns = [shader.bounded("column", column, self.width) for column in self.columns]
        for numbers in self._partly_unrolled("keys", self.across):
            offsets = [self.slice * self.across + number for number in numbers]
            weights = [[shader.element("weights", n, offset) for offset in offsets] for n in range(self.quads)]
            sums = [shader.let(" + ".join(quad)) for quad in weights]
            self.line(" ".join(f"total_{n} += {name};" for n, name in enumerate(sums)))
            with shader.conditional(f"any({' + '.join(sums)} != vec4<f32>())"):
                keys = [shader.bounded("key", first + offset, self.keys) for offset in offsets]
                values = [[self._vector(self.v, [*head, key], c, zero_tail=False) for c in columns] for key in keys]
                for number, vectors in enumerate(values):
                    quads = [shader.let(quad[number]) for quad in weights]
                    for r in range(self.tile.rows):
                        weight = f"{quads[r // 4]}.{_LANES[r % 4]}"
                        self.line(" ".join(f"sum{r}_{c} += {weight} * {value};" for c, value in enumerate(vectors)))

    def _store(self) -> None:
        shader, rows = self.shader, range(self.tile.rows)
        others = [start + self.x for start in range(0, self.tile.threads, self.across)]
        if self.slices > 1:
            self.line(" ".join(f"{shader.element('rows', r, self.thread)} = sum{r}_0;" for r in rows))
            self.line(" ".join(f"{shader.element('weights', n, self.thread)} = total_{n};" for n in range(self.quads)))
            shader.barrier()
            for n in range(self.quads):
                self.line(f"total_{n} = {' + '.join(shader.element('weights', n, other) for other in others)};")
        # The slices take turns at the rows. Few variants of the epilogue are printed, since those can be long.
        for start in range(0, self.tile.rows, self.slices):
            with shader.below("row", start + self.slice, self.tile.rows) as row:
                *head, query = self._place(row)
                most, total = (self._of_row(stem, row) for stem in ("most", "total_"))
                with shader.below("query", query, self.queries) as valid:
                    for c, column in enumerate(self.columns):
                        parts = [shader.element("rows", row, other) for other in others]
                        value = " + ".join(parts) if self.slices > 1 else f"sum{start}_{c}"
                        with shader.below("column", column, self.width) as vector:
                            self._put([*head, valid], vector, value if self.is_part else f"({value}) / {total}")
                    if self.is_part:
                        with shader.when(less(self.x, 1)):
                            self._put([*head, valid], self.width, f"vec4({most}, {total}, 0.0f, 0.0f)")

    def _of_row(self, stem: str, row: Index) -> str:
        quad = f"{stem}0" if self.quads == 1 else f"select({stem}1, {stem}0, {self.shader.value(less(row, 4))})"
        return self.shader.let(f"{quad}[{self.shader.index(row % 4)}]")

    def _put(self, place: list[Index], vector: Index, text: str) -> None:
        position = [*place, *[self.part] * self.is_part, vector * 4 + LANE]
        self.shader.store(position, self.shader.snapshot(text, FLOAT32, True))


def write_attention_sum(shader: Shader, tile: ElementTile) -> None:
    node, line = shader.kernel.anchor, shader.code.line
    [partial] = node.operands
    *rows, parts, length = partial.shape
    shape = (*rows, length // 4 - 1)
    group, thread = shader.launch(ix.ceil_div(ix.product(shape), tile.threads), tile.threads)
    with shader.below("item", group * tile.threads + thread, ix.product(shape)) as item:
        *place, vector = unflatten(item, shape)
        line(f"var most = {shader.value(LOWEST)}; var total = 0.0f; var sum = vec4<f32>();")
        with shader.loop("step", ix.ceil_div(parts, 4)) as step:
            clamped = [shader.bounded("part", step * 4 + n, parts) for n in range(4)]
            ends, values = (
                [shader.vector(partial.at([*place, p, 4 * at + LANE])) for p in clamped] for at in (shape[-1], vector)
            )
            real = ", ".join(shader.value(less(step * 4 + n, parts)) for n in range(4))
            line(f"let peaks = vec4({', '.join(f'{end}.x' for end in ends)}); let before = most;")
            line(
                "most = max(most, max(max(peaks.x, peaks.y), max(peaks.z, peaks.w))); let shrink = exp(before - most);"
            )
            line(f"let shares = select(vec4<f32>(), exp(peaks - most), vec4({real}));")
            line(f"total = total * shrink + dot(shares, vec4({', '.join(f'{end}.y' for end in ends)}));")
            line(f"sum = sum * shrink + {' + '.join(f'shares.{n} * {value}' for n, value in zip(_LANES, values))};")
        shader.store([*place, vector * 4 + LANE], shader.snapshot("sum / total", FLOAT32, True))
