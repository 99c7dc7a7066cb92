"""`--image-input`: puts resizing and normalising in front of an input, so that it takes a picture of any size."""

import dataclasses
from collections.abc import Mapping

import numpy as np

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
from gpuconv.options import Normalization

MAX_SIDE = 2048
_LUMA = (0.299, 0.587, 0.114)


def with_image_inputs(graph: Graph, images: Mapping[str, Normalization]) -> Graph:
    """Each named input becomes [height, width] of RGBA pixels, packed into uint32 as a canvas holds them."""
    names = [node.name for node in graph.inputs]
    for name in set(images).difference(names):
        raise UsageError(f"--image-input names {name!r}, which is not an input of the model; {choices(name, names)}")
    replaced: dict[Node, Node] = {}
    inputs, symbols = [], list(graph.symbols)
    for node in graph.inputs:
        if node.name in images:
            builder = Builder()
            builder.source = f"{node.name} from a picture"
            symbols += (sides := [Symbol(f"{node.name}.{side}", 1, MAX_SIDE, 1) for side in ("height", "width")])
            picture = builder.input(node.name, [side.size for side in sides], UINT32)
            replaced[node] = _prepared(picture, node, images[node.name]).node
            assert isinstance(picture.node, Input)
            node = picture.node
        inputs.append(node)
    for other in graph.nodes:
        if (new := with_inputs(other, replaced)) is not other:
            replaced[other] = new
    return dataclasses.replace(graph.replacing(replaced), inputs=tuple(inputs), symbols=tuple(symbols))


def _prepared(picture: Value, wanted: Input, normalization: Normalization) -> Value:
    """Bilinear, with pixel centres at halves and no smoothing, as OpenCV's and TensorFlow's resize do by default."""
    shape = wanted.shape
    last = len(shape) in (3, 4) and shape[-1] in (1, 3)
    if (
        any(map(ix.symbols, shape))
        or len(shape) not in (3, 4)
        or shape[:-3] not in ((), (1,))
        or not (last or shape[-3] in (1, 3))
    ):
        raise UsageError(
            f"{wanted.name!r} has shape {describe(shape)}; a picture needs a fixed one, as 1x3x224x224 or 1x224x224x3"
        )
    height, width, channels = shape[-3:] if last else (*shape[-2:], shape[-3])
    builder = picture.builder

    def taps(index: Index, size: Index, source: Index) -> list[tuple[Index, Expr]]:
        centre = (index_value(2 * index + 1, FLOAT32) * index_value(source, FLOAT32)) / (2 * size) - 0.5
        before = ops.floor(centre)
        return [
            (lookup(before.cast(INT32), source), 1 - (centre - before)),
            (lookup(before.cast(INT32) + 1, source), centre - before),
        ]

    def colour(pixel: Expr, channel: Index) -> Expr:
        return ((pixel >> index_value(8 * channel, UINT32)) & 255).cast(FLOAT32)

    def element(*i: Index) -> Expr:
        corners = [
            (picture[y, x], a * b)
            for y, a in taps(i[-3], height, picture.shape[0])
            for x, b in taps(i[-2], width, picture.shape[1])
        ]
        mixed = [(i[-1], 1.0)] if channels == 3 else list(enumerate(_LUMA))
        first, *rest = (
            colour(pixel, channel) * share * weight for pixel, weight in corners for channel, share in mixed
        )
        return sum(rest, first)

    factors = [np.asarray(values, np.float32) for values in (normalization.mean, normalization.scale)]
    if any(values.size not in (1, channels) for values in factors):
        raise UsageError(
            f"{wanted.name!r} has {channels} channel(s), so its mean and its scale need one number or that many"
        )
    x = (
        builder.map((*shape[:-3], height, width, channels), element) - builder.constant(factors[0])
    ) * builder.constant(factors[1])
    x = (x if is_float(wanted.dtype) else ops.round_even(x)).cast(wanted.dtype)
    return x if last else move_axis(x, -1, -3)
