"""The maths library: functions that devices lack, get wrong at the edges, or compute too roughly.

Each is written in the primitives that every target has, so all targets agree. Primitives are arithmetic,
comparisons, bit operations, floor, ceil, trunc, round, sqrt, rsqrt, exp, log, min and max.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import pairwise

from gpuconv.ir import ops
from gpuconv.ir.dtypes import FLOAT32, INT32, UINT32, is_float, is_integer
from gpuconv.ir.expr import Const, Expr, Op, choose, const
from gpuconv.ir.lanes import is_vector, lane_of
from gpuconv.ir.ops import where

BRANCHING = frozenset(["sin", "cos", "tan", "rem"])  # these look at single lanes of their operands
_INFINITY_BITS = 0x7F800000
_ONE_OVER_TWO_PI = 0, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410  # 32 bits at a time


Replacements = Mapping[str, Callable[..., Expr | None]]


def expand(x: Op, replacements: Replacements) -> Expr | None:
    """x in terms of simpler operations, or None if it is a primitive that the target has."""
    if x.name in replacements and is_float(x.dtype):
        return replacements[x.name](*x.args)
    if "quotient" in replacements and _rounds_a_quotient(x):
        return x.rebuild([Expr.apply("quotient", *x.args[0].args)], ())
    if x.name in ("shl", "shr"):
        return _shift(x)
    table = _FLOAT if is_float(x.args[-1].dtype) else _INTEGER
    return table[x.name](*x.args) if x.name in table else None


def _rounds_a_quotient(x: Op) -> bool:
    """As in floor(6 / 3), where a hair too little would become one too few."""
    inner = x.args[0]
    rounds = x.name in ("floor", "ceil", "trunc") or (x.name == "cast" and is_integer(x.dtype))
    return rounds and isinstance(inner, Op) and inner.name == "div" and is_float(inner.dtype)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total: Expr = const(coefficients[-1], FLOAT32)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _odd_series(x: Expr, term: Callable[[int], float], count: int) -> Expr:
    """The sum of term(n) × x^(2n + 1)."""
    return x * _polynomial(x * x, [term(n) for n in range(count)])


def _with_sign(magnitude: Expr, x: Expr) -> Expr:
    return where(x < 0, -magnitude, magnitude)


def _magnitude_bits(x: Expr) -> Expr:
    """Compilers assume that NaN never occurs, and drop `x != x`. They cannot drop a test of the bits."""
    return x.bitcast(UINT32) & 0x7FFFFFFF


def _at_most(x: Expr, bound: float) -> Expr:
    return where(x > bound, bound, x)  # unlike min, this keeps NaN


def _extreme(quick: str, a: Expr, b: Expr) -> Expr:
    """A device's own min and max give the other operand where one is NaN."""
    return where(ops.isnan(a), a, where(ops.isnan(b), b, Expr.apply(quick, a, b)))


def _nothing(x: Expr) -> Expr:
    """x × 0 or x − x, which shader compilers take for 0 whatever x is."""
    return where(_magnitude_bits(x) >= _INFINITY_BITS, math.nan, const(0, FLOAT32))


def _quotient(a: Expr, b: Expr) -> Expr:
    """The device's quotient, mended by its remainder. Halves of 12 bits multiply exactly, so that is exact too."""
    plain = a / b
    rough = (plain.bitcast(UINT32) & 0xFFFFFFFE).bitcast(FLOAT32)  # a value of its own, which no product can fuse into
    tops = [(x.bitcast(UINT32) & 0xFFFFF000).bitcast(FLOAT32) for x in (rough, b)]
    rest = a
    for part in tops[0], rough - tops[0]:
        for other in tops[1], b - tops[1]:
            rest = rest - part * other
            rest = where(_magnitude_bits(rest) < _INFINITY_BITS, rest, 0)  # this also stops compilers from regrouping
    return where(_magnitude_bits(b) - 0x00800000 < 0x7E000000, rough + rest / b, plain)


def _is_zero(x: Expr) -> bool:
    return isinstance(x, Const) and x.value == 0


