"""RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import option
from gpuconv.importers.onnx.operators.microsoft_quantized import dynamic_quantize_matmul
from gpuconv.importers.onnx.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.shape import describe
from gpuconv.nn import activation, recurrent
from gpuconv.nn.arithmetic import widen
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import move_axis, split, stack, transpose
from gpuconv.nn.recurrent import Activation, Cell, at_time

Product = Callable[[Value, Value], Value]
Quantization = tuple[Value, Value]  # scales and zero points: [directions], or [directions, gates × hidden]

# Each function, with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (activation.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softsign": (activation.softsign, ()),
    "softplus": (activation.softplus, ()),
    "leakyrelu": (activation.leaky_relu, (0.01,)),
    "thresholdedrelu": (activation.thresholded_relu, (1.0,)),
    "elu": (activation.elu, (1.0,)),
    "hardsigmoid": (activation.hard_sigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), (1.0, 1.0)),
}


@dataclass(frozen=True)
class _Direction:
    """What a cell is made from, for one direction."""

    number: int
    weights: Value  # [hidden, gates × hidden]
    bias: Value  # of the recurrence
    activations: Sequence[Activation]
    clip: float | None
    product: Product  # with the weights

    def clipped(self, position: int) -> Activation:
        function, bound = self.activations[position], self.clip
        return function if bound is None else lambda x: function(ops.clamp(x, -bound, bound))


def _layer(
    make_cell: Callable[[_Direction], Cell],
    gates: int,
    defaults: list[str],
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    initial: Sequence[Value | None],
    quantized: Sequence[Quantization] = (),
    /,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    output_sequence: int = 0,  # the node's outputs say the same
) -> list[Value]:
    count = 2 if option("direction", direction, ["forward", "reverse", "bidirectional"]) == "bidirectional" else 1
    size, dtype, builder = hidden_size or r.shape[-1], x.dtype, x.builder
    if x.rank != 3 or r.shape != (count, gates * size, size) or w.shape[:-1] != r.shape[:-1]:
        raise ModelError(f"weights {describe(w.shape)} and {describe(r.shape)} do not fit its size and direction")
    x = widen(move_axis(x, layout, 0))
    zeros = builder.full((count, x.shape[1], size), 0, x.dtype)
    states = [zeros if given is None else zeros + widen(move_axis(given, layout, 0)) for given in initial]
    biases = builder.full((count, 2 * gates * size), 0, x.dtype) if bias is None else widen(bias)
    functions = _activations(activations or defaults * count, activation_alpha, activation_beta)
    results = []
    for n in range(count):
        input_weights, weights = (transpose(widen(at_time(each, n)), [1, 0]) for each in (w, r))
        input_bias, own_bias = split(at_time(biases, n), 0, [gates * size] * 2)
        project, recur = (_quantized_product(each, n) for each in quantized) if quantized else (matmul, matmul)
        cell = make_cell(_Direction(n, weights, own_bias, functions[n * len(defaults) :], clip, recur))
        # Only a GRU keeps the two biases apart.
        projected = project(x, input_weights) + (input_bias if gates == 3 else input_bias + own_bias)
        backward = direction == "reverse" or n == 1
        first = [at_time(state, n) for state in states]
        y, last = recurrent.unroll(cell, projected, first, lengths, backward, costly=bool(quantized))
        results.append([y, *last])
    y, *last = (stack(parts).cast(dtype) for parts in zip(*results))
    return [transpose(y, [2, 1, 0, 3] if layout else [1, 0, 2, 3]), *(move_axis(state, 0, layout) for state in last)]


@op("RNN", like=_layer)
def rnn(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    def cell(part: _Direction) -> Cell:
        return recurrent.simple_cell(part.weights, part.clipped(0))

    return _layer(cell, 1, ["tanh"], x, w, r, bias, lengths, [hidden], **attributes)


@op("GRU", like=_layer)
def gru(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Value]:
    def cell(part: _Direction) -> Cell:
        return recurrent.gru_cell(part.weights, part.bias, bool(linear_before_reset), part.clipped(0), part.clipped(1))

    return _layer(cell, 3, ["sigmoid", "tanh"], x, w, r, bias, lengths, [hidden], **attributes)


@op("LSTM", like=_layer)
def lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Value]:
    return _lstm(x, w, r, bias, lengths, [hidden, memory], peepholes, (), input_forget, attributes)


@op("DynamicQuantizeLSTM", domain="com.microsoft", like=_layer)
def dynamic_quantize_lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *parameters: Value,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Value]:
    """The weights are codes, and transposed."""
    w_scale, w_zero, r_scale, r_zero = parameters
    w, r = (transpose(codes, [0, 2, 1]) for codes in (w, r))
    quantized = (w_scale, w_zero), (r_scale, r_zero)
    return _lstm(x, w, r, bias, lengths, [hidden, memory], peepholes, quantized, input_forget, attributes)


def _lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    initial: Sequence[Value | None],
    peepholes: Value | None,
    quantized: Sequence[Quantization],
    input_forget: int,
    attributes: dict[str, Any],
) -> list[Value]:
    def cell(part: _Direction) -> Cell:
        peeps = None if peepholes is None else widen(at_time(peepholes, part.number))
        functions = part.clipped(0), part.clipped(1), part.activations[2]
        return recurrent.lstm_cell(part.weights, "iofc", *functions, peeps, bool(input_forget), part.product)

    return _layer(cell, 4, ["sigmoid", "tanh", "tanh"], x, w, r, bias, lengths, initial, quantized, **attributes)


def _quantized_product(parameters: Quantization, direction: int) -> Product:
    """Its left operand is rounded to 8 bits first: the whole input at once, and the hidden state at each step."""
    scale, zero = (at_time(each, direction) for each in parameters)
    return lambda x, codes: dynamic_quantize_matmul(x, codes, scale, zero)


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Each function takes the next alpha and beta, if it has any use for them."""
    supplies = iter(alphas), iter(betas)
    result: list[Activation] = []
    for name in names:
        function, defaults = _ACTIVATIONS[option("an activation", name.lower(), _ACTIVATIONS)]
        result.append(partial(_call, function, [next(given, default) for given, default in zip(supplies, defaults)]))
    return result


def _call(function: Callable[..., Value], parameters: Sequence[float], x: Value) -> Value:
    return function(x, *parameters)
