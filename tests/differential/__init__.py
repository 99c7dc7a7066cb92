"""Seeded random ONNX graphs, compared with onnxruntime. `python -m tests.differential --help` runs many."""
