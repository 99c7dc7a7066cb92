"""The table of Keras layers, and how a layer finds its weights.

A layer is one function. Positional parameters are its inputs and keyword-only ones are its configuration.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, partial
from itertools import chain
from typing import Any

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import option
from gpuconv.importers.tensorflow.table import Table, building
from gpuconv.importers.tfjs.layers.network import MODELS, Call, Network, Port, read_network
from gpuconv.importers.tfjs.weights import Weights
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn import activation, reduction

LAYERS = Table()
layer = LAYERS.op

# These act only in training, or describe the model's input.
_IDLE = re.compile(
    r"name|trainable|dtype|batch_input_shape|.*_(initializer|regularizer|constraint)"
    r"|(recurrent_)?dropout|momentum|unit_forget_bias|implementation|unroll|seed|synchronized|renorm.*"
)

_NULL_MATTERS = ("merge_mode", "activation", "recurrent_activation")

# The results of these have the mask of their input. Other layers drop it, unless they give one themselves.
_KEEP_MASK = re.compile(r"Dense|Activation|.*(ReLU|Dropout.*|Normalization)|ELU|GaussianNoise|Softmax|Rescaling")

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "elu": activation.elu,
    "exponential": ops.exp,
    "gelu": ops.gelu,
    "gelu_new": ops.gelu_tanh,
    "hard_sigmoid": activation.hard_sigmoid,
    "hard_sigmoid_6": partial(activation.hard_sigmoid, alpha=1 / 6),
    "hard_swish": activation.hard_swish,
    "leaky_relu": lambda x: activation.leaky_relu(x, 0.2),
    "linear": lambda x: x,
    "log_softmax": lambda x: reduction.log_softmax(x, [-1]),
    "mish": activation.mish,
    "relu": activation.relu,
    "relu6": activation.relu6,
    "selu": activation.selu,
    "sigmoid": ops.sigmoid,
    "silu": activation.swish,
    "softmax": lambda x: reduction.softmax(x, [-1]),
    "softplus": activation.softplus,
    "softsign": activation.softsign,
    "swish": activation.swish,
    "tanh": ops.tanh,
}


def activation_called(name: str | None) -> Callable[[Value], Value]:
    return _ACTIVATIONS[option("the activation", name or "linear", _ACTIVATIONS)]


class Writer(Enum):
    """What saved the model. A few layers compute differently in each, and the weights were trained for that."""

    TFJS = auto()
    KERAS_2 = auto()
    KERAS_3 = auto()


@dataclass(frozen=True)
class Store:
    builder: Builder
    weights: Weights
    writer: Writer
    masks: dict[Value, Value] = field(default_factory=dict)  # which steps of a tensor count, over its leading axes
    constants: dict[str, Value] = field(default_factory=dict)  # so that a shared layer shares its weights

    @cached_property
    def _keys(self) -> dict[tuple[str, str], list[str]]:
        """The weights by each part of their scope, and their own name."""
        keys: dict[tuple[str, str], list[str]] = {}
        for key in self.weights:
            *scopes, name = key.split("/")
            for scope in set(scopes):
                keys.setdefault((scope, name), []).append(key)
        return keys

    def find(self, path: Sequence[str], name: str, direction: str) -> Value:
        """A weight is named after its layer, or a wrapper of it, and converters add scopes before and after that."""
        near = (key for owner in path for key in self._keys.get((owner.rpartition("/")[2], name), ()))
        keys = [key for key in dict.fromkeys(near) if f"/{direction}" in f"/{key}"]
        exact = ([key for key in keys if key == "/".join([*path[start:], name])] for start in range(len(path)))
        scoped = ([key for key in keys if f"/{owner}/" in f"/{key}"] for owner in path)
        found = next(filter(None, chain(exact, scoped)), [])
        if len(found) != 1:
            problem = f"could be any of {', '.join(map(repr, found))}" if found else "is not in the weightsManifest"
            raise ModelError(f"its weight {name!r} {problem}; export the model again")
        if found[0] not in self.constants:
            self.constants[found[0]] = self.builder.constant(self.weights.array(found[0]))
        return self.constants[found[0]]


@dataclass(frozen=True)
class Context:
    """Where a layer stands."""

    store: Store
    path: tuple[str, ...] = ()  # its name, after those of any wrappers
    direction: str = ""  # forward or backward, inside a Bidirectional

    def weight(self, name: str, shape: Sequence[Index | None]) -> Value:
        """None stands for a size that the configuration does not tell."""
        weight = self.store.find(self.path, name, self.direction)
        message = f"its weight {name!r} has the shape {describe(weight.shape)}, not {list(shape)}"
        if weight.rank != len(shape):
            raise ModelError(message)
        for size, wanted in zip(weight.shape, shape):
            weight.builder.require_equal(size, size if wanted is None else wanted, message)
        return weight

    def mask(self, x: Value) -> Value | None:
        return self.store.masks.get(x)

    def masked(self, x: Value, mask: Value | None) -> Value:
        """The same tensor, with this mask or none. Its other readers keep the mask that it had."""
        x = Value(x.builder, x.node)
        if mask is not None:
            self.store.masks[x] = mask
        return x

    def finish(self, y: Value, use_bias: bool, activation: str | None) -> Value:
        return activation_called(activation)(y + self.weight("bias", y.shape[-1:]) if use_bias else y)

    def apply(self, entry: Mapping[str, Any], inputs: Sequence[Value]) -> list[Value]:
        """Call a layer or a nested model."""
        kind, config = entry["class_name"], entry["config"]
        if kind in MODELS:
            network = read_network(entry)
            return Context(self.store).run(network, dict(zip(network.inputs, inputs, strict=True)), network.outputs)
        inner = replace(self, path=(*self.path, config.get("name", kind)))
        # As in TF.js, integers that meet a layer of floats become floats.
        floats = [x if kind == "Embedding" or config.get("dtype") == "int32" else x.cast(FLOAT32) for x in inputs]
        # Mostly, a null leaves an option at its default.
        options = {key: value for key, value in config.items() if not _IDLE.fullmatch(key)}
        options = {key: value for key, value in options.items() if value is not None or key in _NULL_MATTERS}
        given = list(map(self.masked, floats, map(self.mask, inputs)))
        results = LAYERS[kind](inner, given, options)
        if self.store.writer is Writer.TFJS:  # there a mask reaches all later layers, until another replaces it
            return [self.masked(y, self.mask(y) or self.mask(inputs[0])) for y in results]
        if _KEEP_MASK.fullmatch(kind):
            return [self.masked(results[0], self.mask(inputs[0]))]
        # A layer that changes nothing, such as a Reshape, may give back its input.
        return [self.masked(y, None) if y in given else y for y in results]

    def run(self, network: Network, inputs: Mapping[str, Value], outputs: Sequence[Port]) -> list[Value]:
        results: dict[Call, list[Value]] = {(name, 0): [value] for name, value in inputs.items()}

        def value(port: Port) -> Value:
            if port.result >= len(results[port[:2]]):
                raise ModelError(f"the layer {port.layer!r} has no result {port.result}")
            return results[port[:2]][port.result]

        for call in network.needed(outputs):
            entry = network.layers[call[0]]
            with building(self.store.builder, entry["class_name"], call[0]):
                results[call] = self.apply(entry, list(map(value, network.calls[call])))
        return list(map(value, outputs))
