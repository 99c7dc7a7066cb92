"""Recurrent layers, unrolled, and the wrappers that go with them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuconv.errors import UnsupportedError
from gpuconv.importers.tensorflow.arguments import option
from gpuconv.importers.tensorflow.movement import subscript
from gpuconv.importers.tfjs.layers.table import Context, activation_called, layer
from gpuconv.ir.builder import Value
from gpuconv.nn import recurrent
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import concat, flip, move_axis, reshape

_GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}
_MERGES: dict[str | None, Callable[[Value, Value], list[Value]]] = {
    "concat": lambda a, b: [concat([a, b], -1)],
    "sum": lambda a, b: [a + b],
    "mul": lambda a, b: [a * b],
    "ave": lambda a, b: [(a + b) / 2],
    None: lambda a, b: [a, b],
}


def _recurrent(kind: str) -> Callable[..., list[Value]]:
    def run(
        x: Value,
        *state: Value,
        node: Context,
        units: int,
        activation: str | None = "tanh",
        recurrent_activation: str | None = "hard_sigmoid",
        use_bias: bool = True,
        reset_after: bool = False,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        time_major: bool = False,
        stateful: bool = False,
        zero_output_for_mask: bool = False,  # there are never masks
    ) -> list[Value]:
        if stateful:
            raise UnsupportedError("no state is kept between runs; pass it in and out with return_state")
        builder, width, time = x.builder, _GATES[kind] * units, 0 if time_major else 1
        x = move_axis(flip(x, time) if go_backwards else x, time, 0)
        drive = matmul(x, node.weight("kernel", (x.shape[-1], width)))
        weights, inner_bias = node.weight("recurrent_kernel", (units, width)), builder.full([width], 0, x.dtype)
        if use_bias and reset_after:
            both = node.weight("bias", (2, width))
            drive, inner_bias = drive + subscript(both, 0, 0), subscript(both, 0, 1)
        elif use_bias:
            drive += node.weight("bias", [width])
        gate, activate = activation_called(recurrent_activation), activation_called(activation)
        if kind == "LSTM":
            cell = recurrent.lstm_cell(weights, "ifco", gate, activate, activate)
        elif kind == "GRU":
            cell = recurrent.gru_cell(weights, inner_bias, reset_after, gate, activate)
        else:
            cell = recurrent.simple_cell(weights, activate)
        zeros = [builder.full((x.shape[1], units), 0, x.dtype)] * (2 if kind == "LSTM" else 1)
        outputs, last = recurrent.unroll(cell, drive, state or zeros)
        return [move_axis(outputs, 0, time) if return_sequences else last[0], *(last if return_state else ())]

    return run


for _kind in _GATES:
    layer(_kind)(_recurrent(_kind))


@layer("Bidirectional")
def bidirectional(
    x: Value, *states: Value, node: Context, layer: Mapping[str, Any], merge_mode: str | None = "concat"
) -> Sequence[Value]:
    config, half = layer["config"], len(states) // 2
    mirrored = {**layer, "config": {**config, "go_backwards": not config.get("go_backwards")}}
    forward, *forward_state = replace(node, direction="forward").apply(layer, [x, *states[:half]])
    backward, *backward_state = replace(node, direction="backward").apply(mirrored, [x, *states[half:]])
    if config.get("return_sequences"):
        backward = flip(backward, 0 if config.get("time_major") else 1)
    return [*_MERGES[option("merge_mode", merge_mode, _MERGES)](forward, backward), *forward_state, *backward_state]


@layer("TimeDistributed")
def time_distributed(x: Value, *, node: Context, layer: Mapping[str, Any]) -> Value:
    (y,) = node.apply(layer, [reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))])
    return reshape(y, (*x.shape[:2], *y.shape[1:]))
