"""TensorFlow's operators, by TensorFlow's names. TF.js graphs use them as they are, and TFLite renames them."""

from gpuconv.importers.tensorflow import (  # noqa: F401  (importing them fills the table)
    creation,
    detection,
    elementwise,
    indexing,
    linear,
    movement,
    reduction,
    resize,
    selection,
    signal,
    windows,
)
from gpuconv.importers.tensorflow.table import TENSORFLOW

__all__ = ["TENSORFLOW"]
