"""Which inputs are state, and how much room each needs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuconv.errors import UsageError, choices
from gpuconv.ir import index as ix
from gpuconv.ir.graph import Graph
from gpuconv.ir.nodes import Input
from gpuconv.ir.shape import describe
from gpuconv.passes.state.writes import find_writes


@dataclass(frozen=True)
class Room:
    """Where a state is kept: at its largest `shape`, with the axis that `grows` outermost."""

    output: str
    shape: tuple[int, ...]
    grows: int | None
    like: Input
    shared: bool  # between entries

    @property
    def order(self) -> list[int]:
        return sorted(range(len(self.shape)), key=lambda axis: axis != self.grows)


def match_state(graphs: Sequence[Graph], wanted: Mapping[str, str]) -> dict[str, str]:
    """Each input with its output. A `*` stands for the same text in both, as in `past.*=present.*`."""
    inputs = [node for graph in graphs for node in graph.inputs]
    outputs = [pair for graph in graphs for pair in graph.outputs.items()]
    names = dict.fromkeys(node.name for node in inputs)
    pairs: dict[str, str] = {}
    for pattern, source in wanted.items():
        wild = re.compile("(.*)".join(map(re.escape, pattern.split("*", 1))))
        found = {pattern: source} if pattern in names else {}
        found = found or {m[0]: source.replace("*", m[1]) for m in map(wild.fullmatch, names) if m}
        if not found:
            raise UsageError(f"--state names {pattern!r}, which is not an input; {choices(pattern, names)}")
        pairs |= found
    for old in (node for node in inputs if node.name in pairs):
        source = pairs[old.name]
        if not (values := [node for name, node in outputs if name == source]):
            raise UsageError(f"--state names {source!r}, which is not an output; {choices(source, dict(outputs))}")
        for new in values:
            apart = (ix.low(a) > ix.high(b) or ix.low(b) > ix.high(a) for a, b in zip(old.shape, new.shape))
            if old.dtype != new.dtype or len(old.shape) != len(new.shape) or any(apart):
                raise UsageError(
                    f"{source!r} is {new.dtype}{describe(new.shape)}, so it cannot feed {old.name!r}, which is "
                    f"{old.dtype}{describe(old.shape)}; an axis that grows needs a range from --dim"
                )
    return pairs


def plan_rooms(graphs: Sequence[Graph], pairs: Mapping[str, str]) -> dict[str, Room]:
    rooms = {}
    writes = [write for graph in graphs for write in find_writes(graph, pairs)]
    for name, source in pairs.items():
        olds = [next((node for node in graph.inputs if node.name == name), None) for graph in graphs]
        news = [graph.outputs.get(source) for graph in graphs]
        shapes = [node.shape for node in (*olds, *news) if node]
        grows = next((write.grows for write in writes if write.name == name and write.grows is not None), None)
        shared = sum(bool(a or b) for a, b in zip(olds, news)) > 1
        largest = tuple(max(map(ix.high, sizes)) for sizes in zip(*shapes))
        rooms[name] = Room(source, largest, grows, next(filter(None, olds)), shared)
    return rooms
