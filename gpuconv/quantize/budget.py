"""Spends a number of bytes where they remove the most error."""

from collections.abc import Sequence

import numpy as np


def allocate(sizes: Sequence[np.ndarray], costs: Sequence[np.ndarray], budget: int) -> list[int]:
    """One option of each list, whose first is its smallest. Each step is the best for its bytes that still fits."""
    width = max(map(len, sizes), default=0)
    size, cost = (
        np.array([np.pad(row, (0, width - len(row)), "edge") for row in table]).reshape(len(sizes), width)
        for table in (sizes, costs)
    )
    rows, chosen = np.arange(len(sizes)), np.zeros(len(sizes), int)
    while len(rows):
        more, less = size - size[rows, chosen, None], cost[rows, chosen, None] - cost
        fits = (more <= budget - size[rows, chosen].sum()) | (more <= 0)
        gains = np.where(fits, less / np.maximum(more, 1), 0)
        if not gains.max() > 0:
            break
        row, option = np.unravel_index(gains.argmax(), gains.shape)
        chosen[row] = option
    return chosen.tolist()
