"""Reductions, running totals and normalisations."""

from collections.abc import Callable

from gpuconv.errors import UnsupportedError
from gpuconv.importers.arguments import integer, integers
from gpuconv.importers.tensorflow.table import op
from gpuconv.importers.tensorflow.windows import along_channels
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32, DType
from gpuconv.nn import reduction, scan
from gpuconv.nn.arithmetic import summable
from gpuconv.nn.movement import pad


def _reducer(combine: str) -> Callable[..., Value]:
    def reduce(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        return reduction.reduce(combine, x, integers(axes, "the axes"), keep_dims)

    return reduce


def _finder(combine: str) -> Callable[..., Value]:
    def find(x: Value, axis: Value, *, output_type: DType = INT32) -> Value:
        return reduction.arg_extreme(combine, x, integer(axis, "the axis")).cast(output_type)

    return find


def _accumulator(combine: str) -> Callable[..., Value]:
    def accumulate(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
        return scan.cumulative(combine, x, integer(axis, "the axis"), exclusive, reverse)

    return accumulate


op("Sum")(_reducer("add"))
op("Prod")(_reducer("mul"))
op("Min", "All")(_reducer("min"))
op("Max", "Any")(_reducer("max"))
op("ArgMin")(_finder("min"))
op("ArgMax")(_finder("max"))
op("Cumsum")(_accumulator("add"))
op("Cumprod")(_accumulator("mul"))


@op("Mean")
def mean(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return reduction.mean(summable(x), integers(axes, "the axes"), keep_dims).cast(x.dtype)


@op("EuclideanNorm")
def norm(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return ops.sqrt(reduction.reduce("add", x * x, integers(axes, "the axes"), keep_dims))


@op("Softmax")
def softmax(x: Value) -> Value:
    return reduction.softmax(x, [-1])


@op("LogSoftmax")
def log_softmax(x: Value) -> Value:
    return reduction.log_softmax(x, [-1])


@op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    average: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = False,
    exponential_avg_factor: float = 1.0,  # moves the statistics only in training
) -> Value:
    if is_training:
        raise UnsupportedError("it is in training mode; export the model for inference")
    scale, offset, average, variance = (along_channels(v, x, data_format) for v in (scale, offset, average, variance))
    return reduction.batch_norm(x, scale, offset, average, variance, epsilon)


@op("LRN")
def local_response_norm(
    x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    squares = pad(x * x, [*[(0, 0)] * (x.rank - 1), (depth_radius, depth_radius)])
    total = x.builder.reduce("add", x.shape, [2 * depth_radius + 1], lambda *i: squares[*i[:-2], i[-2] + i[-1]])
    return x * ops.power(bias + alpha * total, -beta)
