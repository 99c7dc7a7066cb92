"""Finishes a result and writes it, on targets whose kernels can write anywhere."""

from collections.abc import Callable, Sequence

from gpuconv.codegen.emitter import Emitter
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL, storage_type
from gpuconv.ir.expr import Const, Expr, const, less, replace, substituted
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE, LANE_VAR, has_lanes, lane_of, vector_number
from gpuconv.ir.nodes import Operand
from gpuconv.ir.shape import axis_vars
from gpuconv.schedule.kernel import Kernel, result_of

Write = Callable[[Index, str, bool], None]  # takes the offset, the value, and whether that is a vector


def store_result(
    out: Emitter, kernel: Kernel, position: Sequence[Index], result: Expr, write: Write, *, whole: bool = False
) -> None:
    """Apply the epilogue to the anchor's result at a position. Lanes in the last index may run past the end.

    With `whole` they do not, and the target can store a vector at any offset.
    """
    shape = kernel.anchor.shape
    value = replace(Operand(shape, kernel.epilogue).at(position), {result_of(result.dtype): result})
    value = value.cast(storage_type(value.dtype))
    offset = substituted(kernel.offset, dict(zip(axis_vars(shape), position)))
    if not has_lanes(position):
        write(offset, out.value(value), False)
        return
    inside = less(position[-1], shape[-1])
    if whole or isinstance(inside, Const):
        value = out.snapshot(out.vector(value), value.dtype, True)
        if vector_number(offset) is not None or (whole and LANE_VAR not in ix.variables(offset - LANE)):
            write(offset - LANE, out.value(value), True)
            return
    for lane in range(4):
        condition = const(True, BOOL) if whole else lane_of(inside, lane)
        if not isinstance(condition, Const) or condition.value:
            with out.when(condition):
                write(substituted(offset, {LANE_VAR: lane}), out.value(lane_of(value, lane)), False)