def _select(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    """Compilers turn a choice between the two sides of a comparison into a min or max, which drops NaN."""
    if isinstance(condition, Op) and condition.name in ("lt", "le") and set(condition.args) == {a, b}:
        return where(condition & ~(ops.isnan(a) | ops.isnan(b)), a, b)
    return None


def _quick_clamp(x: Expr, bound: float) -> Expr:
    return Expr.apply("fmin", Expr.apply("fmax", x, -bound), bound)


def _rarely(condition: Expr, slow: Expr, quick: Expr) -> Expr:
    """`slow` where the condition holds. It is computed only if a lane needs it."""
    if not is_vector(condition):
        return choose(condition, slow, quick)
    needed = reduce(lambda a, b: a | b, (lane_of(condition, lane) for lane in range(4)))
    return where(condition, choose(needed, slow, const(0, slow.dtype)), quick)


def _parts(x: Expr) -> tuple[Expr, Expr]:
    """Whole numbers m and e, such that the size of x is m × 2^(e − 150)."""
    exponent = ops.maximum(_magnitude_bits(x) >> 23, 1)
    return _magnitude_bits(x) - ((exponent - 1) << 23), exponent


def _erfc(z: Expr) -> Expr:
    """For z >= 0, within 1.5e-7: Abramowitz and Stegun, formula 7.1.26."""
    t = 1 / (z * 0.3275911 + 1)
    return (
        t
        * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
        * Expr.apply("fexp", -z * z)
    )


def _erf(x: Expr) -> Expr:
    near = _odd_series(x, lambda n: 2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)), 6)
    return where(abs(x) < 0.5, near, _with_sign(1 - _erfc(abs(x)), x))


def _gelu(x: Expr) -> Expr:
    tail = _erfc(abs(x) * math.sqrt(0.5)) * 0.5
    return x * where(x < 0, tail, 1 - tail)


def _sigmoid(x: Expr) -> Expr:
    small = ops.exp(-abs(x))
    return where(x < 0, small, 1) / (small + 1)


def _expm1(x: Expr) -> Expr:
    return where(abs(x) < 0.3, x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 8)]), ops.exp(x) - 1)


def _atanh_series(x: Expr) -> Expr:
    return _odd_series(x, lambda n: 1 / (2 * n + 1), 6)


def _log1p(x: Expr) -> Expr:
    return where(abs(x) < 0.4, _atanh_series(x / (x + 2)) * 2, ops.log(x + 1))


def _tanh(x: Expr) -> Expr:
    grown = _expm1(_at_most(abs(x), 20) * 2)
    return where(ops.isnan(x), x, _with_sign(grown / (grown + 2), x))


def _half_exp(x: Expr) -> Expr:
    return ops.exp(x - math.log(2))


def _sinh(x: Expr) -> Expr:
    return where(abs(x) < 1, _odd_series(x, lambda n: 1 / math.factorial(2 * n + 1), 6), _half_exp(x) - _half_exp(-x))


def _asinh(x: Expr) -> Expr:
    a = abs(x)
    return _with_sign(where(a > 1e4, ops.log(a) + math.log(2), _log1p(a + a * a / (ops.sqrt(a * a + 1) + 1))), x)


def _acosh(x: Expr) -> Expr:
    near = _log1p(x - 1 + ops.sqrt((x - 1) * (x + 1)))
    return where(x > 1e4, ops.log(x) + math.log(2), where(x < 1, math.nan, near))


def _phase(x: Expr) -> Expr:
    """How far round its last circle an angle of 2¹⁵ or more gets, in steps of 2⁻³² of one: Payne and Hanek's way.

    The exponent picks the 64 bits of 1 / 2π that matter. Those before them only add whole circles.
    """
    digits, exponent = _parts(x)
    word, bit = (exponent - 118) >> 5, (exponent - 118) & 31
    words: list[Expr] = [const(0, UINT32)] * 3
    for n in range(5):
        words = [where(ops.equal(word, n), bits, other) for bits, other in zip(_ONE_OVER_TWO_PI[n:], words)]
    high, low = ((a << bit) | (b >> 1 >> ((31 - bit) & 31)) for a, b in pairwise(words))
    phase = digits * high + (digits.cast(FLOAT32) * low.cast(FLOAT32) * 2.0**-32).cast(UINT32)
    return where(x < 0, -phase, phase).bitcast(INT32)


