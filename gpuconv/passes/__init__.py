"""Rewrites that hold for every target, and the driver that runs them to a fixed point."""

from collections import Counter
from collections.abc import Sequence

from gpuconv.caps import MAX_ELEMENTS
from gpuconv.errors import UnsupportedError
from gpuconv.ir.graph import Graph, Rule, Uses
from gpuconv.ir.nodes import Node
from gpuconv.ir.shape import max_elements, too_many_elements
from gpuconv.ir.verifier import verify
from gpuconv.passes.affine import fold_scale_into_weights
from gpuconv.passes.attention import recognise_attention
from gpuconv.passes.cleanup import Deduplicate, fold_constants, inline_views
from gpuconv.passes.dead_rows import only_rows_in_use
from gpuconv.passes.gelu import recognise_gelu
from gpuconv.passes.narrow import narrow
from gpuconv.passes.rows import recognise_rows

_MAX_ROUNDS = 20  # rules only shrink the graph, so more rounds would mean that two of them fight


def simplify(graph: Graph, fired: Counter[str] | None = None) -> Graph:
    """After this, all types are device types and no view stands between two nodes. `fired` counts the rewrites."""
    graph = narrow(clean(graph, fired))
    patterns = [fold_scale_into_weights, recognise_gelu, recognise_rows, recognise_attention]
    graph = clean(graph, fired, patterns)
    if (narrowed := only_rows_in_use(graph, fired)) is not graph:
        graph = clean(narrowed, fired)
    for node in graph.nodes:
        if max_elements(node.shape) > MAX_ELEMENTS:
            raise UnsupportedError(too_many_elements(node.shape) + "".join(f", at {n!r}" for n in node.sources[-1:]))
    verify(graph)
    return graph


def clean(graph: Graph, fired: Counter[str] | None = None, patterns: Sequence[Rule] = ()) -> Graph:
    """Tidy the graph, and apply the patterns, until nothing changes. Patterns only ever see a tidy graph."""
    graph = _tidy(graph, fired)
    for _ in range(_MAX_ROUNDS):
        before = graph
        for pattern in patterns:
            if (rewritten := graph.rewrite(pattern, fired)) is not graph:
                graph = _tidy(rewritten, fired)
        if graph is before:
            return graph
    raise AssertionError("the patterns do not settle")


def _tidy(graph: Graph, fired: Counter[str] | None) -> Graph:
    """One sweep is enough, since these rules look only at a node and at its inputs, which have had their turn."""
    rules = fold_constants, inline_views, Deduplicate().merge_duplicates

    def tidy(node: Node, uses: Uses) -> Node:
        for _ in range(_MAX_ROUNDS):
            for rule in rules:
                if (new := rule(node, uses) or node) is not node:
                    break
            else:
                break
            if fired is not None:
                fired[rule.__name__] += 1
            node = new
        return node

    return graph.rewrite(tidy)
