"""Fusion. An elementwise chain becomes one Map, which joins its producer as an epilogue or its reader as a prologue."""

import dataclasses
from collections.abc import Callable

from gpuconv.ir import index as ix
from gpuconv.ir.control import with_reads
from gpuconv.ir.expr import Expr, Load, replace
from gpuconv.ir.few_rows import AttentionSum, MatVec
from gpuconv.ir.graph import Graph, Uses, inline, with_inputs
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Attention, Map, MatMul, Node, Operand, Reduce, Rows
from gpuconv.ir.shape import axes, flatten, invert, max_elements
from gpuconv.options import Destination
from gpuconv.schedule.kernel import bindings_needed, result_of

_HEAVY = MatMul | Attention | Reduce | Rows | MatVec | AttentionSum
_MAX_DEPTH = 64
_MAX_PARTS = 256
_TINY = 1 << 15  # computing this many elements twice costs less than a dispatch
_MAX_ATTENTION_LOADS = 6
_FEW_QUERIES, _FEW_KEYS = 32, 256


def own_outputs(graph: Graph) -> Graph:
    """Give a node of its own to all that the host reads or a variable takes, even if it repeats an input or another."""
    outputs: dict[str, Node] = {}
    for name, node in graph.outputs.items():
        outputs[name] = node if node.operands and node not in outputs.values() else Map.of(node.read(), (name,))
    graph = dataclasses.replace(graph, outputs=outputs, control=with_reads(graph.control, _copy))
    return graph.with_stores(lambda s: [dataclasses.replace(s, value=s.value if s.value.operands else _copy(s.value))])


def _copy(node: Node) -> Node:
    return Map.of(node.read(), node.sources[-1:])


def fuse(graph: Graph, destination: Destination) -> Graph:
    graph = _absorb(
        graph, destination, lambda reader, source: isinstance(reader, Map) and _repeats(reader, source) <= 1
    )
    uses = graph.uses

    def is_prologue(reader: Node, source: Node) -> bool:
        if isinstance(reader, MatMul) or find_anchor(source, uses, destination):
            return False
        if isinstance(reader, Attention):
            # Among many queries and keys, each is read again for every block of the others.
            queries, keys = map(ix.high, reader.operands[2].shape[-2:])
            again = queries > _FEW_QUERIES and keys > _FEW_KEYS and source not in reader.operands[2].inputs
            return len(source.operands[0].body.loads) <= (2 if again else _MAX_ATTENTION_LOADS)
        small = max_elements(reader.operands[0].shape) <= _TINY and len(_loads_of(reader, source)) == 1
        return small or _repeats(reader, source) <= 1.5

    return _absorb(graph, destination, is_prologue)


def _repeats(reader: Node, source: Node) -> float:
    """How many times over the reader would compute the source. A broadcast within one Map is a repeat too."""
    return len(_loads_of(reader, source)) * max_elements(reader.operands[0].shape) / max(max_elements(source.shape), 1)


def _loads_of(reader: Node, source: Node) -> set[Load]:
    return {load for operand in reader.operands for load in operand.body.loads if load.node is source}


def _absorb(graph: Graph, destination: Destination, wanted: Callable[[Node, Node], bool]) -> Graph:
    """From the outputs back, let each node compute the Maps that nothing else reads."""
    readers: dict[Node, set[Node | None]] = {node: set() for node in graph.nodes}
    for node in graph.nodes:
        for source in node.inputs:
            readers[source].add(node)
    for node in graph.roots:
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
                if _fits(candidate, destination):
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


def _fits(node: Node, destination: Destination) -> bool:
    bodies = [operand.body for operand in node.operands]
    if any(body.depth > _MAX_DEPTH or body.size > _MAX_PARTS for body in bodies):
        return False
    return bindings_needed(*bodies, output=node) <= destination.max_bindings


def find_anchor(node: Node, uses: Uses, destination: Destination) -> tuple[Load, tuple[Index, ...]] | None:
    """A load of a heavy node that this Map could be the epilogue of, and the Map's position in that node's axes."""
    if not isinstance(node, Map):
        return None
    loads = [load for load in node.body.loads if isinstance(load.node, _HEAVY)]
    for load in sorted(loads, key=lambda load: -load.node.serial):
        anchor = load.node
        if uses[anchor] != 1 or sum(other.node is anchor for other in loads) > 1:
            continue
        flat = flatten(axes(anchor.shape), anchor.shape)
        position = invert(flatten(load.indices, anchor.shape), node.shape, flat, ix.product(anchor.shape))
        bodies = [replace(node.body, {load: result_of(load.dtype)}), *(operand.body for operand in anchor.operands)]
        if position is not None and bindings_needed(*bodies, output=node) <= destination.max_bindings:
            return load, position
    return None


def epilogue_of(node: Node, load: Load, position: tuple[Index, ...]) -> Expr:
    """A Map's body, in the axes of the anchor that `find_anchor` gave it."""
    return Operand(node.shape, replace(node.operands[0].body, {load: result_of(load.dtype)})).at(position)
