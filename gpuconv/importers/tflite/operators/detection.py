"""Non-maximum suppression, and the post-processing of single-shot detectors."""

import struct
from dataclasses import dataclass

from flatbuffers import flexbuffers

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tensorflow.detection import padded_suppression
from gpuconv.importers.tensorflow.movement import pack, subscript
from gpuconv.importers.tflite.operators.table import Context, op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.expr import Expr
from gpuconv.ir.shape import describe
from gpuconv.nn import boxes as nms
from gpuconv.nn.movement import gather, pad, reshape, squeeze, take_range, tile, transpose, unsqueeze
from gpuconv.nn.reduction import reduce
from gpuconv.nn.sort import top_k

op("NON_MAX_SUPPRESSION_V5")(padded_suppression)


@op("NON_MAX_SUPPRESSION_V4")
def suppress(boxes: Value, scores: Value, most: Value, overlap: Value, least: Value) -> tuple[Value, Value]:
    positions, _, count = padded_suppression(boxes, scores, most, overlap, least)
    return positions, count


@dataclass(frozen=True)
class _Options:
    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    detections_per_class: int = 100
    use_regular_nms: bool = False

    @staticmethod
    def read(data: bytes | None) -> "_Options":
        try:
            given = {name: value for name, value in flexbuffers.Loads(data).items() if not name.startswith("_")}
        except (struct.error, ValueError, TypeError, LookupError, AttributeError):
            raise ModelError("its options cannot be read") from None
        for name in given.keys() - _Options.__annotations__:
            raise UnsupportedError(f"the attribute {name!r} is not supported")
        return _Options(**given)

    def suppress(self, boxes: Value, scores: Value, most: int) -> tuple[Value, Value]:
        def rescore(score: Expr, iou: Expr) -> Expr:
            return ops.where(iou > self.nms_iou_threshold, nms.DROPPED, score)

        return nms.suppress(boxes, ops.where(scores >= self.nms_score_threshold, scores, nms.DROPPED), most, rescore)


@op("TFLite_Detection_PostProcess")
def post_process(encodings: Value, predictions: Value, anchors: Value, *, node: Context) -> list[Value]:
    """Boxes, classes, scores and their number, all as floats and padded with zeros."""
    options = _Options.read(node.custom)
    boxes = _decode(squeeze(encodings, [0]), anchors, options)
    background = predictions.shape[2] - options.num_classes
    if background not in (0, 1):
        raise ModelError(f"scores {describe(predictions.shape)} do not fit {options.num_classes} classes")
    scores = take_range(squeeze(predictions, [0]), 1, background, options.num_classes)
    select = _by_class if options.use_regular_nms else _by_box
    positions, classes, best, found = select(boxes, scores, options)
    slots = options.max_detections * options.max_classes_per_detection

    def finished(x: Value) -> Value:
        padded = pad(x, [(0, slots - x.shape[0]), *[(0, 0)] * (x.rank - 1)])
        return unsqueeze(padded, [0])

    kept = best > nms.DROPPED
    return [
        finished(ops.where(unsqueeze(kept, [1]), gather(boxes, positions, 0), 0)),
        finished(ops.where(kept, classes.cast(FLOAT32), 0)),
        finished(ops.where(kept, best, 0)),
        reduce("add", (found > nms.DROPPED).cast(FLOAT32), [0], keep_dims=True),
    ]


def _decode(encodings: Value, anchors: Value, options: _Options) -> Value:
    """From offsets against anchors (y, x, height, width) to corners."""
    starts, ends = [], []
    for axis, (shift, growth) in enumerate([(options.y_scale, options.h_scale), (options.x_scale, options.w_scale)]):
        extent = subscript(anchors, 1, axis + 2)
        centre = subscript(encodings, 1, axis) / shift * extent + subscript(anchors, 1, axis)
        half = ops.exp(subscript(encodings, 1, axis + 2) / growth) * extent / 2
        starts.append(centre - half)
        ends.append(centre + half)
    return pack(*starts, *ends, axis=1)


def _by_class(boxes: Value, scores: Value, options: _Options) -> tuple[Value, Value, Value, Value]:
    """Suppress within each class, then keep the best of all."""
    each = min(options.detections_per_class, options.max_detections)
    positions, kept = options.suppress(boxes, transpose(scores, [1, 0]), each)
    best, order = top_k(reshape(kept, [-1]), min(options.max_detections, options.num_classes * each))
    return gather(reshape(positions, [-1]), order, 0), order / each, best, best


def _by_box(boxes: Value, scores: Value, options: _Options) -> tuple[Value, Value, Value, Value]:
    """Suppress by each box's best score, then list the best classes of each box that is left."""
    width = options.max_classes_per_detection
    listed = min(width, options.num_classes)
    peaks = unsqueeze(reduce("max", scores, [1]), [0])
    positions, found = (reshape(x, [-1]) for x in options.suppress(boxes, peaks, options.max_detections))
    best, classes = top_k(gather(scores, positions, 0), listed)
    best = ops.where(unsqueeze(found > nms.DROPPED, [1]), best, nms.DROPPED)
    widths = [(0, 0), (0, width - listed)]
    repeated = tile(unsqueeze(positions, [1]), [1, width])
    return (
        reshape(repeated, [-1]),
        reshape(pad(classes, widths), [-1]),
        reshape(pad(best, widths, nms.DROPPED), [-1]),
        found,
    )
