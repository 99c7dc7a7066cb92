"""Dropout and the random operators."""

from collections.abc import Sequence

from gpuconv.importers.arguments import Ints, scalar
from gpuconv.importers.onnx.reader import element_type
from gpuconv.importers.onnx.table import Context, op
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import BOOL, FLOAT32, DType
from gpuconv.ir.index import Index
from gpuconv.nn import random, scan, sort
from gpuconv.nn.arithmetic import widen
from gpuconv.nn.reduction import softmax


@op("Dropout")
def dropout_by_attribute(x: Value, *, node: Context, ratio: float = 0.5, is_test: int = 0) -> tuple[Value, Value]:
    """These opsets leave the mode to the runtime, and gpuconv only infers."""
    return x, x.builder.full(x.shape, 1, BOOL if node.opset >= 10 else x.dtype)


@op("Dropout", since=12)
def dropout(
    x: Value, ratio: Value | None = None, training: Value | None = None, *, seed: int | None = None
) -> tuple[Value, Value]:
    if training is None or (training.is_constant and not training.array("training_mode").any()):
        return x, x.builder.full(x.shape, True, BOOL)
    asked = x.builder.constant(0.5, FLOAT32) if ratio is None else scalar(ratio).cast(FLOAT32)
    share = ops.where(scalar(training), asked, 0)
    kept = _uniform(x.builder, x.shape, seed) >= share
    return ops.where(kept, x / (1 - share).cast(x.dtype), 0), kept


@op("RandomUniform")
def random_uniform(
    *, node: Context, shape: Ints, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    return (_uniform(node.builder, shape, seed) * (high - low) + low).cast(element_type(dtype))


@op("RandomUniformLike")
def random_uniform_like(
    x: Value, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    return (_uniform(x.builder, x.shape, seed) * (high - low) + low).cast(_type(dtype, x))


@op("RandomNormal")
def random_normal(
    *, node: Context, shape: Ints, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    return (random.normal(node.builder, shape, _seed(node.builder, seed)) * scale + mean).cast(element_type(dtype))


@op("RandomNormalLike")
def random_normal_like(
    x: Value, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    return (random.normal(x.builder, x.shape, _seed(x.builder, seed)) * scale + mean).cast(_type(dtype, x))


@op("Bernoulli")
def bernoulli(x: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    return (_uniform(x.builder, x.shape, seed) < x.cast(FLOAT32)).cast(_type(dtype, x))


@op("Multinomial")
def multinomial(logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Value:
    batch, classes = logits.shape
    totals = scan.cumulative("add", softmax(widen(logits), [1]), 1)
    draws = _uniform(logits.builder, (batch, sample_size), seed).cast(totals.dtype)
    # Rounding leaves the last total near 1, not at it.
    scaled = logits.builder.map(draws.shape, lambda b, n: draws[b, n] * totals[b, classes - 1])
    return ops.minimum(sort.count_at_most(totals, scaled), classes - 1).cast(element_type(dtype))


def _uniform(builder: Builder, shape: Sequence[Index], seed: float | None) -> Value:
    return random.uniform(builder, shape, _seed(builder, seed))


def _seed(builder: Builder, seed: float | None) -> str:
    """A node without a seed has a stream of its own."""
    return builder.source if seed is None else str(seed)


def _type(code: int, like: Value) -> DType:
    return element_type(code) if code else like.dtype
