"""ONNX's operators, by family. Importing this package fills the table."""

from gpuconv.importers.onnx.operators import linear

__all__ = ["linear"]
