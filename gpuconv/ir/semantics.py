"""What each scalar operation means, in numpy. Constant folding and the interpreter both use this table."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuconv.ir.dtypes import DType, is_float

_erf = np.vectorize(math.erf, otypes=[np.float64])


def _divide(a: Any, b: Any) -> Any:
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _power(a: Any, b: Any) -> Any:
    if is_float(a.dtype):
        return np.power(a, b)
    return np.where((b >= 0) | (np.abs(a) == 1), np.power(a, np.abs(b)), 0)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,  # halves go to the even neighbour
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": _erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "gelu": lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "isnan": np.isnan,
    "isinf": np.isinf,
    "not": np.invert,  # logical on bool, bitwise on integers; likewise and, or, xor
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,  # integers round toward zero
    "quotient": np.divide,  # of floats, to the last bit, where a GPU's own division may be two steps off
    "rem": np.fmod,  # takes the sign of the dividend
    "pow": _power,
    "min": np.minimum,
    "max": np.maximum,
    "fmin": np.fmin,  # these four are a device's own, which may get NaN, infinities and log(0) wrong
    "fmax": np.fmax,
    "fexp": np.exp,
    "flog": np.log,
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
    "cast": lambda x: x,
}
PREDICATES = frozenset(["eq", "lt", "le", "isnan", "isinf"])
FLOATS_ONLY = frozenset(
    [
        *("sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "erf", "sigmoid", "gelu", "gelu_tanh"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    ]
)
REDUCTIONS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def compute(name: str, args: list[np.ndarray], dtype: DType) -> np.ndarray:
    with np.errstate(all="ignore"):
        if name == "bitcast":
            return (
                args[0]
                if args[0].itemsize == dtype.itemsize
                else args[0].astype(f"{args[0].dtype.kind}{dtype.itemsize}")
            ).view(dtype)
        return np.asarray(FUNCTIONS[name](*args)).astype(dtype, copy=False)
