"""Fusion. Elementwise chains become one Map, which then joins its producer as an epilogue or its reader as a prologue."""

import dataclasses
from collections.abc import Callable

from gpuconv.ir import index as ix
from gpuconv.ir.expr import Load, replace, walk
from gpuconv.ir.graph import Graph, Uses, inline, merge_sources, with_inputs
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Attention, Map, MatMul, Node, Operand, Reduce, Rows
from gpuconv.ir.shape import axes, axis_vars, flatten, invert, max_elements
from gpuconv.options import Destination
from gpuconv.schedule.choose import choose_tile
from gpuconv.schedule.kernel import Kernel, bindings_needed, result_of
from gpuconv.target import Limits

_MAX_DEPTH = 64
_MAX_PARTS = 256
_TINY = 1 << 15  # computing this many elements twice costs less than a dispatch
_MAX_ATTENTION_LOADS = 6


def own_outputs(graph: Graph) -> Graph:
    """Give every output a node of its own, even one that repeats an input, a constant or another output."""
    outputs: dict[str, Node] = {}
    for name, node in graph.outputs.items():
        outputs[name] = node if node.operands and node not in outputs.values() else Map.of(node.read(), (name,))
    return dataclasses.replace(graph, outputs=outputs)


def fuse(graph: Graph, limits: Limits) -> Graph:
    graph = _absorb(graph, limits, lambda reader, source: isinstance(reader, Map) and _repeats(reader, source) <= 1)
    uses = graph.uses

    def is_prologue(reader: Node, source: Node) -> bool:
        if isinstance(reader, MatMul) or _find_anchor(source, uses, limits):
            return False
        if isinstance(reader, Attention):
            return len(source.operands[0].body.loads) <= _MAX_ATTENTION_LOADS
        return _repeats(reader, source) <= 1.5 or max_elements(reader.operands[0].shape) <= _TINY

    return _absorb(graph, limits, is_prologue)


def _repeats(reader: Node, source: Node) -> float:
    """How many times over the reader would compute the source. A broadcast within one Map is a repeat too."""
    loads = {load for operand in reader.operands for load in operand.body.loads if load.node is source}
    return len(loads) * max_elements(reader.operands[0].shape) / max(max_elements(source.shape), 1)


def _absorb(graph: Graph, limits: Limits, wanted: Callable[[Node, Node], bool]) -> Graph:
    """From the outputs back, let each node compute the Maps that nothing else reads."""
    readers: dict[Node, set[Node | None]] = {node: set() for node in graph.nodes}
    for node in graph.nodes:
        for source in node.inputs:
            readers[source].add(node)
    for node in graph.outputs.values():
        readers[node].add(None)
    grown: dict[Node, Node] = {}
    absorbed: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in absorbed:
            continue
        group, current = {node}, node
        pending = list(node.inputs)
        while pending:
            source = pending.pop()
            if isinstance(source, Map) and source not in group and readers[source] <= group and wanted(current, source):
                candidate = inline(current, [source])
                if _fits(candidate, limits):
                    current = candidate
                    group.add(source)
                    pending += source.inputs
        absorbed |= group - {node}
        grown[node] = current
    replaced: dict[Node, Node] = {}
    for node in graph.nodes:
        if node in grown and (new := with_inputs(grown[node], replaced)) is not node:
            replaced[node] = new
    return graph.replacing(replaced)


def _fits(node: Node, limits: Limits) -> bool:
    bodies = [operand.body for operand in node.operands]
    if any(body.depth > _MAX_DEPTH or sum(1 for _ in walk(body)) > _MAX_PARTS for body in bodies):
        return False
    return bindings_needed(*bodies) <= limits.max_storage_buffers


def _find_anchor(node: Node, uses: Uses, limits: Limits) -> tuple[Load, tuple[Index, ...]] | None:
    """A load of a heavy node that this Map could be the epilogue of, and the Map's position in that node's axes."""
    if not isinstance(node, Map):
        return None
    loads = [load for load in node.body.loads if isinstance(load.node, MatMul | Attention | Reduce | Rows)]
    for load in sorted(loads, key=lambda load: -load.node.serial):
        anchor = load.node
        if uses[anchor] != 1 or sum(other.node is anchor for other in loads) > 1:
            continue
        flat = flatten(axes(anchor.shape), anchor.shape)
        position = invert(flatten(load.indices, anchor.shape), node.shape, flat, ix.product(anchor.shape))
        bodies = [replace(node.body, {load: result_of(load.dtype)}), *(operand.body for operand in anchor.operands)]
        if position is not None and bindings_needed(*bodies) <= limits.max_storage_buffers:
            return load, position
    return None


def form_kernels(graph: Graph, destination: Destination) -> list[Kernel]:
    limits = destination.limits
    anchors = {node: found for node in graph.nodes if (found := _find_anchor(node, graph.uses, limits))}
    claimed = {load.node for load, _ in anchors.values()}
    kernels = []
    for node in graph.nodes:
        if not node.operands or node in claimed or 0 in node.shape:
            continue
        anchor, position, epilogue = node, axes(node.shape), result_of(node.dtype)
        if node in anchors:
            load, position = anchors[node]
            anchor = load.node
            epilogue = Operand(node.shape, replace(node.operands[0].body, {load: result_of(load.dtype)})).at(position)
        offset = flatten(position, node.shape)
        assert ix.variables(offset) <= set(axis_vars(anchor.shape))
        sources = merge_sources(anchor.sources, node.sources)
        kernels.append(Kernel(anchor, choose_tile(anchor, destination), epilogue, offset, node, sources))
    return kernels
