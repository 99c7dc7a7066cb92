"""Rewrites the configuration of a Keras 3 model as Keras 2 spells it."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpuconv.errors import UnsupportedError

_RENAMED = {("InputLayer", "batch_shape"): "batch_input_shape", ("LeakyReLU", "negative_slope"): "alpha"}
# Keras 3 changed the slope of hard_sigmoid, and kept its name.
_ACTIVATIONS = {"hard_sigmoid": "hard_sigmoid_6", "hard_silu": "hard_swish"}
_IDLE = ("optional", "build_input_shape", "autocast")
_IDLE_UNLESS_SET = ("rms_scaling", "lora_rank", "pad_to_aspect_ratio", "antialias")
_IDLE_IN_RESIZING = {"data_format": "channels_last", "fill_mode": "constant", "fill_value": 0}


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
    calls = [list(_references(entry.get("name"), call)) for call in entry.get("inbound_nodes") or []]
    return {**entry, "config": config, "inbound_nodes": calls}


def _option(key: str, value: Any) -> Any:
    if key == "layers":
        return list(map(as_keras2, value))
    if key in ("layer", "backward_layer") and value:
        return as_keras2(value)
    if key == "dtype" and isinstance(value, dict):
        return value["config"]["name"]
    return _ACTIVATIONS.get(value, value) if key.endswith("activation") and isinstance(value, str) else value


def _references(name: str | None, call: Mapping[str, Any]) -> Iterator[list[Any]]:
    """A first state is a further input."""
    keywords = {key: value for key, value in call["kwargs"].items() if key != "initial_state" and _flat(value)}
    for argument in _flat([call["args"], call["kwargs"].get("initial_state")]):
        if not isinstance(argument, dict) or argument.get("class_name") != "__keras_tensor__":
            raise UnsupportedError(f"layer {name!r} is called with a constant; convert it to a graph model instead")
        yield [*argument["config"]["keras_history"], keywords]


def _flat(given: Any) -> list[Any]:
    if isinstance(given, list):
        return [item for part in given for item in _flat(part)]
    return [] if given is None else [given]
