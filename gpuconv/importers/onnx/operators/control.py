"""Branches, loops and scans."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.arguments import Ints
from gpuconv.importers.onnx.operators.sequence import ONLY_GROWS, Cuts, Growing, Tensors
from gpuconv.importers.onnx.table import Context, Subgraph, op
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.index import Index
from gpuconv.nn import control, recurrent
from gpuconv.nn.movement import flip, move_axis

_MAX_TRIPS_WITH_SEQUENCES = 512  # unrolled, a loop may do anything with them


@op("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    return control.branch(condition, then_branch, else_branch)


@op("Loop")
def loop(
    trips: Value | None = None, condition: Value | None = None, *carried: Value, body: Subgraph, node: Context
) -> list[Value]:
    def trip(number: Value, values: Sequence[Value]) -> tuple[Value | None, Sequence[Value], Sequence[Value]]:
        going, *results = body(number, node.builder.constant(True), *values)
        return condition and going, results[: len(values)], results[len(values) :]

    if trips is None and condition is None:
        raise ModelError("it has neither a number of trips nor a condition, so it never ends")
    if not any(isinstance(value, Tensors) for value in carried):
        finals, stacks = control.loop(node.builder, trips, condition, carried, trip)
    else:
        known = control.unrolled(node.builder, trips, condition, carried, trip, _MAX_TRIPS_WITH_SEQUENCES)
        finals, stacks = known or _collecting_loop(node.builder, trips, condition, carried, trip)
    return [*finals, *stacks]


def _collecting_loop(
    builder: Builder, trips: Value | None, condition: Value | None, carried: Sequence[Any], trip: control.Body
) -> tuple[list[Any], list[Value]]:
    """A sequence that gains a tensor on each trip is what a loop stacks."""
    lists = [n for n, value in enumerate(carried) if isinstance(value, Tensors)]
    if any(carried[n].length != 0 for n in lists):
        raise UnsupportedError(ONLY_GROWS)

    def interleaved(tensors: Sequence[Value], sequences: Iterator[Tensors]) -> list[Any]:
        rest = iter(tensors)
        return [next(sequences if n in lists else rest) for n in range(len(carried))]

    def tensors_of(values: Sequence[Any]) -> list[Value]:
        return [value for n, value in enumerate(values) if n not in lists]

    def collecting(number: Value, values: Sequence[Value]) -> tuple[Value | None, Sequence[Value], Sequence[Value]]:
        going, new, stacked = trip(number, interleaved(values, repeat(Growing())))
        grown: list[Any] = [new[n] for n in lists]
        if not all(isinstance(each, Growing) and len(each.added) == 1 for each in grown):
            raise UnsupportedError(ONLY_GROWS)
        return going, tensors_of(new), [*(each.added[0] for each in grown), *stacked]

    finals, stacks = control.loop(builder, trips, condition, tensors_of(carried), collecting)
    return interleaved(finals, (Cuts(stack, 0, 1, True) for stack in stacks)), stacks[len(lists) :]


@op("Scan", since=9)
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    state, sequences = list(inputs[:-num_scan_inputs]), list(inputs[-num_scan_inputs:])
    for n, axis in enumerate(scan_input_axes):
        sequences[n] = move_axis(sequences[n], axis, 0)
    for n, backward in enumerate(scan_input_directions):
        sequences[n] = flip(sequences[n], 0) if backward else sequences[n]
    state, outputs = _scan(body, state, sequences)
    for n, backward in enumerate(scan_output_directions):
        outputs[n] = flip(outputs[n], 0) if backward else outputs[n]
    for n, axis in enumerate(scan_output_axes):
        outputs[n] = move_axis(outputs[n], 0, axis)
    return [*state, *outputs]


@op("Scan", since=8)
def scan_batches(
    lengths: Value | None = None, *inputs: Value, body: Subgraph, num_scan_inputs: int, directions: Ints = ()
) -> list[Value]:
    """Each input has a batch axis first."""
    if lengths is not None:
        raise UnsupportedError("sequence_lens is not supported; convert the model to opset 9 or later")

    def sample(*own: Value) -> list[Value]:
        return scan(*own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)

    return _scan(sample, [], inputs)[1]


def _scan(body: Subgraph, state: Sequence[Value], sequences: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    builder, length = sequences[0].builder, sequences[0].shape[0]
    for sequence in sequences:
        length = builder.require_equal(sequence.shape[0], length, "the scanned inputs differ in length")

    def step(time: Index, old: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        results = body(*old, *(recurrent.at_time(sequence, time) for sequence in sequences))
        return results[: len(old)], results[len(old) :]

    return recurrent.over_time(builder, length, state, step)


@op("OptionalHasElement", since=18)
def optional_has_element(x: Value | None = None, *, node: Context) -> Value:
    """No value has an optional type here, so this is given a tensor or nothing."""
    return node.builder.constant(x is not None)


@op("OptionalGetElement", since=18)
def optional_get_element(x: Value) -> Value:
    return x
