"""Reads a TFLite file into plain records. Only this module and `options` touch the flatbuffer."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tflite import sparse
from gpuconv.importers.tflite.options import element_type, enum_name, read_options, vector


@dataclass(frozen=True)
class Quantization:
    """real = scale × (code - zero), with one pair for the tensor or one for each slice along the axis."""

    scales: tuple[float, ...]
    zeros: tuple[int, ...]
    axis: int


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]
    free: tuple[bool, ...]  # the axes that may have another size than in `shape`
    quantization: Quantization | None
    other_quantization: bool
    variable: bool
    raw: np.ndarray | None  # the bytes of a constant
    layout: sparse.Layout | None

    def data(self) -> np.ndarray:
        """The elements of a constant, as they are stored."""
        assert self.raw is not None
        if self.other_quantization:
            raise UnsupportedError(f"tensor {self.name!r} is not quantised by tensor or by channel; export it so")
        try:
            if self.type == "INT4":
                halves = np.stack([self.raw << 4, self.raw], axis=-1).view(np.int8) >> 4
                return halves.ravel()[: math.prod(self.shape)].reshape(self.shape)
            elements = self.raw.view(element_type(self.type))
            return self.layout.densify(elements, self.shape) if self.layout else elements.reshape(self.shape)
        except (ValueError, IndexError, ZeroDivisionError):
            raise ModelError(f"the data of tensor {self.name!r} does not fit its shape {list(self.shape)}") from None


@dataclass(frozen=True)
class Node:
    operator: str
    name: str
    inputs: tuple[int, ...]  # -1 where omitted
    outputs: tuple[int, ...]
    options: dict[str, Any]
    custom: bytes | None  # the options of a custom operator


@dataclass(frozen=True)
class Subgraph:
    tensors: list[Tensor]
    nodes: list[Node]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Signature:
    """A way into the model: a subgraph, with names for its inputs and outputs."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(frozen=True)
class Model:
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]


def read_model(path: Path) -> Model:
    content = path.read_bytes()
    try:
        root = tflite.Model.GetRootAs(content)
        if root.Version() != 3:
            raise UnsupportedError(f"{path} has version {root.Version()} of the TFLite schema, not 3; convert it again")
        buffers = [_buffer(buffer, content) for buffer in _each(root, "Buffers", content)]
        codes = [_operator_name(code) for code in _each(root, "OperatorCodes", content)]
        subgraphs = [_subgraph(graph, buffers, codes, content) for graph in _each(root, "Subgraphs", content)]
        signatures = {_text(s.SignatureKey()): _signature(s, content) for s in _each(root, "SignatureDefs", content)}
        _require_within([0], subgraphs)
        for signature in signatures.values():
            tensors = subgraphs[signature.subgraph].tensors
            _require_within([*signature.inputs.values(), *signature.outputs.values()], tensors)
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError):
        raise ModelError(f"{path} is cut short or is not a TFLite model; export or download it again") from None
    return Model(subgraphs, signatures)


def _each(table: Any, field: str, content: bytes) -> list[Any]:
    count = getattr(table, f"{field}Length")()
    if count > len(content) // 4:
        raise ValueError(f"{field} is longer than the file")
    return [getattr(table, field)(n) for n in range(count)]


def _require_within(indices: list[int], items: list[Any]) -> None:
    if not all(0 <= index < len(items) for index in indices):
        raise IndexError("an index names nothing")


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")


def _buffer(buffer: Any, content: bytes) -> np.ndarray | None:
    if buffer.Offset() > 1:  # large models keep their weights after the flatbuffer
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    return buffer.DataAsNumpy() if buffer.DataLength() else None


def _operator_name(code: Any) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    name = enum_name(tflite.BuiltinOperator, number)
    return _text(code.CustomCode()) if name == "CUSTOM" else name


def _signature(signature: Any, content: bytes) -> Signature:
    inputs, outputs = (
        {_text(entry.Name()): entry.TensorIndex() for entry in _each(signature, side, content)}
        for side in ("Inputs", "Outputs")
    )
    return Signature(signature.SubgraphIndex(), inputs, outputs)


def _subgraph(graph: Any, buffers: list[np.ndarray | None], codes: list[str], content: bytes) -> Subgraph:
    tensors, nodes, taken = [], [], set[str]()
    for number, tensor in enumerate(_each(graph, "Tensors", content)):
        name = _text(tensor.Name()) or "tensor"
        name = f"{name}_{number}" if name in taken or not tensor.Name() else name
        taken.add(name)
        tensors.append(_tensor(tensor, name, buffers))
    for node in _each(graph, "Operators", content):
        operator, inputs, outputs = codes[node.OpcodeIndex()], vector(node, "Inputs"), vector(node, "Outputs")
        _require_within([*(index for index in inputs if index != -1), *outputs], tensors)
        custom = node.CustomOptionsAsNumpy().tobytes() if node.CustomOptionsLength() else None
        name = tensors[outputs[0]].name if outputs else operator
        nodes.append(Node(operator, name, inputs, outputs, read_options(node), custom))
    inputs, outputs = vector(graph, "Inputs"), vector(graph, "Outputs")
    _require_within([*inputs, *outputs], tensors)
    return Subgraph(tensors, nodes, inputs, outputs)


def _tensor(tensor: Any, name: str, buffers: list[np.ndarray | None]) -> Tensor:
    shape, kind = vector(tensor, "Shape"), enum_name(tflite.TensorType, tensor.Type())
    free = tuple(size < 0 for size in vector(tensor, "ShapeSignature") or shape)
    given, quantization = tensor.Quantization(), None
    # Converters leave ranges and zero scales on tensors that are not quantised.
    if given and "INT" in kind and any(scales := vector(given, "Scale")):
        zeros = vector(given, "ZeroPoint") or (0,)
        quantization = Quantization(scales, zeros, given.QuantizedDimension() if len(scales) > 1 else 0)
    raw = buffers[tensor.Buffer()] if tensor.Buffer() else None
    layout = sparse.read_layout(tensor.Sparsity()) if tensor.Sparsity() else None
    other = bool(given and given.DetailsType())
    return Tensor(name, kind, shape, free, quantization, other, tensor.IsVariable(), raw, layout)
