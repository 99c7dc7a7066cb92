"""The WASM target's own templates, in both of its modules, and its threads."""

import json
import subprocess

import numpy as np
import onnx
import onnx.reference
import pytest

import gpuconv
from gpuconv.ir.index import Symbol
from gpuconv.nn.reduction import reduce
from gpuconv.quantize.formats import WIDTHS, Format
from gpuconv.targets.wasm import kernels
from gpuconv.targets.wasm.threads import SLEEPERS
from tests.graphs import assert_matches_interpreter, bundle_of, error, normal, parse, trace
from tests.quantize.test_formats import coded


@pytest.fixture
def used(monkeypatch):
    """The templates that conversions have chosen for products."""
    names = set()
    for name in "gemm", "matvec", "rounded_dots", "exact_dots":
        write = getattr(kernels, f"write_{name}")
        monkeypatch.setattr(kernels, f"write_{name}", lambda *args, n=name, w=write: (names.add(n), w(*args)))
    return names


def results(bundle, *feeds):
    """Each feed with its output, from the relaxed module and then from the plain one."""
    module = bundle.plan().module
    blobs = [bundle.blobs[module.plain if n == module.relaxed else n] for n in range(len(bundle.blobs))]
    for each in bundle, gpuconv.Bundle(bundle.manifest, blobs):
        with gpuconv.Session(each) as session:
            yield from ((feed, session.run(feed)["y"]) for feed in feeds)


