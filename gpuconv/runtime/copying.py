"""Copies between the host's arrays and mapped memory."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np

_PART_BYTES = 1 << 21
_THREADS = min(os.cpu_count() or 1, 8)

Pair = tuple[np.ndarray, np.ndarray]  # a destination and its source


def copy_arrays(pairs: Sequence[Pair]) -> None:
    """One core fills mapped memory at a fraction of the bus's speed, so several share the work if there is much."""
    total = sum([destination.nbytes for destination, _ in pairs])
    if total < 2 * _PART_BYTES:
        _copy(pairs)
        return
    threads = min(total // _PART_BYTES, _THREADS)
    parts: list[Pair] = []
    for pair in pairs:
        count = max(pair[0].nbytes * threads // total, 1)
        flat = all(array.flags.c_contiguous for array in pair)
        parts += zip(*(np.array_split(array.reshape(-1), count) for array in pair)) if flat else [pair]
    shares = [parts[start::threads] for start in range(threads)]
    helpers = []
    with suppress(RuntimeError):  # once the main thread has ended, no pool takes work
        while len(shares) > 1:
            helpers.append(_copiers().submit(_copy, shares[-1]))
            shares.pop()
    try:
        _copy([pair for share in shares for pair in share])
    finally:
        for helper in helpers:  # the memory may be unmapped as soon as this returns
            helper.result()


def _copy(pairs: Sequence[Pair]) -> None:
    for destination, source in pairs:
        if destination.dtype == source.dtype:
            destination[...] = source
        else:
            with np.errstate(over="ignore"):
                destination[...] = source


@cache
def _copiers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "gpuconv-copy")
