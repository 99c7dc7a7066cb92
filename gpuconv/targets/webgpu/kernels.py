"""Writes one kernel with the template that its tile names."""

import re
import textwrap
from collections.abc import Sequence

from gpuconv.ir.index import Symbol
from gpuconv.ir.nodes import MatMul, Node, Rows
from gpuconv.ir.shape import describe
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.tiles import AttentionTile, ElementTile, GemmTile
from gpuconv.target import Limits
from gpuconv.targets.webgpu.attention import write_attention
from gpuconv.targets.webgpu.elementwise import write_elementwise
from gpuconv.targets.webgpu.gemm import write_gemm
from gpuconv.targets.webgpu.reductions import write_reduce, write_rows
from gpuconv.targets.webgpu.wgsl import Shader

_SOURCES_SHOWN = 12


def write_kernel(kernel: Kernel, symbols: Sequence[Symbol], limits: Limits, messages: list[str]) -> Shader:
    shader, tile = Shader(kernel, symbols, limits, messages), kernel.tile
    if isinstance(tile, GemmTile):
        write_gemm(shader, tile)
    elif isinstance(tile, AttentionTile):
        write_attention(shader, tile)
    elif isinstance(tile, ElementTile):
        write_elementwise(shader, tile)
    elif isinstance(kernel.anchor, Rows):
        write_rows(shader, tile)
    else:
        write_reduce(shader, tile)
    return shader


def header(name: str, shader: Shader, steps: int) -> str:
    """The comment that opens a kernel: its tile, what it fuses, and what its bindings hold."""
    kernel = shader.kernel
    depth = f", K = {kernel.anchor.depth}" if isinstance(kernel.anchor, MatMul) else ""
    sources = [*kernel.sources[:_SOURCES_SHOWN], *(["..."] if len(kernel.sources) > _SOURCES_SHOWN else [])]
    lines = [f"{name} {describe(kernel.anchor.shape)}{depth}; tile: {kernel.tile}"]
    if steps > 1:
        lines.append(f"{steps} steps share this kernel; the names here are the first one's")
    lines += textwrap.wrap(f"fuses: {', '.join(sources)}", 116, subsequent_indent="  ", break_on_hyphens=False)
    lines += [f"{binding.name}: {describe(node.shape)} {_origin(node)}" for node, binding in shader.inputs.items()]
    # Names come from the model, and none may end the comment.
    return "".join(f"// {re.sub(r'[^ -~×]', '?', line)}\n" for line in lines)


def _origin(node: Node) -> str:
    if not node.operands:
        return f"input {node.name}" if hasattr(node, "name") else "weights"
    return f"from {node.sources[-1]}" if node.sources else ""
