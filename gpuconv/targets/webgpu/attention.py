"""Attention in one kernel. Keys come a block at a time, and the softmax is rescaled as its maximum grows."""

from collections.abc import Callable, Iterator

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.expr import Param, const, less, replace
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE
from gpuconv.ir.nodes import Attention, Operand
from gpuconv.ir.shape import unflatten
from gpuconv.schedule.tiling.tiles import AttentionTile
from gpuconv.targets.webgpu.shader import Shader
from gpuconv.targets.webgpu.staging import Stage, seat

_UNROLLED = 4  # longer code runs out of registers, and is slow to fetch
LOWEST = const(-3.4028234663852886e38, FLOAT32)  # finite, so that a block of masked keys gives 0 and not NaN


def write_attention(shader: Shader, tile: AttentionTile) -> None:
    _Attention(shader, tile).write()


class _Attention:
    """Thread (y, x) has queries y + r × down. It scores keys x + j × across, and owns result vectors x + c × across."""

    def __init__(self, shader: Shader, tile: AttentionTile) -> None:
        node = shader.kernel.anchor
        assert isinstance(node, Attention)
        self.shader, self.tile, self.line = shader, tile, shader.code.line
        self.q, self.k, self.score, self.v = node.operands
        *heads, self.queries, self.keys = self.score.shape
        self.depth, self.width = ix.high(self.q.shape[-1]) // 4, ix.high(self.v.shape[-1]) // 4  # in vectors
        self.stride = self.depth + 1  # odd strides spread rows over the banks

        groups = (*heads, ix.ceil_div(self.queries, tile.queries))
        group, self.thread = shader.launch(ix.product(groups), tile.threads)
        *self.head, block = (
            shader.variable("at", e, shader.index(i)) for e, i in zip(groups, unflatten(group, groups))
        )
        self.top = block * tile.queries
        self.y, self.x = seat(shader, self.thread, tile.down, tile.across)
        self.rows = [self.y + row * tile.down for row in range(tile.rows)]
        self.columns = [self.x + start for start in range(0, self.width, tile.across)]
        shader.workgroup_array("queries", FLOAT32, True, tile.queries * self.stride)
        shader.workgroup_array("block", FLOAT32, True, tile.keys * max(self.stride, self.width))  # keys, then values
        shader.workgroup_array("weights", FLOAT32, True, tile.queries * (tile.across + 1))
        shader.workgroup_array("partial", FLOAT32, False, tile.queries * tile.across)

    def _query(self, offset: Index) -> Index:
        return self.shader.bounded("query", self.top + offset, self.queries)

    def _key(self, step: Index, offset: Index) -> Index:
        return ix.minimum(step * self.tile.keys + offset, self.keys - 1)

    def _read(self, array: str, index: Index) -> str:
        return self.shader.let(self.shader.element(array, index))

    def _lines(self, array: str, stride: int) -> Callable[[Index, Index], str]:
        return lambda row, column: self.shader.element(array, ix.rejoin(row * stride + column))

    def _partly_unrolled(self, stem: str, count: int) -> Iterator[Index]:
        """The numbers below `count`. What is written for each goes into a loop that takes a few at a trip."""
        each = max(n for n in range(1, _UNROLLED + 1) if count % n == 0)
        with self.shader.loop(stem, count // each) as outer:
            yield from (outer * each + inner for inner in range(each))

    def write(self) -> None:
        shader, tile = self.shader, self.tile
        steps = ix.ceil_div(self.keys, tile.keys)

        def stage(name: str, operand: Operand, shape: tuple[Index, int, int], row: Callable[..., Index]) -> Stage:
            return Stage(
                shader, name, self.thread, shape, lambda s, r, c: operand.at([*self.head, row(s, r), c * 4 + LANE])
            )

        q = stage("q", self.q, (1, tile.queries, self.depth), lambda _, row: self._query(row))
        k = stage("k", self.k, (steps, tile.keys, self.depth), self._key)
        v = stage("value", self.v, (steps, tile.keys, self.width), self._key)
        q.fetch(0)
        k.fetch(0)
        q.store(0, self._lines("queries", self.stride))
        queries = [self._query(row) for row in self.rows]
        for r in range(tile.rows):
            self.line(f"var most{r} = {shader.value(LOWEST)}; var total{r} = 0.0f;")
            self.line(" ".join(f"var sum{r}_{c} = vec4<f32>();" for c in range(len(self.columns))))

        with shader.loop("step", steps) as step:
            k.store(step, self._lines("block", self.stride))
            shader.barrier()
            v.fetch(step)
            self._score(step, queries)
            shader.barrier()
            v.store(step, self._lines("block", self.width))
            if steps != 1:
                with shader.below("next", step + 1, steps) as following:
                    k.fetch(following)
            self._weigh(step)
            shader.barrier()
            self._accumulate()
            shader.barrier()
        self._store()

    def _score(self, step: Index, queries: list[Index]) -> None:
        shader, tile = self.shader, self.tile
        offsets = [self.x + j * tile.across for j in range(4)]
        for r in range(tile.rows):
            self.line(" ".join(f"var dot{r}_{j} = 0.0f;" for j in range(4)))
        for d in self._partly_unrolled("depth", self.depth):
            keys = [self._read("block", offset * self.stride + d) for offset in offsets]
            for r, row in enumerate(self.rows):
                vector = self._read("queries", row * self.stride + d)
                for j, key in enumerate(keys):
                    text = f"dot{r}_{j}"
                    for lane in "xyzw":
                        text = f"fma({vector}.{lane}, {key}.{lane}, {text})"
                    self.line(f"dot{r}_{j} = {text};")
        positions = [self._key(step, offset) for offset in offsets]
        for r, (row, query) in enumerate(zip(self.rows, queries)):
            scores = [
                replace(
                    self.score.at([*self.head, query, key]),
                    {Param(0, FLOAT32): shader.snapshot(f"dot{r}_{j}", FLOAT32, False)},
                )
                for j, key in enumerate(positions)
            ]
            # Keys past the end repeat the last one, which leaves the maximum as it is.
            self.line(f"let score{r} = {shader.pack([shader.value(score) for score in scores], FLOAT32)};")
            place = shader.index(row * tile.across + self.x)
            self.line(f"partial[{place}] = max(max(score{r}.x, score{r}.y), max(score{r}.z, score{r}.w));")

    def _weigh(self, step: Index) -> None:
        shader, tile = self.shader, self.tile
        real = [shader.value(less(step * tile.keys + self.x + j * tile.across, self.keys)) for j in range(4)]
        for r, row in enumerate(self.rows):
            self.line(f"let before{r} = most{r};")
            for x in range(tile.across):
                self.line(f"most{r} = max(most{r}, partial[{shader.index(row * tile.across + x)}]);")
            self.line(f"let shrink{r} = exp(before{r} - most{r});")
            self.line(f"let weight{r} = select(vec4<f32>(), exp(score{r} - most{r}), vec4({', '.join(real)}));")
            self.line(f"total{r} = total{r} * shrink{r} + dot(weight{r}, vec4(1.0f));")
            self.line(f"weights[{shader.index(row * (tile.across + 1) + self.x)}] = weight{r};")
            self.line(" ".join(f"sum{r}_{c} *= shrink{r};" for c in range(len(self.columns))))

    def _accumulate(self) -> None:
        tile = self.tile
        columns = [self.shader.bounded("column", column, self.width) for column in self.columns]
        for x in self._partly_unrolled("key", tile.across):
            weights = [self._read("weights", row * (tile.across + 1) + x) for row in self.rows]
            for j, lane in enumerate("xyzw"):
                for c, column in enumerate(columns):
                    value = self._read("block", (x + j * tile.across) * self.width + column)
                    self.line(
                        " ".join(
                            f"sum{r}_{c} = fma(vec4({w}.{lane}), {value}, sum{r}_{c});" for r, w in enumerate(weights)
                        )
                    )

    def _store(self) -> None:
        shader, tile = self.shader, self.tile
        for r, row in enumerate(self.rows):
            self.line(f"partial[{shader.index(row * tile.across + self.x)}] = total{r};")
        shader.barrier()
        for r, row in enumerate(self.rows):
            total = shader.let(
                " + ".join(f"partial[{shader.index(row * tile.across + x)}]" for x in range(tile.across))
            )
            for c, column in enumerate(self.columns):
                with (
                    shader.below("query", self.top + row, self.queries) as query,
                    shader.below("column", column, self.width) as vector,
                ):
                    shader.store(
                        [*self.head, query, vector * 4 + LANE], shader.snapshot(f"sum{r}_{c} / {total}", FLOAT32, True)
                    )
