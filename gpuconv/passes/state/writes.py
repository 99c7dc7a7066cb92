"""Finds how a run changes each state, and how little of it has to be written."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from gpuconv.ir import index as ix
from gpuconv.ir.control import Assign, Block, If, needs, statements
from gpuconv.ir.expr import Load
from gpuconv.ir.graph import Graph, ancestors
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Map, Node, Variable
from gpuconv.ir.shape import axes
from gpuconv.passes.state.scatters import Scattered


@dataclass(frozen=True)
class Write:
    """`new` is what the state `name` is left with. On a `side` of the last branch, it is that side's `result`."""

    name: str
    new: Node
    in_place: bool = False  # it may be written as soon as it is known, and then read from the state
    grows: int | None = None
    start: tuple[Index, ...] | None = None  # if only the part from here on changes
    side: int | None = None
    result: Node | None = None


def find_writes(graph: Graph, pairs: Mapping[str, str]) -> list[Write]:
    """Takes each state's input with its output."""
    inputs = {node.name: node for node in graph.inputs}
    writes: dict[tuple[str, int | None], Write] = {}
    taken: set[Node] = set()

    @cache
    def needed_by(block: Block) -> set[Node]:
        return set(ancestors(node for statement in statements(block) for node in needs(statement)))

    for name, source in pairs.items():
        old, new = inputs.get(name), graph.outputs.get(source)
        if not new or new is old:
            continue
        sides = _sides(graph, old, new) if old and new not in taken else []
        for side, value, before in sides or [(None, new, graph.control)]:
            grows, start = _change(old, value, graph) if old else (None, None)
            known = isinstance(value, Scattered) or start is not None
            in_place = known and value not in taken and value not in needed_by(before)
            writes[name, side] = Write(
                name, value, in_place, grows, start, side, ancestors([new])[0] if sides else None
            )
            taken |= {value, new} if in_place or sides else set()
    return list(writes.values())


def _sides(graph: Graph, old: Node, new: Node) -> list[tuple[int | None, Node, Block]]:
    """Where `new` is only handed out of the last branch, as in a merged decoder: each side's value, and what runs
    before that side ends."""
    branch = graph.control[-1] if graph.control else None
    result = new.body.node if isinstance(new, Map) and isinstance(new.body, Load) else new
    if not isinstance(branch, If) or not isinstance(result, Variable) or [*graph.outputs.values()].count(new) > 1:
        return []
    if new is not result and graph.uses[new] > 1:
        return []
    if new is not result and new.operands[0].body is not result.at(axes(new.shape)):
        return []
    if any(result in node.inputs for node in graph.nodes if node is not new) or old in ancestors(
        graph.outputs.values()
    ):
        return []
    return [
        (side, store.value, (*graph.control[:-1], *block[:-1]))
        for side, block in enumerate((branch.then, branch.otherwise))
        if block and isinstance(block[-1], Assign)
        for store in block[-1].stores
        if store.variable is result
    ]


def _change(old: Node, new: Node, graph: Graph) -> tuple[int | None, tuple[Index, ...] | None]:
    """The axis along which `new` is `old` made longer, and from where it must be written over `old`, if it can be."""
    longer = [axis for axis, (a, b) in enumerate(zip(old.shape, new.shape)) if a != b]
    if isinstance(new, Scattered):
        return next(iter(longer), None), None
    if not isinstance(new, Map):
        return None, None
    extends = len(longer) == 1 and ix.at_most(old.shape[longer[0]], new.shape[longer[0]])
    if extends and new.operands[0].at(axes(old.shape)) is old.read().body:
        return longer[0], tuple(size if axis in longer else 0 for axis, size in enumerate(old.shape))
    # Each element may need no other of `old` than its own, as in a cache of a fixed size.
    loads = [load for load in new.body.loads if load.node is old]
    edits = graph.uses[old] == 1 and not longer and loads == [old.read().body]
    return None, (0,) * len(old.shape) if edits else None
