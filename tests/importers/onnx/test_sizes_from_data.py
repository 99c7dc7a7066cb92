"""Operators whose results have sizes that the data decides, on every target and against onnxruntime."""

import numpy as np
import pytest

import gpuconv
from gpuconv.ir import index as ix
from gpuconv.ir import interpreter
from gpuconv.ir.control import Read, statements
from gpuconv.target import TARGETS
from tests.graphs import error, normal, parse, reference
from tests.importers.onnx.models import load

_random = np.random.default_rng(0)
X = normal(_random, 6, 20)
HUGE = np.int64([2**63 - 1])


def case(text, feeds, options=None, opset=18, **weights):
    arrays = [{name: np.asarray(value) for name, value in feed.items()} for feed in feeds]
    return parse(text, opset, **weights), arrays, options or {}


def digits(most, *shape, dtype=np.int64):
    return _random.integers(0, most, shape).astype(dtype)


def detections(batch, classes, count):
    corners = _random.uniform(0, 10, (batch, count, 2))
    boxes = np.concatenate([corners, corners + _random.uniform(-2, 3, corners.shape)], 2)
    return {"boxes": np.float32(boxes), "scores": np.float32(_random.uniform(size=(batch, classes, count)).round(2))}


CASES = {
    "NonZero, and what reads it": case(
        """(float[N, 4, 5] x) => (int64[3, ?] y, float[?] kept, float total) {
            y = NonZero(x)
            rows = Transpose(y)
            kept = GatherND(x, rows)
            total = ReduceSum <keepdims = 0> (kept)
        }""",
        [{"x": x.reshape(-1, 4, 5)} for x in (np.maximum(X, 0), X * 0, X[:1], X[:0], X)],
        {"dims": {"N": (0, 6)}},
    ),
    "heavy operators on any number of rows": case(
        """(float[6, 2, 2, 5] x, bool[6] mask) => (float[?, 3, 1, 4] conv, float[?, 20] joined, float[?, 2] v,
                int64[?, 2] i, float[?, 20] sums, float[6, 2, 2, 5] put, float[?, 20] norm, float[6, ?] weights,
                float[6, 20] mixed, float[?, 20] tail) {
            kept = Compress <axis = 0> (x, mask)
            conv = Conv(kept, w)
            rows = Flatten(kept)
            all = Flatten(x)
            joined = Concat <axis = 0> (rows, all, rows)
            v, i = TopK(rows, two)
            sums = CumSum(rows, zero)
            found = NonZero(mask)
            places = Transpose(found)
            updates = Neg(kept)
            put = ScatterND(x, places, updates)
            norm = LayerNormalization(rows, gain)
            keys = Transpose(rows)
            scores = MatMul(all, keys)
            weights = Softmax(scores)
            mixed = MatMul(weights, rows)
            tail = Slice(rows, two, end)
        }""",
        [
            {"x": X.reshape(6, 2, 2, 5), "mask": np.array(mask, bool)}
            for mask in ([1, 0, 1, 1, 0, 1], [0] * 6, [0, 0, 0, 0, 0, 1])
        ],
        w=normal(_random, 3, 2, 2, 2),
        gain=X[0],
        two=[2],
        zero=0,
        end=HUGE,
    ),
    "Compress": case(
        """(float[N, 20] x, bool[M] mask) => (float[?, 20] rows, float[N, ?] columns, float[?] flat, float[?, ?] y) {
            rows = Compress <axis = 0> (x, mask)
            columns = Compress <axis = -1> (x, mask)
            flat = Compress(x, mask)
            across = Transpose(rows)
            y = MatMul(across, rows)
        }""",
        [
            {"x": X[:n], "mask": mask}
            for n, mask in [(6, X[0] > 0), (4, X[1, :3] > -9), (6, X[0] > 9), (1, X[0, :1] < 9)]
        ],
        {"dims": {"N": (1, 6), "M": (1, 20)}},
    ),
    "Unique, sorted": case(
        "(float[N] x) => (float[?] y, int64[?] i, int64[?] j, int64[?] n) { y, i, j, n = Unique(x) }",
        [{"x": digits(most, n, dtype=np.float32) - 3} for most, n in [(9, 40), (1, 7), (999, 40), (5, 1), (5, 0)]],
        {"dims": {"N": (0, 40)}},
    ),
    "Unique slices, as they occur": case(
        """(int64[3, N, 1] x) => (int64[3, ?, 1] y, int64[?] i, int64[?] j, int64[?] n) {
            y, i, j, n = Unique <axis = 1, sorted = 0> (x)
        }""",
        [{"x": digits(most, 3, n, 1)} for most, n in [(2, 30), (3, 30), (1, 4)]],
        {"dims": {"N": (1, 30)}},
    ),
    "NonMaxSuppression without a limit": case(
        """(float[2, N, 4] boxes, float[2, 3, N] scores, float least) => (int64[?, 3] y) {
            y = NonMaxSuppression(boxes, scores, most, overlap, least)
        }""",
        [detections(2, 3, n) | {"least": np.float32(least)} for n, least in [(90, 0.1), (90, 2), (5, 0), (40, 0.5)]],
        {"dims": {"N": (0, 90)}},
        most=HUGE,
        overlap=np.float32([0.3]),
    ),
    "NonMaxSuppression of centres, with a limit from data": case(
        """(float[1, 40, 4] corners, float[1, 2, 40] scores, int64[1] most) => (int64[?, 3] y) {
            boxes = Abs(corners)
            y = NonMaxSuppression <center_point_box = 1> (boxes, scores, most, overlap)
        }""",
        [dict(zip(["corners", "scores"], detections(1, 2, 40).values()), most=[most]) for most in (3, 0, 17, 99)],
        overlap=np.float32([0.6]),
    ),
    "Range": case(
        """(int64 a, int64 b, int64 d, float f, float g) => (int64[?] y, int64[?] up, float[?] z) {
            y = Range(a, b, d)
            up = Range(zero, b, one)
            z = Range(half, f, g)
        }""",
        [
            {"a": a, "b": b, "d": d, "f": np.float32(f), "g": np.float32(g)}
            for a, b, d, f, g in [(1, 10, 3, 21.5, 3), (7, -4, -2, -2, -0.75), (5, 5, 1, 0, 1), (0, 1, 9, 0.6, 7)]
        ],
        zero=0,
        one=1,
        half=np.float32(0.5),
    ),
    "Slice and TopK": case(
        """(float[N, 20] x, int64[1] a, int64[1] b, int64[1] k)
            => (float[?, ?] y, float[?, ?] back, float[?, ?] tail, float[?, ?] window, float[?, ?] v, int64[?, ?] i) {
            y = Slice(x, a, b, one, three)
            minus = Neg(three)
            back = Slice(x, a, b, one, minus)
            tail = Slice(x, a, end)
            stop = Add(a, three)
            window = Slice(x, a, stop, one)
            v, i = TopK(x, k)
        }""",
        [
            {"x": X[:n], "a": [a], "b": [b], "k": [k]}
            for n, a, b, k in [(6, 2, 17, 3), (3, -2, 1, 20), (6, 18, -99, 0), (1, -99, 99, 1), (6, 99, 0, 7)]
        ],
        {"dims": {"N": (1, 6)}},
        one=[1],
        three=[3],
        end=HUGE,
    ),
    "ConstantOfShape, Expand, Tile and OneHot": case(
        """(float[N, 1] x, int64[2] s, int64[2] r, int64[3] hot)
                => (float[?, ?] zeros, float[?, ?] y, float[?, ?] z, float[3, ?] one_hot) {
            zeros = ConstantOfShape(s)
            y = Expand(x, s)
            z = Tile(x, r)
            depth = ReduceSum <keepdims = 0> (s)
            one_hot = OneHot(hot, depth, values)
        }""",
        [
            {"x": X[:n, :1], "s": s, "r": r, "hot": [0, -1, 4]}
            for n, s, r in [(3, [3, 4], [2, 3]), (3, [1, 2], [0, 1]), (1, [5, 0], [1, 1])]
        ],
        {"dims": {"N": (1, 6)}, "bounds": {"z": 4}},
        values=np.float32([-1, 2]),
    ),
    "Pad": case(
        """(float[6, 20] x, int64[2] p) => (float[6, ?] y, float[?, 20] z) {
            y = Pad(x, p, fill, one)
            z = Pad <mode = "reflect"> (x, p, "", zero)
        }""",
        [{"x": X, "p": p} for p in ([2, 3], [0, 0], [-2, 1], [1, -3])],
        fill=np.float32(7),
        zero=[0],
        one=[1],
    ),
    "Reshape and Split": case(
        """(float[6, 20] x, int64[3] s, int64[1] n, int64[3] parts)
                => (float[?, ?, ?] y, float[?, ?] z, float[6, ?] a, float[6, ?] b, float[6, ?] c) {
            y = Reshape(x, s)
            rows = Concat <axis = 0> (n, rest)
            z = Reshape(x, rows)
            a, b, c = Split <axis = 1> (x, parts)
        }""",
        [
            {"x": X, "s": s, "n": [n], "parts": parts}
            for s, n, parts in [([2, 3, 20], 4, [5, 6, 9]), ([0, -1, 4], 0, [0, 20, 0]), ([1, 1, -1], 120, [1, 0, 19])]
        ],
        rest=[-1],
    ),
    "Resize": case(
        """(float[1, 1, 6, 20] x, int64[2] s) => (float[1, 1, ?, ?] y, float[1, 1, ?, ?] z) {
            sizes = Concat <axis = 0> (ones, s)
            y = Resize <mode = "linear"> (x, "", "", sizes)
            z = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, "", "", sizes)
        }""",
        [{"x": X[None, None], "s": s} for s in ([12, 7], [6, 20], [1, 33])],
        ones=[1, 1],
    ),
}


