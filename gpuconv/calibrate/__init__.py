"""Runs a model on samples, and hands the compiler what that shows of each tensor as data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuconv.bundle.quantization import Coded
from gpuconv.calibrate import writing
from gpuconv.calibrate.moments import Moments, measure_moments
from gpuconv.calibrate.player import Player, Sample
from gpuconv.calibrate.samples import Reader, split, spread
from gpuconv.calibrate.sensitivity import Sensitivity, measure_sensitivities
from gpuconv.calibrate.tape import TooLargeError
from gpuconv.errors import Error, UsageError
from gpuconv.options import Destination, Interface
from gpuconv.progress import Progress, quiet
from gpuconv.quantize.formats import format_for
from gpuconv.quantize.statistics import Statistics, estimate_costs, guessed
from gpuconv.quantize.tensors import Tensor, find_tensors
from gpuconv.sources import Source

SELF, NONE = "self", "none"
_WRITTEN_TOKENS, _MADE_UP, _FEW = 4096, 8, 2


@dataclass(frozen=True)
class Calibration:
    statistics: Mapping[Tensor, Statistics] = field(default_factory=dict)
    samples: str = NONE
    seen: Sequence[str] = ()


class Calibrator:
    """`given` is what `--calibrate` names. Its samples are read at once, so that a mistake in them wastes no work."""

    def __init__(
        self,
        source: Source,
        interface: Interface,
        given: Any = None,
        adapter: int | str | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.source, self.interface, self.adapter, self.say = source, interface, adapter, say
        self.word = given.lower() if isinstance(given, str) and given.lower() in (SELF, NONE) else None
        self.used: list[Sample] = []
        self.held_out: list[Sample] = []
        if self.word == SELF and not self._writes:
            raise UsageError("--calibrate self is for a decoder with a cache and no encoder; give it samples")
        if given is not None and not self.word:
            self.used, self.held_out = split(self.reader("--calibrate").read(given))

    def reader(self, flag: str, pixels: str | None = None) -> Reader:
        return Reader(self.player, self.source.text, flag, pixels, self.say)

    @cached_property
    def player(self) -> Player:
        return Player(self.source.model, self.interface)

    @property
    def _writes(self) -> bool:
        return writing.can_write(self.player) and not self.player.inputs

    def calibrate(self, tensors: Sequence[Tensor], destination: Destination, progress: Progress = quiet) -> Calibration:
        """With no samples, it is only a budget that is worth making some for."""
        if self.used or self.word == SELF:
            return self._calibrate(tensors, destination, progress)
        if self.word == NONE or not destination.max_size:
            return Calibration()
        try:
            return self._calibrate(tensors, destination, progress)
        except Error as error:
            self.say(f"bits are shared by the weights alone; give --calibrate, as without it {error}")
            return Calibration()

    def _calibrate(self, tensors: Sequence[Tensor], destination: Destination, progress: Progress) -> Calibration:
        player, kind = self.player, "given" if self.used else "written" if self._writes else "made up"
        samples = self.used or (
            writing.blank(player, _WRITTEN_TOKENS) if self._writes else writing.made_up(player, _MADE_UP, 0)
        )
        samples = writing.written(player, samples, self.source.text, 0, self.adapter, progress)
        graphs, keys = [entry.graph for entry in player.model.entries], {tensor.key for tensor in tensors}
        own = [t for t in find_tensors(graphs, short=bool(destination.max_size)) if t.key in keys]
        try:
            sensitivities = measure_sensitivities(player, own, samples, progress)
        except TooLargeError:
            sensitivities = {}
            self.say("a run is too large to follow errors through; smaller samples would share bits better")
        moments = {} if kind == "made up" else measure_moments(player, own, samples, self.adapter, progress)
        seen = list(dict.fromkeys(sample.digest for sample in samples))
        return Calibration(_combined(tensors, sensitivities, moments), kind, seen)

    def with_shares(self, coded: Sequence[Coded], samples: Sequence[Sample], progress: Progress) -> list[Coded]:
        """Each tensor's share of the error on a few of these samples, where no calibration has estimated it."""
        tensors = find_tensors([entry.graph for entry in self.player.model.entries], short=True) if coded else []
        try:
            found = measure_sensitivities(self.player, tensors, spread(samples, _FEW), progress) if tensors else {}
        except TooLargeError:
            return list(coded)
        statistics, costs = _combined(tensors, found, {}), []
        by_node = {(name, tensor.shape): tensor for tensor in tensors for name in tensor.nodes}
        for each in coded:
            if not (tensor := next(filter(None, (by_node.get((n, tuple(each.shape))) for n in each.nodes)), None)):
                return list(coded)
            costs += list(estimate_costs(tensor, statistics[tensor], [format_for([tensor], each.bits, each.block)]))
        return [replace(each, share=round(float(x / (sum(costs) or 1)), 4)) for each, x in zip(coded, costs)]


def _combined(
    tensors: Sequence[Tensor], sensitivities: Mapping[str, Sensitivity], moments: Mapping[str, Moments]
) -> dict[Tensor, Statistics]:
    """A tensor that no gradient reached, such as one that only decides a branch, counts as a typical one would."""
    found = {t: own for t in tensors if (own := sensitivities.get(t.key)) and 0 < own.plain + own.lookups < np.inf}
    typical = float(np.median([(own.plain + own.lookups) / guessed(t).flat for t, own in found.items()] or 1))
    statistics = {}
    for tensor in tensors:
        inputs = moments.get(tensor.key)
        plain = typical * guessed(tensor).flat
        if not inputs or not (power := float(inputs.sums.diagonal().mean(dtype=np.float64)) / inputs.count):
            own = found.get(tensor, Sensitivity(plain=plain))
            statistics[tensor] = Statistics(own.plain + own.lookups)
            continue
        own = found.get(tensor, Sensitivity(gain=plain / power))
        means = np.array(inputs.means).reshape(-1, tensor.shape[-1])
        statistics[tensor] = Statistics(own.lookups, own.gain, inputs.sums, inputs.count, max(own.shared, 0), means)
    return statistics
