"""One pass over the samples gives the second moments of every product's input."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from gpuconv import compiler
from gpuconv.bundle import manifest
from gpuconv.calibrate.player import Player, Sample
from gpuconv.calibrate.running import running
from gpuconv.errors import InputError
from gpuconv.inputs.arrays import Arrays
from gpuconv.ir import index as ix
from gpuconv.ir.graph import ancestors
from gpuconv.ir.nodes import Conv, Map, Node, Operand
from gpuconv.progress import Progress
from gpuconv.quantize.tensors import Tensor
from gpuconv.targets.assets import encode_size

_ROWS = 1024  # of one run, where a convolution has far more
_LONGEST = 9216  # a row's moments take its length squared


class Moments:
    """Sums of x xᵀ, taken in float64 so that the order in which a library adds does not show in float32."""

    def __init__(self, length: int) -> None:
        self.sums, self.count = np.zeros((length, length), np.float32), 0
        self.means: list[np.ndarray] = []  # of each run
        self._waiting: list[np.ndarray] = []

    def add(self, rows: np.ndarray) -> None:
        if not np.isfinite(rows).all():
            raise InputError("the model computes NaN or infinity from the samples; check their scale")
        self._waiting.append(rows)
        self.count += len(rows)
        self.means += [rows.mean(0, np.float64).astype(np.float32)] if len(rows) > 1 else []
        if sum(map(len, self._waiting)) >= len(self.sums) // 4:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            rows = np.concatenate(self._waiting, dtype=np.float64)
            self.sums += rows.T @ rows
            self._waiting = []


def measure_moments(
    player: Player, tensors: Sequence[Tensor], samples: Sequence[Sample], adapter: int | str | None, progress: Progress
) -> dict[str, Moments]:
    """By each tensor's key. Products of one input share theirs, and those inside a branch or a loop have none."""
    reached = [set(ancestors(entry.graph.outputs.values())) for entry in player.model.entries]
    shared: dict[tuple[Operand, ...], Moments] = {}
    found: dict[str, Moments] = {}
    sinks: dict[str, Moments] = {}
    taps: list[dict[str, Node]] = [{} for _ in reached]
    for tensor in (tensor for tensor in tensors if len(tensor.shape) == 2 and tensor.shape[1] <= _LONGEST):
        nodes = [use.node for use in tensor.uses if not use.table]
        places = {_rows(node): own for node in nodes for own, seen in zip(taps, reached) if node in seen}
        if places and (key := tuple(places)) not in shared:
            shared[key] = Moments(tensor.shape[1])
            for rows, own in places.items():
                own[name := f"\0{len(sinks)}"] = Map.of(rows)  # no model's own output can be called so
                sinks[name] = shared[key]
        found |= {tensor.key: shared[tuple(places)]} if places else {}
    if not found:
        return {}
    entries = [_tapped(entry, own, player) for entry, own in zip(player.model.entries, taps)]
    held: Arrays = {}
    with running(dataclasses.replace(player.model, entries=entries), adapter, progress, exact=False) as run:
        for number, sample in enumerate(samples):
            progress("running the samples", number, len(samples))
            for outputs in player.play(sample, run, held):
                for name in filter(sinks.__contains__, outputs):
                    sinks[name].add(outputs[name])
    for moments in shared.values():
        moments.flush()
    return {key: moments for key, moments in found.items() if moments.count}


def _rows(node: Node) -> Operand:
    """What the weights multiply, as [rows, K]."""
    left = (node.expand().inputs[0] if isinstance(node, Conv) else node).operands[0]
    count = ix.product(left.shape[:-1])
    stride = max(math.isqrt(ix.low(count) * ix.high(count)) // _ROWS, 1) if isinstance(node, Conv) else 1
    while stride > 1 and math.gcd(stride, ix.low(count)) > 1:  # or the same columns of a picture would recur
        stride += 1
    flat = left.reshape([count, left.shape[-1]])
    return Operand.trace([ix.ceil_div(count, stride), left.shape[-1]], lambda m, k: flat.at([m * stride, k]))


def _tapped(entry: compiler.Entry, taps: dict[str, Node], player: Player) -> compiler.Entry:
    """Of its own outputs only the state is needed, which spares a decoder its last product."""
    kept = [t for t in entry.interface.outputs if t.name in player.state.values() or not taps]
    added = [manifest.Tensor(name, "float32", "float32", list(map(encode_size, x.shape))) for name, x in taps.items()]
    graph = dataclasses.replace(entry.graph, outputs={t.name: entry.graph.outputs[t.name] for t in kept} | taps)
    return compiler.Entry(dataclasses.replace(entry.interface, outputs=[*kept, *added]), graph, entry.rewrites)
