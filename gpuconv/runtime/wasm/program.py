"""Runs a WASM plan. The module holds the steps and shares them among the threads, so a run is one call."""

import ctypes
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import wasmtime
from wasmtime import _ffi

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import ALIGNMENTS, Plan, Pool
from gpuconv.errors import DeviceError
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter, thread_count
from gpuconv.runtime.process import note_driver, once
from gpuconv.runtime.program import Program, Sized, Store, weights_of

_PAGE = 1 << 16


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


class WasmStore(Store):
    """One module holds every plan's steps, over one memory."""

    def __init__(self, bundle: Bundle, adapter: Adapter) -> None:
        super().__init__()
        self._bundle, self._uploaded = bundle, set[int]()
        self._state: dict[str, tuple[int, int]] = {}  # the address and the bytes of each pool
        module = bundle.plan("wasm").module
        assert module
        self.threads, self._start = min(thread_count(), module.max_threads), module.fixed_bytes
        try:
            with self.timing("compile"):
                code = wasmtime.Module(_engine(), bytes(bundle.blobs[module.relaxed]))
            size = wasmtime.Limits(-(-module.fixed_bytes // _PAGE) or module.pages, module.pages)
            self._memory = _SharedMemory(_engine(), wasmtime.MemoryType(size, shared=True))
            self._reach(0)
            self.run = self._export(code, "run")
            if any(export.name == "may_sleep" for export in code.exports):  # older modules only spin
                self._export(code, "may_sleep")()
            workers = [
                threading.Thread(target=self._export(code, "work"), args=(n,), daemon=True)
                for n in range(1, self.threads)
            ]
        except wasmtime.WasmtimeError as error:
            raise DeviceError(f"wasmtime could not load the model: {error}") from None
        for worker in workers:
            worker.start()
        self._release = weakref.finalize(self, _stop, self._export(code, "stop"), workers)

    def _reach(self, end: int) -> None:
        if (missing := end - self._memory.data_len()) > 0:
            self._memory.grow(-(-missing // _PAGE))
        address = ctypes.cast(self._memory.data_ptr(), ctypes.POINTER(ctypes.c_uint8))
        self.bytes = np.ctypeslib.as_array(address, (self._memory.data_len(),))

    def upload(self, plan: Plan) -> None:
        with self.timing("upload"):
            for pool in plan.pools:
                if pool.blob is not None and pool.blob not in self._uploaded:
                    self.bytes[pool.address :][: pool.bytes] = weights_of(pool, self._bundle)
                    self._uploaded.add(pool.blob)

    def place(self, pools: Sequence[Pool]) -> list[int]:
        """The address of each pool. State comes first, and moves up when some of it grows."""
        sizes = {name: size for name, (_, size) in self._state.items()}
        sizes |= {pool.name: max(_lined(pool.bytes), sizes.get(pool.name, 0)) for pool in pools if pool.name}
        *starts, end = accumulate(sizes.values(), initial=self._start)
        state = dict(zip(sizes, zip(starts, sizes.values())))
        addresses = []
        for pool in pools:
            addresses.append(state[pool.name][0] if pool.name else end if pool.address is None else pool.address)
            end += _lined(pool.bytes) * (pool.address is None and not pool.name)
        self._reach(end)
        for name, (address, size) in reversed(self._state.items()):
            if state[name][0] != address:
                self.bytes[state[name][0] :][:size] = self.bytes[address:][:size]
        self.version += state != self._state
        self._state = state
        return addresses

    def _export(self, module: wasmtime.Module, name: str) -> Callable[..., Any]:
        """A function of an instance of its own, since a store belongs to one thread at a time."""
        store = wasmtime.Store(_engine())
        function: Any = wasmtime.Instance(store, module, [self._memory]).exports(store)[name]
        return lambda *args: function(store, *args)

    def close(self) -> None:
        self._release()


class WasmProgram(Program):
    def __init__(self, bundle: Bundle, plan: Plan, store: WasmStore, progress: Progress) -> None:
        super().__init__(bundle, plan, store)
        assert plan.module
        self.store, self.threads, self._module = store, store.threads, plan.module
        store.upload(plan)

    def allocate(self) -> None:
        pools = self.store.place(self.plan.pools)
        self._addresses = [pools[view.pool] + view.offset for view in self.plan.views]
        if self._module.table is not None:
            self.store.bytes[self._module.table :][: 4 * len(self._addresses)].view("<u4")[:] = self._addresses

    def close(self) -> None:
        """Its memory is the store's."""

    def host_memory(self, view: int, *, upload: bool) -> np.ndarray:
        return self.store.bytes[self._addresses[view] :]

    def _run(self, start: int, stop: int) -> None:
        self.store.run(self.threads, self._module.first_step + start, self._module.first_step + stop)

    def execute(self, sized: Sized, *, upload: bool = True, compute: bool = True, download: bool = True) -> None:
        if compute:
            self._run(sized.steps.start, sized.steps.stop)

    def fill(self, view: int, data: np.ndarray) -> None:
        self.host_memory(view, upload=True)[: len(data)] = data

    def time_steps(self, sized: Sized) -> list[float]:
        self._write_inputs((), sized)

        def seconds(start: int, stop: int) -> float:
            before = time.perf_counter()
            self._run(start, stop)
            return time.perf_counter() - before

        call = min(seconds(0, 0) for _ in range(5))
        return [max(seconds(step, step + 1) - call, 0) * 1e3 for step in sized.steps]


def _lined(size: int) -> int:
    return size + -size % ALIGNMENTS["wasm"]


def _stop(stop: Callable[[], None], workers: list[threading.Thread]) -> None:
    stop()
    for worker in workers:
        if worker is not threading.current_thread():
            worker.join()


STORE, PROGRAM = WasmStore, WasmProgram
