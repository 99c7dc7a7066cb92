"""Reads a TFLite file into plain records. Only this module and `options` touch the flatbuffer."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.bounds import check_nesting, check_node_count, check_shape, check_sparse
from gpuconv.importers.companions import read_bytes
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
        check_shape(f"tensor {self.name!r}", self.shape)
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


class _File:
    """A flatbuffer may point to one part many times, so all that is read from it is counted against its size."""

    def __init__(self, path: Path) -> None:
        self.content = read_bytes(path).data
        self._left = 4 * len(self.content)

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise ValueError("the parts are larger than the file")

    def each(self, table: Any, field: str) -> Iterator[Any]:
        count = getattr(table, f"{field}Length")()
        self.spend(16 * count)
        return map(getattr(table, field), range(count))

    def text(self, data: bytes | None) -> str:
        self.spend(len(data or b""))
        return (data or b"").decode(errors="replace")


def read_model(path: Path) -> Model:
    file = _File(path)
    try:
        root = tflite.Model.GetRootAs(file.content)
        if root.Version() != 3:
            raise UnsupportedError(f"{path} has version {root.Version()} of the TFLite schema, not 3; convert it again")
        buffers = [_buffer(buffer, file) for buffer in file.each(root, "Buffers")]
        codes = [_operator_name(code, file) for code in file.each(root, "OperatorCodes")]
        subgraphs = [_subgraph(graph, buffers, codes, file) for graph in file.each(root, "Subgraphs")]
        signatures = {file.text(s.SignatureKey()): _signature(s, file) for s in file.each(root, "SignatureDefs")}
        _require_within([0], subgraphs)
        for signature in signatures.values():
            tensors = subgraphs[signature.subgraph].tensors
            _require_within([*signature.inputs.values(), *signature.outputs.values()], tensors)
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError):
        raise ModelError(f"{path} is cut short or is not a TFLite model; export or download it again") from None
    check_sparse((tensor.name, tensor.shape) for graph in subgraphs for tensor in graph.tensors if tensor.layout)
    entries = [0, *(signature.subgraph for signature in signatures.values())]
    check_nesting(entries, lambda number: (len(subgraphs[number].nodes), _callees(subgraphs[number], len(subgraphs))))
    return Model(subgraphs, signatures)


def callees(node: Node) -> list[int]:
    """The numbers of the subgraphs that a node calls."""
    return [number for name, number in node.options.items() if name.endswith("subgraph_index")]


def _callees(graph: Subgraph, count: int) -> list[int]:
    return [number for node in graph.nodes for number in callees(node) if 0 <= number < count]


def _require_within(indices: list[int], items: list[Any]) -> None:
    if not all(0 <= index < len(items) for index in indices):
        raise IndexError("an index names nothing")


def _buffer(buffer: Any, file: _File) -> np.ndarray | None:
    if buffer.Offset() > 1:  # large models keep their weights after the flatbuffer
        return np.frombuffer(file.content, np.uint8, buffer.Size(), buffer.Offset())
    return buffer.DataAsNumpy() if buffer.DataLength() else None


def _operator_name(code: Any, file: _File) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    name = enum_name(tflite.BuiltinOperator, number)
    return file.text(code.CustomCode()) if name == "CUSTOM" else name


def _signature(signature: Any, file: _File) -> Signature:
    inputs, outputs = (
        {file.text(entry.Name()): entry.TensorIndex() for entry in file.each(signature, side)}
        for side in ("Inputs", "Outputs")
    )
    return Signature(signature.SubgraphIndex(), inputs, outputs)


def _subgraph(graph: Any, buffers: list[np.ndarray | None], codes: list[str], file: _File) -> Subgraph:
    check_node_count(graph.OperatorsLength())
    tensors, nodes, taken = [], [], set[str]()
    for number, tensor in enumerate(file.each(graph, "Tensors")):
        name = file.text(tensor.Name()) or "tensor"
        name = f"{name}_{number}" if name in taken or not tensor.Name() else name
        taken.add(name)
        tensors.append(_tensor(tensor, name, buffers, file))
    for node in file.each(graph, "Operators"):
        operator, inputs, outputs = codes[node.OpcodeIndex()], vector(node, "Inputs"), vector(node, "Outputs")
        _require_within([*(index for index in inputs if index != -1), *outputs], tensors)
        custom = node.CustomOptionsAsNumpy().tobytes() if node.CustomOptionsLength() else None
        name = tensors[outputs[0]].name if outputs else operator
        nodes.append(Node(operator, name, inputs, outputs, read_options(node), custom))
        lists = (value for value in nodes[-1].options.values() if isinstance(value, tuple | bytes))
        file.spend(sum(map(len, [inputs, outputs, custom or b"", *lists])))
    inputs, outputs = vector(graph, "Inputs"), vector(graph, "Outputs")
    file.spend(len(inputs) + len(outputs))
    _require_within([*inputs, *outputs], tensors)
    return Subgraph(tensors, nodes, inputs, outputs)


def _tensor(tensor: Any, name: str, buffers: list[np.ndarray | None], file: _File) -> Tensor:
    shape, kind = vector(tensor, "Shape"), enum_name(tflite.TensorType, tensor.Type())
    free = tuple(size < 0 for size in vector(tensor, "ShapeSignature") or shape)
    given, quantization = tensor.Quantization(), None
    # Converters leave ranges and zero scales on tensors that are not quantised.
    file.spend(len(shape) + len(free) + (given.ScaleLength() + given.ZeroPointLength() if given else 0))
    if given and "INT" in kind and any(scales := vector(given, "Scale")):
        zeros = vector(given, "ZeroPoint") or (0,)
        quantization = Quantization(scales, zeros, given.QuantizedDimension() if len(scales) > 1 else 0)
    raw = buffers[tensor.Buffer()] if tensor.Buffer() else None
    layout = sparse.read_layout(tensor.Sparsity()) if tensor.Sparsity() else None
    file.spend(layout.size if layout else 0)
    other = bool(given and given.DetailsType())
    return Tensor(name, kind, shape, free, quantization, other, tensor.IsVariable(), raw, layout)