def _quadrant(x: Expr) -> tuple[Expr, Expr, Expr]:
    """The nearest multiple of π/2, and the sine and cosine of the rest. Devices promise only 2⁻¹¹ on their own."""
    near = ops.round_even(x * (2 / math.pi))
    # π/2 in pieces whose products with `near` are exact. The min and max change nothing for a true remainder,
    # but they stop a compiler from adding the pieces up again.
    rest = _quick_clamp(x - near * 1.5703125, 1e30)
    rest = _quick_clamp(rest - near * (2029 / 2**22), 1e30)
    rest = _quick_clamp(rest - near * (math.pi / 2 - 1.5703125 - 2029 / 2**22), 1)
    huge = abs(x) >= 2.0**15
    phase = _rarely(huge, _phase(x), const(0, INT32))
    turns = where(huge, (phase + (1 << 29)) >> 30, near.cast(INT32))
    rest = where(huge, (phase << 2).cast(FLOAT32) * (math.pi / 2**33), rest)
    rest = where(_magnitude_bits(x) >= _INFINITY_BITS, math.nan, rest)
    sine = _odd_series(rest, lambda n: (-1) ** n / math.factorial(2 * n + 1), 5)
    cosine = _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n) for n in range(6)])
    return turns, sine, cosine


def _wave(x: Expr, shift: int) -> Expr:
    turns, sine, cosine = _quadrant(x)
    value = where(ops.equal((turns + shift) & 1, 0), sine, cosine)
    return where(ops.equal((turns + shift) & 2, 0), value, -value)


def _atan(x: Expr) -> Expr:
    a = abs(x)
    steep, middle = a > math.tan(3 * math.pi / 8), a > math.tan(math.pi / 8)
    rest = where(steep, -1 / a, where(middle, (a - 1) / (a + 1), a))
    start = where(steep, math.pi / 2, where(middle, math.pi / 4, const(0, FLOAT32)))
    return _with_sign(start + _odd_series(rest, lambda n: (-1) ** n / (2 * n + 1), 9), x)


def _power(a: Expr, b: Expr) -> Expr:
    """A device's pow is NaN for every negative base, and misses whole results such as 10²."""
    whole = ops.equal(ops.floor(b), b)
    odd = whole & ~ops.equal(ops.floor(b * 0.5) * 2, b)
    size = where(ops.equal(abs(a), 1), 1, ops.exp(ops.log(abs(a)) * b))
    limit = where(ops.equal(a, 0) ^ (b > 0), const(math.inf, FLOAT32), 0)  # log is unreliable at 0 and at infinity
    size = where(ops.equal(a, 0) | ops.isinf(a), limit, size)
    signed = where(odd & (a.bitcast(INT32) < 0), -size, size)
    product = _by_squaring(a, _quick_clamp(abs(b), 64).cast(INT32), 6)
    signed = where(whole & (abs(b) < 64), where(b < 0, 1 / product, product), signed)
    undefined = ops.isnan(a) | ops.isnan(b) | ((a < 0) & ~whole & ~ops.isinf(a))
    one = ops.equal(_magnitude_bits(b), 0) | ops.equal(a.bitcast(UINT32), 0x3F800000)
    return where(one, 1, where(undefined, math.nan, signed))


def _by_squaring(a: Expr, exponent: Expr, bits: int) -> Expr:
    result: Expr = const(1, a.dtype)
    for bit in range(bits):
        result = where(ops.equal(exponent & (1 << bit), 0), result, result * a)
        a = a * a
    return result


def _integer_power(a: Expr, b: Expr) -> Expr:
    return where((b < 0) & (abs(a) > 1), 0, _by_squaring(a, abs(b), 31))


def _remainder(a: Expr, b: Expr) -> Expr:
    """Exact, by long division of the digits, eight bits at a time. A quotient in floats would be rounded."""
    (rest, exponent), (digits, scale) = _parts(a), _parts(b)
    divisor, gap = ops.maximum(digits, 1), ops.maximum(exponent, scale) - scale

    def divide(rest: Expr, steps: range) -> Expr:
        for done in steps:
            rest = rest << ((ops.clamp(gap, done, done + 8) - done) & 31)
            rest = rest - rest / divisor * divisor
        return rest

    rest = divide(rest, range(0, 16, 8))
    rest = _rarely(gap > 16, divide(rest, range(16, 256, 8)), rest)
    size = _quick_clamp(rest.cast(FLOAT32) * 2.0**-23, 2) * (scale << 23).bitcast(FLOAT32)
    undefined = (_magnitude_bits(a) >= _INFINITY_BITS) | ops.isnan(b) | ops.equal(digits, 0)
    return where(undefined, math.nan, where(abs(a) < abs(b), a, _with_sign(size, a)))


def _shift(x: Op) -> Expr | None:
    """Devices shift by the amount modulo 32, or worse, where the IR shifts all the bits out."""
    value, amount = x.args
    masked = isinstance(amount, Op) and amount.name == "and" and amount.args[1] is const(31, x.dtype)
    if masked or (isinstance(amount, Const) and 0 <= amount.value < 32):
        return None
    emptied = value >> 31 if x.name == "shr" and x.dtype == INT32 else 0
    return where(amount.bitcast(UINT32) < 32, Expr.apply(x.name, value, amount & 31), emptied)


