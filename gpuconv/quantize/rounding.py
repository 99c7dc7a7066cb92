"""Turns a tensor into codes: each to its nearest, or, given its inputs' moments, with each error fed to the rest.

That is GPTQ (Frantar et al., 2022), in the LDL form of QuIP (Chee et al., 2023), which needs no inverse.
"""

from collections.abc import Iterator

import numpy as np

from gpuconv.ir.dtypes import FLOAT16, FLOAT32
from gpuconv.ir.nodes import Quantized, pack_bytes, zeros_in
from gpuconv.quantize.formats import Format
from gpuconv.quantize.search import nearest, search
from gpuconv.quantize.tensors import Tensor

_CHUNK = 1 << 22  # elements at a time
_RUN = 32  # steps whose errors reach the later ones as one product

Rounded = tuple[np.ndarray, np.ndarray]  # codes [K, rows], and scales [blocks, rows]


def encode(tensor: Tensor, how: Format, hessian: np.ndarray | None = None) -> Quantized:
    """With a `hessian` [K, K], it is the error in each row's product with it that is kept small."""
    data, shape = tensor.values(), tensor.shape
    feedback = None if hessian is None else _Feedback(hessian, how)
    packed, tables = [], []
    for start in range(0, len(data), step := max(_CHUNK // shape[-1], 1)):
        columns = data[start : start + step].T
        codes, scales = feedback.round(columns) if feedback else round_to_nearest(columns, how)
        packed.append(pack_bytes(np.ascontiguousarray(codes.T), how.bits))
        tables.append(scales.T)
    scales = np.concatenate(tables).reshape(*shape[:-1], -1).astype(FLOAT16 if how.half else FLOAT32, order="C")
    return Quantized(
        dims=shape,
        packed=np.concatenate(packed).reshape(*shape[:-1], -1),
        bits=how.bits,
        block=(*[1] * (len(shape) - 1), how.block),
        scales=scales,
        zeros=zeros_in(scales, how.bits),
        zeros_in_scales=True,
    )


def round_to_nearest(columns: np.ndarray, how: Format) -> Rounded:
    """All blocks side by side, which makes few and long calls."""
    length, count = columns.shape
    padded = np.pad(columns, [(0, -length % how.block), (0, 0)]) if length % how.block else columns
    blocks = padded.reshape(-1, how.block, count).swapaxes(0, 1).reshape(how.block, -1)
    scales = search(blocks, how)
    codes = nearest(blocks, scales, zeros_in(scales, how.bits), how.bits).astype(np.uint8)
    return codes.reshape(how.block, -1, count).swapaxes(0, 1).reshape(-1, count)[:length], scales.reshape(-1, count)


def errors_of(columns: np.ndarray, how: Format) -> np.ndarray:
    """What rounding to the nearest does to each weight."""
    codes, scales = round_to_nearest(columns, how)
    blocks = np.arange(len(columns)) // how.block
    return (codes - zeros_in(scales, how.bits)[blocks]) * scales[blocks] - columns


def factor(hessian: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In that order, it is Lᵀ diag(d) L, with ones on the diagonal of L. d is what remains of each step's error."""
    lower = np.linalg.cholesky(hessian[np.ix_(order[::-1], order[::-1])]).T[::-1, ::-1]
    return np.divide(lower, lower.diagonal()[:, None], order="C"), lower.diagonal() ** 2


class _Feedback:
    """The steps that matter most go first, while others can still make up for them. A block's stay together."""

    def __init__(self, hessian: np.ndarray, how: Format) -> None:
        sizes = hessian.diagonal().astype(FLOAT32)
        blocks = np.split(np.arange(len(sizes)), range(how.block, len(sizes), how.block))
        self.turns = np.argsort([-sizes[block].max() for block in blocks], kind="stable")
        steps = [blocks[n][np.argsort(-sizes[blocks[n]], kind="stable")] for n in self.turns]
        self.how, self.order, self.ends = how, np.concatenate(steps), np.cumsum(list(map(len, steps)))
        self.lower, self.importance = factor(hessian, self.order)

    def round(self, columns: np.ndarray) -> Rounded:
        """In float64, so that the order in which a library sums is most unlikely to change a code."""
        weights, lower, bits = columns[self.order].astype(np.float64), self.lower, self.how.bits
        codes, errors = np.empty(weights.shape, np.uint8), np.empty_like(weights)
        table = np.empty((len(self.turns), weights.shape[1]), FLOAT32)
        for turn, start, end in zip(self.turns, [0, *self.ends], self.ends):
            owed, block = lower[start:end, :start] @ errors[:start], slice(start, end)
            expected = weights[block] + (np.linalg.inv(lower[block, block]) @ owed if start else 0)
            scales = table[turn] = search(expected, self.how, self.importance[block])
            zeros = zeros_in(scales, bits)
            for first, last in _runs(start, end):
                wanted = weights[first:last] + owed[first - start : last - start]
                wanted += lower[first:last, start:first] @ errors[start:first]
                for k in range(first, last):
                    code = nearest(wanted[k - first] + lower[k, first:k] @ errors[first:k], scales, zeros, bits)
                    codes[self.order[k]], errors[k] = code, weights[k] - (code - zeros) * scales
        return codes, table


def _runs(start: int, end: int) -> Iterator[tuple[int, int]]:
    return ((first, min(first + _RUN, end)) for first in range(start, end, _RUN))
