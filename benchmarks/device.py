"""`session.map` against its two bounds, a kernel call beside plain wgpu, and quantised weights beside floats.

Usage: python -m benchmarks.device
"""

import statistics
import tempfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np

import gpuconv
from benchmarks import workloads
from benchmarks.timing import error, median_ms
from gpuconv.runtime.device.futures import in_order

SOURCE = """
struct Params { gain: f32, origin: vec3<f32> }
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@group(0) @binding(1) var<uniform> params: Params;
@compute @workgroup_size(64) fn scale(@builtin(global_invocation_id) id: vec3<u32>) {
    if (id.x < arrayLength(&data)) { data[id.x] = data[id.x] * params.gain + params.origin.z; }
}"""
CALLS, RUNS, ROUNDS = 2000, 100, 5


def each_ms(work: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3 / count


def pipeline(folder: Path, name: str = "resnet50-b32") -> None:
    """The three take turns, so that all see the device at one temperature."""
    workloads.export(name, folder)
    x, y = np.load(folder / f"{name}.npz").values()
    with gpuconv.Device() as device:
        session = gpuconv.Session(gpuconv.convert(folder / f"{name}.onnx", limits="adapter"), device=device)
        resident, result = device.tensor(x), device.tensor(y).upload().result()

        def trip() -> gpuconv.Future:
            resident.write(x)
            return result.download()

        def transfers() -> None:
            deque(in_order((trip() for _ in range(RUNS)), 3), maxlen=0)

        def compute() -> None:
            for _ in range(RUNS):
                session.run({"x": resident})
                device.flush()
            device.synchronize()

        sides = {
            "compute alone": compute,
            "transfers alone": transfers,
            "session.map": lambda: deque(session.map([{"x": x}] * RUNS), maxlen=0),
            "session.run": lambda: [session.run({"x": x}) for _ in range(RUNS)],
        }
        rounds = [[each_ms(work, RUNS) for work in sides.values()] for _ in range(ROUNDS + 1)][1:]
        times = dict(zip(sides, map(statistics.median, zip(*rounds))))
        print(name, ", ".join(f"{side} {ms:.2f} ms" for side, ms in times.items()))
        print(f"  kernels by timestamps {session.program.time_steady({}):.2f} ms")
        bound = max(times["compute alone"], times["transfers alone"])
        [outputs] = session.map([{"x": x}])
        print(f"  map takes {times['session.map'] / bound:.3f} of the slower; error {error(outputs['y'], y):.1e}")


def kernel_calls() -> None:
    """Plain wgpu gets its best case: the bind group is made once, and the parameters are packed by hand."""
    with gpuconv.Device() as device:
        data, scale, gpu = device.zeros(1024), device.kernel(SOURCE), device._queue.gpu.device
        buffers = [gpu.create_buffer(size=n, usage=use) for n, use in ((4096, "STORAGE"), (32, "UNIFORM|COPY_DST"))]
        plain = gpu.create_compute_pipeline(layout="auto", compute={"module": gpu.create_shader_module(code=SOURCE)})
        entries = [{"binding": n, "resource": {"buffer": buffer}} for n, buffer in enumerate(buffers)]
        group = gpu.create_bind_group(layout=plain.get_bind_group_layout(0), entries=entries)

        def ours(flush: bool) -> None:
            for _ in range(CALLS):
                scale(data=data, params={"gain": 0.5, "origin": (1, 2, 3)}, threads=1024)
                if flush:
                    device.flush()
            device.synchronize()

        def submit_pass(dispatches: int) -> None:
            encoder = gpu.create_command_encoder()
            compute = encoder.begin_compute_pass()
            for _ in range(dispatches):
                compute.set_pipeline(plain)
                compute.set_bind_group(0, group)
                compute.dispatch_workgroups(16)
            compute.end()
            gpu.queue.submit([encoder.finish()])

        def theirs() -> None:
            for _ in range(CALLS):
                gpu.queue.write_buffer(buffers[1], 0, np.float32([0.5, 0, 0, 0, 1, 2, 3, 0]))
                submit_pass(1)
            device.synchronize()

        def theirs_in_one_pass() -> None:
            """The least that its API allows: the parameters stay as they are, and nothing is checked."""
            submit_pass(CALLS)
            device.synchronize()

        sides = {"gpuconv": lambda: ours(False), "flushing each": lambda: ours(True), "plain wgpu": theirs}
        sides["plain wgpu in one pass"] = theirs_in_one_pass
        rounds = [[1e3 * each_ms(work, CALLS) for work in sides.values()] for _ in range(ROUNDS)]
        print("a call:", ", ".join(f"{s} {statistics.median(us):.1f} µs" for s, us in zip(sides, zip(*rounds))))


def weights(folder: Path) -> None:
    for name in "minilm-1x128", "bert-8x128":
        workloads.export(name, folder)
        x, y = np.load(folder / f"{name}.npz").values()
        for kind in None, "int8", "int4":
            bundle = gpuconv.convert(folder / f"{name}.onnx", weights=kind)
            size = sum(pool.bytes for pool in bundle.plan().pools if pool.role == "weights")
            with gpuconv.Session(bundle) as session:
                ms, result = median_ms(lambda s=session, x=x: s.run({"x": x})), session.run({"x": x})["y"]
            print(f"{name} {kind or 'float32'}: {size / 1e6:.1f} MB, {ms:.2f} ms, error {error(result, y):.1e}")


if __name__ == "__main__":
    kernel_calls()
    with tempfile.TemporaryDirectory() as temporary:
        pipeline(Path(temporary))
        weights(Path(temporary))
