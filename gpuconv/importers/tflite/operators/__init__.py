"""The operators of TFLite. Importing a module here adds its functions to the table."""

from gpuconv.importers.tflite.operators import basic, control, detection, layers, recurrent  # noqa: F401
from gpuconv.importers.tflite.operators.table import OPERATORS, Context

__all__ = ["OPERATORS", "Context"]
