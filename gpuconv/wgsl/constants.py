"""The arithmetic of constant expressions. A value is a numpy array, and abstract numbers have 64 bits."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuconv.wgsl.types import SCALARS

SUFFIXES = {"i": "i32", "u": "u32", "f": "f32", "h": "f16", "li": "i64", "lu": "u64", "lf": "f64"}


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b  # toward zero


def _bits(count: Callable[[str], int]) -> Callable[[np.ndarray], np.ndarray]:
    """A function of an integer's 32 binary digits."""
    return lambda x: np.vectorize(lambda n: count(f"{int(n) & 0xFFFFFFFF:032b}"))(x).astype(x.dtype)


_UNARY: dict[str, Callable[..., Any]] = {"-": np.negative, "~": np.invert, "!": np.logical_not}
_BINARY: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": _divide, "%": np.fmod},
    **{"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor, "&&": np.logical_and, "||": np.logical_or},
    **{"==": np.equal, "!=": np.not_equal, "<": np.less, ">": np.greater, "<=": np.less_equal, ">=": np.greater_equal},
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "sign", "ceil", "floor", "round", "trunc", "sqrt")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "all", "any", "dot")},
    **{"min": np.minimum, "max": np.maximum, "clamp": np.clip, "pow": np.power},
    "select": lambda no, yes, condition: np.where(condition, yes, no),
    "countOneBits": _bits(lambda digits: digits.count("1")),
    "countLeadingZeros": _bits(lambda digits: 32 - len(digits.lstrip("0"))),
    "countTrailingZeros": _bits(lambda digits: 32 - len(digits.rstrip("0"))),
}
_ARITY = {"min": 2, "max": 2, "pow": 2, "dot": 2, "clamp": 3, "select": 3}


def number(text: str) -> np.ndarray:
    hexadecimal = text[:2] in ("0x", "0X")
    suffix = re.search(r"l[iuf]$|[iu]$" if hexadecimal and "p" not in text.lower() else r"l[iuf]$|[iufh]$", text)
    digits = text[: suffix.start()] if suffix else text
    dtype = SCALARS[SUFFIXES[suffix[0]]] if suffix else None
    if re.search(r"[.pP]" if hexadecimal else r"[.eE]", digits):
        return np.array(float.fromhex(digits) if hexadecimal else float(digits), dtype)
    return np.array(int(digits, 16 if hexadecimal else 10), dtype or np.int64)


def unify(values: list[np.ndarray]) -> list[np.ndarray]:
    """Give abstract numbers the type of those beside them."""
    dtypes = [value.dtype for value in values if value.dtype != bool]
    if not dtypes:
        return values
    common = min(dtypes, key=lambda dtype: (dtype.kind != "f", dtype.itemsize))
    return [value if value.dtype == bool else value.astype(common) for value in values]


def operate(mark: str, operands: list[np.ndarray]) -> np.ndarray:
    if mark != "[]":
        _no_arrays(operands)
    if len(operands) == 1:
        return _UNARY[mark](*operands)
    a, b = operands
    if mark == "[]":
        return a[b.astype(np.uint32).item()]
    if mark in ("<<", ">>"):
        return (np.left_shift if mark == "<<" else np.right_shift)(a, b.astype(a.dtype))
    return _BINARY[mark](*unify(operands))


def call(name: str, arguments: list[np.ndarray]) -> np.ndarray:
    _no_arrays(arguments)
    if len(arguments) != _ARITY.get(name, 1):  # numpy would take one more as the place for the result
        raise TypeError(name)
    return FUNCTIONS[name](*unify(arguments))


def _no_arrays(values: list[np.ndarray]) -> None:
    if any(value.ndim > 1 or value.size > 4 for value in values):
        raise TypeError("arithmetic is on scalars and vectors")
