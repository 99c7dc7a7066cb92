"""Resizing along any axes. Coordinates are ratios of integers, so no rounding error picks the wrong pixel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

from gpuconv.errors import UnsupportedError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32, DType, extremes, is_float
from gpuconv.ir.expr import Expr, index_value, lookup
from gpuconv.ir.index import Index
from gpuconv.nn.arithmetic import as_float

Ratio = tuple[Index, Index]  # numerator and denominator
Reader = Callable[[Sequence[Index]], Expr]

_UNROLLED_TAPS = 4


@dataclass(frozen=True)
class Sampling:
    """One axis of the result. `source` gives the coordinate in the input that each position stands for."""

    size: Index
    source: Callable[[Index], Ratio | Expr]
    scale: Ratio = (1, 1)  # output over input; below 1, it widens the filter


@dataclass(frozen=True)
class Filter:
    """The weight of a pixel by its distance from the coordinate, which is zero from `radius` on."""

    radius: int
    weight: Callable[[Expr], Expr]


LINEAR = Filter(1, lambda distance: 1 - distance)


def cubic(a: float = -0.75) -> Filter:
    return Filter(2, lambda d: ops.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a))


def asymmetric(scale: Ratio) -> Callable[[Index], Ratio]:
    """i / scale"""
    return lambda i: (i * scale[1], scale[0])


def half_pixel(scale: Ratio) -> Callable[[Index], Ratio]:
    """(i + 1/2) / scale - 1/2"""
    return lambda i: ((2 * i + 1) * scale[1] - scale[0], 2 * scale[0])


def pixel_centres(scale: Ratio) -> Callable[[Index], Ratio]:
    """(i + 1/2) / scale, which is TensorFlow's half-pixel rule for nearest neighbours."""
    return lambda i: ((2 * i + 1) * scale[1], 2 * scale[0])


def align_corners(extent: Index, size: Index) -> Callable[[Index], Ratio]:
    """i × (extent - 1) / (size - 1)"""
    return lambda i: (i * (extent - 1), ix.maximum(size - 1, 1))


def nearest(x: Value, axes: Mapping[int, Sampling], rounding: str = "floor") -> Value:
    """`rounding` is floor, ceil, round_prefer_floor or round_prefer_ceil."""

    def element(*i: Index) -> Expr:
        picked = {axis: lookup(_round(s.source(i[axis]), rounding), x.shape[axis]) for axis, s in axes.items()}
        return x[[picked.get(axis, index) for axis, index in enumerate(i)]]

    return x.builder.map(_resized(x, axes), element)


def interpolate(x: Value, axes: Mapping[int, Sampling], kernel: Filter, exclude_outside: bool = False) -> Value:
    """Pixels beyond the edge repeat it, or with `exclude_outside` have no weight. Integers are rounded."""
    y = as_float(x)
    taps = {axis: _Taps(sampling, kernel, x.shape[axis], exclude_outside, y.dtype) for axis, sampling in axes.items()}
    if ix.product(each.count for each in taps.values()) <= _UNROLLED_TAPS:
        y = _blend(y, taps)
    else:
        for axis, each in taps.items():
            y = _blend(y, {axis: each}) if each.count <= _UNROLLED_TAPS else _convolve(y, axis, each)
    return (y if is_float(x.dtype) else ops.clamp(ops.round_even(y), *extremes(x.dtype))).cast(x.dtype)


class _Taps:
    """The pixels along one axis that make up each result, and their weights."""

    def __init__(self, sampling: Sampling, kernel: Filter, extent: Index, exclude_outside: bool, dtype: DType) -> None:
        self.sampling, self.kernel, self.extent, self.dtype = sampling, kernel, extent, dtype
        self.exclude_outside = exclude_outside
        top, bottom = sampling.scale
        self.widened = not ix.at_most(bottom, top)
        self.count = 2 * max(ix.high(ix.ceil_div(kernel.radius * bottom, top)), kernel.radius)
        self.normalized = self.widened or exclude_outside

    def pixel(self, place: Index, tap: Index) -> Index:
        return lookup(self._position(place, tap), self.extent)

    def weight(self, place: Index, tap: Index) -> Expr:
        fraction = _fraction(self.sampling.source(place), self.dtype)
        distance = abs(index_value(tap + 1 - self.count // 2, self.dtype) - fraction)
        if self.widened:
            top, bottom = (index_value(side, self.dtype) for side in self.sampling.scale)
            distance = ops.minimum(distance * ops.minimum(top / bottom, 1), self.kernel.radius)
        weight, position = self.kernel.weight(distance), self._position(place, tap)
        return ops.where((position >= 0) & (position < self.extent), weight, 0) if self.exclude_outside else weight

    def _position(self, place: Index, tap: Index) -> Expr:
        return _round(self.sampling.source(place), "floor") + (tap + 1 - self.count // 2)


def _blend(x: Value, taps: Mapping[int, _Taps]) -> Value:
    def along(axis: int, read: Reader, i: Sequence[Index]) -> Expr:
        each = taps[axis]
        weights = [each.weight(i[axis], tap) for tap in range(each.count)]
        pixels = [read([*i[:axis], each.pixel(i[axis], tap), *i[axis + 1 :]]) for tap in range(each.count)]
        total = reduce(add, (pixel * weight for pixel, weight in zip(pixels, weights)))
        return total / reduce(add, weights) if each.normalized else total

    read: Reader = x.__getitem__
    for axis in taps:
        read = partial(along, axis, read)
    return x.builder.map(_resized(x, {axis: each.sampling for axis, each in taps.items()}), lambda *i: read(i))


def _convolve(x: Value, axis: int, taps: _Taps) -> Value:
    builder, size = x.builder, taps.sampling.size
    weights = builder.map((size, taps.count), taps.weight)
    totals = builder.reduce("add", [size], [taps.count], lambda place, tap: weights[place, tap])
    shares = builder.map(weights.shape, lambda place, tap: weights[place, tap] / totals[place])
    return builder.reduce(
        "add",
        _resized(x, {axis: taps.sampling}),
        [taps.count],
        lambda *i: x[*i[:axis], taps.pixel(i[axis], i[-1]), *i[axis + 1 : -1]] * shares[i[axis], i[-1]],
    )


def _resized(x: Value, axes: Mapping[int, Sampling]) -> list[Index]:
    return [axes[axis].size if axis in axes else extent for axis, extent in enumerate(x.shape)]


def _round(coordinate: Ratio | Expr, rounding: str) -> Expr:
    up = rounding in ("ceil", "round_prefer_floor")
    half = {"floor": 0, "ceil": 0, "round_prefer_floor": -1, "round_prefer_ceil": 1}[rounding]
    if isinstance(coordinate, Expr):
        # As in onnxruntime, a coordinate within a hair of half way counts as half way.
        return (ops.ceil if up else ops.floor)(coordinate + half * (0.5 + 1e-6)).cast(INT32)
    top, bottom = coordinate
    if half:
        top, bottom = 2 * top + half * bottom, 2 * bottom
    if ix.high(top + bottom) >= 1 << 31:
        raise UnsupportedError("its coordinates do not fit in 32 bits; give the image a smaller size or range")
    return index_value(ix.ceil_div(top, bottom) if up else top // bottom, INT32)


def _fraction(coordinate: Ratio | Expr, dtype: DType) -> Expr:
    if isinstance(coordinate, Expr):
        return (coordinate - ops.floor(coordinate)).cast(dtype)
    top, bottom = coordinate
    return index_value(top % bottom, dtype) / index_value(bottom, dtype)
