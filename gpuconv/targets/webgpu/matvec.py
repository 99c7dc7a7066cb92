"""Matrix × vector. Each weight is read once and used at once, so nothing passes through workgroup memory but sums."""

from collections.abc import Sequence
from functools import reduce

from gpuconv.ir import index as ix
from gpuconv.ir.expr import Expr, Op, Param, const, replace
from gpuconv.ir.few_rows import MatVec
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE, Local, lane_of
from gpuconv.ir.nodes import Operand, neutral
from gpuconv.ir.shape import unflatten
from gpuconv.schedule.tiling.tiles import ReduceTile, VectorTile
from gpuconv.targets.webgpu.reductions import Team, shuffle
from gpuconv.targets.webgpu.shader import Shader
from gpuconv.targets.webgpu.staging import vector_at

_FAN_IN = 8


def write_matvec(shader: Shader, tile: VectorTile) -> None:
    _MatVec(shader, tile).write()


class _MatVec:
    def __init__(self, shader: Shader, tile: VectorTile) -> None:
        node = shader.kernel.anchor
        assert isinstance(node, MatVec)
        self.shader, self.tile, self.node, self.dtype = shader, tile, node, node.left.body.dtype
        count, self.m, self.n = node.shape
        self.vectors = ix.ceil_div(self.n, 4)
        groups = count, ix.ceil_div(self.vectors, tile.across * tile.columns)
        group, self.thread = shader.launch(ix.product(groups), tile.threads)
        self.batch, block = (
            shader.variable("at", e, shader.index(i)) for e, i in zip(groups, unflatten(group, groups))
        )
        self.first = block * tile.across * tile.columns
        self.x, self.slice = (
            ix.divide(self.thread, tile.slices) if tile.along else ix.divide(self.thread, tile.across)[::-1]
        )
        self.rows = [shader.bounded("row", row, self.m) for row in range(ix.high(self.m))]

    def write(self) -> None:
        shader, tile, node = self.shader, self.tile, self.node
        team = (
            Team(
                shader,
                ReduceTile(1, tile.threads, True, 2, tile.subgroups),
                self.thread,
                node.depth,
                node.depth % 4 == 0,
            )
            if node.ops
            else None
        )
        known: list[dict[Expr, Expr]] = [{} for _ in self.rows]
        for row, found in zip(self.rows, known) if team else ():
            for number, (op, stage) in enumerate(zip(node.ops, node.operands)):
                assert team
                found[Param(number, stage.body.dtype)] = team.reduce(
                    op,
                    lambda k, x=stage, m=row, f=found: replace(x.at([self.batch, m, k]), f),
                    neutral(op, stage.body.dtype),
                    False,
                )
        for found in known:  # what follows from the reductions alone is computed here, and not in the loop
            for part in _of_parameters(node.left.body):
                shader.value(replace(part, found))

        columns = [
            shader.bounded("column", self.first + n * tile.across + self.x, self.vectors) for n in range(tile.columns)
        ]
        matrices = [(right, column) for column in columns for right in node.rights]
        totals = [[shader.accumulator(const(0, self.dtype), True) for _ in matrices] for _ in self.rows]
        runs = ix.ceil_div(node.depth, tile.run)
        with (
            shader.loop("step", ix.ceil_div(runs, tile.slices)) as step,
            shader.below("run", step * tile.slices + self.slice, runs) as run,
        ):
            lefts = [self._left(row, found, run) for row, found in zip(self.rows, known)]
            for number, (right, column) in enumerate(matrices):
                weights = [self._weights(right, run * tile.run + k, column) for k in range(tile.run)]
                for left, sums in zip(lefts, totals):
                    shader.update(sums[number], "add", [_dot(left, weights)])
        self._store([total for sums in totals for total in sums])

    def _left(self, row: Index, known: dict[Expr, Expr], run: Index) -> list[Expr]:
        def element(k: Index) -> Expr:
            return replace(self.node.left.at([self.batch, row, k]), known)

        each = self.tile.run // 4
        parts = (vector_at(element, run * each + n, self.node.depth, zero_tail=True) for n in range(each))
        vectors = [self.shader.snapshot(self.shader.vector(part), self.dtype, True) for part in parts]
        return [lane_of(vector, lane) for vector in vectors for lane in range(4)]

    def _weights(self, right: Operand, k: Index, column: Index) -> Expr:
        """Steps past the end of K repeat the last, and meet zeros."""
        k = k if self.node.depth % self.tile.run == 0 else ix.minimum(k, self.node.depth - 1)
        return vector_at(lambda n: right.at([self.batch, k, n]), column, self.n, zero_tail=False)

    def _store(self, totals: Sequence[Local]) -> None:
        shader, tile, node = self.shader, self.tile, self.node
        shader.workgroup_array("sums", self.dtype, True, len(totals), tile.threads)

        def place(number: Index, x: Index, part: Index) -> str:
            return shader.element("sums", number, x * tile.slices + part if tile.along else part * tile.across + x)

        stride = 1 if tile.along else tile.across
        if tile.subgroups:
            shuffle(shader, totals, "add", tile.slices, stride)
        for number, total in enumerate(totals):
            shader.code.line(f"{place(number, self.x, self.slice)} = {total.name};")
        shader.barrier()
        left = 1 if tile.subgroups else tile.slices
        if left > 2 * _FAN_IN:
            left = 2 * _FAN_IN if left > _FAN_IN**2 else _FAN_IN
            with shader.below("slice", self.slice, left) as part:
                for number in range(len(totals)):
                    terms = (place(number, self.x, part + start) for start in range(0, tile.slices, left))
                    shader.code.line(f"{place(number, self.x, part)} = {' + '.join(terms)};")
            shader.barrier()
        items = len(self.rows), tile.columns, tile.across
        for start in range(0, ix.high(ix.product(items)), tile.threads):
            with shader.below("item", self.thread + start, ix.product(items)) as item:
                row, column, x = unflatten(item, items)
                sums: dict[Expr, Expr] = {}
                for n in range(len(node.rights)):
                    which = (row * tile.columns + column) * len(node.rights) + n
                    text = " + ".join(place(which, x, part) for part in range(left))
                    total = shader.accumulator(shader.snapshot(text, self.dtype, True), True)
                    if tile.subgroups:  # one slice of each subgroup
                        gap = shader.let(f"max({shader.subgroup_size()} / {stride}u, 1u)")
                        with shader.code.block(f"for (var other = {gap}; other < {tile.slices}u; other += {gap}) {{"):
                            shader.code.line(
                                f"{total.name} += {place(which, x, shader.variable('part', tile.slices, 'other'))};"
                            )
                    sums[Param(len(node.ops) + n, self.dtype)] = shader.settled(total)
                with (
                    shader.below("row", row, self.m) as m,
                    shader.below("column", self.first + column * tile.across + x, self.vectors) as vector,
                ):
                    position = [self.batch, m, vector * 4 + LANE]
                    shader.store(position, replace(node.operands[-1].at(position), sums))


def _of_parameters(x: Expr) -> list[Expr]:
    if x.variables or x.loads:
        return [part for arg in x.args for part in _of_parameters(arg)]
    return [x] if x.args else []


def _dot(left: Sequence[Expr], weights: Sequence[Expr]) -> Expr:
    """Codes that share a scale and a zero are summed first: Σ a × (c − z) × s = (Σ a × c − z × Σ a) × s."""
    for op in "mul", "sub":
        if all(isinstance(w, Op) and w.name == op and w.args[1] is weights[0].args[-1] for w in weights):
            inner, common = [w.args[0] for w in weights], weights[0].args[1]
            if op == "mul":
                return _dot(left, inner) * common
            if all(isinstance(code, Op) and code.name == "bitcast" for code in inner):
                return _dot(left, inner) - reduce(Expr.__add__, left) * common
    return reduce(Expr.__add__, (a * w for a, w in zip(left, weights)))
