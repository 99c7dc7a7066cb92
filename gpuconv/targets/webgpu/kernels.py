"""Writes one kernel with the template that its tile names."""

from collections.abc import Callable
from typing import Any

from gpuconv.errors import LimitError
from gpuconv.ir import index as ix
from gpuconv.ir.few_rows import AttentionSum
from gpuconv.ir.nodes import Foreign, Rows
from gpuconv.ir.rounded import Rounded
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.tiling.tiles import (
    AttentionTile,
    DotTile,
    ElementTile,
    GemmTile,
    KeysTile,
    MatrixAttentionTile,
    MatrixTile,
    ReduceTile,
    StreamedTile,
    VectorTile,
)
from gpuconv.targets.webgpu.attention import write_attention
from gpuconv.targets.webgpu.dots import write_dots, write_rounding
from gpuconv.targets.webgpu.elementwise import write_elementwise
from gpuconv.targets.webgpu.few_queries import write_attention_sum, write_few_queries
from gpuconv.targets.webgpu.gemm import write_gemm
from gpuconv.targets.webgpu.matrix_units import write_matrix_attention, write_matrix_product
from gpuconv.targets.webgpu.matvec import write_matvec
from gpuconv.targets.webgpu.reductions import write_reduce, write_rows
from gpuconv.targets.webgpu.shader import Binding, Module, Shader
from gpuconv.targets.webgpu.streamed_attention import write_streamed_attention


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
    shader = Shader(kernel, module)
    if not kernel.twin:
        _write(shader)
        return shader
    with shader.share_of_dispatch():
        _write(shader)
    with shader.share_of_dispatch(kernel.twin.with_tile(ElementTile(shader.threads))):
        _write(shader)
    return shader


_TEMPLATES: dict[type, Callable[[Shader, Any], None]] = {
    GemmTile: write_gemm,
    VectorTile: write_matvec,
    DotTile: write_dots,
    MatrixTile: write_matrix_product,
    AttentionTile: write_attention,
    StreamedTile: write_streamed_attention,
    KeysTile: write_few_queries,
    MatrixAttentionTile: write_matrix_attention,
    ElementTile: write_elementwise,
    ReduceTile: write_reduce,
    # These nodes have templates of their own, for a common tile.
    Rows: write_rows,
    AttentionSum: write_attention_sum,
    Rounded: write_rounding,
}


def _write(shader: Shader) -> None:
    kernel = shader.kernel
    (_TEMPLATES.get(type(kernel.anchor)) or _TEMPLATES[type(kernel.tile)])(shader, kernel.tile)
