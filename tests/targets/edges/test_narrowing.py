"""64-bit values are computed in 32 bits. Each is right, as numpy has it, or is refused with the cause."""

import numpy as np
import pytest

import gpuconv
from gpuconv.importers import import_model
from gpuconv.importers.tensorflow import TENSORFLOW
from gpuconv.importers.tfjs.graph.operators import OPERATORS as TFJS
from gpuconv.ir import interpreter
from gpuconv.options import Interface
from gpuconv.passes import simplify
from tests.graphs import parse, reference, run
from tests.nn import harness
from tests.targets.edges.pack import Pack

LEAST, MOST = -(2**31), 2**31 - 1
i64, u64, f64 = np.int64, np.uint64, np.float64

# An operator, its attributes, operands whose result just fits, that result, and operands whose result does not.
EDGES = [
    ("Div", {}, [i64([LEAST]), i64([1])], [LEAST], [[LEAST], [-1]]),
    ("Neg", {}, [i64([LEAST + 1])], [MOST], [[LEAST]]),
    ("Abs", {}, [i64([LEAST + 1])], [MOST], [[LEAST]]),
    ("Sub", {}, [i64([-1]), i64([MOST])], [LEAST], [[-2], [MOST]]),
    ("Pow", {}, [i64([-2]), i64([31])], [LEAST], [[2], [31]]),
    ("Mod", {}, [i64([MOST - 1]), i64([MOST])], [MOST - 1], None),
    ("BitShift", {"direction": "LEFT"}, [u64([1, 0]), u64([31, 200])], [2**31, 0], [[1, 0], [32, 0]]),
    ("Cast", {"to": 13}, [i64([MOST])], [MOST], [[-1]]),
    ("Cast", {"to": 7}, [u64([MOST])], [MOST], [[2**31]]),
    ("Cast", {"to": 7}, [f64([2**24 - 1])], [2**24 - 1], [[2**24 + 1]]),
    ("ReduceSum", {}, [i64([MOST, MOST, LEAST])], [MOST - 1], [[MOST, MOST, MOST]]),
    ("MatMul", {}, [i64([[3, -1]]), i64([2**30, 2**30 + 1])], [MOST], [[[2**30 + 4, -(2**30)]], [2**30, 2**30]]),
    ("Mul", {}, [f64([1e19, np.inf]), f64([1e19, 2])], [1e38, np.inf], [[1e30, 1], [1e30, 1]]),
    ("Div", {}, [f64([1, 1]), f64([0, 4])], [np.inf, 0.25], [[1e30, 1], [1e-30, 1]]),
    ("Exp", {}, [f64([88])], [np.exp(88)], [[100]]),
    ("ReduceProd", {}, [f64([np.inf, 2])], [np.inf], [[1e30, 1e30]]),
    ("MatMul", {}, [f64([[1e19, 1]]), f64([1e19, 1])], [1e38], [[[1e30, 1e30]], [1e30, -1e30]]),
]


def test_a_result_that_outgrows_32_bits_fails_the_run(target):
    pack = Pack()
    for op, attributes, operands, result, _ in EDGES:
        pack.output(op, *operands, equals=result, **attributes)
    with pack.session(target) as session:
        pack.compare(session, pack.feed)
        for op, _, operands, _, beyond in EDGES:
            if beyond:
                changed = {pack.input(old): np.array(new, old.dtype) for old, new in zip(operands, beyond)}
                with pytest.raises(gpuconv.InputError, match=rf"^{op}.*32 bits"):
                    session.run(pack.feed | changed)


def test_an_infinity_may_be_cast_where_it_is_not_used(target):
    """As T5 does for the buckets of its relative positions."""
    model = parse("""(float[3] x) => (int64[3] y) {
        l = Log(x) far = Cast <to = 7> (l) near = Cast <to = 7> (x) two = Constant <value_float = 2.0> ()
        small = Less(x, two) y = Where(small, near, far)
    }""")
    assert run(gpuconv.convert(model, targets=[target]), {"x": np.float32([0, 1, 30])})["y"].tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    ("graph", "constants"),
    [
        ("(int64[1] x) => (int64[?] y) { r = Range(a, b, c) y = Add(r, x) }", {"a": 0, "b": 6 * 10**9, "c": 300_000}),
        ("(int64[1] x) => (int64[?] y) { r = Range(a, b, c) y = Add(r, x) }", {"a": 0, "b": -6 * 10**9, "c": -300_000}),
        ("(double[1] x) => (double[1] y) { a = Mul(x, k) y = Div(a, k) }", {"k": 1e60}),
        ("(double[1] x) => (double[1] y) { a = Mul(x, k) y = Div(a, k) }", {"k": 1e-60}),
        ("(double[2] x) => (double[2] y) { y = Mul(x, k) }", {"k": [1, -1e60]}),
        ("(double[1] x) => (double[1] y) { y = Max(x, k) }", {"k": 1e60}),
    ],
)
def test_a_constant_that_outgrows_32_bits_is_refused(graph, constants):
    with pytest.raises(gpuconv.UnsupportedError, match=r"holds .* in 32 bits"):
        gpuconv.convert(parse(graph, **constants))


