"""`--state`: keeps an output on the device, as an input of the next run, of the same entry or of another."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

from gpuconv.ir import index as ix
from gpuconv.ir.control import Assign, Block, If, Store, changes
from gpuconv.ir.graph import Graph, Uses
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Input, Map, Node, Operand, Variable
from gpuconv.passes import simplify
from gpuconv.passes.state.rooms import Room
from gpuconv.passes.state.scatters import Scattered, expose_scatters, store_rows
from gpuconv.passes.state.writes import Write, find_writes


def simplify_around_state(graph: Graph, pairs: Mapping[str, str], fired: Counter[str]) -> Graph:
    """As `simplify`. A scatter into state stays one node, provided that it can then be done in place."""
    if (exposed := expose_scatters(graph, pairs)) is not graph:
        simple = simplify(exposed, count := Counter[str]())
        in_place = {write.new for write in find_writes(simple, pairs) if write.in_place}
        if in_place.issuperset(node for node in simple.nodes if isinstance(node, Scattered)):
            fired.update(count)
            return simple
    return simplify(graph, fired)


def keep_state(graph: Graph, rooms: Mapping[str, Room]) -> Graph:
    """The inputs become variables, and the outputs are stored in them.

    Where the output is the input with rows added or replaced, as a decoder's cache is, only those rows are written.
    One that changes the input element by element is written over it.

    before:  past ─ concat(new) ─ present ─ attention
    after:   cache[length:] := new;  cache ─ attention
    """
    inputs = {node.name: node for node in graph.inputs}
    rooms = {name: room for name, room in rooms.items() if name in inputs or room.output in graph.outputs}
    variables = {name: _variable(name, room) for name, room in rooms.items()}
    writes = find_writes(graph, {name: room.output for name, room in rooms.items()})
    in_place = {write.new: write for write in writes if write.in_place}
    early: dict[Write, Store] = {}
    current: dict[Node, Node] = {}
    turns = iter(graph.nodes)

    def held(name: str, node: Node) -> Map:
        return Map.of(Operand.trace(node.shape, lambda *i: variables[name].at([i[a] for a in rooms[name].order])))

    def store(name: str, value: Operand, sources: tuple[str, ...], start: Sequence[Index] | None = None) -> Store:
        order = rooms[name].order
        place = None if start is None else tuple(start[axis] for axis in order)
        return Store(variables[name], Map.of(value.transpose(order), sources), place)

    def in_variables(node: Node, uses: Uses) -> Node:
        original, new = next(turns), node
        if type(node) is Input and node.name in rooms:
            new = held(node.name, node)
        elif write := in_place.get(original):
            new, start = held(write.name, node), write.start or ()
            if isinstance(node, Scattered):
                early[write] = store_rows(variables[write.name], rooms[write.name].order, node)
            else:
                shape = [size - at for size, at in zip(node.shape, start)]
                rows = Operand.trace(shape, lambda *i: node.operands[0].at([a + b for a, b in zip(i, start)]))
                early[write] = store(write.name, rows, node.sources, start)
        current[original] = new
        return new

    result, depths = graph.rewrite(in_variables), _depths(graph, set(in_place))

    def stores(side: int | None) -> tuple[Block, tuple[Store, ...]]:
        """Those that come as soon as they can, and those that wait for the end."""
        own = sorted((write for write in early if write.side == side), key=lambda write: depths[write.new])
        groups = groupby(own, lambda write: depths[write.new])
        late = [w for w in writes if w.side == side and not w.in_place and w.new is not inputs.get(w.name)]
        values = [(write.name, current[write.new]) for write in late]
        return (
            tuple(Assign(tuple(map(early.__getitem__, group))) for _, group in groups),
            tuple(store(name, value.read(), value.sources[-1:]) for name, value in values),
        )

    control = result.control
    if results := {write.result for write in writes if write.result}:
        branch = control[-1]
        assert isinstance(branch, If)
        sides = [_ending(block, results, *stores(n)) for n, block in enumerate((branch.then, branch.otherwise))]
        control = (*control[:-1], If(branch.condition, *sides))
    first, last = stores(None)
    kept = {room.output for room in rooms.values()}
    return dataclasses.replace(
        result,
        inputs=tuple({**inputs, **variables}.values()),
        outputs={name: node for name, node in result.outputs.items() if name not in kept},
        control=(*control, *first),
        updates=last,
        filled=_filled(graph, rooms, writes),
    )


def _variable(name: str, room: Room) -> Variable:
    dims = tuple(room.shape[axis] for axis in room.order)
    return Variable(name=name, dims=dims, element=room.like.dtype, declared=room.like.declared, shared=room.shared)


def _depths(graph: Graph, written: set[Node]) -> dict[Node, int]:
    """How many of those must be written, one after the other, before each node can be computed."""
    depths: dict[Node, int] = {}
    for node in graph.nodes:
        depths[node] = max((depths[source] + (source in written) for source in node.inputs), default=0)
    return depths


def _ending(block: Block, results: set[Node], first: Block, last: tuple[Store, ...]) -> Block:
    """One side of a branch, which stores the state itself in place of those results."""
    if not block or not isinstance(end := block[-1], Assign):
        return block
    others = tuple(store for store in end.stores if store.variable not in results)
    return (*block[:-1], *first, Assign((*others, *last), end.sizes))


def _filled(graph: Graph, rooms: Mapping[str, Room], writes: Sequence[Write]) -> dict[str, Index]:
    inner, filled = set(changes(graph.control)), {}
    for name, room in rooms.items():
        if room.grows is not None:
            nodes = [*(node for node in graph.inputs if node.name == name), *(w.new for w in writes if w.name == name)]
            rows: Index = 0
            for node in nodes:
                rows = ix.maximum(rows, node.shape[room.grows])
            if inner.isdisjoint(ix.symbols(rows)):
                filled[name] = rows
    return filled
