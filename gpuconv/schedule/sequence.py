"""Turns a fused graph into a sequence of kernels that needs little memory."""

import dataclasses
from collections import Counter

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import Encoding
from gpuconv.ir.expr import Load
from gpuconv.ir.graph import Graph, merge_sources
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Map, Node
from gpuconv.ir.shape import axes, flatten, unflatten
from gpuconv.options import Destination
from gpuconv.schedule.fuse import epilogue_of, find_anchor
from gpuconv.schedule.kernel import Kernel, bindings_needed, result_of
from gpuconv.schedule.splitting.slicing import Unit, concatenated
from gpuconv.schedule.tiling.tiles import ElementTile


def form_kernels(graph: Graph, destination: Destination) -> list[Kernel]:
    anchors = {node: found for node in graph.nodes if (found := find_anchor(node, graph.uses, destination))}
    claimed = {load.node for load, _ in anchors.values()}
    writers: dict[Node, list[Kernel]] = {}
    for node in graph.nodes:
        if not node.operands or node in claimed or 0 in node.shape:
            continue
        if not destination.texels and (parts := _concat_in_place(node, graph, writers, destination)):
            writers[node] = parts
            continue
        anchor, position, epilogue = node, axes(node.shape), result_of(node.dtype)
        if node in anchors:
            load, position = anchors[node]
            anchor, epilogue = load.node, epilogue_of(node, load, position)
        sources = merge_sources(anchor.sources, node.sources)
        origin = anchors[node][0].indices if node in anchors else None
        writers[node] = [Kernel(anchor, epilogue, flatten(position, node.shape), node, sources, origin)]
    kernels = [kernel for group in writers.values() for kernel in group]
    kept = set(graph.outputs.values())
    return min(kernels, _frugal_order(kernels, kept), key=lambda order: peak_bytes(order, kept))


def _concat_in_place(
    node: Node, graph: Graph, writers: dict[Node, list[Kernel]], destination: Destination
) -> list[Kernel] | None:
    """Let the producers of a concatenation's parts write straight into it. Other parts are copied."""
    if not (found := concatenated(node)):
        return None
    axis, parts = found
    sources = [part.node.inputs[0] for _, part in parts]
    movable = [
        len(writers.get(source, ())) == 1
        and graph.uses[source] == sources.count(source) == 1
        and source.encoding is node.encoding
        and _reads_in_order(part.node.operands[0].body.loads[0], part.node)
        for source, (_, part) in zip(sources, parts)
    ]
    # Neighbours that must be copied share a kernel, as far as its bindings go.
    groups: list[list[int]] = []
    most = destination.max_bindings - bindings_needed(output=node)
    for number, moves in enumerate(movable):
        if moves or not groups or movable[groups[-1][0]] or len(groups[-1]) == most:
            groups.append([])
        groups[-1].append(number)
    copies = sum(not movable[group[0]] for group in groups)
    if (copies > 1 or not any(movable)) and Unit(node).bindings <= destination.max_bindings:
        return None  # one kernel that copies them all is cheaper
    bounds = [*(start for start, _ in parts), ix.high(node.shape[axis])]
    kernels = []
    for first, last in ((group[0], group[-1]) for group in groups):
        copy = Unit(node).part(axis, bounds[first], bounds[last + 1]).node
        if movable[first]:
            [kernel] = writers.pop(sources[first])
            position = list(unflatten(kernel.offset, copy.shape))
        else:
            kernel = Kernel(copy, result_of(copy.dtype), 0, copy, ())
            position = list(axes(copy.shape))
        position[axis] += bounds[first]
        offset, names = flatten(position, node.shape), merge_sources(kernel.sources, node.sources)
        kernels.append(dataclasses.replace(kernel, offset=offset, output=node, sources=names, partial=True))
    return kernels


def _reads_in_order(load: Load, reader: Node) -> bool:
    same_size = ix.product(load.node.shape) == ix.product(reader.shape)
    return same_size and _offset(load) == flatten(axes(reader.shape), reader.shape)


def _offset(load: Load) -> Index:
    return flatten(load.indices, load.node.shape)


def _is_temporary(node: Node, kept: set[Node]) -> bool:
    return bool(node.operands) and node not in kept


def peak_bytes(kernels: list[Kernel], kept: set[Node]) -> int:
    readers = Counter(node for kernel in kernels for node in kernel.inputs)
    live: set[Node] = set()
    peak = total = 0
    for kernel in kernels:
        if _is_temporary(kernel.output, kept) and kernel.output not in live:
            live.add(kernel.output)
            total += kernel.output.max_bytes
        peak = max(peak, total)
        readers.subtract(kernel.inputs)
        total -= sum(node.max_bytes for node in kernel.inputs if node in live and not readers[node])
    return peak


def _frugal_order(kernels: list[Kernel], kept: set[Node]) -> list[Kernel]:
    """The given order, except that a kernel which frees at least as much as it writes runs as soon as it can."""
    readers: dict[Node, list[Kernel]] = {}
    for kernel in kernels:
        for node in kernel.inputs:
            readers.setdefault(node, []).append(kernel)
    unwritten = Counter(kernel.output for kernel in kernels)
    unread = Counter({node: len(group) for node, group in readers.items()})
    order: dict[Kernel, None] = {}

    def pays(kernel: Kernel) -> bool:
        if kernel in order or any(unwritten[node] for node in kernel.inputs):
            return False
        freed = sum(node.max_bytes for node in kernel.inputs if _is_temporary(node, kept) and unread[node] == 1)
        return freed >= kernel.output.max_bytes * _is_temporary(kernel.output, kept)

    for first in kernels:
        pending = [first]
        while pending:
            kernel = pending.pop()
            if kernel not in order:
                order[kernel] = None
                unwritten[kernel.output] -= 1
                unread.subtract(kernel.inputs)
                touched = [kernel.output, *(node for node in kernel.inputs if unread[node] == 1)]
                pending += filter(pays, (other for node in touched for other in readers.get(node, [])))
    return list(order)


def overwrite_dead_inputs(kernels: list[Kernel], kept: set[Node], destination: Destination) -> list[Kernel]:
    """A kernel works in place where it reads each element of a dying tensor just before it writes that same place."""
    if destination.texels or len(set(kernels)) < len(kernels):
        return kernels
    last_reader = {node: kernel for kernel in kernels for node in kernel.inputs}
    result = []
    for kernel in kernels:
        anchor, output = kernel.anchor, kernel.output
        own = [*kernel.epilogue.loads, *(anchor.body.loads if isinstance(anchor, Map) else ())]
        blocked = isinstance(kernel.tile, ElementTile) and kernel.tile.block > 1  # its last block is computed twice
        dying = (
            node
            for node in dict.fromkeys(load.node for load in own)
            if last_reader[node] is kernel
            and _is_temporary(node, kept)
            and node.encoding is output.encoding is Encoding.WORD
            and (node.dtype, ix.product(node.shape)) == (output.dtype, ix.product(output.shape))
            and (isinstance(anchor, Map) or node not in anchor.inputs)
            and all(_offset(load) == kernel.offset for load in own if load.node is node)
        )
        # In a product's epilogue, each load would have to wait for the store before it.
        blocked |= destination.traits.workgroups and not isinstance(anchor, Map) and not destination.favor_memory
        possible = _is_temporary(output, kept) and not kernel.partial and not blocked
        result.append(dataclasses.replace(kernel, overwrites=next(dying, None)) if possible else kernel)
    return result
