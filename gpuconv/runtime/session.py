"""A bundle, loaded onto an adapter."""

import dataclasses
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, Self, cast

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Tensor as Description
from gpuconv.errors import Error, UsageError
from gpuconv.progress import Progress, quiet
from gpuconv.runtime.adapters import Adapter, choose_adapter
from gpuconv.runtime.device import Device, Future, Tensor
from gpuconv.runtime.device.futures import Stream, in_order
from gpuconv.runtime.device.tensor import Faults, raise_faults
from gpuconv.runtime.process import require_driver
from gpuconv.runtime.program import Program, check_guards
from gpuconv.runtime.state import State
from gpuconv.runtime.webgpu.program import WebGpuProgram
from gpuconv.runtime.webgpu.recording import record_run

Arrays = dict[str, np.ndarray]


class Session:
    """Compiles a bundle's kernels and uploads its weights once, to run it many times. Threads may share one.

    `adapter` is an index, a kind or part of a name; the default is the fastest one that can run the bundle.
    On WebGPU the session's memory belongs to a `device`: the one given, or else one of its own.
    `bounds_checks` overrides the bundle's own setting.
    """

    def __init__(
        self,
        bundle: Bundle,
        target: str | None = None,
        adapter: int | str | Adapter | None = None,
        *,
        device: Device | None = None,
        bounds_checks: bool | None = None,
        progress: Progress = quiet,
    ) -> None:
        if not isinstance(bundle, Bundle):
            raise UsageError(
                f"a Session takes the result of gpuconv.convert or gpuconv.load, not {type(bundle).__name__}"
            )
        if device is not None:
            if not isinstance(device, Device) or adapter is not None or target not in (None, "webgpu"):
                raise UsageError("device takes a gpuconv.Device, which settles the adapter and the webgpu target")
            target, adapter = "webgpu", device.adapter
        plans = [bundle.plan(target)] if target else bundle.manifest.plans
        self.adapter = choose_adapter(adapter, {plan.target: plan.requires.limits for plan in plans})
        self.manifest, self.target, self.plan = bundle.manifest, self.adapter.target, bundle.plan(self.adapter.target)
        if bounds_checks is not None:
            self.plan = dataclasses.replace(self.plan, bounds_checks=bounds_checks)
        if any(tensor.dtype == "bfloat16" for tensor in [*self.manifest.inputs, *self.manifest.outputs]):
            import_module("ml_dtypes")  # which teaches numpy that name
        self._state, self._lock, self._later = State(self.manifest), threading.Lock(), Stream("gpuconv-run")
        self._faults: Faults = ()  # of the runs that wrote the state, and have not been waited for
        self.device: Device | None = None
        self._owns_device = device is None
        self._program: Program | None
        runtime = "browser" if self.adapter.kind == "chromium" else self.target
        require_driver(runtime)
        if runtime == "webgpu":
            self.device = device or Device(self.adapter)
            self._program = WebGpuProgram(bundle, self.plan, self.device._queue, progress)
            self.device._sessions.add(self)
        else:
            module = import_module(f"gpuconv.runtime.{runtime}.program")
            self._program = module.PROGRAM(bundle, self.plan, self.adapter, progress)

    @property
    def inputs(self) -> list[Description]:
        """Each has a `name`, a `dtype` and a `shape`, in which a symbol's name stands for a size that may vary."""
        return list(self.manifest.inputs)

    @property
    def outputs(self) -> list[Description]:
        return list(self.manifest.outputs)

    @property
    def program(self) -> Program:
        """The target's side of the session, for the profiler."""
        require_driver(self.target)
        if self._program is None:
            raise UsageError("the session is closed; open a new one")
        return self._program

    def run(self, inputs: Mapping[str, Any], *, on_device: bool | None = None) -> dict[str, Any]:
        """The outputs by name, in the model's own types and axis order.

        They are arrays, or with `on_device` tensors, which is the default if any input is one. Such a run is only
        recorded, and a fault in it is raised when a tensor that depends on it is read.
        """
        self._later.finish()
        return self._run(inputs, on_device)

    def _run(self, inputs: Mapping[str, Any], on_device: bool | None) -> dict[str, Any]:
        if on_device or _tensors(inputs):
            outputs, device, faults = self._record(inputs)
            return dict(outputs) if on_device is not False else _fetch(outputs, device, faults).result()
        with self._lock:
            program, (arrays, sizes) = self.program, self._state.check(inputs)
            if not self.manifest.state:
                return program.run(arrays, sizes)
            earlier, self._faults = self._inherited(inputs), ()
            check_guards(self.manifest, self.plan, sizes)  # a run that is refused leaves the state as it is
            with self._state.carried(program, arrays, inputs):
                raise_faults(earlier)
                return program.run(arrays, sizes)

    def _record(self, inputs: Mapping[str, Any]) -> tuple[dict[str, Tensor], Device, Faults]:
        devices = {tensor.device for tensor in _tensors(inputs)}
        device = devices.pop() if devices else self.device
        if devices or device is None or device.adapter != self.adapter:
            raise UsageError(
                f"the session runs on {self.adapter}, and tensors need it on their one device; "
                "open it with Session(bundle, device=device)"
            )
        with self._lock:
            program, (values, sizes) = cast(WebGpuProgram, self.program), self._state.check(inputs)
            check_guards(self.manifest, self.plan, sizes)
            with self._state.carried(program, values, inputs):
                outputs, faults = record_run(program, device, values, sizes, self._inherited(inputs))
            self._faults = faults if self.manifest.state else ()
        return outputs, device, faults

    def _inherited(self, inputs: Mapping[str, Any]) -> Faults:
        return () if all(state.input in inputs for state in self.manifest.state) else self._faults

    def run_async(self, inputs: Mapping[str, Any]) -> Future[Arrays]:
        """Start a run. The future gives its outputs as arrays, or its error. The inputs may be changed at once."""
        try:
            require_driver(self.target)
            if self.device and (self.plan.control is None or _tensors(inputs)):
                self._later.finish()
                return _fetch(*self._record(inputs))
            given = (
                {n: v if isinstance(v, Tensor) else _copied(v) for n, v in inputs.items()}
                if isinstance(inputs, Mapping)
                else inputs
            )
            return self._later.add(Future(self._later.finish), lambda: self._run(given, False))
        except Error as error:
            failed: Future[Arrays] = Future()
            failed.set_exception(error)
            return failed

    def map(self, inputs: Iterable[Mapping[str, Any]], *, in_flight: int = 3) -> Iterator[Arrays]:
        """The outputs for each set of inputs, in order. One run's transfers overlap the work of the others."""
        if (
            not isinstance(in_flight, int)
            or in_flight < 1
            or isinstance(inputs, Mapping)
            or not isinstance(inputs, Iterable)
        ):
            raise UsageError("map takes an iterable of dicts, and an in_flight of 1 or more")
        return in_order(map(self.run_async, inputs), in_flight)

    @property
    def state(self) -> dict[str, tuple[int, ...]]:
        """The shape of each input that the device keeps from the last run."""
        return dict(self._state.shapes)

    def reset(self) -> None:
        """Forget the state. The next run starts from zeros, with no rows along an axis that grows."""
        self._later.finish()
        with self._lock:
            self._state.reset()
            self._faults = ()

    def close(self) -> None:
        """Finish the runs that were started, and free the model's memory."""
        self._later.finish()
        with self._lock:
            program, self._program = self._program, None
            if program:
                program.close()
                if self.device and self._owns_device:
                    with suppress(Error):  # tensors from the session may outlive it, so the device stays open
                        self.device.trim()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _tensors(inputs: Mapping[str, Any]) -> list[Tensor]:
    return [value for value in inputs.values() if isinstance(value, Tensor)] if isinstance(inputs, Mapping) else []


def _copied(value: Any) -> Any:
    with suppress(ValueError, TypeError):  # the run says what is wrong with it
        return np.array(value)
    return value


def _fetch(outputs: dict[str, Tensor], device: Device, faults: Faults) -> Future[Arrays]:
    with device._queue:
        fetches = {name: tensor._fetch() for name, tensor in outputs.items()}

        def finish() -> Arrays:
            raise_faults(faults)
            return {name: fetch() for name, fetch in fetches.items()}

        return device._queue.then(finish)
