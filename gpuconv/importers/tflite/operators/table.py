"""The table of TFLite operators, which starts with those that are TensorFlow's under another name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuconv.importers.arguments import option
from gpuconv.importers.tensorflow import TENSORFLOW
from gpuconv.importers.tensorflow.table import Table
from gpuconv.importers.tflite.reader import Tensor
from gpuconv.importers.tflite.variables import Variables
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.nn import activation


@dataclass(frozen=True)
class Context:
    outputs: Sequence[Tensor]
    custom: bytes | None  # the options of a custom operator
    call: Callable[[int, Sequence[Value]], list[Value]]  # builds a subgraph
    variables: Variables
    keep: Callable[[int, Value], None]  # notes what the node leaves in its input at a position, for the next run


# STRIDED_SLICE would be StridedSlice, and so on.
_RESPELLED = """
    ABS ADD_N ARG_MAX ARG_MIN ATAN2 BROADCAST_ARGS BROADCAST_TO CEIL COMPLEX_ABS COS CUMSUM DEPTH_TO_SPACE ELU EQUAL EXP
    EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND GREATER GREATER_EQUAL IMAG LEAKY_RELU LESS LESS_EQUAL LOG
    LOG_SOFTMAX LOGICAL_AND LOGICAL_NOT LOGICAL_OR MAXIMUM MEAN MINIMUM MIRROR_PAD NEG NOT_EQUAL ONE_HOT PACK PAD POW
    PRELU RANGE RANK REAL RELU RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 ROUND RSQRT
    SCATTER_ND SELECT SELECT_V2 SHAPE SIGN SIN SLICE SPACE_TO_DEPTH SPARSE_TO_DENSE SQRT SQUARE SQUARED_DIFFERENCE
    SQUEEZE SUM TANH TILE TRANSPOSE UNIQUE UNPACK WHERE ZEROS_LIKE
"""
_RENAMED = {
    "BATCH_MATMUL": "BatchMatMul",
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
    "LOGISTIC": "Sigmoid",
    "PADV2": "PadV2",
    "REDUCE_ALL": "All",
    "REDUCE_ANY": "Any",
    "REDUCE_MAX": "Max",
    "REDUCE_MIN": "Min",
    "REDUCE_PROD": "Prod",
    "RFFT2D": "RFFT2D",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND",
    "TOPK_V2": "TopKV2",
    **{name: name.title().replace("_", "") for name in _RESPELLED.split()},
}

OPERATORS = Table({name: TENSORFLOW[original] for name, original in _RENAMED.items()})
op = OPERATORS.op

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda x: x,
    "RELU": activation.relu,
    "RELU6": activation.relu6,
    "RELU_N1_TO_1": lambda x: ops.clamp(x, -1, 1),
    "TANH": ops.tanh,
}


def activate(x: Value, name: str, bias: Value | None = None) -> Value:
    """Add a bias, if there is one, and apply a fused activation."""
    return _ACTIVATIONS[option("the fused activation", name, _ACTIVATIONS)](x if bias is None else x + bias)
