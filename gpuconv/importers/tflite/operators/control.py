"""Branches, loops, calls and variables."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tensorflow import control
from gpuconv.importers.tflite.operators.table import Context, op
from gpuconv.importers.tflite.variables import Handle, handle_of, reached
from gpuconv.ir.builder import Value


class _Carrier:
    """Makes the variables that some subgraphs change into their last inputs and results."""

    def __init__(self, node: Context, numbers: Sequence[int], inputs: Sequence[Any]) -> None:
        self.node, self.variables = node, node.variables
        self.handles = self.variables.changing(reached(self.variables.model, numbers), inputs)
        self.inputs = [*inputs, *map(self.variables.read, self.handles)]

    def call(self, number: int, inputs: Sequence[Any]) -> list[Any]:
        results = self.node.call(number, self.unpack(inputs))
        return [*results, *map(self.variables.read, self.handles)]

    def test(self, number: int, inputs: Sequence[Any]) -> list[Any]:
        results, count = self.call(number, inputs), len(self.handles)
        if any(new is not old for new, old in zip(results[::-1][:count], inputs[::-1])):
            raise UnsupportedError("its condition changes a variable")
        return results

    def unpack(self, values: Sequence[Any]) -> list[Any]:
        own = len(values) - len(self.handles)
        self.variables.values.update(zip(self.handles, values[own:]))
        return list(values[:own])


@op("IF", structured=True)
def branch(
    condition: Value, *inputs: Any, node: Context, then_subgraph_index: int, else_subgraph_index: int
) -> list[Value]:
    numbers = then_subgraph_index, else_subgraph_index
    carrier = _Carrier(node, numbers, inputs)
    return carrier.unpack(control.branch(condition, *(partial(carrier.call, n, carrier.inputs) for n in numbers)))


@op("WHILE", structured=True)
def loop(*inputs: Any, node: Context, cond_subgraph_index: int, body_subgraph_index: int) -> list[Value]:
    carrier = _Carrier(node, [cond_subgraph_index, body_subgraph_index], inputs)
    condition, body = partial(carrier.test, cond_subgraph_index), partial(carrier.call, body_subgraph_index)
    return carrier.unpack(control.loop(node.variables.builder, condition, body, carrier.inputs))


@op("STABLEHLO_COMPOSITE", structured=True)
def composite(*inputs: Any, node: Context, decomposition_subgraph_index: int) -> list[Value]:
    """A fused operator, of which the file also holds the plain form."""
    return node.call(decomposition_subgraph_index, inputs)


@op("CALL_ONCE")
def call_once(*, node: Context, init_subgraph_index: int) -> list[Value]:
    node.variables.initialise(init_subgraph_index, node.call)
    return []


@op("VAR_HANDLE")
def variable(*, container: bytes | None = None, shared_name: bytes | None = None) -> list[Handle]:
    return [handle_of(shared_name, container)]


@op("READ_VARIABLE", structured=True)
def read_variable(handle: Handle, *, node: Context) -> Value:
    return node.variables.read(_checked(handle))


@op("ASSIGN_VARIABLE", structured=True)
def assign_variable(handle: Handle, value: Value, *, node: Context) -> list[Value]:
    node.variables.assign(_checked(handle), value)
    return []


def _checked(handle: Any) -> Handle:
    if not isinstance(handle, Handle):
        raise ModelError("its first input is not a variable")
    return handle