def on_targets(names):
    """Shaders are slow to compile, so the GPU targets take turns unless all tests are asked for."""
    return [
        pytest.param(name, target, marks=pytest.mark.sweep if target == ("webgpu", "webgl")[number % 2] else ())
        for number, name in enumerate(names)
        for target in TARGETS
    ]


def assert_same(run, model, feeds):
    for feed in feeds:
        actual = run(feed)
        for name, expected in reference(model, feed).items():
            assert actual[name].dtype == expected.dtype, name
            assert error(actual[name], expected) <= (1e-5 if expected.dtype.kind == "f" else 0), name


@pytest.mark.parametrize("name", CASES)
def test_the_interpreter_matches(name):
    model, feeds, options = CASES[name]
    graph = load(model, **options)
    assert_same(lambda feed: interpreter.run(graph, feed), model, feeds)


@pytest.mark.parametrize(("name", "target"), on_targets(CASES))
def test_every_target_matches(name, target):
    model, feeds, options = CASES[name]
    with gpuconv.Session(gpuconv.convert(model, targets=[target], **options)) as session:
        assert_same(session.run, model, feeds)


@pytest.mark.parametrize("target", TARGETS)
def test_passing_a_bound_fails_that_run_alone(target):
    model = parse("(float[20] x) => (int64[1, found] y) { y = NonZero(x) }")
    with gpuconv.Session(gpuconv.convert(model, targets=[target], bounds={"found": 5})) as session:
        with pytest.raises(gpuconv.InputError, match=r"outside its bound, 0\.\.5.*--bound y=N"):
            session.run({"x": np.float32(np.arange(20) < 6)})
        assert_same(session.run, model, [{"x": np.float32(np.arange(20) % 4 == 1)}])


