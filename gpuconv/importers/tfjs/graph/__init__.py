"""Imports a graph model: settles its interface, then builds what the outputs need."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuconv.errors import ModelError, UnsupportedError, UsageError, choices
from gpuconv.importers.interface import Declared, bind_inputs
from gpuconv.importers.tfjs.graph.flow import Flow, Importer
from gpuconv.importers.tfjs.graph.nodes import (
    Node,
    Port,
    check_calls,
    element_type,
    needed_nodes,
    read_functions,
    read_nodes,
)
from gpuconv.importers.tfjs.weights import Weights
from gpuconv.importers.unsupported import refuse_unsupported
from gpuconv.ir.builder import Value
from gpuconv.ir.graph import Graph
from gpuconv.options import Interface


def import_graph(model: Mapping[str, Any], weights: Weights, interface: Interface) -> Graph:
    topology = model["modelTopology"]
    signature = model.get("signature") or (model.get("userDefinedMetadata") or {}).get("signature") or {}
    nodes = read_nodes(topology["node"])
    outputs = _outputs(nodes, signature, interface.outputs)
    needed = needed_nodes(nodes, [port.node for port in outputs.values()])
    importer = Importer(weights, read_functions(topology.get("library") or {}), interface)
    check_calls(needed, importer.functions)
    refuse_unsupported(importer.unsupported(needed))

    # A placeholder with a default is a constant, unless the signature or the user speaks of it as an input.
    stated = {Port.parse(info["name"]).node: info for info in (signature.get("inputs") or {}).values()}
    named = {*stated, *interface.shapes, *interface.fix, *interface.samples}
    inputs = [
        node
        for node in nodes.values()
        if node.operator == "Placeholder" or (node.operator == "PlaceholderWithDefault" and node.name in named)
    ]
    used = {node.name for node in needed} | (set() if interface.outputs else set(stated))
    declared = [_declare(node) for node in inputs if node.name in used | named]
    unused = [item.name for item in declared if item.name not in used]
    given = bind_inputs(importer.builder, declared, interface, unused)
    results = Flow.of(importer, {node.name: node for node in needed}, given).compute(outputs.values())
    for name, result in zip(outputs, results):
        if not isinstance(result, Value):
            raise UnsupportedError(f"the output {name!r} is not a real tensor; choose others with --output")
    return importer.builder.finish(dict(zip(outputs, results)))


def _outputs(nodes: Mapping[str, Node], signature: Mapping[str, Any], wanted: Sequence[str]) -> dict[str, Port]:
    """Those wanted, or else the signature's, or else the nodes that nothing reads."""
    aliases = {key: info["name"] for key, info in (signature.get("outputs") or {}).items()}
    if wanted:
        ports = {name: Port.parse(name if name in nodes else aliases.get(name, name)) for name in wanted}
        for name, port in ports.items():
            if port.node not in nodes:
                raise UsageError(f"--output names {name!r}, which is not a node of the model; {choices(name, nodes)}")
        return ports
    read = {source for node in nodes.values() for source in node.sources}
    idle = ("Const", "NoOp", "Placeholder")
    names = list(aliases.values()) or [n.name for n in nodes.values() if n.name not in read and n.operator not in idle]
    if not names:
        raise ModelError("the model has no outputs; export it again")
    return {name.removesuffix(":0"): Port.parse(name) for name in names}


def _declare(node: Node) -> Declared:
    return Declared(node.name, element_type(node.attributes["dtype"]), node.attributes.get("shape"))
