"""Builds each node when its result is first asked for.

TensorFlow 1 writes a branch as dataflow. A Switch sends a value one way and marks the other way dead, a node with a
dead input is dead, and a Merge takes whichever input lives. If only a run can decide a Switch, what follows it waits
until a Merge joins both ways, and is built there, once for each.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from gpuconv import plugins
from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tensorflow import control
from gpuconv.importers.tensorflow.arguments import decided
from gpuconv.importers.tensorflow.table import building
from gpuconv.importers.tfjs.graph import lists  # noqa: F401  (importing it fills the table)
from gpuconv.importers.tfjs.graph.frames import Frame, read_frame, returns, upstream
from gpuconv.importers.tfjs.graph.nodes import Function, FunctionName, Node, Port, TypeName, element_type, needed_nodes
from gpuconv.importers.tfjs.graph.operators import OPERATORS
from gpuconv.importers.tfjs.weights import Weights
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import INT32
from gpuconv.options import Interface

# None if the node is dead, or it may be Waiting. So may a single output.
Results: TypeAlias = "Sequence[Any] | Waiting | None"
# A task yields each node that it needs and is sent the results, so that deep graphs need no recursion.
Task: TypeAlias = Generator[str, Results, Any]
Way: TypeAlias = tuple[Value, bool]  # a condition, and whether it holds

SUPPORTED = frozenset([*OPERATORS, "Const", "Placeholder", "Switch", "Merge", "Enter", "Exit", "NextIteration"])


class Importer:
    """What the graph and the functions of one model share."""

    def __init__(self, weights: Weights, functions: Mapping[str, Function], interface: Interface) -> None:
        self.builder, self.weights, self.functions = Builder(interface), weights, functions
        self.constants: dict[str, Value] = {}

    def unsupported(self, nodes: Iterable[Node]) -> Iterator[tuple[str, str]]:
        """(operator, node) for each that has no function, here or in a function that is called."""
        pending, seen = list(nodes), set()
        for node in pending:
            if node.operator not in SUPPORTED and not plugins.find(node.operator):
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
        given = dict(zip(function.parameters, inputs, strict=True))
        return Flow.of(self, function.nodes, given).compute(function.results)


@dataclass(frozen=True)
class Waiting:
    """A result that lives only if the run goes all these ways."""

    ways: tuple[Way, ...]


class Flow:
    """One pass over a graph, a function, a side of a branch or a trip of a loop."""

    def __init__(
        self,
        importer: Importer,
        nodes: Mapping[str, Node],
        done: dict[str, Results],
        taken: Mapping[Value, bool] | None = None,
    ) -> None:
        self.importer, self.builder, self.nodes, self.done = importer, importer.builder, nodes, done
        self.taken = taken or {}  # the ways of the enclosing branches
        self.tasks: dict[str, Task] = {}  # a stack, in which each waits for the next

    @staticmethod
    def of(importer: Importer, nodes: Mapping[str, Node], inputs: Mapping[str, Any]) -> Flow:
        return Flow(importer, nodes, {name: [value] for name, value in inputs.items()})

    def compute(self, ports: Iterable[Port]) -> list[Any]:
        values = []
        for port in ports:
            values.append(_pick(self._results(port.node), port))
            if values[-1] is None or isinstance(values[-1], Waiting):
                taken = "is not" if values[-1] is None else "may not be"
                raise ModelError(f"{port.node!r} lies in a branch that {taken} taken, so it has no value")
        return values

    def _results(self, name: str) -> Results:
        key, tasks = name, self.tasks
        while tasks or key not in self.done:
            if key in tasks:
                raise ModelError(f"the model has a cycle through {key!r}; export it again")
            if key not in self.done:
                tasks[key] = self._task(self.nodes[key])
            top = next(reversed(tasks))
            try:
                key = tasks[top].send(self.done.get(key))
            except StopIteration as finished:
                self.done[top], key = finished.value, top
                del tasks[top]
        return self.done[name]

    def _task(self, node: Node) -> Task:
        if node.operator == "Enter" or returns(self.nodes, node):
            raise ModelError(f"an output depends on {node.name!r} from inside its loop; choose a tensor outside it")
        if node.operator == "Merge":
            return (yield from self._merge(node))
        if node.operator == "Exit":
            return (yield from self._loop(node))
        inputs = yield from self._inputs([node])
        if not isinstance(inputs, list):
            return inputs
        with building(self.builder, node.operator, node.name, [f"{node.name}:0"]):
            return self._apply(node, inputs)

    def _inputs(self, nodes: Iterable[Node]) -> Task:
        """The values that the nodes read, unless one is dead or waits."""
        inputs = []
        ways: list[Way] = []
        for node in nodes:
            for name, port in (*((name, None) for name in node.controls), *((port.node, port) for port in node.inputs)):
                found = yield name
                if port:
                    inputs.append(found := _pick(found, port))
                if found is None:
                    return None
                ways += found.ways if isinstance(found, Waiting) else ()
        return Waiting(tuple(dict.fromkeys(ways))) if ways else inputs

    def _apply(self, node: Node, inputs: list[Any]) -> Results:
        if node.operator == "Const":
            return [self.importer.constant(node.name)]
        if node.operator == "Switch":
            value, condition = inputs
            holds = self.taken[condition] if condition in self.taken else decided(condition)
            if holds is None:
                return [Waiting(((condition, side),)) for side in (False, True)]
            return [None, value] if holds else [value, None]
        if node.operator == "NextIteration":
            return inputs
        if node.operator == "Placeholder":
            raise ModelError("it is read where the model's inputs cannot be seen")
        attributes = {name: self.importer.attribute(value) for name, value in node.attributes.items()}
        if custom := plugins.find(node.operator):
            return custom(*inputs, **attributes)
        return OPERATORS[node.operator](self.builder, inputs, attributes)

    def _merge(self, node: Node) -> Task:
        found = yield from self._choice(node)
        if not isinstance(found, Value):
            return found
        # A branch has a Merge for each result. They are built together, so that what they share runs once.
        group = [node.name]
        for other in self.nodes.values():
            if self._may_join(other, node) and (yield from self._choice(other)) is found:
                group.append(other.name)

        def side(holds: bool) -> list[Any]:
            done = {name: results for name, results in self.done.items() if not _waits(results)}
            flow = Flow(self.importer, self.nodes, done, {**self.taken, found: holds})
            return flow.compute(Port(name, number) for name in group for number in (0, 1))

        with building(self.builder, node.operator, node.name, group):
            values = control.branch(found, partial(side, True), partial(side, False))
        self.done.update((name, values[2 * n : 2 * n + 2]) for n, name in enumerate(group))
        return values[:2]

    def _choice(self, merge: Node) -> Task:
        """The results of a Merge, or else the condition that chooses between its inputs."""
        options: list[tuple[Way, ...]] = []
        for number, port in enumerate(merge.inputs):
            value = _pick((yield port.node), port)
            if value is not None and not isinstance(value, Waiting) and not options:
                return [value, self.builder.constant(number, INT32)]
            if value is not None:
                options.append(value.ways if isinstance(value, Waiting) else ())
        if not options:
            return None
        if shared := tuple(way for way in options[0] if all(way in ways for ways in options)):
            return Waiting(shared)  # it lies within another branch
        opposed = (c for c, holds in options[0] if any((c, not holds) in ways for ways in options))
        return next(opposed, options[0][0][0])

    def _may_join(self, other: Node, merge: Node) -> bool:
        """Whether a node is a Merge in the same scope and loop, which needs nothing that is being built."""
        if other.operator != "Merge" or other.name in self.done or _scope(other) != _scope(merge):
            return False
        within, own = upstream(self.nodes, [other.name], self.done)
        return self.tasks.keys().isdisjoint(within) and all(node.operator != "Enter" for node in own)

    def _loop(self, node: Node) -> Task:
        with building(self.builder, node.operator, node.name):
            frame = read_frame(self.nodes, node)
        inputs = yield from self._inputs(frame.enters)
        if not isinstance(inputs, list):
            return inputs
        with building(self.builder, node.operator, node.name, list(frame.exits)):
            entered = dict(zip((enter.name for enter in frame.enters), inputs, strict=True))
            condition = partial(self._trip, frame, entered, [frame.condition])
            body = partial(self._trip, frame, entered, [ring.next for ring in frame.rings])
            values = control.loop(self.builder, condition, body, [entered[ring.enter] for ring in frame.rings])
        last = {ring.merge: value for ring, value in zip(frame.rings, values)}
        self.done.update((name, [last[merge]]) for name, merge in frame.exits.items())
        return self.done[node.name]

    def _trip(self, frame: Frame, entered: Mapping[str, Any], ports: Sequence[Port], state: Sequence[Any]) -> list[Any]:
        merged = {ring.merge: value for ring, value in zip(frame.rings, state)}
        flow = Flow.of(self.importer, frame.nodes, {**entered, **merged})
        flow.done.update((name, [None, merged[merge]]) for name, merge in frame.switches.items())
        return flow.compute(ports)


def _pick(results: Results, port: Port) -> Any:
    if results is None or isinstance(results, Waiting):
        return results
    if port.number >= len(results):
        raise UnsupportedError(f"output {port.number} of node {port.node!r} cannot be computed")
    return results[port.number]


def _waits(results: Results) -> bool:
    return isinstance(results, Waiting) or any(isinstance(result, Waiting) for result in results or ())


def _scope(node: Node) -> str:
    return node.name.rpartition("/")[0]
