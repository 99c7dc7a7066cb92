"""Branches and loops, which are followed at conversion."""

from gpuconv.importers.tensorflow.arguments import decided, iterations
from gpuconv.importers.tflite.operators.table import Context, op
from gpuconv.ir.builder import Value


@op("IF")
def branch(
    condition: Value, *inputs: Value, node: Context, then_subgraph_index: int, else_subgraph_index: int
) -> list[Value]:
    return node.call(then_subgraph_index if decided(condition) else else_subgraph_index, inputs)


@op("WHILE")
def loop(*inputs: Value, node: Context, cond_subgraph_index: int, body_subgraph_index: int) -> list[Value]:
    state = list(inputs)
    for _ in iterations():
        if not decided(node.call(cond_subgraph_index, state)[0]):
            break
        state = node.call(body_subgraph_index, state)
    return state
