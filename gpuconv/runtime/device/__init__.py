"""Tensors and kernels on a WebGPU adapter. Calls are recorded, and run when a result is needed."""

import math
import operator
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from gpuconv.errors import InputError, UsageError
from gpuconv.runtime.adapters import Adapter, find_adapter
from gpuconv.runtime.device.arrays import host_array, narrowed
from gpuconv.runtime.device.convert import Converter
from gpuconv.runtime.device.futures import Future
from gpuconv.runtime.device.kernel import Kernel
from gpuconv.runtime.device.pool import Stats
from gpuconv.runtime.device.queue import Queue
from gpuconv.runtime.device.tensor import Tensor, download, place
from gpuconv.target import parse_size

__all__ = ["Device", "Future", "Kernel", "Stats", "Tensor"]


class Device:
    """Threads may share one. `budget` caps the memory of its tensors and sessions, in bytes or as "512MiB"."""

    def __init__(self, adapter: int | str | Adapter | None = None, *, budget: int | str | None = None) -> None:
        self.adapter = find_adapter(adapter, "webgpu")
        if self.adapter.in_browser:
            raise UsageError("a Device runs in this process, not in a browser; choose another adapter")
        self._queue = Queue(self.adapter, None if budget is None else parse_size(budget, "the budget"))
        self._converter = Converter()
        self._sessions: weakref.WeakSet[Any] = weakref.WeakSet()

    @property
    def stats(self) -> Stats:
        """As they are now."""
        return self._queue.snapshot()

    def tensor(self, array: Any, dtype: Any = None, *, copy: bool = True) -> Tensor:
        """Nothing is uploaded yet. Without `copy`, the array must not change before the tensor's first use.

        Plain Python numbers become 32-bit ones.
        """
        given = host_array(array, dtype)
        held = narrowed(given)
        kind = given.dtype if dtype is not None or hasattr(array, "dtype") else held.dtype
        with self._queue:
            return Tensor(self, given.shape, kind, held.copy() if copy and held is given else held)

    def zeros(self, shape: int | Sequence[int], dtype: Any = np.float32) -> Tensor:
        """A tensor that needs no upload."""
        try:
            sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
            kind = host_array(np.zeros(0, dtype)).dtype
        except TypeError:
            raise InputError(f"zeros takes a shape and a numpy type, not {shape!r} and {dtype!r}") from None
        if min(sizes, default=0) < 0 or math.prod(sizes) >= 1 << 32:
            raise InputError(f"a tensor cannot have the shape {list(sizes)}")
        with self._queue:
            return Tensor(self, sizes, kind, None)

    def kernel(self, source: str, entry: str | None = None, *, constants: Mapping[str, Any] | None = None) -> Kernel:
        """Compile a compute entry point of some WGSL, or its only one. `constants` sets its `override` declarations."""
        with self._queue:
            return Kernel(self, source, entry, constants)

    def upload(self, *tensors: Tensor) -> Future[tuple[Tensor, ...]]:
        """Upload now, rather than at the first use. The buffers are written in parallel."""
        with self._queue:
            place([(tensor, tensor._usual_layout()) for tensor in self._own(tensors)])
            return self._queue.fence(tensors)

    def download(self, *tensors: Tensor) -> Future[list[np.ndarray]]:
        """Read tensors back in one trip."""
        with self._queue:
            return download(self._own(tensors)) if tensors else self._queue.fence([])

    def copy(self, source: Tensor, destination: Tensor) -> Future[Tensor]:
        """Copy within the device."""
        with self._queue:
            self._own([source, destination])
            if (source.shape, source.dtype) != (destination.shape, destination.dtype):
                raise InputError(f"{source} cannot be copied to {destination}; give them one shape and type")
            destination._take(source)
            return self._queue.fence(destination)

    def flush(self) -> None:
        """Send what is recorded, without waiting for it."""
        with self._queue:
            self._queue.send()

    def synchronize(self) -> None:
        """Send what is recorded, and wait until it has run."""
        with self._queue:
            done = self._queue.fence(None)
        done.result()

    def trim(self) -> None:
        """Free the buffers that are kept for reuse."""
        with self._queue:
            self._queue.trim()

    def close(self) -> None:
        """Finish what is under way, close the sessions that were opened on the device, and free its memory."""
        for session in list(self._sessions):
            session.close()
        self._queue.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own(self, tensors: Sequence[Any]) -> Sequence[Tensor]:
        for tensor in tensors:
            if not isinstance(tensor, Tensor) or tensor.device is not self:
                raise UsageError("this takes tensors of the same device; make them with device.tensor(array)")
            tensor._require_alive()
        return tensors
