"""Matrix products and convolutions."""

from collections.abc import Sequence

from gpuconv.errors import ModelError
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Value
from gpuconv.ir.expr import Expr, all_of, choose, const, less
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Conv, MatMul, Operand
from gpuconv.ir.shape import describe, unflatten
from gpuconv.nn.movement import pad, reshape, unsqueeze


def matmul(a: Value, b: Value, *, rounds_to_int8: bool = False) -> Value:
    """As numpy's: batch axes broadcast, and a vector counts as a row on the left or a column on the right."""
    message = f"cannot multiply {a.dtype}{describe(a.shape)} by {b.dtype}{describe(b.shape)}"
    if not a.rank or not b.rank or a.dtype != b.dtype:
        raise ModelError(message)
    if a.rank == 1:
        result = matmul(unsqueeze(a, [0]), b)
        return reshape(result, () if b.rank == 1 else (*result.shape[:-2], result.shape[-1]))
    if b.rank == 1:
        return reshape(matmul(a, unsqueeze(b, [1])), a.shape[:-1])
    builder = a.builder
    depth = builder.require_equal(a.shape[-1], b.shape[-2], message)
    batch = builder.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if depth == 0:
        return builder.full((*batch, a.shape[-2], b.shape[-1]), 0, a.dtype)
    left = Operand.trace((*batch, a.shape[-2], depth), lambda *i: a.broadcast_at(i))
    right = Operand.trace((*batch, depth, b.shape[-1]), lambda *i: b.broadcast_at(i))
    return builder.add(MatMul(operands=(left, right), rounds_to_int8=rounds_to_int8, sources=builder.sources))


def conv(
    x: Value,
    filters: Value,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[tuple[Index, Index]],
    groups: int = 1,
) -> Value:
    """x is [N, *space, C] and filters are [*window, C / groups, F]."""
    builder = x.builder
    message = f"filters {describe(filters.shape)} in {groups} group(s) do not fit an image {describe(x.shape)}"
    if (
        not x.rank == filters.rank == len(strides) + 2 == len(dilations) + 2 == len(pads) + 2
        or x.dtype != filters.dtype
    ):
        raise ModelError(message)
    if min(groups, *strides, *dilations) < 1 or ix.fixed(filters.shape[-1], "the number of filters") % groups:
        raise ModelError(message)
    channels = ix.fixed(filters.shape[-2], "the number of channels") * groups
    builder.require_equal(x.shape[-1], channels, message)
    padded = pad(x, [(0, 0), *pads, (0, 0)])
    for size, window, dilation in zip(padded.shape[1:], filters.shape, dilations):
        builder.require_at_most((window - 1) * dilation + 1, size, "the image is smaller than the window")
    image = Operand.trace((*padded.shape[:-1], channels), lambda *i: padded[i])
    return builder.add(
        Conv(
            operands=(image, filters.read()),
            strides=tuple(strides),
            dilations=tuple(dilations),
            groups=groups,
            sources=builder.sources,
        )
    )


def conv_transpose(
    x: Value,
    filters: Value,
    strides: Sequence[int],
    dilations: Sequence[int],
    crops: Sequence[tuple[Index, Index]],
    groups: int = 1,
) -> Value:
    """Each pixel of x [N, *space, C] adds a copy of filters [*window, C / groups, F] to the output.

    `crops` is what to drop from each end of the full result; a negative crop adds zeros. Each phase of the
    stride is an ordinary convolution with every stride-th tap, so no work is spent on inserted zeros.
    """
    if not x.rank == filters.rank == len(strides) + 2 or min(groups, *strides, *dilations) < 1:
        raise ModelError(f"filters {describe(filters.shape)} do not fit an image {describe(x.shape)}")
    spans = [(ix.fixed(size, "the window") - 1) * dilation + 1 for size, dilation in zip(filters.shape, dilations)]
    taps = [-(-span // stride) for span, stride in zip(spans, strides)]
    width = ix.fixed(filters.shape[-1], "the number of filters") // groups
    columns = (groups, *strides, width)

    def phase_filter(*i: Index) -> Expr:
        group, *phases, column = unflatten(i[-1], columns)
        reach = [(count - 1 - tap) * stride + phase for tap, count, stride, phase in zip(i, taps, strides, phases)]
        real = all_of([less(r, span) & less(r % dilation, 1) for r, span, dilation in zip(reach, spans, dilations)])
        weight = filters[*(r // dilation for r, dilation in zip(reach, dilations)), i[-2], group * width + column]
        return choose(real, weight, const(0, x.dtype))

    phased = x.builder.map((*taps, filters.shape[-2], ix.product(columns)), phase_filter)
    full = [(size - 1) * stride + span for size, stride, span in zip(x.shape[1:], strides, spans)]
    sizes = [size - before - after for size, (before, after) in zip(full, crops)]
    skipped = [before // stride for (before, _), stride in zip(crops, strides)]
    needed = [ix.ceil_div(before + size, stride) for size, (before, _), stride in zip(sizes, crops, strides)]
    pads = [(count - 1 - skip, end - size) for count, skip, end, size in zip(taps, skipped, needed, x.shape[1:])]
    y = conv(x, phased, [1] * len(taps), [1] * len(taps), pads, groups)

    def element(n: Index, *i: Index) -> Expr:
        place = [index + before % stride for index, (before, _), stride in zip(i, crops, strides)]
        column = i[-1] // width
        for index, stride in zip(place, strides):
            column = column * stride + index % stride
        return y[n, *(index // stride for index, stride in zip(place, strides)), column * width + i[-1] % width]

    return x.builder.map((x.shape[0], *sizes, filters.shape[-1]), element)


def same_padding(
    size: Index, window: Index, stride: int, dilation: int = 1, *, upper: bool = True
) -> tuple[Index, Index]:
    """The padding that gives ceil(size / stride) outputs. An odd pixel goes after if `upper`, else before."""
    total = ix.maximum((ix.ceil_div(size, stride) - 1) * stride + (window - 1) * dilation + 1 - size, 0)
    return (total // 2, total - total // 2) if upper else (total - total // 2, total // 2)
