"""Finds the loops of a TensorFlow 1 graph, which are written as dataflow.

    Enter ─ Merge ─ Switch ─ (false) ─ Exit
              │        └──── (true) ── body ─ NextIteration
              └───────────────────────────────────┘

Each carried value has such a ring, and all their Switches read one condition. Other values come by an Enter alone.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from gpuconv.errors import ModelError
from gpuconv.importers.tfjs.graph.nodes import Node, Port


@dataclass(frozen=True)
class Ring:
    merge: str
    enter: str
    next: Port


@dataclass(frozen=True)
class Frame:
    nodes: dict[str, Node]  # all within the loop
    enters: list[Node]
    rings: list[Ring]
    condition: Port
    switches: dict[str, str]  # the Merge that each reads
    exits: dict[str, str]  # the Merge whose last value each gives


def read_frame(nodes: Mapping[str, Node], exit: Node) -> Frame:
    """The loop that an Exit leaves."""
    condition = _switch(nodes, exit).inputs[1]
    exits = [n for n in nodes.values() if n.operator == "Exit" and _switch(nodes, n).inputs[1] == condition]
    within, own = upstream(nodes, [n.inputs[0].node for n in exits])
    rings = [_ring(nodes, node) for node in own if returns(nodes, node)]
    switches = {n.name: n.inputs[0].node for n in own if n.operator == "Switch" and n.inputs[1] == condition}
    if not {ring.merge for ring in rings}.issuperset(switches.values()):
        raise ModelError("a Switch of its loop does not read a Merge; export the model again")
    enters = [node for node in own if node.operator == "Enter"]
    return Frame(within, enters, rings, condition, switches, {n.name: switches[n.inputs[0].node] for n in exits})


def upstream(
    nodes: Mapping[str, Node], names: Iterable[str], known: Container[str] = ()
) -> tuple[dict[str, Node], list[Node]]:
    """What the named nodes depend on without leaving their loop, and those of them that are in no deeper loop."""
    found: dict[str, Node] = {}
    own, pending = [], [(name, 0) for name in names]
    while pending:
        name, depth = pending.pop()
        if name not in found and name not in known:
            node = found[name] = nodes[name]
            own += [node] if depth == 0 else []
            depth += (node.operator == "Exit") - (node.operator == "Enter")
            pending += [(source, depth) for source in node.sources if depth >= 0 and source in nodes]
    return found, own


def returns(nodes: Mapping[str, Node], node: Node) -> bool:
    """Whether the node is the Merge of a ring."""
    return node.operator == "Merge" and any(_operator(nodes, port) == "NextIteration" for port in node.inputs)


def _ring(nodes: Mapping[str, Node], merge: Node) -> Ring:
    ports = {_operator(nodes, port): port for port in merge.inputs}
    if len(merge.inputs) != 2 or "Enter" not in ports:
        raise ModelError(f"{merge.name!r} does not join an Enter and a NextIteration; export the model again")
    return Ring(merge.name, ports["Enter"].node, ports["NextIteration"])


def _switch(nodes: Mapping[str, Node], exit: Node) -> Node:
    if _operator(nodes, exit.inputs[0]) != "Switch":
        raise ModelError(f"{exit.name!r} does not read a Switch; export the model again")
    return nodes[exit.inputs[0].node]


def _operator(nodes: Mapping[str, Node], port: Port) -> str:
    return nodes[port.node].operator if port.node in nodes else ""
