"""Groups nodes into kernels that fit the device, and chooses each one's algorithm, tile and turn."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from gpuconv.errors import LimitError
from gpuconv.ir import index as ix
from gpuconv.ir.control import Block
from gpuconv.ir.graph import Graph, Uses
from gpuconv.ir.nodes import Attention, Node
from gpuconv.ir.restrict import restrict
from gpuconv.ir.verifier import verify
from gpuconv.options import Destination
from gpuconv.passes import clean
from gpuconv.progress import Progress, quiet
from gpuconv.schedule.classes import SizeClass, quicker_classes, smaller_ranges, whole_range
from gpuconv.schedule.features import LONG_PLAN, Rounding, scaled_to_halves, with_features
from gpuconv.schedule.few_rows import FewRows, without_copies
from gpuconv.schedule.flow import Flow, pin_invariants
from gpuconv.schedule.foreign import store_foreign_operands
from gpuconv.schedule.fuse import fuse, own_outputs
from gpuconv.schedule.hidden_keys import HiddenKeys
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.sequence import form_kernels, overwrite_dead_inputs
from gpuconv.schedule.split_k import SplitK
from gpuconv.schedule.splitting.splitter import Piece, Splitter, Stored
from gpuconv.schedule.splitting.watchdog import in_short_dispatches, most_flops
from gpuconv.schedule.tiling.choose import choose_tile, expand_untiled
from gpuconv.schedule.tiling.few_tiles import has_few_queries, key_parts
from gpuconv.schedule.tiling.signature import is_tuned_as_a_whole
from gpuconv.schedule.variant import Variant
from gpuconv.target import DOTS, MATRIX


@dataclass(frozen=True)
class Schedule:
    variant: Variant
    sizes: SizeClass
    graph: Graph
    kernels: list[Kernel]  # the steps, in order
    program: Block  # which of them run, and when
    loops: list[tuple[int, int]]  # the ranges of steps that repeat
    inputs: list[list[Piece]]  # of each of the model's inputs
    outputs: list[list[Piece]]
    splits: list[str]  # why each split took its axis
    piece_labels: dict[Node, str]  # such as "2 of 3"
    rewrites: Counter[str]  # how often each fired, in this stage and before


class _Fitted(NamedTuple):
    """A graph that has been fused, and split to fit the limits."""

    graph: Graph
    splitter: Splitter
    fired: Counter[str]


class Scheduler:
    """Makes the variants of one graph that has been laid out. They cut its weights into the same pieces."""

    def __init__(self, graph: Graph, destination: Destination, fired: Counter[str], progress: Progress = quiet) -> None:
        self.graph, self.destination, self._fired, self._progress = graph, destination, fired, progress
        self.notices: list[str] = []
        self._pieces: dict[Node, Stored] = {}

    def schedules(self) -> list[Schedule]:
        """The first is for the largest sizes, and needs no feature."""
        largest = self._largest()
        is_long = len(largest[0].kernels) > LONG_PLAN and self.destination.traits.workgroups and not self.graph.filled
        if is_long or is_tuned_as_a_whole(self.graph, self.destination):
            return largest
        quicker = filter(None, map(self._unsplit, quicker_classes(self.graph, self.destination, largest[0].sizes)))
        return [*largest, *(schedule for sizes in quicker for schedule in self.for_class(sizes))]

    def _unsplit(self, sizes: SizeClass) -> SizeClass | None:
        """The class, or as much of it as has no activation in pieces. The largest class serves the rest."""
        counts = {(ix.product(node.shape), node.encoding.bits) for node in self.graph.nodes if node.symbols}
        for each in chain([sizes], smaller_ranges(sizes)[0]):
            top = {symbol.name: each.maxima.get(symbol, symbol.maximum) for symbol in self.graph.symbols}
            if all(
                ix.evaluate(n, top) * bits // 8 <= self.destination.piece_bytes() for n, bits in counts if ix.symbols(n)
            ):
                return dataclasses.replace(sizes, maxima=each.maxima)
        return None

    def _largest(self) -> list[Schedule]:
        try:
            return self.for_class(whole := whole_range(self.graph))
        except LimitError as error:
            failure = error
        found: list[Schedule] = []
        for ranges in smaller_ranges(whole):
            fitting = next(filter(None, map(self._if_it_fits, ranges)), None)
            if not fitting and not found:
                break
            found += fitting if fitting and all(fitting[0].sizes != other.sizes for other in found) else ()
        if not found:
            raise failure
        served = dict.fromkeys(" and ".join(f"{size} up to {most}" for size, most in s.sizes.bounds) for s in found)
        self.notices.append(
            f"on {self.destination.target}, runs are limited to {', or to '.join(served)}. "
            f"Larger sizes are left out, since at the largest {failure}"
        )
        return found

    def _if_it_fits(self, sizes: SizeClass) -> list[Schedule] | None:
        try:
            return self.for_class(sizes)
        except LimitError:
            return None

    def graph_for(self, sizes: SizeClass) -> Graph:
        graph = restrict(self.graph, sizes.maxima)
        graph = expand_untiled(graph if graph is self.graph else clean(graph), next(self._variants(sizes)))
        return graph if self.destination.traits.workgroups else without_copies(graph)

    def for_class(self, sizes: SizeClass) -> list[Schedule]:
        """One for each GPU and set of features. Those that choose the same algorithms share all but their tiles."""
        graph = self.graph_for(sizes)
        work = 2 * max((ix.high(Kernel.of(node).flops) for node in graph.nodes if node.operands), default=0)
        attentions = [node for node in graph.nodes if isinstance(node, Attention)]
        fitted: dict[Hashable, _Fitted] = {}
        arranged: dict[Hashable, Schedule] = {}

        def scheduled(variant: Variant) -> Schedule:
            self._progress(f"scheduling for {variant.target}", 0, None)
            split_k = SplitK(scaled := scaled_to_halves(graph, variant), variant)
            if (start := (scaled, split_k.key)) not in fitted:
                fitted[start] = self._fit(split_k, variant)
            parts = tuple(variant.once(key_parts, node) for node in attentions if variant.once(has_few_queries, node))
            rewrites = bool(variant.tuning), DOTS in variant.features, MATRIX in variant.features
            if (key := (start, min(most_flops(variant.gpu), work), parts, rewrites)) not in arranged:
                arranged[key] = _arrange(fitted[start], variant, sizes)
            return _tiled(arranged[key], split_k.variant)

        found = list(map(scheduled, self._variants(sizes)))
        for plain in found[:] if self.destination.traits.workgroups else ():
            found += map(scheduled, with_features(graph, plain.variant, plain.kernels))
        return found

    def _variants(self, sizes: SizeClass) -> Iterator[Variant]:
        settings, samples = vars(self.destination), sizes.samples(self.graph)
        for gpu in self.destination.gpus if self.destination.traits.workgroups else self.destination.gpus[:1]:
            tuning = self.destination.tuning if self.destination.tuned_on in (None, gpu.like) else {}
            yield Variant(**{**settings, "tuning": tuning}, gpu=gpu, samples=samples)

    def _fit(self, split_k: SplitK, variant: Variant) -> _Fitted:
        fired = Counter(self._fired)
        graph = store_foreign_operands(fuse(own_outputs(pin_invariants(split_k.apply(fired))), variant))
        splitter = Splitter(graph, variant, self._pieces)
        verify(graph := splitter.run())
        return _Fitted(graph, splitter, fired)


def _arrange(fitted: _Fitted, variant: Variant, sizes: SizeClass) -> Schedule:
    graph, splitter, fired = fitted.graph, fitted.splitter, Counter(fitted.fired)
    graph, became = _with_algorithms(graph, variant, fired) if variant.traits.workgroups else (graph, {})
    kernels = form_kernels(graph, variant)
    if variant.traits.workgroups:  # a draw can be cut at run time, and a CPU has no watchdog
        kernels = [part for kernel in kernels for part in in_short_dispatches(kernel, most_flops(variant.gpu))]
    flow = Flow(graph, kernels, variant)
    splitter.require_room(flow.steps)
    outputs = [[Piece(became.get(p.node, p.node), p.start) for p in pieces] for pieces in splitter.outputs]
    labels = {became.get(node, node): label for node, label in splitter.labels.items()}
    pieces = splitter.inputs, outputs, splitter.notes, labels
    return Schedule(variant, sizes, graph, flow.steps, flow.program, flow.loops, *pieces, fired)


def _with_algorithms(graph: Graph, variant: Variant, fired: Counter[str]) -> tuple[Graph, dict[Node, Node]]:
    """The rewrites that come after splitting, so that all variants share its pieces. Also what became of each node."""
    rules = FewRows(graph, variant).few_rows, HiddenKeys(variant).skip_hidden_keys, Rounding(variant).round_rows
    became: dict[Node, Node] = {}
    turns = iter(graph.nodes)

    def algorithm(node: Node, uses: Uses) -> Node:
        for rule in rules:
            if (new := rule(node, uses) or node) is not node:
                fired[rule.__name__] += 1
            node = new
        became[next(turns)] = node
        return node

    return graph.rewrite(algorithm), became


def _tiled(schedule: Schedule, variant: Variant) -> Schedule:
    tiled = {kernel: kernel.with_tile(variant.once(choose_tile, kernel.anchor)) for kernel in schedule.kernels}
    kernels = [tiled[kernel] for kernel in schedule.kernels]
    if not schedule.loops:
        kernels = overwrite_dead_inputs(kernels, set(schedule.graph.roots), variant)
    return dataclasses.replace(schedule, variant=variant, kernels=kernels)
