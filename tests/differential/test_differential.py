"""A few seeds on every target, and proof that the comparison can fail."""

import os
from functools import cache

import pytest

from gpuconv.ir import semantics
from gpuconv.target import TARGETS
from tests.differential import cases
from tests.differential.draft import Unfit
from tests.differential.operands import Grower
from tests.differential.worker import Worker

generate = cache(cases.generate)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", [*range(5), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(5, 200))])
def test_random_model_agrees_with_onnxruntime(seed, target):
    generate(seed).check(target)


@pytest.mark.parametrize(("seed", "target"), [(103183, "webgpu"), (101621, "webgl")])
def test_a_seed_that_once_failed(seed, target):
    """An index that reads more pieces than a kernel can bind; and an integer's abs, on NVIDIA's OpenGL."""
    generate(seed).check(target)


def test_a_small_error_is_noticed(random, monkeypatch):
    g = Grower(random, 21, 1, {})
    case = cases.Case(g, [g.node("Exp", g.fresh([50], "float32", fixed=0))], {})
    case.check("interpreter")
    monkeypatch.setitem(semantics.FUNCTIONS, "exp", lambda x: 2.7185**x)
    with pytest.raises(AssertionError, match="is off by"):
        case.check("interpreter")


def test_a_near_tie_is_kept_out_and_an_exact_one_is_not(random):
    g = Grower(random, 21, 1, {})
    x = g.input([1], lambda _: g.constant([3], "float32").values[0][0])
    assert g.node("Floor", x, exact=True).tolerance(0) == 0
    with pytest.raises(Unfit):
        g.node("Floor", g.node("Exp", g.node("Log", x)), exact=True)


def test_the_runner_outlives_a_hang_and_a_crash():
    worker = Worker(None, timeout=0)
    assert "no answer" in worker.check(0, "interpreter")[0]
    worker.timeout = 120
    assert worker.check(0, "interpreter")[0] is None
    os.kill(worker.process.pid, 9)
    assert "the process ended" in worker.check(0, "interpreter")[0]
    worker.stop()
