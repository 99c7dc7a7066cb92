"""Saves the models beside this file. It needs the exporters, so the tests do not run it.

python make.py torch       # torch 2.13
python make.py tf2onnx     # tf2onnx 1.17, TensorFlow 2.22
"""

import sys
from pathlib import Path

import numpy as np
import onnx

HERE = Path(__file__).parent


def save(model, name):
    """Without the traces of this machine that exporters leave."""
    for node in model.graph.node:
        node.doc_string = ""
        del node.metadata_props[:]
    onnx.save(model, HERE / f"{name}.onnx")


def from_torch():
    import torch

    class Traced(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function

        def forward(self, x):
            return self.function(x)

    def split(x):
        parts = x.split(3, 1)
        return parts[0].sum(1) + parts[-1].sum(1) * x.split([1, 5], 2)[0].sum(1)

    def unbind(x):
        return torch.stack([row.relu() for row in x.unbind(0)], 1)

    def unbind_free(x):
        total, rows = x[:, 0], []
        for row in x.unbind(1):
            total = total + row
            rows.append(total)
        return torch.cat(rows, 1)

    def squeeze(x):
        return x.squeeze(1).softmax(0).sum(-1).flatten()

    def scaled(x):
        return torch.nn.functional.interpolate(x[None], scale_factor=1.7, mode="bilinear", recompute_scale_factor=True)

    def square_root(x):
        pairs = (x[:, :, None] * x[:, None]).flatten(1, 2)
        side = (pairs.shape[1] ** 0.5).to(torch.int64)
        return pairs.reshape(2, side, side, 6)

    modules = {function.__name__: torch.jit.script(function) for function in (split, unbind, unbind_free)}
    modules |= {function.__name__: Traced(function) for function in (squeeze, scaled, square_root)}
    for name, module in modules.items():
        path = HERE / f"{name}.onnx"
        free = {"input_names": ["x"], "dynamic_axes": {"x": {1: "n"}}}
        torch.onnx.export(module, (torch.randn(2, 7, 6),), path, dynamo=False, opset_version=17, **free)
        save(onnx.load(path), name)


def from_tensorflow():
    import tensorflow as tf
    import tf2onnx

    w = np.random.default_rng(0).standard_normal((3, 3, 2, 2), np.float32)
    functions = {
        "dilated": (lambda x: x + tf.nn.atrous_conv2d(tf.nn.atrous_conv2d(x, w, 2, "SAME"), w, 3, "SAME"), "nm"),
        "dilated_1d": (lambda x: tf.nn.convolution(x, w[0], padding="SAME", dilations=4), "n"),
    }
    for name, (function, free) in functions.items():
        shape = tf.TensorSpec([1, *[None] * len(free), 2], name="x")
        model, _ = tf2onnx.convert.from_function(tf.function(function), [shape], opset=17)
        for dim, letter in zip(model.graph.input[0].type.tensor_type.shape.dim[1:], free):
            dim.dim_param = letter
        save(model, name)


{"torch": from_torch, "tf2onnx": from_tensorflow}[sys.argv[1]]()
