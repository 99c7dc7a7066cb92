"""Recurrent cells, and their run over a sequence: unrolled if it is short, and else as a loop."""

from collections.abc import Callable, Sequence

from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import INT64
from gpuconv.ir.expr import less
from gpuconv.ir.index import Index
from gpuconv.nn import control
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import flip, split, take_range

Activation = Callable[[Value], Value]
State = Sequence[Value]  # each is [batch, hidden], and the first is the cell's output
Cell = Callable[[Value, State], State]  # takes one step's input, already multiplied by its weights and biased
Step = Callable[[Index, State], tuple[State, State]]  # takes the time, and gives the next state and the outputs

_MAX_UNROLLED = 128


def simple_cell(weights: Value, activate: Activation = ops.tanh) -> Cell:
    """`weights` are [hidden, hidden]."""
    return lambda x, state: [activate(x + matmul(state[0], weights))]


def gru_cell(
    weights: Value, bias: Value, reset_after: bool, gate: Activation = ops.sigmoid, activate: Activation = ops.tanh
) -> Cell:
    """`weights` are [hidden, 3 × hidden] and `bias` is [3 × hidden], in the order update, reset, candidate."""
    size = weights.shape[0]
    gate_weights, candidate_weights = split(weights, 1, [2 * size, size])
    gate_bias, candidate_bias = split(bias, 0, [2 * size, size])

    def step(x: Value, state: State) -> State:
        (hidden,) = state
        gates, candidate = split(x, 1, [2 * size, size])
        if reset_after:
            recurrent_gates, recurrent = split(matmul(hidden, weights) + bias, 1, [2 * size, size])
        else:
            recurrent_gates = matmul(hidden, gate_weights) + gate_bias
        update, reset = split(gate(gates + recurrent_gates), 1, [size, size])
        candidate += reset * recurrent if reset_after else matmul(reset * hidden, candidate_weights) + candidate_bias
        return [(1 - update) * activate(candidate) + update * hidden]

    return step


def lstm_cell(
    weights: Value,
    order: str = "ifco",
    gate: Activation = ops.sigmoid,
    activate: Activation = ops.tanh,
    squash: Activation = ops.tanh,
    peepholes: Value | None = None,
    coupled: bool = False,
    product: Callable[[Value, Value], Value] = matmul,
) -> Cell:
    """`weights` are [hidden, 4 × hidden]. `order` names their blocks: input, forget, candidate and output.

    `peepholes` are [3 × hidden], in the same order less the candidate. If `coupled`, forget is 1 - input.
    """
    size = weights.shape[0]
    peeps = {} if peepholes is None else dict(zip(order.replace("c", ""), split(peepholes, 0, [size] * 3)))

    def step(x: Value, state: State) -> State:
        hidden, memory = state
        sums = dict(zip(order, split(x + product(hidden, weights), 1, [size] * 4)))

        def opening(name: str, seen: Value) -> Value:
            return gate(sums[name] + peeps[name] * seen if peeps else sums[name])

        write = opening("i", memory)
        memory = (1 - write if coupled else opening("f", memory)) * memory + write * activate(sums["c"])
        return [opening("o", memory) * squash(memory), memory]

    return step


def unroll(
    cell: Cell, x: Value, state: State, lengths: Value | None = None, reverse: bool = False, costly: bool = False
) -> tuple[Value, State]:
    """Run a cell over x [time, batch, features], giving the output of every step and the last state.

    Past a sequence's entry in `lengths` [batch], its state stands still and its output is zero. A `costly` cell takes
    so many dispatches that a step in vain costs more than a trip of a loop.
    """
    builder, length = x.builder, x.shape[0]
    if lengths is not None:
        given = lengths
        builder.require_equal(given.shape[0], x.shape[1], "there is not one length for each sequence")
        message = f"a sequence's length is outside 0..{length}"
        lengths = builder.map(
            (x.shape[1], 1), lambda b, _: builder.check((given[b] >= 0) & (given[b] <= length), given[b], message)
        )

    def step(time: Index, old: State) -> tuple[State, State]:
        new = cell(at_time(x, time), old)
        if lengths is not None:
            live = lengths > time
            return [ops.where(live, *pair) for pair in zip(new, old)], [ops.where(live, new[0], 0)]
        if isinstance(time, int) and time >= ix.low(length):
            return [ops.where(_has_step(x, time), *pair) for pair in zip(new, old)], new[:1]
        return new, new[:1]

    # A short sequence takes the steps of the longest, so that it can be unrolled whatever its length.
    steps = ix.high(length) if ix.high(length) <= _MAX_UNROLLED and not costly else length
    last, (y,) = over_time(
        builder, steps, state, lambda n, old: step(ix.maximum(steps - 1 - n, 0) if reverse else n, old)
    )
    return take_range(flip(y, 0) if reverse else y, 0, 0, length), last


def over_time(builder: Builder, length: Index, state: State, step: Step) -> tuple[list[Value], list[Value]]:
    """The last state, and the outputs of all steps, stacked. Only a short and fixed length is unrolled."""

    def trip(number: Value, old: State) -> tuple[None, State, State]:
        return None, *step(number.indices("the step")[0], old)

    return control.loop(builder, builder.full((), length, INT64), None, state, trip, _MAX_UNROLLED)


def at_time(x: Value, time: Index) -> Value:
    """One step of a sequence, or its last if it is shorter."""
    x.builder.require_at_most(1, x.shape[0], "the sequence is empty")
    return x.builder.map(x.shape[1:], lambda *i: x[ix.minimum(time, x.shape[0] - 1), *i])


def _has_step(x: Value, time: int) -> Value:
    return x.builder.map((), lambda: less(time, x.shape[0]))
