"""Dropout and the random operators."""

from gpuconv.errors import UnsupportedError
from gpuconv.importers.onnx.table import Context, op
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import BOOL


@op("Dropout")
def dropout_by_attribute(x: Value, *, node: Context, ratio: float = 0.5, is_test: int = 0) -> tuple[Value, Value]:
    """These opsets leave the mode to the runtime, and gpuconv only infers."""
    return x, x.builder.full(x.shape, 1, BOOL if node.opset >= 10 else x.dtype)


@op("Dropout", since=12)
def dropout(
    x: Value, ratio: Value | None = None, training: Value | None = None, *, seed: int = 0
) -> tuple[Value, Value]:
    if training is not None and training.array("training_mode").any():
        raise UnsupportedError("it was exported for training; export the model in evaluation mode")
    return x, x.builder.full(x.shape, True, BOOL)
