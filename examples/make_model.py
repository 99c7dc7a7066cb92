"""Writes a small image classifier with seeded weights, to try gpuconv on.

Usage: python examples/make_model.py [FILE.onnx]
"""

import sys

import numpy as np
import onnx

GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
classifier (float[1, 3, 64, 64] image) => (float[1, 10] scores) {
    [stem] a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, stem)
    [norm] b = BatchNormalization(a, scale, shift, mean, variance)
    [relu] c = Relu(b)
    [depthwise] d = Conv <group = 16, pads = [1, 1, 1, 1]> (c, depthwise)
    [swish] e = HardSwish(d)
    [pointwise] f = Conv(e, pointwise)
    [residual] g = Add(f, c)
    [pool] h = GlobalAveragePool(g)
    [flatten] i = Flatten(h)
    [dense] j = Gemm <transB = 1> (i, dense)
    [softmax] scores = Softmax(j)
}
"""
SHAPES = {"stem": (16, 3, 3, 3), "depthwise": (16, 1, 3, 3), "pointwise": (16, 16, 1, 1), "dense": (10, 16)}


def make_model() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.3, shape) for name, shape in SHAPES.items()}
    weights |= {name: random.uniform(0.5, 1.5, 16) for name in ("scale", "shift", "mean", "variance")}
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(data.astype(np.float32), name) for name, data in weights.items()
    )
    return model


if __name__ == "__main__":
    onnx.save(make_model(), sys.argv[1] if sys.argv[1:] else "example.onnx")
