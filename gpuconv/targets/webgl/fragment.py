"""The body of a fragment shader. A fragment cannot choose where it writes, so it works back from its own texel."""

from collections.abc import Sequence

from gpuconv.codegen.sums import nest_sum, serial_sums
from gpuconv.ir import index as ix
from gpuconv.ir.expr import Expr, replace
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE
from gpuconv.ir.nodes import Map, MatMul, Node, Operand, Reduce
from gpuconv.ir.shape import Shape, axes, axis_vars, unflatten
from gpuconv.schedule.kernel import Kernel, result_of
from gpuconv.targets.webgl.glsl import Glsl


def written_shape(kernel: Kernel) -> Shape:
    return kernel.anchor.shape if kernel.partial else kernel.output.shape


def write_fragment(shader: Glsl, kernel: Kernel) -> str:
    """Write the body, and return the text of the texel."""
    node = kernel.output
    shape = written_shape(kernel)
    total, channels = ix.product(shape), shader.channels(node)
    texel = shader.variable("item", ix.ceil_div(total, channels), "texel")
    if channels == 1 or total == 1:
        [value] = _elements(shader, kernel, [unflatten(texel, shape)])
        return f"uvec4({shader.to_bits(shader.value(value), node.dtype, False)})"
    if total % 4 == 0:
        [value] = _elements(shader, kernel, [unflatten(texel * 4 + LANE, shape)])
        return shader.to_bits(shader.vector(value), node.dtype, True)
    # The last texel's spare lanes repeat the last element.
    positions = [unflatten(shader.bounded("element", texel * 4 + lane, total), shape) for lane in range(4)]
    lanes = list(map(shader.value, _elements(shader, kernel, positions)))
    return shader.to_bits(shader.pack(lanes, node.dtype), node.dtype, True)


def _elements(shader: Glsl, kernel: Kernel, positions: Sequence[Sequence[Index]]) -> list[Expr]:
    anchor, output = kernel.anchor, kernel.output
    if isinstance(anchor, Map):
        return [anchor.operands[0].at(position) for position in positions]
    origin = axes(output.shape) if kernel.origin is None else kernel.origin
    places = [
        [ix.substitute(i, dict(zip(axis_vars(output.shape), position))) for i in origin] for position in positions
    ]
    epilogue = Operand(anchor.shape, kernel.epilogue)
    sums = serial_sums(shader, _as_reduce(anchor), places)
    return [replace(epilogue.at(place), {result_of(total.dtype): total}) for place, total in zip(places, sums)]


def _as_reduce(anchor: Node) -> Reduce:
    node = anchor.expand() if isinstance(anchor, MatMul) else anchor
    assert isinstance(node, Reduce)
    return nest_sum(node)
