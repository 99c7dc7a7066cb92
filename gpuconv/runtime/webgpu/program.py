"""Replays a plan. Once its memory fits, a run only copies in, submits once and copies out."""

import dataclasses
import math
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Plan
from gpuconv.progress import Progress
from gpuconv.runtime.process import uninterrupted
from gpuconv.runtime.program import Box, Program, Sized
from gpuconv.runtime.webgpu.device import device_errors, driver
from gpuconv.runtime.webgpu.link import Commands, Copy, Dispatch, Link
from gpuconv.runtime.webgpu.store import Held, WebGpuStore
from gpuconv.runtime.webgpu.timing import has_timestamps, time_passes

_COPY_GAP = 1 << 14  # copying this many idle bytes is cheaper than another command


class WebGpuProgram(Program):
    def __init__(self, bundle: Bundle, plan: Plan, store: WebGpuStore, progress: Progress) -> None:
        super().__init__(bundle, plan, store)
        self.store, self.gpu, self._queue = store, store.queue.gpu, store.queue
        self.timer = "timestamp queries" if has_timestamps(self.gpu.device) else self.timer
        self._held: list[Held] = []
        self._links: list[Link] = []
        weakref.finalize(self, _close, self._links).atexit = False
        kernels = {step.kernel: self.manifest.kernels[step.kernel] for step in plan.steps}
        keys = {number: (_for_wgpu(bundle.source(kernel)), plan.bounds_checks) for number, kernel in kernels.items()}
        fresh = {key: (key[0], kernels[number].bindings) for number, key in keys.items() if key not in store.pipelines}
        with ThreadPoolExecutor(1) as loader:
            uploading = loader.submit(store.upload, plan)  # while the kernels compile
            with store.timing("compile"), device_errors("compiling kernels"):
                compiled = self.gpu.pipelines(list(fresh.values()), plan.bounds_checks)
                for done, (key, pipeline) in enumerate(zip(fresh, compiled), 1):
                    store.pipelines[key] = pipeline
                    progress("compiling kernels", done, len(fresh))
            progress("uploading weights", 0, None)
            uploading.result()
        self._pipelines = {number: store.pipelines[key] for number, key in keys.items()}

    def allocate(self) -> None:
        self.close()
        with self.store.timing("upload"), device_errors("allocating memory"):
            self._held = [self.store.buffer(pool, number) for number, pool in enumerate(self.plan.pools)]
            self._buffers = [held.buffer for held in self._held]
            self._bind_groups = [self._bind(step.kernel, step.views) for step in self.plan.steps]
            self._create_link()
            self.link.execute(Commands([], [], []))  # waits for the weights

    def close(self) -> None:
        self.store.take_turn()
        _close(self._links)
        self._held = []

    def address(self, view: int, offset: int = 0) -> tuple[Any, int]:
        place = self.plan.views[view]
        return self._buffers[place.pool], place.offset + offset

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
        self.link: Link = driver().Link(device, *([pools[number].bytes for number in side] for side in (up, down)))
        self._links.append(self.link)

    def prepare(self, sized: Sized) -> Sized:
        link, buffers, sizes = self.link, self._buffers, self.plan.io.sizes
        up = self._ranges([*sized.inputs, [] if sizes is None else [Box(sizes, (len(sized.sizes),), ())]])
        down = self._ranges([*sized.outputs, sized.words])
        uploads = [Copy(link.uploads[self._staging[pool]].buffer, at, buffers[pool], at, size) for pool, at, size in up]
        dispatches = [
            Dispatch(self._pipelines[self.plan.steps[step].kernel], self._bind_groups[step], x, y, math.prod(z))
            for step, (x, y, *z) in zip(sized.steps, sized.grids)
        ]
        downloads = [
            Copy(buffers[pool], at, link.downloads[self._staging[pool]].buffer, at, size) for pool, at, size in down
        ]
        key = sized.steps, *sized.sizes.values(), tuple(up), tuple(down)
        return dataclasses.replace(sized, commands=Commands(uploads, dispatches, downloads, key))

    def _ranges(self, tensors: list[list[Box]]) -> list[tuple[int, int, int]]:
        """(pool, offset, size) of the parts in use, with near neighbours joined."""
        ranges: list[tuple[int, int, int]] = []
        for box in (box for boxes in tensors for box in boxes if 0 not in box.shape):
            view = self.plan.views[box.view]
            start = view.offset
            if ranges and ranges[-1][0] == view.pool and 0 <= start - sum(ranges[-1][1:]) <= _COPY_GAP:
                start = ranges.pop()[1]
            ranges.append((view.pool, start, view.offset + 4 * math.prod(box.shape) - start))
        return ranges

    def fill(self, view: int, data: np.ndarray) -> None:
        self.store.take_turn()
        with device_errors("writing to the device"):
            self.gpu.device.queue.write_buffer(*self.address(view), data)

    def host_memory(self, view: int, *, upload: bool) -> np.ndarray:
        place, link = self.plan.views[view], self.link
        link.require_whole()
        return (link.sent if upload else link.received)[self._staging[place.pool]][place.offset :]

    def execute(self, sized: Sized, *, upload: bool = True, compute: bool = True, download: bool = True) -> None:
        commands = sized.commands
        if not (upload and compute and download):
            commands = Commands(commands.uploads * upload, commands.dispatches * compute, commands.downloads * download)
        self.store.take_turn()
        with device_errors("running the model"):
            self.link.execute(commands)
        self._queue.count_trip(sized.sent * upload, sized.received * download)

    def time_steps(self, sized: Sized) -> list[float]:
        if self.plan.io.sizes is not None:
            self.fill(self.plan.io.sizes, np.array([*sized.sizes.values()], np.uint32))
        with device_errors("timing kernels"):
            return time_passes(self.gpu.device, [[dispatch] for dispatch in sized.commands.dispatches])

    def time_steady(self, sizes: Mapping[str, int]) -> float:
        """Several runs in one pass, so that the gaps between dispatches count as they do in a model."""
        if self.plan.control is not None:
            return super().time_steady(sizes)
        dispatches = self.sized(sizes).commands.dispatches
        with device_errors("timing kernels"):
            repeats = int(np.clip(1 / max(time_passes(self.gpu.device, [dispatches])[0], 1e-3), 1, 16))
            return min(time_passes(self.gpu.device, [dispatches * repeats] * 3)) / repeats


def _close(links: list[Link]) -> None:
    with uninterrupted:
        while links:
            links.pop().close()


def _for_wgpu(source: str) -> str:
    """Browsers require this directive, and wgpu rejects it."""
    return source.replace("\nenable subgroups;", "\n")
