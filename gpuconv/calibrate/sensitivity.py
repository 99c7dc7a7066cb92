"""How much an error in each tensor's products matters, from one pass back through the model for all of them.

A random gradient at the outputs, whose covariance is the curvature of the measure, comes back to each product as g.
An error e in its result then costs (g · e)² / 2 on average: of KL divergence, or of 1 − cosine.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuconv.bundle.manifest import Entry
from gpuconv.calibrate.outputs import as_logits, as_vectors, log_softmax
from gpuconv.calibrate.player import Player, Sample
from gpuconv.calibrate.samples import spread
from gpuconv.calibrate.tape import Tape
from gpuconv.inputs.arrays import Arrays
from gpuconv.ir.nodes import Node
from gpuconv.progress import Progress
from gpuconv.quantize.tensors import Tensor
from gpuconv.runtime.feed import check_inputs

_SAMPLES, _DECODER_SAMPLES, _TOKENS = 16, 8, 128


@dataclass
class Sensitivity:
    """Of errors in units of each row's size, summed over the samples."""

    gain: float = 0  # Σ g², for errors that are unrelated from one position to the next
    shared: float = 0  # what more it costs if an error is the same at every position, as pooling makes matter
    plain: float = 0  # `gain`, times the mean square of the inputs
    lookups: float = 0


def measure_sensitivities(
    player: Player, tensors: Sequence[Tensor], samples: Sequence[Sample], progress: Progress
) -> dict[str, Sensitivity]:
    """By each tensor's key."""
    found = {tensor.key: Sensitivity() for tensor in tensors}
    readers = {use.node: tensor for tensor in tensors for use in tensor.uses}
    tables = {use.table: tensor for tensor in tensors for use in tensor.uses if use.table}
    products = {use.node: tensor for tensor in tensors for use in tensor.uses if not use.table}
    graphs, random = {entry.interface.name: entry.graph for entry in player.model.entries}, np.random.default_rng(0)

    def on_node(node: Node, gradient: np.ndarray, power: float) -> None:
        if (tensor := products.get(node)) and gradient.size:
            rows, own = gradient.reshape(-1, gradient.shape[-1]), found[tensor.key]
            powers = tensor.powers.reshape(-1, rows.shape[1]).mean(0)
            gain = float(np.einsum("mn,mn->n", rows, rows) @ powers)
            own.gain, own.plain = own.gain + gain, own.plain + gain * power
            own.shared += float(np.square(rows.sum(0)) @ powers) - gain

    def on_load(table: Node, gradient: np.ndarray, values: np.ndarray) -> None:
        if tensor := tables.get(table):
            power = np.mean(np.square(values, dtype=np.float64))
            found[tensor.key].lookups += float(np.sum(np.square(gradient)) * power) / tensor.shape[-1]

    held: Arrays = {}
    for number, sample in enumerate(chosen := spread(samples, _DECODER_SAMPLES if player.tokens else _SAMPLES)):
        progress("measuring sensitivities", number, len(chosen))
        tape = Tape(readers, on_node, on_load)

        def run(entry: Entry, feed: Arrays, tape: Tape = tape) -> Arrays:
            arrays, sizes = check_inputs(entry, feed)
            given = {t.name: feed[t.name] if t.name in player.state else x for t, x in zip(entry.inputs, arrays)}
            return tape.run(graphs[entry.name], given, sizes)

        short = dataclasses.replace(
            sample, tokens=sample.tokens[: max(_TOKENS, player.chunk[0]) if player.tokens else 0]
        )
        for outputs in player.play(short, run, held):
            for name, array in outputs.items():
                if array.dtype.kind == "f" and array.size:
                    tape.add(array, _probe(name, array, random).reshape(array.shape))
        tape.backward()
    return found


def _probe(name: str, array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    logits = as_logits(name, array)
    rows = as_vectors(array) if logits is None else logits
    signs = random.integers(0, 2, rows.shape, np.int8) * 2 - 1
    if logits is None:
        return np.nan_to_num(signs / np.linalg.norm(rows, axis=1, keepdims=True), posinf=0, neginf=0) / len(rows) ** 0.5
    chances = np.exp(log_softmax(logits))
    noise = np.sqrt(chances) * signs
    gradient = (noise - chances * noise.sum(1, keepdims=True)) / len(rows) ** 0.5
    are_chances = not np.array_equal(logits[0], array.reshape(rows.shape)[0])
    return gradient / np.maximum(chances, 1e-30) if are_chances else gradient
