"""Sorting, running totals and scatters, on both sides of the sizes at which their methods change."""

import math

import numpy as np
import pytest

import gpuconv
from gpuconv.ir.dtypes import FLOAT32, INT64
from gpuconv.ir.index import Symbol
from gpuconv.ir.shape import max_elements
from gpuconv.nn import reduction, scan, scatter, sort
from gpuconv.target import TARGETS
from tests import graphs
from tests.nn.harness import apply, run, trace

UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def with_ties(*shape):
    values = np.float32([-np.inf, np.inf, np.nan, -0.0, *range(-20, 20)])
    return np.random.default_rng(0).choice(values, shape)


def stable_order(x, largest):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if largest else ranks, kind="stable")


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(("length", "k"), [(1, 1), (9, 0), (256, 256), (257, 1), (257, 257), (700, 5), (1500, 64)])
def test_top_k_is_stable_and_ranks_nan_greatest(length, k, largest):
    x = with_ties(2, length)
    values, positions = apply(lambda v: sort.top_k(v, k, largest=largest), x)
    np.testing.assert_array_equal(positions, stable_order(x, largest)[:, :k])
    np.testing.assert_array_equal(values, np.take_along_axis(x, positions, 1))


def test_sorting_a_symbolic_length():
    length = Symbol("n", 1, 600, 1).size
    graph = trace(lambda v: sort.arg_sort(v, length), ([length], FLOAT32))
    for size in 1, 2, 300, 513, 600:
        np.testing.assert_array_equal(run(graph, with_ties(size)), stable_order(with_ties(size), False))


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("op", ["min", "max"])
def test_arg_extreme_treats_nan_as_numpy_does(op, last):
    x = with_ties(50, 30)
    find = getattr(np, f"arg{op}")
    expected = 29 - find(x[:, ::-1], 1) if last else find(x, 1)
    np.testing.assert_array_equal(apply(lambda v: reduction.arg_extreme(op, v, 1, last=last), x), expected)


@pytest.mark.parametrize("length", [1, 15, 16, 17, 300])
def test_count_at_most(length):
    ordered, queries = np.sort(np.random.default_rng(0).integers(0, 40, length)), np.arange(-1, 42)
    np.testing.assert_array_equal(
        apply(sort.count_at_most, ordered, queries), np.searchsorted(ordered, queries, "right")
    )


@pytest.mark.parametrize("op", UFUNCS)
@pytest.mark.parametrize("length", [1, 32, 33, 1025])
def test_cumulative(length, op):
    x = np.random.default_rng(0).uniform(0.5, 1.6, (length, 2))
    np.testing.assert_allclose(apply(lambda v: scan.cumulative(op, v, 0), x), UFUNCS[op].accumulate(x), rtol=1e-12)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("op", ["none", "mean", *UFUNCS])
@pytest.mark.parametrize(("places", "count"), [(7, 20), (300, 2), (150, 400)])
def test_scatter_nd(places, count, op, constant):
    random = np.random.default_rng(0)
    x, updates, targets = (
        random.normal(size=(places, 3)),
        random.normal(size=(count, 3)),
        random.integers(-places, places, count),
    )
    expected = x.copy()
    for target, update in zip(targets, updates):
        expected[target] = update if op == "none" else UFUNCS.get(op, np.add)(expected[target], update)
    if op == "mean":
        expected /= 1 + np.bincount(targets % places, minlength=places)[:, None]

    def function(v, indices, u):
        return scatter.scatter_nd(v, v.builder.constant(targets[:, None]) if constant else indices, u, op)

    np.testing.assert_allclose(apply(function, x, targets[:, None], updates), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, _: sort.top_k(x, 100),
        lambda x, _: sort.top_k(x, x.shape[0]),
        lambda x, _: scan.cumulative("add", x, 0),
        lambda x, indices: scatter.scatter_elements(x, indices, x, 0, "add"),
    ],
    ids=["top_k", "sort", "cumulative", "scatter"],
)
def test_a_million_elements_cost_at_most_n_log_squared_n(function):
    n = 1_000_000
    graph = trace(function, ([n], FLOAT32), ([n], INT64))
    work = sum(max_elements(operand.shape) for node in graph.nodes for operand in node.operands)
    assert work <= 2 * n * math.log2(n) ** 2


@pytest.mark.parametrize("target", TARGETS)
def test_a_long_running_total_of_a_free_length(target):
    x = np.random.default_rng(0).integers(-9, 9, (40_000, 2), np.int32)
    length = Symbol("n", 1, len(x), 1).size
    graph, _ = graphs.trace(lambda v: scan.cumulative("add", v, 0, reverse=True), x, shapes=[(length, 2)])
    with gpuconv.Session(graphs.bundle_of(graph, target)) as session:
        for part in x[:1], x[:1025], x:
            np.testing.assert_array_equal(session.run({"x0": part})["y0"], part[::-1].cumsum(0)[::-1])


def test_a_running_total_of_two_billion_elements_takes_few_kernels():
    bundle = graphs.bundle_of(trace(lambda x: scan.cumulative("add", x, 0), ([2 * 10**9], FLOAT32)))
    assert len(bundle.manifest.kernels) < 200
