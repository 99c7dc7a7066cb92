"""Resize, and Upsample before it."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import Ints, option
from gpuconv.importers.onnx.table import op
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import FLOAT32, INT64
from gpuconv.ir.expr import Const, Expr, all_of, choose, const, index_value
from gpuconv.ir.index import Index
from gpuconv.ir.tabulation import simplest
from gpuconv.nn import resize as nn
from gpuconv.nn.arithmetic import widen
from gpuconv.nn.movement import axis_index
from gpuconv.nn.resize import Ratio, Sampling
from gpuconv.nn.sizes import Sizes, read

_TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


@op("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    transform = option("coordinate_transformation_mode", coordinate_transformation_mode, _TRANSFORMS)
    chosen = [axis_index(axis, x.rank) for axis in axes or range(x.rank)]
    extents = [x.shape[axis] for axis in chosen]
    targets: list[tuple[Index, Ratio | Expr]]
    by_sizes = sizes is not None and sizes.shape != (0,)
    if sizes is not None and by_sizes:
        if antialias or keep_aspect_ratio_policy != "stretch":
            wanted = sizes.indices("the sizes")
        else:
            given = Sizes(sizes, "the size")
            wanted = given.read()
            given.plan([*wanted, *(size for axis, size in enumerate(x.shape) if axis not in chosen)], x)
        targets = [*_from_sizes(extents, wanted, keep_aspect_ratio_policy)]
    elif scales is not None:
        targets = _from_scales(x, chosen, scales, bool(antialias))
    else:
        raise ModelError("it has neither scales nor sizes")
    cropping = transform == "tf_crop_and_resize"
    samplings = {}
    for n, (axis, extent, (size, scale)) in enumerate(zip(chosen, extents, targets)):
        x.builder.require_at_most(ix.minimum(size, 1), extent, "an empty axis cannot be enlarged")
        source: Callable[[Index], Ratio | Expr]
        if cropping:
            if roi is None or roi.shape != (2 * len(chosen),):
                raise ModelError("tf_crop_and_resize needs a roi with a start and an end for each axis")
            source = _cropped(extent, size, widen(roi[n]), widen(roi[n + len(chosen)]))
        elif isinstance(scale, Expr):
            source = _float_source(transform, extent, size, scale)
        elif size == extent and scale[0] == scale[1]:
            continue
        else:
            source = _source(transform, extent, size, scale)
        samplings[axis] = Sampling(size, source, scale if antialias and not isinstance(scale, Expr) else (1, 1))
    if 0 in (shape := [samplings[a].size if a in samplings else extent for a, extent in enumerate(x.shape)]):
        return x.builder.full(shape, 0, x.dtype)
    if option("mode", mode, ["nearest", "linear", "cubic"]) == "nearest":
        roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        y = nn.nearest(x, samplings, option("nearest_mode", nearest_mode, roundings))
    else:
        kernel = nn.LINEAR if mode == "linear" else nn.cubic(cubic_coeff_a)
        y = nn.interpolate(x, samplings, kernel, bool(exclude_outside))
    if cropping:
        return _extrapolate(y, x, samplings, extrapolation_value)
    return y if by_sizes else _unless_same_shape(y, x)


@op("Resize", since=10)
@op("Upsample", since=9)
def upsample(x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    y = x
    if mode == "nearest":  # these opsets round down where they enlarge, and up where they shrink
        y = resize(x, None, ops.minimum(scales, 1), coordinate_transformation_mode="asymmetric", nearest_mode="ceil")
        scales = ops.maximum(scales, 1)
    mode = "linear" if mode == "bilinear" else mode
    return resize(y, None, scales, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode="floor")


@op("Upsample", since=7)
def upsample_by_attribute(x: Value, *, scales: Sequence[float], mode: str = "nearest") -> Value:
    return upsample(x, x.builder.constant(scales), mode=mode)


@op("Upsample")
def upsample_image(x: Value, *, height_scale: float, width_scale: float, mode: str = "nearest") -> Value:
    return upsample_by_attribute(x, scales=[1.0, 1.0, height_scale, width_scale], mode=mode)


def _from_scales(x: Value, axes: Ints, scales: Value, antialias: bool) -> list[tuple[Index, Ratio | Expr]]:
    """The size and the scale of each axis. The width of an antialiasing filter must be known, so its scale must be."""
    if scales.is_constant or antialias:
        given: list[Expr] = [const(scale, FLOAT32) for scale in scales.array("the scales")]
    else:
        given = [scale.cast(FLOAT32) for scale in scales.may_be_data("the scales")]
    targets: list[tuple[Index, Ratio | Expr]] = []
    shape = list(x.shape)
    for axis, scale in zip(axes, given, strict=True):
        size = (index_value(shape[axis], FLOAT32) * scale).cast(INT64)
        shape[axis] = read(x.builder, size, "the size")
        targets.append((shape[axis], _as_ratio(scale.value) if isinstance(scale, Const) else scale))
    if any(scale.loads for scale in given):
        Sizes(scales, "the scales").plan(shape, x)
    return targets


def _as_ratio(scale: float) -> Ratio:
    """The simplest ratio that float32 stores as this scale: 0.6 stands for 3/5."""
    if not 0 < scale < math.inf:
        raise ModelError(f"{scale} is not a scale")
    candidates = (Fraction(scale).limit_denominator(1 << bits) for bits in range(150))
    return next(ratio for ratio in candidates if np.float32(ratio) == np.float32(scale)).as_integer_ratio()


def _from_sizes(extents: Sequence[Index], sizes: Sequence[Index], policy: str) -> list[tuple[Index, Ratio]]:
    scales = [_ratio(size, extent) for size, extent in zip(sizes, extents, strict=True)]
    if option("keep_aspect_ratio_policy", policy, ["stretch", "not_larger", "not_smaller"]) == "stretch":
        return list(zip(sizes, scales))
    what = "a size that keeps its aspect ratio"
    ratios = (Fraction(ix.fixed(top, what), ix.fixed(bottom, what)) for top, bottom in scales)
    top, bottom = (min if policy == "not_larger" else max)(ratios).as_integer_ratio()
    return [((2 * extent * top + bottom) // (2 * bottom), (top, bottom)) for extent in extents]


def _ratio(size: Index, extent: Index) -> Ratio:
    """size / extent, with symbols cancelled where they can be."""
    guess = Fraction(ix.high(size), max(ix.high(extent), 1))
    return guess.as_integer_ratio() if size * guess.denominator == extent * guess.numerator else (size, extent)


def _source(transform: str, extent: Index, size: Index, scale: Ratio) -> Callable[[Index], Ratio]:
    top, bottom = scale
    if transform == "half_pixel_symmetric":
        return lambda i: ((2 * i + 1 - size) * bottom + (extent - 1) * top, 2 * top)
    if transform == "pytorch_half_pixel":  # a single output stands for coordinate 0
        return lambda i: (nn.half_pixel(scale)(i)[0] * ix.minimum(size - 1, 1), 2 * top)
    if transform == "align_corners":
        return nn.align_corners(extent, size)
    rules = {"half_pixel": nn.half_pixel, "asymmetric": nn.asymmetric, "tf_half_pixel_for_nn": nn.pixel_centres}
    return rules[transform](scale)


def _float_source(transform: str, extent: Index, size: Index, scale: Expr) -> Callable[[Index], Ratio | Expr]:
    """As `_source`, for a scale that only a run knows."""
    if transform == "align_corners":
        return nn.align_corners(extent, size)

    def source(i: Index) -> Expr:
        place = ops.quotient(index_value(i, FLOAT32) + (0 if transform == "asymmetric" else 0.5), scale)
        if transform == "half_pixel_symmetric":
            place += (extent - index_value(size, FLOAT32) / scale) / 2
        place -= 0 if transform in ("asymmetric", "tf_half_pixel_for_nn") else 0.5
        return ops.where(index_value(size) > 1, place, 0) if transform == "pytorch_half_pixel" else place

    return source


def _cropped(extent: Index, size: Index, start: Expr, end: Expr) -> Callable[[Index], Expr]:
    def source(i: Index) -> Expr:
        spread = start * (extent - 1) + (end - start) * (i * (extent - 1)) / ix.maximum(size - 1, 1)
        return ops.where(index_value(size) > 1, spread, (start + end) * (extent - 1) / 2)

    return source


def _unless_same_shape(y: Value, x: Value) -> Value:
    """Scales too near 1 to change the shape change nothing, in onnxruntime and in the frameworks that export them."""
    same = all_of([simplest(ops.equal(index_value(new), old)) for new, old in zip(y.shape, x.shape)])
    if isinstance(same, Const):
        return x if same.value else y
    return y.builder.map(y.shape, lambda *i: choose(same, x[i], y[i]))


def _extrapolate(y: Value, x: Value, samplings: dict[int, Sampling], fill: float) -> Value:
    def element(*i: Index) -> Expr:
        inside = []
        for axis, sampling in samplings.items():
            coordinate = sampling.source(i[axis])
            assert isinstance(coordinate, Expr)
            inside.append((coordinate >= 0) & (coordinate <= x.shape[axis] - 1))
        return ops.where(all_of(inside), y[i], y.dtype.type(fill))

    return y.builder.map(y.shape, element)
