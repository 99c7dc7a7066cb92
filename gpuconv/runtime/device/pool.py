"""Device buffers: counted, kept for reuse, and held within a budget."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuconv.errors import OutOfMemoryError
from gpuconv.target import MIB, format_size

_SPARE_BYTES = 64 * MIB


@dataclass
class Stats:
    """Of tensors, and of the sessions on the device. Staging buffers are the host's memory, and are left out."""

    bytes_in_use: int = 0
    peak_bytes: int = 0
    bytes_pooled: int = 0  # free, and kept for reuse
    allocations: int = 0  # buffers created
    pool_hits: int = 0  # buffers reused instead
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0
    submissions: int = 0


def size_class(size: int) -> int:
    """Rounded up by an eighth at most, so that similar sizes share buffers."""
    grain = max(1 << max(size.bit_length() - 4, 0), 256)
    return max(-(-size // grain), 1) * grain


class Pool:
    """All but `give_back` need the device's lock."""

    def __init__(self, stats: Stats, budget: int | None, before_destroying: Callable[[], None]) -> None:
        self._stats, self._budget, self._before_destroying = stats, budget, before_destroying
        self._idle: dict[int, list[Any]] = {}  # by size, the least recently used first
        self._live: set[Any] = set()
        self._returned: deque[tuple[Any, bool]] = deque()

    def give_back(self, buffer: Any, *, reusable: bool = True) -> None:
        """The garbage collector calls this at any moment, so it only leaves a note."""
        self._returned.append((buffer, reusable))

    def collect(self) -> None:
        while self._returned:
            buffer, reusable = self._returned.popleft()
            if buffer in self._live:
                self._live.remove(buffer)
                self._stats.bytes_in_use -= buffer.size
                if reusable:
                    self._idle[buffer.size] = [*self._idle.pop(buffer.size, ()), buffer]
                    self._stats.bytes_pooled += buffer.size

    def recycled(self, size: int) -> Any | None:
        """A free buffer of just this size. Commands that use it still may be pending, and keep their turn."""
        self.collect()
        if not self._idle.get(size):
            return None
        self._stats.pool_hits += 1
        self._stats.bytes_pooled -= size
        return self._count(self._idle[size].pop())

    def fresh(self, size: int, create: Callable[[], Any]) -> Any:
        self.collect()
        stats = self._stats
        room = stats.peak_bytes + min(3 * stats.peak_bytes, _SPARE_BYTES)  # for free buffers
        if self._budget is not None:
            room = min(room, self._budget - stats.bytes_in_use - size)
        if room < 0:
            raise OutOfMemoryError(
                f"out of device memory: {format_size(size)} more is needed, and {format_size(stats.bytes_in_use)} of "
                f"the budget of {format_size(self._budget or 0)} is in use; free tensors, or raise the budget"
            )
        self.trim(room)
        try:
            buffer = create()
        except OutOfMemoryError:
            self.trim(0)
            buffer = create()
        stats.allocations += 1
        return self._count(buffer)

    def _count(self, buffer: Any) -> Any:
        self._live.add(buffer)
        self._stats.bytes_in_use += buffer.size
        self._stats.peak_bytes = max(self._stats.peak_bytes, self._stats.bytes_in_use)
        return buffer

    def trim(self, most: int) -> None:
        """Destroy free buffers, until they take no more than this."""
        self.collect()
        if self._stats.bytes_pooled > most:
            self._before_destroying()
        while self._stats.bytes_pooled > most:
            for buffer in self._idle.pop(next(iter(self._idle))):
                self._stats.bytes_pooled -= buffer.size
                buffer.destroy()

    def close(self) -> None:
        self.collect()
        self._returned += ((buffer, True) for buffer in self._live)
        self.trim(0)
