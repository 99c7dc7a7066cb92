"""Finds where a conversion first goes wrong, and whether that is a fault or rounding.

The model is converted again with each kernel's result as an output. Each result is then recomputed in float64
from the values that the device itself gave the kernel. A sound kernel agrees with that however much error it
inherited, so one that does not is at fault, and if none is, the error has merely accumulated.
"""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.errors import InputError
from gpuconv.profile.samples import Arrays
from gpuconv.profile.verify.difference import error, spell_error
from gpuconv.profile.verify.references import Reference, RefusalError
from gpuconv.profile.verify.subject import Subject
from gpuconv.profile.verify.tensors import Tensor, Tensors
from gpuconv.progress import Progress

_HALF_MAX = float(np.finfo(np.float16).max)
_MARGIN = 8  # a fault is this many times what rounding its inputs would do


@dataclass(frozen=True)
class Precision:
    """The relative size of one rounding, and the error below which no kernel is called faulty."""

    unit: float
    floor: float


_SINGLE, _HALF = Precision(2.0**-23, 5e-5), Precision(2.0**-10, 1e-2)


@dataclass(frozen=True)
class Finding:
    """`kind` is fault, import, overflow or rounding. `values` holds the tensors that led up to `tensor`."""

    kind: str
    tensor: Tensor
    explanation: str
    values: Arrays = field(default_factory=dict)


