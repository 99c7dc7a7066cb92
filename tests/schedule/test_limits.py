"""Real models fit small limits with the same results, and their memory stays near its bound."""

import re

import numpy as np
import pytest

import gpuconv
from gpuconv.nn import linear, movement
from tests import corpus
from tests.graphs import assert_matches_interpreter, bundle_of, error, normal, run, trace
from tests.test_pretrained import MEMORY_GOALS, TIGHT, fixed

# The float ONNX models are in test_pretrained.py. These are compared with WASM, which their importers' tests check.
OTHERS = [name for name, entry in corpus.MODELS.items() if name.startswith("tf") and "expect" not in entry]
OTHERS.append("minilm-int8")


def convert(name, target, **options):
    return gpuconv.convert(corpus.model_path(name), targets=[target], **fixed(name), **options)


@pytest.mark.sweep
@pytest.mark.parametrize("target", TIGHT)
@pytest.mark.parametrize("name", OTHERS)
def test_tight_limits_give_the_same_result(name, target):
    bundles = convert(name, target, limits=TIGHT[target]), convert(name, "wasm")
    actual, expected = (run(bundle, corpus.inputs(name)) for bundle in bundles)
    assert max(error(actual[key], expected[key]) for key in expected) <= corpus.tolerance(name)


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "favor", "most"), MEMORY_GOALS)
@pytest.mark.parametrize("name", OTHERS)
def test_memory_is_near_its_lower_bound(name, target, favor, most):
    memory = convert(name, target, favor=favor).plan().memory
    assert memory.planned_bytes / memory.lower_bound_bytes <= most


def test_an_embedding_of_gpt2s_size_runs_under_web_limits(random):
    table = random.random((50257, 768), np.float32)

    def tied(ids):
        weights = ids.builder.constant(table)
        return linear.matmul(movement.gather(weights, ids, 0), movement.transpose(weights, [1, 0]))

    graph, feed = trace(tied, np.int64([0, 50256, 30000]))
    assert error(run(bundle_of(graph), feed)["y0"], table[feed["x0"]].astype(np.float64) @ table.T) < 1e-5


@pytest.mark.parametrize(
    ("target", "key", "value"), [("webgpu", "max_binding_bytes", 8), ("webgl", "max_texture_size", 1)]
)
def test_impossible_limits_name_the_smallest_value_that_works(random, target, key, value):
    graph, feed = trace(lambda x: -x, normal(random, 1100, 4))
    with pytest.raises(gpuconv.LimitError, match=rf"x0 \[1100, 4\].*{key}={value}") as refusal:
        bundle_of(graph, target, limits={key: value})
    least = int(re.search(r"works is (\d+)", str(refusal.value))[1])
    with pytest.raises(gpuconv.LimitError):
        bundle_of(graph, target, limits={key: least - 1})
    assert_matches_interpreter(bundle_of(graph, target, limits={key: least}), graph, feed)


def test_concat_is_written_in_place(random):
    graph, feed = trace(
        lambda x, a, b: movement.concat([linear.matmul(x, a), linear.matmul(x, b) + 1], 1), *normal(random, 3, 8, 8)
    )
    bundle = bundle_of(graph)
    assert (len(bundle.plan().steps), bundle.plan().memory.planned_bytes) == (2, 0)
    assert_matches_interpreter(bundle, graph, feed)
