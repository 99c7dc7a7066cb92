"""Fourier transforms, windows and mel filters."""

import math
from collections.abc import Sequence

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import integer, scalar, size
from gpuconv.importers.onnx.reader import element_type
from gpuconv.importers.onnx.table import Context, op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import FLOAT64
from gpuconv.ir.expr import Expr, choose, index_value, less, within
from gpuconv.ir.index import Index
from gpuconv.nn import fourier
from gpuconv.nn.arithmetic import widen
from gpuconv.nn.movement import axis_index, move_axis, reshape


@op("DFT")
def dft_by_attribute(
    x: Value, length: Value | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Value:
    if axis_index(axis, x.rank) == x.rank - 1:
        raise ModelError("the last axis holds real and imaginary parts, so it cannot be transformed")
    signal = move_axis(widen(x), axis, -2)
    given = None if length is None else size(length, "the length")
    if inverse and onesided:
        y = fourier.inverse_real_dft(signal, 2 * (signal.shape[-2] - 1) if given is None else given)
    else:
        signal = signal if given is None else fourier.fit(signal, given)
        y = fourier.dft(signal, signal.shape[-2] // 2 + 1 if onesided else None, bool(inverse))
    return move_axis(y, -2, axis).cast(x.dtype)


@op("DFT", since=20)
def dft(
    x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    along = -2 if axis is None else integer(axis, "the axis")
    return dft_by_attribute(x, length, axis=along, inverse=inverse, onesided=onesided)


@op("STFT")
def stft(
    x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    signal = widen(reshape(x, (*x.shape, 1)) if x.rank == 2 else x)  # PyTorch leaves out the last axis
    width = size(length, "the frame length") if length else window.shape[0] if window else x.shape[1]
    frames = fourier.frames(signal, width, integer(step, "the frame step"))
    if window is not None:
        frames *= widen(reshape(window, (width, 1)))
    y = fourier.dft(frames, width // 2 + 1 if onesided else None)
    is_exact = signal.shape[-1] == 2 or (isinstance(width, int) and width.bit_count() == 1)
    return (y if is_exact else _off_the_cut(y, width)).cast(x.dtype)


def _off_the_cut(y: Value, width: Index) -> Value:
    """Give the bins that are real an imaginary part far below rounding, on the side where a negative one's phase is π.

    Exporters spell a phase so that it is -π if that part is exactly 0, while the model was trained on π. They get
    away with it by the rounding errors of onnxruntime's transform, which has them unless the width is a power of two.
    """

    def element(*i: Index) -> Expr:
        is_real = within(i[-2], 1) | within(2 * i[-2] - width, 1)
        return choose(is_real & less(0, i[-1]), y[*i[:-1], 0] * -(2.0**-40), y[i])

    return y.builder.map(y.shape, element)


@op("HannWindow")
def hann_window(length: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
    return _cosine_sum(length, [0.5, -0.5], periodic, output_datatype)


@op("HammingWindow")
def hamming_window(
    length: Value,
    *,
    node: Context,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Value:
    return _cosine_sum(length, [alpha, -beta] if node.opset >= 29 else [25 / 46, -21 / 46], periodic, output_datatype)


@op("BlackmanWindow")
def blackman_window(length: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
    return _cosine_sum(length, [0.42, -0.5, 0.08], periodic, output_datatype)


def _cosine_sum(length: Value, weights: Sequence[float], periodic: int, code: int) -> Value:
    count = size(length, "the size")
    angles = length.builder.map([count], lambda n: index_value(n, FLOAT64) * math.tau / (count - (not periodic)))
    window = length.builder.constant(weights[0], FLOAT64)
    for multiple, weight in enumerate(weights[1:], 1):
        window += weight * ops.cos(angles * multiple)
    return window.cast(element_type(code))


@op("MelWeightMatrix")
def mel_weight_matrix(
    bands: Value, length: Value, rate: Value, lowest: Value, highest: Value, *, output_datatype: int = 1
) -> Value:
    """Triangles whose corners are evenly spaced in mels, and then rounded down to whole bins."""
    count, points = integer(bands, "the number of bands"), integer(length, "the length")
    low, high = (math.log1p(float(scalar(edge).array("the edges")) / 700) for edge in (lowest, highest))
    hertz = 700 * np.expm1(np.linspace(low, high, count + 2, endpoint=False))
    corners = (points + 1) * hertz // integer(rate, "the sample rate")
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(points // 2 + 1)[:, None]
    slopes = np.where(
        bins < peak, (peak - bins) / np.maximum(peak - left, 1), (bins - peak) / np.maximum(right - peak, 1)
    )
    return bands.builder.constant(np.maximum(1 - slopes, 0), element_type(output_datatype))
