"""Times dispatches on the device."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuconv.runtime.webgpu.device import native
from gpuconv.runtime.webgpu.link import Dispatch, encode_pass

_MAX_QUERIES = 4096


def has_timestamps(device: Any) -> bool:
    """Ticks mean nothing without their period, which only the C API gives."""
    return "timestamp-query" in device.features and native() is not None


def time_passes(device: Any, passes: Sequence[Sequence[Dispatch]]) -> list[float]:
    """Run the passes in order, and return the milliseconds that each took."""
    if not has_timestamps(device):
        return [_wall_time(device, dispatches) for dispatches in passes]
    most = _MAX_QUERIES // 2
    return [ms for start in range(0, len(passes), most) for ms in _device_times(device, passes[start : start + most])]


def _device_times(device: Any, passes: Sequence[Sequence[Dispatch]]) -> list[float]:
    count = 2 * len(passes)
    queries = device.create_query_set(type="timestamp", count=count)
    results = device.create_buffer(size=8 * count, usage="QUERY_RESOLVE|COPY_SRC")
    encoder = device.create_command_encoder()
    for number, dispatches in enumerate(passes):
        places = {"beginning_of_pass_write_index": 2 * number, "end_of_pass_write_index": 2 * number + 1}
        encode_pass(encoder, dispatches, {"query_set": queries, **places})
    encoder.resolve_query_set(queries, 0, count, results, 0)
    device.queue.submit([encoder.finish()])
    ticks = np.frombuffer(device.queue.read_buffer(results), np.int64)
    results.destroy()
    fast = native()
    assert fast
    return (np.maximum(ticks[1::2] - ticks[::2], 0) * (fast.timestamp_period(device) / 1e6)).tolist()


def _wall_time(device: Any, dispatches: Sequence[Dispatch]) -> float:
    encoder = device.create_command_encoder()
    encode_pass(encoder, dispatches)
    commands = encoder.finish()
    start = time.perf_counter()
    device.queue.submit([commands])
    device.queue.on_submitted_work_done_sync()
    return (time.perf_counter() - start) * 1e3
