"""Builds each node when its result is first asked for, following branches and unrolling loops on the way.

TensorFlow 1 writes control flow as dataflow. A Switch sends a value one way and marks the other way dead, a node
with a dead input is dead, and a Merge takes whichever input lives. Enter, NextIteration and Exit carry values
into a loop, round it and out of it. So a result belongs to a node and to a turn of each loop around it.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tensorflow.arguments import decided, iterations
from gpuconv.importers.tensorflow.table import building
from gpuconv.importers.tfjs.graph import lists  # noqa: F401  (importing it fills the table)
from gpuconv.importers.tfjs.graph.nodes import Function, FunctionName, Node, Port, TypeName, element_type, needed_nodes
from gpuconv.importers.tfjs.graph.operators import OPERATORS
from gpuconv.importers.tfjs.weights import Weights
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import INT32

Turns: TypeAlias = tuple[int, ...]  # of the enclosing loops, outermost first
Results: TypeAlias = Sequence[Any] | None  # None if the node is dead; a single dead output is None too
# A task yields each (node, turns) that it needs and is sent the results, so that deep graphs need no recursion.
Task: TypeAlias = Generator[tuple[str, Turns], Results, Any]

_OWN = frozenset(["Const", "Placeholder", "Switch", "Merge", "Enter", "Exit", "NextIteration"])


class Importer:
    """What the graph and the functions of one model share."""

    def __init__(self, weights: Weights, functions: Mapping[str, Function]) -> None:
        self.builder, self.weights, self.functions = Builder(), weights, functions
        self.constants: dict[str, Value] = {}

    def unsupported(self, nodes: Iterable[Node]) -> Iterator[tuple[str, str]]:
        """(operator, node) for each that has no function, here or in a function that is called."""
        pending, seen = list(nodes), set()
        for node in pending:
            if node.operator not in OPERATORS and node.operator not in _OWN:
                yield node.operator, node.name
            for name in node.attributes.values():
                if isinstance(name, FunctionName) and name not in seen:
                    seen.add(name)
                    function = self._function(name)
                    pending += needed_nodes(function.nodes, (p.node for p in function.results), function.parameters)

    def constant(self, name: str) -> Value:
        if name not in self.constants:
            self.constants[name] = self.builder.constant(self.weights.array(name))
        return self.constants[name]

    def attribute(self, value: Any) -> Any:
        if isinstance(value, FunctionName):
            return partial(self._call, self._function(value))
        return element_type(value) if isinstance(value, TypeName) else value

    def _function(self, name: str) -> Function:
        if name not in self.functions:
            raise ModelError(f"the model calls a function {name!r} that it does not have; export it again")
        return self.functions[name]

    def _call(self, function: Function, inputs: Sequence[Any]) -> list[Any]:
        return Flow(self, function.nodes, dict(zip(function.parameters, inputs, strict=True))).compute(function.results)


class Flow:
    """One run of a graph or a function."""

    def __init__(self, importer: Importer, nodes: Mapping[str, Node], inputs: Mapping[str, Any]) -> None:
        self.importer, self.nodes = importer, nodes
        self.done: dict[tuple[str, Turns], Results] = {(name, ()): [value] for name, value in inputs.items()}

    def compute(self, ports: Iterable[Port]) -> list[Any]:
        values = []
        for port in ports:
            values.append(_pick(self._results(port.node), port))
            if values[-1] is None:
                raise ModelError(f"{port.node!r} lies in a branch that is not taken, so it has no value")
        return values

    def _results(self, name: str) -> Results:
        tasks: dict[tuple[str, Turns], Task] = {}  # a stack, in which each waits for the next
        key: tuple[str, Turns] = name, ()
        while tasks or key not in self.done:
            if key in tasks:
                raise ModelError(f"the model has a cycle through {key[0]!r}; export it again")
            if key not in self.done:
                tasks[key] = self._task(self.nodes[key[0]], key[1])
            top = next(reversed(tasks))
            try:
                key = tasks[top].send(self.done.get(key))
            except StopIteration as finished:
                self.done[top], key = finished.value, top
                del tasks[top]
        return self.done[name, ()]

    def _value(self, port: Port, turns: Turns) -> Task:
        return _pick((yield port.node, turns), port)

    def _task(self, node: Node, turns: Turns) -> Task:
        if node.operator == "Merge":
            return (yield from self._merge(node, turns))
        if node.operator == "Exit":
            return (yield from self._exit(node, turns))
        if node.operator in ("Enter", "NextIteration") and not turns:
            raise _inside_loop(node)
        if node.operator == "Enter":
            turns = turns[:-1]
        for name in node.controls:
            if (yield name, turns) is None:
                return None
        inputs = []
        for port in node.inputs:
            inputs.append((yield from self._value(port, turns)))
            if inputs[-1] is None:
                return None
        with building(self.importer.builder, node.operator, node.name):
            return self._apply(node, inputs)

    def _apply(self, node: Node, inputs: list[Any]) -> Results:
        if node.operator == "Const":
            return [self.importer.constant(node.name)]
        if node.operator == "Switch":
            return [None, inputs[0]] if decided(inputs[1]) else [inputs[0], None]
        if node.operator in ("Enter", "NextIteration"):
            return inputs
        if node.operator == "Placeholder":
            raise ModelError("it is read where the model's inputs cannot be seen")
        attributes = {name: self.importer.attribute(value) for name, value in node.attributes.items()}
        return OPERATORS[node.operator](self.importer.builder, inputs, attributes)

    def _merge(self, node: Node, turns: Turns) -> Task:
        returning = [port for port in node.inputs if self._operator(port) == "NextIteration"]
        if returning and not turns:
            raise _inside_loop(node)
        again = bool(returning) and turns[-1] > 0
        for number, port in enumerate(node.inputs):
            if (port in returning) == again:
                value = yield from self._value(port, (*turns[:-1], turns[-1] - 1) if again else turns)
                if value is not None:
                    return [value, self.importer.builder.constant(number, INT32)]
        return None

    def _exit(self, node: Node, turns: Turns) -> Task:
        (port,) = node.inputs
        count = iterations()
        while True:
            with building(self.importer.builder, node.operator, node.name):
                turn = next(count)
            results = yield port.node, (*turns, turn)
            if results is None:  # the whole loop lies in a dead branch
                return None
            if (value := _pick(results, port)) is not None:
                return [value]

    def _operator(self, port: Port) -> str:
        return self.nodes[port.node].operator if port.node in self.nodes else ""


def _pick(results: Results, port: Port) -> Any:
    if results is not None and port.number >= len(results):
        raise UnsupportedError(f"output {port.number} of node {port.node!r} cannot be computed")
    return None if results is None else results[port.number]


def _inside_loop(node: Node) -> ModelError:
    return ModelError(f"an output depends on {node.name!r} from inside its loop; choose a tensor outside the loop")
