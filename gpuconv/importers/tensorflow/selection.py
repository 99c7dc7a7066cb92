"""Operators that keep as many elements as the data decides. A boolean mask is a Where and a gather."""

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import integers
from gpuconv.importers.tensorflow.table import op
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32, DType
from gpuconv.ir.shape import describe
from gpuconv.nn import selection
from gpuconv.nn.movement import transpose


@op("Where")
def where(x: Value) -> Value:
    return transpose(selection.nonzero(x), [1, 0]).cast(INT32)


@op("Unique", "UniqueV2")
def unique(x: Value, axis: Value | None = None, *, out_idx: DType = INT32) -> tuple[Value, Value]:
    """The values as they first occur, and which of them each element is."""
    along = [] if axis is None else integers(axis, "the axis")
    if not along and x.rank != 1:
        raise ModelError(f"without an axis it takes a vector, not a tensor of shape {describe(x.shape)}")
    found = selection.unique(x, along[0] if along else 0, ascending=False)
    return found.values, found.inverse.cast(out_idx)