class Search:
    def __init__(
        self, subject: Subject, bundle: Bundle, reference: Reference, tolerance: float, progress: Progress
    ) -> None:
        self.subject, self.reference, self.tolerance, self.progress = subject, reference, tolerance, progress
        self.tensors = Tensors(subject)
        self.ends = self.tensors.kernel_results(bundle.plan(subject.destination.target).steps)
        has_halves = subject.is_half or any(tensor.node.dtype == np.float16 for tensor in self.tensors.all)
        self.precision = _HALF if has_halves else _SINGLE
        self.risk: dict[Tensor, float] = {}  # higher for a kernel that suffers more from float16

    def locate(self, mismatch: float) -> Finding | None:
        """Nothing, if no tensor depends on an input."""
        if not self.ends:
            return None
        if self.subject.is_half and math.isinf(mismatch) and (finding := self._overflow()):
            return finding
        values = self._observe(self.ends)
        if finding := self._first_fault(self.ends, values):
            return self._narrow(finding)
        # Outputs are stored in float32, so looking hides what float16 does to intermediates. It is simulated.
        trials = [values, self._simulate_halves(values)] if self.subject.is_half else [values]
        drifts = {end: max(error(trial[end.name], self.truth[end.name]) for trial in trials) for end in self.ends}
        # A small output may come right by luck, so the mismatch must dwarf the error of every tensor.
        if mismatch > max(self.precision.floor, _MARGIN * max(drifts.values())):
            return self._fusion_fault(values, mismatch)
        return self._misread() or self._drift(drifts)

    @cached_property
    def truth(self) -> Arrays:
        """Every tensor, by the reference."""
        try:
            return self.reference.run(_names(self.tensors.all))
        except RefusalError:
            return self.subject.interpret(_names(self.tensors.all))

    def _observe(self, tensors: Sequence[Tensor]) -> Arrays:
        self.progress("running with intermediate tensors in view", 0, None)
        return self.subject.run(self.subject.convert(_names(tensors)))

    def _own_error(self, tensor: Tensor, values: Mapping[str, np.ndarray]) -> tuple[float, bool]:
        """The error that a tensor has not inherited, and whether it is more than rounding explains."""
        try:
            exact = self.tensors.recompute(tensor, values)[tensor.name]
            own = error(values[tensor.name], exact.astype(values[tensor.name].dtype))
            if own <= self.precision.floor:
                return own, False
            # Cancellation, or a comparison near a tie, magnifies honest rounding. See by how much.
            random, unit = np.random.default_rng(0), self.precision.unit
            shaken = self.tensors.recompute(tensor, values, disturb=lambda x: x * random.normal(1, unit, x.shape))
            narrow = self.tensors.recompute(tensor, values, wide=False)
        except InputError:  # an inherited index that is out of range
            return 0.0, False
        return own, own > _MARGIN * max(error(other[tensor.name], exact) for other in (shaken, narrow))

    def _first_fault(self, tensors: Sequence[Tensor], values: Arrays) -> Finding | None:
        for count, tensor in enumerate(tensors):
            self.progress("checking each kernel", count, len(tensors))
            with np.errstate(all="ignore"):
                self.risk[tensor], is_fault = self._own_error(tensor, values)
            if is_fault:
                text = f"Given the device's own inputs, its result is off by {spell_error(self.risk[tensor])}"
                return Finding("fault", tensor, f"{text}, which rounding does not explain.", values)
        return None

    def _overflow(self) -> Finding | None:
        floats = {tensor: self.truth[tensor.name] for tensor in self.ends if tensor.node.dtype.kind == "f"}
        self.risk = {tensor: float(np.abs(data[np.isfinite(data)]).max(initial=0)) for tensor, data in floats.items()}
        for tensor, peak in self.risk.items():
            if peak > _HALF_MAX and tensor.name not in self.subject.outputs:
                return Finding("overflow", tensor, f"Its result reaches {peak:.3g}, and float16 ends at 65504.")
        return None

    def _simulate_halves(self, values: Arrays) -> Arrays:
        """Each kernel's result if all that it reads is rounded to float16. That also adds to each kernel's risk."""
        simulated: Arrays = {}
        for count, tensor in enumerate(self.ends):
            self.progress("simulating float16", count, len(self.ends))
            try:
                with np.errstate(all="ignore"):
                    simulated[tensor.name] = self.tensors.recompute(tensor, simulated, disturb=_halve)[tensor.name]
                    alone = self.tensors.recompute(tensor, values, disturb=_halve)[tensor.name]
            except InputError:
                simulated[tensor.name] = alone = values[tensor.name]
            self.risk[tensor] = max(self.risk[tensor], error(alone, values[tensor.name]))
        return {**values, **simulated}

    def _narrow(self, finding: Finding) -> Finding:
        """From a kernel to one of the nodes that it fuses."""
        _, inside = self.tensors.span(finding.tensor, self.ends)
        if finding.kind != "fault" or len(inside) == 1:
            return finding
        if alone := self._first_fault(inside, self._observe([*self.ends, *inside])):
            return alone
        text = f"{finding.explanation} The nodes up to {finding.tensor.source!r} are right apart, and wrong when fused."
        return Finding("fault", inside[0], text, finding.values)

    def _fusion_fault(self, values: Arrays, mismatch: float) -> Finding:
        """Looking changed the faulty kernel. Find the first tensor whose being an output does that."""

        def heals(last: int) -> bool:
            self.progress("narrowing down", 0, None)
            bundle = self.subject.convert(_names(self.ends[: last + 1]))
            return self.subject.error(bundle, self.reference.outputs) < mismatch / _MARGIN

        tensor = self.ends[bisect.bisect_left(range(len(self.ends) - 1), True, key=heals)]
        text = (
            "The mismatch goes once its result is made an output, so the fault is in how that result is fused, "
            "laid out or stored, by its own kernel or by one that reads it."
        )
        return Finding("fault", tensor, text, values)

    def _misread(self) -> Finding | None:
        """The kernels do what was imported, but is that what the format's runtime does?"""
        for tensor in self.tensors.all if self.reference.kind == "runtime" else ():
            with np.errstate(all="ignore"):
                own, is_fault = self._own_error(tensor, self.truth)
            if is_fault:
                text = (
                    f"gpuconv and {self.reference.name} read this node differently: on the same inputs, their "
                    f"results differ by {spell_error(own)}. The kernels do what was imported."
                )
                return Finding("import", tensor, text, self.truth)
        return None

    def _drift(self, drifts: Mapping[Tensor, float]) -> Finding:
        beyond = (tensor for tensor in self.ends if drifts[tensor] > self.tolerance)
        tensor = next(beyond, max(drifts, key=drifts.__getitem__))
        text = (
            f"Every kernel is right for the inputs that it was given. Rounding accumulates, and the error has "
            f"grown to about {spell_error(drifts[tensor])} here."
        )
        return Finding("rounding", tensor, text)


def _halve(data: np.ndarray) -> np.ndarray:
    """Masks and other values that float16 cannot hold are never stored in it."""
    return np.where(np.abs(data) <= _HALF_MAX, data.astype(np.float16), data)


def _names(tensors: Sequence[Tensor]) -> list[str]:
    return [tensor.name for tensor in tensors]
