"""Outputs that feed the next run on the device."""

import numpy as np
import pytest

import gpuconv
from gpuconv.target import TARGETS
from tests.graphs import error, normal, parse, reference

DECODER = parse(
    """(float[2, S, 8] x, float[2, P, 8] past_k, float[2, 8] old, int64 row)
        => (float[2, S, 8] y, float[2, ?, 8] present_k, float[2, 8] new) {
        k = MatMul(x, w)
        present_k = Concat <axis = 1> (past_k, k)
        keys = Transpose <perm = [0, 2, 1]> (present_k)
        scores = MatMul(x, keys)
        weights = Softmax(scores)
        mixed = MatMul(weights, present_k)
        memory = Gather(old, row)
        y = Add(mixed, memory)
        mean = ReduceMean <axes = [1], keepdims = 0> (y)
        sum = Add(mean, old)
        new = Tanh(sum)
    }""",
    w=normal(np.random.default_rng(0), 8, 8),
)
OPTIONS = {"dims": {"S": (1, 3), "P": (0, 6)}, "state": {"past_*": "present_*", "old": "new"}}
EMPTY = {"past_k": np.zeros((2, 0, 8), np.float32), "old": np.zeros((2, 8), np.float32)}
TIGHT = {"max_binding_bytes": 128, "max_texture_size": 3}


def steps(random, lengths, state=EMPTY):
    """Feeds, and what onnxruntime gives when it is handed its own outputs."""
    for length in lengths:
        feed = {"x": normal(random, 2, length, 8), "row": np.array(length % 2)}
        outputs = reference(DECODER, feed | state)
        state = {"past_k": outputs["present_k"], "old": outputs["new"]}
        yield feed, outputs["y"]


@pytest.mark.parametrize(("target", "limits"), [*((t, {}) for t in TARGETS), ("webgpu", TIGHT), ("webgl", TIGHT)])
def test_state_carries_over_until_it_is_reset_or_given(target, limits, random):
    with gpuconv.Session(gpuconv.convert(DECODER, targets=[target], limits=limits, **OPTIONS)) as session:
        for feed, expected in steps(random, [3, 1, 2, 3]):
            [(name, actual)] = session.run(feed).items()
            assert name == "y" and error(actual, expected) < 1e-5
        assert session.state == {"past_k": (2, 9, 8), "old": (2, 8)}
        with pytest.raises(gpuconv.InputError, match=r"'past_k' has grown to \[2, 9, 8\].*reset"):
            session.run(feed)
        session.reset()
        for feed, expected in steps(random, [1, 1]):
            assert error(session.run(feed)["y"], expected) < 1e-5
        given = {"past_k": normal(random, 2, 2, 8), "old": normal(random, 2, 8)}
        for number, (feed, expected) in enumerate(steps(random, [2, 1], given)):
            assert error(session.run(feed if number else feed | given)["y"], expected) < 1e-5


@pytest.mark.parametrize("target", ["webgpu", "wasm"])
def test_a_cache_is_updated_in_place(target):
    plan = gpuconv.convert(DECODER, targets=[target], **OPTIONS | {"dims": {"S": (1, 3), "P": (0, 500)}}).plan()
    [cache] = (piece.view for piece in plan.io.inputs[1])
    [writer] = (step for step in plan.steps if cache in step.views and "k" in step.sources)
    assert "P" not in str(writer.grid) + str(writer.bytes)
    assert sum(pool.bytes for pool in plan.pools if pool.role in ("inputs", "outputs")) < plan.views[cache].bytes / 10


def test_a_failed_run_never_leaves_a_wrong_state_in_use(random):
    [(feed, expected)] = steps(random, [2])
    with gpuconv.Session(gpuconv.convert(DECODER, **OPTIONS)) as session:
        with pytest.raises(gpuconv.InputError, match="index"):
            session.run(feed | {"row": np.array(5)})
        with pytest.raises(gpuconv.InputError, match="reset"):
            session.run(feed)
        assert error(session.run(feed | EMPTY)["y"], expected) < 1e-5


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"past_k": "future"}, "'future', which is not an output"),
        ({"none*": "y"}, "not an input"),
        ({"old": "y"}, "cannot feed"),
    ],
)
def test_a_wrong_pair_is_refused(state, message):
    with pytest.raises(gpuconv.UsageError, match=message):
        gpuconv.convert(DECODER, dims=OPTIONS["dims"], state=state)


@pytest.mark.parametrize("target", TARGETS)
def test_a_cache_of_a_fixed_size_is_written_over(target):
    text = """(float[8] row, bool[6, 1] here, float[6, 8] past) => (float[8] y, float[6, 8] present) {
        present = Where(here, row, past)
        y = ReduceMax <axes = [0], keepdims = 0> (present)
    }"""
    bundle = gpuconv.convert(parse(text), targets=[target], state={"past": "present"})
    assert target == "webgl" or bundle.plan().memory.planned_bytes == 0
    with gpuconv.Session(bundle) as session:
        for value, place, highest in (5, 0, 5), (3, 1, 5), (1, 0, 3):
            here = np.arange(6)[:, None] == place
            assert (session.run({"row": np.full(8, value, np.float32), "here": here})["y"] == highest).all()
