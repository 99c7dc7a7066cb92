"""The ONNX importer."""

from gpuconv.importers.onnx.graph import import_onnx

__all__ = ["import_onnx"]
