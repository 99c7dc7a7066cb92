"""Reading images [N, *space, C] at coordinates that come from data. Pixel centres lie at whole numbers."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32
from gpuconv.ir.expr import Expr, all_of, choose, const, index_value, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import neutral
from gpuconv.nn.movement import checked, from_front
from gpuconv.nn.resize import LINEAR, Filter

_MARGIN = 4  # further outside the image than any filter reaches


def sample(
    x: Value,
    image: Index,
    point: Sequence[Expr],
    channel: Index,
    kernel: Filter | None = LINEAR,
    outside: Callable[[Expr, Index], Expr] | None = None,
    combine: Callable[[Expr, Expr], Expr] = add,
) -> Expr:
    """Interpolate, or without a kernel take the nearest pixel.

    Pixels beyond the edge are zero, unless `outside(position, extent)` says which others stand for them.
    """

    def taps(coordinate: Expr, extent: Index) -> list[tuple[Expr, Expr]]:
        near = ops.clamp(coordinate, -_MARGIN, extent + _MARGIN)  # so that it fits an integer
        if kernel is None:
            return [(ops.round_even(near).cast(INT32), const(1, x.dtype))]
        base = ops.floor(near)
        offsets = range(1 - kernel.radius, kernel.radius + 1)
        return [(base.cast(INT32) + n, kernel.weight(abs(near - base - n)).cast(x.dtype)) for n in offsets]

    axes = list(map(taps, point, x.shape[1:]))

    def blend(chosen: Sequence[Expr]) -> Expr:
        if len(chosen) < len(axes):
            return reduce(combine, (blend([*chosen, position]) * weight for position, weight in axes[len(chosen)]))
        places = list(zip(chosen, x.shape[1:]))
        pixel = x[image, *(lookup(outside(p, n) if outside else p, n) for p, n in places), channel]
        return pixel if outside else ops.where(all_of([(p >= 0) & (p < n) for p, n in places]), pixel, 0)

    return blend([])


def grid_sample(x: Value, grid: Value, kernel: Filter | None, padding: str, align_corners: bool) -> Value:
    """`grid` is [N, *places, axes], from -1 to 1 across the image and with the last axis of space first.

    `padding` is zeros, border or reflection.
    """

    def reflected(position: Expr, extent: Index) -> Expr:
        edge = 0.0 if align_corners else 0.5
        span = index_value(ix.maximum(extent - 1, 1) if align_corners else extent, position.dtype)
        return span - abs(ops.remainder(abs(position + edge), 2 * span) - span) - edge

    def coordinates(axis: int) -> Value:
        extent = x.shape[1 + axis]
        given = grid.builder.map(grid.shape[:-1], lambda *i: grid[*i, x.rank - 3 - axis])
        pixels = (given + 1) / 2 * (extent - 1) if align_corners else ((given + 1) * extent - 1) / 2
        if padding == "reflection":
            return grid.builder.map(pixels.shape, lambda *i: reflected(pixels[i], extent))
        return pixels

    def outside(position: Expr, extent: Index) -> Expr:
        """A lookup clamps, which repeats the border."""
        return reflected(position.cast(grid.dtype), extent).cast(INT32) if padding == "reflection" else position

    points = [coordinates(axis) for axis in range(x.rank - 2)]
    beyond = None if padding == "zeros" else outside
    return x.builder.map(
        (*grid.shape[:-1], x.shape[-1]), lambda *i: sample(x, i[0], [p[i[:-1]] for p in points], i[-1], kernel, beyond)
    )


def roi_align(
    x: Value, images: Value, starts: Value, sizes: Value, bins: Sequence[int], samples: int, op: str
) -> Value:
    """Pool each region of the image that `images` names into `bins`, giving [regions, *bins, C].

    `starts` and `sizes` are [regions, 2], rows first. A bin has `samples` points each way, or if that is 0 about
    one for each pixel. `op` is add for their mean, or max for the greatest weighted pixel.
    """
    builder = x.builder
    # Loops need a bound, so a region may be at most twice the size of the image.
    limits = [samples or ix.ceil_div(2 * extent, count) for extent, count in zip(x.shape[1:], bins)]

    def grid(axis: int) -> Value:
        def element(region: Index) -> Expr:
            count = ops.ceil(sizes[region, axis] / bins[axis])
            return builder.check(count <= limits[axis], count, "a region is more than twice as large as the image")

        return builder.map(sizes.shape[:1], (lambda _: const(samples, x.dtype)) if samples else element)

    counts = [grid(0), grid(1)]

    def part(region: Index, row: Index, column: Index, channel: Index, *taps: Index) -> Expr:
        point, used = [], []
        for axis, (place, tap) in enumerate(zip((row, column), taps)):
            step, number, count = sizes[region, axis] / bins[axis], index_value(tap, x.dtype), counts[axis][region]
            point.append(starts[region, axis] + step * place + (number + 0.5) * step / count)
            used.append(number < count)
        near = all_of([(p >= -1) & (p <= extent) for p, extent in zip(point, x.shape[1:])])
        point = [ops.clamp(p, 0, extent - 1) for p, extent in zip(point, x.shape[1:])]
        image = lookup(from_front(images[region], x.shape[0]), x.shape[0])
        value = sample(x, image, point, channel, LINEAR, lambda p, _: p, add if op == "add" else ops.maximum)
        return choose(all_of(used), ops.where(near, value, 0), neutral(op, x.dtype))

    def finished(*i: Index) -> Expr:
        rows, columns = counts[0][i[0]], counts[1][i[0]]
        value = ops.where((rows > 0) & (columns > 0), totals[i] / (rows * columns) if op == "add" else totals[i], 0)
        return checked(builder, images[i[0]], x.shape[0], value)

    totals = builder.reduce(op, (sizes.shape[0], *bins, x.shape[-1]), limits, part)
    return builder.map(totals.shape, finished)
