"""One trip to the device and back, through wgpu's public API. `native.py` does the same, faster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Copy(NamedTuple):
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


@dataclass(frozen=True, eq=False)
class Commands:
    """All that one run asks of the device."""

    uploads: list[Copy]
    dispatches: list[Dispatch]
    downloads: list[Copy]


class Link:
    """Owns the staging buffers. Between runs, those for uploads are mapped and ready to fill."""

    def __init__(self, device: Any, uploads: Sequence[Any], downloads: Sequence[Any]) -> None:
        self.device, self.uploads, self.downloads = device, list(uploads), list(downloads)
        self._written = [np.zeros(buffer.size, np.uint8) for buffer in uploads]
        self._read: list[np.ndarray] = []

    def upload_memory(self, number: int) -> np.ndarray:
        """The bytes to fill before `execute`."""
        return self._written[number]

    def download_memory(self, number: int) -> np.ndarray:
        """The bytes that `execute` brought back, valid until the next one."""
        return self._read[number]

    def execute(self, commands: Commands) -> None:
        """Submit once, and wait."""
        for buffer, data in zip(self.uploads, self._written):
            buffer.write_mapped(data)
            buffer.unmap()
        encoder = self.device.create_command_encoder()
        encode_copies(encoder, commands.uploads)
        encode_pass(encoder, commands.dispatches)
        encode_copies(encoder, commands.downloads)
        self.device.queue.submit([encoder.finish()])
        self._read = []
        for buffer in self.downloads:
            buffer.map_sync("READ_NOSYNC")
            self._read.append(np.frombuffer(buffer.read_mapped(), np.uint8))
            buffer.unmap()
        for buffer in self.uploads:
            buffer.map_sync("WRITE")

    def close(self) -> None:
        for buffer in [*self.uploads, *self.downloads]:
            buffer.destroy()


def encode_copies(encoder: Any, copies: Sequence[Copy]) -> None:
    for copy in copies:
        encoder.copy_buffer_to_buffer(*copy)


def encode_pass(encoder: Any, dispatches: Sequence[Dispatch], timestamps: dict[str, Any] | None = None) -> None:
    compute = encoder.begin_compute_pass(timestamp_writes=timestamps)
    for dispatch in dispatches:
        compute.set_pipeline(dispatch.pipeline)
        compute.set_bind_group(0, dispatch.bind_group)
        compute.dispatch_workgroups(dispatch.x, dispatch.y)
    compute.end()
