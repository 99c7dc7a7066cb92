"""Fused recurrent layers. Each leaves its last state in the tensors that held its first."""

from collections.abc import Sequence
from functools import partial

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tflite.operators.table import Context, activate, op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.nn import recurrent
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import concat, flip, move_axis, reshape, split, transpose
from gpuconv.nn.recurrent import Cell, State
from gpuconv.nn.reduction import standardize

_NORM_EPSILON = 1e-8


def _times(x: Value, weights: Value) -> Value:
    return matmul(x, transpose(weights, [1, 0]))


def _over_time(cell: Cell, x: Value, state: Sequence[Value], time_major: bool, node: Context, place: int) -> Value:
    """The state is the node's inputs from `place` on."""
    time = 0 if time_major else 1
    steps = move_axis(x, time, 0)
    outputs, last = recurrent.unroll(cell, steps, [reshape(part, (steps.shape[1], -1)) for part in state])
    for number, (old, new) in enumerate(zip(state, last), place):
        node.keep(number, reshape(new, old.shape))
    return move_axis(outputs, 0, time)


@op("UNIDIRECTIONAL_SEQUENCE_RNN")
def simple(
    x: Value,
    weights: Value,
    again: Value,
    bias: Value,
    state: Value,
    *,
    node: Context,
    time_major: bool,
    fused_activation_function: str,
) -> Value:
    cell = recurrent.simple_cell(transpose(again, [1, 0]), partial(activate, name=fused_activation_function))
    return _over_time(cell, _times(x, weights) + bias, [state], time_major, node, 4)


@op("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    x: Value,
    *inputs: Value | None,
    node: Context,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    diagonal_recurrent_tensors: bool,
) -> Value:
    if len(inputs) not in (19, 23):
        raise ModelError(f"it has {len(inputs) + 1} inputs, not 20 or 24")
    if diagonal_recurrent_tensors:
        raise UnsupportedError("diagonal weights are not supported; export the plain LSTM")
    return _lstm(x, inputs, fused_activation_function, cell_clip, proj_clip, time_major, node, 18)


@op("BIDIRECTIONAL_SEQUENCE_LSTM")
def both_ways(
    x: Value,
    *inputs: Value | None,
    node: Context,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    merge_outputs: bool,
) -> list[Value]:
    """A second sequence is read by both ways if it has weights of its own, and else is the backward one's input."""
    if len(inputs) != 47:
        raise ModelError(f"it has {len(inputs) + 1} inputs, not 48")
    second, time, results = inputs[38], 0 if time_major else 1, []
    for way in 0, 1:
        own = [*inputs[17 * way :][:17], *inputs[34 + 2 * way :][:2]]
        more, sequence = inputs[39 + 4 * way :][:4], second if way and second else x
        if second and any(more):
            sequence = concat([x, second], -1)
            own[:4] = [a and b and concat([a, b], 1) for a, b in zip(own, more)]
        sequence = flip(sequence, time) if way else sequence
        y = _lstm(sequence, own, fused_activation_function, cell_clip, proj_clip, time_major, node, 35 + 2 * way)
        results.append(flip(y, time) if way else y)
    return [concat(results, -1)] if merge_outputs else results


def _lstm(
    x: Value,
    inputs: Sequence[Value | None],
    activation: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    node: Context,
    place: int,
) -> Value:
    """Weights come in groups by gate: input, forget, candidate, output. With no input gate, that is 1 - forget.

    Clipping, normalisation and projection act inside the step, which is why the plain cell of `nn` does not serve.
    """
    if inputs[17] is None or inputs[18] is None:
        raise ModelError("it has no state")
    groups = (
        ("ifco", inputs[:4]),
        ("ifco", inputs[4:8]),
        ("ifo", inputs[8:11]),
        ("ifco", inputs[11:15]),
        ("ifco", inputs[19:]),
    )
    forward, again, peepholes, biases, norms = ({g: w for g, w in zip(*group) if w is not None} for group in groups)
    projection, projection_bias = inputs[15:17]
    gates, size = list(forward), forward["o"].shape[0]
    weights, recurrent_weights, bias = (concat([group[g] for g in gates], 0) for group in (forward, again, biases))

    def step(drive: Value, state: State) -> State:
        hidden, memory = state
        sums = dict(zip(gates, split(drive + _times(hidden, recurrent_weights), 1, [size] * len(gates))))

        def total(gate: str, seen: Value) -> Value:
            y = sums[gate] + peepholes[gate] * seen if gate in peepholes else sums[gate]
            return standardize(y, [1], _NORM_EPSILON) * norms[gate] + biases[gate] if norms else y

        keep = ops.sigmoid(total("f", memory))
        write = ops.sigmoid(total("i", memory)) if "i" in sums else 1 - keep
        memory = _clip(keep * memory + write * activate(total("c", memory), activation), cell_clip)
        hidden = ops.sigmoid(total("o", memory)) * activate(memory, activation)
        if projection is not None:
            hidden = _clip(activate(_times(hidden, projection), "NONE", projection_bias), proj_clip)
        return [hidden, memory]

    drive = _times(x, weights)
    return _over_time(step, drive if norms else drive + bias, [inputs[17], inputs[18]], time_major, node, place)


def _clip(x: Value, limit: float) -> Value:
    return ops.clamp(x, -limit, limit) if limit > 0 else x
