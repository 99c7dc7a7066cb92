"""Every width and block on every target. The reference is numpy in float64, on the weights that the codes stand for."""

from itertools import cycle

import numpy as np
import pytest

import gpuconv
from gpuconv import compiler
from gpuconv.api import choose_destinations
from gpuconv.options import Interface
from gpuconv.quantize import Choice
from gpuconv.quantize.formats import WIDTHS, Format
from gpuconv.quantize.rounding import encode
from gpuconv.schedule.tiling import choose, tiles
from gpuconv.target import TARGETS
from tests.graphs import error, normal, parse, reference, run

K, N = 150, 203  # neither fills its last block, word, vector or panel
RANDOM = np.random.default_rng(0)


def tensors_of(model):
    read = compiler.read(model, Interface())
    return read, compiler.quantizable(read, choose_destinations(["wasm"])[0])


def coded(model, formats, target, **options):
    """The bundle, and what each tensor's codes stand for, as [rows, K]."""
    read, tensors = tensors_of(model)
    codes = {tensor: encode(tensor, how) for tensor, how in zip(tensors, cycle(formats))}
    scheduled = compiler.schedule(compiler.quantized(read, Choice(codes, [])), choose_destinations([target], **options))
    return compiler.emit(scheduled), [node.values().astype(np.float64) for node in codes.values()]


def weight_bytes(bundle):
    return sum(pool.bytes for pool in bundle.plan().pools if pool.role == "weights")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rows", [1, 9])
def test_products_and_lookups_read_every_width(target, rows):
    formats = list(map(Format, WIDTHS, (32, 64, K, 32, K)))
    steps = [f"x{n} = Gather(t{n}, i)  y{n} = MatMul(x{n}, w{n})" for n in range(len(formats))]
    outputs = ", ".join(f"float[{rows}, {N}] y{n}" for n in range(len(formats)))
    weights = {f"t{n}": normal(RANDOM, 50, K) for n in range(5)} | {f"w{n}": normal(RANDOM, K, N) for n in range(5)}
    model = parse(f"(int64[{rows}] i) => ({outputs}) {{ {' '.join(steps)} }}", **weights)
    bundle, values = coded(model, formats, target)
    outputs = run(bundle, {"i": (picked := 49 - np.arange(rows) * 5)})
    for n, actual in enumerate(outputs.values()):
        assert error(actual, values[2 * n][picked] @ values[2 * n + 1].T) < 1e-5
    promised = sum(how.bytes(each.shape) for how, each in zip(cycle(formats), values))
    assert promised <= weight_bytes(bundle) <= 1.08 * promised


TILES = {
    "rows": tiles.Choice(tiles.GemmTile(8, 8, 5, 4, 16)),
    "sliced": tiles.Choice(tiles.GemmTile(4, 8, 3, 8, 32, 4)),
    "K-major, split": tiles.Choice(tiles.GemmTile(16, 8, 4, 12, 16, k_major=True), 2),
    "crowded": tiles.Choice(tiles.GemmTile(8, 8, 8, 8, 8, k_major=True)),
    "unstaged": tiles.Choice(tiles.GemmTile(4, 4, 2, 4, 16, 4, staged=False)),
}


@pytest.mark.parametrize("name", TILES)
@pytest.mark.parametrize(("depth", "columns"), [(K, N), (128, 160)], ids=["ragged", "in lines"])
def test_every_kind_of_tile_unpacks_every_width(name, depth, columns, monkeypatch):
    tile, parts = TILES[name].tile, TILES[name].parts
    monkeypatch.setattr(choose, "choose_gemm", lambda *_, **__: TILES[name])
    formats = [Format(3, 32), Format(4, 32), Format(4, depth), Format(6, 64), Format(8, 32), Format(8, depth)]
    weights = {f"w{n}": normal(RANDOM, depth, columns) for n in range(len(formats))}
    outputs = ", ".join(f"float[21, {columns}] y{w}" for w in weights)
    inputs = ", ".join(f"float[21, {depth}] x{w}" for w in weights)
    steps = " ".join(f"y{w} = MatMul(x{w}, {w})" for w in weights)
    bundle, values = coded(
        parse(f"({inputs}) => ({outputs}) {{ {steps} }}", **weights), formats, "webgpu", gpu="discrete"
    )
    feed = {f"x{w}": normal(RANDOM, 21, depth) for w in weights}
    for x, w, y in zip(feed.values(), values, run(bundle, feed).values(), strict=True):
        assert error(y, x @ w.T) < 1e-5
    text = "".join(map(bundle.source, bundle.manifest.kernels))
    assert f"[{parts}, 21, {columns}]" in text and f"{tile.rows}x{tile.columns} a thread" in text
    assert ("vec4(right[" in text) == (name not in ("crowded", "unstaged"))  # 3 and 4 bits go a word to a thread


