"""Places kernels among a graph's statements. Each runs where it is first needed, and again only if it is stale."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpuconv.ir import index as ix
from gpuconv.ir.control import (
    Assign,
    Block,
    Compute,
    Guard,
    If,
    Loop,
    Read,
    Statement,
    Store,
    changes,
    needs,
    statements,
)
from gpuconv.ir.expr import lookup
from gpuconv.ir.graph import Graph, merge_sources
from gpuconv.ir.index import Symbol
from gpuconv.ir.lanes import offset_of
from gpuconv.ir.nodes import Map, Node
from gpuconv.ir.shape import flatten, unflatten
from gpuconv.options import Destination
from gpuconv.schedule.kernel import Kernel, bindings_needed

_SMALL = ("map", "rows", "layer_norm")


@dataclass(frozen=True)
class Run(Compute):
    """A range of the steps."""

    start: int
    stop: int


def pin_invariants(graph: Graph) -> Graph:
    """Keep fusion from moving work into a loop: what changes less often than its reader is stored."""
    changing = {item for s in statements(graph.control) if isinstance(s, Loop) for item in changes(s.body)}
    if not changing:
        return graph
    follows: dict[Node, set[Node | Symbol]] = {}
    for node in graph.nodes:
        follows[node] = (changing & {node, *node.symbols}).union(*(follows[source] for source in node.inputs))
    steady = (s for node in graph.nodes for s in node.inputs if s.operands and follows[s] < follows[node])
    return dataclasses.replace(graph, pinned=tuple(dict.fromkeys(steady)))


class Flow:
    """`steps` lists the kernels as the program mentions them, and `loops` the ranges of steps that repeat."""

    def __init__(self, graph: Graph, kernels: Sequence[Kernel], destination: Destination) -> None:
        self._graph, self._destination = graph, destination
        self._turns = {kernel: number for number, kernel in enumerate(kernels)}
        self._writers: dict[Node, list[Kernel]] = {}
        changing = set(changes(graph.program))
        # The variables and symbols that each tensor's value depends on.
        self._follows: dict[Node, frozenset[Node | Symbol]] = {}
        for kernel in kernels:
            node = kernel.output
            self._writers.setdefault(node, []).append(kernel)
            own = changing & {*kernel.inputs, *kernel.anchor.symbols, *kernel.epilogue.symbols, *node.symbols}
            self._follows[node] = frozenset(own).union(*(self._follows.get(n, ()) for n in (*kernel.inputs, node)))
        self.steps: list[Kernel] = []
        self.loops: list[tuple[int, int]] = []
        self.program = self._block(graph.program, set(), set())

    def _missing(self, nodes: Iterable[Node], ready: set[Node]) -> set[Node]:
        found: set[Node] = set()
        pending = list(nodes)
        while pending:
            if (node := pending.pop()) in self._writers and node not in ready and node not in found:
                found.add(node)
                pending += (source for kernel in self._writers[node] for source in kernel.inputs)
        return found

    def _wanted(self, block: Block, ready: set[Node], *, surely: bool) -> set[Node]:
        """What a block has to compute on every path through it, or on any."""
        found = self._missing((node for statement in block for node in needs(statement)), ready)
        for statement in block:
            if isinstance(statement, If):
                then, otherwise = (self._wanted(b, ready, surely=surely) for b in (statement.then, statement.otherwise))
                found |= then & otherwise if surely else then | otherwise
            elif isinstance(statement, Loop) and not surely:
                found |= self._wanted(statement.body, ready, surely=False)
        return found

    def _unchanged_by(self, block: Block, nodes: set[Node]) -> set[Node]:
        changed = set(changes(block))
        return {node for node in nodes if changed.isdisjoint(self._follows[node])} if changed else nodes

    def _invariants(self, body: Block, ready: set[Node]) -> set[Node]:
        return self._unchanged_by(body, self._wanted(body, ready, surely=True))

    def _compute(self, nodes: Iterable[Node], ready: set[Node]) -> Block:
        missing = self._missing(nodes, ready)
        ready |= missing
        return self._run(sorted((k for node in missing for k in self._writers[node]), key=self._turns.__getitem__))

    def _run(self, kernels: Sequence[Kernel]) -> Block:
        self.steps += kernels
        return (Run((), len(self.steps) - len(kernels), len(self.steps)),) if kernels else ()

    def _block(self, block: Block, ready: set[Node], later: set[Node]) -> Block:
        """`later` is what will be needed after the block, whatever it does."""
        result: Block = ()
        for number, statement in enumerate(block):
            if isinstance(statement, If | Loop):
                rest = block[number:]
                sure = self._unchanged_by(rest, later | self._wanted(rest, ready, surely=True))
                result += self._compute(sure & self._wanted((statement,), ready, surely=False), ready)
                result += self._nested(statement, set(ready), sure)
                if isinstance(statement, Loop) and number and _makes_a_trip(statement, block[number - 1]):
                    ready |= self._invariants(statement.body, self._unchanged_by(statement.body, ready))
            elif isinstance(statement, Assign):
                result += self._assign(statement, ready)
            else:
                result += self._compute(needs(statement), ready)
                result += (statement,) if isinstance(statement, Guard | Read) else ()
            ready = self._unchanged_by((statement,), ready)
        return result

    def _nested(self, statement: If | Loop, ready: set[Node], later: set[Node]) -> Block:
        if isinstance(statement, If):
            sides = (self._block(side, set(ready), later) for side in (statement.then, statement.otherwise))
            return (If(statement.condition, *sides),)
        # What is the same on every trip is computed once, and only if there is a trip.
        body, ready = statement.body, self._unchanged_by(statement.body, ready)
        changed = set(changes(body))
        guards = tuple(s for s in body if isinstance(s, Guard) and changed.isdisjoint(ix.symbols(s.zero)))
        before = guards + self._compute(self._invariants(body, ready), ready)
        start = len(self.steps)
        loop = Loop(statement.condition, self._block(tuple(s for s in body if s not in guards), ready, set()))
        self.loops.append((start, len(self.steps)))
        return (If(statement.condition, (*before, loop)),) if before else (loop,)

    def _assign(self, statement: Assign, ready: set[Node]) -> Block:
        """No variable is written until every value is known. Where that allows it, a value is written only once."""
        written = {store.variable for store in statement.stores}
        counts = Counter(store.value for store in statement.stores)
        first: list[Node] = []
        writes = []
        for store in statement.stores:
            value, makers = store.value, self._writers.get(store.value, [])
            first += store.needs[1:]
            direct = len(makers) == 1 and self._graph.uses[value] == counts[value] == 1
            if direct:  # a variable in float16 takes the status word too
                bodies = [makers[0].epilogue, *(operand.body for operand in makers[0].anchor.operands)]
                needed = bindings_needed(*bodies, output=store.variable) + bool(store.rows)
                direct = needed <= self._destination.max_bindings
            if direct and self._destination.texels:  # a fragment finds its place from the node that it computes
                direct = isinstance(makers[0].anchor, Map)
            if direct and not self._destination.texels and _is_in_place(makers[0], store, written):
                first += makers[0].inputs
                writes.append(dataclasses.replace(makers[0], output=store.variable, overwrites=store.variable))
            elif direct and written.isdisjoint(makers[0].inputs):
                first += makers[0].inputs
                writes.append(_into_variable(makers[0], store))
            elif 0 not in value.shape:
                first.append(value)
                writes.append(_into_variable(Kernel.of(Map.of(value.read()), value.sources[-1:]), store))
        return (
            self._compute(first, ready)
            + self._run(_paired(writes, self._graph, self._destination))
            + ((Assign((), statement.sizes),) if statement.sizes else ())
        )


def _makes_a_trip(loop: Loop, before: Statement) -> bool:
    """Whether the statement before it is sure to start it, so that what it computes first serves the rest too."""
    sizes = before.sizes if isinstance(before, Assign) else ()
    known = {symbol: value for symbol, value in sizes if isinstance(value, int)}
    return ix.low(ix.substitute(loop.condition, known)) > 0


def _paired(writes: list[Kernel], graph: Graph, destination: Destination) -> list[Kernel]:
    """Two that add rows to state, as to a layer's keys and values, share a dispatch. The second must be a Map."""
    result: list[Kernel] = []
    for kernel in writes:
        pair = sorted([*result[-1:], kernel], key=lambda each: isinstance(each.anchor, Map))
        small = all(k.partial and k.output in graph.inputs and not k.twin and k.anchor.kind in _SMALL for k in pair)
        if destination.traits.workgroups and len(pair) == 2 and small and isinstance(pair[1].anchor, Map):
            both = dataclasses.replace(pair[0], twin=pair[1], sources=merge_sources(*(k.sources for k in pair)))
            if len(both.inputs) + 3 <= destination.max_bindings and pair[0].output is not pair[1].output:
                result[-1] = both
                continue
        result.append(kernel)
    return result


def _is_in_place(kernel: Kernel, store: Store, written: set[Node]) -> bool:
    """Whether the kernel reads each element of its variable just before it writes that same place."""
    variable, anchor = store.variable, kernel.anchor
    if not isinstance(anchor, Map) or written.intersection(kernel.inputs) != {variable} or store.adds_rows:
        return False
    loads = (load for load in anchor.body.loads if load.node is variable)
    return store.value.shape == variable.shape and all(offset_of(load) == kernel.offset for load in loads)


def _into_variable(kernel: Kernel, store: Store) -> Kernel:
    variable, shape = store.variable, store.value.shape
    if store.rows:
        row, column = unflatten(kernel.offset, shape)
        offset = lookup(store.rows.at([row]), ix.product(variable.shape) // shape[1]) * shape[1] + column
        return dataclasses.replace(kernel, output=variable, offset=offset, partial=True)
    if shape == variable.shape and not any(store.start or ()):
        return dataclasses.replace(kernel, output=variable)
    position = [i + at for i, at in zip(unflatten(kernel.offset, shape), store.start or [0] * len(shape))]
    return dataclasses.replace(kernel, output=variable, offset=flatten(position, variable.shape), partial=True)
