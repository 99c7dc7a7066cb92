"""Resizing images [N, H, W, C], the gradients of that, and cropping at boxes that come from data."""

from collections.abc import Callable, Sequence

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.arguments import option
from gpuconv.importers.tensorflow.table import op
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import FLOAT32, is_float
from gpuconv.ir.expr import Expr, all_of, choose, const, index_value, less, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn import resize, sampling
from gpuconv.nn.movement import checked, from_front

Source = Callable[[Index], resize.Ratio]  # the coordinate in the input that a position of the result stands for


def _sources(
    extents: Sequence[Index], sizes: Sequence[Index], corners: bool, centres: bool, nearest: bool
) -> dict[int, Source]:
    if len(extents) != 2 or len(sizes) != 2:
        raise ModelError(f"cannot resize {describe(extents)} to {describe(sizes)}; images have two axes of space")
    if corners and centres:
        raise ModelError("align_corners and half_pixel_centers exclude one another")
    rule = (resize.pixel_centres if nearest else resize.half_pixel) if centres else resize.asymmetric
    return {
        axis: resize.align_corners(extent, size) if corners else rule((size, extent))
        for axis, extent, size in zip((1, 2), extents, sizes)
    }


def resized(x: Value, sizes: Sequence[Index], nearest: bool, corners: bool = False, centres: bool = False) -> Value:
    sources = _sources(x.shape[1:-1], sizes, corners, centres, nearest)
    axes = {axis: resize.Sampling(sizes[axis - 1], source) for axis, source in sources.items()}
    if nearest:
        return resize.nearest(x, axes, "round_prefer_ceil" if corners else "floor")
    return resize.interpolate(x if is_float(x.dtype) else x.cast(FLOAT32), axes, resize.LINEAR)


def _forward(nearest: bool) -> Callable[..., Value]:
    def operator(x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Value:
        return resized(x, size.indices("the size"), nearest, align_corners, half_pixel_centers)

    return operator


def _gradient(nearest: bool) -> Callable[..., Value]:
    def operator(dy: Value, original: Value, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Value:
        """`original` is the image that was resized, or its height and width."""
        extents = original.shape[1:3] if original.rank == 4 else original.indices("the original size")
        for axis, source in _sources(extents, dy.shape[1:-1], align_corners, half_pixel_centers, nearest).items():
            dy = _collect(dy, axis, extents[axis - 1], source, nearest, align_corners)
        return dy

    return operator


def _collect(dy: Value, axis: int, extent: Index, source: Source, nearest: bool, rounded: bool) -> Value:
    """The transpose of resizing one axis. Each pixel sums the results whose coordinates lie within 1 of it."""
    size = dy.shape[axis]
    origin, unit = source(0)  # coordinates count in steps of 1 / unit
    slope = ix.maximum(source(1)[0] - origin, 1)
    if ix.high(4 * unit * (extent + 1)) >= 1 << 31:
        raise UnsupportedError("its coordinates do not fit in 32 bits; give the image a smaller size or range")

    def weight(place: Index, pixel: Index) -> Expr:
        top = source(place)[0]
        if nearest:
            picked = ix.minimum((2 * top + unit) // (2 * unit) if rounded else top // unit, extent - 1)
            return (less(picked, pixel + 1) & less(pixel, picked + 1)).cast(dy.dtype)
        gap = ix.minimum(ix.maximum(top, 0), (extent - 1) * unit) - pixel * unit
        return ops.maximum(1 - abs(index_value(gap, dy.dtype)) / index_value(unit, dy.dtype), 0)

    def share(*i: Index) -> Expr:
        place = ix.maximum((i[axis] - 1) * unit - origin, 0) // slope + i[-1]
        part = dy[*i[:axis], place, *i[axis + 1 : -1]] * weight(place, i[axis])
        return choose(less(place, size), part, const(0, dy.dtype))

    taps = ix.minimum(ix.ceil_div(2 * unit, slope) + 1, size)
    return dy.builder.reduce("add", (*dy.shape[:axis], extent, *dy.shape[axis + 1 :]), [taps], share)


op("ResizeBilinear")(_forward(nearest=False))
op("ResizeNearestNeighbor", moves=True)(_forward(nearest=True))
op("ResizeBilinearGrad")(_gradient(nearest=False))
op("ResizeNearestNeighborGrad")(_gradient(nearest=True))


@op("CropAndResize")
def crop_and_resize(
    x: Value, boxes: Value, images: Value, size: Value, *, method: str = "bilinear", extrapolation_value: float = 0.0
) -> Value:
    """Boxes are rows of (top, left, bottom, right), from 0 to 1 across the image."""
    builder, pixels, sizes = x.builder, x.cast(FLOAT32), size.indices("the size of a crop")
    nearest = option("method", method, ["bilinear", "nearest"]) == "nearest"
    builder.require_equal(boxes.shape[1], 4, "a box is not four numbers")
    builder.require_equal(boxes.shape[0], images.shape[0], "there is not one image for each box")

    def coordinate(box: Index, axis: int, place: Index) -> Expr:
        last, steps = x.shape[1 + axis] - 1, ix.fixed(sizes[axis], "the size of a crop") - 1
        start, end = boxes[box, axis] * last, boxes[box, axis + 2] * last
        if not steps:
            return (start + end) / 2
        # Blending the ends keeps a box that touches the edge from being rounded past it.
        blend = start + (end - start) * (index_value(place, FLOAT32) / steps)
        return ops.where(less(place, steps), blend, end)

    def element(box: Index, row: Index, column: Index, channel: Index) -> Expr:
        point = [coordinate(box, 0, row), coordinate(box, 1, column)]
        inside = all_of([(p >= 0) & (p <= extent - 1) for p, extent in zip(point, x.shape[1:])])
        image = lookup(from_front(images[box], x.shape[0]), x.shape[0])
        point, kernel = ([ops.floor(p + 0.5) for p in point], None) if nearest else (point, resize.LINEAR)
        value = sampling.sample(pixels, image, point, channel, kernel, lambda position, _: position)
        return checked(builder, images[box], x.shape[0], ops.where(inside, value, extrapolation_value))

    return builder.map((boxes.shape[0], *sizes, x.shape[-1]), element)