def of_x_and_n(body):
    """A model of x [6, 20] and one number n, with a few constant vectors."""
    vectors = {"zero": [0], "one": [1], "three": [3], "rest": [-1], "twenty": [20]}
    return parse(f"(float[6, 20] x, int64[1] n) => (float[?, ?] y) {{ {body} }}", 18, **vectors, least=0, most=3)


@pytest.mark.parametrize(
    ("body", "values", "reads", "planned"),
    [
        ("a = Clip(n, least, most) b = Add(a, three) y = Slice(x, a, b)", [-5, 2, 9], 0, (3, 20)),
        ("b = Add(n, three) y = Slice(x, n, b)", [-5, -2, 2, 5], 1, (3, 20)),
        ("s = Concat <axis = 0> (n, three) y = Reshape(x, s)", [40, -1], 0, (40, 3)),
        ("s = Concat <axis = 0> (one, n) y = Expand(x, s)", [1, 20], 0, (6, 20)),
        ("s = Concat <axis = 0> (three, n) a, y = Split <axis = 1> (x, s)", [17], 0, (6, 17)),
        ("y, i = TopK(x, n)", [0, 20], 1, (6, 20)),
        ("a = Clip(n, least, most) s = Concat <axis = 0> (a, a) y = ConstantOfShape(s)", [-1, 2, 7], 1, (3, 3)),
        ("s = Concat <axis = 0> (n, three) y = ConstantOfShape(s)", [0, 1024], 1, (1024, 3)),
        ("a = Greater(x, x) b = Not(a) c = Cast <to = 7> (b) s = ReduceSum <keepdims = 0> (c, one) "
         "t = Slice(s, zero, one) u = Concat <axis = 0> (t, one) y = Tile(x, u)", [0], 1, (120, 20)),
    ],
)  # fmt: skip
def test_only_what_cannot_be_inferred_is_read_and_bounds_are_proved(body, values, reads, planned):
    model = of_x_and_n(body)
    graph = load(model)
    assert sum(isinstance(statement, Read) for statement in statements(graph.control)) == reads
    assert tuple(map(ix.high, graph.outputs["y"].shape)) == planned
    assert_same(lambda feed: interpreter.run(graph, feed), model, [{"x": X, "n": np.int64([n])} for n in values])


