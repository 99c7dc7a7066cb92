"""The buffers that outlive a run: weights, which all sessions on a device share, and a session's state."""

import weakref
from functools import partial
from typing import Any

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Plan, Pool
from gpuconv.runtime.device.pool import Pool as DevicePool
from gpuconv.runtime.device.queue import Queue
from gpuconv.runtime.program import Store, weights_of
from gpuconv.runtime.webgpu.device import device_errors, driver
from gpuconv.runtime.webgpu.link import Commands, Copy

_USAGES = {
    "scratch": "STORAGE",
    "inputs": "STORAGE|COPY_DST",
    "state": "STORAGE|COPY_SRC|COPY_DST",
    "outputs": "STORAGE|COPY_SRC|COPY_DST",
    "sizes": "UNIFORM|COPY_DST",
}


class Held:
    """A buffer that is destroyed with the last reference to this."""

    def __init__(self, pool: DevicePool, buffer: Any) -> None:
        self.buffer = buffer
        weakref.finalize(self, _destroy, pool, buffer).atexit = False


def _destroy(pool: DevicePool, buffer: Any) -> None:
    pool.give_back(buffer, reusable=False)
    buffer.destroy()


class WebGpuStore(Store):
    def __init__(self, bundle: Bundle, queue: Queue) -> None:
        super().__init__()
        self.queue, self._bundle = queue, bundle
        self.pipelines: dict[tuple[str, bool], Any] = {}  # variants have many kernels in common
        self._kept: dict[int | str, Held] = {}
        self._recorded_on: Queue | None = None

    def close(self) -> None:
        self.take_turn()
        self._kept.clear()

    def take_turn(self, queue: Queue | None = None) -> None:
        """Send the runs that wait in any other queue than this, since the next must come after them."""
        if self._recorded_on and self._recorded_on is not queue:
            self._recorded_on.flush()  # which also waits for a flush that another thread has begun
        self._recorded_on = queue

    def upload(self, plan: Plan) -> None:
        with self.timing("upload"):
            for pool in plan.pools:
                if pool.blob is not None:
                    self.buffer(pool, 0)

    def buffer(self, pool: Pool, number: int) -> Held:
        """For a pool, by its number in the plan. Weights and state are made once, though state may grow."""
        with self.queue, device_errors("allocating memory"):
            if pool.blob is not None:
                return self._kept.get(pool.blob) or self._kept.setdefault(pool.blob, self._weights(pool, pool.blob))
            old = self._kept.get(name := pool.name or f"#{number}") if pool.role == "state" else None
            if old and old.buffer.size >= pool.bytes:
                return old
            device = self.queue.gpu.device
            new = self._held(pool.bytes, partial(device.create_buffer, size=pool.bytes, usage=_USAGES[pool.role]))
            if old:
                driver().submit(device, [Commands([Copy(old.buffer, 0, new.buffer, 0, old.buffer.size)], [], [])])
                self.version += 1
            if pool.role == "state":
                self._kept[name] = new
            return new

    def _weights(self, pool: Pool, blob: int) -> Held:
        key, queue = self._bundle.manifest.blobs[blob].sha256, self.queue
        if not (held := queue.weights.get(key)):
            create = partial(
                queue.gpu.device.create_buffer_with_data, data=weights_of(pool, self._bundle), usage="STORAGE"
            )
            held = queue.weights[key] = self._held(pool.bytes, create)
            queue.stats.uploaded_bytes += pool.bytes
        return held

    def _held(self, size: int, create: Any) -> Held:
        return Held(self.queue.pool, self.queue.pool.fresh(size, create))
