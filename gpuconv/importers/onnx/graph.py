"""Imports an ONNX model: settles its interface, then builds what the outputs need."""

from pathlib import Path
from typing import Any

from gpuconv.errors import Error, ModelError, UnsupportedError, UsageError, choices
from gpuconv.importers.interface import bind_inputs
from gpuconv.importers.onnx.order import names_read_by, needed_nodes, subgraphs
from gpuconv.importers.onnx.reader import declared_input, read_model
from gpuconv.importers.onnx.scope import Importer, Scope
from gpuconv.importers.unsupported import refuse_unsupported
from gpuconv.ir.builder import Value
from gpuconv.ir.graph import Graph
from gpuconv.nn.quantization import SubByte
from gpuconv.options import Interface


def import_onnx(source: Any, interface: Interface) -> Graph:
    model = read_model(source)
    graph = model.graph
    importer = Importer(model, source.parent if isinstance(source, Path) else None, interface)
    scope = Scope.of_model(importer, model)
    # An initialiser that is also listed as an input is a weight, unless the user speaks of it as an input.
    named = {*interface.shapes, *interface.fix, *interface.samples}
    inputs = [info for info in graph.input if info.name not in scope.weights or info.name in named]
    leaves = {*scope.weights, *(info.name for info in inputs)}
    outputs = list(dict.fromkeys(interface.outputs or [info.name for info in graph.output]))
    tensors = [*leaves, *scope.producers]
    for name in set(interface.outputs).difference(tensors):
        raise UsageError(
            f"--output names {name!r}, which is not a tensor of the model; {choices(name, sorted(tensors))}"
        )

    nodes = needed_nodes(scope.producers, outputs)
    scope.note_unsupported(nodes)
    if not any(map(subgraphs, nodes)):  # otherwise, only building tells which branches are needed
        refuse_unsupported(importer.unsupported)
    unused = leaves - _names_read(scope, outputs) if interface.outputs else ()
    try:
        scope.values.update(bind_inputs(importer.builder, [declared_input(info) for info in inputs], interface, unused))
        results = scope.compute(outputs)
    except Error:
        refuse_unsupported(importer.unsupported)
        raise
    except RecursionError:
        raise ModelError("the model's functions or branches refer to themselves, or nest too deeply") from None
    for name, result in zip(outputs, results):
        if not isinstance(result, Value):
            raise UnsupportedError(f"the output {name!r} is a sequence; export its tensors, or name them with --output")
        if isinstance(result, SubByte):
            raise UnsupportedError(f"the output {name!r} has {result.bits} bits; export it dequantised")
    return importer.builder.finish(dict(zip(outputs, results)))


def _names_read(scope: Scope, outputs: list[str]) -> set[str]:
    """Every tensor that the outputs may depend on, through any branch."""
    found, pending = set(outputs), list(outputs)
    while pending:
        if node := scope.producers.get(pending.pop()):
            pending += (fresh := names_read_by(node) - found)
            found |= fresh
    return found
