"""Operators that keep as many elements as the data decides."""

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import option, scalar
from gpuconv.importers.onnx.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT64
from gpuconv.ir.expr import Expr
from gpuconv.ir.shape import describe
from gpuconv.nn import selection
from gpuconv.nn.boxes import DROPPED, non_max_suppression
from gpuconv.nn.movement import concat, split

_LOWEST_SCORE = float(np.nextafter(np.float32(DROPPED), np.float32(0)))


@op("NonZero")
def nonzero(x: Value) -> Value:
    return selection.nonzero(x)


@op("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return selection.compress(x, condition, axis)


@op("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> selection.Unique:
    return selection.unique(x, axis, bool(sorted))


@op("NonMaxSuppression")
def suppress(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    if boxes.rank != 3:
        raise ModelError(f"the boxes must be [batch, count, 4], not {describe(boxes.shape)}")
    if option("center_point_box", center_point_box, [0, 1]):
        centres, sizes = split(boxes, 2, [2, 2])
        boxes = concat([centres - sizes / 2, centres + sizes / 2], 2)
    allowed = 0 if overlap is None else scalar(overlap)[()]

    def rescore(score: Expr, iou: Expr) -> Expr:
        return ops.where(iou > allowed, DROPPED, score)

    running = ~ops.isnan(scores) if least is None else scores > scalar(least)
    candidates = ops.where(running, ops.maximum(scores, _LOWEST_SCORE), DROPPED)
    limit = boxes.builder.constant(0, INT64) if most is None else scalar(most)
    return non_max_suppression(boxes, candidates, limit, rescore)[0]
