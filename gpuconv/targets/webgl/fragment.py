"""The body of a fragment shader. A fragment cannot choose where it writes, so it works back from its own texel."""

from collections.abc import Sequence

from gpuconv.codegen.sums import nest_sum, serial_sums
from gpuconv.ir import index as ix
from gpuconv.ir.expr import Expr, Load, replace
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE
from gpuconv.ir.nodes import Map, MatMul, Node, Reduce
from gpuconv.ir.shape import unflatten
from gpuconv.schedule.kernel import Kernel
from gpuconv.targets.webgl.glsl import Glsl


def write_fragment(shader: Glsl, kernel: Kernel) -> str:
    """Write the body, and return the text of the texel."""
    node = kernel.output
    total, channels = ix.product(node.shape), shader.channels(node)
    texel = shader.variable("item", ix.ceil_div(total, channels), "texel")
    if channels == 1 or total == 1:
        [value] = _elements(shader, kernel, [unflatten(texel, node.shape)])
        return f"uvec4({shader.to_bits(shader.value(value), node.dtype, False)})"
    if total % 4 == 0:
        [value] = _elements(shader, kernel, [unflatten(texel * 4 + LANE, node.shape)])
        return shader.to_bits(shader.vector(value), node.dtype, True)
    # The last texel's spare lanes repeat the last element.
    positions = [unflatten(shader.bounded("element", texel * 4 + lane, total), node.shape) for lane in range(4)]
    lanes = list(map(shader.value, _elements(shader, kernel, positions)))
    return shader.to_bits(shader.pack(lanes, node.dtype), node.dtype, True)


def _elements(shader: Glsl, kernel: Kernel, positions: Sequence[Sequence[Index]]) -> list[Expr]:
    anchor, output = kernel.anchor, kernel.output
    if isinstance(anchor, Map):
        return [anchor.operands[0].at(position) for position in positions]
    bodies = [(output.read() if output is anchor else output.operands[0]).at(position) for position in positions]
    loads = [_load_of(anchor, body) for body in bodies]
    sums = serial_sums(shader, _as_reduce(anchor), [load.indices for load in loads])
    return [replace(body, {load: total}) for body, load, total in zip(bodies, loads, sums)]


def _load_of(anchor: Node, body: Expr) -> Load:
    return next((load for load in body.loads if load.node is anchor), Load(anchor, (0,) * len(anchor.shape)))


def _as_reduce(anchor: Node) -> Reduce:
    node = anchor.expand() if isinstance(anchor, MatMul) else anchor
    assert isinstance(node, Reduce)
    return nest_sum(node)
