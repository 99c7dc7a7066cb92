"""Products by int8 dot products, four steps of K to an instruction. A step of the loop is a block of 32."""

from contextlib import nullcontext
from functools import partial, reduce

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32, INT32, UINT32
from gpuconv.ir.expr import Const, Expr, choose, const, index_value, less
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE, Word
from gpuconv.ir.nodes import MatMul
from gpuconv.ir.rounded import BLOCK, Rounded
from gpuconv.ir.shape import unflatten
from gpuconv.schedule.dots import Codes, bytes_at, weights_at, whole
from gpuconv.schedule.tiling.tiles import DotTile, ElementTile
from gpuconv.targets.webgpu.shader import Shader
from gpuconv.targets.webgpu.staging import Stage, seat

_WORDS = BLOCK // 4
_ONES, _SIGNS = 0x01010101, 0x80808080
_LIFT = 0x4B400000  # the bits of 1.5 × 2²³: a small integer added to them needs no conversion


def write_dots(shader: Shader, tile: DotTile) -> None:
    (_Rounded if tile.rounded else _Exact)(shader, tile).write()


class _Dots:
    """Thread (y, x) has rows y + r × down, and vectors of columns x + c × across."""

    left_lines, right_lines = 2, _WORDS

    def __init__(self, shader: Shader, tile: DotTile) -> None:
        node = shader.kernel.anchor
        assert isinstance(node, MatMul)
        self.shader, self.tile, self.line, self.node = shader, tile, shader.code.line, node
        count, self.m, n = node.shape
        self.vectors, self.steps = ix.ceil_div(n, 4), ix.ceil_div(node.depth, BLOCK)
        tiles = count, ix.ceil_div(self.m, tile.height), ix.ceil_div(n, tile.width)
        group, self.thread = shader.launch(ix.product(tiles), tile.threads)
        self.batch, top, left = (
            shader.variable("at", e, shader.index(i)) for e, i in zip(tiles, unflatten(group, tiles))
        )
        self.top, self.first = top * tile.height, left * (tile.width // 4)
        self.y, self.x = seat(shader, self.thread, tile.down, tile.across)
        self.rows, self.columns = range(tile.rows), range(tile.columns // 4)

    def _row(self, offset: Index) -> Index:
        return self.shader.bounded("row", self.top + offset, self.m)

    def _weights(self, k: Index, column: Index) -> Codes:
        n = self.shader.bounded("column", self.first + column, self.vectors) * 4 + LANE
        codes = weights_at(self.node.operands[1], self.batch, k, n)
        assert codes
        return codes

    def _left(self, row: Index, line: Index) -> str:
        return self.shader.element("left", row // self.tile.down, line, row % self.tile.down)

    def _right(self, line: Index, column: Index, first: int = 0) -> str:
        return self.shader.element("right", first + line, *ix.divide(column, self.tile.across))

    def _loop(self, stages: list[tuple[Stage, bool, int]], kind: str) -> None:
        """Each stage comes with whether it is of the left operand, and its first line."""
        shader, tile = self.shader, self.tile
        shader.workgroup_array("left", UINT32, True, tile.rows, self.left_lines, tile.down)
        shader.workgroup_array("right", UINT32, True, self.right_lines, len(self.columns), tile.across)
        for r in self.rows:
            self.line(" ".join(f"var sum{r}_{c} = vec4<{kind}>();" for c in self.columns))
        for stage, _, _ in stages:
            stage.fetch(0)
        with shader.loop("step", self.steps) as step:
            for stage, is_left, first in stages:
                stage.store(step, self._left if is_left else partial(self._right, first=first))
            shader.barrier()
            following = shader.bounded("next", step + 1, self.steps)
            for stage, _, _ in stages if self.steps != 1 else ():
                stage.fetch(following)
            self._multiply()
            shader.barrier()

    def _multiply(self) -> None:
        raise NotImplementedError

    def _add_dots(self, function: str, stem: str) -> None:
        """Add a block's dot products to the variables STEMr_c, which each have four columns."""
        shader, tile = self.shader, self.tile
        trips = _WORDS // tile.words
        # The bound hides that it is constant, or the driver would unroll the loop.
        with (
            shader.code.block(f"for (var trip = 0u; trip < {trips}u + workgroup.z; trip++) {{")
            if trips > 1
            else nullcontext()
        ):
            first = shader.variable("word", trips, "trip") * tile.words
            words = [first + n for n in range(tile.words)]
            rights = [[shader.let(self._right(word, self.x + c * tile.across)) for word in words] for c in self.columns]
            for r in self.rows:
                lines = {word // 4: self._left(self.y + r * tile.down, word // 4) for word in words}
                lines = {line: shader.let(text) for line, text in lines.items()} if trips == 1 else lines
                left = [shader.let(f"{lines[word // 4]}[{shader.index(word % 4)}]") for word in words]
                for c, right in enumerate(rights):
                    name = f"{stem}{r}_{c}"
                    lanes = (
                        [f"{name}.{n}", *(f"{function}({a}, {b}.{n})" for a, b in zip(left, right))] for n in "xyzw"
                    )
                    self.line(f"{name} = vec4({', '.join(' + '.join(terms) for terms in lanes)});")
                if trips == 1:
                    self._after_row(r)
        for r in self.rows if trips > 1 else ():
            self._after_row(r)

    def _after_row(self, r: int) -> None:
        """Called once the row has all its dot products."""

    def _store(self) -> None:
        shader, tile = self.shader, self.tile
        for r in self.rows:
            for c in self.columns:
                with (
                    shader.below("row", self.top + self.y + r * tile.down, self.m) as m,
                    shader.below("column", self.first + self.x + c * tile.across, self.vectors) as n,
                ):
                    shader.store([self.batch, m, n * 4 + LANE], self._result(r, c, m, n))

    def _result(self, r: int, c: int, m: Index, n: Index) -> Expr:
        return self.shader.snapshot(f"sum{r}_{c}", FLOAT32, True)


class _Rounded(_Dots):
    """Both operands have a scale for each block. An offset that the bytes cannot take meets the block's sum."""

    left_lines = 3

    def write(self) -> None:
        shader, tile, width = self.shader, self.tile, self.tile.width // 4
        probe = self._weights(0, 0)
        offset = probe.offset.value if isinstance(probe.offset, Const) else 0.5
        self.folded = offset == -128 if probe.bits == 8 else offset in range(-112, 1)
        self.right_lines = _WORDS + 2 - self.folded

        def rounded(step: Index, row: Index, line: Index) -> Expr:
            load = self.node.operands[0].at([self.batch, self._row(row), step * BLOCK]).loads[0]
            return load.node.at([*load.indices[:3], line * 4 + LANE])

        def signed(step: Index, line: Index, column: Index) -> Expr:
            if probe.bits == 8:
                return self._weights(step * BLOCK + line * 4, column).word ^ _SIGNS
            word = self._weights(step * BLOCK + line // 2 * 8, column).word
            codes = (word >> index_value(line % 2 * 4, UINT32)) & (15 * _ONES)
            return (codes + int(128 + offset) * _ONES) ^ _SIGNS if self.folded else codes

        def factors(line: int, step: Index, _: Index, column: Index) -> Expr:
            codes = self._weights(step * BLOCK, column)
            scale = codes.scale or const(1, FLOAT32)
            return (scale * (codes.offset + 128 * (codes.bits == 8)) if line else scale).bitcast(UINT32)

        stages = [
            (Stage(shader, "next_a", self.thread, (self.steps, tile.height, 3), rounded), True, 0),
            (Stage(shader, "next_b", self.thread, (self.steps, _WORDS, width), signed, run=4), False, 0),
        ]
        for line in range(self.right_lines - _WORDS):
            stage = Stage(shader, "next_s", self.thread, (self.steps, 1, width), partial(factors, line))
            stages.append((stage, False, _WORDS + line))
        self._loop(stages, "f32")
        self._store()

    def _multiply(self) -> None:
        columns, lines = [self.x + c * self.tile.across for c in self.columns], range(_WORDS, self.right_lines)
        self._factors = [[self.shader.let(f"bitcast<vec4<f32>>({self._right(n, c)})") for n in lines] for c in columns]
        for r in self.rows:
            self.line(" ".join(f"var block{r}_{c} = vec4({_LIFT}i);" for c in self.columns))
        self._add_dots("dot4I8Packed", "block")

    def _after_row(self, r: int) -> None:
        own = self.shader.let(f"bitcast<vec4<f32>>({self._left(self.y + r * self.tile.down, 2)})")
        for c, (scale, *offset) in enumerate(self._factors):
            value = f"(bitcast<vec4<f32>>(block{r}_{c}) - 12582912.0f) * {own}.x"
            self.line(f"sum{r}_{c} = fma({value}, {scale}, sum{r}_{c});")
            if offset:
                self.line(f"sum{r}_{c} += {own}.y * {offset[0]};")


class _Exact(_Dots):
    """Unsigned codes, summed over all of K: Σ (a + p)(b + q) = Σ ab + p Σ b + q Σ a + K p q."""

    def _bytes(self, row: Index, k: Index) -> Codes:
        codes = bytes_at(self.node.operands[0], self.batch, row, k)
        assert codes
        return codes

    def write(self) -> None:
        shader, tile, depth, zero = self.shader, self.tile, self.node.depth, const(0, UINT32)
        assert tile.threads >= max(tile.height, tile.width // 4)

        def left(step: Index, row: Index, word: Index) -> Expr:
            codes = self._bytes(self._row(row), (step * _WORDS + word) * 4 + LANE)
            padding = (-_whole(codes.offset)).bitcast(UINT32) * _ONES
            value = choose(codes.inside, Word(codes.word), padding)
            return choose(less((step * _WORDS + word) * 4, depth), value, zero)

        def right(step: Index, line: Index, column: Index) -> Expr:
            k = (step * _WORDS + line) * 4
            return choose(less(k, depth), self._weights(k, column).word, zero)

        def four(step: Index, row: Index, line: Index) -> Expr:
            return Word.vector([left(step, row, line * 4 + n) for n in range(4)])

        self.line("var row_sum = 0u; var column_sums = vec4<u32>();")
        a = Stage(shader, "next_a", self.thread, (self.steps, tile.height, 2), four)
        b = Stage(shader, "next_b", self.thread, (self.steps, _WORDS, tile.width // 4), right, run=2)
        self._loop([(a, True, 0), (b, False, 0)], "u32")
        with shader.below("item", self.thread, tile.height) as row:
            self.line(f"{self._left(row, 0)} = vec4(row_sum);")
        with shader.below("item", self.thread, tile.width // 4) as column:
            self.line(f"{self._right(0, column)} = column_sums;")
        shader.barrier()
        self._store()

    def _multiply(self) -> None:
        shader, tile, ones = self.shader, self.tile, f"{_ONES}u"
        with shader.below("item", self.thread, tile.height) as row:
            words = [f"{name}.{lane}" for name in (shader.let(self._left(row, n)) for n in range(2)) for lane in "xyzw"]
            self.line(f"row_sum += {' + '.join(f'dot4U8Packed({word}, {ones})' for word in words)};")
        with shader.below("item", self.thread, tile.width // 4) as column:
            for name in (shader.let(self._right(line, column)) for line in range(_WORDS)):
                self.line(f"column_sums += vec4({', '.join(f'dot4U8Packed({name}.{n}, {ones})' for n in 'xyzw')});")
        self._add_dots("dot4U8Packed", "sum")

    def _result(self, r: int, c: int, m: Index, n: Index) -> Expr:
        tile, a = self.tile, self._bytes(m, 0)
        b = weights_at(self.node.operands[1], self.batch, 0, n * 4 + LANE)
        assert b
        texts = f"sum{r}_{c}", self._left(self.y + r * tile.down, 0), self._right(0, self.x + c * tile.across)
        dots, rows, columns = (self.shader.snapshot(f"bitcast<vec4<i32>>({text})", INT32, True) for text in texts)
        p, q = _whole(a.offset), _whole(b.offset)
        total = (dots + p * columns + q * (rows + p * self.node.depth)).cast(self.node.dtype)
        return reduce(Expr.__mul__, filter(None, (a.scale, b.scale)), total)


def _whole(x: Expr) -> Expr:
    result = whole(x)
    assert result is not None
    return result


def write_rounding(shader: Shader, tile: ElementTile) -> None:
    node, line = shader.kernel.anchor, shader.code.line
    assert isinstance(node, Rounded)
    shape = node.shape[:-1]
    group, thread = shader.launch(ix.ceil_div(ix.product(shape), tile.threads), tile.threads)
    with shader.below("item", group * tile.threads + thread, ix.product(shape)) as item:
        *row, block = unflatten(item, shape)
        parts = [shader.vector(node.operands[0].at([*row, block * BLOCK + 4 * n + LANE])) for n in range(_WORDS)]
        # By their bits, NaN is the largest, and so reaches the result through the scale.
        sizes = reduce("max({}, {})".format, (f"bitcast<vec4<u32>>({part}) & vec4(0x7fffffffu)" for part in parts))
        line(f"let sizes4 = {sizes}; let peak = bitcast<f32>(max(max(sizes4.x, sizes4.y), max(sizes4.z, sizes4.w)));")
        line("let gain = 127.0f / max(peak, 1e-30f); let scale = peak / 127.0f;")
        if node.interleaved:
            pairs = zip(parts[::2], parts[1::2])
            parts = [f"vec4({a}.{lanes}, {b}.{lanes})" for a, b in pairs for lanes in ("xz", "yw")]
        words = [shader.let(f"pack4xI8(vec4<i32>(round({part} * gain)))") for part in parts]
        total = " + ".join(f"dot4I8Packed({word}, {_ONES}u)" for word in words)
        vectors = [f"vec4({', '.join(words[:4])})", f"vec4({', '.join(words[4:])})"]
        vectors.append(f"bitcast<vec4<u32>>(vec4(scale, scale * f32({total}), 0.0f, 0.0f))")
        for number, text in enumerate(vectors):
            shader.store([*row, block, 4 * number + LANE], shader.snapshot(text, UINT32, True))
