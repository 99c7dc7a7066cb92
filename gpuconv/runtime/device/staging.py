"""Rings of buffers that the host can map."""

from collections import deque
from typing import Any

from gpuconv.runtime.device.pool import size_class
from gpuconv.runtime.webgpu.device import device_errors, driver
from gpuconv.runtime.webgpu.link import DOWNLOAD, UPLOAD, Mapped
from gpuconv.target import MIB

_DEPTH = 4  # buffers of one size in flight, before the host waits for the oldest
_KEPT_BYTES = 256 * MIB


class Ring:
    """A buffer for uploads is free again only once it is mapped again, which waits for the copy that reads it."""

    def __init__(self, device: Any, *, upload: bool) -> None:
        self._device, self._usage = device, UPLOAD if upload else DOWNLOAD
        self._kept: list[Mapped] = []  # the oldest first
        self._returned: deque[Mapped] = deque()

    def take(self, size: int) -> Mapped:
        """Needs the device's lock."""
        size = size_class(size)
        while self._returned:
            self._kept.append(self._returned.popleft())
        fitting = [staging for staging in self._kept if staging.buffer.size == size]
        if fitting and (len(fitting) >= _DEPTH or fitting[0].ready()):
            self._kept.remove(fitting[0])
            return fitting[0]
        while len(self._kept) > _DEPTH and sum(staging.buffer.size for staging in self._kept) > _KEPT_BYTES:
            self._kept.pop(0).close()
        with device_errors("allocating a staging buffer"):
            return driver().Mapped(self._device, size, self._usage)

    def give_back(self, staging: Mapped) -> None:
        self._returned.append(staging)

    def close(self) -> None:
        for staging in [*self._kept, *self._returned]:
            staging.close()
        self._kept.clear()
        self._returned.clear()