def blocked(random, bits, block, depth, columns, *, level=0, zeros=False, codes=None):
    """MatMulNBits, and its weights in float64."""
    blocks = -(-depth // block)
    codes = random.integers(0, 2**bits, (columns, blocks, block)) if codes is None else codes
    scales = random.uniform(0.01, 0.1, (columns, blocks)).astype(np.float32)
    points = random.uniform(0, 2**bits, scales.shape).astype(np.float32) if zeros else np.float32(2 ** (bits - 1))
    packed = sum(codes[..., n :: 8 // bits] << n * bits for n in range(8 // bits)).astype(np.uint8)
    model = parse(
        f"""(float[M, {depth}] x) => (float[M, {columns}] y) {{ y = com.microsoft.MatMulNBits
            <K = {depth}, N = {columns}, bits = {bits}, block_size = {block}, accuracy_level = {level}>
            (x, w, s{", z" * zeros}) }}""",
        w=packed,
        s=scales,
        **{"z": points} if zeros else {},
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    weights = (codes - np.float64(points)[..., None]) * scales[..., None]
    return model, weights.reshape(columns, -1)[:, :depth].T


# Bits, block, K, N and whether there are zero points. Most fill neither their last block, word nor panel.
LAYOUTS = [(4, 32, 150, 43, True), (4, 128, 384, 16, False), (8, 16, 67, 403, True), (8, 256, 11000, 3, False)]
LAYOUTS += [(4, 16, 13, 901, False)]


@pytest.mark.parametrize(("bits", "block", "depth", "columns", "zeros"), [*LAYOUTS, (2, 32, 64, 72, False)])
def test_packed_weights_round_no_activation(used, random, bits, block, depth, columns, zeros):
    model, weights = blocked(random, bits, block, depth, columns, zeros=zeros)
    for most, counts, templates in (3, [1, 2, 3], {"matvec"}), (400, [2, 163, 400], {"matvec", "gemm"}):
        bundle = gpuconv.convert(model, targets=["wasm"], dims={"M": (1, most)})
        feeds = [
            {"x": (normal(random, rows, depth) + 1) * 1e-10**rows if rows < 4 else normal(random, rows, depth)}
            for rows in counts
        ]
        for feed, y in results(bundle, *feeds):
            assert error(y, feed["x"] @ weights) < 1e-5
        assert used == templates


@pytest.mark.parametrize(("bits", "block", "depth", "columns", "zeros"), LAYOUTS)
def test_rounded_activations_are_within_half_a_step(used, random, bits, block, depth, columns, zeros):
    model, weights = blocked(random, bits, block, depth, columns, zeros=zeros, level=4)
    bundle = gpuconv.convert(model, targets=["wasm"], dims={"M": (1, 300)})
    sizes = (10 ** random.uniform(-20, 20, (rows, 1)).astype(np.float32) for rows in (1, 7, 299))
    for feed, y in results(bundle, *({"x": normal(random, len(size), depth) * size} for size in sizes)):
        step = np.abs(feed["x"]).max(1, keepdims=True).astype(np.float64) / (127 if bits < 8 else 32767)
        spread = step / 12**0.5 * np.linalg.norm(weights, axis=0)  # of a sum of even errors, were all steps the largest
        assert (np.abs(y - feed["x"] @ weights) < 6 * spread).all()
    assert used == {"rounded_dots"}


@pytest.mark.parametrize("bits", [4, 8])
def test_rounded_rows_at_their_extremes(random, bits):
    codes = np.full((16, 2, 256), 2**bits - 1)
    codes[8:, :, 1::2] = 0
    model, weights = blocked(random, bits, 256, 512, 16, level=4, codes=codes)
    x = np.float32([[3], [-3], [0], [1], [1], [1e-42]]).repeat(512, 1)
    x[3, 77], x[4, 300] = np.nan, np.inf
    for _, y in results(gpuconv.convert(model, targets=["wasm"], dims={"M": 6}), {"x": x}):
        assert error(y[:2], x[:2] @ weights) < 1e-5
        assert not y[2].any() and np.isnan(y[3]).all() and not np.isfinite(y[4]).any() and np.abs(y[5]).max() < 1e-35


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.parametrize(("arithmetic", "template", "most"), [("fp32", "matvec", 1e-5), ("int8", "rounded_dots", 0.02)])
def test_every_width_has_the_templates_for_packed_weights(used, random, bits, arithmetic, template, most):
    model = parse("(float[2, 150] x) => (float[2, 43] y) { y = MatMul(x, w) }", w=normal(random, 150, 43))
    bundle, [weights] = coded(model, [Format(bits, 32)], "wasm", arithmetic=arithmetic)
    for feed, y in results(bundle, {"x": normal(random, 2, 150)}):
        assert error(y, feed["x"] @ weights.T) < most
    assert used == {template}


def test_a_convolution_may_round_its_windows(used, random):
    text = "(float[2, 6, 9, 9] x) => (float[2, 90, 9, 9] y) { y = Conv <pads = [1, 1, 1, 1]> (x, w) }"
    model, feed = parse(text, w=normal(random, 90, 6, 3, 3)), {"x": normal(random, 2, 6, 9, 9)}
    (_, exact), _ = results(gpuconv.convert(model, targets=["wasm"], weights="int8"), feed)
    for _, y in results(gpuconv.convert(model, targets=["wasm"], arithmetic="int8"), feed):
        assert error(y, exact) < 1e-4
    assert used == {"gemm", "rounded_dots"}


@pytest.mark.parametrize(("span", "given"), [(256, False), (16, False), (256, True)])
def test_products_of_bytes_are_exact(used, random, span, given):
    w, zeros = (random.integers(-128, span - 128, shape).astype(np.int8) for shape in ((157, 45), 45))
    w[:, 0], zeros[0] = span - 129, -128
    text = f"""(uint8[M, 157] x, uint8 z{", int8[157, 45] w" * given}) => (int32[M, 45] y) {{
        y = MatMulInteger(x, w, z, v) }}"""
    model = parse(text, v=zeros, **{} if given else {"w": w})
    inputs = [random.integers(0, 256, (1, 157)), np.zeros((6, 157)), random.integers(0, 256, (150, 157))]
    feeds = [{"x": x.astype(np.uint8), "z": np.array(255, np.uint8), **({"w": w} if given else {})} for x in inputs]
    for feed, y in results(gpuconv.convert(model, targets=["wasm"], dims={"M": (1, 150)}), *feeds):
        assert np.array_equal(y, (np.int64(feed["x"]) - 255) @ (np.int64(w) - zeros))
    assert "exact_dots" in used and "gemm" not in used


@pytest.mark.parametrize(
    ("dtype", "left", "template"),
    [
        ("int16", "a = Cast <to = 6> (x)", "exact_dots"),
        ("uint16", "a = Cast <to = 6> (x)", "gemm"),
        ("int16", "b = Cast <to = 6> (x)  a = Add(b, one)", "gemm"),
        ("int32", "a = Min(x, one)", "gemm"),
        ("int32", "b = Min(x, one)  a = Max(b, low)", "exact_dots"),
    ],
)
def test_integers_take_dots_only_if_they_fit(used, random, dtype, left, template):
    w, ends = random.integers(-9, 9, (8, 8), np.int32), np.iinfo(dtype)
    constants = {"w": w, "one": np.int32(1), "low": np.int32(-(2**15))}
    model = parse(f"({dtype}[2, 8] x) => (int32[2, 8] y) {{ {left}  y = MatMul(a, w) }}", **constants)
    feed = {"x": random.choice([ends.min // (1 + 999 * (dtype == "int32")), ends.max], (2, 8)).astype(dtype)}
    [expected] = onnx.reference.ReferenceEvaluator(model).run(None, feed)
    for _, y in results(gpuconv.convert(model, targets=["wasm"]), feed):
        assert np.array_equal(y, expected)
    assert used == {template}


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_sums_of_any_length_along_each_axis(random, axis):
    """The longest are split into parts, of which the last is short or empty."""
    shape = [Symbol("rows", 1, 9, 1).size, 36, 12]
    shape[axis] = Symbol("length", 1, 2000, 1).size
    sizes = [
        [n if i == axis else rows if i == 0 else shape[i] for i in range(3)]
        for n, rows in ((1, 9), (14, 1), (45, 6), (1999, 7))
    ]
    graph, _ = trace(
        lambda x: [reduce(op, x - 5, [axis]) for op in ("add", "max")], normal(random, *sizes[0]), shapes=[shape]
    )
    assert_matches_interpreter(bundle_of(graph, "wasm"), graph, *({"x0": normal(random, *size)} for size in sizes))


@pytest.fixture(scope="module")
def chain():
    """Products whose rows each thread prepares in its own workspace, which must not outlive their step."""
    random = np.random.default_rng(0)
    text = (
        "(float[M, 256] x) => (float[M, 256] y) { a = MatMul(x, w)  b = Tanh(a)  c = MatMul(b, w)  y = MatMul(c, w) }"
    )
    model = parse(text, w=normal(random, 256, 256) / 16)
    bundle = gpuconv.convert(model, targets=["wasm"], dims={"M": (1, 200)}, weights="int4", arithmetic="int8")
    return bundle, [normal(random, rows, 256) for rows in (1, 1, 200, 3)]


def test_threads_change_no_result(chain, monkeypatch):
    bundle, inputs = chain
    found = []
    for threads, repeats in (1, 1), (2, 50), (7, 50):
        monkeypatch.setenv("GPUCONV_THREADS", str(threads))
        with gpuconv.Session(bundle) as session:
            found += [b"".join(session.run({"x": x})["y"].tobytes() for x in inputs) for _ in range(repeats)]
    assert len(set(found)) == 1


NODE = """
import { readFileSync } from "node:fs";
import { load } from "./gpuconv.js";
const inputs = JSON.parse(readFileSync(0))
  .map((x) => ({ x: { data: Float32Array.from(x.flat()), shape: [x.length, 256] } }));
const { Memory } = WebAssembly;
let memory;
WebAssembly.Memory = function (size) { return (memory = new Memory(size)); };
const model = await load(".", { threads: 3 });
await model.run(inputs[0]);
// Both workers start, and fall asleep once there is no work.
while (Atomics.load(new Int32Array(memory.buffer), SLEEPERS / 4) < 2) await new Promise((done) => setTimeout(done, 10));
let outputs;
for (let n = 0; n < 20; n++) outputs = await Promise.all(inputs.map((x) => model.run(x)));
console.log(JSON.stringify(outputs.map(({ y }) => [...y.data])));
"""


def test_node_runs_on_threads_and_still_exits(chain, tmp_path):
    bundle, inputs = chain
    bundle.save(tmp_path / "out")
    (tmp_path / "package.json").write_text('{"type": "module"}')
    (tmp_path / "out" / "main.js").write_text(NODE.replace("SLEEPERS", str(SLEEPERS)))
    given = json.dumps([x.tolist() for x in inputs])
    done = subprocess.run(
        ["node", "main.js"], cwd=tmp_path / "out", input=given, text=True, capture_output=True, timeout=120, check=True
    )
    with gpuconv.Session(bundle) as session:
        for x, y in zip(inputs, json.loads(done.stdout), strict=True):
            # Where only one side fuses its multiplications, an activation may round the other way.
            assert error(np.reshape(y, x.shape), session.run({"x": x})["y"]) < 0.01
