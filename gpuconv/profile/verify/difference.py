"""How far one tensor is from another."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def difference(actual: np.ndarray, expected: np.ndarray) -> tuple[float, str]:
    """The error, and what is wrong if it is infinite.

    For floats it is the largest difference over the largest expected magnitude. 8-bit integers are quantised
    floats, and are measured so too. For other types it is the share of elements that differ.
    """
    if actual.shape != expected.shape:
        return math.inf, f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
    if not expected.size:
        return 0.0, ""
    kind = actual.dtype.kind
    if kind == "b" or (kind in "iu" and actual.dtype.itemsize > 1):
        return float(np.mean(actual != expected)), ""
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(actual) & np.isfinite(expected)
    agree = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if count := int(np.sum(~finite & ~agree)):
        return math.inf, f"NaN or infinity on one side only, in {count} of {expected.size} elements"
    gap = np.abs(actual[finite] - expected[finite]).max(initial=0)
    return float(gap / (np.abs(expected[finite]).max(initial=0) or 1)), ""


def error(actual: np.ndarray, expected: np.ndarray) -> float:
    return difference(actual, expected)[0]


def worst_error(actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> float:
    return max(error(actual[name], array) for name, array in expected.items())


def finite_or_none(value: float) -> Any:
    """JSON has no infinity."""
    return value if math.isfinite(value) else None


def spell_error(value: float | None) -> str:
    return "infinite" if value is None or not math.isfinite(value) else f"{value:.1e}" if value else "0"
