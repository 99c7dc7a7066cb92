"""Replays a plan. Everything is created up front, so that a run only copies in, submits once and copies out."""

import dataclasses
import math
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Plan, Pool
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.program import Box, Program, Sized, weights_of
from gpuconv.runtime.webgpu.device import device_errors, native, open_gpu
from gpuconv.runtime.webgpu.link import Commands, Copy, Dispatch, Link
from gpuconv.runtime.webgpu.timing import has_timestamps, time_passes

_USAGES = {
    "scratch": "STORAGE",
    "inputs": "STORAGE|COPY_DST",
    "outputs": "STORAGE|COPY_SRC|COPY_DST",
    "sizes": "UNIFORM|COPY_DST",
}
_COPY_GAP = 1 << 14  # copying this many idle bytes is cheaper than another command


class WebGpuProgram(Program):
    takes_routes = True

    def __init__(self, bundle: Bundle, plan: Plan, adapter: Adapter, progress: Progress) -> None:
        super().__init__(bundle, plan)
        self.gpu = open_gpu(adapter)
        self.timer = "timestamp queries" if has_timestamps(self.gpu.device) else self.timer
        numbers = list(dict.fromkeys(step.kernel for step in plan.steps))
        kernels = [(bundle.source(kernel), kernel.bindings) for kernel in (self.manifest.kernels[n] for n in numbers)]
        self._pipelines: dict[int, Any] = {}
        with ThreadPoolExecutor(1) as loader:
            uploading = loader.submit(self._upload, bundle)  # while the kernels compile
            with self.timing("compile"), device_errors("compiling kernels"):
                for number, pipeline in zip(numbers, self.gpu.pipelines(kernels, plan.bounds_checks)):
                    self._pipelines[number] = pipeline
                    progress("compiling kernels", len(self._pipelines), len(numbers))
            progress("uploading weights", 0, None)
            uploading.result()
        self._release = weakref.finalize(self, _release, self.link, self._buffers)
        self._release.atexit = False

    def _upload(self, bundle: Bundle) -> None:
        with self.timing("upload"), device_errors("allocating memory"):
            self._buffers = [self._create_buffer(pool, bundle) for pool in self.plan.pools]
            self._bind_groups = [self._bind(step.kernel, step.views) for step in self.plan.steps]
            self._create_link()
            self.link.execute(Commands([], [], []))  # waits for the weights

    def close(self) -> None:
        self._release()

    def _create_buffer(self, pool: Pool, bundle: Bundle) -> Any:
        if pool.blob is not None:
            return self.gpu.device.create_buffer_with_data(data=weights_of(pool, bundle), usage="STORAGE")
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

    def prepare(self, sized: Sized) -> Sized:
        io = self.plan.io
        route, link, buffers = sized.route, self.link, self._buffers
        up = self._ranges(
            [boxes for n, boxes in enumerate(sized.inputs) if n not in dict(route.carried)], io.sizes, len(sized.values)
        )
        down = self._ranges([boxes for n, boxes in enumerate(sized.outputs) if n not in route.kept], io.status, 1)
        uploads = [Copy(link.uploads[self._staging[pool]], at, buffers[pool], at, size) for pool, at, size in up]
        for number, output in route.carried:
            [box], [last] = sized.inputs[number], sized.outputs[output]
            old, new = self.plan.views[last.view], self.plan.views[box.view]
            uploads.append(Copy(buffers[old.pool], old.offset, buffers[new.pool], new.offset, 4 * math.prod(box.shape)))
        steps = zip(self.plan.steps, self._bind_groups, sized.grids)
        dispatches = [Dispatch(self._pipelines[step.kernel], group, *grid) for step, group, grid in steps]
        downloads = [Copy(buffers[pool], at, link.downloads[self._staging[pool]], at, size) for pool, at, size in down]
        return dataclasses.replace(sized, commands=Commands(uploads, dispatches, downloads))

    def _ranges(self, tensors: list[list[Box]], extra: int | None, words: int) -> list[tuple[int, int, int]]:
        """(pool, offset, size) of the parts in use, and of one more view, with near neighbours joined."""
        ranges: list[tuple[int, int, int]] = []
        for number, count in [
            *((box.view, math.prod(box.shape)) for boxes in tensors for box in boxes),
            (extra, words),
        ]:
            if number is not None and count:
                view = self.plan.views[number]
                start = view.offset
                if ranges and ranges[-1][0] == view.pool and 0 <= start - sum(ranges[-1][1:]) <= _COPY_GAP:
                    start = ranges.pop()[1]
                ranges.append((view.pool, start, view.offset + 4 * count - start))
        return ranges

    def host_memory(self, view: int, *, upload: bool) -> np.ndarray:
        place = self.plan.views[view]
        return (self.link.upload_memory if upload else self.link.download_memory)(self._staging[place.pool])[
            place.offset :
        ]

    def execute(self, sized: Sized, *, upload: bool = True, compute: bool = True, download: bool = True) -> None:
        commands = sized.commands
        if not (upload and compute and download):
            commands = Commands(commands.uploads * upload, commands.dispatches * compute, commands.downloads * download)
        with device_errors("running the model"):
            self.link.execute(commands)

    def clear_status(self) -> None:
        view = self.plan.views[self.plan.io.status or 0]
        self.gpu.device.queue.write_buffer(self._buffers[view.pool], view.offset, bytes(4))

    def time_kernels(self, sizes: Mapping[str, int]) -> list[float]:
        with device_errors("timing kernels"):
            return time_passes(self.gpu.device, [[dispatch] for dispatch in self.sized(sizes).commands.dispatches])

    def time_steady(self, sizes: Mapping[str, int]) -> float:
        """Several runs in one pass, so that the gaps between dispatches count as they do in a model."""
        dispatches = self.sized(sizes).commands.dispatches
        with device_errors("timing kernels"):
            repeats = int(np.clip(1 / max(time_passes(self.gpu.device, [dispatches])[0], 1e-3), 1, 16))
            return min(time_passes(self.gpu.device, [dispatches * repeats] * 3)) / repeats


def _release(link: Link, buffers: list[Any]) -> None:
    link.close()
    for buffer in buffers:
        buffer.destroy()


PROGRAM = WebGpuProgram
