"""Makes every kernel fit the device: no tensor too large for a binding or a texture, and no kernel with too many.

It is storage that is split, not operators. A tensor becomes a list of pieces, its kernel runs once for each,
and its readers see a choice among the pieces, which their own bounds prune. A reader that still reaches too
many becomes passes: partial sums for a reduction, selections for anything else.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import count, pairwise

from gpuconv.caps import MAX_ADDED_STEPS, MAX_ELEMENTS
from gpuconv.errors import LimitError
from gpuconv.ir import index as ix
from gpuconv.ir.control import Store, with_reads
from gpuconv.ir.dtypes import Encoding
from gpuconv.ir.expr import Expr, Load
from gpuconv.ir.graph import Graph, ancestors, with_loads
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Attention, Foreign, Input, Map, MatMul, Node, Operand, Reduce, Rows, Variable, Weights
from gpuconv.ir.shape import axes, describe, max_elements, too_many_elements
from gpuconv.layout.products import expand_fully
from gpuconv.options import Destination
from gpuconv.schedule.fuse import epilogue_of, find_anchor
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.sequence import peak_bytes
from gpuconv.schedule.splitting.cut import cut_part
from gpuconv.schedule.splitting.slicing import Unit, concatenated, find_strides, joined, reading_cost, seams
from gpuconv.target import format_size

MAX_PIECES = 1024
MIN_BINDINGS = 5  # two tensors to choose between, the one that chooses, the result and the status word
_COST_OF_A_PIECE_IN_REACH = 0.4  # of what a piece itself reads, against what its readers pay
_SLACK = 1.1  # of an allocation, over the bytes that live at once

Costs = list[tuple[float, str]]


@dataclass(frozen=True)
class Piece:
    node: Node
    start: tuple[int, ...]


@dataclass(frozen=True)
class Stored:
    whole: Operand
    pieces: list[Piece]


class Splitter:
    def __init__(self, graph: Graph, destination: Destination, weights: dict[Node, Stored]) -> None:
        """`weights` has those that earlier variants stored, and gains this one's."""
        self.graph, self.destination, self._weights = graph, destination, weights
        self.capacity = destination.piece_bytes()
        self.inputs: list[list[Piece]] = []
        self.outputs: list[list[Piece]] = []
        self.notes: list[str] = []
        self.labels: dict[Node, str] = {}
        self._is_the_hosts = False  # the tensor that is being split
        self._stored: dict[Node, Stored] = {}
        self._steps = 0
        self._readers: dict[Node, list[tuple[Node, int, Load]]] = {}
        for node in graph.nodes:
            for number, operand in enumerate(node.operands):
                for load in operand.body.loads:
                    self._readers.setdefault(load.node, []).append((node, number, load))

    @cached_property
    def _strides(self) -> dict[Index, list[Index]]:
        return find_strides(self.graph.nodes)

    def run(self) -> Graph:
        graph = self.graph
        anchors = {node: found for node in graph.nodes if (found := find_anchor(node, graph.uses, self.destination))}
        hosts = {*graph.inputs, *graph.roots}
        claimed = {load.node for load, _ in anchors.values()}
        self._require_possible(max([*graph.inputs, *graph.nodes], key=lambda node: node.max_bytes))
        self._require_few(
            sum(max(n.max_bytes - 1, 0) // self.capacity for n in graph.nodes if n.operands and n not in claimed)
        )
        for node in dict.fromkeys([*graph.inputs, *graph.nodes]):
            self._is_the_hosts = node in hosts and node not in anchors
            if node in anchors:
                self._stored[node] = self._place_fused(node, *anchors[node])
            elif node in self._weights:
                self._stored[node] = self._weights[node]
            elif isinstance(node, Variable):  # whoever reads it: other variants and entries share the state
                self._stored[node] = self._fit(Unit(node), [])
            elif node not in claimed:
                self._stored[node] = self._fit(Unit(self._rewired(node)), self._costs(node, node.read()))
            if isinstance(node, Weights):
                self._weights[node] = self._stored[node]
        self.inputs = [self._stored[node].pieces for node in graph.inputs]
        self.outputs = [self._stored[node].pieces for node in graph.outputs.values()]
        inputs = tuple(piece.node for pieces in self.inputs for piece in pieces if isinstance(piece.node, Input))
        outputs = {
            f"{name}[{n}]": piece.node
            for name, pieces in zip(graph.outputs, self.outputs)
            for n, piece in enumerate(pieces)
        }
        control = with_reads(graph.control, lambda node: self._stored[node].pieces[0].node)
        pinned = tuple(piece.node for node in graph.pinned for piece in self._stored[node].pieces)
        graph = dataclasses.replace(graph, inputs=inputs, outputs=outputs, control=control, pinned=pinned)
        return graph.with_stores(self._stores)

    def _stores(self, store: Store) -> Iterator[Store]:
        """One for each piece of the variable, of the part of the value that lands in it."""
        value, pieces = self._stored[store.value], self._stored[store.variable].pieces
        if len(pieces) == len(value.pieces) == 1:
            rows = store.rows and self._stored[store.rows].pieces[0].node
            yield Store(pieces[0].node, value.pieces[0].node, store.start, rows)
            return
        for piece in pieces:
            shape, skips, start = [], [], []
            for axis, (first, room) in enumerate(zip(piece.start, piece.node.shape)):
                at, size = (store.start[axis] if store.start else 0) - first, value.whole.shape[axis]
                cut = room != store.variable.shape[axis]
                skips.append(ix.maximum(-at, 0))
                start.append(ix.maximum(at, 0))
                shape.append(ix.maximum(ix.minimum(size - skips[-1], room - start[-1]), 0) if cut else size)
            if 0 not in shape:
                part = Operand(tuple(shape), value.whole.at([i + skip for i, skip in zip(axes(shape), skips)]))
                [stored] = self._fit(Unit(Map.of(part, store.value.sources[-1:])), []).pieces
                yield Store(piece.node, stored.node, tuple(start))

    def _require_possible(self, node: Node) -> None:
        destination, size = self.destination, node.max_bytes
        need = max(-(-size // MAX_PIECES), 16)
        if destination.piece_bytes() < need:
            guesses = count(1) if destination.texels else count(need)
            least = next(limit for limit in guesses if destination.piece_bytes(limit) >= need)
            key = destination.size_limit
            raise LimitError(
                f"{_name(node)} {describe(node.shape)} takes {format_size(size)}, "
                f"which {MAX_PIECES} pieces cannot hold "
                f"under {key}={getattr(destination.limits, key)}; the smallest value that works is {least}"
            )

    def _require_few(self, added: int) -> None:
        if added > MAX_ADDED_STEPS:
            key = self.destination.size_limit
            raise LimitError(
                f"splitting tensors to fit {key}={getattr(self.destination.limits, key)} would add over "
                f"{MAX_ADDED_STEPS:,} steps; raise that limit, or use smaller shapes"
            )

    def require_room(self, kernels: list[Kernel]) -> None:
        """Where all tensors share one memory, those that live at once must fit it."""
        graph, most = self.graph, self.capacity
        if self.destination.traits.one_memory:
            kept = {node for kernel in kernels for node in kernel.inputs if not node.operands} | {
                *graph.outputs.values()
            }
            if (need := sum(4 * max_elements(node.shape) for node in kept) + _SLACK * peak_bytes(kernels, kept)) > most:
                raise LimitError(
                    f"the model needs {format_size(need)}, and WASM has {format_size(most)}; use smaller shapes"
                )

    def _rewired(self, node: Node) -> Node:
        """The node, reading what is really stored."""
        moved = {
            s for s in node.inputs if s in self._stored and [piece.node for piece in self._stored[s].pieces] != [s]
        }
        return (
            with_loads(node, lambda x: self._stored[x.node].whole.at(x.indices) if x.node in moved else None)
            if moved
            else node
        )

    def _place_fused(self, node: Node, load: Load, position: tuple[Index, ...]) -> Stored:
        """A Map and its anchor are one kernel, so they are split together, along the anchor's axes."""
        anchor = self._rewired(load.node)
        epilogue = self._rewired(Map.of(Operand(anchor.shape, epilogue_of(node, load, position)))).operands[0]
        stored = anchor if anchor.encoding is node.encoding else dataclasses.replace(anchor, encoding=node.encoding)
        unit = Unit(stored, epilogue, node.sources)
        if self._fits(unit):
            if anchor is not load.node:
                self._stored[load.node] = _whole(anchor)
            return _whole(self._rewired(node))
        view = Operand(node.shape, load)
        whole = Operand(node.shape, self._fit(unit, self._costs(node, view)).whole.at(load.indices))
        if node in self.graph.roots:  # the host expects the model's own axes
            self._is_the_hosts = True
            return self._fit(Unit(Map.of(whole, node.sources)), [])
        return Stored(whole, [])

    def _costs(self, node: Node, view: Operand) -> Costs:
        """For each axis of what `view` loads, the worst that splitting it would cost a reader of the node."""
        if node.max_bytes <= self.capacity:
            return []
        costs: Costs = [(0, "is read piece by piece")] * len(view.body.indices)
        for reader, number, load in self._readers.get(node, []):
            for axis, index in enumerate(view.at(load.indices).indices):
                costs[axis] = max(costs[axis], reading_cost(reader, number, index))
        return costs

    def _fits(self, unit: Unit) -> bool:
        node = unit.node
        if node.max_bytes > self.capacity or (isinstance(node, MatMul) and seams(unit)):
            return False
        return unit.bindings <= self.destination.max_bindings or (
            not self.destination.texels and bool(concatenated(node))
        )

    def _fit(self, unit: Unit, costs: Costs) -> Stored:
        node = unit.node
        if node.max_bytes > self.capacity and max_elements(node.shape) > MAX_ELEMENTS:  # attention's scores
            raise LimitError(f"{too_many_elements(node.shape)}, and {_name(node)} must store it; use smaller shapes")
        if isinstance(node, Foreign) and not (
            self._fits(unit) and all(isinstance(o.body, Load) for o in node.operands)
        ):
            raise LimitError(
                f"{_name(node)} is a plugin's WGSL, and cannot be split to fit the limits; use smaller shapes"
            )
        if self._fits(unit):
            self._steps += bool(node.operands)
            self._require_few(self._steps - len(self._stored))
            return _whole(unit.finished(node.read()) if unit.epilogue else node)
        if node.max_bytes > self.capacity:
            return self._split_storage(unit, costs)
        if isinstance(node, MatMul | Reduce) and (found := seams(unit)):
            return self._in_passes(unit, *found)
        if unit.epilogue:
            return self._finish(unit, self._fit(Unit(_in_words(node)), []).whole, [])
        if isinstance(node, Rows | Attention):
            return self._expand(unit, [])
        if isinstance(node, MatMul | Reduce) and (halves := self._halves(unit)):
            return self._in_passes(unit, *halves)
        while not self._fits(Unit(node)):
            cut = cut_part(node, self.destination.max_bindings)
            if not cut:
                key = self.destination.bindings_limit
                least = max(MIN_BINDINGS, self.destination.max_bindings + 1) - self.destination.texels
                raise LimitError(
                    f"{_name(node)} reads too many tensors for {key}={getattr(self.destination.limits, key)}; "
                    f"it needs at least {least}"
                )
            node = cut[1](self._fit(Unit(cut[0]), []).whole)
        return _whole(node)

    def _finish(self, unit: Unit, result: Operand, costs: Costs) -> Stored:
        return self._fit(Unit(unit.finished(result) if unit.epilogue else Map.of(result, unit.node.sources)), costs)

    def _expand(self, unit: Unit, costs: Costs) -> Stored:
        root = expand_fully(unit.node)
        for part in ancestors([root], dict.fromkeys(unit.node.inputs)):
            self._stored[part] = self._fit(Unit(self._rewired(part)), [])
        return self._finish(unit, self._stored[root].whole, costs) if unit.epilogue else self._stored[root]

    def _split_storage(self, unit: Unit, costs: Costs) -> Stored:
        shape = unit.node.shape
        size = unit.node.max_bytes
        options = []
        for axis in unit.free_axes:
            # The host's pieces begin at fixed places.
            strides = () if self._is_the_hosts else self._strides.get(shape[axis], ())
            stride = next((each for each in strides if ix.high(shape[axis] // each) > 1), 1)
            extent = ix.high(shape[axis] // stride)
            fitting = self.capacity // -(-size // extent)
            grain = 4 if axis == len(shape) - 1 and (extent > 4 or fitting >= 4) else 1  # keeps vectors whole
            if extent > grain:
                cost, reason = costs[axis] if costs else (0, "is outermost")
                cost += 2 * (fitting < grain and stride == 1)
                parts = -(-extent // max(fitting // grain * grain, grain))
                span = -(-extent // (parts * grain)) * grain
                middle = (extent - 1) // span // 2 * span
                if unit.node.operands:
                    cost += _COST_OF_A_PIECE_IN_REACH * unit.part(axis, middle, middle + span, stride).bindings
                options.append((cost, axis, span, reason, stride))
        if not options:
            return self._expand(unit, costs)
        _, axis, span, reason, stride = min(options)
        starts = list(range(0, ix.high(shape[axis] // stride), span))
        self.notes.append(
            f"{_name(unit.node)} {describe(shape)}: {len(starts)} pieces along axis {axis}, which {reason}"
        )
        parts_stored = []
        for start in starts:
            part = unit.part(axis, start, start + span, stride)
            if stride != 1:  # its strides are the whole's
                self._strides[part.node.shape[axis]] = self._strides[shape[axis]]
            parts_stored.append(self._fit(part, costs))
        pieces = [
            Piece(piece.node, tuple(at + start * (n == axis) for n, at in enumerate(piece.start)))
            for start, stored in zip(starts, parts_stored)
            for piece in stored.pieces
        ]
        self.labels.update({piece.node: f"{number + 1} of {len(pieces)}" for number, piece in enumerate(pieces)})
        return Stored(joined([stored.whole for stored in parts_stored], axis, starts, shape, stride), pieces)

    def _halves(self, unit: Unit) -> tuple[int, list[int]] | None:
        """A cut that lowers the number of pieces in reach, or else brings the operands near enough to be stored."""
        options = []
        for axis, extent in enumerate(map(ix.high, unit.extents)):
            if extent > 1:
                middle = -(-extent // 8) * 4 if extent > 4 else extent // 2
                parts = Unit(unit.node).part(axis, 0, middle), Unit(unit.node).part(axis, middle, extent)
                options.append(
                    (max(part.bindings for part in parts), axis >= len(unit.node.shape), -extent, axis, middle)
                )
        oversize = any(4 * max_elements(o.shape) > self.capacity and len(o.inputs) > 1 for o in unit.node.operands)
        if options and (min(options)[0] < unit.bindings or oversize):
            *_, axis, middle = min(options)
            return axis, [middle]
        return None

    def _in_passes(self, unit: Unit, axis: int, places: list[int]) -> Stored:
        """Compute the unit in ranges of an axis, so that no inner loop has to choose a piece, and store it whole."""
        node = unit.node
        ranges = list(pairwise([0, *places, ix.high(unit.extents[axis])]))
        if axis < len(node.shape):
            parts = [self._fit(unit.part(axis, *span), []).whole for span in ranges]
            return self._fit(
                Unit(Map.of(joined(parts, axis, [0, *places], node.shape), unit.sources[-1:] or node.sources[-1:])), []
            )
        op = node.op if isinstance(node, Reduce) else "add"
        sums = [self._fit(Unit(_in_words(node)).part(axis, *span), []).whole.body for span in ranges]
        while len(sums) > 1:  # as a tree, which can be cut into kernels of any width
            sums = [reduce(lambda a, b: Expr.apply(op, a, b), sums[n : n + 2]) for n in range(0, len(sums), 2)]
        return self._finish(unit, Operand(node.shape, sums[0]), [])


def _in_words(node: Node) -> Node:
    """For what is only part of the way to a result."""
    return dataclasses.replace(node, encoding=Encoding.WORD)


def _whole(node: Node) -> Stored:
    return Stored(node.read(), [Piece(node, (0,) * len(node.shape))])


def _name(node: Node) -> str:
    return node.name if isinstance(node, Input) else node.sources[-1] if node.sources else "a weight"
