"""What a TFLite model keeps from one run to the next: resource variables, and the state of recurrent layers.

Each that a run may change becomes an input and an output, which the compiler joins as state.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tflite.options import element_type
from gpuconv.importers.tflite.reader import Model, Node, Subgraph, Tensor, callees
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import BOOL, FLOAT32, DType
from gpuconv.ir.shape import describe

_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


@dataclass(frozen=True)
class Handle:
    """What VAR_HANDLE gives."""

    name: str


def handle_of(shared_name: bytes | None, container: bytes | None) -> Handle:
    return Handle("/".join(part.decode(errors="replace") for part in (container, shared_name) if part) or "variable")


def reached(model: Model, numbers: Iterable[int]) -> list[Subgraph]:
    """Some subgraphs and all that they call, but for those that only initialise."""
    found = list(dict.fromkeys(number for number in numbers if 0 <= number < len(model.subgraphs)))
    for number in found:
        called = (n for node in model.subgraphs[number].nodes if node.operator != "CALL_ONCE" for n in callees(node))
        found += [n for n in dict.fromkeys(called) if n not in found and 0 <= n < len(model.subgraphs)]
    return [model.subgraphs[number] for number in found]


def touches_variables(model: Model, node: Node, operators: Sequence[str] = _ACCESSES) -> bool:
    """Whether the node, or one that it calls, is among the operators."""
    inner = (each for graph in reached(model, callees(node)) for each in graph.nodes)
    return node.operator in operators or any(each.operator in operators for each in inner)


@dataclass
class Variables:
    """Their values at the point that importing has reached. `entries` are the subgraphs that the bundle can run."""

    builder: Builder
    model: Model
    entries: Sequence[int]
    values: dict[Handle, Value] = field(default_factory=dict)
    initial: dict[Handle, Value] = field(default_factory=dict)
    initialised: set[int] = field(default_factory=set)  # by these subgraphs
    _initialising: bool = False

    def __post_init__(self) -> None:
        self._tensors: dict[Handle, Tensor] = {}  # that show each variable's shape and type
        self._assigned: set[Handle | None] = set()  # None is a handle that was passed in, and so may be any
        self._layers: dict[int, Handle] = {}
        self._held: dict[str, Value] = {}  # the inputs
        self._unchanged: dict[Handle, Value] = {}  # the values at the start of a run
        for graph in reached(self.model, self.entries):
            handles = {
                node.outputs[0]: handle_of(node.options.get("shared_name"), node.options.get("container"))
                for node in graph.nodes
                if node.operator == "VAR_HANDLE" and node.outputs
            }
            for node in (node for node in graph.nodes if node.operator in _ACCESSES and node.inputs):
                if handle := handles.get(node.inputs[0]):
                    self._tensors.setdefault(handle, graph.tensors[(node.inputs + node.outputs)[-1]])
                if node.operator == "ASSIGN_VARIABLE":
                    self._assigned.add(handle)
            for tensor in graph.tensors if self.builder.interface.keep_variables else ():
                if tensor.variable and tensor.raw is None:
                    self._keep(tensor)

    def _keep(self, tensor: Tensor) -> None:
        handle = Handle(tensor.name)
        while handle in self._tensors:
            handle = Handle(handle.name + "'")
        self._layers[id(tensor)], self._tensors[handle] = handle, tensor
        self._assigned.add(handle)

    def of_layer(self, tensor: Tensor) -> Handle | None:
        """The variable that a recurrent layer's state is kept in, if it is kept."""
        return self._layers.get(id(tensor))

    def initialise(self, number: int, call: Callable[[int, Sequence[Value]], Any]) -> None:
        """Run a subgraph at conversion."""
        if number not in self.initialised:
            self.initialised.add(number)
            running, self.values, self._initialising = self.values, self.initial, True
            call(number, [])
            self.values, self._initialising = running, False

    def read(self, handle: Handle) -> Value:
        if handle not in self.values:
            first = self.initial.get(handle) or self._zeros(handle)
            self.values[handle] = self._carried(handle, first) if self._changes(handle) else first
        return self.values[handle]

    def assign(self, handle: Handle, value: Value) -> None:
        if not self._initialising:
            if handle not in self.initial and handle not in self._tensors:
                self.initial[handle] = self.builder.full(value.shape, 0, value.dtype)
            old = self.read(handle)
            message = f"a variable of {old.dtype}{describe(old.shape)} cannot take {value.dtype}{describe(value.shape)}"
            if (old.rank, old.dtype) != (value.rank, value.dtype):
                raise UnsupportedError(message)
            for a, b in zip(old.shape, value.shape):
                self.builder.require_equal(a, b, message)
            if value.shape != old.shape:
                value = self.builder.map(old.shape, lambda *i, new=value: new[i])
        self.values[handle] = value

    def changing(self, graphs: Iterable[Subgraph], passed: Iterable[Any]) -> list[Handle]:
        """Those that a branch or a loop has to carry: the ones that its subgraphs name, or are `passed`."""
        found = [item for item in passed if isinstance(item, Handle)]
        for graph in graphs:
            found += [self._layers[id(tensor)] for tensor in graph.tensors if id(tensor) in self._layers]
            names = (node.options for node in graph.nodes if node.operator == "VAR_HANDLE")
            found += [handle_of(each.get("shared_name"), each.get("container")) for each in names]
        known = {*self._tensors, *self.initial, *self.values}
        return [handle for handle in dict.fromkeys(found) if handle in known and self._changes(handle)]

    def outputs(self) -> dict[str, Value]:
        """What the next run starts from."""
        results = dict(self._held)
        for handle, value in self.values.items():
            if handle in self._unchanged and value.node is not self._unchanged[handle].node:
                written = {handle.name: value, _flag(handle): self.builder.constant(True)}
                results |= {name: each for name, each in written.items() if name in results}
        return {self.state[name]: value for name, value in results.items()}

    @property
    def state(self) -> dict[str, str]:
        """Each input with its output."""
        return {name: f"{name}:next" for name in self._held}

    @property
    def names(self) -> set[str]:
        """Of the inputs that it may add."""
        return {name for handle in self._tensors for name in (handle.name, _flag(handle))}

    def _changes(self, handle: Handle) -> bool:
        return not self._initialising and not self._assigned.isdisjoint([handle, None])

    def _zeros(self, handle: Handle) -> Value:
        if (tensor := self._tensors.get(handle)) is None:
            raise ModelError(f"the variable {handle.name!r} is read before it has a value")
        return self.builder.full(tensor.shape, 0, FLOAT32 if tensor.quantization else element_type(tensor.type))

    def _carried(self, handle: Handle, first: Value) -> Value:
        """State starts as zeros, so a variable that starts as anything else has a flag that says it has been set."""
        shape = [ix.fixed(size, "the size of a variable") for size in first.shape]
        held = self._input(handle.name, shape, first.dtype)
        if first.array("the first value of a variable").any():
            held = ops.where(self._input(_flag(handle), (), BOOL), held, first)
        self._unchanged[handle] = held
        return held

    def _input(self, name: str, shape: Sequence[int], dtype: DType) -> Value:
        self._held[name] = self.builder.input(name, shape, dtype)
        return self._held[name]


def _flag(handle: Handle) -> str:
    return f"{handle.name}:set"
