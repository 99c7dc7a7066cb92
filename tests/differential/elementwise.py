"""Steps that work on each element."""

import numpy as np

from tests.differential.operands import FLOATS, INTEGERS

_SMOOTH = "Exp Sin Cos Tan Atan Sinh Cosh Tanh Asinh Erf Sigmoid Softplus Softsign HardSwish Mish Selu Gelu Reciprocal"
_DOMAINS = {"Log": (0.01, 99), "Sqrt": (0, 99), "Acosh": (1.1, 99), "Asin": (-0.9, 0.9), "Acos": (-0.9, 0.9)}
_DOMAINS["Atanh"] = -0.9, 0.9


def smooth(g):
    return g.node(g.pick(*_SMOOTH.split()), g.any("f", empty=True))


def bounded(g):
    x, op = g.any("f", empty=True), g.pick(*_DOMAINS)
    return g.node(op, g.node("Clip", x, *np.array(_DOMAINS[op], np.float32).astype(x.dtype), exact=True))


def activation(g):
    x, op = g.any("f", empty=True), g.pick("LeakyRelu", "Elu", "Celu", "HardSigmoid", "ThresholdedRelu", "PRelu")
    if op == "PRelu":
        return g.node(op, x, g.partner(x, widen=False))
    return g.node(op, x, alpha=g.pick(0.1, 0.5, 1.5))


def piecewise(g):
    op = g.pick("Relu", "Relu", "Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Identity")
    return g.node(op, g.any("f" if op in ("Floor", "Ceil", "Round") else "fi", empty=True), exact=True)


def clip(g):
    x = g.any("fiu", empty=True)
    return g.node("Clip", x, *(g.fresh([], x.dtype) if g.chance(0.7) else None for _ in range(2)), exact=True)


def arithmetic(g):
    x = g.any("fiu", empty=True)
    return g.node(g.pick("Add", "Add", "Sub", "Mul"), *g.pick(list, reversed)([x, g.partner(x)]))


def by_number(g):
    """Rewrites look for these."""
    x = g.any("fi", empty=True)
    number = np.array(g.pick(0, 1, -1, 2, 3, 0.5, -0.25)).astype(x.dtype)
    op = g.pick("Add", "Sub", "Mul", "Div") if number else g.pick("Add", "Sub", "Mul")
    return g.node(op, *g.pick(list, list if op == "Div" else reversed)([x, number]))


def divide(g):
    x = g.any("fiu", empty=True)
    y = g.partner(x)
    one = np.ones((), x.dtype)
    if x.dtype.kind == "f":
        y = g.node("Add", g.node("Abs", y, exact=True), one)
    else:
        y = g.node("Add", y, g.cast(g.node("Equal", y, one * 0), x.dtype))
    if g.chance(0.6):
        return g.node("Div", x, y)
    return g.node("Mod", x, y, fmod=int(x.dtype.kind == "f" or g.chance()))


def power(g):
    x = g.any("f", empty=True)
    if g.chance():
        return g.node("Pow", x, np.array(g.pick(0, 1, 2, 2, 3, 4, 5), g.pick(x.dtype, "int64")))
    return g.node("Pow", g.node("Add", g.node("Abs", x, exact=True), np.array(0.5, x.dtype)), g.partner(x))


def variadic(g):
    op = g.pick("Min", "Max", "Sum", "Mean")
    x = g.any("fiu" if op in ("Min", "Max") else "f", empty=True)
    others = [g.partner(x, widen=False) for _ in range(g.between(0, 3))]
    return g.node(op, x, *others, exact=op in ("Min", "Max"))


def compare(g):
    x = g.any("fiu", empty=True)
    op = g.pick("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
    y = g.partner(x)
    g.node("Less", x, y, exact=True)  # errors make no floats equal, but near a tie they change the order
    return g.node(op, x, y, exact=True)


def logic(g):
    x, op = g.any("b", empty=True), g.pick("And", "Or", "Xor", "Equal", "Not")
    return g.node(op, x) if op == "Not" else g.node(op, x, g.partner(x))


def bits(g):
    x, op = g.any("iu", empty=True), g.pick("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift")
    if op == "BitShift":
        amount = g.drawn([], lambda _: np.array(g.between(0, 7), x.dtype))
        return g.node(op, x, amount, direction=g.pick("LEFT", "RIGHT"))
    return g.node(op, x) if op == "BitwiseNot" else g.node(op, x, g.partner(x))


def where(g):
    x = g.any(empty=True)
    sides = g.pick(list, reversed)([x, g.partner(x, widen=False)])
    return g.node("Where", g.partner(x, "bool"), *sides, exact=True)


def cast(g):
    x = g.any(empty=True)
    if x.dtype == np.float32 and g.chance(0.15):
        return g.cast(g.cast(x, "float16"), x.dtype)
    return g.cast(x, g.pick(*FLOATS, *INTEGERS, "bool"))


def quantize(g):
    x, dtype = g.cast(g.any("f"), "float32"), g.pick("uint8", "int8")
    scale, zero = np.float32(g.pick(0.03, 0.125, 0.7)), np.array(g.between(0, 100), dtype)
    return g.node("DequantizeLinear", g.node("QuantizeLinear", x, scale, zero), scale, zero)


STEPS = [smooth, smooth, bounded, activation, piecewise, piecewise, clip, *[arithmetic] * 5, by_number, by_number]
STEPS += [divide, power, variadic, compare, logic, bits, where, where, cast, cast, quantize]
