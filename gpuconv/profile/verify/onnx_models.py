"""The tensors of an ONNX model by the node that makes each, and parts of a model as models of their own."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from gpuconv.importers.onnx.order import names_read_by, subgraphs
from gpuconv.importers.onnx.reader import read_model, read_tensor


def tensor_makers(path: Path, outputs: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The name and the operator of the node that makes each tensor on which the outputs depend."""
    nodes, read = _needed(read_model(path).graph, outputs, {})
    return {
        name: (node.name or next(filter(None, node.output)), node.op_type)  # as the importer names nodes
        for node in nodes
        for name in node.output
        if name in read and name
    }


def extract(path: Path, inputs: Mapping[str, np.ndarray], outputs: Sequence[str]) -> onnx.ModelProto:
    """The nodes between two sets of tensors, with the weights inside it. The outputs have no declared types."""
    model = read_model(path)
    nodes, read = _needed(model.graph, outputs, inputs)
    graph = onnx.helper.make_graph(
        nodes,
        model.graph.name or "part",
        [declare(name, array) for name, array in inputs.items() if name in read],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [weight for weight in model.graph.initializer if weight.name in read and weight.name not in inputs],
        sparse_initializer=[weight for weight in model.graph.sparse_initializer if weight.values.name in read],
    )
    part = onnx.helper.make_model(
        graph, opset_imports=model.opset_import, functions=model.functions, ir_version=max(model.ir_version, 4)
    )
    for tensor in _tensors(part.graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:  # onnx's own loader refuses the links of a model cache
            tensor.CopyFrom(onnx.numpy_helper.from_array(read_tensor(tensor, path.parent), tensor.name))
    return part


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for inner in subgraphs(node):
            yield from _tensors(inner)


def declare(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _needed(
    graph: onnx.GraphProto, outputs: Sequence[str], given: Mapping[str, object]
) -> tuple[list[onnx.NodeProto], set[str]]:
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output if name}
    places, read, pending = set(), set(outputs), list(outputs)
    while pending:
        if (name := pending.pop()) in makers and name not in given:
            places.add(makers[name])
            pending += (fresh := names_read_by(graph.node[makers[name]]) - read)
            read |= fresh
    return [graph.node[place] for place in sorted(places)], read
