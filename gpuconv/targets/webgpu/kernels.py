"""Writes one kernel with the template that its tile names."""

from gpuconv.ir.nodes import Rows
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.tiles import AttentionTile, ElementTile, GemmTile, ReduceTile
from gpuconv.targets.webgpu.attention import write_attention
from gpuconv.targets.webgpu.elementwise import write_elementwise
from gpuconv.targets.webgpu.gemm import write_gemm
from gpuconv.targets.webgpu.reductions import write_reduce, write_rows
from gpuconv.targets.webgpu.shader import Module, Shader


def write_kernel(kernel: Kernel, module: Module) -> Shader:
    shader, tile = Shader(kernel, module), kernel.tile
    if isinstance(tile, GemmTile):
        write_gemm(shader, tile)
    elif isinstance(tile, AttentionTile):
        write_attention(shader, tile)
    elif isinstance(tile, ElementTile):
        write_elementwise(shader, tile)
    else:
        assert isinstance(tile, ReduceTile)
        (write_rows if isinstance(kernel.anchor, Rows) else write_reduce)(shader, tile)
    return shader
