"""Top-k, sort and scatter at a million elements."""

import numpy as np
import pytest

from tests.targets.edges.pack import Pack

MILLION = 1_000_003
sweep = pytest.mark.sweep


@pytest.mark.parametrize("k", [1, pytest.param(100, marks=sweep), pytest.param(MILLION, marks=sweep)])
def test_top_k(target, random, k):
    x = np.float32(random.integers(0, MILLION // 3, MILLION))  # with ties, which keep their order
    order = np.argsort(-x, kind="stable")[:k]
    pack = Pack()
    pack.output("TopK", x, [k], outputs=2, equals=[x[order], order])
    pack.check(target, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("count", "reduction"),
    [(3, "add"), pytest.param(MILLION, "add", marks=sweep), pytest.param(MILLION, "none", marks=sweep)],
)
def test_scatter(target, random, count, reduction):
    x, updates = (random.integers(-9, 9, size, np.int32) for size in (MILLION, count))
    indices = random.permutation(count) if reduction == "none" else random.integers(-MILLION, MILLION, count)
    pack = Pack()
    pack.output("ScatterElements", x, indices, updates, reduction=reduction)
    pack.check(target)
