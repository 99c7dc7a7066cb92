"""A whole model: its interface, and the nodes that its outputs depend on."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from gpuconv.ir.control import Assign, Block, Compute, Guard, Store, changes, needs, statements, with_reads, with_stores
from gpuconv.ir.expr import Expr, Load, replace_loads
from gpuconv.ir.index import Index, Symbol
from gpuconv.ir.nodes import Input, Node, Operand

Uses: TypeAlias = Counter[Node]  # how many nodes and outputs read each node
Rule: TypeAlias = Callable[[Node, Uses], Node | None]


@dataclass(frozen=True)
class Patch:
    """Says of a Map that it is `base`, but for each of `updates` at a `position`, which is in the updates' axes."""

    base: Node
    updates: Operand
    position: tuple[Index, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Input, ...]
    outputs: Mapping[str, Node]
    symbols: tuple[Symbol, ...] = ()
    guards: tuple[Guard, ...] = ()  # checked before each run
    messages: tuple[str, ...] = ()  # if any, the last output is a status word, in which 2³² − 1 − n means message n
    control: Block = ()  # what happens before the outputs are computed
    updates: tuple[Store, ...] = ()  # and after: the state for the next run
    pinned: tuple[Node, ...] = ()  # stored, so that no reader in a loop computes them again on each trip
    state: Mapping[str, str] = dataclasses.field(default_factory=dict)  # the model's own: inputs, with their outputs
    notices: tuple[str, ...] = ()  # what the user should know about the conversion
    filled: Mapping[str, Index] = field(default_factory=dict)  # of each state that grows: the rows that a run needs
    derived: Mapping[str, Index] = field(default_factory=dict)  # the sizes of symbols that follow from a picture's
    placements: Mapping[str, tuple[Index, ...]] = field(default_factory=dict)  # of pictures, as the manifest has them
    patches: Mapping[Node, Patch] = field(default_factory=dict)  # as imported: any rewrite forgets them

    @property
    def program(self) -> Block:
        return (*self.control, Compute(tuple(self.outputs.values())), Assign(self.updates))

    @property
    def stores(self) -> list[Store]:
        return [store for s in statements(self.program) if isinstance(s, Assign) for store in s.stores]

    @cached_property
    def roots(self) -> list[Node]:
        """The nodes that must be stored: the outputs, and those that statements read or write."""
        variables = (item for item in changes(self.program) if isinstance(item, Node))
        return [
            *(node for statement in statements(self.program) for node in needs(statement)),
            *variables,
            *self.pinned,
        ]

    @cached_property
    def nodes(self) -> list[Node]:
        """Producers before consumers. What no output needs is not here, so there is never dead code."""
        return ancestors(self.roots)

    @cached_property
    def uses(self) -> Uses:
        return Counter([*(source for node in self.nodes for source in node.inputs), *self.roots])

    def rewrite(self, rule: Rule, fired: Counter[str] | None = None) -> Graph:
        """Offer each of `nodes` to `rule`, once and in that order. Returns self if nothing changed."""
        uses = Counter(self.uses)
        replaced: dict[Node, Node] = {}
        for old in self.nodes:
            node = with_inputs(old, replaced)
            uses[node] = self.uses[old]
            new = rule(node, uses) or node
            if new is not node:
                assert new.shape == old.shape, f"{rule.__name__} turned {old} into {new}"
                uses[new] += self.uses[old]
                for fresh in ancestors([*new.inputs], uses):
                    uses[fresh] = 1
                if fired is not None:
                    fired[rule.__name__] += 1
            if new is not old:
                replaced[old] = new
        return self.replacing(replaced)

    def with_stores(self, rule: Callable[[Store], Iterable[Store]]) -> Graph:
        updates = tuple(new for store in self.updates for new in rule(store))
        return dataclasses.replace(self, control=with_stores(self.control, rule), updates=updates)

    def replacing(self, replaced: Mapping[Node, Node]) -> Graph:
        """The graph with new inputs and outputs. The new nodes must already read one another."""
        if not replaced:
            return self

        def new(node: Node) -> Node:
            return replaced.get(node, node)

        graph = self.with_stores(lambda s: [Store(new(s.variable), new(s.value), s.start, s.rows and new(s.rows))])
        return dataclasses.replace(
            graph,
            pinned=tuple(map(new, self.pinned)),
            control=with_reads(graph.control, new),
            inputs=tuple(fresh if isinstance(fresh := new(old), Input) else old for old in self.inputs),
            outputs={name: new(node) for name, node in self.outputs.items()},
            patches={},
        )


def ancestors(roots: Iterable[Node], known: Mapping[Node, object] | None = None) -> list[Node]:
    """The roots and all they depend on, short of `known`, depth first. Not recursive: graphs can be deep."""
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, ready = pending.pop()
        if ready:
            order.append(node)
        elif node not in seen and not (known and node in known):
            seen.add(node)
            pending.append((node, True))
            pending += [(source, False) for source in reversed(node.inputs)]
    return order


def with_loads(node: Node, rule: Callable[[Load], Expr | None], sources: Iterable[str] = ()) -> Node:
    """A copy of the node with some loads replaced, which also answers for `sources`."""
    operands = tuple([Operand(operand.shape, replace_loads(operand.body, rule)) for operand in node.operands])
    return dataclasses.replace(node, operands=operands, sources=merge_sources(sources, node.sources))


def with_inputs(node: Node, replaced: Mapping[Node, Node]) -> Node:
    if replaced.keys().isdisjoint(node.inputs):
        return node
    return with_loads(node, lambda load: replaced[load.node].at(load.indices) if load.node in replaced else None)


def inline(node: Node, maps: Iterable[Node]) -> Node:
    """A copy of the node that computes the given Maps itself instead of reading them."""
    chosen = dict.fromkeys(maps)
    return with_loads(
        node,
        lambda load: load.node.operands[0].at(load.indices) if load.node in chosen else None,
        [name for source in chosen for name in source.sources],
    )


def merge_sources(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))
