"""Writes small TFLite files, with the object bindings that LiteRT ships."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.importers.tflite.checks import as_array

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
ACTIVATIONS = schema.ActivationFunctionType


@dataclass
class Fed:
    """Data that is an input of the model. Bare data is a constant."""

    data: np.ndarray
    grid: tuple | None = None  # (scales, zero points[, axis])


@dataclass
class Stored:
    """A constant with more to it than its data."""

    data: np.ndarray
    grid: tuple | None = None
    fields: dict = field(default_factory=dict)  # of the schema's Tensor


def options(kind, **fields):
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


class Model:
    def __init__(self):
        self.root = schema.ModelT()
        self.root.version, self.root.buffers = 3, [schema.BufferT()]
        self.root.subgraphs, self.root.operatorCodes, self.root.signatureDefs = [], [], []
        self.feeds = {}
        self.subgraph()

    def subgraph(self):
        """Start another subgraph, to which tensors and nodes then go."""
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.root.subgraphs.append(self.graph)

    def tensor(self, dtype="float32", shape=(), grid=None, **fields):
        tensor = schema.TensorT()
        tensor.name = f"t{len(self.root.subgraphs) - 1}_{len(self.graph.tensors)}"
        tensor.type, tensor.shape = getattr(schema.TensorType, str(dtype).upper()), list(shape)
        if grid:
            tensor.quantization = given = schema.QuantizationParametersT()
            given.scale, given.zeroPoint = np.ravel(grid[0]).tolist(), np.ravel(grid[1]).tolist()
            given.quantizedDimension = grid[2] if len(grid) > 2 else 0
        vars(tensor).update(fields)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, data, grid=None, **fields):
        index = self.tensor(data.dtype, data.shape, grid, **fields)
        self.graph.inputs.append(index)
        if len(self.root.subgraphs) == 1:
            self.feeds[self.graph.tensors[index].name] = data
        return index

    def add(self, given):
        if given is None:
            return -1
        if isinstance(given, Fed):
            return self.input(as_array(given.data), given.grid)
        given = given if isinstance(given, Stored) else Stored(as_array(given))
        index = self.tensor(given.data.dtype, given.data.shape, given.grid)
        vars(self.graph.tensors[index]).update(given.fields)
        if not given.fields.get("isVariable"):
            self.graph.tensors[index].buffer = len(self.root.buffers)
            self.root.buffers.append(schema.BufferT())
            self.root.buffers[-1].data = np.frombuffer(given.data.tobytes(), np.uint8)
        return index

    def node(self, name, inputs, outputs, settings=None):
        code, node = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.version = 2 if name == "BROADCAST_TO" else 1  # the first that LiteRT has
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = name if code.builtinCode == schema.BuiltinOperator.CUSTOM else None
        node.opcodeIndex, node.inputs, node.outputs = len(self.root.operatorCodes), inputs, outputs
        if isinstance(settings, bytes | bytearray):
            node.customOptions = list(settings)
        elif settings:
            node.builtinOptions = settings
            node.builtinOptionsType = getattr(schema.BuiltinOptions, type(settings).__name__[:-1])
        self.root.operatorCodes.append(code)
        self.graph.operators.append(node)
        return outputs

    def signature(self, key, inputs, outputs):
        entry = schema.SignatureDefT()
        entry.signatureKey, entry.subgraphIndex = key, len(self.root.subgraphs) - 1
        entry.inputs, entry.outputs = (
            [schema.TensorMapT(name=name, tensorIndex=index) for name, index in side.items()]
            for side in (inputs, outputs)
        )
        self.root.signatureDefs.append(entry)

    def save(self, folder):
        builder = flatbuffers.Builder(0)
        builder.Finish(self.root.Pack(builder), b"TFL3")
        (folder / "model.tflite").write_bytes(builder.Output())
        return folder / "model.tflite"


def single(name, inputs, settings=None, outputs=("float32",)):
    """A model of one node. An output is a type, or the arguments of `Model.tensor`."""
    model = Model()
    given = list(map(model.add, inputs))
    made = [model.tensor(output) if isinstance(output, str) else model.tensor(*output) for output in outputs]
    model.graph.outputs = model.node(name, given, made, settings)
    return model
