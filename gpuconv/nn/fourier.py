"""Fourier transforms as matrix products. A signal is [..., time, 1] if it is real, or [..., time, 2]."""

import math

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import DType
from gpuconv.ir.expr import Expr, index_value, less
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import move_axis, pad, reshape, take_range

_MAX_DIRECT = 1024  # longer transforms are factored, since the matrix grows as the square


def dft(x: Value, bins: Index | None = None, inverse: bool = False) -> Value:
    """The first `bins` complex coefficients, or all of them."""
    if x.rank < 2 or x.shape[-1] not in (1, 2):
        raise ModelError(f"a signal of shape {describe(x.shape)} is neither real nor complex")
    length = x.shape[-2]
    y = _transform(x, length if bins is None else bins, 1 if inverse else -1)
    return y / length if inverse else y


def inverse_real_dft(x: Value, length: Index) -> Value:
    """The real signal whose first length // 2 + 1 coefficients are x."""
    half = fit(x, length // 2 + 1)
    # A bin counts twice if it also stands for its mirror image.
    counts = x.builder.map((half.shape[-2], 1), lambda k, _: (less(0, k) & less(2 * k, length)).cast(x.dtype) + 1)
    return take_range(dft(fit(half * counts, length), inverse=True), x.rank - 1, 0, 1)


def fit(x: Value, length: Index) -> Value:
    """Cut the signal, or continue it with zeros."""
    return pad(x, [*[(0, 0)] * (x.rank - 2), (0, length - x.shape[-2]), (0, 0)])


def frames(x: Value, length: Index, step: int) -> Value:
    """[..., frame, time, part]"""
    x.builder.require_at_most(length, x.shape[-2], "the signal is shorter than a frame")
    shape = (*x.shape[:-2], (x.shape[-2] - length) // step + 1, length, x.shape[-1])
    return x.builder.map(shape, lambda *i: x[*i[:-3], i[-3] * step + i[-2], i[-1]])


def _transform(x: Value, bins: Index, sign: int) -> Value:
    *batch, length, parts = x.shape
    if isinstance(length, int) and length > _MAX_DIRECT:
        rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
        if rows > 1:
            return take_range(_in_two_steps(x, rows, length // rows, sign), x.rank - 2, 0, bins)
    roots = _roots(x.builder, length, sign, x.dtype)
    matrix = x.builder.map(
        (length * parts, bins * 2), lambda r, c: _rotation(roots, r // parts * (c // 2) % length, r % parts, c % 2)
    )
    return reshape(matmul(reshape(x, (*batch, length * parts)), matrix), (*batch, bins, 2))


def _in_two_steps(x: Value, rows: int, columns: int, sign: int) -> Value:
    """Cooley and Tukey's factoring: transform the columns of a grid, turn each element, then transform the rows."""
    batch, roots = x.shape[:-2], _roots(x.builder, rows * columns, sign, x.dtype)
    first = _transform(move_axis(reshape(x, (*batch, rows, columns, x.shape[-1])), -3, -2), rows, sign)

    def turned(*i: Index) -> Expr:
        row, column, side = i[-3:]
        a, b = (first[*i[:-3], column, row, part] * _rotation(roots, row * column, part, side) for part in (0, 1))
        return a + b

    second = _transform(x.builder.map((*batch, rows, columns, 2), turned), columns, sign)
    return reshape(move_axis(second, -3, -2), (*batch, rows * columns, 2))


def _rotation(roots: Value, power: Index, source: Index, result: Index) -> Expr:
    """How much the real (0) or imaginary (1) part of a number adds to a part of its product with a root."""
    entry = roots[power, (source + result) % 2]
    return ops.where(less(result, source), -entry, entry)


def _roots(builder: Builder, length: Index, sign: int, dtype: DType) -> Value:
    """[length, 2]: the roots of unity."""
    if isinstance(length, int):
        angles = sign * 2 * np.pi * np.arange(length) / length
        # Rounding makes the zeros exact.
        return builder.constant(np.round(np.stack([np.cos(angles), np.sin(angles)], axis=1), 15), dtype)

    def element(n: Index, part: Index) -> Expr:
        angle = index_value(n, dtype) / length * (sign * 2 * math.pi)
        return ops.where(less(part, 1), ops.cos(angle), ops.sin(angle))

    return builder.map((length, 2), element)