def test_entries_with_few_rows_and_with_many_share_their_codes():
    w = normal(RANDOM, 128, 128)
    one, many = (parse(f"(float[{n}, 128] x) => (float[{n}, 128] y) {{ y = MatMul(x, w) }}", w=w) for n in (1, 64))
    alone, both = gpuconv.convert(many, weights="int4"), gpuconv.convert(many, entries={"one": one}, weights="int4")
    assert weight_bytes(both) == weight_bytes(alone)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("limits", [{}, {"max_binding_bytes": 24_000, "max_texture_size": 40}])
def test_a_tied_table_in_planes_is_stored_once_and_can_be_split(target, limits):
    table = normal(RANDOM, 1100, 64)
    model = parse(
        "(int64[5] i) => (float[5, 1100] y) { x = Gather(table, i)  y = MatMul(x, w) }", table=table, w=table.T
    )
    bundle, [values] = coded(model, [Format(5, 32)], target, limits=limits)
    picked = np.array([0, 1099, 7, 550, 549])
    assert error(run(bundle, {"i": picked})["y"], values[picked] @ values.T) < 1e-5
    assert weight_bytes(bundle) <= 6.3 * table.size / 8


@pytest.mark.parametrize("target", TARGETS)
def test_grouped_convolutions_and_batches_of_matrices(target):
    def model(filters, matrices):
        text = """(float[1, 12, 5, 5] x) => (float[1, 2, 40, 48] y) {
            c = Conv <pads = [1, 1, 1, 1], group = 2> (x, f)  r = Reshape(c, shape)  y = MatMul(r, m) }"""
        return parse(text, f=np.float32(filters), m=np.float32(matrices), shape=np.array([1, 2, 40, 50]))

    bundle, (filters, matrices) = coded(
        model(normal(RANDOM, 160, 6, 3, 3), normal(RANDOM, 2, 50, 48)), [Format(3, 32), Format(6, 50)], target
    )
    rounded = model(filters.reshape(160, 3, 3, 6).transpose(0, 3, 1, 2), matrices.swapaxes(1, 2))
    feed = {"x": normal(RANDOM, 1, 12, 5, 5)}
    assert error(run(bundle, feed)["y"], reference(rounded, feed)["y"]) < 1e-5


def product(weights):
    depth, columns = weights.shape
    return parse(f"(float[{depth}, {depth}] x) => (float[{depth}, {columns}] y) {{ y = MatMul(x, w) }}", w=weights)


def stored(data, **options):
    """What a bundle holds in their place."""
    return run(gpuconv.convert(product(data), targets=["wasm"], **options), {"x": np.eye(len(data))})["y"]


@pytest.mark.parametrize(("bits", "block", "share"), [(4, 32, 0.75), (8, 256, 0.93)])
def test_the_search_beats_scaling_by_the_peak(bits, block, share):
    """That is ggml's Q4_0, which takes the same bytes."""
    weights = np.float32(RANDOM.standard_t(8, (256, 64)))
    blocks, half = weights.T.reshape(-1, block), 2 ** (bits - 1)
    steps = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -half
    plain = np.clip(np.rint(blocks / steps), -half, half - 1) * steps
    assert np.sum((stored(weights, weights=f"int{bits}") - weights) ** 2) < share * np.sum((plain - blocks) ** 2)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("sizes", [[1e-20], [1e-6], [1e-7, 1], [1e7], [1e25], [0, 1]])
def test_rows_of_any_size_keep_their_accuracy(sizes, precision):
    weights = normal(RANDOM, 64, 64) * np.resize(np.float32(sizes), 64)
    gaps = np.abs(stored(weights, weights="int4", precision=precision) - weights).max(0)
    assert (gaps <= 0.15 * np.abs(weights).max(0)).all()


def test_keep_fp32_takes_patterns():
    weights = {name: normal(RANDOM, 64, 64) for name in "abc"}
    model = parse(
        "(float[1, 64] x) => (float[1, 64] y) { p = MatMul(x, a) q = MatMul(p, b) y = MatMul(q, c) }", **weights
    )
    for node, name in zip(model.graph.node, ["layers[0].up", "layers[0].down", "layers[1].down"]):
        node.name = name

    def quantised(*patterns):
        bundle = gpuconv.convert(model, targets=["wasm"], weights="int4", keep_fp32=patterns)
        return [tensor.nodes for tensor in bundle.quantization().tensors]

    assert quantised("layers[0].*") == [["layers[1].down"]]
    assert quantised("*[*].down") == [["layers[0].up"]]
    with pytest.raises(gpuconv.UsageError, match=r"'\*\.gate', which matches no node"):
        quantised("*.gate")
