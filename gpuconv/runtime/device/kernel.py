"""A user's WGSL, called by the names of its bindings."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuconv import wgsl
from gpuconv.errors import DeviceError, InputError, LimitError, UsageError, choices
from gpuconv.runtime.device.layout import Layout, layout_for
from gpuconv.runtime.device.queue import Queue
from gpuconv.runtime.device.tensor import Tensor, open_faults, place
from gpuconv.runtime.webgpu.device import BINDING_TYPES, compile_error, device_errors
from gpuconv.runtime.webgpu.link import Dispatch
from gpuconv.target import format_size
from gpuconv.wgsl.types import Array, Vector

if TYPE_CHECKING:
    from gpuconv.runtime.device import Device

_FEATURES = {"f16": "shader-f16", "subgroups": "subgroup"}
_MAX_UNIFORM_BYTES = 1 << 16

Bound = tuple[Any, int, int]  # a buffer, an offset and a size


class Kernel:
    """`Device.kernel` makes one. `bindings` describes the arguments that it takes."""

    def __init__(
        self, device: Device, source: str, entry: str | None, constants: Mapping[str, Any] | None = None
    ) -> None:
        typed = source
        if constants is not None and isinstance(source, str):
            source = wgsl.with_overrides(source, constants)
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
            raise UsageError(compile_error(str(error), typed)) from None

    def __call__(self, /, *mappings: Mapping[str, Any], threads: Any = None, **arguments: Any) -> None:
        """Record a call, with `threads` invocations: a number, or up to three as (x, y, z).

        Whole workgroups run, so the kernel must ignore the invocations past its data. What it writes must be a
        tensor; what it only reads may also be a number, a tuple, a dict or an array. Arguments may also come in a
        dict, for a binding that is itself called `threads`.
        """
        for mapping in mappings:
            if not isinstance(mapping, Mapping):
                names = ", ".join(f"{name}=..." for name in self.bindings)
                raise UsageError(f"arguments go by the names of the bindings: {names}")
            arguments = {**mapping, **arguments}
        if arguments.keys() != self.bindings.keys():
            raise UsageError(self._mismatch(arguments))
        grid, queue = self._grid(threads), self._queue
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
                tensors[name] = self._by_value(binding, value)
        with queue:
            if 0 in grid:
                return
            bound, placed, faulty = {}, True, False
            for name, (tensor, layout) in tensors.items():
                if layout is None:
                    raise InputError(f"{name} is empty, and a kernel cannot bind that; call it with threads=0")
                placed, faulty = placed and tensor._layout == layout, faulty or bool(tensor._faults)
            if not placed:
                place(list(tensors.values()))
            for name, (tensor, layout) in tensors.items():
                bound[name] = tensor._buffer, 0, layout.bytes if layout else 0
            for name, data in numbers.items():
                bound[name] = *queue.numbers(data), len(data)
            self._record(queue, bound, grid)
            if faulty:
                self._pass_on_faults({name: tensor for name, (tensor, _) in tensors.items()})

    def _by_value(self, binding: wgsl.Binding, value: Any) -> tuple[Tensor, Layout | None]:
        kind = binding.type
        width = kind.element.count if isinstance(kind, Array) and isinstance(kind.element, Vector) else None
        if width in (2, 4) and isinstance(value, np.ndarray) and not value.size % width and not value.dtype.names:
            value = value.reshape(-1, width)  # as for a tensor, whole vectors may be read from any shape
        data = wgsl.pack(kind, value, binding.name)
        self._require_fit(binding, len(data))
        empty = isinstance(kind, Array) and not (len(value) if isinstance(value, list | tuple) else np.size(value))
        return Tensor(self.device, data.shape, data.dtype, data), None if empty else Layout(data.dtype, None, len(data))

    def _pass_on_faults(self, tensors: dict[str, Tensor]) -> None:
        """A tensor that is written again sheds the faults that a read of it has raised already."""
        written = [tensor for name, tensor in tensors.items() if self.bindings[name].access == "write"]
        for tensor in written:
            tensor._faults = tuple(fault for fault in tensor._faults if fault not in tensor._told)
            tensor._told.clear()
        faults = open_faults(tensor._faults for tensor in tensors.values())
        for tensor in written:
            tensor._faults = faults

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
        if threads is None:
            raise UsageError(
                f"{self.name} needs to know how many invocations to run; add threads=N, or threads=(x, y, z)"
            )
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
        how = '; give it in a dict, as in kernel({"threads": ...}, threads=N)' if binding.name == "threads" else ""
        return f"{self.name} needs {binding.name}, which is {binding.type}{how}"


def _entry(binding: wgsl.Binding) -> dict[str, Any]:
    """Parameters lie side by side in one buffer, so each call gives their offset."""
    uniform = binding.access == "uniform"
    if uniform and binding.type.size > _MAX_UNIFORM_BYTES:
        raise LimitError(f"the uniform {binding.name} is larger than 64 KiB; make it a var<storage>")
    buffer = {"type": BINDING_TYPES[binding.access], "has_dynamic_offset": uniform}
    return {"binding": binding.binding, "visibility": "COMPUTE", "buffer": buffer}
