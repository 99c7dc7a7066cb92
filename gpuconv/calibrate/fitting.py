"""Fits a bundle to `--max-size`. Kernels and plans count too, and only compiling tells what those take."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from gpuconv import compiler
from gpuconv.bundle import Bundle
from gpuconv.bundle.pages import most_downloaded
from gpuconv.calibrate import Calibration, Calibrator
from gpuconv.dump import Dump
from gpuconv.errors import LimitError
from gpuconv.options import Destination
from gpuconv.progress import Progress, quiet
from gpuconv.quantize import Choice, Quantizer
from gpuconv.quantize.formats import WIDTHS, formats_for, uniform

_MARGIN = 2000  # one part in this many is given back beyond the excess, and twice as much each further time


@dataclass(frozen=True)
class Fitted:
    scheduled: compiler.Scheduled
    bundle: Bundle
    download: int  # for the target that takes most
    codes: int  # of that, the bytes of the tensors that a choice covers


class Fitter:
    """It calibrates once, when first it has to, and then serves any number of sizes."""

    def __init__(
        self,
        model: compiler.Model,
        destinations: Sequence[Destination],
        calibrator: Calibrator,
        progress: Progress = quiet,
    ) -> None:
        self._model, self._destinations, self._calibrator = model, destinations, calibrator
        self._progress, self._tensors = progress, compiler.quantizable(model, destinations[0])
        self.elements = sum(math.prod(tensor.shape) for tensor in self._tensors)

    def converted(self) -> Fitted:
        """As the destinations ask: within their size, or at their one width."""
        size = self._destinations[0].max_size
        fitted = self.fit(size) if size else self._compile(self._quantizer.choose(), self._calibration)
        if self._model.dump.folder:  # of the choice that stands, and not of each trial
            model = dataclasses.replace(fitted.scheduled.model, dump=self._model.dump)
            compiler.emit(compiler.schedule(model, [destination for destination, _ in fitted.scheduled.targets]))
        return fitted

    def fit(self, size: int) -> Fitted:
        if 4 * self.elements <= size and (whole := self._compile(None)).download <= size:
            return whole
        if 2 * self.elements <= size and (halves := self._only(-1)).download <= size:
            return halves
        if size < (least := self.smallest).download:
            raise LimitError(
                f"the model cannot fit {size:,} bytes: at its smallest it takes {least.download:,}; "
                f"give --max-size {rounded_up(least.download)} or more"
            )
        allowance, margin = size - (least.download - least.codes), size // _MARGIN + 16
        while (fitted := self._compile(self._quantizer.choose(allowance), self._calibration)).download > size:
            if fitted.codes <= least.codes:
                return least
            allowance, margin = fitted.codes - (fitted.download - size) - margin, 2 * margin
        return fitted

    @property
    def smallest(self) -> Fitted:
        return self._least[0]

    @cached_property
    def _least(self) -> tuple[Fitted, Sequence[int]]:
        """With the widths worth having: in a very small model, odd ones cost more in kernels than they save."""
        least = self._only(0)
        if least.codes < 3 * (least.download - least.codes):
            even = [bits for bits in WIDTHS if 32 % bits == 0]
            if (other := self._only(0, even)).download < least.download:
                return other, even
        return least, WIDTHS

    @cached_property
    def _calibration(self) -> Calibration:
        return self._calibrator.calibrate(self._tensors, self._destinations[0], self._progress)

    @cached_property
    def _quantizer(self) -> Quantizer:
        bits = self._destinations[0].weight_bits
        offer = uniform(bits) if bits else partial(formats_for, widths=self._least[1])
        return Quantizer(self._tensors, self._calibration.statistics, offer, self._progress)

    def _only(self, place: int, widths: Sequence[int] = WIDTHS) -> Fitted:
        """Every tensor in its smallest format or its largest, which needs no calibration."""
        quantizer = Quantizer(self._tensors, None, lambda family: [formats_for(family, widths)[place]], self._progress)
        return self._compile(quantizer.choose())

    def _compile(self, choice: Choice | None, calibration: Calibration | None = None) -> Fitted:
        """With no choice, in float32."""
        model, about = dataclasses.replace(self._model, dump=Dump(None)), calibration or Calibration()
        model = compiler.quantized(model, choice, about.samples, about.seen) if choice else model
        destinations = [each if choice else dataclasses.replace(each, max_size=None) for each in self._destinations]
        scheduled = compiler.schedule(model, destinations, self._progress)
        bundle = self._calibrator.source.finish(compiler.emit(scheduled, self._progress))
        download = max(most_downloaded(bundle, each.target) for each in destinations)
        return Fitted(scheduled, bundle, download, choice.bytes if choice else 0)


def rounded_up(size: int) -> str:
    """As one would type it, to three digits."""
    step = 10 ** max(len(str(size)) - 3, 0)
    scale, unit = (10**6, "MB") if size >= 10**6 else (10**3, "kB")
    return f"{-(-size // step) * step / scale:g}{unit}"
