"""Imports a layers model: a Keras Sequential or Functional model, which may hold others."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuconv.errors import ModelError, UnsupportedError, UsageError, choices
from gpuconv.importers.arguments import option
from gpuconv.importers.bounds import check_nesting
from gpuconv.importers.interface import Declared, bind_inputs
from gpuconv.importers.tfjs.layers import basic, recurrent, spatial  # noqa: F401  (importing them fills the table)
from gpuconv.importers.tfjs.layers.keras3 import as_keras2
from gpuconv.importers.tfjs.layers.network import MODELS, Network, Port, read_network
from gpuconv.importers.tfjs.layers.table import LAYERS, Context, Store, Writer
from gpuconv.importers.tfjs.weights import Weights
from gpuconv.importers.unsupported import refuse_unsupported
from gpuconv.ir.builder import Builder
from gpuconv.ir.dtypes import BOOL, FLOAT32, INT32
from gpuconv.ir.graph import Graph
from gpuconv.options import Interface

_TYPES = {"float32": FLOAT32, "float16": FLOAT32, "float64": FLOAT32, "bool": BOOL}
_TYPES |= dict.fromkeys(["int32", "int64", "uint8"], INT32)


def import_layers(topology: Mapping[str, Any], weights: Weights, interface: Interface) -> Graph:
    version = str(topology.get("keras_version"))
    writer = Writer.TFJS if "tfjs" in version else Writer.KERAS_3 if version.startswith("3.") else Writer.KERAS_2
    model = topology.get("model_config", topology)
    if model.get("class_name") not in MODELS:
        raise ModelError("the modelTopology is neither a graph nor a Sequential or Functional model; export it again")
    if writer is Writer.KERAS_3:
        if any("/vars/" in name for name in weights):
            raise UnsupportedError("its weights have no names, as in a .keras file; save it as .h5 and convert that")
        model = as_keras2(model)
    _check_nesting(model)
    network = read_network(model)
    outputs = _outputs(network, interface.outputs)
    calls = network.needed(outputs.values())
    refuse_unsupported(_unsupported([network.layers[name] for name, _ in calls]))

    builder = Builder(interface)
    read = {port.layer for port in (*outputs.values(), *(port for call in calls for port in network.calls[call]))}
    unused = network.inputs.keys() - read if interface.outputs else ()
    inputs = bind_inputs(builder, [_declare(*item) for item in network.inputs.items()], interface, unused)
    results = Context(Store(builder, weights, writer)).run(network, inputs, list(outputs.values()))
    return builder.finish(dict(zip(outputs, results)))


def _check_nesting(model: Mapping[str, Any]) -> None:
    entries = {id(model): model}

    def outline(key: int) -> tuple[int, list[int]]:
        inner, config = [], entries[key]["config"]
        if entries[key]["class_name"] in MODELS:
            network = read_network(entries[key])
            inner = [network.layers[name] for name, _ in network.calls if name in network.layers]
        elif "layer" in config:
            inner = [config["layer"]]
            if entries[key]["class_name"] == "Bidirectional":
                inner.append(config.get("backward_layer") or config["layer"])
        entries.update({id(entry): entry for entry in inner})
        return len(inner), list(map(id, inner))

    check_nesting([id(model)], outline)


def _outputs(network: Network, wanted: Sequence[str]) -> dict[str, Port]:
    """An output has its layer's name, then `@n` for a later call of the layer and `:n` for a later result."""
    if not wanted:
        return {str(port): port for port in network.outputs}
    ports = {name: Port.parse(name) for name in wanted}
    for name, port in ports.items():
        if (port.layer, port.call) not in network.calls and name not in network.inputs:
            hint = choices(name, network.layers)
            raise UsageError(f"--output names {name!r}, which is not a layer of the model; {hint}")
    return ports


def _unsupported(layers: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    for layer in layers:
        kind, config = layer["class_name"], layer["config"]
        if kind in MODELS:
            yield from _unsupported(list(read_network(layer).layers.values()))
        elif kind not in LAYERS:
            yield kind, config.get("name", kind)
        elif "layer" in config:
            yield from _unsupported([config[key] for key in ("layer", "backward_layer") if config.get(key)])


def _declare(name: str, config: Mapping[str, Any]) -> Declared:
    if config.get("sparse") or config.get("ragged"):
        raise UnsupportedError(f"input {name!r} is sparse or ragged; export the model with dense inputs")
    dtype = _TYPES[option(f"the type of {name!r}", config.get("dtype") or "float32", _TYPES)]
    shape = config.get("batch_input_shape")
    return Declared(name, dtype, None if shape is None else tuple(shape))
