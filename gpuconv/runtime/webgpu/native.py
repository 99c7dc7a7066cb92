"""The only use of wgpu's private C API, which costs the host a third of what the Python one does.

Everything here has a public counterpart, and importing this module fails if the private names have moved.
"""

import itertools
import re
import time
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import wgpu
from wgpu.backends.wgpu_native._api import GPUShaderModule, libf
from wgpu.backends.wgpu_native._ffi import ffi, lib

from gpuconv.errors import DeviceError
from gpuconv.runtime.webgpu import link
from gpuconv.runtime.webgpu.link import LOST, Commands, Copy, Dispatch

if wgpu.version_info[:2] != (0, 33):
    raise ImportError(f"the C API of wgpu {wgpu.__version__} is not the one that this module was written for")

NULL = ffi.NULL
_KEPT_AHEAD, _OFTEN = 16, 1000
_OWN_SPIN, _SHARED_SPIN = 0.003, 0.0003  # seconds without a nap: for a run's own thread, and where others need Python
_LONGEST_NAP = 0.003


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


def _note_status(status: int, _message: Any, key: Any, _unused: Any) -> None:
    _statuses[int(ffi.cast("uintptr_t", key))] = status


_statuses: dict[int, int] = {}  # of the mappings that have ended, by their keys
_NO_BINDINGS = ffi.new("WGPUBindGroupLayoutDescriptor *")
_keys = itertools.count(1)
_on_mapped = ffi.callback("WGPUBufferMapCallback", _note_status)


class Mapped(link.Mapped):
    """The memory itself, with no copy. Waiting does not block the device, so other threads go on submitting."""

    def __init__(self, device: Any, size: int, usage: str) -> None:
        super().__init__(device, size, usage)
        self._device, self._handle, self._size = device._internal, self.buffer._internal, size
        self._info = ffi.new("WGPUBufferMapCallbackInfo *")
        self._info.mode, self._info.callback = lib.WGPUCallbackMode_AllowProcessEvents, _on_mapped
        self._info.userdata1 = ffi.cast("void *", key := next(_keys))
        self._key, self._mode = key, lib.WGPUMapMode_Read if self.reads else lib.WGPUMapMode_Write
        self._get_range = lib.wgpuBufferGetConstMappedRange if self.reads else lib.wgpuBufferGetMappedRange
        self._address, self._view = NULL, np.empty(0, np.uint8)

    def map(self) -> None:
        self._mapping = self._key
        lib.wgpuBufferMapAsync(self._handle, self._mode, 0, self._size, self._info[0])

    def ready(self) -> bool:
        if self._mapping is not None and self._mapping not in _statuses:
            lib.wgpuDevicePoll(self._device, False, NULL)
        return self._mapping is None or self._mapping in _statuses

    def wait(self, spin_seconds: float) -> None:
        """Polls, later with short naps. A wait that blocks in the driver wakes up to half a millisecond late."""
        if not self.ready():
            start = time.perf_counter()
            while not self.ready():
                if (waited := time.perf_counter() - start) > spin_seconds:
                    time.sleep(min(waited / 200, _LONGEST_NAP))
        if self._mapping is not None:
            if _statuses[self._key] != lib.WGPUMapAsyncStatus_Success:
                raise DeviceError(LOST)
            del _statuses[self._key]
            self._mapping = None

    def memory(self) -> np.ndarray:
        if self._bytes is None:
            self.wait(_SHARED_SPIN)
            try:  # on a lost device this raises, where asking for the memory would abort the process
                lib.wgpuBindGroupLayoutRelease(libf.wgpuDeviceCreateBindGroupLayout(self._device, _NO_BINDINGS))
            except wgpu.GPUError:
                raise DeviceError(LOST) from None
            self._bytes = self.view()
        return self._bytes

    def view(self) -> np.ndarray:
        """Only for a mapping that has just succeeded."""
        if (address := self._get_range(self._handle, 0, self._size)) != self._address:
            self._address = address
            self._view = np.frombuffer(ffi.buffer(ffi.cast("char *", address), self._size), np.uint8)
        return self._view

    def unmap(self, library: Any = lib) -> None:
        self._bytes = None
        library.wgpuBufferUnmap(self._handle)


