"""The index algebra simplifies as it goes, and must still agree with Python's integers."""

import itertools
import operator
import random

import numpy as np
import pytest

from gpuconv.errors import UnsupportedError
from gpuconv.ir import index as ix
from gpuconv.ir.lanes import LANE, vector_number
from gpuconv.ir.shape import axes, axis_vars, flatten, invert, unflatten

S, T = ix.Symbol("S", 1, 5, 1), ix.Symbol("T", 4, 12, 4)
A, B = ix.Var("a", S.size), ix.Var("b", 6)
POINTS = [{"S": s, "T": t, A: a, B: b} for s, t, b in itertools.product((1, 2, 5), (4, 12), range(6)) for a in range(s)]
OPERATIONS = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2, (ix.minimum, min), (ix.maximum, max)]


def expression(choose, depth):
    """An index, and its value at each point as plain arithmetic gives it."""
    if not depth:
        x = choose.choice([S.size, T.size, A.index, B.index, A.index * T.size + B.index, choose.randint(-6, 12)])
        return x, [ix.evaluate(x, point) for point in POINTS]
    x, xs = expression(choose, depth - 1)
    if choose.random() < 0.5:
        y = choose.choice([2, 3, 4, 6, S.size, T.size, 2 * S.size, S.size + 1])
        ys = [ix.evaluate(y, point) for point in POINTS]
        ours = theirs = choose.choice([operator.floordiv, operator.mod])
    else:
        (y, ys), (ours, theirs) = expression(choose, choose.randrange(depth)), choose.choice(OPERATIONS)
    return ours(x, y), list(map(theirs, xs, ys))


def test_random_expressions_keep_their_values_and_bounds():
    choose = random.Random(0)
    for _ in range(600):
        x, values = expression(choose, choose.randint(1, 4))
        assert [ix.evaluate(ix.rejoin(x), point) for point in POINTS] == values, x
        assert ix.low(x) <= min(values) and max(values) <= ix.high(x), x


def test_a_reshape_there_and_back_leaves_no_arithmetic():
    shape = (S.size, T.size, 3, 7)
    item = ix.Var("item", ix.product(shape) // 4).index
    assert vector_number(flatten(unflatten(item * 4 + LANE, shape), shape)) == item
    assert unflatten(flatten(axes(shape), shape), shape) == axes(shape)


def test_steps_make_sizes_divisible():
    assert (T.size + 1) // 2 * 2 == T.size
    with pytest.raises(UnsupportedError, match="--dim S=N"):
        assert S.size < 3


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_invert_undoes_a_transpose_and_a_reshape(order):
    stored = np.arange(24).reshape(2, 3, 4)
    seen = stored.transpose(order).reshape(-1, stored.shape[order[-1]])
    digits = unflatten(flatten(axes(seen.shape), seen.shape), [stored.shape[axis] for axis in order])
    offset = flatten([digits[order.index(axis)] for axis in range(3)], stored.shape)
    [target] = axis_vars([24])
    position = invert(offset, seen.shape, target.index, 24)
    assert [seen[tuple(ix.evaluate(i, {target: n}) for i in position)] for n in range(24)] == list(range(24))


def test_invert_refuses_what_skips_or_repeats():
    [i] = axes([8])
    assert [invert(offset, (8,), 0, 8) for offset in (i // 2, 2 * i % 8, i + 1)] == [None] * 3
