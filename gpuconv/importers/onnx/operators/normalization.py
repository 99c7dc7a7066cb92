"""Normalisations. `stash_type` is the type of their statistics, which devices always compute in float32."""

from gpuconv.errors import UnsupportedError
from gpuconv.importers.arguments import Ints, option
from gpuconv.importers.onnx.operators.axes import along
from gpuconv.importers.onnx.reader import element_type
from gpuconv.importers.onnx.table import Context, op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.nn import reduction
from gpuconv.nn.arithmetic import widen
from gpuconv.nn.movement import axis_index, pad, reshape


@op("BatchNormalization")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    node: Context,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    is_test: int = 0,  # the number of outputs says the same
    spatial: int = 1,  # the shape of the statistics says the same
) -> list[Value]:
    y, running = widen(x), []
    if training_mode:
        axes = [0, *range(2, x.rank)]
        batch = reduction.mean(y, axes), reduction.mean(ops.power(y - reduction.mean(y, axes, True), 2), axes)
        running = [old * momentum + new.cast(old.dtype) * (1 - momentum) for old, new in zip((mean, variance), batch)]
        mean, variance = batch
    elif node.outputs > 1:
        raise UnsupportedError("it was exported for training; export the model in evaluation mode")
    scale, bias, mean, variance = (
        along(part.cast(y.dtype), min(1, x.rank - 1), x.rank) for part in (scale, bias, mean, variance)
    )
    return [reduction.batch_norm(y, scale, bias, mean, variance, epsilon).cast(x.dtype), *running]


@op("LayerNormalization")
def layer_normalization(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    wide, axes = widen(x), range(axis_index(axis, x.rank), x.rank)
    mean = reduction.mean(wide, axes, True)
    centred = wide - mean
    inverse = ops.rsqrt(reduction.mean(centred * centred, axes, True) + epsilon)
    y = (centred * inverse).cast(x.dtype) * scale
    return [y if bias is None else y + bias, *(part.cast(element_type(stash_type)) for part in (mean, inverse))]


@op("RMSNormalization")
def rms_normalization(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    y = reduction.rms_normalize(widen(x), range(axis_index(axis, x.rank), x.rank), epsilon)
    return y.cast(scale.dtype) * scale


@op("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    y = reduction.standardize(widen(x), range(2, x.rank), epsilon).cast(x.dtype)
    return y * along(scale, 1, x.rank) + along(bias, 1, x.rank)


@op("GroupNormalization")
def group_normalization(
    x: Value, scale: Value, bias: Value, *, node: Context, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    grouped = reshape(widen(x), (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    y = reduction.standardize(grouped, range(2, grouped.rank), epsilon).cast(x.dtype)
    if node.opset >= 21:  # before, the scale and bias were for each group
        y = reshape(y, x.shape)
    return reshape(y * along(scale, 1, y.rank) + along(bias, 1, y.rank), x.shape)


@op("MeanVarianceNormalization")
def mean_variance_normalization(x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    axes = axes or range(x.rank)
    centred = widen(x) - reduction.mean(widen(x), axes, True)
    return (centred / (ops.sqrt(reduction.mean(centred * centred, axes, True)) + epsilon)).cast(x.dtype)


@op("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    y = widen(x)
    total = reduction.reduce("add", abs(y) if option("p", p, [1, 2]) == 1 else y * y, [axis], True)
    return ops.where(ops.equal(total, 0), 0, y / (total if p == 1 else ops.sqrt(total))).cast(x.dtype)


@op("LRN")
def lrn(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    y = widen(x)
    squares = pad(y * y, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.rank - 2)])
    total = x.builder.reduce("add", x.shape, [size], lambda *i: squares[i[0], i[1] + i[-1], *i[2:-1]])
    return (y / ops.power(bias + alpha / size * total, beta)).cast(x.dtype)
