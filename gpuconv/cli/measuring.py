"""The part of `gpuconv verify` that concerns quantising."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuconv.cli.job import Job
from gpuconv.cli.output import progress_bar
from gpuconv.errors import Error, UsageError, choices

if TYPE_CHECKING:
    from gpuconv.bundle import Bundle
    from gpuconv.inputs.arrays import Arrays
    from gpuconv.options import Destination
    from gpuconv.profile.fidelity import Yardstick


class Measuring:
    def __init__(
        self, job: Job, options: Mapping[str, Any], samples: Path | None, gates: Mapping[str, str], pixels: str | None
    ) -> None:
        from gpuconv.batch.gates import GATES
        from gpuconv.profile.verify.quantization import GATED

        for name in (name for name in gates if name not in GATED):
            raise UsageError(f"--gate has no limit called {name!r}; {choices(name, GATED)}")
        if samples and not samples.exists():  # before a conversion that may take minutes
            raise UsageError(f"--samples names {samples}, which is no file or folder; check the path")
        self._job, self._options, self._samples, self._pixels = job, options, samples, pixels
        self._limits = {name: GATES[name].parse(text, name) for name, text in gates.items()} or None
        self._is_wanted = bool(samples or gates)
        self._yardstick: Yardstick | None = None

    def start(
        self, bundle: Bundle, destinations: list[Destination], tolerance: float | None
    ) -> tuple[Bundle, list[Destination]]:
        """What to compare with the reference, element by element.

        No tolerance suits every size. So where the measures judge, that check is of the model before quantising.
        """
        from gpuconv import compiler

        is_quantized = bundle.quantization().is_ours
        self._is_wanted |= is_quantized
        if not is_quantized or tolerance is not None or (destinations[0].weight_bits and not self._limits):
            return bundle, destinations
        assert self._job.model and self._job.found
        self._limits, plain = self._limits or {}, [destination.unquantized() for destination in destinations]
        with progress_bar() as progress:
            floats = compiler.emit(compiler.schedule(self._job.model, plain, progress), progress)
        return self._job.found.finish(floats), plain

    def add_to(
        self, report: dict[str, Any], bundle: Bundle, adapter: str | None, picks: Mapping[str, Any], inputs: Arrays
    ) -> None:
        try:
            report["quantization"] = found = self._measure(bundle, adapter, report["target"], picks, inputs)
        except Error as error:
            if self._limits is not None or self._samples:
                raise
            click.echo(f"note: quantising was not measured, since {error}", err=True)
        else:
            report["passed"] &= not found or all(gate["status"] == "passed" for gate in found["gates"])

    def _measure(
        self, bundle: Bundle, wanted: str | None, target: str, picks: Mapping[str, Any], inputs: Arrays
    ) -> dict[str, Any] | None:
        from gpuconv.profile.fidelity import Yardstick
        from gpuconv.profile.verify.quantization import check_quantization
        from gpuconv.runtime.adapters import choose_adapter

        if not self._is_wanted:
            return None
        calibrator = self._job.calibrator(self._options)
        adapter = choose_adapter(wanted, {target: bundle.plan(target).requires.limits})
        with progress_bar() as progress:
            if not (yardstick := self._yardstick):
                yardstick = Yardstick(calibrator, self._samples, self._pixels)
                yardstick.prepare(adapter, progress, bundle.quantization().seen, inputs)
            self._yardstick = yardstick
            outputs = yardstick.measure(bundle, adapter, progress, picks.get("gpu"), picks["features"])
            return check_quantization(bundle, calibrator, yardstick, outputs, self._limits, progress)
