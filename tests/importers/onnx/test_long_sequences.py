"""Recurrent layers and scans that run as loops, on every target and against onnxruntime."""

import numpy as np
import pytest

import gpuconv
from tests.graphs import normal, parse
from tests.importers.onnx.models import load
from tests.importers.onnx.test_sizes_from_data import assert_same, case, on_targets

_random = np.random.default_rng(0)
X = normal(_random, 150, 2, 3)

CASES = {
    "a bidirectional LSTM over any length": case(
        """(float[T, B, 3] x) => (float[T, 2, B, 4] y, float[2, B, 4] h, float[2, B, 4] c) {
            y, h, c = LSTM <hidden_size = 4, direction = "bidirectional"> (x, w, r)
        }""",
        [{"x": X}, {"x": X[:1, :1]}, {"x": X[:7]}],
        {"dims": {"T": (1, 5000), "B": (1, 2)}},
        w=normal(_random, 2, 16, 3),
        r=normal(_random, 2, 16, 4) / 2,
    ),
    "a reversed GRU with lengths": case(
        """(float[150, 2, 3] x, int32[2] lengths) => (float[150, 1, 2, 4] y, float[1, 2, 4] h) {
            y, h = GRU <hidden_size = 4, direction = "reverse"> (x, w, r, "", lengths)
        }""",
        [{"x": X, "lengths": np.int32(lengths)} for lengths in ([150, 3], [1, 77])],
        w=normal(_random, 1, 12, 3),
        r=normal(_random, 1, 12, 4) / 2,
    ),
    "a Scan over any length": case(
        """(float[T, 2, 3] x, float[2, 3] start) => (float[2, 3] last, float[2, T, 3] all) {
            last, all = Scan <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
                body = g (float[2, 3] old, float[2, 3] step) => (float[2, 3] new, float[2, 3] out) {
                    sum = Add(old, step)
                    new = Tanh(sum)
                    out = Mul(old, step)
                }> (start, x)
        }""",
        [{"x": X[:n], "start": X[0]} for n in (150, 1, 9)],
        {"dims": {"T": (1, 150)}},
    ),
    "a Loop that stacks slices at its trip": case(
        """(int64 n, float[150, 2, 3] x) => (float[?, ?, 2, 3] y) {
            y = Loop(n, "") <body = g (int64 i, bool c) => (bool go, float[?, 2, 3] window) {
                go = Identity(c)
                start = Mul(i, two)
                stop = Add(start, two)
                window = Slice(x, start, stop)
            }>
        }""",
        [{"x": X, "n": n} for n in (3, 75, 1)],
        {"bounds": {"y": 80}},
        two=[2],
    ),
}


@pytest.mark.parametrize(("name", "target"), on_targets(CASES))
def test_every_target_matches(name, target):
    model, feeds, options = CASES[name]
    bundle = gpuconv.convert(model, targets=[target], **options)
    assert len(bundle.plan().steps) < 60
    with gpuconv.Session(bundle) as session:
        assert_same(session.run, model, feeds)


def test_a_counted_loop_keeps_the_length_of_its_sequence():
    model, _, options = CASES["a Scan over any length"]
    graph = load(model, **options)
    assert graph.outputs["all"].shape[1] is graph.inputs[0].shape[0] and not graph.notices


def test_stacking_values_of_different_shapes_fails_the_run():
    model, [feed, *_], options = CASES["a Loop that stacks slices at its trip"]
    bundle = gpuconv.convert(model, targets=["wasm"], **options)
    with gpuconv.Session(bundle) as session, pytest.raises(gpuconv.InputError, match="changes its shape between trips"):
        session.run(feed | {"n": np.array(76)})


def test_what_feeds_both_directions_is_computed_once():
    model = parse(
        """(float[T, 2, 3] x) => (float[T, 2, 2, 4] y) {
            [shared] s = MatMul(x, m)  t = Tanh(s)
            y = LSTM <hidden_size = 4, direction = "bidirectional"> (t, w, r)
        }""",
        m=normal(_random, 3, 8),
        w=normal(_random, 2, 16, 8),
        r=normal(_random, 2, 16, 4) / 2,
    )
    bundle = gpuconv.convert(model, targets=["wasm"], dims={"T": (1, 200)})
    with gpuconv.Session(bundle) as session:
        assert_same(session.run, model, [{"x": X[:1]}, {"x": X}])
    assert sum("shared" in step.sources for step in bundle.plan().steps) == 1
