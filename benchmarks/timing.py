"""How the benchmarks time a run and judge its result."""

import statistics
import time
from collections.abc import Callable

import numpy as np


def median_ms(run: Callable[[], object], seconds: float = 0.5) -> float:
    for _ in range(10):
        run()
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(samples) < 15:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return 1e3 * statistics.median(samples)


def error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest error over the largest expected value."""
    return float(np.abs(actual - expected).max() / np.abs(expected).max())
