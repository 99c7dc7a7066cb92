"""`--image-input`: puts resizing and normalising in front of an input, so that it takes a picture of any size."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

from gpuconv.errors import UsageError, choices
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import FLOAT32, INT32, UINT32, is_float
from gpuconv.ir.expr import Expr, index_value, lookup
from gpuconv.ir.graph import Graph, with_inputs
from gpuconv.ir.index import Index, Symbol
from gpuconv.ir.nodes import Input, Node
from gpuconv.ir.shape import describe
from gpuconv.nn.movement import move_axis
from gpuconv.nn.resize import LINEAR, Filter, cubic
from gpuconv.options import Preprocessing

MAX_SIDE = 2048
_LUMA = (0.299, 0.587, 0.114)

Pixels = Callable[[Index, Index, Index], Expr]  # of a row, a column and a channel


@dataclass(frozen=True)
class _Axis:
    """The picture's `source` pixels are resized to `scaled`, and laid from `start` on along the input's `size`."""

    source: Index
    scaled: Index
    start: Index
    size: Index

    def centre(self, place: Index) -> Expr:
        """Where the middle of one of the input's pixels is in the picture, whose first pixel has its middle at 0."""
        return _float(2 * (place - self.start) + 1) * _float(self.source) / _float(2 * self.scaled) - 0.5

    def covers(self, place: Index) -> Expr:
        offset = index_value(place - self.start, INT32)
        return (offset >= 0) & (offset < index_value(self.scaled, INT32))


def with_image_inputs(graph: Graph, images: Mapping[str, Preprocessing]) -> Graph:
    """Each named input becomes [height, width] of RGBA pixels, packed into uint32 as a canvas holds them."""
    names = [node.name for node in graph.inputs]
    for name in set(images).difference(names):
        raise UsageError(f"--image-input names {name!r}, which is not an input of the model; {choices(name, names)}")
    replaced: dict[Node, Node] = {}
    inputs, symbols, derived, placements = [], list(graph.symbols), dict[str, Index](), {}
    for node in graph.inputs:
        if how := images.get(node.name):
            builder = Builder()
            builder.source = f"{node.name} from a picture"
            symbols += (sides := [Symbol(f"{node.name}.{side}", 1, MAX_SIDE, 1) for side in ("height", "width")])
            picture = builder.input(node.name, [side.size for side in sides], UINT32)
            shape, is_last = _channels_last(node)
            if any(len(values) not in (1, shape[-1]) for values in (how.mean, how.scale, how.pad)):
                raise UsageError(
                    f"{node.name!r} has {shape[-1]} channel(s), so its mean, scale and pad need one number or that many"
                )
            derived = _free_sizes(shape, picture.shape, how) | derived  # the first picture settles what they share
            rows, columns = _place(shape[-3:-1], picture.shape, how)
            placements[node.name] = (columns.start, rows.start, columns.scaled, rows.scaled, columns.size, rows.size)
            x = _normalized(_resized(picture, shape, rows, columns, how), node, how)
            replaced[node] = (x if is_last else move_axis(x, -1, -3)).node
            assert isinstance(picture.node, Input)
            node = picture.node
        inputs.append(node)
    for other in graph.nodes:
        if (new := with_inputs(other, replaced)) is not other:
            replaced[other] = new
    return dataclasses.replace(
        graph.replacing(replaced), inputs=tuple(inputs), symbols=tuple(symbols), derived=derived, placements=placements
    )


def _channels_last(wanted: Input) -> tuple[tuple[Index, ...], bool]:
    """The input's shape in that order, and whether it is the input's own."""
    shape = wanted.shape
    if len(shape) in (3, 4) and all(_allows_one(size) for size in shape[:-3]):
        if shape[-1] in (1, 3):
            return shape, True
        if shape[-3] in (1, 3):
            return (*shape[:-3], *shape[-2:], shape[-3]), False
    raise UsageError(
        f"{wanted.name!r} has shape {describe(shape)}; a picture needs a batch of one, and 1 or 3 channels, "
        "as in 1x3x224x224 or 1,H,W,3"
    )


def _allows_one(size: Index) -> bool:
    return size == 1 or any(1 in range(s.minimum, s.maximum + 1, s.step) for s in ix.symbols(size))


def _free_sizes(shape: Sequence[Index], picture: Sequence[Index], how: Preprocessing) -> dict[str, Index]:
    """The picture's own size, or the nearest with its aspect that the ranges and their steps allow."""
    sides = shape[-3:-1]
    found: dict[str, Index] = {symbol.name: 1 for size in shape[:-3] for symbol in ix.symbols(size)}
    for side, other, own, across in zip(sides, sides[::-1], picture, picture[::-1]):
        for symbol in ix.symbols(side):
            if side == other:  # a square
                wanted = (ix.minimum if how.fit == "crop" else ix.maximum)(own, across)
            else:
                wanted = _within(own, *(_nearest(end(other) * own, across) for end in (ix.low, ix.high)))
            least, step = symbol.minimum or symbol.step, symbol.step
            steps = (ix.ceil_div if how.fit == "letterbox" else _nearest)(ix.maximum(wanted - least, 0), step)
            found[symbol.name] = ix.minimum(least + steps * step, symbol.maximum)
    return found


