"""The TFLite importer."""

from gpuconv.importers.tflite.graph import import_tflite

__all__ = ["import_tflite"]
