"""A user's WGSL, called by the names of its bindings."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuconv import wgsl
from gpuconv.errors import DeviceError, InputError, LimitError, UsageError, choices
from gpuconv.runtime.device.layout import Layout, layout_for
from gpuconv.runtime.device.tensor import Tensor, open_faults, place
from gpuconv.runtime.webgpu.device import BINDING_TYPES, compile_error, device_errors
from gpuconv.runtime.webgpu.link import Dispatch
from gpuconv.target import format_size
from gpuconv.wgsl.types import Array, Vector, round_up

if TYPE_CHECKING:
    from gpuconv.runtime.device import Device

_FEATURES = {"f16": "shader-f16", "subgroups": "subgroup"}
_MAX_UNIFORM_BYTES = 1 << 16
_SEQUENCES = tuple, list, np.ndarray

Grid = tuple[int, int, int]


class Bound(NamedTuple):
    """A kernel's bind groups for some tensors, each with the uniforms whose offsets a call must give."""

    groups: list[tuple[Any, list[str]]]
    reads: list[Any]
    writes: list[Any]


class _Packed(Tensor):
    """The bytes of an argument that was given by value."""


class Kernel:
    """`Device.kernel` makes one. `bindings` describes the arguments that it takes."""

    def __init__(
        self, device: Device, source: str, entry: str | None, constants: Mapping[str, Any] | None = None
    ) -> None:
        typed = source
        if constants is not None and isinstance(source, str):
            source = wgsl.with_overrides(source, constants)
        found = wgsl.reflect(source, entry)
        source = wgsl.with_zeroed_workgroup(source, found)
        self.device, self.name, self.workgroup_size = device, found.name, found.workgroup_size
        self.bindings = {binding.name: binding for binding in found.bindings}
        self._queue, gpu = device._queue, device._queue.gpu.device
        self._token = object()  # stands for it in the queue's keys, which must not keep it alive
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
        grid, tensors, numbers = self._grid(threads), {}, {}
        for name, binding in self.bindings.items():
            value = arguments[name]
            if isinstance(value, Tensor):
                tensors[name] = value
            elif binding.access == "uniform":
                numbers[name] = wgsl.pack(binding.type, value, name)
            elif binding.access == "write":
                raise InputError(f"the kernel writes {name}, so that must be a tensor; use device.tensor(array)")
            else:
                tensors[name] = self._by_value(binding, value)
        with self._queue:
            if 0 in grid:
                self._layouts(tensors)
                return
            self._record(self._queue.bound.get(self._key(tensors)) or self._bind(tensors), numbers, grid)
            for tensor in tensors.values():
                if tensor._faults:
                    self._pass_on_faults(tensors)
                    break

    def _key(self, tensors: dict[str, Tensor]) -> tuple[Any, ...]:
        """All that checking and binding them depends on. A buffer belongs to one tensor of one device at a time."""
        return self._token, *[(name, t._buffer, t._layout, t.shape, t.dtype) for name, t in tensors.items()]

    def _bind(self, tensors: dict[str, Tensor]) -> Bound:
        layouts = self._layouts(tensors)
        for name, layout in layouts.items():
            if layout is None:
                raise InputError(f"{name} is empty, and a kernel cannot bind that; call it with threads=0")
        place([(tensors[name], layout) for name, layout in layouts.items()])
        buffers = {name: (tensors[name]._buffer, layout.bytes) for name, layout in layouts.items() if layout}
        return self._queue.keep(self._key(tensors), lambda: self._bound(buffers))

    def _by_value(self, binding: wgsl.Binding, value: Any) -> Tensor:
        kind = binding.type
        width = kind.element.count if isinstance(kind, Array) and isinstance(kind.element, Vector) else None
        if width in (2, 4) and isinstance(value, np.ndarray) and not value.size % width and not value.dtype.names:
            value = value.reshape(-1, width)  # as for a tensor, whole vectors may be read from any shape
        data = wgsl.pack(kind, value, binding.name)
        if isinstance(kind, Array) and not (len(value) if isinstance(value, list | tuple) else np.size(value)):
            data = data[:0]
        return _Packed(self.device, data.shape, data.dtype, data)

    def _pass_on_faults(self, tensors: dict[str, Tensor]) -> None:
        """A tensor that is written again sheds the faults that a read of it has raised already."""
        written = [tensor for name, tensor in tensors.items() if self.bindings[name].access == "write"]
        for tensor in written:
            tensor._faults = tuple(fault for fault in tensor._faults if fault not in tensor._told)
            tensor._told.clear()
        faults = open_faults(tensor._faults for tensor in tensors.values())
        for tensor in written:
            tensor._faults = faults

    def _bound(self, buffers: dict[str, tuple[Any, int]]) -> Bound:
        """Takes a buffer and a size for each tensor. The other bindings lie among the queue's numbers."""
        bound = Bound([], [], [])
        for layout, bindings in self._groups:
            entries = []
            for binding in bindings:
                buffer, size = buffers.get(binding.name) or (
                    self._queue.numbers_buffer(),
                    round_up(binding.type.size, 4),
                )
                entries.append({"binding": binding.binding, "resource": {"buffer": buffer, "offset": 0, "size": size}})
                if binding.name in buffers:
                    (bound.writes if binding.access == "write" else bound.reads).append(buffer)
            with device_errors("binding tensors"):
                group = self._queue.gpu.device.create_bind_group(layout=layout, entries=entries)
            bound.groups.append((group, [binding.name for binding in bindings if binding.access == "uniform"]))
        return bound

    def _record(self, bound: Bound, numbers: dict[str, np.ndarray], grid: Grid) -> None:
        queue, groups = self._queue, []
        for group, uniforms in bound.groups:
            groups.append((group, [queue.numbers(numbers[name])[1] if name in numbers else 0 for name in uniforms]))
        queue.add((), [Dispatch(self._pipeline, None, *grid, groups)], bound.reads, bound.writes)

    def _grid(self, threads: Any) -> Grid:
        if threads is None:
            raise UsageError(f"{self.name} needs to know how many invocations to run; add threads=N, or (x, y, z)")
        try:
            counts = tuple(map(operator.index, threads if isinstance(threads, _SEQUENCES) else [threads]))
        except TypeError:
            counts = (-1,)
        if grid := _workgroups(counts, self.workgroup_size, self.device.adapter.limits.max_workgroups):
            return grid
        raise UsageError(f"threads counts invocations, as a number or as (x, y, z); it cannot be {threads!r}")

    def _layouts(self, tensors: dict[str, Tensor]) -> dict[str, Layout | None]:
        """How each must lie. An empty one has no layout."""
        layouts: dict[str, Layout | None] = {}
        for name, tensor in tensors.items():
            binding, layout = self.bindings[name], None
            tensor._require_alive(name)
            if tensor.device is not self.device:
                raise UsageError(f"{name} belongs to another Device; make it with this kernel's")
            if isinstance(tensor, _Packed) and tensor.size:
                layout = Layout(tensor.dtype, None, tensor.size)
            elif tensor.size:
                layout = layout_for(binding.type, tensor.shape, tensor.dtype, name)
            for other in (other for other in layouts if tensors[other] is tensor):
                if "write" in (binding.access, self.bindings[other].access) or layout != layouts[other]:
                    raise UsageError(
                        f"{other} and {name} are one tensor, which a kernel can only read alike; pass a .copy()"
                    )
            if layout and layout.bytes > (most := self.device.adapter.limits.max_binding_bytes):
                raise LimitError(
                    f"{name} takes {format_size(layout.bytes)}, and the device binds {format_size(most)}; split it"
                )
            layouts[name] = layout
        return layouts

    def _mismatch(self, arguments: dict[str, Any]) -> str:
        for name in arguments.keys() - self.bindings.keys():
            return f"{self.name} uses no binding called {name!r}; {choices(name, self.bindings)}"
        binding = next(binding for name, binding in self.bindings.items() if name not in arguments)
        how = '; give it in a dict, as in kernel({"threads": ...}, threads=N)' if binding.name == "threads" else ""
        return f"{self.name} needs {binding.name}, which is {binding.type}{how}"


@lru_cache(256)
def _workgroups(threads: tuple[int, ...], size: Grid, most: int) -> Grid | None:
    if len(threads) > 3 or min(threads, default=0) < 0:
        return None
    x, y, z = (-(-count // side) for count, side in zip((*threads, 1, 1, 1), size))
    if max(x, y, z) > most:
        raise LimitError(
            f"{' × '.join(map(str, threads))} threads need {max(x, y, z):,} workgroups along one axis, and the device "
            f"allows {most:,}; use a larger @workgroup_size, or two axes"
        )
    return x, y, z


def _entry(binding: wgsl.Binding) -> dict[str, Any]:
    """Parameters lie side by side in one buffer, so each call gives their offset."""
    uniform = binding.access == "uniform"
    if uniform and binding.type.size > _MAX_UNIFORM_BYTES:
        raise LimitError(f"the uniform {binding.name} is larger than 64 KiB; make it a var<storage>")
    buffer = {"type": BINDING_TYPES[binding.access], "has_dynamic_offset": uniform}
    return {"binding": binding.binding, "visibility": "COMPUTE", "buffer": buffer}
