"""Branches and loops."""

from functools import partial

from gpuconv.importers.tensorflow import control
from gpuconv.importers.tflite.operators.table import Context, op
from gpuconv.ir.builder import Value


@op("IF")
def branch(
    condition: Value, *inputs: Value, node: Context, then_subgraph_index: int, else_subgraph_index: int
) -> list[Value]:
    then, otherwise = (partial(node.call, number, inputs) for number in (then_subgraph_index, else_subgraph_index))
    return control.branch(condition, then, otherwise)


@op("WHILE")
def loop(*inputs: Value, node: Context, cond_subgraph_index: int, body_subgraph_index: int) -> list[Value]:
    condition, body = (partial(node.call, number) for number in (cond_subgraph_index, body_subgraph_index))
    return control.loop(inputs[0].builder, condition, body, inputs)
