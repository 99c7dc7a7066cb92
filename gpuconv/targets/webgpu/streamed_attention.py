"""Attention for long sequences and wide heads, as two register-tiled products around an online softmax.

Nothing rests in workgroup memory. Queries and keys pass through it sixteen features at a time, and then weights and
values a quarter of the keys at a time, so its size does not depend on the head's.
"""

from functools import reduce

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.expr import Expr
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Operand
from gpuconv.schedule.tiling.tiles import StreamedTile
from gpuconv.targets.webgpu.attention import LOWEST, Queries
from gpuconv.targets.webgpu.shader import Shader
from gpuconv.targets.webgpu.staging import Stage, seat, vector_at

_CHUNK = 4  # vectors of features
_LANES = "xyzw"


def write_streamed_attention(shader: Shader, tile: StreamedTile) -> None:
    _Streamed(shader, tile).write()


class _Streamed:
    """Thread (y, x) has queries y + r × down, four to a quad. It scores keys x + j × across, and owns the result's
    vectors x + c × across, within the workgroup's share of the width."""

    def __init__(self, shader: Shader, tile: StreamedTile) -> None:
        self.shader, self.tile, self.line = shader, tile, shader.code.line
        self.span = tile.across * tile.columns
        self.place = Queries(shader, tile.queries, tile.keys, tile.threads, self.span)
        self.y, self.x = seat(shader, self.place.thread, tile.down, tile.across)
        self.chunks = -(-ix.high(self.place.q.shape[-1]) // (4 * _CHUNK))
        self.rows, self.quads, self.columns = range(tile.rows), range(tile.rows // 4), range(tile.columns)
        shader.workgroup_array("left", FLOAT32, True, max(tile.rows * _CHUNK, tile.across * len(self.quads)), tile.down)
        shader.workgroup_array("right", FLOAT32, True, max(4 * _CHUNK, self.span), tile.across)

    def _by_key(self, key: Index, quad: int) -> str:
        return self.shader.element("left", key * len(self.quads) + quad, self.y)

    def write(self) -> None:
        shader, tile, place, chunks = self.shader, self.tile, self.place, self.chunks

        def vector(operand: Operand, row: Index, number: Index) -> Expr:
            return vector_at(lambda n: operand.at([*place.head, row, n]), number, operand.shape[-1], zero_tail=True)

        def query(turn: Index, row: Index, d: Index) -> Expr:
            return vector(place.q, place.query(row), turn % chunks * _CHUNK + d)

        def key(turn: Index, row: Index, d: Index) -> Expr:
            return vector(place.k, place.key(turn // chunks, row), turn % chunks * _CHUNK + d)

        def value(turn: Index, row: Index, column: Index) -> Expr:
            return vector(place.v, place.key(0, turn * tile.across + row), place.share * self.span + column)

        q = Stage(shader, "q", place.thread, (place.steps * chunks, tile.queries, _CHUNK), query)
        k = Stage(shader, "k", place.thread, (place.steps * chunks, tile.keys, _CHUNK), key)
        v = Stage(shader, "value", place.thread, (place.steps * 4, tile.across, self.span), value)
        for n in self.quads:
            self.line(f"var most{n} = vec4({shader.value(LOWEST)}); var total_{n} = vec4<f32>();")
        for r in self.rows:
            self.line(" ".join(f"var sum{r}_{c} = vec4<f32>();" for c in self.columns))
        q.fetch(place.first * chunks)
        k.fetch(place.first * chunks)
        with place.key_blocks() as step:
            self._score(step, q, k)
            v.fetch(step * 4)
            self._weigh(step)
            self._accumulate(step, v)
        totals = self._shared([f"total_{n}" for n in self.quads], "{} + {}")
        for r in self.rows:
            for c in self.columns:
                column = place.share * self.span + self.x + c * tile.across
                place.store(self.y + r * tile.down, column, f"sum{r}_{c} / {totals[r // 4]}.{_LANES[r % 4]}")

    def _score(self, step: Index, q: Stage, k: Stage) -> None:
        shader, tile = self.shader, self.tile
        self.line(" ".join(f"var dot{r} = vec4<f32>();" for r in self.rows))
        with shader.loop("chunk", self.chunks) as chunk:
            turn = step * self.chunks + chunk
            q.store(turn, lambda row, d: shader.element("left", row // tile.down * _CHUNK + d, row % tile.down))
            k.store(turn, lambda row, d: shader.element("right", row // tile.across * _CHUNK + d, row % tile.across))
            shader.barrier()
            following = shader.bounded("next", turn + 1, self.place.steps * self.chunks)
            q.fetch(following)
            k.fetch(following)
            for d in range(_CHUNK):
                with shader.code.block("{"):
                    keys = [shader.let(shader.element("right", j * _CHUNK + d, self.x)) for j in range(4)]
                    features = [shader.let(f"vec4({', '.join(f'{key}.{n}' for key in keys)})") for n in _LANES]
                    for r in self.rows:
                        query = shader.let(shader.element("left", r * _CHUNK + d, self.y))
                        terms = (f"dot{r} = fma(vec4({query}.{n}), {x}, dot{r});" for n, x in zip(_LANES, features))
                        self.line(" ".join(terms))
            shader.barrier()

    def _shared(self, own: list[str], form: str) -> list[str]:
        """For each quad, combine what the threads of its rows have."""
        for n, text in enumerate(own):
            self.line(f"{self._by_key(self.x, n)} = {text};")
        self.shader.barrier()
        columns = range(self.tile.across)
        return [self.shader.let(reduce(form.format, (self._by_key(x, n) for x in columns))) for n in self.quads]

    def _weigh(self, step: Index) -> None:
        shader, tile, place = self.shader, self.tile, self.place
        offsets = [self.x + j * tile.across for j in range(4)]
        scores = [
            shader.let(place.scores(place.query(self.y + r * tile.down), step, offsets, f"dot{r}")) for r in self.rows
        ]
        peaks = [f"max(max({name}.x, {name}.y), max({name}.z, {name}.w))" for name in scores]
        peaks = self._shared([f"vec4({', '.join(peaks[4 * n : 4 * n + 4])})" for n in self.quads], "max({}, {})")
        shader.barrier()
        for n, peak in enumerate(peaks):
            self.line(f"let shrink{n} = exp(most{n} - max(most{n}, {peak})); most{n} = max(most{n}, {peak});")
            for r, lane in zip(range(4 * n, 4 * n + 4), _LANES):
                self.line(f"dot{r} = {place.only_real(step, offsets, f'exp({scores[r]} - most{n}.{lane})')};")
                self.line(" ".join(f"sum{r}_{c} *= shrink{n}.{lane};" for c in self.columns))
            self.line(f"total_{n} *= shrink{n};")

    def _accumulate(self, step: Index, v: Stage) -> None:
        """The weights turn in their registers, so that a loop can take each lane's."""
        shader, tile = self.shader, self.tile
        with shader.loop("quarter", 4) as j:
            for n in self.quads:
                weights = shader.let(f"vec4({', '.join(f'dot{r}.x' for r in range(4 * n, 4 * n + 4))})")
                self.line(f"{self._by_key(self.x, n)} = {weights}; total_{n} += {weights};")
            self.line(" ".join(f"dot{r} = dot{r}.yzwx;" for r in self.rows))
            v.store(
                step * 4 + j,
                lambda key, c: shader.element("right", key * tile.columns + c // tile.across, c % tile.across),
            )
            shader.barrier()
            with shader.below("next", j + 1, 4) as following:
                v.fetch(step * 4 + following)
            for key in range(tile.across):
                with shader.code.block("{"):
                    quads = [shader.let(self._by_key(key, n)) for n in self.quads]
                    for c in self.columns:
                        value = shader.let(shader.element("right", key * tile.columns + c, self.x))
                        fours = enumerate(f"vec4({quads[r // 4]}.{_LANES[r % 4]})" for r in self.rows)
                        self.line(" ".join(f"sum{r}_{c} = fma({w}, {value}, sum{r}_{c});" for r, w in fours))
            shader.barrier()
