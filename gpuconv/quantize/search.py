"""Searches for the scale and the offset that suit each block of weights best."""

from itertools import product

import numpy as np

from gpuconv.ir.dtypes import FLOAT32, UINT32
from gpuconv.ir.nodes import zero_shift, zeros_in
from gpuconv.quantize.formats import LEAST_HALF, Format

_CHUNK = 1 << 16  # elements at a time, which stay in the processor's cache
# How many steps a block's extremes may lie beyond the first and the last code. A long block gains from more clipping.
_OVERHANGS, _LONG_OVERHANGS = (-0.2, 0.3, 0.8), (-0.2, 0.5, 1.3, 2.5)
_LONG = 128
_REFITS = 2


def search(blocks: np.ndarray, how: Format, importance: np.ndarray | None = None) -> np.ndarray:
    """A scale for each column of `blocks`, with the offset in its last bits. `importance` weighs each row's error."""
    step = max(_CHUNK // len(blocks), 16)
    weights = None if importance is None else (importance / importance.mean()).astype(FLOAT32)[:, None]
    parts = (np.ascontiguousarray(blocks[:, at : at + step], FLOAT32) for at in range(0, blocks.shape[1], step))
    return np.concatenate([_Search(part, how, weights).run() for part in parts])


def nearest(values: np.ndarray, scales: np.ndarray, zeros: np.ndarray, bits: int) -> np.ndarray:
    """Codes, still as floats."""
    codes = values / scales
    codes += zeros
    return np.clip(np.rint(codes, out=codes), 0, 2**bits - 1, out=codes)


class _Search:
    """Sums run down the columns, in an order that is the same on every machine."""

    def __init__(self, blocks: np.ndarray, how: Format, weights: np.ndarray | None) -> None:
        low, high = np.maximum(-blocks.min(0), 0), np.maximum(blocks.max(0), 0)
        self.how, self.weights, self.least = how, weights, LEAST_HALF if how.half else 2.0**-100
        self.signs = np.where(high > low, FLOAT32.type(-1), 1)  # zero points lie above the middle
        self.values, self.high = blocks * self.signs, np.minimum(low, high)
        self.low = np.maximum(np.maximum(low, high), self.least)
        self.scales, self.errors = np.ones_like(low), np.full_like(low, np.inf)

    def run(self) -> np.ndarray:
        last, low, high = 2**self.how.bits - 1, self.low, self.high
        for below, above in product(_LONG_OVERHANGS if len(self.values) > _LONG else _OVERHANGS, repeat=2):
            step = (low + high) / (last + below + above)
            offsets = self._offsets(low / step - below)
            step = np.maximum(step, low / (zeros_in(offsets.view(FLOAT32), self.how.bits) + below + last / 64))
            self._try(step, offsets)
        for _ in range(_REFITS):
            self._refit()
        return self.scales * self.signs

    def _offsets(self, zeros: np.ndarray) -> np.ndarray:
        """The nearest, as the bits of a scale."""
        places = (zeros + zero_shift(self.how.bits)) * (64 / 2**self.how.bits) - 32
        return np.clip(np.rint(places), 0, 15).astype(UINT32) << 13

    def _try(self, steps: np.ndarray, offsets: np.ndarray) -> None:
        steps = np.clip(steps, self.least * 1.02, 2**15 if self.how.half else 2.0**126)
        scales = ((steps.view(UINT32) - offsets + (1 << 16) & 0xFFFE0000) + offsets).view(FLOAT32)
        gaps = self.values * (1 / scales)
        gaps += zeros_in(scales, self.how.bits)
        codes = np.rint(gaps)
        gaps -= np.clip(codes, 0, 2**self.how.bits - 1, out=codes)
        errors = self._sum(np.square(gaps, out=gaps)) * np.square(scales / self.low)
        np.copyto(self.scales, scales, where=errors < self.errors)
        np.minimum(self.errors, errors, out=self.errors)

    def _refit(self) -> None:
        """The line that fits the best codes so far."""
        count, bits = len(self.values), self.how.bits
        codes, values = nearest(self.values, self.scales, zeros_in(self.scales, bits), bits), self.values / self.scales
        middle = self._sum(codes) / count
        codes -= middle
        slope = np.maximum(self._sum(codes * values) / np.maximum(self._sum(codes * codes), 1e-6), 0.1)
        offsets = self._offsets(middle - self._sum(values) / count / slope)
        codes += middle - zeros_in(offsets.view(FLOAT32), bits)
        self._try(self.scales * self._sum(codes * values) / np.maximum(self._sum(codes * codes), 1e-6), offsets)

    def _sum(self, terms: np.ndarray) -> np.ndarray:
        return (terms if self.weights is None else terms * self.weights).sum(0)
