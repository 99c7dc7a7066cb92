"""Imports a TFLite model: picks a signature, settles its inputs, then builds what the outputs need."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuconv.errors import ModelError, UnsupportedError, UsageError, choices
from gpuconv.importers.interface import Declared, bind_inputs
from gpuconv.importers.tflite import quantized
from gpuconv.importers.tflite.options import element_type
from gpuconv.importers.tflite.reader import Model, Signature, Tensor, read_model
from gpuconv.importers.tflite.scope import Importer, needed_nodes, unsupported_nodes
from gpuconv.importers.unsupported import refuse_unsupported
from gpuconv.ir.builder import Value
from gpuconv.ir.graph import Graph
from gpuconv.options import Interface


def import_tflite(path: Path, interface: Interface) -> Graph:
    model = read_model(path)
    entry = _entry(model, interface.outputs)
    graph, outputs = model.subgraphs[entry.subgraph], list(entry.outputs.values())
    if not outputs:
        raise ModelError(f"{path} has no outputs; export it again")
    nodes = needed_nodes(model, graph, outputs)
    refuse_unsupported(unsupported_nodes(model, nodes))

    importer = Importer(model, interface, [entry.subgraph, *_runnable(model)])
    read = {*outputs, *(index for node in nodes for index in node.inputs)}
    cut = interface.outputs and entry not in model.signatures.values()
    unused = [name for name, index in entry.inputs.items() if cut and index not in read]
    declared = [_declare(name, graph.tensors[index], interface) for name, index in entry.inputs.items()]
    # Data that a run is given may hold variables, whose shapes the file settles.
    own = importer.variables.names
    interface = dataclasses.replace(interface, samples={k: v for k, v in interface.samples.items() if k not in own})
    inputs = {
        entry.inputs[name]: quantized.from_codes(value, graph.tensors[entry.inputs[name]])
        for name, value in bind_inputs(importer.builder, declared, interface, unused).items()
    }
    try:
        results = importer.compute(graph, inputs, outputs)
    except RecursionError:
        raise ModelError("the model's subgraphs call themselves, or nest too deeply") from None
    if not all(isinstance(result, Value) for result in results):
        raise UnsupportedError("an output is complex; cut the model at a real tensor with --output")
    codes = (quantized.to_codes(result, graph.tensors[index]) for result, index in zip(results, outputs))
    result = importer.builder.finish(dict(zip(entry.outputs, codes)) | importer.variables.outputs())
    return dataclasses.replace(result, state=importer.variables.state)


def signature_keys(path: Path) -> list[str]:
    return list(read_model(path).signatures)


def _runnable(model: Model) -> Iterator[int]:
    """The subgraphs of the signatures that need no unsupported operator. A training step usually does."""
    for signature in model.signatures.values():
        graph = model.subgraphs[signature.subgraph]
        if not any(unsupported_nodes(model, needed_nodes(model, graph, graph.outputs))):
            yield signature.subgraph


def _entry(model: Model, wanted: Sequence[str]) -> Signature:
    """The signature whose key is given, or else the first subgraph that has all the tensors wanted."""
    if len(wanted) == 1 and wanted[0] in model.signatures:
        return model.signatures[wanted[0]]
    known = dict.fromkeys(model.signatures)
    for number in dict.fromkeys([0, *(signature.subgraph for signature in model.signatures.values())]):
        graph = model.subgraphs[number]
        tensors = {tensor.name: index for index, tensor in enumerate(graph.tensors)}
        if all(name in tensors for name in wanted):
            inputs = {graph.tensors[index].name: index for index in graph.inputs}
            names = wanted or [graph.tensors[index].name for index in graph.outputs]
            return Signature(number, inputs, {name: tensors[name] for name in names})
        known.update(dict.fromkeys(tensors))
    for name in wanted:
        if name not in known:
            raise UsageError(f"--output names {name!r}, which is not a tensor or a signature; {choices(name, known)}")
    raise UsageError("--output must name one signature, or tensors of one signature")


def _declare(name: str, tensor: Tensor, interface: Interface) -> Declared:
    """A free axis has a default size in the file, which holds unless the user gives the input a shape."""
    given = name in {*interface.shapes, *interface.samples, *interface.fix}
    shape = tuple(None if size < 0 or (free and given) else size for size, free in zip(tensor.shape, tensor.free))
    return Declared(name, element_type(tensor.type), shape)
