"""Replays a plan. Everything is created up front, so that a run only copies in, submits once and copies out."""

import math
import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Plan, Pool, evaluate
from gpuconv.errors import InputError
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.webgpu.device import device_errors, native, open_gpu
from gpuconv.runtime.webgpu.link import Commands, Copy, Dispatch, Link
from gpuconv.runtime.webgpu.timing import has_timestamps, time_passes

_USAGES = {
    "scratch": "STORAGE",
    "inputs": "STORAGE|COPY_DST",
    "outputs": "STORAGE|COPY_SRC|COPY_DST",
    "sizes": "UNIFORM|COPY_DST",
}
_SIZES_KEPT = 64
_COPY_GAP = 1 << 14  # copying this many idle bytes is cheaper than another command


@dataclass(frozen=True)
class Sized:
    """The plan at one set of sizes."""

    commands: Commands
    output_shapes: list[tuple[int, ...]]


class Program:
    def __init__(self, bundle: Bundle, plan: Plan, adapter: Adapter, bounds_checks: bool, progress: Progress) -> None:
        self.manifest, self.plan = bundle.manifest, plan
        self.gpu = open_gpu(adapter)
        self.seconds: dict[str, float] = {}  # how long loading took, by stage
        self._sized: dict[tuple[int, ...], Sized] = {}

        start = time.perf_counter()
        numbers = list(dict.fromkeys(step.kernel for step in plan.steps))
        kernels = [(bundle.source(kernel), kernel.bindings) for kernel in (self.manifest.kernels[n] for n in numbers)]
        self._pipelines: dict[int, Any] = {}
        with device_errors("compiling kernels"):
            for number, pipeline in zip(numbers, self.gpu.pipelines(kernels, bounds_checks)):
                self._pipelines[number] = pipeline
                progress("compiling kernels", len(self._pipelines), len(numbers))
        self.seconds["compile"] = time.perf_counter() - start

        start = time.perf_counter()
        progress("uploading weights", 0, None)
        with device_errors("allocating memory"):
            self._buffers = [self._create_buffer(pool, bundle) for pool in plan.pools]
            self._bind_groups = [self._bind(step.kernel, step.views) for step in plan.steps]
            self._create_link()
            self.link.execute(Commands([], [], []))  # waits for the weights
        self.seconds["upload"] = time.perf_counter() - start
        self.close = weakref.finalize(self, _release, self.link, self._buffers)
        self.close.atexit = False

    def _create_buffer(self, pool: Pool, bundle: Bundle) -> Any:
        if pool.blob is not None:
            return self.gpu.device.create_buffer_with_data(data=bundle.blobs[pool.blob], usage="STORAGE")
        return self.gpu.device.create_buffer(size=pool.bytes, usage=_USAGES[pool.role])

    def _bind(self, kernel: int, views: Sequence[int]) -> Any:
        entries = [
            {
                "binding": number,
                "resource": {"buffer": self._buffers[view.pool], "offset": view.offset, "size": view.bytes},
            }
            for number, view in enumerate(self.plan.views[view] for view in views)
        ]
        layout = self.gpu.layouts(self.manifest.kernels[kernel].bindings)[0]
        return self.gpu.device.create_bind_group(layout=layout, entries=entries)

    def _create_link(self) -> None:
        """Each pool that the host writes or reads has a staging buffer of the same layout."""
        device, pools = self.gpu.device, self.plan.pools
        up = [number for number, pool in enumerate(pools) if pool.role in ("inputs", "sizes")]
        down = [number for number, pool in enumerate(pools) if pool.role == "outputs"]
        self._staging = {pool: number for group in (up, down) for number, pool in enumerate(group)}
        uploads = [device.create_buffer(size=pools[n].bytes, usage="MAP_WRITE|COPY_SRC") for n in up]
        downloads = [device.create_buffer(size=pools[n].bytes, usage="MAP_READ|COPY_DST") for n in down]
        for buffer in uploads:
            buffer.map_sync("WRITE")
        fast = native()
        self.link: Link = (fast.NativeLink if fast else Link)(device, uploads, downloads)

    def sized(self, sizes: Mapping[str, int]) -> Sized:
        key = tuple(sizes[symbol.name] for symbol in self.manifest.symbols)
        if key not in self._sized:
            if len(self._sized) >= _SIZES_KEPT:
                del self._sized[next(iter(self._sized))]
            self._sized[key] = self._size(sizes)
        return self._sized[key]

    def _size(self, sizes: Mapping[str, int]) -> Sized:
        plan, io = self.plan, self.plan.io
        for guard in plan.guards:
            if evaluate(guard.zero, sizes):
                given = ", ".join(f"{name}={size}" for name, size in sizes.items())
                raise InputError(f"the model cannot run with {given}: {guard.message}")
        inputs, outputs = (
            [tuple(evaluate(dim, sizes) for dim in tensor.shape) for tensor in tensors]
            for tensors in (self.manifest.inputs, self.manifest.outputs)
        )
        up = self._ranges([*io.inputs, io.sizes], [*map(math.prod, inputs), len(sizes)])
        down = self._ranges([*io.outputs, io.status], [*map(math.prod, outputs), 1])
        dispatches = [
            Dispatch(self._pipelines[step.kernel], group, evaluate(step.grid[0], sizes), evaluate(step.grid[1], sizes))
            for step, group in zip(plan.steps, self._bind_groups)
        ]
        uploads = [Copy(self.link.uploads[self._staging[pool]], self._buffers[pool], *rest) for pool, *rest in up]
        downloads = [Copy(self._buffers[pool], self.link.downloads[self._staging[pool]], *rest) for pool, *rest in down]
        return Sized(Commands(uploads, dispatches, downloads), outputs)

    def _ranges(self, views: Sequence[int | None], counts: Sequence[int]) -> list[tuple[int, int, int]]:
        """(pool, offset, size) of the parts in use, with near neighbours joined."""
        ranges: list[tuple[int, int, int]] = []
        for number, count in zip(views, counts):
            if number is not None and count:
                view = self.plan.views[number]
                start = view.offset
                if ranges and ranges[-1][0] == view.pool and start - sum(ranges[-1][1:]) <= _COPY_GAP:
                    start = ranges.pop()[1]
                ranges.append((view.pool, start, view.offset + 4 * count - start))
        return ranges

    def run(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
        sized = self.sized(sizes)
        with device_errors("running the model"):
            self.write_inputs(arrays, sizes)
            self.link.execute(sized.commands)
            return self.read_outputs(sized)

    @property
    def timer(self) -> str:
        return "timestamp queries" if has_timestamps(self.gpu.device) else "the wall clock"

    def time_kernels(self, sizes: Mapping[str, int]) -> list[float]:
        """Milliseconds for each step, on the inputs of the last run."""
        with device_errors("timing kernels"):
            return time_passes(self.gpu.device, [[dispatch] for dispatch in self.sized(sizes).commands.dispatches])

    def time_transfers(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> tuple[float, float]:
        """Milliseconds to copy the inputs in, and to read the outputs back, each as a trip of its own."""
        sized = self.sized(sizes)
        with device_errors("timing transfers"):
            start = time.perf_counter()
            self.write_inputs(arrays, sizes)
            self.link.execute(Commands(sized.commands.uploads, [], []))
            middle = time.perf_counter()
            self.link.execute(Commands([], [], sized.commands.downloads))
            self.read_outputs(sized)
            return (middle - start) * 1e3, (time.perf_counter() - middle) * 1e3

    def write_inputs(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> None:
        io = self.plan.io
        for tensor, view, array in zip(self.manifest.inputs, io.inputs, arrays):
            np.copyto(self._host(view, tensor.storage, array.shape, upload=True), array, casting="unsafe")
        if io.sizes is not None:
            self._host(io.sizes, "uint32", (len(sizes),), upload=True)[:] = [
                sizes[s.name] for s in self.manifest.symbols
            ]

    def read_outputs(self, sized: Sized) -> dict[str, np.ndarray]:
        io = self.plan.io
        if io.status is not None and (status := int(self._host(io.status, "uint32", (), upload=False))):
            view = self.plan.views[io.status]
            self.gpu.device.queue.write_buffer(self._buffers[view.pool], view.offset, bytes(4))
            raise InputError(self.plan.messages[2**32 - 1 - status])
        return {
            tensor.name: self._host(view, tensor.storage, shape, upload=False).astype(tensor.dtype)
            for tensor, view, shape in zip(self.manifest.outputs, io.outputs, sized.output_shapes)
        }

    def _host(self, number: int, dtype: str, shape: tuple[int, ...], *, upload: bool) -> np.ndarray:
        """A view's place in its staging buffer."""
        view = self.plan.views[number]
        memory = (self.link.upload_memory if upload else self.link.download_memory)(self._staging[view.pool])
        return np.ndarray(shape, dtype, memory, view.offset)


def _release(link: Link, buffers: list[Any]) -> None:
    link.close()
    for buffer in buffers:
        buffer.destroy()
