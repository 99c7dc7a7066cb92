"""`--state`: keeps an output on the device, as an input of the next run."""

import dataclasses
import re
from collections.abc import Mapping

from gpuconv.errors import UsageError, choices
from gpuconv.ir import index as ix
from gpuconv.ir.control import Assign, Store
from gpuconv.ir.graph import Graph, Uses
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Map, Node, Operand, Variable
from gpuconv.ir.shape import axes, describe


def match_state(graph: Graph, wanted: Mapping[str, str]) -> dict[str, str]:
    """Each input with its output. A `*` stands for the same text in both, as in `past.*=present.*`."""
    inputs = {node.name: node for node in graph.inputs}
    pairs: dict[str, str] = {}
    for pattern, source in wanted.items():
        wild = re.compile("(.*)".join(map(re.escape, pattern.split("*", 1))))
        found = {pattern: source} if pattern in inputs else {}
        found = found or {m[0]: source.replace("*", m[1]) for m in map(wild.fullmatch, inputs) if m}
        if not found:
            raise UsageError(f"--state names {pattern!r}, which is not an input; {choices(pattern, inputs)}")
        pairs |= found
    for name, source in pairs.items():
        if source not in graph.outputs:
            raise UsageError(f"--state names {source!r}, which is not an output; {choices(source, graph.outputs)}")
        old, new = inputs[name], graph.outputs[source]
        apart = (ix.low(a) > ix.high(b) or ix.low(b) > ix.high(a) for a, b in zip(old.shape, new.shape))
        if old.dtype != new.dtype or len(old.shape) != len(new.shape) or any(apart):
            raise UsageError(
                f"{source!r} is {new.dtype}{describe(new.shape)}, so it cannot feed {name!r}, which is "
                f"{old.dtype}{describe(old.shape)}; an axis that grows needs a range from --dim"
            )
    return pairs


def keep_state(graph: Graph, pairs: Mapping[str, str]) -> Graph:
    """The inputs become variables, and the outputs are stored in them.

    Where the output is the input with rows added, as a decoder's cache is, only those rows are written.
    One that changes the input element by element is written over it.

    before:  past ─ concat(new) ─ present ─ attention
    after:   cache[length:] := new;  cache ─ attention
    """
    inputs = {node.name: node for node in graph.inputs}
    variables: dict[Node, Variable] = {}
    growth: dict[Node, tuple[Node, tuple[Index, ...]]] = {}
    for name, source in pairs.items():
        old, new = inputs[name], graph.outputs[source]
        room = tuple(max(ix.high(a), ix.high(b)) for a, b in zip(old.shape, new.shape))
        variables[old] = Variable(name=name, dims=room, element=old.dtype)
        if not graph.control and new not in growth and (start := _added_at(old, new)):
            growth[new] = variables[old], start
        elif not graph.control and new not in growth and graph.uses[old] == 1 and _edits(old, new):
            growth[new] = variables[old], (0,) * len(room)
    appends: list[Assign] = []
    turns = iter(graph.nodes)

    def in_variables(node: Node, uses: Uses) -> Node | None:
        original = next(turns)
        if node in variables:
            return Map.of(Operand.trace(node.shape, lambda *i: variables[node].at(i)))
        if original not in growth:
            return None
        variable, start = growth[original]
        shape = [size - at for size, at in zip(node.shape, start)]
        rows = Operand.trace(shape, lambda *i: node.operands[0].at([a + b for a, b in zip(i, start)]))
        appends.append(Assign((Store(variable, Map.of(rows, node.sources), start),)))
        return Map.of(Operand.trace(node.shape, lambda *i: variable.at(i)))

    grown = {variable for variable, _ in growth.values()}
    result = graph.rewrite(in_variables)
    stores = (Store(variables[inputs[name]], result.outputs[source]) for name, source in pairs.items())
    return dataclasses.replace(
        result,
        inputs=tuple(variables.get(node, node) for node in graph.inputs),
        outputs={name: node for name, node in result.outputs.items() if name not in pairs.values()},
        control=(*result.control, *appends),
        updates=tuple(store for store in stores if store.variable not in grown),
    )


def _edits(old: Node, new: Node) -> bool:
    """Whether each element of `new` needs no other of `old` than its own, as in a cache of a fixed size."""
    loads = [load for load in new.body.loads if load.node is old] if isinstance(new, Map) else []
    return old.shape == new.shape and loads == [old.read().body]


def _added_at(old: Node, new: Node) -> tuple[Index, ...] | None:
    """Where the new rows begin, if `new` is `old` made longer along one axis."""
    longer = [axis for axis, (a, b) in enumerate(zip(old.shape, new.shape)) if a != b]
    if not isinstance(new, Map) or len(longer) != 1 or not ix.at_most(old.shape[longer[0]], new.shape[longer[0]]):
        return None
    if new.operands[0].at(axes(old.shape)) is not old.read().body:
        return None
    return tuple(size if axis in longer else 0 for axis, size in enumerate(old.shape))