def _place(sides: Sequence[Index], picture: Sequence[Index], how: Preprocessing) -> list[_Axis]:
    """Sizes round as they do in torchvision and transformers for a crop, and in Ultralytics for a letterbox."""
    frame = [side * how.crop.denominator // how.crop.numerator for side in sides]
    axes = []
    for size, whole, other, own, across in zip(sides, frame, frame[::-1], picture, picture[::-1]):
        if how.fit == "letterbox":
            scaled = _within(_nearest(other * own, across), 1, ix.maximum(whole, 1))
            axes.append(_Axis(own, scaled, (size - scaled) // 2, size))
        else:
            scaled = ix.maximum(whole, other * own // across) if how.fit == "crop" else whole
            axes.append(_Axis(own, ix.maximum(scaled, 1), -((scaled - size) // 2), size))
    return axes


def _resized(picture: Value, shape: Sequence[Index], rows: _Axis, columns: _Axis, how: Preprocessing) -> Value:
    """With `antialias`, as Pillow resizes. Without it, as OpenCV does, which repeats the edge."""
    builder, channels = picture.builder, shape[-1]

    def colour(y: Index, x: Index, channel: Index) -> Expr:
        return ((picture[y, x] >> index_value(8 * channel, UINT32)) & 255).cast(FLOAT32)

    def grey(y: Index, x: Index, _: Index) -> Expr:
        return reduce(add, (colour(y, x, channel) * share for channel, share in enumerate(_LUMA)))

    pixels: Pixels = colour if channels == 3 else grey
    if how.filter == "bilinear" and not how.antialias:
        resized = _bilinear(pixels, rows, columns)
    else:
        kernel = LINEAR if how.filter == "bilinear" else cubic(-0.5 if how.antialias else -0.75)
        across, down = (_Taps(builder, axis, kernel, how.antialias) for axis in (columns, rows))
        narrow = across.apply([rows.source, columns.size, channels], 1, pixels)
        small = down.apply(shape[-3:], 0, lambda *i: narrow[i])

        def resized(y: Index, x: Index, channel: Index) -> Expr:
            return small[y, x, channel]

    x = builder.map(shape, lambda *i: resized(*i[-3:]))
    if how.fit != "letterbox":
        return x
    inside = builder.map(shape, lambda *i: rows.covers(i[-3]) & columns.covers(i[-2]))
    return ops.where(inside, x, builder.constant(how.pad, FLOAT32))


def _bilinear(pixels: Pixels, rows: _Axis, columns: _Axis) -> Pixels:
    def taps(axis: _Axis, place: Index) -> list[tuple[Index, Expr]]:
        before = ops.floor(centre := axis.centre(place))
        return [
            (lookup(before.cast(INT32), axis.source), 1 - (centre - before)),
            (lookup(before.cast(INT32) + 1, axis.source), centre - before),
        ]

    return lambda row, column, channel: reduce(
        add, (pixels(y, x, channel) * (a * b) for y, a in taps(rows, row) for x, b in taps(columns, column))
    )


class _Taps:
    """A filter along one axis. Its length follows the picture's size, so a small picture costs little."""

    def __init__(self, builder: Builder, axis: _Axis, kernel: Filter, antialias: bool) -> None:
        self.builder, self.axis = builder, axis
        # The bound keeps the planned loop short. Only a sliver that rounds to a pixel or two comes near it.
        widest = 2 * ix.ceil_div(MAX_SIDE, max(ix.low(axis.size), ix.high(axis.size) // 8, 1)) if antialias else 1
        self.reach = _within(
            ix.ceil_div(kernel.radius * axis.source, axis.scaled), kernel.radius, kernel.radius * widest
        )
        widening = ops.clamp(_float(axis.source) / _float(axis.scaled), 1, widest)

        def weight(place: Index, tap: Index) -> Expr:
            position = self._position(place, tap)
            distance = abs(position.cast(FLOAT32) - axis.centre(place)) / widening
            share = kernel.weight(ops.minimum(distance, kernel.radius))
            is_inside = (position >= 0) & (position < index_value(axis.source, INT32))
            return ops.where(is_inside, share, 0) if antialias else share

        self.weights = builder.map([axis.size, 2 * self.reach], weight)
        self.totals = builder.reduce("add", [axis.size], [2 * self.reach], lambda *i: self.weights[i])

    def _position(self, place: Index, tap: Index) -> Expr:
        return ops.floor(self.axis.centre(place)).cast(INT32) + index_value(tap + 1 - self.reach, INT32)

    def apply(self, shape: Sequence[Index], along: int, pixels: Pixels) -> Value:
        """A cubic overshoots, and is clipped as it is in a picture of bytes."""

        def term(*i: Index) -> Expr:
            position = list(i[:3])
            position[along] = lookup(self._position(i[along], i[3]), self.axis.source)
            return pixels(*position) * self.weights[i[along], i[3]]

        sums = self.builder.reduce("add", shape, [2 * self.reach], term)
        # In a letterbox's bars, no pixel has any weight.
        return self.builder.map(shape, lambda *i: ops.clamp(sums[i] / ops.maximum(self.totals[i[along]], 1e-6), 0, 255))


def _normalized(x: Value, wanted: Input, how: Preprocessing) -> Value:
    x = (x - x.builder.constant(how.mean, FLOAT32)) * x.builder.constant(how.scale, FLOAT32)
    return (x if is_float(wanted.dtype) else ops.round_even(x)).cast(wanted.dtype)


def _float(size: Index) -> Expr:
    return index_value(size, FLOAT32)


def _nearest(top: Index, bottom: Index) -> Index:
    return (2 * top + bottom) // (2 * bottom)


def _within(size: Index, least: Index, most: Index) -> Index:
    return ix.minimum(ix.maximum(size, least), most)
