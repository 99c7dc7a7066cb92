"""How the layers of a Keras model are wired."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.bounds import check_node_count

MODELS = ("Sequential", "Functional", "Model")

Call = tuple[str, int]  # a layer, and which of its uses


class Port(NamedTuple):
    """One result of one call of a layer."""

    layer: str
    call: int = 0
    result: int = 0

    @staticmethod
    def parse(text: str) -> "Port":
        match = re.fullmatch(r"(.*?)(?:@(\d+))?(?::(\d+))?", text, re.DOTALL)
        assert match
        return Port(match[1], int(match[2] or 0), int(match[3] or 0))

    def __str__(self) -> str:
        return self.layer + (f"@{self.call}" if self.call else "") + (f":{self.result}" if self.result else "")


@dataclass(frozen=True)
class Network:
    inputs: dict[str, Mapping[str, Any]]  # the configuration of each
    layers: dict[str, Mapping[str, Any]]  # the class_name and config of all the others
    calls: dict[Call, list[Port]]  # what each call reads
    outputs: list[Port]

    def needed(self, outputs: Iterable[Port]) -> list[Call]:
        """The calls that the outputs depend on, producers first."""
        finished: dict[Call, None] = {}
        started: set[Call] = set()
        pending = [(port[:2], False) for port in outputs]
        while pending:
            call, ready = pending.pop()
            if ready:
                finished[call] = None
            elif call not in finished and call[0] not in self.inputs:
                if call in started or call not in self.calls:
                    raise ModelError(
                        f"the layer {call[0]!r} is missing, or reads its own result; export the model again"
                    )
                started.add(call)
                pending += [(call, True), *((port[:2], False) for port in reversed(self.calls[call]))]
        return list(finished)


def read_network(model: Mapping[str, Any]) -> Network:
    config = model["config"]
    listed = config if isinstance(config, list) else config["layers"]
    check_node_count(len(listed))
    if model["class_name"] == "Sequential":
        return _sequential(listed)
    entries = {entry.get("name") or entry["config"]["name"]: entry for entry in listed}
    calls = {
        (name, number): _arguments(name, node)
        for name, entry in entries.items()
        for number, node in enumerate(entry.get("inbound_nodes") or [])
    }
    outputs = _ports(config["output_layers"])
    # A nested model may count its own construction as its first call, so calls are numbered from the least in use.
    first: dict[str, int] = {}
    for port in (*outputs, *(port for ports in calls.values() for port in ports)):
        first[port.layer] = min(first.get(port.layer, 1), port.call)

    def renumbered(ports: Sequence[Port]) -> list[Port]:
        nested = [entries.get(port.layer, {}).get("class_name") in MODELS for port in ports]
        return [port._replace(call=port.call - first[port.layer] * shift) for port, shift in zip(ports, nested)]

    inputs = {port.layer: entries[port.layer]["config"] for port in _ports(config["input_layers"])}
    layers = {name: entry for name, entry in entries.items() if name not in inputs}
    return Network(inputs, layers, {call: renumbered(ports) for call, ports in calls.items()}, renumbered(outputs))


def _sequential(entries: Sequence[Mapping[str, Any]]) -> Network:
    names = [entry["config"].get("name") if isinstance(entry["config"], dict) else None for entry in entries]
    layers = {name or f"layer_{number}": entry for number, (name, entry) in enumerate(zip(names, entries))}
    if len(layers) != len(entries):
        raise ModelError("two layers have the same name; export the model again")
    name, head = next(iter(layers)), entries[0]
    if head["class_name"] == "InputLayer":
        inputs = {name: layers.pop(name)["config"]}
    elif head["class_name"] in MODELS:
        inputs = {f"{name}_input": next(iter(read_network(head).inputs.values()))}
    else:
        inputs = {f"{name}_input": head["config"]}
    chain = [Port(name) for name in (*inputs, *layers)]
    return Network(inputs, layers, {port[:2]: [source] for source, port in pairwise(chain)}, chain[-1:])


def _ports(given: Any) -> list[Port]:
    """Keras nests its references as the user nested the tensors: alone, in lists or in a dict."""
    if isinstance(given, dict):
        return _ports([given[key] for key in sorted(given)])
    if given and isinstance(given[0], str):
        return [Port(*given[:3])]
    return [port for part in given for port in _ports(part)]


def _arguments(name: str, node: Any) -> list[Port]:
    for reference in [node] if isinstance(node[0], str) else node:
        for keyword, value in ((reference[3:] or [None])[0] or {}).items():
            if value is not None and (keyword, value) != ("training", False):
                raise UnsupportedError(f"layer {name!r} is called with {keyword}; convert it to a graph model instead")
    return _ports(node)
