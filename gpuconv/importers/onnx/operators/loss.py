"""Losses."""

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import option
from gpuconv.importers.onnx.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.shape import describe
from gpuconv.nn.arithmetic import widen
from gpuconv.nn.movement import gather, gather_elements, squeeze, unsqueeze
from gpuconv.nn.reduction import log_softmax, reduce


@op("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Value, target: Value, weight: Value | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Value:
    if target.rank != x.rank - 1:
        raise ModelError(f"targets {describe(target.shape)} do not fit scores {describe(x.shape)}")
    ignored = x.builder.constant(False) if ignore_index is None else ops.equal(target, ignore_index)
    classes = ops.where(ignored, 0, target)
    picked = widen(squeeze(gather_elements(x, unsqueeze(classes, [1]), 1), [1]))
    weights = x.builder.full(target.shape, 1, picked.dtype) if weight is None else widen(gather(weight, classes, 0))
    loss = ops.where(ignored, 0, -picked * weights)
    if option("reduction", reduction, ["none", "sum", "mean"]) != "none":
        loss = reduce("add", loss, range(target.rank))
    if reduction == "mean":
        loss /= reduce("add", ops.where(ignored, 0, weights), range(target.rank))
    return loss.cast(x.dtype)


@op("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    x: Value, target: Value, weight: Value | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> tuple[Value, Value]:
    logs = log_softmax(widen(x), [1])
    loss = negative_log_likelihood(logs, target, weight, ignore_index=ignore_index, reduction=reduction)
    return loss.cast(x.dtype), logs.cast(x.dtype)
