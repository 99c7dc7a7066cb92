"""Non-maximum suppression, with results padded to a fixed size."""

from gpuconv.errors import UnsupportedError
from gpuconv.importers.tensorflow.arguments import integer, scalar
from gpuconv.importers.tensorflow.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32
from gpuconv.ir.expr import Expr
from gpuconv.nn import boxes as nms
from gpuconv.nn.movement import squeeze, unsqueeze
from gpuconv.nn.reduction import reduce


def padded_suppression(
    boxes: Value, scores: Value, most: Value, overlap: Value, least: Value, sigma: Value | None = None
) -> tuple[Value, Value, Value]:
    """The positions and scores of the boxes that are kept, padded with zeros, and their number."""
    overlap, least = scalar(overlap), scalar(least)
    softness = 0.0 if sigma is None else float(scalar(sigma).array("the sigma of soft suppression"))

    def rescore(score: Expr, iou: Expr) -> Expr:
        faded = score * ops.exp(iou * iou * (-0.5 / softness)) if softness > 0 else score
        return ops.where((iou < overlap[()]) & (faded > least[()]), faded, nms.DROPPED)

    candidates = unsqueeze(ops.where(scores > least, scores, nms.DROPPED), [0])
    positions, best = nms.suppress(boxes, candidates, integer(most, "the number of boxes to keep"), rescore)
    positions, best = squeeze(positions, [0]), squeeze(best, [0])
    kept = best > nms.DROPPED
    return ops.where(kept, positions, 0), ops.where(kept, best, 0), reduce("add", kept.cast(INT32), [0])


@op("NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4")
def suppress(*inputs: Value, pad_to_max_output_size: bool = False) -> tuple[Value, Value]:
    positions, _, count = suppress_softly(*inputs, pad_to_max_output_size=pad_to_max_output_size)
    return positions, count


@op("NonMaxSuppressionV5")
def suppress_softly(*inputs: Value, pad_to_max_output_size: bool = False) -> tuple[Value, Value, Value]:
    if not pad_to_max_output_size:
        raise UnsupportedError(
            "the size of its result depends on the data; cut the model at its boxes and scores with --output, "
            "or export it with tf.image.non_max_suppression_padded(pad_to_max_output_size=True)"
        )
    return padded_suppression(*inputs)
