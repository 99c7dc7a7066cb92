"""Reductions, and the normalisations that are made of them.

Softmax and layer norm are simply spelled out: the pass that finds them in models fuses these too.
"""

from collections.abc import Sequence

from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.expr import Expr
from gpuconv.ir.index import Index
from gpuconv.nn.movement import axis_index, unsqueeze


def reduce(op: str, x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
    """Combine elements along axes with add, mul, min or max."""
    inner = sorted({axis_index(axis, x.rank) for axis in axes})
    outer = [axis for axis in range(x.rank) if axis not in inner]

    def element(*i: Index) -> Expr:
        return x[[i[(outer + inner).index(axis)] for axis in range(x.rank)]]

    result = x.builder.reduce(op, [x.shape[a] for a in outer], [x.shape[a] for a in inner], element)
    return unsqueeze(result, inner) if keep_dims else result


def mean(x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
    count = ix.product(x.shape[axis] for axis in {axis_index(axis, x.rank) for axis in axes})
    return reduce("add", x, axes, keep_dims) / count


def softmax(x: Value, axes: Sequence[int]) -> Value:
    weights = ops.exp(x - reduce("max", x, axes, True))
    return weights / reduce("add", weights, axes, True)


def log_softmax(x: Value, axes: Sequence[int]) -> Value:
    shifted = x - reduce("max", x, axes, True)
    return shifted - ops.log(reduce("add", ops.exp(shifted), axes, True))


def rms_normalize(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return x * ops.rsqrt(mean(x * x, axes, True) + epsilon)


def standardize(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """Zero mean and unit variance along the axes: layer, instance and group norm, less their scale and bias."""
    return rms_normalize(x - mean(x, axes, True), axes, epsilon)


def batch_norm(x: Value, scale: Value, bias: Value, average: Value, variance: Value, epsilon: float) -> Value:
    """The statistics must broadcast against x. This form lets a preceding convolution absorb it."""
    factor = scale * ops.rsqrt(variance + epsilon)
    return x * factor + (bias - average * factor)
