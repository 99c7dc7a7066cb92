"""Seeded programs of nested branches and loops, with sizes from data, against the same program in plain numpy."""

import numpy as np
import pytest

import gpuconv
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder
from gpuconv.ir.dtypes import FLOAT32, INT64
from gpuconv.ir.index import Symbol, minimum
from gpuconv.nn import control, linear, movement, reduction
from gpuconv.options import Interface
from gpuconv.target import TARGETS
from tests.graphs import bundle_of, normal

WIDTH, MOST_ROWS = 12, 9
WEIGHTS = normal(np.random.default_rng(0), 3, WIDTH, WIDTH) / 4
KINDS = ["product", "product", "mix", "mix", "mean", "grow", "cut", "row", "branch", "loop"]


def program(random, known, depth=0):
    """Steps that each add a tensor [rows, WIDTH] to those that are known, and may read any of them."""
    steps = []
    for _ in range(random.integers(1, 4) + 3 * (depth == 0)):
        kind = (
            KINDS[random.integers(len(KINDS) - 2 * (depth == 2))] if steps or depth else KINDS[random.integers(-2, 0)]
        )
        a, b = known - 1 - min(random.geometric(0.5) - 1, known - 1), random.integers(known)
        inner = [program(random, known + 2 * (kind == "loop"), depth + 1) for _ in range(2 * (kind in KINDS[-2:]))]
        steps.append((kind, a, b, int(random.integers(3)), inner))
        known += 1 + 2 * (kind == "loop")
    return steps


def follow(side, steps, values):
    values = list(values)
    for kind, a, b, number, inner in steps:
        x, y = values[a], values[b]
        if kind == "branch":
            values.append(side.branch(number, *(lambda s=s, seen=values: follow(side, s, seen)[-1] for s in inner)))
        elif kind == "loop":

            def body(u, v, inner=inner, seen=values):
                return v, follow(side, inner[0], [*seen, u, v])[-1]

            values += side.loop(number, x, y, body)
        else:
            values.append(getattr(side, kind)(x, y, number))
    return values


class InNumpy:
    def __init__(self, knobs):
        self.knobs, self.trip = knobs, 0

    def product(self, x, y, n):
        return np.tanh(x @ WEIGHTS[n])

    def mean(self, x, y, n):
        return x.mean(0, keepdims=True)

    def mix(self, x, y, n):
        return x - y.max(0)

    def grow(self, x, y, n):
        return np.concatenate([x, y[:1]])[:MOST_ROWS]

    def cut(self, x, y, n):
        return x[: self.knobs[n] + self.trip + 1]

    def row(self, x, y, n):
        return x + y[(self.knobs[n] + self.trip) % len(y)]

    def branch(self, n, then, otherwise):
        return then() if (self.knobs[n] + self.trip) % 2 else otherwise()

    def loop(self, n, u, v, body):
        outer, rows = self.trip, [u[0]]
        for trip in range(self.knobs[n]):
            self.trip = trip
            u, v = body(u, v)
            rows.append(v[0])
        self.trip = outer
        return u, v, np.stack(rows)


class InGraph:
    def __init__(self, knobs):
        self.knobs, self.builder, self.trip = knobs, knobs.builder, knobs.builder.constant(0, INT64)

    def knob(self, n):
        return self.builder.map((), lambda: self.knobs[n] + self.trip[()])

    def product(self, x, y, n):
        return ops.tanh(linear.matmul(x, self.builder.constant(WEIGHTS[n])))

    def mean(self, x, y, n):
        return reduction.mean(x, [0], True)

    def mix(self, x, y, n):
        return x - reduction.reduce("max", y, [0])

    def first(self, x, count):
        return self.builder.map((minimum(x.shape[0], count), WIDTH), lambda *i: x[i])

    def grow(self, x, y, n):
        return self.first(movement.concat([x, self.first(y, 1)], 0), MOST_ROWS)

    def cut(self, x, y, n):
        return self.first(x, self.builder.read_size(self.knob(n)[()], "rows", 8) + 1)

    def row(self, x, y, n):
        return x + movement.gather(y, ops.remainder(self.knob(n), y.shape[0]), 0)

    def branch(self, n, then, otherwise):
        return control.branch((self.knob(n) & 1) > 0, lambda: [then()], lambda: [otherwise()])[0]

    def loop(self, n, u, v, body):
        def trip(number, carried):
            outer, self.trip = self.trip, number
            u, v = body(*carried)
            self.trip = outer
            return None, [u, v], [self.builder.map((WIDTH,), lambda i: v[0, i])]

        finals, [rows] = control.loop(self.builder, self.builder.map((), lambda: self.knobs[n]), None, [u, v], trip)
        return *finals, movement.concat([self.first(u, 1), rows], 0)


def cases():
    for seed in range(150):
        for number, target in enumerate(TARGETS):
            quick = seed < 6 and seed % 3 == number
            yield pytest.param(seed, target, marks=() if quick else pytest.mark.sweep)


@pytest.mark.parametrize(("seed", "target"), list(cases()))
def test_a_random_program(seed, target):
    random = np.random.default_rng(seed)
    steps = program(random, 2)
    builder = Builder(Interface(bounds={"size": MOST_ROWS}))
    builder.bound("a size")
    x, y = builder.input("x", (Symbol("N", 1, 6, 1).size, WIDTH), FLOAT32), builder.input("y", (3, WIDTH), FLOAT32)
    values = follow(InGraph(builder.input("knobs", (3,), INT64)), steps, [x, y])
    graph = builder.finish({"last": values[-1], "other": values[len(values) // 2]})
    limits = {"max_binding_bytes": 256, "max_texture_size": 5} if seed % 5 == 4 else {}
    with gpuconv.Session(bundle_of(graph, target, limits=limits)) as session:
        for _ in range(5):
            x, y, knobs = (
                normal(random, random.integers(1, 7), WIDTH),
                normal(random, 3, WIDTH),
                random.integers(0, 4, 3),
            )
            expected = follow(InNumpy(knobs), steps, [x.astype(float), y.astype(float)])
            outputs = session.run({"x": x, "y": y, "knobs": knobs})
            for actual, wanted in zip(outputs.values(), (expected[-1], expected[len(expected) // 2])):
                assert actual.shape == wanted.shape
                np.testing.assert_allclose(actual, wanted, atol=1e-4, rtol=1e-4)
