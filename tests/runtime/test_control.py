"""Control flow that the data decides, against onnxruntime."""

import numpy as np
import pytest

import gpuconv
from gpuconv.importers import import_model
from gpuconv.ir import interpreter
from gpuconv.options import Interface
from gpuconv.profile.measure import profile
from gpuconv.target import TARGETS
from tests.graphs import error, parse, reference
from tests.runtime.control_cases import CASES, NO, YES, X

TIGHT = {"max_binding_bytes": 320, "max_texture_size": 5}
PLACES = [*((target, {}) for target in TARGETS), ("webgpu", TIGHT), ("webgl", TIGHT)]
UNTIL, COUNTED, GROWING = list(CASES.values())[-3:]


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert actual[name].dtype == array.dtype and error(actual[name], array) < 1e-5, name


@pytest.mark.parametrize("name", CASES)
def test_the_interpreter_matches(name):
    model, feeds, options = CASES[name]
    graph = import_model(model, Interface.parse(**options))
    for feed in feeds:
        assert_same(interpreter.run(graph, feed), reference(model, feed))


@pytest.mark.parametrize(("target", "limits"), PLACES)
@pytest.mark.parametrize("name", CASES)
def test_every_target_matches(name, target, limits, tmp_path):
    model, feeds, options = CASES[name]
    gpuconv.convert(model, targets=[target], limits=limits, **options).save(tmp_path)
    with gpuconv.Session(gpuconv.load(tmp_path)) as session:
        for feed in feeds:
            assert_same(session.run(feed), reference(model, feed))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("case", "bad", "message"),
    [
        (UNTIL, {"goal": np.float32(1e9)}, r"number of trips is outside its bound, 0\.\.8.*--bound"),
        (COUNTED, {"n": np.int64(7)}, "row: .*index"),
        (GROWING, {"n": np.int64(9)}, r"carried value is outside its bound, 0\.\.12"),
    ],
)
def test_a_fault_within_a_loop_fails_that_run_alone(target, case, bad, message):
    model, [feed, *_], options = case
    with gpuconv.Session(gpuconv.convert(model, targets=[target], **options)) as session:
        with pytest.raises(gpuconv.InputError, match=message):
            session.run(feed | bad)
        assert_same(session.run(feed), reference(model, feed))


def test_only_what_changes_is_computed_on_each_trip():
    model, [feed, *_], options = UNTIL
    report = profile(
        gpuconv.convert(model, targets=["wasm"], **options), inputs=feed, runs=5, seconds=0.01, roofline=False
    )
    flops = {name: row["flops"] for row in report["kernels"] for name in row["sources"] if "matmul" in row["name"]}
    product, trips = 2 * 6 * 20 * 20, len(reference(model, feed)["sums"])
    assert trips > 2 and (flops["fixed"] // product, flops["kept"] // product) == (1, trips)


def test_a_default_bound_is_told_and_a_wrong_name_refused():
    [notice] = [text for text in gpuconv.convert(COUNTED[0]).manifest.notices if "trips" in text]
    assert "1,024" in notice and "--bound p=N" in notice
    with pytest.raises(gpuconv.UsageError, match=r"--bound names 'nothing'.*'trips'"):
        gpuconv.convert(COUNTED[0], bounds={"nothing": 3})


def test_a_branch_that_is_invalid_at_these_shapes_fails_only_when_taken():
    model = parse("""(bool c, float[6, 20] x) => (float[6, 20] y) {
        y = If(c) <
            then_branch = a () => (float[6, 20] t) { t = Neg(x) },
            else_branch = b () => (float[6, 20] e) { e = MatMul(x, x) }>
    }""")
    with gpuconv.Session(gpuconv.convert(model)) as session:
        assert np.array_equal(session.run({"c": YES, "x": X})["y"], -X)
        with pytest.raises(gpuconv.InputError, match="invalid at these shapes: MatMul"):
            session.run({"c": NO, "x": X})


def test_a_short_fixed_loop_needs_no_statements_and_an_endless_one_is_refused():
    model, [feed, *_], _ = COUNTED
    bundle = gpuconv.convert(model, fix={"n": feed["n"]})
    assert bundle.plan().control is None
    with gpuconv.Session(bundle) as session:
        assert_same(session.run({"x": X}), reference(model, feed))
    with pytest.raises(gpuconv.UnsupportedError, match="more than 1,000,000 trips"):
        gpuconv.convert(model, fix={"n": 10**12})
