"""Builds the nodes of one subgraph that its outputs need."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from flatbuffers import flexbuffers

from gpuconv import plugins
from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tensorflow.table import Complex, building
from gpuconv.importers.tflite import quantized
from gpuconv.importers.tflite.operators import OPERATORS, Context
from gpuconv.importers.tflite.options import TYPE_OPTIONS, element_type
from gpuconv.importers.tflite.reader import Model, Node, Subgraph, Tensor, callees
from gpuconv.importers.tflite.variables import Handle, Variables, touches_variables
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import FLOAT32, is_integer
from gpuconv.options import Interface

_ON_CODES = frozenset(["CAST", "BITCAST"])  # these take no notice of quantisation
_WRITERS = ("ASSIGN_VARIABLE", "CALL_ONCE")


def needed_nodes(model: Model, graph: Subgraph, outputs: Sequence[int]) -> list[Node]:
    """The nodes that the outputs depend on, and those that set variables. A file lists them in an order that runs.

    A model that is cut before it reads any variable has no use for them.
    """

    def needed(writers: bool) -> list[Node]:
        wanted, nodes = set(outputs), []
        for node in reversed(graph.nodes):
            if wanted.intersection(node.outputs) or (writers and touches_variables(model, node, _WRITERS)):
                wanted.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    if set(graph.outputs) <= set(outputs):
        return needed(True)
    return needed(any(touches_variables(model, node, ["READ_VARIABLE"]) for node in needed(False)))


def unsupported_nodes(model: Model, nodes: Sequence[Node]) -> Iterator[tuple[str, str]]:
    """(operator, node) for each that has no function, here or in a subgraph that is called."""
    pending, seen = list(nodes), set()
    for node in pending:
        if node.operator not in OPERATORS and not plugins.find(node.operator):
            yield node.operator, node.name
        for number in callees(node):
            if number not in seen and 0 <= number < len(model.subgraphs):
                seen.add(number)
                pending += needed_nodes(model, model.subgraphs[number], model.subgraphs[number].outputs)


class Importer:
    """What all subgraphs of one model share."""

    def __init__(self, model: Model, interface: Interface, entries: Sequence[int]) -> None:
        self.model, self.builder = model, Builder(interface)
        self.variables = Variables(self.builder, model, entries)
        self._constants: dict[int, Value] = {}  # so that the turns of a loop share their weights

    def call(self, number: int, inputs: Sequence[Value]) -> list[Value]:
        if not 0 <= number < len(self.model.subgraphs):
            raise ModelError(f"the model has no subgraph {number}")
        graph = self.model.subgraphs[number]
        return self.compute(graph, dict(zip(graph.inputs, inputs, strict=True)), graph.outputs)

    def compute(self, graph: Subgraph, inputs: dict[int, Value], outputs: Sequence[int]) -> list[Any]:
        """The real values of some tensors, from those of the inputs."""
        values: dict[int, Any] = {-1: None, **inputs}

        def value(index: int) -> Any:
            if index in values:
                return values[index]
            handle = self.variables.of_layer(graph.tensors[index])
            return self.variables.read(handle) if handle else self._constant(graph.tensors[index])

        for node in needed_nodes(self.model, graph, outputs):
            with building(self.builder, node.operator, node.name, [graph.tensors[n].name for n in node.outputs]):
                values.update(zip(node.outputs, self._apply(graph, node, list(map(value, node.inputs)))))
        return list(map(value, outputs))

    def _constant(self, tensor: Tensor) -> Value:
        if id(tensor) not in self._constants:
            if tensor.raw is not None:
                value = quantized.real_value(self.builder, tensor)
            elif tensor.variable or 0 in tensor.shape:
                value = self.builder.full(
                    tensor.shape, 0, FLOAT32 if tensor.quantization else element_type(tensor.type)
                )
            else:
                raise ModelError(f"the model reads a tensor {tensor.name!r} that nothing defines; export it again")
            self._constants[id(tensor)] = value
        return self._constants[id(tensor)]

    def _apply(self, graph: Subgraph, node: Node, inputs: list[Any]) -> list[Any]:
        outputs = [graph.tensors[index] for index in node.outputs]
        if custom := plugins.find(node.operator):
            results = custom(*inputs, **node.options, **_custom_options(node.custom))
            if len(results) < len(outputs):
                raise UnsupportedError(f"the plugin gives {len(results)} of its {len(outputs)} outputs")
            return list(map(_stored, results, outputs))
        operator = OPERATORS[node.operator]
        first = graph.tensors[node.inputs[0]] if node.inputs else None
        if first and node.operator in _ON_CODES:
            inputs[0] = quantized.to_codes(inputs[0], first)
        options = {name: element_type(value) if name in TYPE_OPTIONS else value for name, value in node.options.items()}
        context = Context(outputs, node.custom, self.call, self.variables, partial(self._keep, graph, node))
        results = operator(context, inputs, options)
        if len(results) < len(outputs):
            raise UnsupportedError(f"its output {outputs[len(results)].name!r} cannot be computed")
        if node.operator in _ON_CODES:
            return list(map(quantized.from_codes, results, outputs))
        if (
            first
            and first.quantization
            and operator.moves
            and all(t.quantization == first.quantization for t in outputs)
        ):
            return results
        return list(map(_stored, results, outputs))

    def _keep(self, graph: Subgraph, node: Node, place: int, value: Value) -> None:
        tensor = graph.tensors[node.inputs[place]]
        if handle := self.variables.of_layer(tensor):
            self.variables.assign(handle, quantized.on_grid(value, tensor) if tensor.quantization else value)
        elif tensor.variable:
            self.builder.notices.append(
                "recurrent layers start each run from zeros, where LiteRT goes on from the last run; "
                "for a model that is fed a frame at a time, give --keep-variables"
            )


def _custom_options(data: bytes | None) -> dict[str, Any]:
    """A FlexBuffer map by convention. Any other bytes are passed whole, as `options`."""
    with suppress(Exception):  # the reader has no error of its own
        if isinstance(options := flexbuffers.Loads(data), dict):
            return options
    return {"options": data} if data else {}


def _stored(x: Value | Complex | Handle, tensor: Tensor) -> Value | Complex | Handle:
    """A result as its tensor holds it."""
    if isinstance(x, Complex | Handle):
        return x
    if tensor.quantization:
        return quantized.on_grid(x, tensor)
    dtype = element_type(tensor.type)
    if x.dtype != dtype and not (is_integer(x.dtype) and is_integer(dtype)):
        raise UnsupportedError(f"it gives {x.dtype}, but the model expects {dtype}")
    return x.cast(dtype)
