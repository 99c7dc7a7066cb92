"""Recurrent layers, and the wrappers that go with them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuconv.errors import UnsupportedError
from gpuconv.importers.arguments import option
from gpuconv.importers.tensorflow.movement import subscript
from gpuconv.importers.tfjs.layers.table import Context, Writer, activation_called, layer
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.nn import recurrent
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import concat, flip, move_axis, reshape, split, take_range, unsqueeze
from gpuconv.nn.reduction import reduce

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
        zero_output_for_mask: bool = False,
    ) -> list[Value]:
        if stateful:
            raise UnsupportedError("no state is kept between runs; pass it in and out with return_state")
        builder, width, time = x.builder, _GATES[kind] * units, 0 if time_major else 1
        mask = node.mask(x)

        def in_order(sequence: Value) -> Value:
            return move_axis(flip(sequence, time) if go_backwards else sequence, time, 0)

        x = in_order(x)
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
        if mask is None:
            outputs, last = recurrent.unroll(cell, drive, state or zeros)
            final = last[0]
        else:
            builder.require_at_most(x.shape[0], mask.shape[time], "its mask is shorter than its input")
            counts = take_range(in_order(mask), 0, 0, x.shape[0])  # TF.js keeps a mask past layers that shorten
            drive = concat([drive, unsqueeze(counts.cast(x.dtype), [-1])], -1)
            before = state[0] if state and node.store.writer is Writer.TFJS else zeros[0]
            cell = _skipping(cell, zero_output_for_mask)
            outputs, (final, *last) = recurrent.unroll(cell, drive, [before, *(state or zeros)])
        result = node.masked(move_axis(outputs, 0, time), mask) if return_sequences else final
        return [result, *(last if return_state else ())]

    return run


def _skipping(cell: recurrent.Cell, zero_output: bool) -> recurrent.Cell:
    """A cell that stands still where the last feature of its input is 0. Its output comes before its state."""

    def step(x: Value, state: recurrent.State) -> recurrent.State:
        drive, counts = split(x, 1, [x.shape[1] - 1, 1])
        new = cell(drive, state[1:])
        kept = [0 if zero_output else state[0], *state[1:]]
        return [ops.where(counts > 0, fresh, old) for fresh, old in zip([new[0], *new], kept)]

    return step


for _kind in _GATES:
    layer(_kind)(_recurrent(_kind))


@layer("Bidirectional")
def bidirectional(
    x: Value,
    *states: Value,
    node: Context,
    layer: Mapping[str, Any],
    backward_layer: Mapping[str, Any] | None = None,
    merge_mode: str | None = "concat",
) -> Sequence[Value]:
    config, half = layer["config"], len(states) // 2
    mirrored = backward_layer or _changed(layer, go_backwards=not config.get("go_backwards"))
    sequences = bool(config.get("return_sequences"))
    if node.store.writer is not Writer.TFJS:
        layer, mirrored = (_changed(side, zero_output_for_mask=sequences) for side in (layer, mirrored))
    forward, *forward_state = replace(node, direction="forward").apply(layer, [x, *states[:half]])
    backward, *backward_state = replace(node, direction="backward").apply(mirrored, [x, *states[half:]])
    if sequences:
        backward = flip(backward, 0 if config.get("time_major") else 1)
    merged = _MERGES[option("merge_mode", merge_mode, _MERGES)](forward, backward)
    return [*(node.masked(y, node.mask(forward)) for y in merged), *forward_state, *backward_state]


def _changed(layer: Mapping[str, Any], **options: Any) -> Mapping[str, Any]:
    return {**layer, "config": {**layer["config"], **options}}


@layer("TimeDistributed")
def time_distributed(x: Value, *, node: Context, layer: Mapping[str, Any]) -> Value:
    def joined(y: Value) -> Value:
        return reshape(y, (x.shape[0] * x.shape[1], *y.shape[2:]))

    def parted(y: Value) -> Value:
        return reshape(y, (*x.shape[:2], *y.shape[1:]))

    mask = node.mask(x)
    (y,) = node.apply(layer, [node.masked(joined(x), joined(mask) if mask and mask.rank > 2 else None)])
    if inner := node.mask(y):
        mask = parted(inner)
    elif mask and mask.rank > 2:  # a step counts if any part of it does
        mask = reduce("max", mask, range(2, mask.rank))
    return node.masked(parted(y), mask)
