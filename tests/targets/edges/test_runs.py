"""A run leaves nothing behind: no values that reach the next one, and no memory."""

import gc
import tracemalloc

import numpy as np
import pytest

from tests.graphs import normal
from tests.targets.edges.pack import Pack


@pytest.mark.parametrize("favor", [pytest.param("speed", marks=pytest.mark.sweep), "memory"])
def test_a_result_does_not_depend_on_the_run_before(target, random, favor):
    """A larger run of NaN comes first. Whatever read its remains, even times zero, would be NaN too."""
    pack = Pack()
    x = pack.input(normal(random, 1, 3, 9), [1, 3, "N"])
    y = pack.node("Conv", x, normal(random, 5, 3, 3).tolist(), pads=[1, 1])
    y = pack.node("MatMul", pack.node("Softmax", y), pack.node("Transpose", y, perm=[0, 2, 1]))
    pack.output(
        "ScatterND", pack.node("ReduceSum", x, [2]), np.int64([[0, 1], [0, 1]]), [[1.0], [2.0]], reduction="add"
    )
    pack.output("Identity", y)
    with pack.session(target, dims={"N": (1, 9)}, favor=favor) as session:
        first = session.run(pack.feed)
        kept = {name: value.copy() for name, value in first.items()}
        for size in 1, 6, 9:
            session.run(pack.feed | {x: np.full((1, 3, 9), np.nan, np.float32)})
            pack.compare(session, pack.feed | {x: normal(random, 1, 3, size)}, atol=1e-5)
        np.testing.assert_equal(first, kept)  # later runs did not write into it
        np.testing.assert_equal(session.run(pack.feed), kept)


def test_new_shapes_take_no_more_memory(target, random):
    pack = Pack()
    x = pack.input(normal(random, 1, 4), ["N", 4])
    pack.output("Neg", x)
    with pack.session(target, dims={"N": (1, 900)}) as session:

        def held_after(sizes):
            for size in sizes:
                session.run({x: np.zeros((size, 4), np.float32)})
            gc.collect()
            return tracemalloc.get_traced_memory()[0]

        tracemalloc.start()
        try:
            before, after = held_after(range(300, 380)), held_after(range(380, 480))
        finally:
            tracemalloc.stop()
    assert after - before < 100 * 200  # a shape that is kept takes over a thousand bytes
