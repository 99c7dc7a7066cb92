"""Every function agrees with numpy in float64 on every target, at ordinary values and at the edges."""

import numpy as np
import pytest
import scipy.special

import gpuconv
from gpuconv.ir import ops
from gpuconv.ir.dtypes import FLOAT16, FLOAT32, INT64
from gpuconv.target import TARGETS
from tests.graphs import bundle_of, run, trace

pytestmark = pytest.mark.parametrize("target", TARGETS)
EDGES = [0, 1e-20, 1e-4, 0.29, 0.31, 0.5, 1, 1.5, 2.5, 20, 87, 100, 1e4, np.inf]
X = np.float32([*np.linspace(-6, 6, 99), *EDGES, *np.negative(EDGES), np.nan])
SAME_NAME = "exp expm1 log log1p sqrt sin cos tan sinh cosh tanh floor ceil trunc sign isnan isinf"
UNARY = {name: getattr(np, name) for name in SAME_NAME.split()}
UNARY |= {f"a{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]}
UNARY |= {
    "erf": scipy.special.erf,
    "sigmoid": scipy.special.expit,
    "round_even": np.rint,
    "gelu": lambda x: x * scipy.special.ndtr(x),
}


def compute(target, function, *arrays):
    graph, feed = trace(function, *arrays)
    return list(run(bundle_of(graph, target), feed).values())


def test_unary_functions(target):
    results = compute(target, lambda x: [getattr(ops, name)(x) for name in UNARY], X)
    wrong = {}
    for (name, function), actual in zip(UNARY.items(), results):
        with np.errstate(all="ignore"):
            close = np.isclose(actual, function(X.astype(np.float64)).astype(actual.dtype), 2e-5, 1e-6, equal_nan=True)
        wrong |= {f"{name}({x})": float(y) for x, y in zip(X[~close], actual[~close])}
    assert not wrong, str(wrong)


def test_power_and_remainder(target):
    a, b = np.float32([-3.5, -2, -1, 0, 0.5, 1, 7.25])[:, None], np.float32([-3, -2, -0.5, 0, 1, 2, 2.5, 5])
    power, remainder = compute(target, lambda a, b: [ops.power(a, b), ops.remainder(a, b)], a, b)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(power, np.power(a.astype(np.float64), b), rtol=1e-5)
        np.testing.assert_allclose(remainder, np.fmod(a, b), atol=1e-6)


def test_integers_are_exact(target):
    a = np.int32([2**24 + 1, -(2**24) - 3, 2**31 - 1, -7, 7, 0, -1, 12345])[:, None]
    b = np.int32([1, 2, -3, 31, 40, -2, 5, 2**24 + 1])
    results = compute(
        target,
        lambda a, b: [a + b, a * b, a / b, ops.remainder(a, b), a >> abs(b), a << abs(b), ops.where(a < b, a, b)],
        a,
        b,
    )
    expected = [a + b, a * b, (a - np.fmod(a, b)) // b, np.fmod(a, b), a >> abs(b), a << abs(b), np.minimum(a, b)]
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_narrow_types_keep_their_own_arithmetic(target):
    small, x = np.int8([127, -128, 100, 5]), np.float32([0.1, 2049, 7e4, -1e-7])
    doubled, half = compute(target, lambda a, x: [a + a, x.cast(FLOAT16).cast(x.dtype)], small, x)
    np.testing.assert_array_equal(doubled, small + small)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(half, x.astype(np.float16))


def test_int64_that_outgrows_32_bits_is_an_error_and_not_a_wrap(target):
    graph, _ = trace(lambda a: a * a, np.zeros(3, INT64))
    with gpuconv.Session(bundle_of(graph, target)) as session:
        with pytest.raises(gpuconv.InputError, match="does not fit the 32 bits"):
            session.run({"x0": np.int64([1, 70000, 3])})
        assert session.run({"x0": np.int64([1, -46340, 3])})["y0"].tolist() == [1, 46340**2, 9]


def test_the_quotient_that_quantising_uses_is_right_to_the_last_bit(target, random):
    a, b = np.float32(random.standard_normal((2, 4000)) * 10 ** random.uniform(-6, 6, (2, 4000)))
    a[:6], b[:6] = [0, 1, np.inf, 1, np.nan, -2.5], [3, 0, 2, np.inf, 1, 5 / 255]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(compute(target, ops.quotient, a, b)[0], a / b)


def test_an_infinity_that_a_kernel_chose_survives_rounding_to_float16(target):
    [y] = compute(target, lambda c: ops.where(c, c.cast(FLOAT32) * 0.1, -np.inf).cast(FLOAT16), np.arange(4) > 1)
    assert y.tolist() == np.float16([-np.inf, -np.inf, 0.1, 0.1]).tolist()


def test_the_least_int32_can_come_from_a_float(target):
    [y] = compute(target, lambda x: x.cast(INT64), np.float32([-(2**31), -0.5, 7.9]))
    assert y.tolist() == [-(2**31), 0, 7]
