"""A plugin's WGSL reads plain tensors, and fuses with nothing."""

import dataclasses

from gpuconv.ir.expr import Load
from gpuconv.ir.graph import Graph, Uses
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Constant, Foreign, Map, Node, Operand
from gpuconv.ir.shape import axes
from gpuconv.passes.cleanup import is_static


def store_foreign_operands(graph: Graph) -> Graph:
    """Each operand gets a binding of its own. A result that leaves the graph is copied, so that it lies in scratch."""
    stored = set(graph.roots)

    def whole(operand: Operand, node: Node, taken: list[Node]) -> Node:
        load = operand.body
        if isinstance(load, Load) and operand == load.node.read() and load.node not in taken:
            return load.node
        copy = Map.of(operand, node.sources)
        return Constant(data=evaluate(copy)) if is_static(operand) and not operand.inputs else copy

    originals = iter(graph.nodes)

    def store_operands(node: Node, uses: Uses) -> Node | None:
        is_root = next(originals) in stored
        if not isinstance(node, Foreign):
            return None
        taken: list[Node] = []
        for operand in node.operands:
            taken.append(whole(operand, node, taken))
        new = dataclasses.replace(node, operands=tuple(Operand(s.shape, Load(s, axes(s.shape))) for s in taken))
        return Map.of(new.read(), node.sources) if is_root else new

    return graph.rewrite(store_operands) if any(isinstance(node, Foreign) for node in graph.nodes) else graph
