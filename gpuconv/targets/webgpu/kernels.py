"""Writes one kernel with the template that its tile names."""

from gpuconv.errors import LimitError
from gpuconv.ir import index as ix
from gpuconv.ir.nodes import Foreign, Rows
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.tiling.tiles import AttentionTile, ElementTile, GemmTile, ReduceTile
from gpuconv.targets.webgpu.attention import write_attention
from gpuconv.targets.webgpu.elementwise import write_elementwise
from gpuconv.targets.webgpu.gemm import write_gemm
from gpuconv.targets.webgpu.reductions import write_reduce, write_rows
from gpuconv.targets.webgpu.shader import Binding, Module, Shader


class _Verbatim(Shader):
    def __init__(self, kernel: Kernel, node: Foreign, module: Module) -> None:
        super().__init__(kernel, module)
        self.inputs, self._text = {source: Binding("", source) for source in node.inputs}, node.code
        self.grid, self.threads, self.widest = node.grid, node.invocations, max(map(ix.high, node.grid))
        if self.widest > (most := self.limits.max_workgroups):
            raise LimitError(
                f"{', '.join(node.sources)} needs {self.widest:,} workgroups along an axis, and the limit is {most:,}; "
                "give its WGSL a larger @workgroup_size, or spread its `threads` over two axes"
            )

    def source(self, writable: tuple[bool, ...]) -> str:
        assert not any(writable)
        return self._text


def write_kernel(kernel: Kernel, module: Module) -> Shader:
    if isinstance(kernel.anchor, Foreign):
        return _Verbatim(kernel, kernel.anchor, module)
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
