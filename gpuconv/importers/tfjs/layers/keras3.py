"""Rewrites the configuration of a Keras 3 model as Keras 2 spells it.

A Functional model of Keras 3 computes its masks with operations, which are listed among its layers.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from gpuconv.errors import UnsupportedError
from gpuconv.importers.tfjs.layers.table import Context, layer
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import BOOL
from gpuconv.nn.reduction import reduce

_RENAMED = {("InputLayer", "batch_shape"): "batch_input_shape", ("LeakyReLU", "negative_slope"): "alpha"}
# Keras 3 changed the slope of hard_sigmoid, and kept its name.
_ACTIVATIONS = {"hard_sigmoid": "hard_sigmoid_6", "hard_silu": "hard_swish"}
_IDLE = ("optional", "build_input_shape", "autocast")
_IDLE_UNLESS_SET = ("rms_scaling", "lora_rank", "pad_to_aspect_ratio", "antialias")
_IDLE_IN_RESIZING = {"data_format": "channels_last", "fill_mode": "constant", "fill_value": 0}


@layer("NotEqual")
def not_equal(x: Value, *, constant: float) -> Value:
    return ~ops.equal(x, constant)


@layer("Any")
def any_along(x: Value, *, axis: int, keepdims: bool = False) -> Value:
    return reduce("max", x.cast(BOOL), [axis], keepdims)


@layer("LogicalOr")
def either(a: Value, b: Value) -> Value:
    return a.cast(BOOL) | b.cast(BOOL)


@layer("WithMask")
def with_mask(x: Value, mask: Value, *, node: Context) -> Value:
    """Stands before a layer that is called with a mask. Keras has no such layer."""
    return node.masked(x, mask.cast(BOOL))


def as_keras2(entry: Mapping[str, Any]) -> dict[str, Any]:
    """A layer or a model."""
    kind = entry["class_name"]
    config = {
        _RENAMED.get((kind, key), key): _option(key, value)
        for key, value in entry["config"].items()
        if key not in _IDLE and (value or key not in _IDLE_UNLESS_SET)
    }
    if kind == "Resizing":
        config = {key: value for key, value in config.items() if (key, value) not in _IDLE_IN_RESIZING.items()}
    return {"class_name": kind, "config": config}


def _option(key: str, value: Any) -> Any:
    if key == "layers":
        return [wired for entry in value for wired in _wired(entry)]
    if key in ("layer", "backward_layer") and value:
        return as_keras2(value)
    if key == "dtype" and isinstance(value, dict):
        return value["config"]["name"]
    return _ACTIVATIONS.get(value, value) if key.endswith("activation") and isinstance(value, str) else value


def _wired(entry: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A layer with its calls. A first state becomes a further input."""
    result, name, calls = as_keras2(entry), entry["config"]["name"], []
    for number, call in enumerate(entry.get("inbound_nodes") or []):
        keywords = {key: value for key, value in call["kwargs"].items() if _flat(value)}
        arguments = _flat([call["args"], keywords.pop("initial_state", None)])
        if entry["class_name"] == "Resizing":  # it does the same in training, which is its default
            keywords.pop("training", None)
        if entry["class_name"] == "NotEqual" and not isinstance(arguments[-1], dict):
            result["config"]["constant"] = arguments.pop()
        ports = [_port(name, argument) for argument in arguments]
        if masks := _flat(keywords.pop("mask", None)):
            given = [ports[0], _port(name, masks[0])]
            ports[0] = [f"{name}/mask_{number}", 0, 0]
            yield {"class_name": "WithMask", "config": {"name": ports[0][0]}, "inbound_nodes": [given]}
        calls.append([[*port, keywords] for port in ports])
    yield result | {"inbound_nodes": calls}


def _port(name: str, argument: Any) -> list[Any]:
    if not isinstance(argument, dict) or argument.get("class_name") != "__keras_tensor__":
        raise UnsupportedError(f"layer {name!r} is called with a constant; convert it to a graph model instead")
    return list(argument["config"]["keras_history"])


def _flat(given: Any) -> list[Any]:
    if isinstance(given, list):
        return [item for part in given for item in _flat(part)]
    return [] if given is None else [given]
