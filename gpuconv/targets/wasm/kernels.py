"""Chooses the template of a kernel."""

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.nodes import Map, MatMul, Reduce
from gpuconv.targets.wasm.dots import write_exact_dots, write_rounded_dots
from gpuconv.targets.wasm.elementwise import is_window, write_elementwise
from gpuconv.targets.wasm.gemm import write_gemm
from gpuconv.targets.wasm.loops import Loops
from gpuconv.targets.wasm.matvec import MOST_ROWS, write_matvec
from gpuconv.targets.wasm.packed import Packed
from gpuconv.targets.wasm.reductions import write_reduction


def write_kernel(out: Loops, *, fits_int16: bool) -> None:
    """`fits_int16` is said of both operands of a product."""
    node = out.kernel.anchor
    if isinstance(node, MatMul):
        _write_product(out, node, fits_int16)
    elif isinstance(node, Map) or (isinstance(node, Reduce) and is_window(node)):
        write_elementwise(out)
    else:
        assert isinstance(node, Reduce)
        write_reduction(out, node)


def _write_product(out: Loops, node: MatMul, fits_int16: bool) -> None:
    packed = Packed.find(node.operands[1])
    if fits_int16 and isinstance(node.depth, int):
        write_exact_dots(out, node, packed)
    elif packed and node.dtype == FLOAT32 and node.rounds_to_int8 and packed.each in (4, 8):
        write_rounded_dots(out, node, packed)
    elif packed and node.dtype == FLOAT32 and ix.high(node.shape[1]) <= MOST_ROWS:
        write_matvec(out, node, packed)
    else:
        write_gemm(out, node)
