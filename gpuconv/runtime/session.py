"""A bundle, loaded onto an adapter."""

import dataclasses
import threading
from collections.abc import Mapping
from importlib import import_module
from typing import Any, Self

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.errors import UsageError
from gpuconv.progress import Progress, quiet
from gpuconv.runtime.adapters import Adapter, choose_adapter
from gpuconv.runtime.program import Program, check_guards
from gpuconv.runtime.state import State


class Session:
    """Compiles a bundle's kernels and uploads its weights once, to run it many times. Threads may share one.

    `adapter` is an index, a kind or part of a name; the default is the fastest one that can run the bundle.
    `bounds_checks` overrides the bundle's own setting.
    """

    def __init__(
        self,
        bundle: Bundle,
        target: str | None = None,
        adapter: int | str | Adapter | None = None,
        *,
        bounds_checks: bool | None = None,
        progress: Progress = quiet,
    ) -> None:
        if not isinstance(bundle, Bundle):
            raise UsageError(
                f"a Session takes the result of gpuconv.convert or gpuconv.load, not {type(bundle).__name__}"
            )
        plans = [bundle.plan(target)] if target else bundle.manifest.plans
        self.adapter = choose_adapter(adapter, {plan.target: plan.requires.limits for plan in plans})
        self.manifest, self.target, self.plan = bundle.manifest, self.adapter.target, bundle.plan(self.adapter.target)
        if bounds_checks is not None:
            self.plan = dataclasses.replace(self.plan, bounds_checks=bounds_checks)
        if any(tensor.dtype == "bfloat16" for tensor in [*self.manifest.inputs, *self.manifest.outputs]):
            import_module("ml_dtypes")  # which teaches numpy that name
        self._state = State(self.manifest)
        runtime = import_module(
            f"gpuconv.runtime.{'browser' if self.adapter.kind == 'chromium' else self.target}.program"
        )
        self._program: Program | None = runtime.PROGRAM(bundle, self.plan, self.adapter, progress)
        self._lock = threading.Lock()

    @property
    def program(self) -> Program:
        """The target's side of the session, for the profiler."""
        if self._program is None:
            raise UsageError("the session is closed; open a new one")
        return self._program

    def run(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The outputs by name, in the model's own types and axis order."""
        with self._lock:
            program, (arrays, sizes) = self.program, self._state.check(inputs)
            if not self.manifest.state:
                return program.run(arrays, sizes)
            check_guards(self.manifest, self.plan, sizes)  # a run that is refused leaves the state as it is
            with self._state.carried(program, arrays, inputs):
                return program.run(arrays, sizes)

    @property
    def state(self) -> dict[str, tuple[int, ...]]:
        """The shape of each input that the device keeps from the last run."""
        return dict(self._state.shapes)

    def reset(self) -> None:
        """Forget the state. The next run starts from zeros, with no rows along an axis that grows."""
        with self._lock:
            self._state.reset()

    def close(self) -> None:
        """Free the device's memory."""
        with self._lock:
            if self._program:
                self._program.close()
            self._program = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