def test_huge_constants_that_change_nothing_are_kept():
    model = parse(
        "(double[3] x) => (double[3] y, bool[3] z) { c = Clip(x, a, b) y = Mul(c, w) z = Less(x, b) }",
        a=np.finfo(f64).min,
        b=1e300,
        w=[1, 1e-60, 2],
    )
    y, z = interpreter.run(simplify(import_model(model, Interface())), {"x": f64([3e38, 1, -4])}).values()
    np.testing.assert_allclose(y, [3e38, 0, -8])
    assert z.all()


def test_fix_refuses_a_value_that_would_be_infinite():
    with pytest.raises(gpuconv.InputError, match="not float32"):
        gpuconv.convert(parse("(float x, float k) => (float y) { y = Mul(x, k) }"), fix={"k": 1e60})


def test_positions_that_outgrow_32_bits_on_their_way_fail_the_run(target):
    """A range over a free size, its remainders, and those as indices. Ranges that span over 2³¹ compare rightly."""
    model = parse(
        """(float[n] x) => (int64[n] y, float[n] z, bool[?] below) {
            n = Size(x)  i = Range(zero, n, one)  far = Range(least, most, step)  below = Less(far, billion)
            big = Mul(i, step)  y = Mod(big, prime)  z = Gather(table, y) }""",
        zero=0, one=1, step=10**6, prime=97, least=-2 * 10**9, most=2 * 10**9, billion=10**9,
        table=np.arange(97, dtype=np.float32),
    )  # fmt: skip
    with gpuconv.Session(gpuconv.convert(model, targets=[target], dims={"n": (1, 9000)})) as session:
        feed = {"x": np.zeros(2148, np.float32)}
        for actual, expected in zip(session.run(feed).values(), reference(model, feed).values(), strict=True):
            np.testing.assert_array_equal(actual, expected)
        with pytest.raises(gpuconv.InputError, match="does not fit the 32 bits"):
            session.run({"x": np.zeros(5000, np.float32)})


@pytest.mark.parametrize("ending", ["y = Mod(r, prime)", "i = Mod(r, prime) y = Gather(table, i)"])
def test_the_remainders_of_a_range_past_32_bits_fail_the_run(target, ending):
    model = parse(
        f"(int64[1] x) => (int64[?] z) {{ r = Range(zero, end, step) {ending} z = Add(y, x) }}",
        zero=0, end=6 * 10**9, step=300_000, prime=97, table=np.arange(97) ** 2,
    )  # fmt: skip
    with pytest.raises(gpuconv.InputError, match="does not fit the 32 bits"):
        run(gpuconv.convert(model, targets=[target]), {"x": i64([0])})


def tenths(random, count):
    """Ranges whose limit is a whole number of steps away, but for rounding."""
    first = random.integers(-30, 30, count) / 10
    step = random.integers(1, 20, count) * random.choice([-0.1, 0.1], count)
    rows = np.stack([first, first + step * random.integers(-1, 9, count), step], 1)
    return np.float32([[0, 0.3, 0.1], [0.1, 3.1, 1], [-0.25, 0.25, 0.5], [0.25, -0.25, 0.5], [0, 1, 0.3], *rows])


def test_a_float_range_has_the_length_that_onnxruntime_gives(target, random):
    model = parse("(float a, float b, float c) => (float[?] y) { y = Range(a, b, c) }")
    with gpuconv.Session(gpuconv.convert(model, targets=[target])) as session:
        for row in tenths(random, 150):
            feed = dict(zip("abc", map(np.asarray, row)))
            expected = reference(model, feed)["y"]
            np.testing.assert_allclose(session.run(feed)["y"], expected, atol=1e-5)
            assert import_model(model, Interface.parse(fix=feed)).outputs["y"].shape == expected.shape


@pytest.mark.parametrize(("table", "counted_in"), [(TENSORFLOW, np.float32), (TFJS, f64)], ids=["TFLite", "TF.js"])
def test_a_float_range_of_tensorflow_has_one_length(random, table, counted_in):
    arange = table["Range"].function
    at_run_time = harness.trace(arange, *[((), np.dtype(np.float32))] * 3)
    for row in tenths(random, 50):
        first, last, step = row.astype(counted_in)
        folded = harness.apply(lambda x, row=row: arange(*map(x.builder.constant, row)), row)
        assert len(folded) == len(harness.run(at_run_time, *row)) == max(np.ceil((last - first) / step), 0)


def test_a_float64_range_that_float32_cannot_count_fails_the_run():
    model = parse("(double b) => (double[?] y) { y = Range(a, b, c) }", a=0.0, c=0.1)
    with gpuconv.Session(gpuconv.convert(model, targets=["wasm"])) as session:
        assert len(session.run({"b": f64(0.35)})["y"]) == 4
        with pytest.raises(gpuconv.InputError, match="last step"):
            session.run({"b": f64(0.3)})


def test_tensorflow_never_wraps_on_the_way_to_a_result_that_fits():
    a, b = np.int32([LEAST, MOST, -7, 7]), np.int32([3, -3, 2, 2])
    np.testing.assert_array_equal(harness.apply(TENSORFLOW["FloorDiv"].function, a, b), a // b)
    mean = TENSORFLOW["Mean"].function
    assert harness.apply(lambda x: mean(x, x.builder.constant([0])), np.full(300, 100, np.int8)) == 100
