"""Looks over a parsed ONNX model before anything is built from it."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import onnx

from gpuconv.importers.bounds import check_nesting, check_sparse
from gpuconv.importers.onnx.order import subgraphs


def checked(model: onnx.ModelProto, *, in_place: bool) -> onnx.ModelProto:
    """The model, if it is within the caps, with all its names as text."""
    _check_nesting(model)
    messages = list(_messages(model))
    if any(_undecoded(message) for message in messages):
        if not in_place:
            return checked(onnx.ModelProto.FromString(model.SerializeToString()), in_place=True)
        for message in messages:
            _decode_names(message)
    check_sparse((part.values.name, list(part.dims)) for part in messages if isinstance(part, onnx.SparseTensorProto))
    return model


def _check_nesting(model: onnx.ModelProto) -> None:
    bodies: list[Any] = [model.graph, *model.functions]  # protos have no hash, so they go by their place here
    functions = {_key(f.domain, f.name, f.overload): number for number, f in enumerate(bodies[1:], 1)}

    def callees(number: int) -> Iterator[int]:
        for node in bodies[number].node:
            if called := functions.get(_key(node.domain, node.op_type, node.overload)):
                yield called
            for graph in subgraphs(node):
                bodies.append(graph)
                yield len(bodies) - 1

    check_nesting([0], lambda number: (len(bodies[number].node), callees(number)))


def _key(domain: str, name: str, overload: str) -> tuple[str, str, str]:
    return "" if domain == "ai.onnx" else domain, name, overload


def _messages(root: Any) -> Iterator[Any]:
    pending = [root]
    while pending:
        yield (message := pending.pop())
        for name in _fields(message.DESCRIPTOR, "TYPE_MESSAGE"):
            part = getattr(message, name)
            if hasattr(part, "extend"):
                pending += part
            elif message.HasField(name):
                pending.append(part)


@cache
def _fields(descriptor: Any, kind: str) -> list[str]:
    unread = ("doc_string", "metadata_props", "value_info", "training_info")
    return [
        field.name for field in descriptor.fields if field.type == getattr(field, kind) and field.name not in unread
    ]


def _undecoded(message: Any) -> list[str]:
    """Protobuf hands over bytes where a name is not UTF-8, as from an exporter that wrote its own code page."""
    texts = ((name, getattr(message, name)) for name in _fields(message.DESCRIPTOR, "TYPE_STRING"))
    return [n for n, text in texts if type(text) is not str and (type(text) is bytes or bytes in map(type, text))]


def _decode_names(message: Any) -> None:
    def text(given: str | bytes) -> str:
        return given.decode(errors="backslashreplace") if isinstance(given, bytes) else given

    for name in _undecoded(message):
        if isinstance(given := getattr(message, name), bytes):
            setattr(message, name, text(given))
        else:
            given[:] = list(map(text, given))
