"""Operators that read or write images at computed places."""

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import Ints, integers, option
from gpuconv.importers.onnx.operators.axes import channels_first, channels_last
from gpuconv.importers.onnx.operators.convolution import kernel_of, windows
from gpuconv.importers.onnx.table import Context, op
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32
from gpuconv.ir.expr import Expr, all_of, choose, const, index_value, less, lookup, within
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import neutral
from gpuconv.ir.shape import describe, flatten, unflatten
from gpuconv.nn import resize, sampling
from gpuconv.nn.arithmetic import as_float, widen
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import checked, flip, from_front, move_axis, reshape, split, transpose
from gpuconv.nn.scatter import scatter_elements

_KERNELS = {
    "nearest": None,
    "linear": resize.LINEAR,
    "bilinear": resize.LINEAR,
    "cubic": resize.cubic(),
    "bicubic": resize.cubic(),
}


@op("GridSample")
def grid_sample(
    x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    message = f"a grid {describe(grid.shape)} does not fit an image {describe(x.shape)}"
    if grid.rank != x.rank or grid.shape[-1] != x.rank - 2:
        raise ModelError(message)
    x.builder.require_equal(x.shape[0], grid.shape[0], message)
    kernel = _KERNELS[option("mode", mode, _KERNELS)]
    padding = option("padding_mode", padding_mode, ["zeros", "border", "reflection"])
    image = channels_last(as_float(x) if kernel else x)
    return channels_first(sampling.grid_sample(image, widen(grid), kernel, padding, bool(align_corners))).cast(x.dtype)


@op("AffineGrid")
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    builder, matrix, space = theta.builder, widen(theta), size.indices("the size")[2:]
    if theta.shape[1:] != (len(space), len(space) + 1):
        raise ModelError(f"matrices {describe(theta.shape)} do not fit {len(space)} axes of space")

    def element(n: Index, *i: Index) -> Expr:
        total = matrix[n, i[-1], len(space)]
        for column, (place, extent) in enumerate(zip(i[-2::-1], space[::-1])):
            top, bottom = (2 * place, ix.maximum(extent - 1, 1)) if align_corners else (2 * place + 1, extent)
            total += matrix[n, i[-1], column] * (index_value(top - bottom, matrix.dtype) / bottom)
        return total

    return builder.map((theta.shape[0], *space, len(space)), element).cast(theta.dtype)


@op("RoiAlign")
def roi_align(
    x: Value,
    boxes: Value,
    images: Value,
    *,
    node: Context,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    if x.rank != 4 or boxes.rank != 2 or images.rank != 1:
        raise ModelError(f"boxes {describe(boxes.shape)} do not fit an image {describe(x.shape)}")
    x.builder.require_equal(boxes.shape[0], images.shape[0], "there is not one batch index for each box")
    transform = option("the coordinate mode", coordinate_transformation_mode, ["half_pixel", "output_half_pixel"])
    shifted = transform == "half_pixel" and node.opset >= 16
    starts, ends = (flip(half, 1) for half in split(widen(boxes) * spatial_scale - 0.5 * shifted, 1, [2, 2]))
    sizes = ends - starts if shifted else ops.maximum(ends - starts, 1)
    combine = "add" if option("mode", mode, ["avg", "max"]) == "avg" else "max"
    bins = output_height, output_width
    y = sampling.roi_align(channels_last(widen(x)), images, starts, sizes, bins, max(sampling_ratio, 0), combine)
    return channels_first(y).cast(x.dtype)


@op("MaxRoiPool")
def max_roi_pool(x: Value, boxes: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    builder = x.builder
    images, corners = split(widen(boxes), 1, [1, 4])
    scaled = corners * spatial_scale
    pixels = ops.sign(scaled) * ops.floor(abs(scaled) + 0.5)

    def edges(axis: int) -> Value:
        """[region, bin, 2]: where each bin starts and stops."""

        def element(region: Index, place: Index, side: Index) -> Expr:
            first, last = pixels[region, 1 - axis], pixels[region, 3 - axis]
            offset = ops.maximum(last - first + 1, 1) / pooled_shape[axis] * (place + side)
            edge = first + ops.where(less(side, 1), ops.floor(offset), ops.ceil(offset))
            return ops.clamp(edge, 0, x.shape[2 + axis]).cast(INT32)

        return builder.map((boxes.shape[0], pooled_shape[axis], 2), element)

    rows, columns = edges(0), edges(1)

    def part(region: Index, channel: Index, row: Index, column: Index, y: Index, z: Index) -> Expr:
        image = lookup(from_front(images[region, 0].cast(INT32), x.shape[0]), x.shape[0])
        spans = (rows, row, y), (columns, column, z)
        inside = all_of([(e[region, place, 0] <= at) & (e[region, place, 1] > at) for e, place, at in spans])
        return choose(inside, x[image, channel, y, z], neutral("max", x.dtype))

    def finished(region: Index, channel: Index, row: Index, column: Index) -> Expr:
        filled = all_of([e[region, place, 0] < e[region, place, 1] for e, place in ((rows, row), (columns, column))])
        value = ops.where(filled, peaks[region, channel, row, column], 0)
        return checked(builder, images[region, 0].cast(INT32), x.shape[0], value)

    peaks = builder.reduce("max", (boxes.shape[0], x.shape[1], *pooled_shape), x.shape[2:], part)
    return builder.map(peaks.shape, finished)


@op("DeformConv")
def deform_conv(
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    builder, kernel, (batch, channels) = x.builder, kernel_of(w, kernel_shape), x.shape[:2]
    axes = windows(x.shape[2:], kernel, strides, dilations, pads, "NOTSET")
    space, taps = [axis.places(extent) for axis, extent in zip(axes, x.shape[2:])], ix.product(kernel)
    image, shifts = channels_last(widen(x)), reshape(widen(offsets), (batch, offset_group, taps, len(axes), *space))
    gains = None if mask is None else reshape(widen(mask), (batch, offset_group, taps, *space))

    def element(n: Index, *i: Index) -> Expr:
        *place, tap, channel = i
        own = n, channel // (channels // offset_group), tap
        regular = (axis.source(p, t) for axis, p, t in zip(axes, place, unflatten(tap, kernel)))
        value = sampling.sample(image, n, [shifts[*own, a, *place] + at for a, at in enumerate(regular)], channel)
        return value if gains is None else value * gains[*own, *place]

    patches = reshape(builder.map((batch, *space, taps, channels), element), (-1, taps, group, channels // group))
    rows = reshape(move_axis(patches, 2, 0), (group, patches.shape[0], -1))
    filters = transpose(reshape(widen(w), (group, -1, w.shape[1], taps)), [0, 3, 2, 1])
    y = reshape(move_axis(matmul(rows, reshape(filters, (group, -1, filters.shape[-1]))), 0, 1), (batch, *space, -1))
    return channels_first(y if bias is None else y + widen(bias)).cast(x.dtype)


@op("Col2Im")
def col2im(
    x: Value, image_shape: Value, block_shape: Value, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Value:
    space, kernel = image_shape.indices("the image's shape"), integers(block_shape, "the block's shape")
    axes = windows(space, kernel, strides, dilations, pads, "NOTSET")
    blocks, taps = [axis.places(extent) for axis, extent in zip(axes, space)], ix.product(kernel)
    columns = reshape(x, (x.shape[0], x.shape[1] // taps, taps, ix.product(blocks)))

    def part(n: Index, channel: Index, *i: Index) -> Expr:
        tap = i[len(axes) :]
        found = [ix.divide(p - axis.source(0, t), axis.stride) for axis, p, t in zip(axes, i, tap)]
        covered = all_of([within(block, count) & less(rest, 1) for (block, rest), count in zip(found, blocks)])
        block = flatten([block for block, _ in found], blocks)
        return choose(covered, columns[n, channel, flatten(tap, kernel), block], const(0, x.dtype))

    return x.builder.reduce("add", (*columns.shape[:2], *space), kernel, part)


@op("MaxUnpool")
def max_unpool(
    x: Value, indices: Value, shape: Value | None = None, *, kernel_shape: Ints, pads: Ints = (), strides: Ints = ()
) -> Value:
    axes = windows(x.shape[2:], kernel_shape, strides, (), pads, "NOTSET")
    space = [
        (extent - 1) * axis.stride + axis.size - axis.before - axis.after for axis, extent in zip(axes, x.shape[2:])
    ]
    sizes = [*x.shape[:2], *space] if shape is None else shape.indices("the output's shape")
    zeros = x.builder.full([ix.product(sizes)], 0, x.dtype)
    return reshape(scatter_elements(zeros, reshape(indices, [-1]), reshape(x, [-1]), 0), sizes)
