"""The only use of wgpu's private C API, which costs the host a third of what the Python one does.

Everything here has a public counterpart, and importing this module fails if the private names have moved.
"""

import re
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import wgpu
from wgpu.backends.wgpu_native._api import GPUShaderModule, libf
from wgpu.backends.wgpu_native._ffi import ffi, lib

from gpuconv.errors import DeviceError
from gpuconv.runtime.webgpu.link import Commands, Copy, Link

if wgpu.version_info[:2] != (0, 33):
    raise ImportError(f"the C API of wgpu {wgpu.__version__} is not the one that this module was written for")

NULL = ffi.NULL
_SPIN_SECONDS = 0.003  # waking from a blocking wait is slow, so short runs poll instead


def _parse_types_quickly(parser: Any) -> None:
    """cffi parses every typedef of wgpu's header again for each new type name, which is most of a cold start.

    A parser that knows only the typedefs which the name mentions gives the same type.
    """
    declarations, slow = parser._declarations, parser.parse_type

    def parse_type(text: str) -> Any:
        words = re.findall(r"\w+", text)
        if not {"struct", "union", "enum"}.isdisjoint(words):
            return slow(text)
        small = type(parser)()
        small._declarations = {key: declarations[key] for word in words if (key := f"typedef {word}") in declarations}
        return small.parse_type(text)

    parser.parse_type = parse_type


if hasattr(getattr(ffi, "_parser", None), "_declarations"):
    _parse_types_quickly(ffi._parser)


def timestamp_period(device: Any) -> float:
    """Nanoseconds in one tick."""
    return lib.wgpuQueueGetTimestampPeriod(device.queue._internal)


def unchecked_shader_module(device: Any, code: str) -> Any:
    """A module compiled without bounds checks or loop counters."""
    text = code.encode()
    characters = ffi.new("char[]", text)
    source = ffi.new("WGPUShaderSourceWGSL *")
    source.chain.sType = lib.WGPUSType_ShaderSourceWGSL
    source.code.data, source.code.length = characters, len(text)
    descriptor = ffi.new("WGPUShaderModuleDescriptor *")
    descriptor.nextInChain = ffi.cast("WGPUChainedStruct *", source)
    return GPUShaderModule("", libf.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, 0), device)


class NativeLink(Link):
    """Fills and reads mapped memory in place, and encodes the next run while the device works on this one."""

    def __init__(self, device: Any, uploads: Sequence[Any], downloads: Sequence[Any]) -> None:
        self.device, self.uploads, self.downloads = device, list(uploads), list(downloads)
        self._ahead: tuple[Commands, Any] | None = None
        self._downloads_mapped = False
        self._pending = 0
        self._statuses: list[int] = []
        statuses = self._statuses
        self._callback = ffi.callback("WGPUBufferMapCallback", lambda status, *_: statuses.append(status))
        self._callback_info = ffi.new("WGPUBufferMapCallbackInfo *")
        self._callback_info.mode = lib.WGPUCallbackMode_AllowProcessEvents
        self._callback_info.callback = self._callback

    def upload_memory(self, number: int) -> np.ndarray:
        self._wait()
        return _memory(lib.wgpuBufferGetMappedRange, self.uploads[number])

    def download_memory(self, number: int) -> np.ndarray:
        return _memory(lib.wgpuBufferGetConstMappedRange, self.downloads[number])

    def execute(self, commands: Commands) -> None:
        self._wait()
        if not self._ahead or self._ahead[0] is not commands:
            self._encode_ahead(commands)
        assert self._ahead
        (_, encoded), self._ahead = self._ahead, None
        for buffer in [*self.uploads, *(self.downloads if self._downloads_mapped else [])]:
            lib.wgpuBufferUnmap(buffer._internal)
        libf.wgpuQueueSubmit(self.device.queue._internal, 1, [encoded])
        for buffers, mode in (self.downloads, lib.WGPUMapMode_Read), (self.uploads, lib.WGPUMapMode_Write):
            for buffer in buffers:
                self._pending += 1
                lib.wgpuBufferMapAsync(buffer._internal, mode, 0, buffer.size, self._callback_info[0])
        self._downloads_mapped = True
        lib.wgpuCommandBufferRelease(encoded)
        self._encode_ahead(commands)
        self._wait()

    def _wait(self) -> None:
        """Until the staging buffers are mapped. After an interrupted run, the next call finishes the wait."""
        patience = time.perf_counter() + _SPIN_SECONDS
        while len(self._statuses) < self._pending:
            lib.wgpuDevicePoll(self.device._internal, time.perf_counter() > patience, NULL)
        if any(status != lib.WGPUMapAsyncStatus_Success for status in self._statuses):
            raise DeviceError("the device was lost during a run; open a new session")
        self._statuses.clear()
        self._pending = 0

    def _encode_ahead(self, commands: Commands | None) -> None:
        if self._ahead:
            (_, stale), self._ahead = self._ahead, None
            lib.wgpuCommandBufferRelease(stale)
        if commands:
            self._ahead = commands, self._encode(commands)

    def _encode(self, commands: Commands) -> Any:
        encoder = lib.wgpuDeviceCreateCommandEncoder(self.device._internal, NULL)
        _copy(encoder, commands.uploads)
        compute = lib.wgpuCommandEncoderBeginComputePass(encoder, NULL)
        set_pipeline, set_bind_group = lib.wgpuComputePassEncoderSetPipeline, lib.wgpuComputePassEncoderSetBindGroup
        dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
        for pipeline, bind_group, x, y in commands.dispatches:
            set_pipeline(compute, pipeline._internal)
            set_bind_group(compute, 0, bind_group._internal, 0, NULL)
            dispatch(compute, x, y, 1)
        lib.wgpuComputePassEncoderEnd(compute)
        lib.wgpuComputePassEncoderRelease(compute)
        _copy(encoder, commands.downloads)
        try:
            return libf.wgpuCommandEncoderFinish(encoder, NULL)  # raises here what would abort the process at submit
        finally:
            lib.wgpuCommandEncoderRelease(encoder)

    def close(self) -> None:
        self._encode_ahead(None)
        lib.wgpuDevicePoll(self.device._internal, True, NULL)
        super().close()


def _copy(encoder: Any, copies: Sequence[Copy]) -> None:
    for source, start, destination, offset, size in copies:
        lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, source._internal, start, destination._internal, offset, size)


def _memory(get_range: Any, buffer: Any) -> np.ndarray:
    return np.frombuffer(
        ffi.buffer(ffi.cast("char *", get_range(buffer._internal, 0, buffer.size)), buffer.size), np.uint8
    )
