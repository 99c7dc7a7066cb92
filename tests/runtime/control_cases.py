"""Models with branches and loops that only a run can decide, each with feeds that take different ways."""

import numpy as np

from tests.graphs import normal, parse

_random = np.random.default_rng(0)
X, W = normal(_random, 6, 20), normal(_random, 20, 20) / 4
YES, NO = np.array(True), np.array(False)


def _case(text, feeds, options=None, **weights):
    return (
        parse(text, **weights),
        [{name: np.asarray(value) for name, value in feed.items()} for feed in feeds],
        options or {},
    )


CASES = {
    "a branch on a computed condition, with work shared before and after": _case(
        """(float[6, 20] x) => (float[6, 20] y) {
            h = MatMul(x, w)
            total = ReduceSum <keepdims = 0> (x)
            positive = Greater(total, zero)
            side = If(positive) <
                then_branch = a () => (float[6, 20] t) { p = MatMul(h, w)  t = Relu(p) },
                else_branch = b () => (float[6, 20] e) { e = Softmax(x) }>
            y = Add(side, h)
        }""",
        [{"x": X}, {"x": -X}, {"x": X}],
        w=W,
        zero=np.float32(0),
    ),
    "branches of different shapes, one of which passes an input through": _case(
        """(bool c, float[N, 20] x) => (float[?, ?] y, float z) {
            y = If(c) <
                then_branch = a () => (float[?, ?] t) { t = Identity(x) },
                else_branch = b () => (float[?, ?] e) { p = Transpose(x)  e = Concat <axis = 1> (p, p) }>
            z = ReduceMax <keepdims = 0> (y)
        }""",
        [{"c": c, "x": X[:n]} for c in (YES, NO) for n in (6, 1)],
        {"dims": {"N": (1, 6)}},
    ),
    "a branch that shapes decide": _case(
        """(float[N, 20] x) => (float[N, 20] y) {
            shape = Shape <end = 1> (x)
            long = Greater(shape, three)
            y = If(long) <
                then_branch = a () => (float[?, 20] t) { t = Neg(x) },
                else_branch = b () => (float[?, 20] e) { e = Exp(x) }>
        }""",
        [{"x": X[:n]} for n in (3, 4, 1)],
        {"dims": {"N": (1, 6)}},
        three=np.int64(3),
    ),
    "a check in the branch that is not taken": _case(
        """(int64 i, float[6, 20] x) => (float[20] y) {
            inside = Less(i, six)
            y = If(inside) <
                then_branch = a () => (float[20] t) { t = Gather(x, i) },
                else_branch = b () => (float[20] e) { e = ReduceSum <keepdims = 0> (x, first) }>
        }""",
        [{"i": i, "x": X} for i in (2, 99, 5)],
        six=np.int64(6),
        first=np.int64([0]),
    ),
    "a loop until the data says stop, with an invariant product and stacked results": _case(
        """(float[6, 20] x, float goal) => (float[6, 20] y, float[?, 6, 20] all, float[?] sums) {
            y, all, sums = Loop("", yes, x) <
                body = g (int64 i, bool c, float[6, 20] v) => (bool go, float[6, 20] next, float[6, 20] kept, float s) {
                    fixed = MatMul(x, w)
                    step = Abs(fixed)
                    next = Add(v, step)
                    kept = MatMul(v, w)
                    s = ReduceSum <keepdims = 0> (next)
                    go = Less(s, goal)
                }>
        }""",
        [{"x": X, "goal": np.float32(goal)} for goal in (500, -100, 300)],
        {"bounds": {"all": 8}},
        w=W,
        yes=YES,
    ),
    "a counted loop that swaps its values and reads its trip": _case(
        """(int64 n, float[6, 20] x) => (float[20] p, float[20] q, int64[?] trips) {
            a = Gather(x, zero)
            b = Neg(a)
            p, q, trips = Loop(n, "", a, b) <
                body = g (int64 i, bool c, float[20] u, float[20] v) => (bool go, float[20] s, float[20] t, int64 k) {
                    row = Gather(x, i)
                    s = Identity(v)
                    t = Add(u, row)
                    k = Mul(i, i)
                    go = Identity(c)
                }>
        }""",
        [{"n": n, "x": X} for n in (5, 1, 6, 0)],
        zero=np.int64(0),
    ),
    "a carried value that grows, under a branch, in a loop within a loop": _case(
        """(int64 n, float[6, 20] x) => (float[?, 20] y) {
            y = Loop(n, "", x) <body = outer (int64 i, bool c, float[?, 20] v) => (bool go, float[?, 20] w) {
                go = Identity(c)
                w = Loop(i, "", v) <body = inner (int64 j, bool d, float[?, 20] u) => (bool on, float[?, 20] r) {
                    on = Identity(d)
                    odd = Cast <to = 9> (j)
                    r = If(odd) <
                        then_branch = a () => (float[?, 20] t) { t = Tanh(u) },
                        else_branch = b () => (float[?, 20] e) {
                            mean = ReduceMean <axes = [0]> (u)
                            e = Concat <axis = 0> (u, mean)
                        }>
                }>
            }>
        }""",
        [{"n": n, "x": X} for n in (4, 0, 2)],
        {"bounds": {"y": 12, "w": 12}},
    ),
}
