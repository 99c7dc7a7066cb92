"""Reductions, and the normalisations that are made of them.

Softmax and layer norm are simply spelled out: the pass that finds them in models fuses these too.
"""

from collections.abc import Sequence

from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import is_float
from gpuconv.ir.expr import Expr, index_value
from gpuconv.ir.index import Index
from gpuconv.nn.arithmetic import regrouped
from gpuconv.nn.movement import axis_index, squeeze, unsqueeze


def reduce(op: str, x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
    """Combine elements along axes with add, mul, min or max."""
    inner = sorted({axis_index(axis, x.rank) for axis in axes})
    outer = [axis for axis in range(x.rank) if axis not in inner]

    def combine(op: str, x: Value) -> Value:
        def element(*i: Index) -> Expr:
            return x[[i[(outer + inner).index(axis)] for axis in range(x.rank)]]

        return x.builder.reduce(op, [x.shape[a] for a in outer], [x.shape[a] for a in inner], element)

    result = regrouped(combine, op, x)
    return unsqueeze(result, inner) if keep_dims else result


def mean(x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
    count = ix.product(x.shape[axis] for axis in {axis_index(axis, x.rank) for axis in axes})
    return reduce("add", x, axes, keep_dims) / count


def softmax(x: Value, axes: Sequence[int]) -> Value:
    weights = ops.exp(x - reduce("max", x, axes, True))
    return weights / reduce("add", weights, axes, True)


def log_softmax(x: Value, axes: Sequence[int]) -> Value:
    """The greatest element's weight of 1 is summed apart, or it would round away a small loss."""
    shifted = x - reduce("max", x, axes, True)
    greatest = ops.equal(shifted, 0)
    ties, rest = (
        reduce("add", greatest.cast(x.dtype), axes, True),
        reduce("add", ops.where(greatest, 0, ops.exp(shifted)), axes, True),
    )
    return shifted - ops.log1p(ops.where(ties > 1, rest + ties - 1, rest))  # compilers regroup a plain sum


def rms_normalize(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return x * ops.rsqrt(mean(x * x, axes, True) + epsilon)


def standardize(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """Zero mean and unit variance along the axes: layer, instance and group norm, less their scale and bias."""
    return rms_normalize(x - mean(x, axes, True), axes, epsilon)


def batch_norm(x: Value, scale: Value, bias: Value, average: Value, variance: Value, epsilon: float) -> Value:
    """The statistics must broadcast against x. This form lets a preceding convolution absorb it."""
    factor = scale * ops.rsqrt(variance + epsilon)
    return x * factor + (bias - average * factor)


def log_sum_exp(x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
    peak = reduce("max", x, axes, True)
    shift = ops.where(ops.isinf(peak), 0, peak)
    result = ops.log(reduce("add", ops.exp(x - shift), axes, True)) + shift
    return result if keep_dims else squeeze(result, axes)


def arg_extreme(op: str, x: Value, axis: int, keep_dims: bool = False, last: bool = False) -> Value:
    """The first or last position of the min or max along an axis, as int64. A NaN wins, as in numpy."""
    axis = axis_index(axis, x.rank)
    extent = x.shape[axis]
    x.builder.require_at_most(1, extent, "an empty axis has no least or greatest element")
    best = reduce(op, x, [axis], True)

    def candidate(*i: Index) -> Expr:
        found = is_extreme(x[i], best.broadcast_at(i))
        return ops.where(found, index_value(i[axis]), index_value(0 if last else extent - 1))

    return reduce("max" if last else "min", x.builder.map(x.shape, candidate), [axis], keep_dims)


def is_extreme(element: Expr, best: Expr) -> Expr:
    """Whether this is the element that a min or max gave, which may be NaN."""
    same = ops.equal(element, best)
    return ops.where(ops.isnan(best), ops.isnan(element), same) if is_float(best.dtype) else same
