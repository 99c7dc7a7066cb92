"""A user's WGSL, called by the names of its bindings."""

from __future__ import annotations

import operator
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuconv import wgsl
from gpuconv.errors import DeviceError, InputError, LimitError, UsageError, choices
from gpuconv.runtime.device.layout import Layout, layout_for
from gpuconv.runtime.device.queue import Queue
from gpuconv.runtime.device.tensor import Tensor, open_faults, place
from gpuconv.runtime.webgpu.device import BINDING_TYPES, device_errors
from gpuconv.runtime.webgpu.link import Dispatch
from gpuconv.target import format_size

if TYPE_CHECKING:
    from gpuconv.runtime.device import Device

_FEATURES = {"f16": "shader-f16", "subgroups": "subgroup"}
_MAX_UNIFORM_BYTES = 1 << 16

Bound = tuple[Any, int, int]  # a buffer, an offset and a size


class Kernel:
    """`Device.kernel` makes one. `bindings` describes the arguments that it takes."""

    def __init__(self, device: Device, source: str, entry: str | None) -> None:
        found = wgsl.reflect(source, entry)
        self.device, self.name, self.workgroup_size = device, found.name, found.workgroup_size
        self.bindings = {binding.name: binding for binding in found.bindings}
        self._queue, gpu = device._queue, device._queue.gpu.device
        for name in sorted(found.enables):
            if name in _FEATURES and _FEATURES[name] not in gpu.features:
                raise DeviceError(f"the WGSL enables {name}, which {device.adapter.name} lacks")
        count = max((binding.group + 1 for binding in found.bindings), default=0)
        if count > (most := gpu.limits["max-bind-groups"]):
            raise LimitError(f"the WGSL uses @group({count - 1}), and the device has {most} groups")
        groups = [[binding for binding in found.bindings if binding.group == number] for number in range(count)]
        try:
            with device_errors("compiling"):
                # Browsers require this directive, and wgpu rejects it.
                module = gpu.create_shader_module(code=re.sub(r"\benable[ \t]+subgroups[ \t]*;", "", source))
                self._groups = [(gpu.create_bind_group_layout(entries=[*map(_entry, g)]), g) for g in groups]
                layout = gpu.create_pipeline_layout(bind_group_layouts=[layout for layout, _ in self._groups])
                stage = {"module": module, "entry_point": found.name}
                self._pipeline = gpu.create_compute_pipeline(layout=layout, compute=stage)
        except DeviceError as error:
            if "device is lost" in str(error):
                raise
            raise UsageError(_compile_error(str(error), source)) from None

    def __call__(self, /, *unnamed: Any, threads: Any = None, **arguments: Any) -> None:
        """Record a call, with `threads` invocations: a number, or up to three as (x, y, z).

        Whole workgroups run, so the kernel must ignore the invocations past its data. What it writes must be a
        tensor; what it only reads may also be a number, a tuple, a dict or an array.
        """
        if unnamed:
            raise UsageError(
                f"arguments go by the names of the bindings: {', '.join(f'{n}=...' for n in self.bindings)}"
            )
        grid, queue = self._grid(threads), self._queue
        if arguments.keys() != self.bindings.keys():
            raise UsageError(self._mismatch(arguments))
        with queue:
            tensors: dict[str, tuple[Tensor, Layout | None]] = {}
            numbers = {}
            for name, binding in self.bindings.items():
                value = arguments[name]
                if isinstance(value, Tensor):
                    tensors[name] = value, self._layout(binding, value, tensors)
                elif binding.access == "write":
                    raise InputError(f"the kernel writes {name}, so that must be a tensor; use device.tensor(array)")
                elif binding.access == "uniform":
                    numbers[name] = wgsl.pack(binding.type, value, name)
                else:
                    data = wgsl.pack(binding.type, value, name)
                    tensors[name] = (
                        Tensor(self.device, data.shape, data.dtype, data),
                        Layout(data.dtype, None, len(data)),
                    )
                    self._require_fit(binding, len(data))
            if 0 in grid:
                return
            for name, (tensor, layout) in tensors.items():
                if layout is None:
                    raise InputError(
                        f"{name} is empty, and a kernel cannot bind an empty tensor; call it with threads=0"
                    )
                if tensor._layout != layout:
                    place(list(tensors.values()))
            bound = {name: (t._buffer, 0, layout.bytes) for name, (t, layout) in tensors.items() if layout}
            for name, data in numbers.items():
                bound[name] = *queue.numbers(data), len(data)
            self._record(queue, bound, grid)
            if any(tensor._faults for tensor, _ in tensors.values()):
                faults = open_faults(tensor._faults for tensor, _ in tensors.values())
                for name, (tensor, _) in tensors.items():
                    tensor._faults = faults if self.bindings[name].access == "write" else tensor._faults

    def _record(self, queue: Queue, bound: dict[str, Bound], grid: tuple[int, int, int]) -> None:
        groups = []
        reads: list[Any] = []
        writes: list[Any] = []
        for layout, bindings in self._groups:
            entries, offsets = [], []
            for binding in bindings:
                buffer, offset, size = bound[binding.name]
                entries.append((binding.binding, buffer, size))
                (writes if binding.access == "write" else reads).append(buffer)
                if binding.access == "uniform":
                    offsets.append(offset)
            groups.append((queue.bind_group(layout, tuple(entries)), offsets))
        queue.add((), [Dispatch(self._pipeline, None, *grid, groups)], reads, writes)

    def _grid(self, threads: Any) -> tuple[int, int, int]:
        try:
            x, y, z, *rest = (
                *map(operator.index, threads if isinstance(threads, tuple | list | np.ndarray) else [threads]),
                1,
                1,
                1,
            )
        except TypeError:
            x, y, z, rest = -1, -1, -1, []
        if min(x, y, z) < 0 or len(rest) > 3:
            raise UsageError(f"threads counts invocations, as a number or as (x, y, z); it cannot be {threads!r}")
        wide, tall, deep = self.workgroup_size
        grid = -(-x // wide), -(-y // tall), -(-z // deep)
        if max(grid) > (most := self.device.adapter.limits.max_workgroups):
            raise LimitError(
                f"threads={threads} needs {max(grid):,} workgroups along one axis, and the device allows {most:,}; "
                "use a larger @workgroup_size, or two axes"
            )
        return grid

    def _layout(
        self, binding: wgsl.Binding, tensor: Tensor, others: dict[str, tuple[Tensor, Layout | None]]
    ) -> Layout | None:
        name = binding.name
        tensor._require_alive(name)
        if tensor.device is not self.device:
            raise UsageError(f"{name} belongs to another Device; make it with this kernel's")
        layout = None if 0 in tensor.shape else layout_for(binding.type, tensor.shape, tensor.dtype, name)
        for other, (same, its_layout) in others.items():
            if same is tensor and ("write" in (binding.access, self.bindings[other].access) or layout != its_layout):
                raise UsageError(
                    f"{other} and {name} are one tensor, which a kernel can only read alike; pass a .copy()"
                )
        self._require_fit(binding, layout.bytes if layout else 0)
        return layout

    def _require_fit(self, binding: wgsl.Binding, size: int) -> None:
        if size > (most := self.device.adapter.limits.max_binding_bytes):
            raise LimitError(
                f"{binding.name} takes {format_size(size)}, and the device binds {format_size(most)}; split it"
            )

    def _mismatch(self, arguments: dict[str, Any]) -> str:
        for name in arguments.keys() - self.bindings.keys():
            return f"{self.name} uses no binding called {name!r}; {choices(name, self.bindings)}"
        binding = next(binding for name, binding in self.bindings.items() if name not in arguments)
        return f"{self.name} needs {binding.name}, which is {binding.type}"


def _entry(binding: wgsl.Binding) -> dict[str, Any]:
    """Parameters lie side by side in one buffer, so each call gives their offset."""
    uniform = binding.access == "uniform"
    if uniform and binding.type.size > _MAX_UNIFORM_BYTES:
        raise LimitError(f"the uniform {binding.name} is larger than 64 KiB; make it a var<storage>")
    buffer = {"type": BINDING_TYPES[binding.access], "has_dynamic_offset": uniform}
    return {"binding": binding.binding, "visibility": "COMPUTE", "buffer": buffer}


def _compile_error(text: str, source: str) -> str:
    """The compiler's reason, and the user's own line, without the layers of wgpu's report."""
    lines = [line.strip() for line in text.splitlines()]
    reasons = [re.sub(r"^(=|Shader.*?error:) *", "", line) for line in lines if re.match(r"=|Shader.*error: \S", line)]
    reason = "; ".join(dict.fromkeys(reasons)) or lines[-1]
    marked = re.findall(r"^\s*(\d+) │[^\n]*\n\s*│[ │]*[\^╰]", text, re.M) or re.findall(r"┌─ .*:(\d+):\d+", text)
    if not marked or int(marked[-1]) > len(rows := source.splitlines()):
        return f"the WGSL does not compile: {reason}"
    return f"line {marked[-1]} of the WGSL: {reason}\n  {rows[int(marked[-1]) - 1].strip()}"
