"""Runs and times a WGSL file on arrays."""

import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpuconv import wgsl
from gpuconv.errors import InputError, UsageError, choices
from gpuconv.profile import stats
from gpuconv.profile.measure import IN_FLIGHT, REPORT_VERSION, describe_adapter, rates
from gpuconv.profile.repeats import repeat, warm
from gpuconv.runtime.device import Device, Future, Tensor
from gpuconv.runtime.device.futures import in_order
from gpuconv.runtime.device.layout import layout_for
from gpuconv.runtime.webgpu.timing import has_timestamps, time_passes
from gpuconv.text import decode
from gpuconv.wgsl.types import Array, Struct, innermost


class Call:
    """A kernel with its arguments. A writable binding that is not given starts as zeros."""

    def __init__(
        self,
        device: Device,
        path: Path,
        entry: str | None,
        arrays: Mapping[str, np.ndarray],
        params: Mapping[str, Any],
        shapes: Mapping[str, Sequence[Any]],
        threads: tuple[int, ...] | None,
    ) -> None:
        try:
            source = decode(path.read_bytes())
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        start = time.perf_counter()
        constants = {name: params[name] for name in wgsl.override_names(source) if name in params}
        self.device, self.kernel = device, device.kernel(source, entry, constants=constants)
        self.compile_ms = (time.perf_counter() - start) * 1e3
        bindings = self.kernel.bindings
        for name in {*arrays, *shapes}.difference(bindings):
            raise InputError(f"{self.kernel.name} uses no binding called {name!r}; {choices(name, bindings)}")
        self.arrays, self.numbers, unused = dict(arrays), {}, {k: v for k, v in params.items() if k not in constants}
        for name, binding in bindings.items():
            kind, scalar = binding.type, binding.type.scalar
            if name in arrays:
                continue
            if binding.access == "write" and scalar is not None and not isinstance(innermost(kind), Struct):
                like = next((array.shape for array in arrays.values()), None) if kind.runtime_sized else _shape_of(kind)
                if (shape := shapes.get(name, like)) is None or not all(isinstance(size, int) for size in shape):
                    raise InputError(f"{name} needs a size; give --shape {name}=N, or --input {name}=FILE.npy")
                self.arrays[name] = np.zeros(shape, scalar)
            elif name in unused and binding.access != "write":
                self.numbers[name] = unused.pop(name)
            elif isinstance(kind, Struct) and binding.access != "write" and not unused.keys().isdisjoint(kind.fields):
                self.numbers[name] = {field: unused.pop(field) for field in kind.fields if field in unused}
            else:
                flag = (
                    f"--param {next(iter(kind.fields))}=VALUE for each member, or " if isinstance(kind, Struct) else ""
                )
                raise InputError(f"{name} is missing, which is {kind}; give {flag}--input {name}=FILE.npy")
        for name in unused:
            raise InputError(f"--param names {name!r}, which is no binding of {self.kernel.name}, and no member of one")
        self.outputs = [name for name, binding in bindings.items() if binding.access == "write"]
        if not self.outputs:
            raise UsageError(f"{self.kernel.name} writes no binding, so there is nothing to show")
        self.threads = threads or (self._usual_threads(),)

    def _usual_threads(self) -> int:
        """One for each element written, where that is not a mere guess."""
        if self.kernel.workgroup_size[1:] != (1, 1):
            raise UsageError(
                f"{self.kernel.name} has workgroups of several axes; give its invocations, as --threads 640x480"
            )
        lengths = {name: self._length(name) for name in self.arrays if self.kernel.bindings[name].access != "uniform"}
        written, longest = max(lengths[name] for name in self.outputs), max(lengths, key=lengths.__getitem__)
        if lengths[longest] > written:
            raise UsageError(
                f"{self.kernel.name} reads more than it writes, so its invocations are unclear; give "
                f"--threads {lengths[longest]} to cover {longest}, or --threads {written} to cover the result"
            )
        return written

    def _length(self, name: str) -> int:
        """In the binding's own elements, such as vectors or structs."""
        kind, tensor = self.kernel.bindings[name].type, self.device.tensor(self.arrays[name], copy=False)
        if not isinstance(kind, Array) or not tensor.size:
            return tensor.size
        return min(layout_for(kind, tensor.shape, tensor.dtype, name).bytes // kind.stride, tensor.size)

    def record(self) -> dict[str, Tensor]:
        tensors = {name: self.device.tensor(array, copy=False) for name, array in self.arrays.items()}
        self.kernel(tensors, self.numbers, threads=self.threads)
        return tensors

    def start(self) -> Future[list[np.ndarray]]:
        return self.device.download(*map(self.record().__getitem__, self.outputs))

    def run(self) -> dict[str, np.ndarray]:
        return dict(zip(self.outputs, self.start().result()))


def _shape_of(kind: Any) -> tuple[int, ...]:
    return (kind.count, *_shape_of(kind.element)) if hasattr(kind, "element") else ()


def profile_call(call: Call, runs: int | None, seconds: float) -> dict[str, Any]:
    """The report, as `--json` writes it."""
    device = call.device

    def timed(work: Any) -> float:
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * 1e3

    def pipelined(count: int) -> None:
        deque(in_order((call.start() for _ in range(count)), IN_FLIGHT), maxlen=0)

    before, first = device.stats, timed(call.run)
    sent, received = (
        getattr(device.stats, key) - getattr(before, key) for key in ("uploaded_bytes", "downloaded_bytes")
    )
    warm_up = warm(lambda: timed(call.run))
    latency = stats.summarize(repeat(lambda: timed(call.run), seconds, runs or 3, runs or 5000))
    count = int(np.clip(seconds * 500 / latency["median"], 2 * IN_FLIGHT, 2000))
    each = timed(lambda: pipelined(count)) / count

    tensors = call.record()
    dispatches = [dispatch for level in device._queue.levels for dispatch in level.dispatches]
    device.synchronize()
    gpu = device._queue.gpu.device
    kernel = float(np.median(repeat(lambda: time_passes(gpu, [dispatches])[0], seconds / 4, 3, 200)))
    up = repeat(lambda: timed(lambda: [tensors[n].write(a) for n, a in call.arrays.items()][-1].result()), 0.1, 3, 100)
    down = repeat(lambda: timed(lambda: device.download(*map(tensors.__getitem__, call.outputs)).result()), 0.1, 3, 100)
    phases = {"input_copy": float(np.median(up)), "readback": float(np.median(down))}
    return {
        "format": "gpuconv-kernel-profile",
        "version": REPORT_VERSION,
        "adapter": describe_adapter(device.adapter),
        "kernel": call.kernel.name,
        "threads": math.prod(call.threads),
        "inputs": {name: list(array.shape) for name, array in call.arrays.items()},
        "phases_ms": {"compile": call.compile_ms, "first_run": first, **phases},
        "warm_up": warm_up,
        "latency_ms": latency,
        "kernel_ms": kernel,
        "kernel_timer": "timestamp queries" if has_timestamps(gpu) else "the wall clock",
        "transfers": rates(sent, received, phases),
        "pipelined": {"in_flight": IN_FLIGHT, "ms": each, "runs_per_s": 1e3 / each},
    }