@pytest.mark.parametrize(
    ("body", "n", "message"),
    [
        ("s = Concat <axis = 0> (n, three) y = Reshape(x, s)", 39, "does not fit"),
        ("s = Concat <axis = 0> (n, rest) y = Reshape(x, s)", 7, "cannot reshape"),
        ("s = Concat <axis = 0> (one, n) y = Expand(x, s)", 2, "does not broadcast"),
        ("s = Concat <axis = 0> (three, n) y, b = Split <axis = 1> (x, s)", 16, "do not make up"),
        ("y, i = TopK(x, n)", 21, "k is outside"),
        ("s = Concat <axis = 0> (n, three) y = ConstantOfShape(s)", -1, "outside its bound"),
        ("p = Concat <axis = 0> (n, zero, n, zero) y = Pad(x, p)", -4, "padding is outside"),
        ("r = Range(zero, twenty, n) y = Gather(x, r)", 0, "step of a range is 0"),
    ],
)
def test_an_invalid_size_fails_the_run(body, n, message):
    bundle = gpuconv.convert(of_x_and_n(body), targets=["wasm"])
    with gpuconv.Session(bundle) as session, pytest.raises(gpuconv.InputError, match=message):
        session.run({"x": X, "n": np.int64([n])})


def test_bounds_that_multiply_into_an_absurd_plan_are_asked_for():
    model = parse("(int64[4] s) => (float[?, ?, ?, ?] y) { y = ConstantOfShape(s) }")
    with pytest.raises(gpuconv.UnsupportedError, match=r"give --bound y=N.*give --fix s=VALUE$"):
        load(model)
    graph = load(model, bounds={"y": 9})
    assert_same(lambda feed: interpreter.run(graph, feed), model, [{"s": np.int64([2, 9, 1, 3])}])


@pytest.mark.sweep
@pytest.mark.parametrize("target", TARGETS)
def test_suppression_of_thousands_of_boxes_in_many_classes(target):
    feed = detections(1, 80, 8400) | {"scores": np.float32(_random.uniform(size=(1, 80, 8400)) ** 300)}
    model = parse(
        """(float[1, 8400, 4] boxes, float[1, 80, 8400] scores) => (int64[?, 3] y) {
            y = NonMaxSuppression(boxes, scores, most, overlap, least)
        }""",
        most=HUGE,
        overlap=np.float32([0.45]),
        least=np.float32([0.25]),
    )
    with gpuconv.Session(gpuconv.convert(model, targets=[target])) as session:
        assert_same(session.run, model, [feed])
