"""Gives every tensor of a schedule a view into a pool: a buffer, a texture, or a stretch of linear memory."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest

from gpuconv.bundle import manifest
from gpuconv.bundle.manifest import Io, Memory, Pool, View
from gpuconv.ir import index as ix
from gpuconv.ir.control import Read, changes, statements
from gpuconv.ir.dtypes import Encoding
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Node, Variable
from gpuconv.ir.shape import Shape, max_elements
from gpuconv.layout.allocate import Allocation, Lifetime, aligned, allocate, lower_bound
from gpuconv.schedule import Schedule
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.splitting.splitter import Piece
from gpuconv.targets.assets import encode_size
from gpuconv.targets.weights import Places, Shard

_allocated = lru_cache(maxsize=16)(allocate)  # variants that differ only in their tiles ask the same
_WORTH_KEEPING_APART = 1.3  # times the lower bound


@dataclass(frozen=True)
class Rules:
    """What a target asks of its memory."""

    alignment: int
    max_pool_bytes: int
    keep_apart: Callable[[Kernel], Sequence[Node]] = lambda kernel: ()  # inputs that cannot share the output's pool
    prefer_apart: Callable[[Kernel], Sequence[Node]] = lambda kernel: ()  # inputs that are read faster if they do not
    channels: Callable[[Node], int] = lambda node: 4  # of a texel; a pool holds one kind
    word_bytes: bool = False  # every element takes four bytes, whatever its encoding


class MemoryPlan:
    def __init__(
        self, schedule: Schedule, rules: Rules, weights: Places, *, status: bool = False, sizes: bool = False
    ) -> None:
        """With `status` and `sizes`, there are views for the status word and for the symbols' values."""
        self.rules = rules
        self.pools: list[Pool] = []
        self.views: list[View] = []
        self.view_of: dict[Node, int] = {}
        self.spans: dict[Node, tuple[int, int]] = {}  # of the intermediates, in steps
        graph = schedule.graph
        self._inner = set(changes(graph.control))

        self._place("inputs", [node for node in graph.inputs if not isinstance(node, Variable)])
        for pieces in schedule.inputs:
            for number, piece in enumerate(pieces):
                if isinstance(piece.node, Variable):
                    self._place_state(piece, f"{piece.node.name}#{number}", graph.filled.get(piece.node.name))
        read = [statement.node for statement in statements(graph.control) if isinstance(statement, Read)]
        *groups, rest = self._parted([*graph.outputs.values(), *read], schedule.kernels)
        for group in groups:
            self._place("outputs", group)
        last = self._place("outputs", rest, extra=[16] * status)
        outputs = list(map(self._pieces, schedule.outputs))
        word = outputs.pop()[0].view if graph.messages else last[-1] if status else None
        values = (
            self._place("sizes", [], extra=[aligned(4 * len(graph.symbols), 16)])[0]
            if sizes and graph.symbols
            else None
        )
        self.io = Io(list(map(self._pieces, schedule.inputs)), outputs, word, values)

        self._place_weights([node for kernel in schedule.kernels for node in kernel.inputs], weights)
        self.memory = self._place_intermediates(schedule.kernels, schedule.loops)

    def pool_of(self, node: Node) -> int:
        return self.views[self.view_of[node]].pool

    def byte_size(self, node: Node) -> int:
        return 4 * max_elements(node.shape) if self.rules.word_bytes else node.max_bytes

    def _padded(self, node: Node) -> int:
        """Whole vectors, and never nothing, which wgpu cannot bind."""
        return aligned(self.byte_size(node), 16)

    def _pieces(self, pieces: list[Piece]) -> list[manifest.Piece]:
        return [
            manifest.Piece(self.view_of[p.node], list(p.start), list(map(encode_size, p.node.shape))) for p in pieces
        ]

    def _used(self, node: Node, shape: Shape | None = None) -> manifest.Size:
        """The bytes that a run needs, if that is known before it starts and is not always the same."""
        count = ix.product(node.shape if shape is None else shape)
        if not ix.symbols(count) or not self._inner.isdisjoint(ix.symbols(count)):
            return None
        return encode_size(count * (4 if self.rules.word_bytes else node.encoding.bits // 8))

    def add_view(self, pool: int, offset: int, size: int, used: manifest.Size = None) -> int:
        self.views.append(View(pool, offset, size, used))
        return len(self.views) - 1

    def _place(self, role: str, nodes: Sequence[Node], extra: Sequence[int] = ()) -> list[int]:
        """Lay views for the nodes, then of the extra sizes, end to end in new pools."""
        views: list[int] = []
        for size, used in zip_longest([*map(self._padded, nodes), *extra], map(self._used, nodes)):
            offset = aligned(self.pools[-1].bytes, self.rules.alignment) if views else 0
            if not views or offset + size > self.rules.max_pool_bytes:
                self.pools.append(Pool(role, 0, channels=self.rules.channels(nodes[0]) if nodes else 4))
                offset = 0
            self.pools[-1] = dataclasses.replace(self.pools[-1], bytes=offset + size)
            views.append(self.add_view(len(self.pools) - 1, offset, size, used))
        self.view_of.update(zip(nodes, views))
        return views

    def _place_state(self, piece: Piece, name: str, rows: Index | None) -> None:
        """In a pool of its own, which can then grow at its end."""
        node, size = piece.node, self._padded(piece.node)
        half = node.encoding is Encoding.FLOAT16
        self.pools.append(Pool("state", size, channels=self.rules.channels(node), name=name, half=half))
        used = None
        if rows is not None:
            own = ix.minimum(ix.maximum(rows - piece.start[0], 0), node.shape[0])
            used = self._used(node, (own, *node.shape[1:]))
        self.view_of[node] = self.add_view(len(self.pools) - 1, 0, size, used)

    def _parted(self, outputs: list[Node], kernels: list[Kernel]) -> list[list[Node]]:
        """Groups that may each share a pool. One output may be computed from another."""
        apart = {(node, kernel.output) for kernel in kernels for node in self.rules.keep_apart(kernel)}
        groups: list[list[Node]] = [[]]
        for node in dict.fromkeys(outputs):
            fits = (group for group in groups if not any((a, node) in apart or (node, a) in apart for a in group))
            if (group := next(fits, None)) is None:
                groups.append(group := [])
            group.append(node)
        return groups

    def _place_weights(self, nodes: list[Node], weights: Places) -> None:
        pools: dict[Shard, int] = {}
        views: dict[tuple[Shard, int], int] = {}
        for node in filter(weights.__contains__, nodes):
            shard, offset = place = weights[node]
            if shard not in pools:
                pools[shard] = len(self.pools)
                self.pools.append(Pool("weights", shard.bytes, shard.blob, shard.widen))
            if place not in views:
                views[place] = self.add_view(pools[shard], offset, self._padded(node))
            self.view_of[node] = views[place]

    def _place_intermediates(self, kernels: list[Kernel], loops: list[tuple[int, int]]) -> Memory:
        home: dict[Node, Node] = {}  # a tensor that is written in place lives in its predecessor's memory
        spans: dict[Node, tuple[int, int]] = {}
        for step, kernel in enumerate(kernels):
            for node in [*kernel.inputs, kernel.output]:
                if node not in self.view_of:
                    # A variable that a loop fills row by row is first written inside it, and lives from trip to trip.
                    first = (
                        min((a for a, b in loops if a <= step < b and isinstance(node, Variable)), default=step + 1) - 1
                    )
                    owner = home.setdefault(
                        node, home[kernel.overwrites] if node is kernel.output and kernel.overwrites else node
                    )
                    spans[owner] = spans.get(owner, (first, step))[0], step
                    self.spans[node] = self.spans.get(node, (first, step))[0], step
        for start, stop in loops:  # what a loop takes from before it must last through every trip
            for table in spans, self.spans:
                table.update(
                    {n: (first, stop - 1) for n, (first, last) in table.items() if first < start <= last < stop}
                )
        lifetimes = {node: Lifetime(self.byte_size(node), *span) for node, span in spans.items()}
        total = 0
        for channels in sorted({self.rules.channels(node) for node in spans}):
            group = {node: life for node, life in lifetimes.items() if self.rules.channels(node) == channels}
            allocation = self._allocate(group, home, kernels)
            for node, (pool, offset) in zip(group, allocation.places):
                self.view_of[node] = self.add_view(len(self.pools) + pool, offset, self._padded(node), self._used(node))
            self.pools += [Pool("scratch", size, channels=channels) for size in allocation.pool_sizes]
            total += allocation.total
        self.view_of.update({node: self.view_of[owner] for node, owner in home.items()})
        return Memory(total, lower_bound(list(lifetimes.values())), sum(map(self.byte_size, home)))

    def _allocate(self, group: dict[Node, Lifetime], home: dict[Node, Node], kernels: list[Kernel]) -> Allocation:
        """Where parting every pair would waste memory, only the kernels that do most of the work get their wish."""
        rules, lifetimes = self.rules, list(group.values())
        numbers = {node: number for number, node in enumerate(group)}

        def pairs(chosen: list[Kernel], inputs: Callable[[Kernel], Sequence[Node]]) -> list[tuple[int, int]]:
            owners = ((home.get(node), home.get(kernel.output)) for kernel in chosen for node in inputs(kernel))
            return [(numbers[a], numbers[b]) for a, b in owners if a in numbers and b in numbers and a and b]

        required = pairs(kernels, rules.keep_apart)
        wishes = pairs(sorted(kernels, key=lambda kernel: -ix.high(kernel.flops)), rules.prefer_apart)
        bound = lower_bound([dataclasses.replace(life, size=aligned(life.size, rules.alignment)) for life in lifetimes])
        for count in dict.fromkeys([len(wishes), len(wishes) // 2, len(wishes) // 8, 0]):
            allocation = _allocated(
                tuple(lifetimes), (*required, *wishes[:count]), rules.max_pool_bytes, rules.alignment
            )
            if allocation.total <= _WORTH_KEEPING_APART * bound:
                break
        return allocation
