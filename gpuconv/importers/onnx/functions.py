"""Operators that the standard defines as a graph of simpler ones."""

from collections.abc import Sequence
from typing import Any

import onnx

from gpuconv.errors import UnsupportedError
from gpuconv.ir.builder import Value


def function_schema(domain: str, name: str, opset: int) -> Any:
    """The operator's schema, if the standard gives it a body."""
    if not 0 < opset < 1 << 31 or not onnx.defs.has(name, opset, domain):
        return None
    schema = onnx.defs.get_schema(name, opset, domain)
    return schema if _versions(schema) else None


def standard_function(
    schema: Any, opset: int, node: onnx.NodeProto, inputs: Sequence[Value | None]
) -> onnx.FunctionProto:
    """The body for this node, with the defaults of its attributes."""
    for attribute in node.attribute:
        if attribute.name not in schema.attributes:
            raise UnsupportedError(f"the attribute {attribute.name!r} is not supported")
    version = max((v for v in _versions(schema) if v <= opset), default=min(_versions(schema)))
    try:
        if version in schema.function_opset_versions:
            body = schema.get_function_with_opset_version(version)
        else:
            types = [_type_of(value).SerializeToString() for value in inputs]
            body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    except (RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise UnsupportedError(f"the standard does not define it for these inputs: {error}") from None
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise UnsupportedError("the standard does not define it for these inputs and attributes")
    function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return function


def _versions(schema: Any) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else str(dim) for dim in value.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), shape)
