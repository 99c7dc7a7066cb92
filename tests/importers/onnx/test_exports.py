"""What exporters write for free sizes, against onnxruntime. `exported/make.py` made the files."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import gpuconv
from gpuconv.ir import index as ix
from gpuconv.ir import interpreter
from gpuconv.ir.control import Read, statements
from gpuconv.target import TARGETS
from tests import corpus
from tests.graphs import error, normal, parse, reference, run
from tests.importers.onnx.models import assert_matches_onnxruntime, load

f32, i64 = np.float32, np.int64
SIZES = {"zero": i64([0]), "one": i64([1]), "two": i64([2]), "last": i64([-1])}


def of_size(body, kind="float[?]", opset=19, **constants):
    """`f` is the length of x, as a float."""
    text = f"(float[n] x) => ({kind} y) {{ s = Shape(x)  f = Cast <to = 1> (s)  {body} }}"
    return parse(text, opset, **SIZES, **constants)


def open_end(far):
    body = "m = Mod(s, two)  even = Equal(m, zero)  end = Where(even, far, last)  y = Slice(x, zero, end)"
    return of_size(body, far=i64([far]))


def resized(attributes, opset=19):
    """As DINOv2 stretches its table of positions."""
    body = f"""p = Div(s, two)  g = Cast <to = 1> (p)  h = Add(g, nudge)  r = Div(h, side)
        k = Concat <axis = 0> (r, unit)  y = Resize <{attributes}> (table, {", " * (opset > 10)}k)"""
    table = np.sin(np.arange(21, dtype=f32)).reshape(7, 3)
    return of_size(body, "float[?, ?]", opset, nudge=f32(0.1), side=f32(7), unit=f32([1]), table=table)


SQUEEZE = """e = Equal(s, one)  q = If(e) <
    then_branch = a () => (float u) { u = Squeeze(x, zero) }, else_branch = b () => (float[?] v) { v = Identity(x) }>"""
MODELS = {
    **{path.stem: onnx.load(path) for path in sorted((Path(__file__).parent / "exported").glob("*.onnx"))},
    "open end": open_end(2**31 - 1),
    "open end of 64 bits": open_end(2**63 - 1),
    "positions": resized('mode = "cubic"'),
    "padded to a multiple": of_size(
        "d = Div(f, k)  c = Ceil(d)  m = Mul(c, k)  t = Cast <to = 7> (m)  p = Sub(t, s)"
        "  pads = Concat <axis = 0> (zero, p)  y = Pad(x, pads)",
        k=f32(6),
    ),
    "an uneven scale": of_size(
        'u = Unsqueeze(x, zero)  y = Resize <mode = "linear"> (u, , k)', "float[1, ?]", k=f32([1, 1.4142135])
    ),
    "a branch on floats": of_size(
        """r = Sqrt(f)  e = Less(r, k)  y = If(e) <
        then_branch = a () => (float[?] u) { u = Neg(x) }, else_branch = b () => (float[?] v) { v = Abs(x) }>""",
        k=f32(3.5),
    ),
}
IRREGULAR = of_size("r = Log(f)  m = Mul(r, f)  c = Cast <to = 7> (m)  y = Expand(k, c)", k=f32([3]))


def ranges(model, least=1, most=40):
    return {dim.dim_param: (least, most) for dim in model.graph.input[0].type.tensor_type.shape.dim if dim.dim_param}


def draw(random, model, n):
    dims = model.graph.input[0].type.tensor_type.shape.dim
    return {"x": normal(random, *(dim.dim_value or {"n": n, "m": 41 - n}[dim.dim_param] for dim in dims))}


def least(name):
    return 2 if name == "positions" else 1


@pytest.mark.parametrize("name", MODELS)
def test_every_size_is_right_without_asking_the_device(random, name):
    model = MODELS[name]
    graph = load(model, dims=ranges(model, least(name)))
    assert not any(isinstance(statement, Read) for statement in statements(graph.control))
    for n in range(least(name), 41):
        assert_matches_onnxruntime(model, graph, draw(random, model, n))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "name",
    [
        name if name in ("dilated_1d", "positions", "squeeze") else pytest.param(name, marks=pytest.mark.sweep)
        for name in MODELS
    ],
)
def test_on_every_target(random, name, target):
    model = MODELS[name]
    with gpuconv.Session(gpuconv.convert(model, targets=[target], dims=ranges(model, least(name)))) as session:
        for n in least(name), 6, 7, 13, 40:
            feed = draw(random, model, n)
            for key, expected in reference(model, feed).items():
                assert error(session.run(feed)[key], expected) < 1e-5


def test_a_dilated_convolution_is_planned_for_little_more_than_its_input():
    graph = load(MODELS["dilated"], dims={"n": (64, 2048), "m": (64, 2048)})
    assert [(ix.low(size), ix.high(size)) for size in graph.outputs["Identity:0"].shape[1:3]] == [(64, 2048)] * 2
    assert max(ix.high(ix.product(node.shape)) for node in graph.nodes) < 1.05 * 2048 * 2048 * 2


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    "transform", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", None]
)
def test_scales_from_sizes_in_every_mode(random, mode, transform):
    attributes = f'mode = "{mode}"' + f', coordinate_transformation_mode = "{transform}"' * bool(transform)
    model = resized(attributes, 19 if transform else 10)
    graph = load(model, dims={"n": (2, 40)})
    for n in range(2, 41, 2):
        assert_matches_onnxruntime(model, graph, draw(random, model, n))


@pytest.mark.parametrize("target", TARGETS)
def test_a_size_that_no_arithmetic_gives_comes_from_a_table(random, target):
    bundle = gpuconv.convert(IRREGULAR, targets=[target], dims={"n": (1, 500)})
    assert not bundle.manifest.notices
    with gpuconv.Session(bundle) as session:
        for n in 2, 77, 500:
            feed = draw(random, IRREGULAR, n)
            np.testing.assert_array_equal(session.run(feed)["y"], reference(IRREGULAR, feed)["y"])


def test_a_bound_may_still_name_a_size_that_needs_none():
    assert load(MODELS["open end"], dims={"n": (1, 9)}, bounds={"y": 9}).outputs["y"].shape


@pytest.mark.parametrize("far", [2**31 - 1, 2**63 - 1])
def test_an_open_end_that_data_chooses(random, far):
    model = parse(
        """(float[6] x, bool[1, 1] c) => (float[?] y) {
            e = Squeeze(c, zero)  end = Where(e, far, last)  y = Slice(x, one, end) }""",
        **SIZES,
        far=i64([far]),
    )
    with gpuconv.Session(gpuconv.convert(model, targets=["wasm"])) as session:
        for chosen in True, False:
            feed = {"x": normal(random, 6), "c": np.array([[chosen]])}
            np.testing.assert_array_equal(session.run(feed)["y"], reference(model, feed)["y"])


def test_an_output_keeps_the_axis_that_only_some_runs_would_drop():
    graph = load(of_size(f"{SQUEEZE}  y = Neg(q)"), dims={"n": (1, 4)})
    assert "keeps the axis of length 1" in graph.notices[0]
    for x in f32([2]), f32([1, 2, 3]):
        np.testing.assert_array_equal(interpreter.run(graph, {"x": x})["y"], -x, strict=True)


def test_a_rank_that_the_rest_cannot_take_fails_only_the_runs_that_have_it():
    graph = load(of_size(f"{SQUEEZE}  y = Concat <axis = 0> (q, x)"), dims={"n": (1, 4)})
    assert interpreter.run(graph, {"x": f32([1, 2])})["y"].tolist() == [1, 2, 1, 2]
    with pytest.raises(gpuconv.InputError, match="invalid at these shapes"):
        interpreter.run(graph, {"x": f32([1])})


def test_ranks_may_differ_within_a_branch_and_by_data(random):
    model = of_size(
        f"""big = Greater(x, k)  at = NonZero(big)  count = Shape <start = 1> (at)  single = Equal(count, one)
        p = If(single) <then_branch = c () => (int64[?] w) {{ w = Squeeze(at, one) }},
                        else_branch = d () => (int64[?, ?] z) {{ z = Identity(at) }}>
        rank = Shape(p)  many = Greater(s, zero)  total = ReduceSum <keepdims = 0> (x)  up = Greater(total, k)
        r = If(up) <then_branch = g () => (float[?] q) {{ {SQUEEZE} }},
                    else_branch = h () => (float[?] o) {{ o = Neg(x) }}>
        more = Shape(r)  y = Concat <axis = 0> (rank, more)""",
        "int64[?]",
        k=f32(0),
    )
    graph = load(model, dims={"n": (1, 4)})
    for x in [1], [-1], [1, -2], [3, 2, -1], [-1, -1]:
        assert_matches_onnxruntime(model, graph, {"x": f32(x)})


SEQUENCES = {
    "at": "p = SplitToSequence <axis = 1> (x, four)  y = SequenceAt(p, back)",
    "at, from data": "p = SplitToSequence <keepdims = 0> (x)  y = SequenceAt(p, i)",
    "uneven": """p = SplitToSequence <axis = -1> (x, parts)  q = SequenceErase(p, first)
        y = ConcatFromSequence <axis = 1> (q)""",
    "insert": """n = Neg(x)  p = SequenceConstruct(x, x)  q = SequenceInsert(p, n, back)  r = Identity(q)
        y = ConcatFromSequence <axis = -1, new_axis = 1> (r)""",
    "rows joined": "p = SplitToSequence <axis = 1, keepdims = 0> (x)  y = ConcatFromSequence <axis = 0> (p)",
    "length": "p = SplitToSequence <axis = 1> (x, four)  n = SequenceLength(p)  y = Cast <to = 1> (n)",
    "map": """p = SplitToSequence(x)
        q = SequenceMap <body = g (float[] a, float[] b) => (float[] c) { c = Mul(a, b) }> (p, x)
        y = ConcatFromSequence <axis = 0> (q)""",
    "from a branch": """c = Greater(i, first)  p = If(c) <
        then_branch = a () => (seq(float[]) u) { u = SequenceConstruct(x, x) },
        else_branch = b () => (seq(float[]) v) { v = SplitToSequence(x) }>  y = ConcatFromSequence <axis = 0> (p)""",
}


def with_sequences(body):
    text = f"(float[3, 10] x, int64 i) => (float[] y) {{ {body} }}"
    return parse(text, 18, four=i64(4), back=i64(-1), first=i64(0), parts=i64([2, 3, 5]))


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences(random, name):
    model = with_sequences(SEQUENCES[name])
    for i in -2, 1:
        assert_matches_onnxruntime(model, load(model), {"x": normal(random, 3, 10), "i": np.array(i)})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = SplitToSequence(x)", "is a sequence"),
        ("p = SplitToSequence(x)  y = SequenceAt(p, four)", "outside a sequence of 3"),
        ("p = SplitToSequence <axis = 1> (x, four)  y = SequenceAt(p, i)", "--fix i="),
        (
            """p = SequenceConstruct(x)  q = Loop(i, , p) <
            body = g (int64 n, bool c, seq(float[]) a) => (bool d, seq(float[]) b) {
            d = Identity(c)  b = SequenceInsert(a, x) }>  y = SequenceAt(q, back)""",
            "starts empty",
        ),
    ],
)
def test_sequences_that_are_refused(body, message):
    with pytest.raises(gpuconv.ModelError, match=message):
        load(with_sequences(body))


@pytest.mark.parametrize("target", TARGETS)
def test_the_phase_of_a_real_bin_is_that_of_the_framework(random, target):
    """torch's `angle` is exported so that it gives -π where the imaginary part is 0, and torch gives π."""
    model = parse(
        """(float[1, 200] x) => (float[?, ?, ?] y) {
            t = STFT(x, hop, , width)  re = Gather <axis = 3> (t, zero)  im = Gather <axis = 3> (t, one)
            ratio = Div(im, re)  a = Atan(ratio)  more = Add(a, pi)  less = Sub(a, pi)  up = Greater(im, none)
            left = Less(re, none)  turned = Where(up, more, less)  y = Where(left, turned, a) }""",
        hop=5, width=20, zero=0, one=1, pi=f32(np.pi), none=f32(0),
    )  # fmt: skip
    x = normal(random, 1, 200)
    expected = np.angle(np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), 20, 1)[:, ::5]))
    assert error(run(gpuconv.convert(model, targets=[target]), {"x": x})["y"], expected) < 1e-4


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["kokoro", "kokoro-int8"])
def test_kokoro(name):
    """Its waveform hangs on phases that rounding flips, so the lengths of the sounds are compared, and the pitch."""
    model, feed = onnx.load(corpus.model_path(name)), corpus.inputs(name)
    compared = ["/encoder/Div_output_0", *["/encoder/F0_proj/Conv_output_0"] * (name == "kokoro")]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, compared))
    bundle = gpuconv.convert(model, targets=["wasm"], dims={"sequence_length": (2, 16)}, bounds={"/encoder/Range": 96})
    actual, expected = run(bundle, feed), reference(model, feed)
    assert all(error(actual[key], expected[key]) < corpus.tolerance(name) for key in compared)
    assert actual["waveform"].shape == (1, 600 * np.rint(actual[compared[0]]).clip(1).sum())
    assert np.isfinite(actual["waveform"]).all()
