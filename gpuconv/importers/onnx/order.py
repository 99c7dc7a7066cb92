"""Which nodes of an ONNX graph are needed, and in what order."""

from collections.abc import Container, Mapping, Sequence

import onnx

from gpuconv.errors import ModelError


def needed_nodes(
    producers: Mapping[str, onnx.NodeProto], outputs: Sequence[str], known: Container[str] = ()
) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, producers first, whatever order the file has.

    What only a subgraph reads is left out, since that subgraph may never be built.
    """
    finished: dict[int, onnx.NodeProto] = {}
    started: set[int] = set()
    pending = [(name, False) for name in reversed(outputs)]
    while pending:
        name, ready = pending.pop()
        if name in known or name not in producers:
            continue
        node = producers[name]
        if ready:
            finished[id(node)] = node
        elif id(node) not in finished:
            if id(node) in started:
                raise ModelError(f"the model has a cycle through {name!r}; export it again")
            started.add(id(node))
            pending.append((name, True))
            pending += [(source, False) for source in reversed(node.input)]
    return list(finished.values())


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def names_read_by(node: onnx.NodeProto) -> set[str]:
    """The node's inputs, and every name that its subgraphs mention."""
    names = set(node.input)
    for graph in subgraphs(node):
        names.update((info.name for info in graph.output), *map(names_read_by, graph.node))
    return names
