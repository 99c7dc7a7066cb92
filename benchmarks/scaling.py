"""How the CPU time and the peak memory of `gpuconv convert` grow with a model. Needs Linux or macOS.

Usage: python -m benchmarks.scaling [FORM...] [-- OPTION...]
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 32
MINILM_BYTES = 90_000_000


class Net:
    def __init__(self, width=WIDTH):
        self.width, self.nodes, self.weights, self.random = width, [], [], np.random.default_rng(0)

    def __call__(self, operator, *inputs, **attributes):
        self.nodes.append(helper.make_node(operator, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weight(self, rank):
        data = self.random.standard_normal([self.width] * rank, np.float32) / self.width
        self.weights.append(numpy_helper.from_array(data, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def model(self):
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [16, self.width])
        y = helper.make_empty_tensor_value_info(self.nodes[-1].output[0])
        graph = helper.make_graph(self.nodes, "net", [x], [y], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def chain(nodes):
    """Elementwise operators, one after another."""
    net, x = Net(), "x"
    while len(net.nodes) < nodes:
        x = net("Tanh", net("Add", net("Relu", net("Mul", x, net.weight(0))), net.weight(1)))
    return net


def residual(nodes, width=WIDTH):
    """Blocks of two products, a skip connection and a layer norm."""
    net, x = Net(width), "x"
    while len(net.nodes) < nodes:
        inner = net("Relu", net("Add", net("MatMul", x, net.weight(2)), net.weight(1)))
        total = net("Add", x, net("Add", net("MatMul", inner, net.weight(2)), net.weight(1)))
        x = net("LayerNormalization", total, net.weight(1), net.weight(1))
    return net


def fan(nodes):
    """Branches that all read the input, and are all concatenated."""
    net = Net()
    net("Concat", *[net("Relu", net("MatMul", "x", net.weight(2))) for _ in range(nodes // 2)], axis=1)
    return net


def skips(nodes):
    """As in a U-Net, every result on the way down is read on the way up, so all of them live at once."""
    net, kept = Net(), ["x"]
    for _ in range(nodes // 4):
        kept.append(net("Relu", net("MatMul", kept[-1], net.weight(2))))
    x = kept.pop()
    while kept:
        x = net("Add", net("MatMul", x, net.weight(2)), kept.pop())
    return net


def weights(size):
    width = 1060  # ten blocks of these hold as many bytes as MiniLM
    return residual(7 * round(size / (8 * width**2)), width)


FORMS = {
    **{form.__name__: (form, [1_000, 10_000]) for form in (chain, residual, fan, skips)},
    "weights": (weights, [MINILM_BYTES, 10 * MINILM_BYTES]),
}


def write(name, size, path):
    net = FORMS[name][0](size)
    onnx.save(net.model(), path)
    return len(net.nodes)


def measure(name, size, options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        with ProcessPoolExecutor(1) as other:  # a child's peak starts at its parent's, so this process stays small
            nodes = other.submit(write, name, size, path).result()
        command = [sys.executable, "-m", "gpuconv", "convert", path, "-o", Path(folder, "out"), *options]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit(f"{name} did not convert")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return nodes, path.stat().st_size / 1e6, usage.ru_utime + usage.ru_stime, peak / 1e6


if __name__ == "__main__":
    end = [*sys.argv, "--"].index("--")
    print("| form | nodes | file, MB | CPU seconds | peak memory, MB |\n| --- | --- | --- | --- | --- |")
    for name in sys.argv[1:end] or FORMS:
        for size in FORMS[name][1]:
            figures = measure(name, size, sys.argv[end + 1 :])
            print("| {} | {:,} | {:,.1f} | {:.1f} | {:,.0f} |".format(name, *figures), flush=True)
