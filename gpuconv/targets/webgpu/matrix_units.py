"""Products and attention on matrix units: float16 operands, float32 sums, 16 × 16 × 16 at a time.

The extension is a draft whose syntax may change, so all that knows of it is here. A runtime that cannot compile these
kernels takes another variant. Matrices have no elementwise operations and no partial tiles, so all that is not a
multiplication goes through one array of workgroup memory, whose elements are two words: four halves, or two floats.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.expr import Expr, choose, const, less
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE
from gpuconv.ir.nodes import MatMul, Operand
from gpuconv.ir.shape import unflatten
from gpuconv.schedule.tiling.tiles import MatrixAttentionTile, MatrixTile
from gpuconv.targets.webgpu.attention import LOWEST, Queries
from gpuconv.targets.webgpu.shader import Shader
from gpuconv.targets.webgpu.staging import Stage, packed_run, vector_at

SIDE = 16
_PAD = 2  # elements at the end of each line, which spread the lines over the banks
_RESULT = "subgroup_matrix_result<f32, 16, 16>"


def _prepare(shader: Shader, elements: int, subgroups: int) -> Index:
    """Gives the number of this subgroup."""
    shader.enable("f16", "subgroups", "chromium_experimental_subgroup_matrix")
    shader.builtins["subgroup_id"] = "subgroup"
    shader.workgroup_memory("block", "vec2<u32>", 8, elements)
    return shader.variable("team", subgroups, f"subgroup % {subgroups}u")


def _load(shader: Shader, side: str, offset: Index, stride: int, order: str = "row_major") -> str:
    kind = f"subgroup_matrix_{side}<f16, 16, 16>"
    return shader.let(f"subgroupMatrixLoad<{kind}, {order}>(&block, {shader.index(offset)}, {stride}u)")


def _multiply(shader: Shader, total: str, left: str, right: str) -> None:
    shader.code.line(f"{total} = subgroupMatrixMultiplyAccumulate({left}, {right}, {total});")


def _store(shader: Shader, total: str, offset: Index, stride: int) -> None:
    shader.code.line(f"subgroupMatrixStore<row_major>(&block, {shader.index(offset)}, {total}, {stride}u);")


def _floats(shader: Shader, offset: Index) -> Expr:
    pair = ", ".join(shader.element("block", offset + n) for n in range(2))
    return shader.snapshot(f"bitcast<vec4<f32>>(vec4({pair}))", FLOAT32, True)


def _lines(shader: Shader, start: int, stride: int) -> Callable[[Index, Index], str]:
    return lambda row, column: shader.element("block", ix.rejoin(start + row * stride + column))


def write_matrix_product(shader: Shader, tile: MatrixTile) -> None:
    node = shader.kernel.anchor
    assert isinstance(node, MatMul)
    (a, b), (count, m, n), depth = node.operands, node.shape, node.depth
    tiles = count, ix.ceil_div(m, tile.height), ix.ceil_div(n, tile.width)
    group, thread = shader.launch(ix.product(tiles), tile.threads)
    batch, top, first = (shader.variable("at", e, shader.index(i)) for e, i in zip(tiles, unflatten(group, tiles)))
    top, first, vectors = top * tile.height, first * (tile.width // 4), ix.ceil_div(n, 4)
    strides = tile.depth // 4 + _PAD, tile.width // 4 + _PAD, tile.width // 2 + 2 * _PAD  # left, right, results
    right_start, steps = tile.height * strides[0], ix.ceil_div(depth, tile.depth)
    y, x = ix.divide(_prepare(shader, tile.workgroup_bytes // 8, tile.down * tile.across), tile.across)

    def left(step: Index, row: Index, column: Index) -> Expr:
        row = shader.bounded("row", top + row, m)
        return vector_at(lambda k: a.at([batch, row, k]), step * (tile.depth // 4) + column, depth, zero_tail=True)

    def right(step: Index, line: Index, column: Index) -> Expr:
        k, column = step * tile.depth + line, shader.bounded("column", first + column, vectors)
        return choose(
            less(k, depth), vector_at(lambda j: b.at([batch, k, j]), column, n, zero_tail=False), const(0, FLOAT32)
        )

    stages = (
        Stage(shader, "next_a", thread, (steps, tile.height, tile.depth // 4), left),
        Stage(shader, "next_b", thread, (steps, tile.depth, tile.width // 4), right, run=packed_run(b)),
    )
    cells = list(product(range(tile.rows), range(tile.columns)))
    shader.code.line(" ".join(f"var sum{r}_{c} = {_RESULT}();" for r, c in cells))
    for stage in stages:
        stage.fetch(0)
    with shader.loop("step", steps) as step:
        for stage, start, stride in zip(stages, (0, right_start), strides):
            stage.store_halves(step, _lines(shader, start, stride))
        shader.barrier()
        following = shader.bounded("next", step + 1, steps)
        for stage in stages if steps != 1 else ():
            stage.fetch(following)
        for k in range(0, tile.depth, SIDE):
            rows = ((y + r * tile.down) * SIDE * strides[0] + k // 4 for r in range(tile.rows))
            columns = (right_start + k * strides[1] + (x * tile.columns + c) * 4 for c in range(tile.columns))
            lefts = [_load(shader, "left", offset, strides[0]) for offset in rows]
            rights = [_load(shader, "right", offset, strides[1]) for offset in columns]
            for r, c in cells:
                _multiply(shader, f"sum{r}_{c}", lefts[r], rights[c])
        shader.barrier()

    strip = tile.down * SIDE, tile.width // 4
    for r in range(tile.rows):
        for c in range(tile.columns):
            _store(shader, f"sum{r}_{c}", y * SIDE * strides[2] + (x * tile.columns + c) * 8, strides[2])
        shader.barrier()
        with shader.loop("turn", strip[0] * strip[1] // tile.threads) as turn:
            row, column = unflatten(turn * tile.threads + thread, strip)
            with (
                shader.below("row", top + r * strip[0] + row, m) as i,
                shader.below("column", first + column, vectors) as j,
            ):
                shader.store([batch, i, j * 4 + LANE], _floats(shader, row * strides[2] + 2 * column))
        shader.barrier()


def write_matrix_attention(shader: Shader, tile: MatrixAttentionTile) -> None:
    """A subgroup has sixteen queries. Between the products, two neighbouring threads share each of those."""
    place, line = Queries(shader, tile.queries, tile.keys, tile.threads), shader.code.line
    depth, width = (-(-ix.high(x.shape[-1]) // SIDE) * SIDE for x in (place.q, place.v))
    operands, weights, sums = max(depth, width) // 4 + _PAD, tile.keys // 4 + _PAD, tile.keys // 2 + _PAD  # strides
    weights_start = max(tile.keys, tile.queries) * operands
    sums_start = weights_start + tile.queries * weights
    team = _prepare(shader, tile.workgroup_bytes(depth, width) // 8, tile.queries // SIDE)
    row, half = ix.divide(place.thread, 2)
    query = place.query(row)

    def stage(name: str, operand: Operand, shape: tuple[Index, int, int], at: Callable[[Index, Index], Index]) -> Stage:
        def vector(step: Index, number: Index, column: Index) -> Expr:
            position = [*place.head, at(step, number)]
            return vector_at(lambda n: operand.at([*position, n]), column, operand.shape[-1], zero_tail=True)

        return Stage(shader, name, place.thread, shape, vector)

    q = stage("q", place.q, (1, tile.queries, depth // 4), lambda _, number: place.query(number))
    k = stage("k", place.k, (place.steps, tile.keys, depth // 4), place.key)
    v = stage("value", place.v, (place.steps, tile.keys, width // 4), place.key)
    q.fetch(0)
    q.store_halves(0, _lines(shader, 0, operands))
    shader.barrier()
    queries = [_load(shader, "left", team * SIDE * operands + d // 4, operands) for d in range(0, depth, SIDE)]
    shader.barrier()
    own = [(start, n) for start in range(0, width, tile.keys) for n in range(min(width - start, tile.keys) // 8)]
    line(f"var most = {shader.value(LOWEST)}; var total = 0.0f;")
    line(" ".join(f"var sum{start}_{n} = vec4<f32>();" for start, n in own))

    def multiply(lefts: list[str], right: Callable[[int, int], str], count: int) -> None:
        for column in range(count):
            line(f"var {(name := shader.code.fresh('part'))} = {_RESULT}();")
            for number, left in enumerate(lefts):
                _multiply(shader, name, left, right(number, column))
            _store(shader, name, sums_start + team * SIDE * sums + column * 8, sums)

    def mine(n: int) -> Expr:
        return _floats(shader, sums_start + row * sums + (2 * n + half) * 2)

    k.fetch(place.first)
    with place.key_blocks() as step:
        k.store_halves(step, _lines(shader, 0, operands))
        shader.barrier()
        v.fetch(step)
        multiply(
            queries,
            lambda d, c: _load(shader, "right", c * SIDE * operands + d * 4, operands, "col_major"),
            tile.keys // SIDE,
        )
        shader.barrier()
        v.store_halves(step, _lines(shader, 0, operands))
        k.fetch(shader.bounded("next", step + 1, place.steps))
        offsets = [[(2 * n + half) * 4 + lane for lane in range(4)] for n in range(tile.keys // 8)]
        scores = [shader.let(place.scores(query, step, keys, shader.value(mine(n)))) for n, keys in enumerate(offsets)]
        line(f"let peaks = {reduce('max({}, {})'.format, scores)};")
        line("let peak = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)); let before = most;")
        line("most = max(most, max(peak, subgroupShuffleXor(peak, 1u)));")
        line("let shrink = exp(before - most); total *= shrink;")
        for n, (score, keys) in enumerate(zip(scores, offsets)):
            weight = shader.let(place.only_real(step, keys, f"exp({score} - most)"))
            line(f"total += dot({weight}, vec4(1.0f));")
            line(f"{shader.element('block', weights_start + row * weights + 2 * n + half)} = {shader.halved(weight)};")
        shader.barrier()
        lefts = [
            _load(shader, "left", weights_start + team * SIDE * weights + j, weights)
            for j in range(0, tile.keys // 4, 4)
        ]
        for start in range(0, width, tile.keys):

            def values(j: int, column: int, start: int = start) -> str:
                return _load(shader, "right", j * SIDE * operands + start // 4 + column * 4, operands)

            multiply(lefts, values, min(width - start, tile.keys) // SIDE)
            shader.barrier()
            for n in (n for at, n in own if at == start):
                line(f"sum{start}_{n} = sum{start}_{n} * shrink + {shader.value(mine(n))};")
            shader.barrier()
    line("let share = 1.0f / (total + subgroupShuffleXor(total, 1u));")
    for start, n in own:
        place.store(row, start // 4 + 2 * n + half, f"sum{start}_{n} * share")