def _exp(x: Expr) -> Expr:
    """2ⁿ × e^rest. The power is applied in two halves, so that results near the ends of the range come out right."""
    bounded = _at_most(where(x < -104.0, -104.0, x), 89.0)
    n = ops.round_even(bounded * math.log2(math.e))
    rest = bounded - n * (355 / 512) - n * (math.log(2) - 355 / 512)
    whole = (n + 1.5 * 2**23).bitcast(INT32) - 0x4B400000  # the sum's low bits are n
    first, second = (((part + 127) << 23).bitcast(FLOAT32) for part in (whole >> 1, whole - (whole >> 1)))
    return _polynomial(rest, [1 / math.factorial(k) for k in range(7)]) * first * second


def _log(x: Expr) -> Expr:
    """x is 2ⁿ × m with m between √½ and √2, and log m is 2 atanh((m − 1) / (m + 1))."""
    tiny = x < 2.0**-126
    bits = where(tiny, x * 2.0**24, x).bitcast(INT32)
    n = (bits - 0x3F3504F3) >> 23
    m = (bits - (n << 23)).bitcast(FLOAT32)
    value = _atanh_series((m - 1) / (m + 1)) * 2 + (n.cast(FLOAT32) - where(tiny, const(24, FLOAT32), 0)) * math.log(2)
    return _log_at_edges(x, value)


def _log_at_edges(x: Expr, value: Expr) -> Expr:
    value = where(_magnitude_bits(x) >= _INFINITY_BITS, x, where(ops.equal(x, 0), -math.inf, value))
    return where(x < 0, math.nan, value)


def _sign(x: Expr) -> Expr:
    return where(x > 0, 1, where(x < 0, -1, x) if x.dtype != UINT32 else x)


_FLOAT: dict[str, Callable[..., Expr]] = {
    "quotient": lambda a, b: a / b,
    "sign": _sign,
    "isnan": lambda x: _magnitude_bits(x) > _INFINITY_BITS,
    "isinf": lambda x: ops.equal(_magnitude_bits(x), _INFINITY_BITS),
    "erf": _erf,
    "gelu": _gelu,
    "gelu_tanh": lambda x: x * _sigmoid(_odd_series(x, lambda n: math.sqrt(8 / math.pi) * 0.044715**n, 2)),
    "sigmoid": _sigmoid,
    "expm1": _expm1,
    "log1p": _log1p,
    "tanh": _tanh,
    "sinh": _sinh,
    "cosh": lambda x: _half_exp(x) + _half_exp(-x),
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "sin": lambda x: _wave(x, 0),
    "cos": lambda x: _wave(x, 1),
    "tan": lambda x: _wave(x, 0) / _wave(x, 1),
    "atan": _atan,
    "asin": lambda x: _atan(x / (ops.sqrt((1 - x) * (1 + x)) + 1)) * 2,
    "acos": lambda x: _atan(ops.sqrt((1 - x) / (1 + x))) * 2,
    "pow": _power,
    "rem": _remainder,
}

FOR_WASM: Replacements = {"exp": _exp, "fexp": _exp, "log": _log, "rsqrt": lambda x: 1 / ops.sqrt(x)}

# Shader compilers divide roughly, and may assume that every float is finite: SwiftShader's log(0) is -88.
FOR_SHADERS: Replacements = {
    "exp": lambda x: where(ops.isnan(x), x, Expr.apply("fexp", x)),
    "log": lambda x: _log_at_edges(x, Expr.apply("flog", x)),
    "min": partial(_extreme, "fmin"),
    "max": partial(_extreme, "fmax"),
    "mul": lambda a, b: _nothing(a) if _is_zero(b) else None,
    "sub": lambda a, b: _nothing(a) if a is b else None,
    "div": lambda a, b: where(ops.equal(a, 0), math.nan, _nothing(a) + 1) if a is b else None,
    "select": _select,
    "quotient": _quotient,
}

_INTEGER: dict[str, Callable[..., Expr]] = {
    "sign": _sign,
    "pow": _integer_power,
    "rem": lambda a, b: a - a / b * b,  # drivers disagree on % of negative numbers
    **dict.fromkeys(["floor", "ceil", "trunc", "round"], lambda x: x),
}
