"""Chooses each tensor's format and codes. It comes before layout, so every target and variant gets the same ones.

Nothing here runs a model: what is known of its activations arrives as `Statistics`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpuconv.bundle.quantization import Coded
from gpuconv.ir.nodes import Quantized
from gpuconv.progress import Progress, quiet
from gpuconv.quantize.budget import allocate
from gpuconv.quantize.formats import Format, Offer, formats_for
from gpuconv.quantize.rounding import encode
from gpuconv.quantize.statistics import Statistics, estimate_costs, guessed
from gpuconv.quantize.tensors import Tensor, families


@dataclass(frozen=True)
class Choice:
    codes: Mapping[Tensor, Quantized]  # a tensor that stays in floats has none
    tensors: list[Coded]

    @property
    def bytes(self) -> int:
        return sum(tensor.bytes for tensor in self.tensors)


class Quantizer:
    """It chooses among the formats on `offer`, for any number of budgets, and reuses its work."""

    def __init__(
        self,
        tensors: Sequence[Tensor],
        statistics: Mapping[Tensor, Statistics] | None = None,
        offer: Offer = formats_for,
        progress: Progress = quiet,
    ) -> None:
        self._statistics = {tensor: (statistics or {}).get(tensor) or guessed(tensor) for tensor in tensors}
        self._families, self._progress = families(tensors), progress
        self._formats = list(map(offer, self._families))
        self._costs: dict[Tensor, np.ndarray] = {}
        self._latest: dict[Tensor, tuple[Format, Quantized]] = {}
        for family, formats in zip(self._families, self._formats):
            for tensor in family:
                progress("weighing formats", len(self._costs), len(tensors))
                self._costs[tensor] = estimate_costs(tensor, self._statistics[tensor], formats)

    def choose(self, budget: int = 0) -> Choice:
        """The least error within that many bytes, or else the smallest formats."""
        pairs = list(zip(self._families, self._formats))
        sizes = [np.array([sum(how.bytes(t.shape) for t in family) for how in formats]) for family, formats in pairs]
        picks = allocate(sizes, [np.sum([self._costs[t] for t in family], 0) for family in self._families], budget)
        chosen = {t: (formats[n], self._costs[t][n]) for (family, formats), n in zip(pairs, picks) for t in family}
        total = sum(cost for _, cost in chosen.values()) or 1
        return Choice(
            self._encoded({tensor: how for tensor, (how, _) in chosen.items() if how.block}),
            [
                Coded(t.nodes, list(t.shape), how.bits, how.block, how.bytes(t.shape), round(float(cost / total), 4))
                for t, (how, cost) in chosen.items()
            ],
        )

    def _encoded(self, formats: Mapping[Tensor, Format]) -> dict[Tensor, Quantized]:
        fresh = {t: how for t, how in formats.items() if t not in self._latest or self._latest[t][0] != how}
        for number, (tensor, how) in enumerate(fresh.items()):
            self._progress("quantising", number, len(fresh))
            self._latest[tensor] = how, encode(tensor, how, self._statistics[tensor].hessian())
        return {tensor: self._latest[tensor][1] for tensor in formats}
