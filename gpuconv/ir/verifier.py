"""Checks that a graph is well formed. A failure is a fault in gpuconv, never in the model."""

from gpuconv.ir.expr import Lookup, Param, walk
from gpuconv.ir.graph import Graph
from gpuconv.ir.nodes import Attention, Conv, Input, MatMul, Node, Reduce, Rows
from gpuconv.ir.shape import axis_vars


def verify(graph: Graph) -> None:
    for node in graph.nodes:
        assert type(node) is not Input or node in graph.inputs, f"{node} is not an input of the graph"
        assert _shapes_agree(node), f"{node} has operands of shapes {[operand.shape for operand in node.operands]}"
        for number, operand in enumerate(node.operands):
            free = {var for var in operand.body.variables if not isinstance(var, Lookup)}
            assert free <= set(axis_vars(operand.shape)), f"{node} uses variables that are not its axes: {free}"
            assert operand.body.symbols <= set(graph.symbols), f"{node} uses an undeclared symbol"
            given = number if isinstance(node, Rows) else int(isinstance(node, Attention) and number == 2)
            params = [part.number for part in walk(operand.body) if isinstance(part, Param)]
            assert all(param < given for param in params), f"{node} uses a parameter that nothing supplies"


def _shapes_agree(node: Node) -> bool:
    shapes = [operand.shape for operand in node.operands]
    if isinstance(node, Reduce):
        return 0 < node.count <= len(shapes[0])
    if isinstance(node, Rows):
        return len(set(shapes)) == 1 and len(shapes) == len(node.ops) + 1
    if isinstance(node, MatMul):
        return shapes[0][:-2] == shapes[1][:-2] and shapes[0][-1] == shapes[1][-2]
    if isinstance(node, Conv):
        return shapes[0][-1] == shapes[1][-2] * node.groups and len(shapes[0]) == len(shapes[1])
    if isinstance(node, Attention):
        q, k, score, v = shapes
        return score == (*q[:-1], k[-2]) and k == (*v[:-1], q[-1]) and q[:-2] == v[:-2]
    return True
