"""Summaries of timings, and how sure they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_RESAMPLES = 1000
_BLOCKS = 8


def summarize(samples: Sequence[float]) -> dict[str, Any]:
    """`ci95` is the 95% confidence interval of the median."""
    median, p90, p99 = np.percentile(samples, [50, 90, 99]).tolist()
    return {
        "median": median,
        "min": min(samples),
        "p90": p90,
        "p99": p99,
        "runs": len(samples),
        "ci95": np.percentile(resample(samples, 50), [2.5, 97.5]).tolist(),
        "samples": rounded(samples),
    }


def rounded(samples: Sequence[float]) -> list[float]:
    return [float(f"{sample:.5g}") for sample in samples]


def resample(samples: Sequence[float], percentile: float, seed: int = 0) -> np.ndarray:
    """The values that a percentile might take if the measurement were repeated.

    A disturbance slows many runs in a row, so runs are drawn in blocks. Drawn one by one, they would look
    independent, and the interval far too narrow.
    """
    count = len(samples)
    length = max(count // _BLOCKS, 1)
    starts = np.random.default_rng(seed).integers(0, count, (_RESAMPLES, count // length, 1))
    drawn = np.asarray(samples)[(starts + np.arange(length)).reshape(_RESAMPLES, -1) % count]
    return np.percentile(drawn, percentile, axis=1)


def has_settled(samples: Sequence[float]) -> bool:
    """Whether the later half of the runs is no longer faster than the quarter before it."""
    if len(samples) < 4:
        return False
    quarter, half = len(samples) // 4, len(samples) // 2
    return bool(np.median(samples[half:]) >= 0.97 * np.median(samples[quarter:half]))