def write(device: Any, buffer: Any, data: bytearray) -> None:
    libf.wgpuQueueWriteBuffer(device.queue._internal, buffer._internal, 0, ffi.from_buffer(data), len(data))


def submit(device: Any, batch: Sequence[Commands]) -> None:
    encoded = _encode(device, batch)
    libf.wgpuQueueSubmit(device.queue._internal, 1, [encoded])
    lib.wgpuCommandBufferRelease(encoded)


class Link(link.Link):
    """Fills and reads mapped memory in place, and encodes the next run while the device works on this one.

    wgpu never frees a command buffer that was not submitted. So only commands that have come before are encoded
    ahead, only for a few sets of sizes, and each is kept until those sizes come again.
    """

    mapped = Mapped

    def __init__(self, device: Any, uploads: Sequence[int], downloads: Sequence[int]) -> None:
        super().__init__(device, uploads, downloads)
        self._ahead: dict[Hashable, Any] = {}
        self._uses: weakref.WeakKeyDictionary[Commands, int] = weakref.WeakKeyDictionary()

    def _travel(self, commands: Commands, mapped: list[Any]) -> None:
        encoded = self._ahead.pop(commands.key, None) or _encode(self.device, [commands])
        for staging in mapped:
            staging.unmap(libf)  # raises on a lost device, where a submit would abort the process
        libf.wgpuQueueSubmit(self.device.queue._internal, 1, [encoded])
        for staging in (both := self.downloads + self.uploads):
            staging.map()
        lib.wgpuCommandBufferRelease(encoded)
        self._encode_ahead(commands)
        for staging in both:
            staging.wait(_OWN_SPIN)
        self.sent = [staging.view() for staging in self.uploads]
        self.received = [staging.view() for staging in self.downloads]

    def _encode_ahead(self, commands: Commands) -> None:
        uses = self._uses[commands] = self._uses.get(commands, 0) + 1
        if commands.key is None or uses == 1:
            return
        if uses == _OFTEN and len(self._ahead) == _KEPT_AHEAD:  # these deserve a place more than the oldest do
            lib.wgpuCommandBufferRelease(self._ahead.pop(next(iter(self._ahead))))
        if len(self._ahead) < _KEPT_AHEAD:
            self._ahead[commands.key] = _encode(self.device, [commands])

    def close(self) -> None:
        for encoded in self._ahead.values():
            lib.wgpuCommandBufferRelease(encoded)
        self._ahead.clear()
        super().close()


def _encode(device: Any, batch: Sequence[Commands]) -> Any:
    encoder = lib.wgpuDeviceCreateCommandEncoder(device._internal, NULL)
    for commands in batch:
        _copy(encoder, commands.uploads)
        if commands.dispatches:
            _dispatch(encoder, commands.dispatches)
        _copy(encoder, commands.downloads)
    try:
        return libf.wgpuCommandEncoderFinish(encoder, NULL)  # raises here what would abort the process at submit
    finally:
        lib.wgpuCommandEncoderRelease(encoder)


def _dispatch(encoder: Any, dispatches: Sequence[Dispatch]) -> None:
    compute = lib.wgpuCommandEncoderBeginComputePass(encoder, NULL)
    set_pipeline, set_bind_group = lib.wgpuComputePassEncoderSetPipeline, lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    for pipeline, bind_group, x, y, z, groups in dispatches:
        set_pipeline(compute, pipeline._internal)
        if bind_group:
            set_bind_group(compute, 0, bind_group._internal, 0, NULL)
        else:
            for number, (group, offsets) in enumerate(groups):
                set_bind_group(compute, number, group._internal, len(offsets), offsets or NULL)
        dispatch(compute, x, y, z)
    lib.wgpuComputePassEncoderEnd(compute)
    lib.wgpuComputePassEncoderRelease(compute)


def _copy(encoder: Any, copies: Sequence[Copy]) -> None:
    for source, start, destination, offset, size in copies:
        if source is None:
            lib.wgpuCommandEncoderClearBuffer(encoder, destination._internal, offset, size)
        else:
            lib.wgpuCommandEncoderCopyBufferToBuffer(
                encoder, source._internal, start, destination._internal, offset, size
            )
