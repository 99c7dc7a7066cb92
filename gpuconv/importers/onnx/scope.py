"""Builds the nodes of a graph, a branch or a function body, each when its result is first asked for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import onnx

from gpuconv import plugins
from gpuconv.errors import Error, ModelError, UnsupportedError
from gpuconv.importers.calling import MALFORMED
from gpuconv.importers.onnx import operators, table  # noqa: F401  (importing `operators` fills the table)
from gpuconv.importers.onnx.functions import function_schema, standard_function
from gpuconv.importers.onnx.order import needed_nodes
from gpuconv.importers.onnx.reader import is_packed, read_codes, read_sparse, read_tensor
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.recorder import Frame
from gpuconv.nn.control import Diverges, branch_on
from gpuconv.nn.quantization import SubByte
from gpuconv.options import Interface

_MAX_FORKS = 3  # each doubles the rest of the model
_READ_SUB_BYTES = ("QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized")


class Importer:
    """What all scopes of one model share."""

    def __init__(self, model: onnx.ModelProto, folder: Path | None, interface: Interface | None = None) -> None:
        self.builder, self.folder = Builder(interface), folder
        declared = (*model.graph.output, *model.graph.value_info)
        self.dim_names = {i.name: [d.dim_param for d in i.type.tensor_type.shape.dim if d.dim_param] for i in declared}
        self.functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self.surveyed: set[int] = set()  # the functions whose bodies have been searched for unsupported operators
        self.unsupported: dict[tuple[str, str], None] = {}  # (operator, node)


class _Blocked(UnsupportedError):
    """A tensor depends on an unsupported operator. The rest is still built, so that one error can list them all."""


@dataclass
class Scope:
    importer: Importer
    nodes: Sequence[onnx.NodeProto]
    opsets: Mapping[str, int]
    weights: Mapping[str, Any] = field(default_factory=dict)
    values: dict[str, Value | None] = field(default_factory=dict)  # None is an input that a function's caller omitted
    parent: Scope | None = None
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # of the enclosing function
    caller: str = ""  # the node that stands for all of this scope's in profiles, where they are not the model's own
    prefix: str = ""
    forks: int = 0  # how often this scope has been copied for the sides of a branch
    is_model: bool = False  # whether its results are the model's outputs

    def __post_init__(self) -> None:
        self.frame: Frame = self.importer.builder.frame
        self.codes: dict[str, SubByte] = {}

    @staticmethod
    def of_model(importer: Importer, model: onnx.ModelProto) -> Scope:
        return Scope(importer, model.graph.node, _opsets(model), _weights(model.graph), is_model=True)

    @cached_property
    def producers(self) -> dict[str, onnx.NodeProto]:
        return {name: node for node in self.nodes for name in node.output if name}

    def compute(self, names: Sequence[str]) -> list[Value]:
        """Build the named tensors, and whatever they need."""
        nodes = needed_nodes(self.producers, names, self.values)
        self.note_unsupported(nodes)
        for node in nodes:
            if self._supports(node) and not any(name in self.values for name in node.output):
                try:
                    with suppress(_Blocked):
                        self._build(node)
                except Diverges as error:
                    builder = self.importer.builder
                    in_reach = error.frame is builder.frame or builder.follows_from_inputs(error.condition)
                    must_fix = error.input_to_fix and not builder.interface.sizes_from_inputs
                    if not in_reach or must_fix or self.forks == _MAX_FORKS:
                        raise
                    return self._fork(error, node, names)
        results = [self._value(name) for name in names]
        if None in results:
            raise ModelError(f"the output {names[results.index(None)]!r} has no value")
        return [result for result in results if result is not None]

    def _fork(self, error: Diverges, node: onnx.NodeProto, names: Sequence[str]) -> list[Value]:
        """Build the rest once for each side of a branch whose results differ in rank, as torch's squeeze(dim) does."""
        builder = self.importer.builder

        def side() -> list[Value]:
            return replace(self, values=dict(self.values), forks=self.forks + 1).compute(names)

        outer, builder.source = builder.source, self._name(node)
        try:
            return branch_on(builder, error.condition, side, side, outputs=names if self.is_model else ())
        except Diverges:  # the scope around this one may fork in its turn
            raise error from None
        finally:
            builder.source = outer

    def note_unsupported(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for node in nodes:
            if not self._supports(node):
                self.importer.unsupported[_operator_name(node), self._name(node)] = None
            elif (function := self._local_function(node)) and id(function) not in self.importer.surveyed:
                self.importer.surveyed.add(id(function))
                body = self._body(function, node)
                wanted = [formal for formal, actual in zip(function.output, node.output) if actual]
                body.note_unsupported(needed_nodes(body.producers, wanted))

    def _value(self, name: str) -> Value | None:
        if name in self.values or not name:
            return self.values.get(name)
        if name in self.producers:
            raise _Blocked(f"{name!r} depends on an unsupported operator")
        if name in self.weights:
            self.values[name] = self.importer.builder.constant(self._tensor(self.weights[name]))
        elif self.parent:
            self.values[name] = self.parent._capture(name)
        else:
            raise ModelError(f"the model reads a tensor {name!r} that nothing defines; export it again")
        return self.values[name]

    def _capture(self, name: str) -> Value | None:
        with self.importer.builder.within(self.frame):
            return self.compute([name])[0] if name in self.producers else self._value(name)

    def _inputs(self, node: onnx.NodeProto) -> list[Value | None]:
        for name in node.input if self.parent else ():
            with suppress(_Blocked):  # one blocked input must not hide what the others need
                self._input(node, name)
        inputs = [self._input(node, name) for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs

    def _input(self, node: onnx.NodeProto, name: str) -> Value | None:
        """Widening 4-bit weights to bytes changes no result, as long as they are only dequantised."""
        owner = self._owner(name)
        weight = owner.weights.get(name)
        if node.op_type not in _READ_SUB_BYTES or not isinstance(weight, onnx.TensorProto) or not is_packed(weight):
            return self._value(name)
        if name not in owner.codes:  # readers share one constant, so that it is stored once
            bits = int(onnx.TensorProto.DataType.Name(weight.data_type)[-1])
            owner.codes[name] = SubByte(self.importer.builder.constant(read_codes(weight, self.importer.folder)), bits)
        return owner.codes[name]

    def _owner(self, name: str) -> Scope:
        """The scope that defines a tensor."""
        is_own = name in self.weights or name in self.producers or name in self.values
        return self if is_own or not self.parent else self.parent._owner(name)

    def _name(self, node: onnx.NodeProto) -> str:
        return self.caller or self.prefix + (node.name or next((name for name in node.output if name), node.op_type))

    def _key(self, node: onnx.NodeProto) -> tuple[str, str, int]:
        return _domain(node.domain), node.op_type, self.opsets.get(_domain(node.domain), 1)

    def _local_function(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self.importer.functions.get((_domain(node.domain), node.op_type, node.overload))

    def _supports(self, node: onnx.NodeProto) -> bool:
        key = self._key(node)
        return bool(
            plugins.find(key[1], key[0]) or self._local_function(node) or table.find(*key) or function_schema(*key)
        )

    def _build(self, node: onnx.NodeProto) -> None:
        builder, outputs = self.importer.builder, _without_omitted(node.output)
        outer, builder.source = (builder.source, builder.aliases), self._name(node)
        if not self.caller:
            builder.aliases = [
                alias for name in outputs if name for alias in (name, *self.importer.dim_names.get(name, ()))
            ]
        label = f"{_operator_name(node)} node {self._name(node)!r}"
        try:
            results = self._apply(self._with_attributes(node), self._inputs(node), outputs)
            if missing := [name for name in outputs if name and name not in results]:
                raise UnsupportedError(f"its output {missing[0]!r} cannot be computed")
        except Error as error:
            raise error.reworded(str(error) if self.caller else f"{label}: {error}") from None
        except MALFORMED as error:
            raise ModelError(f"{label} is malformed: {error}") from error
        finally:
            builder.source, builder.aliases = outer
        self.values.update((name, value) for name, value in results.items() if name)

    def _apply(self, node: onnx.NodeProto, inputs: list[Value | None], outputs: list[str]) -> dict[str, Value]:
        domain, name, opset = self._key(node)
        if custom := plugins.find(name, domain):
            return dict(zip(outputs, custom(*inputs, **{a.name: self._attribute(a) for a in node.attribute})))
        if function := self._local_function(node):
            body = self._body(function, node)
        elif operator := table.find(domain, name, opset):
            attributes = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
            context = table.Context(self.importer.builder, opset, len(outputs))
            return dict(zip(outputs, operator(context, inputs, attributes)))
        else:
            function = standard_function(function_schema(domain, name, opset), opset, node, inputs)
            body = replace(self._body(function, node), caller=self._name(node))
        if len(inputs) > len(function.input):
            raise ModelError(f"it has {len(inputs)} inputs, but its function takes {len(function.input)}")
        body.values = {**dict.fromkeys(function.input), **dict(zip(function.input, inputs))}
        wanted = {actual: formal for actual, formal in zip(outputs, function.output) if actual}
        return dict(zip(wanted, body.compute(list(wanted.values()))))

    def _body(self, function: onnx.FunctionProto, node: onnx.NodeProto) -> Scope:
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
        opsets = {**self.opsets, **_opsets(function)}
        return Scope(self.importer, function.node, opsets, attributes=attributes, prefix=f"{self._name(node)}/")

    def _subgraph(self, graph: onnx.GraphProto, *inputs: Value) -> list[Value]:
        weights = _weights(graph)
        names = [info.name for info in graph.input if info.name not in weights]
        values: dict[str, Value | None] = dict(zip(names, inputs, strict=True))
        scope = replace(self, nodes=graph.node, weights=weights, values=values, parent=self, is_model=False)
        return scope.compute([info.name for info in graph.output])

    def _with_attributes(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """The node, with references to the enclosing function's attributes filled in."""
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        result = onnx.NodeProto()
        result.CopyFrom(node)
        del result.attribute[:]
        for attribute in node.attribute:
            given = self.attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if given is not None:
                if attribute.ref_attr_name and given.HasField("g"):
                    raise UnsupportedError("a graph cannot be passed to a function; inline the model's functions")
                result.attribute.append(given)
                result.attribute[-1].name = attribute.name
        return result

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self._tensor(value)
        if isinstance(value, onnx.GraphProto):
            return partial(self._subgraph, value)
        if attribute.type == onnx.AttributeProto.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if isinstance(value, bytes) else value

    def _tensor(self, tensor: Any) -> Any:
        read = read_sparse if isinstance(tensor, onnx.SparseTensorProto) else read_tensor
        return read(tensor, self.importer.folder)


def _weights(graph: onnx.GraphProto) -> dict[str, Any]:
    return {**{t.name: t for t in graph.initializer}, **{t.values.name: t for t in graph.sparse_initializer}}


def _opsets(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in owner.opset_import}


def _without_omitted(names: Iterable[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _operator_name(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type
