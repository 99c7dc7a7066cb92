"""Extreme and non-finite floats, and integers that floats cannot hold. The oracle is numpy in float64."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from onnx import TensorProto

import gpuconv
from tests.graphs import normal
from tests.targets.edges.pack import Pack

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INF, NAN, MOST = np.inf, np.nan, np.finfo(np.float32).max
SIZES = [0, 2e-38, 1e-20, 0.5, 1, 17, 44.5, 88, 89, 104, 1e4, 1e10, 2e19, 1e30, MOST, INF]
EXTREMES = np.float32([*SIZES, *np.negative(SIZES), NAN, -NAN, 3, -3])


def wide(x):
    return x.astype(np.float64)


def softplus(x):
    return np.logaddexp(x, 0)


FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atan": np.arctan,
    "Erf": scipy.special.erf,
    "Sigmoid": scipy.special.expit,
    "Gelu": lambda x: x * scipy.special.ndtr(x),
    "Softplus": softplus,
    "Mish": lambda x: x * np.tanh(softplus(x)),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}


def test_functions_at_the_ends_of_float32(target):
    pack = Pack()
    results = [pack.node(op, EXTREMES) for op in FUNCTIONS]
    pack.output("Concat", *results, axis=0, equals=np.concatenate([f(wide(EXTREMES)) for f in FUNCTIONS.values()]))
    pack.check(target)


def test_waves_of_huge_angles(target, random):
    """One angle for each exponent, among small ones, since four neighbours take one path."""
    x = np.float32(random.uniform(1, 2, 136) * 2.0 ** np.arange(-8, 128) * random.choice([-1, 1], 136))
    x = np.concatenate([x, random.permutation(x), EXTREMES])
    pack = Pack()
    pack.output("Sin", x, equals=np.sin(wide(x)))
    pack.output("Cos", x[1:], equals=np.cos(wide(x[1:])))
    pack.check(target)


def test_float_remainders_are_exact(target, random):
    a = np.float32(random.normal(size=120) * 2.0 ** np.arange(-5, 115))
    a = np.concatenate([a, np.float32([0.3, 0.9, 6]), EXTREMES[1:-1], a[:3]])
    b = np.float32([0.1, -3, 1, 2 * np.pi, 1e-30, 1e30, 0, INF, NAN])[:, None]
    pack = Pack()
    pack.output("Mod", a, b, fmod=1, equals=np.fmod(a, b))
    pack.output("Mod", a[1:], 0.25, fmod=1, equals=np.fmod(a[1:], np.float32(0.25)))
    pack.check(target, rtol=0, atol=1e-37)


def test_powers(target):
    bases = np.float32([-INF, -1e10, -7, -2, -1, -0.5, -0.0, 0, 0.5, 1, 3, 1e10, INF, NAN])[:, None]
    exponents = np.float32([-INF, -101, -3, -2, -0.5, 0, 0.5, 1, 2, 3, 7, 100, 101, 1e10, INF, NAN])
    pack = Pack()
    pack.output("Pow", bases, exponents, equals=wide(bases) ** exponents)
    for exponent in -1.0, 0.5, 4.0, 5:
        pack.output("Pow", bases, exponent, equals=np.power(wide(bases), [exponent, exponent])[:, :1])
    pack.check(target, atol=1e-37)


def test_whole_powers_and_quotients_are_whole(target):
    """A hair too little would become one too few in a cast."""
    bases, exponents = np.arange(-10, 11, dtype=np.int32)[:, None], np.arange(8, dtype=np.float32)
    pack = Pack()
    pack.output("Pow", np.float32(bases), exponents, equals=bases**exponents)
    pack.output("Pow", bases * 2, exponents, equals=np.int64(bases * 2) ** np.int64(exponents))
    divisors = np.arange(1, 101, dtype=np.float32)
    pack.output("Floor", pack.node("Div", bases.astype(np.float32) * divisors, divisors), equals=bases.repeat(100, 1))
    pack.check(target, rtol=0, atol=0)


@pytest.mark.parametrize("length", [5, pytest.param(8, marks=pytest.mark.sweep), 3000])
def test_softmax_of_extreme_rows(target, random, length):
    x = normal(random, 9, length)
    x[0] += 1e4
    x[1] -= 1e4
    x[2, :2] = MOST, -MOST
    x[3, :-1] = -INF
    x[4] = -MOST
    x[5], x[6, 1], x[7, -1] = -INF, INF, NAN
    shifted = wide(x) - x.max(1, keepdims=True)
    total = np.exp(shifted).sum(1, keepdims=True)
    pack = Pack()
    pack.output("Softmax", x, equals=np.exp(shifted) / total)
    if length < 10:
        pack.output("LogSoftmax", x, equals=shifted - np.log(total))
        pack.output("ReduceLogSumExp", x, [1], equals=scipy.special.logsumexp(wide(x), 1, keepdims=True))
    pack.check(target)


def test_attention_with_keys_masked_by_infinity(target, random):
    """Whole blocks of keys are masked, at the start and at the end, and one query sees none."""
    q, k, v, mask = normal(random, 4, 4), normal(random, 4, 150), normal(random, 150, 4), np.zeros((4, 150), np.float32)
    mask[0, :140], mask[1, 3:], mask[2], mask[3] = -INF, -INF, -INF, -MOST
    pack = Pack()
    weights = pack.node("Softmax", pack.node("Add", pack.node("MatMul", q, k), mask))
    pack.output("MatMul", weights, v, equals=scipy.special.softmax(wide(q) @ k + mask, 1) @ v)
    pack.check(target)


@pytest.mark.parametrize("length", [pytest.param(7, marks=pytest.mark.sweep), 8], ids=["scalars", "vectors"])
def test_least_and_greatest_keep_nan(target, random, length):
    x, y = normal(random, 2, length + 2, length)
    x[range(length), range(length)], y[0, 1:3], x[-1, :2], y[-1, 1:3] = NAN, NAN, (INF, -INF), (INF, -INF)
    pack = Pack()
    parts = [pack.node("Max", x, y), pack.node("Min", x, y), pack.node("Max", 0.5, x), pack.node("Min", x, NAN)]
    parts += [pack.node("Relu", x), pack.node("Clip", x, -0.5, 0.5)]
    expected = [np.maximum(x, y), np.minimum(x, y), np.maximum(0.5, x), x * NAN, np.maximum(x, 0), x.clip(-0.5, 0.5)]
    pack.output("Concat", *parts, axis=0, equals=np.concatenate(expected))
    pack.output("ReduceMax", x, [1], keepdims=0, equals=x.max(1))
    pack.output("ReduceMin", y, [0], keepdims=0, equals=y.min(0))
    pack.output("ArgMin", x, axis=1, keepdims=0, equals=x.argmin(1))
    windows = np.lib.stride_tricks.sliding_window_view(x.T, 3, 1)
    places = windows.argmax(2) + np.arange(length) + np.arange(length)[:, None] * len(x)
    pack.output("MaxPool", x.T[None], kernel_shape=[3], outputs=2, equals=[windows.max(2)[None], places[None]])
    pack.check(target)


def test_a_long_maximum_keeps_nan(target, random):
    x = normal(random, 4, 5000)
    x[[0, 1, 2], [0, 2345, -1]] = NAN
    pack = Pack()
    pack.output("ReduceMax", x, [1], keepdims=0, equals=x.max(1))
    pack.check(target)


def test_an_infinity_stays_in_its_own_row_of_a_product(target, random):
    """Tiles and texels are padded, and padding times infinity would be NaN."""
    a, b, image = normal(random, 6, 7), normal(random, 7, 5), normal(random, 1, 3, 5, 5)
    a[1, 0], a[3, -1], a[4, 2], b[-1, -1], image[0, :, 2, 0], image[0, -1, -1, -1] = INF, INF, NAN, INF, NAN, INF
    pack = Pack()
    pack.output("Relu", pack.node("MatMul", a, b), equals=np.maximum((wide(a)[:, :, None] * b).sum(1), 0))
    pack.output("Conv", image, normal(random, 6, 3, 3, 3).tolist(), pads=[1] * 4)
    pack.check(target, atol=1e-5)


@pytest.mark.parametrize(
    "dtype", [np.int64, *(pytest.param(t, marks=pytest.mark.sweep) for t in (np.int32, np.uint32))]
)
def test_integers_past_two_to_the_24(target, random, dtype):
    """Neighbours that are one float32."""
    base = 2**31 + 2**26 if dtype == np.uint32 else 2**26
    x = (base + random.permutation(12).reshape(3, 4)).astype(dtype)
    y, rows, picks = x[::-1].copy(), np.int64([2, 0]), np.eye(4, 3, dtype=dtype)
    pack = Pack()
    parts = [pack.node("Max", x, y), pack.node("Mod", x, dtype(1000)), pack.node("Div", x, dtype(3))]
    parts += [pack.node("Where", pack.node("Less", x, y), x, y), pack.node("Gather", x, rows)]
    parts += [
        pack.node("Pad", x, [1, 0, 0, 0], dtype(base + 1)),
        pack.node("Clip", x, dtype(base + 3), dtype(base + 5)),
    ]
    expected = [np.maximum(x, y), x % 1000, x // 3, np.minimum(x, y), x[rows], np.full((1, 4), base + 1), x]
    pack.output("Concat", *parts, axis=0, equals=np.concatenate([*expected, x.clip(base + 3, base + 5)]))
    pack.output("MatMul", x, picks, equals=x @ picks)
    pack.output("TopK", x, [2], outputs=2, equals=[np.sort(x)[:, :1:-1], np.argsort(x)[:, :1:-1]])
    pack.output("CumSum", x, 1, equals=x.cumsum(1, dtype))
    if dtype != np.uint32:
        pack.output("ReduceMean", x, [1], keepdims=0, equals=x.sum(1) // 4)
        pack.output("Cast", pack.node("ArgMax", x, keepdims=0), to=TensorProto.INT32, equals=x.argmax(0))
    pack.check(target)


@pytest.mark.parametrize("length", [pytest.param(10, marks=pytest.mark.sweep), 12])
def test_the_greatest_of_computed_values_is_found(target, random, length):
    """Two kernels that each computed a value could round it differently, and then no element would equal the best."""
    x, scale = normal(random, 64, length), normal(random, length)
    softmax, norm = scipy.special.softmax(wide(x), 0), scipy.stats.zscore(wide(x), 1) * scale + scale
    pack = Pack()
    pack.output("ArgMax", pack.node("Softmax", x, axis=0), axis=0, keepdims=0, equals=softmax.argmax(0))
    y = pack.node("LayerNormalization", x, scale, scale, epsilon=0.0)
    pack.output("Equal", y, pack.node("ReduceMax", y, [1]), equals=norm == norm.max(1, keepdims=True))
    pack.output("ArgMin", pack.node("Softmax", x, axis=1), axis=1, keepdims=0, equals=x.argmin(1))
    pack.check(target)


def test_idioms_that_shader_compilers_simplify_as_if_all_were_finite(target):
    x = np.float32([NAN, 1, -1, INF, -INF, 0, 2, 3])
    pack = Pack()
    parts = [pack.node("Mul", x, 0.0), pack.node("Sub", x, x), pack.node("Div", x, x), pack.node("Div", x, 0.0)]
    parts += [
        pack.node("Where", pack.node("Less", x, 0.0), 0.0, x),
        pack.node("Where", pack.node("Equal", x, x), x, 7.0),
    ]
    pack.output("Concat", *parts, axis=0)
    pack.check(target)


def test_a_mean_of_integers_never_wraps(target):
    small, large = np.int8([127, 127, 100, -2]), np.int32([2**30, 2**24 + 1])
    pack = Pack()
    pack.output("ReduceMean", small, equals=[88])
    pack.output("ReduceMean", large, equals=[2**29 + 2**23])
    with pack.session(target) as session:
        pack.compare(session, pack.feed)
        with pytest.raises(gpuconv.InputError, match="does not fit"):
            session.run(pack.feed | {pack.input(large): np.int32([2**30, 2**30])})


def test_a_long_chain_of_maxima_in_one_kernel(target, random):
    """Each becomes several operations on a GPU, and printing those must not overflow Python's stack."""
    x = normal(random, 4)
    pack = Pack()
    steps = np.linspace(-1, 0, 62)
    pack.output("Max", x, *map(float, steps), equals=np.maximum(x, 0))
    pack.check(target)


@pytest.mark.parametrize("length", [9, 3000])
def test_a_zero_among_finite_factors_outlasts_an_overflow(target, length):
    x = np.full((6, length), 1e20, np.float32)
    x[0, 0] = x[1, length // 2] = x[2:5, -1] = 0
    x[3, 0], x[4, 0] = np.inf, np.nan
    pack = Pack()
    pack.output("ReduceProd", x, [1], keepdims=0, equals=[0, 0, 0, np.nan, np.nan, np.inf])
    pack.check(target)


@pytest.mark.parametrize("length", [9, 3000])
def test_a_zero_outlasts_an_overflow_in_running_and_scattered_products(target, length):
    x = np.full(length, 1e20, np.float32)
    x[0], x[-1] = 0, np.inf
    places, targets = np.ones(length, np.float32), np.zeros(length - 1, np.int64)
    places[0] = 0
    pack = Pack(26)
    pack.output("CumProd", x, 0, equals=[*[0] * (length - 1), np.nan])
    pack.output(
        "ScatterElements", places, targets, np.full(length - 1, 1e20, np.float32), reduction="mul", equals=places
    )
    pack.check(target)
