"""Saves the models beside this file. It needs the converters, so the tests do not run it.

python make.py tensorflow    # TensorFlow and tf_keras 2.22
python make.py torch         # litert-torch 0.10
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def from_tensorflow():
    import tensorflow as tf
    import tf_keras as keras

    frame = [tf.TensorSpec([1, 1, 4], name="x")]

    class WakeWord(tf.Module):
        """A convolution over a ring of the last frames."""

        def __init__(self):
            self.ring, self.filters = tf.Variable(tf.zeros([1, 2, 4]), name="ring"), normal(3, 4, 5)

        @tf.function(input_signature=frame)
        def step(self, x):
            window = tf.concat([self.ring, x], 1)
            self.ring.assign(window[:, 1:])
            return {"y": tf.sigmoid(tf.nn.conv1d(window, self.filters, 1, "VALID"))}

    class Counter(tf.Module):
        """Variables that do not start at zero, set in a branch and in a loop, and by other signatures."""

        def __init__(self):
            self.total, self.count = tf.Variable(normal(1, 1, 4), name="total"), tf.Variable(2, name="count")

        @tf.function(input_signature=frame)
        def add(self, x):
            if tf.reduce_sum(x) > 0:
                self.count.assign_add(1)
            for _ in tf.range(self.count):
                self.total.assign(self.total * 0.5 + x)
            return {"y": self.total + 0.0}

        @tf.function(input_signature=[tf.TensorSpec([], name="scale")])
        def peek(self, scale):
            return {"z": self.total * scale}

        @tf.function(input_signature=[tf.TensorSpec([], tf.int32, name="count")])
        def restart(self, count):
            self.count.assign(count)
            return {"done": count + 1}

    def save(name, module, keys, quantize=False):
        with tempfile.TemporaryDirectory() as folder:
            tf.saved_model.save(module, folder, {key: getattr(module, key) for key in keys})
            converter = tf.lite.TFLiteConverter.from_saved_model(folder, keys)
            if quantize:
                converter.optimizations = [tf.lite.Optimize.DEFAULT]
                converter._experimental_variable_quantization = True
                converter.representative_dataset = lambda: ([normal(1, 1, 4)] for _ in range(50))
            (HERE / f"{name}.tflite").write_bytes(converter.convert())

    save("wake_word", WakeWord(), ["step"])
    save("wake_word_int8", WakeWord(), ["step"], quantize=True)
    save("counter", Counter(), ["add", "peek", "restart"])
    for name, stateful in ("lstm", False), ("stateful_lstm", True):
        x = keras.Input((1, 4), batch_size=1, name="x")
        y = keras.layers.LSTM(3, stateful=stateful)(keras.layers.LSTM(5, return_sequences=True, stateful=stateful)(x))
        (HERE / f"{name}.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(keras.Model(x, y)).convert())


def from_torch():
    import litert_torch
    import torch
    from litert_torch.hlfb import StableHLOCompositeBuilder

    class Normed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(4, 6)

        def forward(self, x):
            builder = StableHLOCompositeBuilder("odml.rms_norm", {"epsilon": 1e-6})
            y, gain = builder.mark_inputs(self.linear(x), self.linear.bias)
            return builder.mark_outputs(y * torch.rsqrt(y.square().mean(-1, keepdim=True) + 1e-6) * gain).tanh()

    litert_torch.convert(Normed().eval(), (torch.randn(1, 1, 4),)).export(str(HERE / "composite.tflite"))


{"tensorflow": from_tensorflow, "torch": from_torch}[sys.argv[1]]()
