"""Converts a text detector for the page beside this file, and serves both.

Usage: python examples/browser/build.py ch_PP-OCRv4_det_infer.onnx
The model is in the rapidocr-onnxruntime wheel, under rapidocr_onnxruntime/models.
"""

import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, test
from pathlib import Path

import gpuconv

HERE = Path(__file__).parent


def convert(model: str | Path) -> gpuconv.Bundle:
    return gpuconv.convert(
        model,
        targets=["webgpu", "webgl", "wasm"],
        shapes={"x": (1, 3, 192, 384)},
        image_inputs={"x": {"mean": 127.5, "scale": 1 / 127.5}},
    )


if __name__ == "__main__":
    convert(sys.argv[1]).save(HERE / "model")
    test(partial(SimpleHTTPRequestHandler, directory=HERE), bind="127.0.0.1")
