"""Attention in one kernel. Keys come a block at a time, and the softmax is rescaled as its maximum grows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32, INT32
from gpuconv.ir.expr import Param, const, less, replace
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE, lane_of
from gpuconv.ir.masks import Within
from gpuconv.ir.nodes import Attention, Node, Operand
from gpuconv.ir.shape import unflatten
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.tiling.tiles import AttentionTile
from gpuconv.targets.webgpu.shader import Shader
from gpuconv.targets.webgpu.staging import Stage, seat

_UNROLLED = 4  # longer code runs out of registers, and is slow to fetch
LOWEST = const(-3.4028234663852886e38, FLOAT32)  # finite, so that a block of masked keys gives 0 and not NaN


def write_attention(shader: Shader, tile: AttentionTile) -> None:
    _Attention(shader, tile).write()


def uniform_inputs(kernel: Kernel) -> Sequence[Node]:
    """Those that decide a loop with barriers, which browsers allow only if they are bound read-only."""
    score = kernel.anchor.operands[2].body if isinstance(kernel.anchor, Attention) else None
    return [load.node for load in score.args[2].loads] if isinstance(score, Within) else ()


class Queries:
    """A workgroup's place in attention for many queries: its head, its block of queries, and the keys that those see.

    With a `span`, workgroups also share the width of the result, that many vectors each.
    """

    def __init__(self, shader: Shader, queries: int, keys: int, threads: int, span: int | None = None) -> None:
        node = shader.kernel.anchor
        assert isinstance(node, Attention)
        self.shader, self._block = shader, keys
        self.q, self.k, self.score, self.v = node.operands
        *heads, self._queries, self._keys = self.score.shape
        self.steps, self._vectors = ix.ceil_div(self._keys, keys), ix.ceil_div(node.shape[-1], 4)
        # Under a causal mask the last queries take longest, so they go first.
        groups = ix.ceil_div(self._queries, queries), *heads, ix.ceil_div(self._vectors, span) if span else 1
        group, self.thread = shader.launch(ix.product(groups), threads)
        block, *rest = unflatten(group, groups)
        block, *self.head, self.share = (
            shader.variable("at", e, shader.index(i)) for e, i in zip(groups, [groups[0] - 1 - block, *rest])
        )
        self._top = block * queries
        self.first: Index = 0
        self._count = ""
        if isinstance(body := self.score.body, Within):
            self.score = Operand(self.score.shape, body.args[0])
            first, stop = shader.accumulator(const(2**31 - 1, INT32), False), shader.accumulator(const(0, INT32), False)
            with shader.loop("row", queries // 4) as four:
                places = [[*self.head, self.query(four * 4 + n), 0] for n in range(4)]
                for total, op, bound in (first, "min", body.args[1]), (stop, "max", body.args[2]):
                    shader.update(total, op, list(map(Operand(self.score.shape, bound).at, places)))
            self.first = shader.variable(
                "first", self.steps, f"min(u32({first.name}) / {keys}u, {shader.index(self.steps - 1)})"
            )
            self._count = shader.let(f"(u32({stop.name}) + {keys - 1}u) / {keys}u")

    @contextmanager
    def key_blocks(self) -> Iterator[Index]:
        shader = self.shader
        if not self._count:
            with shader.loop("step", self.steps) as step:
                yield step
            return
        with shader.code.block(f"for (var keys = {shader.index(self.first)}; keys < {self._count}; keys++) {{"):
            yield shader.variable("step", self.steps, "keys")

    def query(self, offset: Index) -> Index:
        return self.shader.bounded("query", self._top + offset, self._queries)

    def key(self, step: Index, offset: Index) -> Index:
        """Keys past the end repeat the last one, which leaves the maximum as it is."""
        return ix.minimum(step * self._block + offset, self._keys - 1)

    def scores(self, query: Index, step: Index, offsets: Sequence[Index], products: str) -> str:
        """For four keys, from the name of a vector."""
        shader = self.shader
        vector = shader.snapshot(products, FLOAT32, True)
        scores = (
            replace(self.score.at([*self.head, query, self.key(step, offset)]), {Param(0, FLOAT32): lane_of(vector, n)})
            for n, offset in enumerate(offsets)
        )
        return shader.pack(list(map(shader.value, scores)), FLOAT32)

    def only_real(self, step: Index, offsets: Sequence[Index], weights: str) -> str:
        if self._keys % self._block == 0:
            return weights
        real = (self.shader.value(less(step * self._block + offset, self._keys)) for offset in offsets)
        return f"select(vec4<f32>(), {weights}, vec4({', '.join(real)}))"

    def store(self, row: Index, column: Index, text: str) -> None:
        shader = self.shader
        with (
            shader.below("query", self._top + row, self._queries) as query,
            shader.below("column", column, self._vectors) as n,
        ):
            shader.store([*self.head, query, n * 4 + LANE], shader.snapshot(text, FLOAT32, True))


class _Attention:
    """Thread (y, x) has queries y + r × down. It scores keys x + j × across, and owns result vectors x + c × across."""

    def __init__(self, shader: Shader, tile: AttentionTile) -> None:
        self.shader, self.tile, self.line = shader, tile, shader.code.line
        self.place = place = Queries(shader, tile.queries, tile.keys, tile.threads)
        self.depth, self.width = ix.high(place.q.shape[-1]) // 4, ix.high(place.v.shape[-1]) // 4  # in vectors
        self.stride = self.depth + 1  # odd strides spread rows over the banks
        self.y, self.x = seat(shader, place.thread, tile.down, tile.across)
        self.rows = [self.y + row * tile.down for row in range(tile.rows)]
        self.offsets = [self.x + j * tile.across for j in range(4)]
        self.columns = [self.x + start for start in range(0, self.width, tile.across)]
        shader.workgroup_array("queries", FLOAT32, True, tile.queries * self.stride)
        shader.workgroup_array("block", FLOAT32, True, tile.keys * max(self.stride, self.width))  # keys, then values
        shader.workgroup_array("weights", FLOAT32, True, tile.queries * (tile.across + 1))
        shader.workgroup_array("partial", FLOAT32, False, tile.queries * tile.across)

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
        shader, tile, place, steps = self.shader, self.tile, self.place, self.place.steps

        def stage(name: str, operand: Operand, shape: tuple[Index, int, int], row: Callable[..., Index]) -> Stage:
            return Stage(
                shader, name, place.thread, shape, lambda s, r, c: operand.at([*place.head, row(s, r), c * 4 + LANE])
            )

        q = stage("q", place.q, (1, tile.queries, self.depth), lambda _, row: place.query(row))
        k = stage("k", place.k, (steps, tile.keys, self.depth), place.key)
        v = stage("value", place.v, (steps, tile.keys, self.width), place.key)
        q.fetch(0)
        k.fetch(place.first)
        q.store(0, self._lines("queries", self.stride))
        queries = [place.query(row) for row in self.rows]
        for r in range(tile.rows):
            self.line(f"var most{r} = {shader.value(LOWEST)}; var total_{r} = 0.0f;")
            self.line(" ".join(f"var sum{r}_{c} = vec4<f32>();" for c in range(len(self.columns))))

        with place.key_blocks() as step:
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
        for r in range(tile.rows):
            self.line(" ".join(f"var dot{r}_{j} = 0.0f;" for j in range(4)))
        for d in self._partly_unrolled("depth", self.depth):
            keys = [self._read("block", offset * self.stride + d) for offset in self.offsets]
            for r, row in enumerate(self.rows):
                vector = self._read("queries", row * self.stride + d)
                for j, key in enumerate(keys):
                    text = f"dot{r}_{j}"
                    for lane in "xyzw":
                        text = f"fma({vector}.{lane}, {key}.{lane}, {text})"
                    self.line(f"dot{r}_{j} = {text};")
        for r, (row, query) in enumerate(zip(self.rows, queries)):
            products = f"vec4({', '.join(f'dot{r}_{j}' for j in range(4))})"
            self.line(f"let score{r} = {self.place.scores(query, step, self.offsets, products)};")
            place = shader.index(row * tile.across + self.x)
            self.line(f"partial[{place}] = max(max(score{r}.x, score{r}.y), max(score{r}.z, score{r}.w));")

    def _weigh(self, step: Index) -> None:
        shader, tile = self.shader, self.tile
        for r, row in enumerate(self.rows):
            self.line(f"let before{r} = most{r};")
            for x in range(tile.across):
                self.line(f"most{r} = max(most{r}, partial[{shader.index(row * tile.across + x)}]);")
            self.line(f"let shrink{r} = exp(before{r} - most{r});")
            self.line(f"let weight{r} = {self.place.only_real(step, self.offsets, f'exp(score{r} - most{r})')};")
            self.line(f"total_{r} = total_{r} * shrink{r} + dot(weight{r}, vec4(1.0f));")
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
            self.line(f"partial[{shader.index(row * tile.across + self.x)}] = total_{r};")
        shader.barrier()
        for r, row in enumerate(self.rows):
            total = shader.let(
                " + ".join(f"partial[{shader.index(row * tile.across + x)}]" for x in range(tile.across))
            )
            for c, column in enumerate(self.columns):
                self.place.store(row, column, f"sum{r}_{c} / {total}")
