"""Operators whose indices come from data: gathers, scatters, sorting and running totals."""

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import integer, option, size_from_data
from gpuconv.importers.onnx.table import Context, op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT64
from gpuconv.ir.expr import Expr, choose, const, index_value, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Operand
from gpuconv.ir.shape import describe
from gpuconv.nn import movement, scan, scatter, sort
from gpuconv.nn.movement import axis_index

_REDUCTIONS = ["none", "add", "mul", "min", "max", "mean"]


@op("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return movement.gather(x, indices, axis)


@op("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return movement.gather_elements(x, indices, axis)


@op("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return movement.gather_nd(x, indices, batch_dims)


@op("Scatter")
@op("ScatterElements")
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    return scatter.scatter_elements(x, indices, updates, axis, option("reduction", reduction, _REDUCTIONS))


@op("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return scatter.scatter_nd(x, indices, updates, option("reduction", reduction, _REDUCTIONS))


@op("TensorScatter")
def tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    builder, axis = cache.builder, axis_index(axis, cache.rank)
    room, length = cache.shape[axis], update.shape[axis]
    message = f"an update {describe(update.shape)} does not fit a cache {describe(cache.shape)} along axis {axis}"
    if axis == 0 or (starts is not None and starts.rank != 1):
        raise ModelError(message)
    for n, (a, b) in enumerate(zip(update.shape, cache.shape, strict=True)):
        (builder.require_at_most if n == axis else builder.require_equal)(a, b, message)
    if starts is not None:
        builder.require_equal(starts.shape[0], cache.shape[0], "there is not one write index for each sample")
    circular = option("mode", mode, ["linear", "circular"]) == "circular"

    def start(batch: Index) -> Expr:
        return const(0, INT64) if starts is None else starts[batch]

    def wrapped(step: Expr) -> Expr:
        return ops.remainder(ops.remainder(step, room) + room, room) if circular else step

    def checked(batch: Index, value: Expr) -> Expr:
        fits = (start(batch) >= 0) & (start(batch) <= room - length)
        return value if circular else builder.check(fits, value, "the update runs past the end of the cache")

    def element(*i: Index) -> Expr:
        step = wrapped(index_value(i[axis]) - start(i[0]))
        new = update[*i[:axis], lookup(step, length), *i[axis + 1 :]]
        return checked(i[0], choose((step >= 0) & (step < length), new, cache[i]))

    def position(*i: Index) -> list[Index]:
        return [*i[:axis], lookup(checked(i[0], wrapped(index_value(i[axis]) + start(i[0]))), room), *i[axis + 1 :]]

    updates = Operand.trace(update.shape, lambda *i: checked(i[0], update[i]) if room == 1 else update[i])
    return builder.patched(builder.map(cache.shape, element), cache, updates, position)


@op("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, node: Context, axis: int = -1) -> Value:
    axis, count, hot = axis_index(axis, indices.rank + 1), size_from_data(depth, "the depth"), indices.cast(INT64)
    if values.shape != (2,):
        raise ModelError(f"the values must be [off, on], not a tensor of shape {describe(values.shape)}")
    if node.opset >= 11:
        hot = ops.where(hot < 0, hot + count, hot)
    return indices.builder.map(
        (*indices.shape[:axis], count, *indices.shape[axis:]),
        lambda *i: ops.where(ops.equal(hot[*i[:axis], *i[axis + 1 :]], i[axis]), values[1], values[0]),
    )


@op("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    return movement.reverse_sequences(x, lengths, axis_index(batch_axis, x.rank), axis_index(time_axis, x.rank))


@op("TopK", since=10)
def top_k(x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Value, Value]:
    """Without `sorted` any order will do, so the result is always sorted."""
    return sort.top_k(x, size_from_data(k, "k", x.shape[axis_index(axis, x.rank)]), axis, bool(largest))


@op("TopK")
def top_k_by_attribute(x: Value, *, k: int, axis: int = -1) -> tuple[Value, Value]:
    return sort.top_k(x, k, axis)


@op("CumSum")
def cumulative_sum(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return scan.cumulative("add", x, integer(axis, "the axis"), bool(exclusive), bool(reverse))


@op("CumProd")
def cumulative_product(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return scan.cumulative("mul", x, integer(axis, "the axis"), bool(exclusive), bool(reverse))


@op("LogCumSumExp")
def log_cumulative_sum_exp(x: Value, *, axis: int = 0) -> Value:
    return scan.cumulative_log_sum_exp(x, axis)
