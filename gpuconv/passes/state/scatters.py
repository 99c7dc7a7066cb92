"""State that a run changes at rows which the data picks, as ScatterND does to a cache of a fixed size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuconv.ir import index as ix
from gpuconv.ir.control import Store
from gpuconv.ir.dtypes import INT32
from gpuconv.ir.expr import Expr, Load, choose, index_value, lookup, replace_loads
from gpuconv.ir.graph import Graph, Uses, ancestors
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Map, Node, Operand, Reduce
from gpuconv.ir.ops import equal, where
from gpuconv.ir.shape import Shape, axes, axis_vars, flatten

_MOST_COMPARISONS = 1 << 28  # of places with updates, which a target that cannot scatter has to make


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scattered(Node):
    """The state that its first operand reads, with the last one's rows written over it. The others are the position
    of each row along the state's first axes. It lasts only until `keep_state` makes a store of it."""

    dims: Shape

    @property
    def shape(self) -> Shape:
        return self.dims


def expose_scatters(graph: Graph, pairs: Mapping[str, str]) -> Graph:
    """For a graph as it was imported, in which each Map is still the one that its patch describes."""
    inputs = {node.name: node for node in graph.inputs}
    found: dict[Node, tuple[Node, Operand]] = {}
    for name, source in pairs.items() if graph.patches else ():
        old, new = inputs.get(name), graph.outputs.get(source)
        stored = (store.value for store in graph.stores if new and store.variable in new.inputs)
        for view in [value.read() for value in (new, *stored) if value and old]:
            while isinstance(load := view.body, Load) and load.node not in graph.patches and _is_view(load.node):
                view = Operand(view.shape, load.node.operands[0].at(load.indices))
            if old and isinstance(load, Load) and load.node in graph.patches:
                found[load.node] = old, view
    # Nothing else may read the state, since it could then see what has been written.
    patches = [graph.patches[node] for node in found]
    reads = [load.node for p in patches for x in (p.updates.body, *map(index_value, p.position)) for load in x.loads]
    others = set(ancestors([*graph.roots, *reads], found))
    found = {node: pair for node, pair in found.items() if pair[0] not in others}
    turns = iter(graph.nodes)
    current: dict[Node, Node] = {}

    def scatter_in_place(node: Node, uses: Uses) -> Node | None:
        original = next(turns)
        current[original] = node
        if original in found:
            current[original] = _scattered(graph, original, *found[original], current) or node
        return current[original]

    return graph.rewrite(scatter_in_place) if found else graph


def _is_view(node: Node) -> bool:
    """Whether it has each element of its input, and nothing else."""
    if not isinstance(node, Map) or not isinstance(node.body, Load) or node.body.lookups:
        return False
    return ix.product(node.shape) == ix.product(node.body.node.shape)


def _scattered(graph: Graph, node: Node, old: Node, new: Operand, current: Mapping[Node, Node]) -> Node | None:
    """`new` is the next state, as a view of the node."""
    patch, base = graph.patches[node], graph.patches[node].base.read()
    while isinstance(base.body, Load) and _is_view(base.body.node):
        base = Operand(base.shape, base.body.node.operands[0].at(base.body.indices))
    load = base.body
    if not isinstance(load, Load) or load.node is not old or sum(a != b for a, b in zip(old.shape, new.shape)) > 1:
        return None

    def in_state(position: Sequence[Index]) -> tuple[Index, ...]:
        return tuple(ix.substitute(i, dict(zip(axis_vars(base.shape), position))) for i in load.indices)

    if patch.base is old:
        same, position = new.body is node.read().body, patch.position
    else:
        same = old.shape == new.shape and in_state(new.body.indices) == axes(new.shape)
        position = in_state(patch.position)
    if not same:
        return None

    shape, rank = patch.updates.shape, len(position)
    lead = len(shape)
    while lead and rank and position[rank - 1] == axes(shape)[lead - 1] and shape[lead - 1] == old.shape[rank - 1]:
        if rank == 1 or any(axis_vars(shape)[lead - 1] in ix.variables(index) for index in position[: rank - 1]):
            break
        lead, rank = lead - 1, rank - 1
    count, width = ix.product(shape[:lead]), ix.product(shape[lead:])
    if ix.symbols(width) or ix.low(count) * ix.high(ix.product(new.shape[:rank])) > _MOST_COMPARISONS:
        return None

    def moved(x: Operand) -> Operand:
        return Operand(x.shape, replace_loads(x.body, lambda load: current[load.node].at(load.indices)))

    places = [moved(Operand(shape[:lead], index_value(index, INT32))).reshape((count,)) for index in position[:rank]]
    rows = moved(patch.updates).reshape((count, width))
    result = Scattered(operands=(old.read(), *places, rows), dims=new.shape, sources=node.sources)
    inverse = axes(node.shape) if patch.base is old else in_state(axes(node.shape))
    return Map.of(Operand(node.shape, result.at(inverse)))


def store_rows(variable: Node, order: Sequence[int], node: Node) -> Store:
    """For a `Scattered`, in a variable that has the state's axes in that order."""
    _, *places, rows = node.operands
    lead = [axis for axis in order if axis < len(places)]
    assert list(order[: len(lead)]) == lead

    def row(n: Index) -> Expr:
        position = [lookup(places[axis].at([n]), size) for axis, size in zip(lead, variable.shape)]
        return index_value(flatten(position, variable.shape[: len(lead)]), INT32)

    return Store(variable, Map.of(rows, node.sources), rows=Map.of(Operand.trace(rows.shape[:1], row), node.sources))


def without_rows(store: Store) -> Store:
    """The same change as a new value for the whole variable, each of whose rows looks for its update."""
    variable, value, rows = store.variable, store.value, store.rows
    assert rows
    (count, width), places = value.shape, ix.product(variable.shape) // value.shape[1]
    matches = Operand.trace((places, count), lambda r, n: where(equal(rows.at([n]), r), index_value(n, INT32), -1))
    last = Reduce(operands=(matches,), op="max", count=1, sources=value.sources)

    def element(*i: Index) -> Expr:
        row, column = ix.divide(flatten(i, variable.shape), width)
        return choose(last.at([row]) >= 0, value.at([lookup(last.at([row]), count), column]), variable.at(i))

    return Store(variable, Map.of(Operand.trace(variable.shape, element), value.sources[-1:]))
