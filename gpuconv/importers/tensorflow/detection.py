"""Non-maximum suppression."""

from gpuconv.importers.arguments import scalar, size_from_data
from gpuconv.importers.tensorflow.arguments import element
from gpuconv.importers.tensorflow.movement import subscript
from gpuconv.importers.tensorflow.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32
from gpuconv.ir.expr import Expr
from gpuconv.nn import boxes as nms
from gpuconv.nn.movement import pad, squeeze, unsqueeze
from gpuconv.nn.reduction import reduce
from gpuconv.nn.sizes import Sizes

_MOST = "the number of boxes to keep"


def _rules(
    scores: Value, overlap: Value, least: Value | None = None, sigma: Value | None = None
) -> tuple[Value, nms.Rescore]:
    """The scores [1, N] of the boxes that are in the running, and what a pick does to them."""
    limit, floor = element(overlap), nms.DROPPED if least is None else element(least)
    softness = 0.0 if sigma is None else float(scalar(sigma).array("the sigma of soft suppression"))

    def rescore(score: Expr, iou: Expr) -> Expr:
        faded = score * ops.exp(iou * iou * (-0.5 / softness)) if softness > 0 else score
        return ops.where((iou < limit) & (faded > floor), faded, nms.DROPPED)

    running = scores.builder.map(scores.shape, lambda *i: ops.where(scores[i] > floor, scores[i], nms.DROPPED))
    return unsqueeze(running, [0]), rescore


def suppression(boxes: Value, scores: Value, most: Value, *thresholds: Value) -> tuple[Value, Value, Value]:
    """The positions and scores of the boxes that are kept, and their number."""
    running, rescore = _rules(scores, *thresholds)
    places, best = nms.non_max_suppression(boxes, running, scalar(most), rescore)
    return subscript(places, 1, 1).cast(INT32), best, boxes.builder.full((), best.shape[0], INT32)


def padded_suppression(boxes: Value, scores: Value, most: Value, *thresholds: Value) -> tuple[Value, Value, Value]:
    """As `suppression`, but padded with zeros. With a fixed limit, nothing is read from the device."""
    if not isinstance(slots := Sizes(most, _MOST).known[0], int):
        positions, best, count = suppression(boxes, scores, most, *thresholds)
        widths = [(0, size_from_data(most, _MOST) - best.shape[0])]
        return pad(positions, widths), pad(best, widths), count
    running, rescore = _rules(scores, *thresholds)
    positions, best = (squeeze(x, [0]) for x in nms.suppress(boxes, running, slots, rescore))
    kept = best > nms.DROPPED
    return ops.where(kept, positions, 0), ops.where(kept, best, 0), reduce("add", kept.cast(INT32), [0])


@op("NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4")
def suppress(*inputs: Value, pad_to_max_output_size: bool = False) -> tuple[Value, Value]:
    positions, _, count = suppress_softly(*inputs, pad_to_max_output_size=pad_to_max_output_size)
    return positions, count


@op("NonMaxSuppressionV5")
def suppress_softly(*inputs: Value, pad_to_max_output_size: bool = False) -> tuple[Value, Value, Value]:
    return (padded_suppression if pad_to_max_output_size else suppression)(*inputs)
