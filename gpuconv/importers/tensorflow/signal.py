"""Fourier transforms of real signals, and the operators that make their results real again."""

from collections.abc import Sequence

from gpuconv.importers.arguments import integers
from gpuconv.importers.tensorflow.movement import pack, subscript
from gpuconv.importers.tensorflow.table import Complex, op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.nn import fourier
from gpuconv.nn.movement import move_axis, unsqueeze


@op("RFFT", "RFFT2D")
def real_transform(x: Value, lengths: Value) -> Complex:
    return _transform(x, integers(lengths, "the length of the transform"))


def _transform(x: Value, lengths: Sequence[int]) -> Complex:
    *outer, last = lengths
    y = fourier.dft(fourier.fit(unsqueeze(x, [-1]), last), last // 2 + 1)
    for axis, length in enumerate(outer, -len(lengths) - 1):
        rows = fourier.fit(move_axis(y, axis, -2), length)
        y = move_axis(rows if length == 1 else fourier.dft(rows), -2, axis)
    return Complex(subscript(y, x.rank, 0), subscript(y, x.rank, 1))


@op("IRFFT", structured=True)
def inverse_real_transform(z: Complex, lengths: Value) -> Value:
    (length,) = integers(lengths, "the length of the transform")
    return subscript(fourier.inverse_real_dft(pack(z.real, z.imaginary, axis=-1), length), z.real.rank, 0)


@op("Complex")
def join(real: Value, imaginary: Value) -> Complex:
    return Complex(real, imaginary)


@op("Real", structured=True)
def real_part(z: Complex) -> Value:
    return z.real


@op("Imag", structured=True)
def imaginary_part(z: Complex) -> Value:
    return z.imaginary


@op("ComplexAbs", structured=True)
def magnitude(z: Complex) -> Value:
    return ops.sqrt(z.real * z.real + z.imaginary * z.imaginary)
