"""What has been recorded and not yet sent. Uploads, kernels and downloads all go out through WebGPU's one queue."""

import dataclasses
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from gpuconv.errors import DeviceError, LimitError, UsageError
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.device.futures import Future, Stream
from gpuconv.runtime.device.pool import Pool, Stats, size_class
from gpuconv.runtime.device.staging import Ring
from gpuconv.runtime.process import require_driver, uninterrupted
from gpuconv.runtime.webgpu.device import device_errors, driver, open_gpu
from gpuconv.runtime.webgpu.link import Commands, Copy, Dispatch, Mapped
from gpuconv.target import MIB, format_size

T = TypeVar("T")

_USAGE = "STORAGE|UNIFORM|COPY_SRC|COPY_DST"
_ALIGNMENT = 256
_NUMBERS_BYTES = MIB
_CHUNK_BYTES = MIB  # small uploads share a staging buffer
_FULL_CALLS, _FULL_BYTES = 256, 64 * MIB  # a batch this large goes out unasked
_BATCHES_AHEAD = 4
_BOUND_KEPT = 1024


class Queue:
    """Use it as a lock around each operation: `with queue: ...`."""

    def __init__(self, adapter: Adapter, budget: int | None) -> None:
        require_driver("webgpu")
        self.adapter, self.gpu, self.stats = adapter, open_gpu(adapter), Stats()
        self.pool = Pool(self.stats, budget, self._forget_buffers)
        self.closed, self._driver = False, driver()
        self._lock, self._stream = threading.RLock(), Stream("gpuconv-download")
        self._up, self._down = Ring(self.gpu.device, upload=True), Ring(self.gpu.device, upload=False)
        self._numbers_buffer: Any = None
        self.bound: dict[Hashable, Any] = {}  # kernels' bind groups
        self.weights: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()  # of sessions, by hash
        self._fences: deque[Mapped] = deque()
        self._failure: DeviceError | None = None
        self._begin()

    def _begin(self) -> None:
        self.levels: list[Commands] = []  # what is in one level depends only on earlier ones
        self._written: dict[Any, int] = {}  # the level after the last that writes each thing
        self._used: dict[Any, int] = {}
        self._numbers = bytearray()
        self._filled: list[Mapped] = []
        self._space = self._calls = self._staged = 0
        self._reads: list[tuple[Mapped, Future[Any], Callable[[], Any]]] = []

    def __enter__(self) -> None:
        require_driver("webgpu")
        uninterrupted.__enter__()
        try:
            self._lock.acquire()
        except BaseException:
            uninterrupted.__exit__()
            raise
        if self.closed or self._failure:
            self._lock.release()
            uninterrupted.__exit__()
            raise self._failure or UsageError("the device is closed; open a new one")

    def __exit__(self, *_: object) -> None:
        try:
            if self._calls >= _FULL_CALLS or self._staged >= _FULL_BYTES or len(self._numbers) > _NUMBERS_BYTES // 4:
                self._flush_and_keep_pace()
        finally:
            self._lock.release()
            uninterrupted.__exit__()

    def snapshot(self) -> Stats:
        with uninterrupted, self._lock:
            self.pool.collect()
            return dataclasses.replace(self.stats)

    def count_trip(self, sent: int, received: int) -> None:
        """For a session's own submissions."""
        with self._lock:
            self.stats.submissions += 1
            self.stats.uploaded_bytes += sent
            self.stats.downloaded_bytes += received

    def add(
        self, copies: Sequence[Copy], dispatches: Sequence[Dispatch], reads: Sequence[Any], writes: Sequence[Any]
    ) -> None:
        """Record commands at the first level that comes after all those they depend on."""
        written, used = self._written, self._used
        level = 0
        for item in reads:
            level = max(level, written.get(item, 0))
        for item in writes:
            level = max(level, used.get(item, 0))
        if level == len(self.levels):
            self.levels.append(Commands([], [], []))
        commands = self.levels[level]
        commands.uploads.extend(copies)
        commands.dispatches.extend(dispatches)
        for item in reads:
            used[item] = max(used.get(item, 0), level + 1)
        for item in writes:
            written[item] = used[item] = level + 1
        self._calls += 1

    def copy(self, copy: Copy) -> None:
        self.add([copy], (), [copy.source], [copy.destination])

    def numbers_buffer(self) -> Any:
        if self._numbers_buffer is None:
            with device_errors("allocating memory"):
                self._numbers_buffer = self.gpu.device.create_buffer(size=_NUMBERS_BYTES, usage=_USAGE)
        return self._numbers_buffer

    def numbers(self, data: Any) -> tuple[Any, int]:
        """A buffer and an offset at which the commands of this batch find a few bytes, such as parameters."""
        offset = len(self._numbers)
        self._numbers += memoryview(data)
        self._numbers += bytes(-len(self._numbers) % _ALIGNMENT)
        return self.numbers_buffer(), offset

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """What is `bound` under a key, made if it is missing. All is dropped when a buffer is destroyed."""
        if key not in self.bound:
            if len(self.bound) >= _BOUND_KEPT:
                del self.bound[next(iter(self.bound))]
            self.bound[key] = make()
        return self.bound[key]

    def buffer(self, size: int) -> Any:
        """With any contents."""
        size = self._rounded(size)

        def create() -> Any:
            with device_errors("allocating memory"):
                return self.gpu.device.create_buffer(size=size, usage=_USAGE)

        return self.pool.recycled(size) or self.pool.fresh(size, create)

    def buffer_to_fill(self, size: int) -> tuple[Any, Mapped | None]:
        """A new buffer comes mapped. A recycled one may still be in use, so it has to be filled by `stage`."""
        if buffer := self.pool.recycled(rounded := self._rounded(size)):
            return buffer, None
        made: list[Mapped] = []

        def create() -> Any:
            with device_errors("allocating memory"):
                made.append(self._driver.Mapped(self.gpu.device, rounded, _USAGE))
            return made[0].buffer

        return self.pool.fresh(rounded, create), made[0]

    def _rounded(self, size: int) -> int:
        if size > (most := self.adapter.limits.max_buffer_bytes):
            raise LimitError(
                f"a tensor of {format_size(size)} is more than {format_size(most)}, the largest buffer; split it"
            )
        return min(size_class(size), most // 4 * 4)

    def stage(self, buffer: Any, size: int) -> np.ndarray:
        """Bytes that will be copied to a buffer in its turn. Fill them before the next flush."""
        if size > self._space:
            self._filled.append(self._up.take(max(size, _CHUNK_BYTES)))
            self._space = self._filled[-1].buffer.size
        staging = self._filled[-1]
        offset = staging.buffer.size - self._space
        memory = staging.memory()[offset : offset + size]
        self._space -= min(-(-size // _ALIGNMENT) * _ALIGNMENT, self._space)
        self._staged += size
        self.copy(Copy(staging.buffer, offset, buffer, 0, size))
        return memory

    def read(self, buffer: Any, offset: int, size: int, use: Callable[[np.ndarray], T]) -> Future[T]:
        """What `use` makes of some bytes, which it must not keep. The copy goes with the next flush."""
        staging = self._down.take(size)
        self.copy(Copy(buffer, offset, staging.buffer, 0, size))

        def job() -> T:
            data = staging.memory()[:size]
            try:
                return use(data)
            finally:
                staging.unmap()
                self._down.give_back(staging)

        self._reads.append((staging, future := Future[T](self._hurry), job))
        return future

    def then(self, job: Callable[[], T], *, wake: bool = True) -> Future[T]:
        """Flush, and call `job` once every read so far has come back."""
        self.send(wake=False)
        return self._stream.add(Future(self._hurry), job, wake=wake)

    def fence(self, result: T) -> Future[T]:
        """Flush, and give the result once the device has done all that: a buffer maps when its submission ends."""
        done = self.read(*self.numbers(bytes(4)), 4, lambda _: result)
        self.send()
        return done

    def _hurry(self, future: Future[Any]) -> None:
        if any(future is other for _, other, _ in self._reads):
            self.flush()
        self._stream.finish(future)

    def flush(self) -> None:
        """As `send`, from outside the lock, and on a closed queue too."""
        with uninterrupted, self._lock:
            self.send()

    def send(self, *, wake: bool = True) -> None:
        levels, numbers, filled, reads = self.levels, self._numbers, self._filled, self._reads
        if not levels:
            return
        alive = self._used  # a model that was dropped must keep its buffers until its run is submitted
        self._begin()
        try:
            with device_errors("running what was recorded"):
                if numbers:
                    self._driver.write(self.gpu.device, self._numbers_buffer, numbers)
                for staging in filled:
                    staging.unmap()
                self._driver.submit(self.gpu.device, _joined(levels))
        except BaseException as error:  # the tensors that it would have written now hold anything
            self._failure = DeviceError(f"{str(error) or 'a submission was interrupted'}; open a new device")
            for _, future, _ in reads:
                future.set_exception(self._failure)
            raise
        del alive
        self.stats.submissions += 1
        for staging in filled:
            staging.map()
            self._up.give_back(staging)
        for staging, future, job in reads:
            staging.map()
            self._stream.add(future, job, wake=wake and future is reads[-1][1])

    def _flush_and_keep_pace(self) -> None:
        """A host that records faster than the device runs would otherwise fill memory with commands."""
        fence = self._down.take(4)
        self.copy(Copy(*self.numbers(bytes(4)), fence.buffer, 0, 4))
        self.send()
        fence.map()
        self._fences.append(fence)
        if len(self._fences) > _BATCHES_AHEAD:
            (oldest := self._fences.popleft()).memory()
            oldest.unmap()
            self._down.give_back(oldest)

    def _forget_buffers(self) -> None:
        """wgpu aborts the process if a buffer is destroyed before the commands that use it are submitted."""
        self.flush()
        self.bound.clear()

    def trim(self) -> None:
        self.pool.trim(0)
        self._up.close()
        self._down.close()

    def close(self) -> None:
        with uninterrupted, self._lock:
            if self.closed:
                return
            self.closed = True
            self.send()
        self._stream.finish()
        with uninterrupted, self._lock:
            self.pool.close()
            self.trim()
            for fence in self._fences:
                fence.close()
            self._numbers_buffer = None


def _joined(levels: list[Commands]) -> list[Commands]:
    """A pass runs on until a copy interrupts it."""
    passes = levels[:1]
    for level in levels[1:]:
        if level.uploads:
            passes.append(level)
        else:
            passes[-1].dispatches.extend(level.dispatches)
    return passes
