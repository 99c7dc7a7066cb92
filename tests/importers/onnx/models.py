"""Small models for tests, and their comparison with onnxruntime."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from gpuconv.importers import import_model
from gpuconv.ir import interpreter
from gpuconv.ir.verifier import verify
from gpuconv.options import Interface


@dataclass(frozen=True)
class Data:
    """An input that is given at run time. Names in its shape are symbolic. Integers lie in [low, high)."""

    shape: tuple
    dtype: str = "float32"
    low: int = 0
    high: int = 0

    def draw(self, random, sizes):
        shape = [sizes.get(dim, dim) for dim in self.shape]
        if np.dtype(self.dtype).kind != "f":
            return random.integers(self.low, self.high, shape).astype(self.dtype)
        return (random.uniform(self.low, self.high, shape) if self.high else random.normal(size=shape)).astype(
            self.dtype
        )


def floats(*shape, low=0, high=0):
    return Data(shape, "float32", low, high)


def ints(*shape, low=0, high, dtype="int64"):
    return Data(shape, dtype, low, high)


class Node:
    """A model of one node. An input is `Data`, None if omitted, or else a constant."""

    def __init__(self, name, opset, *inputs, outputs=1, **attributes):
        domain, _, op_type = name.rpartition(".")
        names = ["" if given is None else f"x{n}" for n, given in enumerate(inputs)]
        self.data = {name: given for name, given in zip(names, inputs) if isinstance(given, Data)}
        results = [f"y{n}" for n in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op_type, names, results, domain=domain, **attributes)],
            op_type,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(data.dtype)), data.shape)
                for name, data in self.data.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [
                numpy_helper.from_array(_constant(given), name)
                for name, given in zip(names, inputs)
                if name and name not in self.data
            ],
        )
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        self.symbols = sorted({dim for data in self.data.values() for dim in data.shape if isinstance(dim, str)})
        self.label = "-".join(
            [op_type, str(opset), *(value for value in attributes.values() if isinstance(value, str))]
        )

    def draw(self, sizes=None, seed=0):
        random = np.random.default_rng(seed)
        return {name: data.draw(random, sizes or {}) for name, data in self.data.items()}


def parse(text, opset=18):
    """A model from ONNX's text format. Functions are in the domain `local`."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')


def load(model, **interface):
    graph = import_model(model, Interface.parse(**interface))
    verify(graph)
    return graph


def run(model, inputs, **interface):
    return list(interpreter.run(load(model, **interface), inputs).values())


def assert_matches_onnxruntime(model, graph, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    wanted = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    for result, expected in zip(interpreter.run(graph, inputs).values(), wanted, strict=True):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max(initial=1))
        else:
            np.testing.assert_array_equal(result, expected)


def _constant(given):
    array = np.asarray(given)
    return array.astype(np.float32) if array.dtype == np.float64 else array
