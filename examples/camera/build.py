"""Converts a person segmenter for the page beside this file, and serves both.

Usage: python examples/camera/build.py selfie_segmentation.tflite
The model is in the wheel of mediapipe 0.10.14, under mediapipe/modules/selfie_segmentation.
"""

import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, test
from pathlib import Path

import gpuconv

HERE = Path(__file__).parent


def convert(model: str | Path, targets: tuple[str, ...] = ("webgpu", "webgl", "wasm")) -> gpuconv.Bundle:
    return gpuconv.convert(model, targets=targets, image_inputs={"input_1": {}})


if __name__ == "__main__":
    convert(sys.argv[1]).save(HERE / "model")
    test(partial(SimpleHTTPRequestHandler, directory=HERE), bind="127.0.0.1")
