"""Commands and mapped memory, through wgpu's public API. `native.py` does the same, faster."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuconv.errors import DeviceError

LOST = "the device was lost; open a new session or device"
UPLOAD, DOWNLOAD = "MAP_WRITE|COPY_SRC", "MAP_READ|COPY_DST"  # the usages of staging buffers


class Copy(NamedTuple):
    """With no source, it writes zeros."""

    source: Any
    source_offset: int
    destination: Any
    destination_offset: int
    size: int


class Dispatch(NamedTuple):
    pipeline: Any
    bind_group: Any
    x: int
    y: int
    z: int = 1
    groups: Sequence[tuple[Any, list[int]]] = ()  # in place of `bind_group`: several, with their dynamic offsets


@dataclass(frozen=True, eq=False)
class Commands:
    """All that one run asks of the device."""

    uploads: list[Copy]
    dispatches: list[Dispatch]
    downloads: list[Copy]
    key: Hashable = None  # equal for equal commands of one model


class Mapped:
    """A buffer that the host fills or reads. Unless it is for reading, it begins mapped."""

    def __init__(self, device: Any, size: int, usage: str) -> None:
        self.reads = "MAP_READ" in usage
        self.buffer = device.create_buffer(size=size, usage=usage, mapped_at_creation=not self.reads)
        self._mapping: Any = None
        self._bytes: np.ndarray | None = None

    def map(self) -> None:
        """Ask for the memory, which comes once the commands that were submitted have done with it."""
        self._mapping = self.buffer.map_async("READ_NOSYNC" if self.reads else "WRITE")

    def ready(self) -> bool:
        return self._mapping is None

    def memory(self) -> np.ndarray:
        """Waits for the mapping. The bytes are valid until `unmap`."""
        if self._mapping is not None:
            try:
                self._mapping.sync_wait()
            except RuntimeError:
                raise DeviceError(LOST) from None
            self._mapping = None
        if self._bytes is None:
            self._bytes = np.frombuffer(
                self.buffer.read_mapped() if self.reads else bytearray(self.buffer.size), np.uint8
            )
        return self._bytes

    def unmap(self) -> None:
        if not self.reads:
            self.buffer.write_mapped(self.memory())
        self._bytes = None
        self.buffer.unmap()

    def close(self) -> None:
        if not self.ready():
            with suppress(DeviceError):
                self.memory()
        self.buffer.destroy()


def write(device: Any, buffer: Any, data: bytearray) -> None:
    device.queue.write_buffer(buffer, 0, data)


def submit(device: Any, batch: Sequence[Commands]) -> None:
    encoder = device.create_command_encoder()
    for commands in batch:
        encode_copies(encoder, commands.uploads)
        encode_pass(encoder, commands.dispatches)
        encode_copies(encoder, commands.downloads)
    device.queue.submit([encoder.finish()])


class Link:
    """One trip to the device and back.

    `sent` has the bytes to fill before `execute`, for each staging buffer. `received` has those that it brought
    back. Both are valid until the next one.
    """

    mapped = Mapped

    def __init__(self, device: Any, uploads: Sequence[int], downloads: Sequence[int]) -> None:
        """Takes the sizes of the staging buffers."""
        self.device = device
        self.uploads: list[Any] = [self.mapped(device, size, UPLOAD) for size in uploads]
        self.downloads: list[Any] = [self.mapped(device, size, DOWNLOAD) for size in downloads]
        self.sent: list[np.ndarray] = [staging.memory() for staging in self.uploads]
        self.received: list[np.ndarray] = []
        self._under_way = False

    def require_whole(self) -> None:
        """A trip that did not end leaves `sent` pointing at memory that is not ours."""
        if self._under_way:
            raise DeviceError("the device did not finish an earlier run; open a new session")

    def execute(self, commands: Commands) -> None:
        """Submit once, and wait."""
        self.require_whole()
        self._under_way = True
        self._travel(commands, [*self.uploads, *(self.downloads if self.received else ())])
        self._under_way = False

    def _travel(self, commands: Commands, mapped: list[Any]) -> None:
        for staging in mapped:
            staging.unmap()
        submit(self.device, [commands])
        for staging in [*self.downloads, *self.uploads]:
            staging.map()
        self.sent, self.received = ([staging.memory() for staging in side] for side in (self.uploads, self.downloads))

    def close(self) -> None:
        for staging in [*self.uploads, *self.downloads]:
            staging.close()


def encode_copies(encoder: Any, copies: Sequence[Copy]) -> None:
    for copy in copies:
        if copy.source is None:
            encoder.clear_buffer(copy.destination, copy.destination_offset, copy.size)
        else:
            encoder.copy_buffer_to_buffer(*copy)


def encode_pass(encoder: Any, dispatches: Sequence[Dispatch], timestamps: dict[str, Any] | None = None) -> None:
    compute = encoder.begin_compute_pass(timestamp_writes=timestamps)
    for dispatch in dispatches:
        compute.set_pipeline(dispatch.pipeline)
        for number, (group, offsets) in enumerate(
            [(dispatch.bind_group, [])] if dispatch.bind_group else dispatch.groups
        ):
            compute.set_bind_group(number, group, offsets)
        compute.dispatch_workgroups(dispatch.x, dispatch.y, dispatch.z)
    compute.end()
