"""Operators that work on each element alone."""

import math
import operator
from collections.abc import Callable
from functools import reduce

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tensorflow.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import BOOL, DType, is_float
from gpuconv.nn import activation, arithmetic
from gpuconv.nn.movement import reshape


def atan2(y: Value, x: Value) -> Value:
    angle = ops.atan(ops.where(ops.equal(y, 0), y, y / abs(x)))
    return ops.where(x < 0, ops.where(y < 0, -math.pi - angle, math.pi - angle), angle)


_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": abs,
    "Acos": ops.acos,
    "Acosh": ops.acosh,
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Elu": activation.elu,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "IsFinite": ops.isfinite,
    "IsInf": ops.isinf,
    "IsNan": ops.isnan,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "LogicalNot": operator.invert,
    "Neg": operator.neg,
    "Reciprocal": lambda x: 1 / x,
    "Relu": activation.relu,
    "Relu6": activation.relu6,
    "Round": lambda x: ops.round_even(x) if is_float(x.dtype) else x,
    "Rsqrt": ops.rsqrt,
    "Selu": activation.selu,
    "Sigmoid": ops.sigmoid,
    "Sign": ops.sign,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Softplus": activation.softplus,
    "Sqrt": ops.sqrt,
    "Square": lambda x: x * x,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Atan2": atan2,
    "BitwiseAnd": operator.and_,
    "DivNoNan": lambda a, b: ops.where(ops.equal(b, 0), 0, a / b),
    "FloorDiv": arithmetic.floor_div,
    "FloorMod": arithmetic.floor_mod,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "LogicalAnd": operator.and_,
    "LogicalOr": operator.or_,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
    "Mul": operator.mul,
    "Pow": arithmetic.power,
    "Prelu": activation.leaky_relu,
    "RealDiv": operator.truediv,
    "SquaredDifference": lambda a, b: ops.power(a - b, 2),
    "Sub": operator.sub,
}


def unary(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """The function with a plain signature, from which the table learns its inputs."""
    return lambda x: function(x)


def binary(function: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: function(a, b)


for _name, _one in _UNARY.items():
    op(_name)(unary(_one))
for _name, _two in _BINARY.items():
    op(_name)(binary(_two))


@op("Equal")
def equal(a: Value, b: Value, *, incompatible_shape_error: bool = True) -> Value:
    """Shapes that do not broadcast are refused whatever the attribute says."""
    return ops.equal(a, b)


@op("NotEqual")
def not_equal(a: Value, b: Value, *, incompatible_shape_error: bool = True) -> Value:
    return ~ops.equal(a, b)


@op("AddN")
def add_all(*terms: Value) -> Value:
    return reduce(operator.add, terms)


@op("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.2) -> Value:
    return activation.leaky_relu(x, alpha)


@op("ClipByValue")
def clip(x: Value, least: Value, most: Value) -> Value:
    return ops.clamp(x, least, most)


@op("Select")
def select(condition: Value, a: Value, b: Value) -> Value:
    """A vector of conditions picks whole rows."""
    if condition.rank == 1 and a.rank > 1:
        condition = reshape(condition, (*condition.shape, *[1] * (a.rank - 1)))
    return select_broadcast(condition, a, b)


@op("SelectV2")
def select_broadcast(condition: Value, a: Value, b: Value) -> Value:
    if condition.dtype != BOOL:
        raise ModelError(f"the condition is {condition.dtype}, not bool")
    return ops.where(condition, a, b)


@op("Cast")
def cast(x: Value, *, DstT: DType, Truncate: bool = False) -> Value:
    if Truncate and is_float(x.dtype) and is_float(DstT) and DstT.itemsize < x.dtype.itemsize:
        raise UnsupportedError("a cast between floating types cannot truncate")
    return x.cast(DstT)
