"""Runs a WASM plan. The module holds the steps and shares them among the threads, so a run is one call."""

import ctypes
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import wasmtime
from wasmtime import _ffi

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Plan
from gpuconv.errors import DeviceError
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter, thread_count
from gpuconv.runtime.process import note_driver, once
from gpuconv.runtime.program import Program, Sized, weights_of


class _SharedMemory(wasmtime.SharedMemory):
    def _as_extern(self) -> Any:
        """wasmtime's own version passes a pointer to the pointer, and so cannot be imported."""
        return _ffi.wasmtime_extern_t(
            _ffi.WASMTIME_EXTERN_SHAREDMEMORY, _ffi.wasmtime_extern_union(sharedmemory=self.ptr())
        )


@once
def _engine() -> wasmtime.Engine:
    note_driver("wasm")
    config = wasmtime.Config()
    config.shared_memory = True
    return wasmtime.Engine(config)


class WasmProgram(Program):
    def __init__(self, bundle: Bundle, plan: Plan, adapter: Adapter, progress: Progress) -> None:
        super().__init__(bundle, plan)
        assert plan.module
        self.threads = min(thread_count(), plan.module.max_threads)
        progress("compiling kernels", 0, None)
        try:
            with self.timing("compile"):
                module = wasmtime.Module(_engine(), bytes(bundle.blobs[plan.module.relaxed]))
            with self.timing("upload"):
                size = wasmtime.Limits(plan.module.pages, plan.module.pages)
                self._memory = _SharedMemory(_engine(), wasmtime.MemoryType(size, shared=True))
                address = ctypes.cast(self._memory.data_ptr(), ctypes.POINTER(ctypes.c_uint8))
                self._bytes = np.ctypeslib.as_array(address, (self._memory.data_len(),))
                for pool in plan.pools:
                    if pool.blob is not None:
                        self._bytes[pool.address :][: pool.bytes] = weights_of(pool, bundle)
                self._run = self._export(module, "run")
                workers = [
                    threading.Thread(target=self._export(module, "work"), args=(n,), daemon=True)
                    for n in range(1, self.threads)
                ]
        except wasmtime.WasmtimeError as error:
            raise DeviceError(f"wasmtime could not load the model: {error}") from None
        for worker in workers:
            worker.start()
        self._release = weakref.finalize(self, _stop, self._export(module, "stop"), workers)

    def _export(self, module: wasmtime.Module, name: str) -> Callable[..., Any]:
        """A function of an instance of its own, since a store belongs to one thread at a time."""
        store = wasmtime.Store(_engine())
        function: Any = wasmtime.Instance(store, module, [self._memory]).exports(store)[name]
        return lambda *args: function(store, *args)

    def close(self) -> None:
        self._release()

    def host_memory(self, view: int, *, upload: bool) -> np.ndarray:
        place = self.plan.views[view]
        return self._bytes[(self.plan.pools[place.pool].address or 0) + place.offset :]

    def execute(self, sized: Sized, *, upload: bool = True, compute: bool = True, download: bool = True) -> None:
        if compute:
            self._run(self.threads, sized.steps.start, sized.steps.stop)

    def fill(self, view: int, data: np.ndarray) -> None:
        self.host_memory(view, upload=True)[: len(data)] = data

    def time_steps(self, sized: Sized) -> list[float]:
        self._write_inputs((), sized)

        def seconds(start: int, stop: int) -> float:
            before = time.perf_counter()
            self._run(self.threads, start, stop)
            return time.perf_counter() - before

        call = min(seconds(0, 0) for _ in range(5))
        return [max(seconds(step, step + 1) - call, 0) * 1e3 for step in sized.steps]


def _stop(stop: Callable[[], None], workers: list[threading.Thread]) -> None:
    stop()
    for worker in workers:
        if worker is not threading.current_thread():
            worker.join()


PROGRAM = WasmProgram
