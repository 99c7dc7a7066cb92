"""A bundle, loaded onto an adapter."""

import threading
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.errors import UsageError
from gpuconv.progress import Progress, quiet
from gpuconv.runtime.adapters import Adapter, find_adapter
from gpuconv.runtime.feed import check_inputs
from gpuconv.runtime.webgpu.program import Program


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
        self.manifest, self.plan = bundle.manifest, bundle.plan(target)
        self.target = self.plan.target
        self.adapter = find_adapter(adapter, self.plan.requires.limits)
        checked = self.plan.bounds_checks if bounds_checks is None else bounds_checks
        self._program: Program | None = Program(bundle, self.plan, self.adapter, checked, progress)
        self._lock = threading.Lock()

    @property
    def program(self) -> Program:
        """The target's side of the session, for the profiler."""
        if self._program is None:
            raise UsageError("the session is closed; open a new one")
        return self._program

    def run(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The outputs by name, in the model's own types and axis order."""
        arrays, sizes = check_inputs(self.manifest, inputs)
        with self._lock:
            return self.program.run(arrays, sizes)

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
