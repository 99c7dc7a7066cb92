"""Reductions and the softmax family."""

from collections.abc import Callable
from functools import partial

from gpuconv.importers.arguments import Ints, integers
from gpuconv.importers.onnx.operators.movement import flatten
from gpuconv.importers.onnx.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.expr import index_value
from gpuconv.nn import reduction
from gpuconv.nn.arithmetic import as_float, summable, widen
from gpuconv.nn.movement import axis_index, reshape

Reduction = Callable[[Value, Ints, bool], Value]

_sum = partial(reduction.reduce, "add")
_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": _sum,
    "ReduceProd": partial(reduction.reduce, "mul"),
    "ReduceMin": partial(reduction.reduce, "min"),
    "ReduceMax": partial(reduction.reduce, "max"),
    "ReduceMean": lambda x, axes, keep: reduction.mean(summable(x), axes, keep),
    "ReduceL1": lambda x, axes, keep: _sum(abs(x), axes, keep),
    "ReduceL2": lambda x, axes, keep: ops.sqrt(_sum(ops.power(as_float(x), 2), axes, keep)),
    "ReduceSumSquare": lambda x, axes, keep: _sum(x * x, axes, keep),
    "ReduceLogSum": lambda x, axes, keep: ops.log(_sum(as_float(x), axes, keep)),
    "ReduceLogSumExp": lambda x, axes, keep: reduction.log_sum_exp(as_float(x), axes, keep),
}


def _register_reduction(name: str, function: Reduction) -> None:
    @op(name)
    def by_attribute(x: Value, *, axes: Ints = (), keepdims: int = 1) -> Value:
        return function(x, axes or range(x.rank), bool(keepdims)).cast(x.dtype)

    @op(name, since=13 if name == "ReduceSum" else 18)
    def by_input(x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
        given = [] if axes is None or 0 in axes.shape else integers(axes, "the axes")
        return function(x, given if given or noop_with_empty_axes else range(x.rank), bool(keepdims)).cast(x.dtype)


def _register_softmax(name: str, function: Callable[[Value, int], Value]) -> None:
    @op(name, since=13)
    def along_axis(x: Value, *, axis: int = -1) -> Value:
        return function(widen(x), axis_index(axis, x.rank)).cast(x.dtype)

    @op(name)
    def flattened(x: Value, *, axis: int = 1) -> Value:
        if axis_index(axis, x.rank) == x.rank - 1:
            return along_axis(x)
        return reshape(along_axis(flatten(x, axis=axis)), x.shape)


def _hardmax(x: Value, axis: int) -> Value:
    first = reduction.arg_extreme("max", x, axis, True)
    return x.builder.map(x.shape, lambda *i: ops.equal(first.broadcast_at(i), index_value(i[axis])).cast(x.dtype))


for _name, _reduction in _REDUCTIONS.items():
    _register_reduction(_name, _reduction)
_register_softmax("Softmax", lambda x, axis: reduction.softmax(x, [axis]))
_register_softmax("LogSoftmax", lambda x, axis: reduction.log_softmax(x, [axis]))
_register_softmax("Hardmax", _hardmax)


@op("ArgMax")
def arg_max(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return reduction.arg_extreme("max", x, axis, bool(keepdims), bool(select_last_index))


@op("ArgMin")
def arg_min(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return reduction.arg_extreme("min", x, axis, bool(keepdims), bool(select_last_index))
