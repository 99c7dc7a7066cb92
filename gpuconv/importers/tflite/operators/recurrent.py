"""Fused recurrent layers. Their state is zero at the start of each run."""

from collections.abc import Sequence
from functools import partial

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tflite.operators.table import activate, op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.nn import recurrent
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import concat, move_axis, reshape, split, transpose
from gpuconv.nn.recurrent import Cell, State


def _times(x: Value, weights: Value) -> Value:
    return matmul(x, transpose(weights, [1, 0]))


def _over_time(cell: Cell, x: Value, state: Sequence[Value], time_major: bool) -> Value:
    time = 0 if time_major else 1
    steps = move_axis(x, time, 0)
    outputs, _ = recurrent.unroll(cell, steps, [reshape(part, (steps.shape[1], -1)) for part in state])
    return move_axis(outputs, 0, time)


@op("UNIDIRECTIONAL_SEQUENCE_RNN")
def simple(
    x: Value,
    weights: Value,
    again: Value,
    bias: Value,
    state: Value,
    *,
    time_major: bool,
    fused_activation_function: str,
) -> Value:
    cell = recurrent.simple_cell(transpose(again, [1, 0]), partial(activate, name=fused_activation_function))
    return _over_time(cell, _times(x, weights) + bias, [state], time_major)


@op("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    x: Value,
    *inputs: Value | None,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    diagonal_recurrent_tensors: bool,
) -> Value:
    """Weights come in groups by gate: input, forget, candidate, output. With no input gate, that is 1 - forget.

    Clipping and projection act inside the step, which is why the plain cell of `nn` does not serve.
    """
    if len(inputs) not in (19, 23) or inputs[17] is None or inputs[18] is None:
        raise ModelError(f"it has {len(inputs) + 1} inputs, not 20 or 24 with a state")
    if diagonal_recurrent_tensors or any(norm is not None for norm in inputs[19:]):
        raise UnsupportedError("layer normalisation and diagonal weights are not supported; export the plain LSTM")
    groups = ("ifco", inputs[0:4]), ("ifco", inputs[4:8]), ("ifo", inputs[8:11]), ("ifco", inputs[11:15])
    forward, again, peepholes, biases = ({g: w for g, w in zip(*group) if w is not None} for group in groups)
    projection, projection_bias = inputs[15:17]
    gates, size = list(forward), forward["o"].shape[0]
    weights, recurrent_weights, bias = (concat([group[g] for g in gates], 0) for group in (forward, again, biases))

    def step(drive: Value, state: State) -> State:
        hidden, memory = state
        sums = dict(zip(gates, split(drive + _times(hidden, recurrent_weights), 1, [size] * len(gates))))

        def opening(gate: str, seen: Value) -> Value:
            return ops.sigmoid(sums[gate] + peepholes[gate] * seen if gate in peepholes else sums[gate])

        keep = opening("f", memory)
        write = opening("i", memory) if "i" in sums else 1 - keep
        memory = _clip(keep * memory + write * activate(sums["c"], fused_activation_function), cell_clip)
        hidden = opening("o", memory) * activate(memory, fused_activation_function)
        if projection is not None:
            hidden = _clip(activate(_times(hidden, projection), "NONE", projection_bias), proj_clip)
        return [hidden, memory]

    return _over_time(step, _times(x, weights) + bias, [inputs[17], inputs[18]], time_major)


def _clip(x: Value, limit: float) -> Value:
    return ops.clamp(x, -limit, limit) if limit > 0 else x
