"""`--state`: keeps an output on the device, as an input of the next run, of the same entry or of another."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuconv.errors import UsageError, choices
from gpuconv.ir import index as ix
from gpuconv.ir.control import Assign, Store, changes
from gpuconv.ir.graph import Graph, Uses
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Input, Map, Node, Operand, Variable
from gpuconv.ir.shape import axes, describe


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
    for name, source in pairs.items():
        olds = [next((node for node in graph.inputs if node.name == name), None) for graph in graphs]
        news = [graph.outputs.get(source) for graph in graphs]
        shapes = [node.shape for node in (*olds, *news) if node]
        grows = next((axis for a, b in zip(olds, news) if a and b and (axis := _growing_axis(a, b)) is not None), None)
        shared = sum(bool(a or b) for a, b in zip(olds, news)) > 1
        largest = tuple(max(map(ix.high, sizes)) for sizes in zip(*shapes))
        rooms[name] = Room(source, largest, grows, next(filter(None, olds)), shared)
    return rooms


def keep_state(graph: Graph, rooms: Mapping[str, Room]) -> Graph:
    """The inputs become variables, and the outputs are stored in them.

    Where the output is the input with rows added, as a decoder's cache is, only those rows are written.
    One that changes the input element by element is written over it.

    before:  past ─ concat(new) ─ present ─ attention
    after:   cache[length:] := new;  cache ─ attention
    """
    inputs = {node.name: node for node in graph.inputs}
    rooms = {name: room for name, room in rooms.items() if name in inputs or room.output in graph.outputs}
    variables = {name: _variable(name, room) for name, room in rooms.items()}
    in_place: dict[Node, tuple[str, tuple[Index, ...]]] = {}
    settled, filled = set(), {}
    for name, room in rooms.items():
        old, new = inputs.get(name), graph.outputs.get(room.output)
        if room.grows is not None:
            rows = [node.shape[room.grows] for node in (old, new) if node]
            if set(changes(graph.control)).isdisjoint(ix.symbols(sum(rows))):
                filled[name] = ix.maximum(rows[0], rows[-1])
        if not new or new is old:
            settled.add(name)
        elif old and not graph.control and new not in in_place and (start := _start(old, new, graph.uses)) is not None:
            in_place[new] = name, start
            settled.add(name)
    writes: list[Assign] = []
    turns = iter(graph.nodes)

    def held(name: str, node: Node) -> Map:
        return Map.of(Operand.trace(node.shape, lambda *i: variables[name].at([i[a] for a in rooms[name].order])))

    def store(name: str, value: Operand, sources: tuple[str, ...], start: Sequence[Index] | None = None) -> Store:
        order = rooms[name].order
        place = None if start is None else tuple(start[axis] for axis in order)
        return Store(variables[name], Map.of(value.transpose(order), sources), place)

    def in_variables(node: Node, uses: Uses) -> Node | None:
        original = next(turns)
        if type(node) is Input and node.name in rooms:
            return held(node.name, node)
        if original not in in_place:
            return None
        name, start = in_place[original]
        shape = [size - at for size, at in zip(node.shape, start)]
        rows = Operand.trace(shape, lambda *i: node.operands[0].at([a + b for a, b in zip(i, start)]))
        writes.append(Assign((store(name, rows, node.sources, start),)))
        return held(name, node)

    result = graph.rewrite(in_variables)
    updates = {name: result.outputs[room.output] for name, room in rooms.items() if name not in settled}
    kept = {room.output for room in rooms.values()}
    return dataclasses.replace(
        result,
        inputs=tuple({**inputs, **variables}.values()),
        outputs={name: node for name, node in result.outputs.items() if name not in kept},
        control=(*result.control, *writes),
        updates=tuple(store(name, value.read(), value.sources[-1:]) for name, value in updates.items()),
        filled=filled,
    )


def _variable(name: str, room: Room) -> Variable:
    dims = tuple(room.shape[axis] for axis in room.order)
    return Variable(name=name, dims=dims, element=room.like.dtype, declared=room.like.declared, shared=room.shared)


def _start(old: Node, new: Node, uses: Uses) -> tuple[Index, ...] | None:
    """From where `new` must be written, if it can be written over `old`."""
    if (grows := _growing_axis(old, new)) is not None:
        return tuple(size if axis == grows else 0 for axis, size in enumerate(old.shape))
    # Each element may need no other of `old` than its own, as in a cache of a fixed size.
    loads = [load for load in new.body.loads if load.node is old] if isinstance(new, Map) else []
    edits = uses[old] == 1 and old.shape == new.shape and loads == [old.read().body]
    return (0,) * len(old.shape) if edits else None


def _growing_axis(old: Node, new: Node) -> int | None:
    """If `new` is `old` made longer along one axis."""
    longer = [axis for axis, (a, b) in enumerate(zip(old.shape, new.shape)) if a != b]
    if not isinstance(new, Map) or len(longer) != 1 or not ix.at_most(old.shape[longer[0]], new.shape[longer[0]]):
        return None
    return longer[0] if new.operands[0].at(axes(old.shape)) is old.read().body else None
