"""Turns the options table of any built-in operator into keywords, by way of the generated bindings."""

import re
from functools import cache
from importlib import import_module
from typing import Any

import flatbuffers
import numpy as np
import tflite

from gpuconv.errors import UnsupportedError
from gpuconv.ir.dtypes import DType

TYPE_OPTIONS = frozenset(["out_type", "output_type"])  # given by name, until a node that is needed reads them

_ENUMS = {
    "padding": tflite.Padding,
    "fused_activation_function": tflite.ActivationFunctionType,
    "mode": tflite.MirrorPadMode,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
    **dict.fromkeys(TYPE_OPTIONS, tflite.TensorType),
}
# These repeat what the node's tensors say, or choose between integer kernels that approximate one real result.
_REDUNDANT = frozenset(
    [
        *("in_data_type", "out_data_type", "idx_out_type", "values_count", "depth_multiplier"),
        *("quantized_bias_type", "pot_scale_int16", "asymmetric_quantize_inputs"),
    ]
)
_NOT_A_FIELD = re.compile(r"_.*|Init|GetRootAs.*|.*(BufferHasIdentifier|AsNumpy|Length|IsNone)")
_NEWER_FIELDS = 16  # how far to look past the fields that the bindings know


def enum_name(enum: type, number: int) -> str:
    return _names(enum).get(number, f"{enum.__name__} {number}")


@cache
def _names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


def element_type(name: str) -> DType:
    if not re.fullmatch(r"BOOL|FLOAT(16|32|64)|U?INT(8|16|32|64)", name):
        raise UnsupportedError(f"tensors of type {name.lower()} are not supported")
    return np.dtype(name.lower())


def vector(table: Any, field: str) -> tuple[Any, ...]:
    return tuple(getattr(table, f"{field}AsNumpy")().tolist()) if getattr(table, f"{field}Length")() else ()


def read_options(node: Any) -> dict[str, Any]:
    if node.BuiltinOptions2Type() == tflite.BuiltinOptions2.StableHLOCompositeOptions:
        # Its name and attributes are for runtimes that have a fused kernel.
        composite, place = tflite.StableHLOCompositeOptions(), node.BuiltinOptions2()
        composite.Init(place.Bytes, place.Pos)
        return {"decomposition_subgraph_index": composite.DecompositionSubgraphIndex()}
    place = node.BuiltinOptions()
    if not node.BuiltinOptionsType() or place is None:
        return {}
    kind = enum_name(tflite.BuiltinOptions, node.BuiltinOptionsType())
    if not hasattr(tflite, kind):
        return {kind: None}
    table = getattr(tflite, kind)()
    table.Init(place.Bytes, place.Pos)
    fields, slots = _fields(kind)
    options: dict[str, Any] = {}
    for field, name in fields.items():
        value: Any = vector(table, field) if hasattr(table, f"{field}AsNumpy") else getattr(table, field)()
        options[name] = enum_name(_ENUMS[name], value) if name in _ENUMS else value
    # An option from a newer schema becomes a keyword that no operator takes.
    newer = (slot for slot in range(slots, slots + _NEWER_FIELDS) if place.Offset(4 + 2 * slot))
    return options | {f"field {slot} of {kind}": None for slot in newer}


@cache
def _fields(kind: str) -> tuple[dict[str, str], int]:
    """The keyword for each accessor, and the number of slots in the table, which counts retired fields too."""
    accessors = [name for name in vars(getattr(tflite, kind)) if not _NOT_A_FIELD.fullmatch(name)]
    keywords = {name: re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower() for name in accessors}
    writer = flatbuffers.Builder(0)
    import_module(f"tflite.{kind}").Start(writer)
    return {name: word for name, word in keywords.items() if word not in _REDUNDANT}, len(writer.current_vtable)
