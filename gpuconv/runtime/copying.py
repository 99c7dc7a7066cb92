"""Copies between the host's arrays and mapped memory."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

_PART_BYTES = 1 << 21
_THREADS = min(os.cpu_count() or 1, 8)

Pair = tuple[np.ndarray, np.ndarray]  # a destination and its source


def copy_arrays(pairs: Sequence[Pair]) -> None:
    """One core fills mapped memory at a fraction of the bus's speed, so several share the work if there is much."""
    total = sum(destination.nbytes for destination, _ in pairs)
    threads = min(total // _PART_BYTES, _THREADS)
    if threads < 2:
        _copy(pairs)
        return
    parts: list[Pair] = []
    for pair in pairs:
        count = max(pair[0].nbytes * threads // total, 1)
        flat = all(array.flags.c_contiguous for array in pair)
        parts += zip(*(np.array_split(array.reshape(-1), count) for array in pair)) if flat else [pair]
    list(_copiers().map(_copy, (parts[start::threads] for start in range(threads))))


def _copy(pairs: Sequence[Pair]) -> None:
    for destination, source in pairs:
        np.copyto(destination, source, casting="unsafe")


@cache
def _copiers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "gpuconv-copy")
