"""Outputs that feed inputs of the next run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuconv.bundle.manifest import Manifest, Plan
from gpuconv.errors import InputError, UsageError, choices
from gpuconv.runtime.feed import check_inputs
from gpuconv.runtime.program import Program, Route


class State:
    def __init__(self, manifest: Manifest, plan: Plan, pairs: Mapping[str, str]) -> None:
        self.manifest, self.pairs = manifest, dict(pairs)
        inputs, outputs = ([tensor.name for tensor in side] for side in (manifest.inputs, manifest.outputs))
        self._numbers: dict[str, tuple[int, int]] = {}
        for name, source in self.pairs.items():
            for given, known, role in (name, inputs, "input"), (source, outputs, "output"):
                if given not in known:
                    raise UsageError(f"the state names {given!r}, which is not an {role}; {choices(str(given), known)}")
            i, o = self._numbers[name] = inputs.index(name), outputs.index(source)
            if manifest.inputs[i].dtype != manifest.outputs[o].dtype:
                raise UsageError(f"{source!r} cannot feed {name!r}, since their types differ")
        self._whole = all(len(plan.io.inputs[i]) == len(plan.io.outputs[o]) == 1 for i, o in self._numbers.values())
        self._last: dict[str, np.ndarray] = {}  # the values, or stand-ins for those that are on the device

    def run(self, program: Program, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        arrays, sizes = check_inputs(self.manifest, {**self._last, **inputs} if isinstance(inputs, Mapping) else inputs)
        try:
            if self._whole and program.takes_routes:
                carried = tuple(pair for name, pair in self._numbers.items() if name not in inputs)
                outputs = program.run(arrays, sizes, Route(frozenset(o for _, o in self._numbers.values()), carried))
            else:
                outputs = program.run(arrays, sizes)
        except InputError:
            self._last = {}  # the failed run may have written over it
            raise
        self._last = {name: outputs[source] for name, source in self.pairs.items()}
        return {name: array for name, array in outputs.items() if name not in self.pairs.values()}
