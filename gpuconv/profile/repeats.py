"""How often a measurement is repeated."""

import time
from collections.abc import Callable
from typing import Any

from gpuconv.profile import stats

_WARM_UP_SECONDS = 0.25, 3.0  # at least, at most


def warm(run: Callable[[], float]) -> dict[str, Any]:
    """Run until the times stop falling: drivers compile late, caches fill, and clocks rise."""
    least, most = _WARM_UP_SECONDS
    samples: list[float] = []
    spent, next_look = 0.0, least
    while True:
        samples.append(run())
        spent += samples[-1] / 1e3
        if spent >= min(next_look, most):
            stable = stats.has_settled(samples)
            if stable or spent >= most:
                return {"runs": len(samples), "ms": spent * 1e3, "stable": stable}
            next_look = spent * 1.5


def repeat(measure: Callable[[], Any], seconds: float, least: int, most: int) -> list[Any]:
    """As many samples as fit the time, within bounds."""
    samples: list[Any] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < least or (len(samples) < most and time.perf_counter() < deadline):
        samples.append(measure())
    return samples
