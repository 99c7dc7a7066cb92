"""Operators whose indices come from data: gathers, scatters and sorting."""

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import integer, scalar, size, size_from_data
from gpuconv.importers.tensorflow.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import BOOL, INT32, DType
from gpuconv.ir.expr import Expr, const, less
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn import movement, scatter, sort
from gpuconv.nn.movement import axis_index


def gather_batched(x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    """The first `batch_dims` axes of x and of the indices run in step."""
    axis, batch = axis_index(axis, x.rank), batch_dims + indices.rank if batch_dims < 0 else batch_dims
    message = f"indices {describe(indices.shape)} do not share {batch_dims} axes with data {describe(x.shape)}"
    if not 0 <= batch <= min(axis, indices.rank):
        raise ModelError(message)
    for a, b in zip(x.shape[:batch], indices.shape):
        x.builder.require_equal(a, b, message)
    end = axis + indices.rank - batch
    return x.builder.map(
        (*x.shape[:axis], *indices.shape[batch:], *x.shape[axis + 1 :]),
        lambda *i: movement.indexed(x, axis, indices[*i[:batch], *i[axis:end]], (*i[:axis], *i[end:])),
    )


@op("Gather", moves=True)
def gather_rows(x: Value, indices: Value, *, validate_indices: bool = True) -> Value:
    """Indices are always validated."""
    return movement.gather(x, indices, 0)


@op("GatherV2", moves=True)
def gather(x: Value, indices: Value, axis: Value, *, batch_dims: int = 0) -> Value:
    return gather_batched(x, indices, axis=integer(axis, "the axis"), batch_dims=batch_dims)


@op("GatherNd", moves=True)
def gather_nd(x: Value, indices: Value) -> Value:
    return movement.gather_nd(x, indices)


@op("ScatterNd")
def scatter_nd(indices: Value, updates: Value, shape: Value) -> Value:
    return scatter.scatter_nd(
        updates.builder.full(shape.indices("the shape"), 0, updates.dtype), indices, updates, "add"
    )


@op("TensorScatterUpdate")
def scatter_update(x: Value, indices: Value, updates: Value) -> Value:
    return scatter.scatter_nd(x, indices, updates)


@op("SparseToDense")
def sparse_to_dense(
    indices: Value, shape: Value, values: Value, default: Value, *, validate_indices: bool = True
) -> Value:
    """Indices need not be sorted, and are always checked against the shape."""
    rows = indices if indices.rank == 2 else movement.reshape(indices, (-1, 1))
    dense = movement.broadcast_to(scalar(default), shape.indices("the shape"))
    return scatter.scatter_nd(dense, rows, movement.broadcast_to(values, rows.shape[:1]))


@op("OneHot")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    axis, on, off = axis_index(axis, indices.rank + 1), scalar(on), scalar(off)
    return indices.builder.map(
        (*indices.shape[:axis], size_from_data(depth, "the depth"), *indices.shape[axis:]),
        lambda *i: ops.where(ops.equal(indices[*i[:axis], *i[axis + 1 :]].cast(INT32), i[axis]), on[()], off[()]),
    )


@op("ReverseSequence", moves=True)
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    return movement.reverse_sequences(x, lengths, axis_index(batch_dim, x.rank), axis_index(seq_dim, x.rank))


@op("TopKV2")
def top_k(x: Value, k: Value, *, sorted: bool = True, index_type: DType = INT32) -> tuple[Value, Value]:
    """Without `sorted` any order will do, so the result is always sorted."""
    values, positions = sort.top_k(x, size_from_data(k, "k", x.shape[-1]))
    return values, positions.cast(index_type)


@op("MatrixBandPart")
def band_part(x: Value, lower: Value, upper: Value) -> Value:
    below, above = size(lower, "the number of diagonals"), size(upper, "the number of diagonals")

    def element(*i: Index) -> Expr:
        inside: Expr = const(True, BOOL)
        for distance, most in (i[-2] - i[-1], below), (i[-1] - i[-2], above):
            inside &= less(most, 0) | less(distance, most + 1)
        return ops.where(inside, x[i], 0)

    return x.builder.map(x.shape, element)
