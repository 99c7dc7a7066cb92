"""Walks an ONNX graph, building each node with its operator's function."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import onnx

from gpuconv.errors import Error, ModelError, UsageError, choices
from gpuconv.importers.interface import bind_inputs
from gpuconv.importers.onnx import operators, table  # noqa: F401  (importing `operators` fills the table)
from gpuconv.importers.onnx.reader import declared_input, read_model, read_tensor
from gpuconv.importers.unsupported import refuse_unsupported
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.graph import Graph
from gpuconv.options import Interface


def import_onnx(source: Any, interface: Interface) -> Graph:
    model = read_model(source)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    # An initialiser that is also listed as an input is a weight, unless the user speaks of it as an input.
    named = {*interface.shapes, *interface.fix, *interface.samples}
    inputs = [info for info in graph.input if info.name not in weights or info.name in named]
    leaves = weights | {info.name for info in inputs}
    outputs = list(dict.fromkeys(interface.outputs or [info.name for info in graph.output]))
    tensors = [*leaves, *(name for node in graph.node for name in node.output if name)]
    for name in set(interface.outputs).difference(tensors):
        raise UsageError(
            f"--output names {name!r}, which is not a tensor of the model; {choices(name, sorted(tensors))}"
        )

    nodes = needed_nodes(graph.node, outputs, leaves)
    importer = _Importer(model, source.parent if isinstance(source, Path) else None)
    refuse_unsupported((_operator_name(node), node_name(node)) for node in nodes if not importer.operator(node))
    read = {*outputs, *(name for node in nodes for name in node.input)}
    unused = leaves - read if interface.outputs else ()
    values = bind_inputs(importer.builder, [declared_input(info) for info in inputs], interface, unused)
    for tensor in graph.initializer:
        if tensor.name in read and tensor.name not in values:
            values[tensor.name] = importer.builder.constant(read_tensor(tensor, importer.folder))
    for node in nodes:
        importer.build(node, values)
    return importer.builder.finish({name: values[name] for name in outputs})


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], leaves: Collection[str]
) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, producers first, whatever order the file has."""
    producers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    finished: dict[int, None] = {}
    started: set[int] = set()
    pending = [(name, False) for name in reversed(outputs)]
    while pending:
        name, ready = pending.pop()
        if name not in producers:
            if name not in leaves:
                raise ModelError(f"the model reads a tensor {name!r} that nothing defines; export it again")
        elif ready:
            finished[producers[name]] = None
        elif (number := producers[name]) not in finished:
            if number in started:
                raise ModelError(f"the model has a cycle through {name!r}; export it again")
            started.add(number)
            pending.append((name, True))
            pending += [(source, False) for source in reversed(nodes[number].input) if source]
    return [nodes[number] for number in finished]


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next((name for name in node.output if name), node.op_type)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _operator_name(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type


class _Importer:
    def __init__(self, model: onnx.ModelProto, folder: Path | None) -> None:
        self.builder, self.folder = Builder(), folder
        self.opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}

    def operator(self, node: onnx.NodeProto) -> table.Operator | None:
        return table.find(_domain(node.domain), node.op_type, self.opsets.get(_domain(node.domain), 1))

    def build(self, node: onnx.NodeProto, values: dict[str, Value]) -> None:
        operator = self.operator(node)
        assert operator
        self.builder.source = node_name(node)
        inputs, outputs = list(node.input), list(node.output)
        for names in inputs, outputs:
            while names and not names[-1]:
                names.pop()
        context = table.Context(self.builder, self.opsets.get(_domain(node.domain), 1), len(outputs))
        try:
            attributes = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
            results = operator(context, [values[name] if name else None for name in inputs], attributes)
            if len(results) < len(outputs):
                raise ModelError(f"it has {len(outputs)} outputs, but only {len(results)} can be computed")
        except Error as error:
            raise type(error)(f"{_operator_name(node)} node {node_name(node)!r}: {error}") from None
        except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
            # Attributes and ranks that the specification forbids surface as these.
            raise ModelError(f"{_operator_name(node)} node {node_name(node)!r} is malformed: {error}") from error
        values.update(zip(outputs, results))

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return read_tensor(value, self.folder)
        if attribute.type == onnx.AttributeProto.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if isinstance(value, bytes) else value
