"""Operators whose indices come from data."""

from gpuconv.importers.onnx.table import op
from gpuconv.ir.builder import Value
from gpuconv.nn import movement


@op("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return movement.gather(x, indices, axis)


@op("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return movement.gather_elements(x, indices, axis)
