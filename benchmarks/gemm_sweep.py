"""Times matrix products under many tiles on the local adapter, as data for `fit_gemm.py`.

Usage: python -m benchmarks.gemm_sweep OUT.json [TILES_PER_SHAPE] [SEED]
"""

import dataclasses
import json
import math
import multiprocessing
import sys
import time
from pathlib import Path

import numpy as np

from gpuconv.ir.builder import Builder
from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.ops import maximum
from gpuconv.ir.shape import axes, flatten
from gpuconv.nn.linear import conv, matmul
from gpuconv.passes import clean
from gpuconv.runtime.adapters import find_adapter
from gpuconv.runtime.webgpu.device import open_gpu
from gpuconv.runtime.webgpu.link import Dispatch
from gpuconv.runtime.webgpu.timing import time_passes
from gpuconv.schedule.kernel import Kernel, result_of
from gpuconv.schedule.tiling.gemm_cost import Problem, TileTable, predict
from gpuconv.schedule.tiling.gemm_tiles import candidates
from gpuconv.schedule.tiling.tiles import GemmTile
from gpuconv.target import Limits
from gpuconv.targets.webgpu.kernels import write_kernel
from gpuconv.targets.webgpu.shader import Module

POOL_BYTES = 1 << 27
WIDTHS = 16, 24, 32, 64, 96, 128, 160, 192, 256, 384, 512, 768, 1024, 1280, 1536, 2048, 3072, 4096
LIMITS = Limits(max_workgroup_bytes=48 << 10)
Job = tuple[Problem, GemmTile, Limits]


def random_problems(random: np.random.Generator, count: int) -> list[Problem]:
    """Products, 3×3 convolutions and 7×7 ones over three channels, from a few million operations to 10¹¹."""
    found: list[Problem] = []
    while len(found) < count:
        m = round(2 ** random.uniform(4, 17)) if random.random() < 0.92 else int(random.integers(1, 5))
        n, k = (int(size) for size in random.choice(WIDTHS, 2))
        kind = random.random()
        if kind < 0.5 and max(n, k) <= 512:
            problem = Problem(1, math.isqrt(m) ** 2, n, 9 * k if kind > 0.04 else 147, True, kind <= 0.04)
        else:
            problem = Problem(1 if random.random() < 0.75 else int(random.choice([2, 4, 8, 16, 36])), m, n, k)
        largest = 4 * problem.count * max(m * n, m * k, n * problem.k)
        if 3e6 < problem.count * m * n * problem.k < 7e10 and largest < POOL_BYTES:
            found.append(problem)
    return found


def write(job: Job) -> tuple[str, list[str], tuple[int, ...]]:
    """A kernel with a bias and a ReLU: its source, the names of its inputs, and its grid."""
    problem, tile, limits = job
    builder = Builder()
    if problem.windows:
        side, window = math.isqrt(problem.m), 7 if problem.gathered else 3
        image = builder.input("a", (1, side, side, problem.k // window**2), FLOAT32)
        filters = builder.input("b", (window, window, image.shape[-1], problem.n), FLOAT32)
        y = conv(image, filters, (1, 1), (1, 1), [(window // 2, window // 2)] * 2)
        node = clean(builder.finish({"y": y})).outputs["y"].expand().inputs[0]
    else:
        a = builder.input("a", (problem.count, problem.m, problem.k), FLOAT32)
        node = matmul(a, builder.input("b", (problem.count, problem.k, problem.n), FLOAT32)).node
    position = axes(node.shape)
    epilogue = maximum(result_of(FLOAT32) + builder.input("bias", [problem.n], FLOAT32)[position[-1]], 0)
    kernel = Kernel(node, epilogue, flatten(position, node.shape), node, (), tile=tile)
    shader = write_kernel(kernel, Module(limits=limits))
    return shader.source((False,) * len(shader.inputs)), [source.name for source in shader.inputs], shader.grid


def measure(jobs: list[Job], bounds_checks: bool = False) -> list[float]:
    """Microseconds a dispatch. The weights keep moving through a large buffer, so they are cold, as a model's are."""
    start = time.perf_counter()
    with multiprocessing.get_context("spawn").Pool() as pool:
        kernels = pool.map(write, jobs, chunksize=8)
    gpu = open_gpu(find_adapter(target="webgpu"))
    device, access = gpu.device, ["read", "read", "read", "write"]
    pipelines = list(gpu.pipelines([(source, access) for source, _, _ in kernels], bounds_checks))
    print(f"{len(jobs)} kernels written and compiled in {time.perf_counter() - start:.0f} s", flush=True)
    data = np.random.default_rng(0).standard_normal(POOL_BYTES // 4, np.float32)
    left, right, result = (device.create_buffer_with_data(data=data, usage="STORAGE|COPY_SRC") for _ in range(3))
    cursor = 0

    def dispatch(pipeline: object, names: list[str], grid: tuple[int, ...], offset: int) -> Dispatch:
        places = [*((right, offset) if name == "b" else (left, 0) for name in names), (result, 0)]
        entries = [
            {"binding": n, "resource": {"buffer": b, "offset": at, "size": POOL_BYTES - at}}
            for n, (b, at) in enumerate(places)
        ]
        return Dispatch(pipeline, device.create_bind_group(layout=gpu.layouts(access)[0], entries=entries), *grid)

    passes, expected = [], {}
    for (problem, tile, _), (_, names, grid), pipeline in zip(jobs, kernels, pipelines):
        size = -(-4 * problem.count * problem.k * problem.n // 256) * 256
        repeats = int(np.clip(1e10 / (problem.count * problem.m * problem.n * problem.k), 1, 5))
        offsets = [(cursor := cursor + size if cursor + 2 * size <= POOL_BYTES else 0) for _ in range(repeats)]
        passes.append([dispatch(pipeline, names, grid, offset) for offset in offsets])
        time_passes(device, [[dispatch(pipeline, names, grid, 0)]])
        end = 4 * problem.count * problem.m * problem.n
        tail = np.frombuffer(device.queue.read_buffer(result, max(end - 65536, 0), min(end, 65536)), np.float32)
        if not np.allclose(tail, expected.setdefault(problem, tail), atol=1e-4 * problem.k**0.5, rtol=1e-4):
            raise SystemExit(f"{tile} gives another result for {problem}")
    # All in one go, and several times: a GPU that idles lowers its clock, and takes a while to raise it.
    times = np.min([time_passes(device, passes) for _ in range(5)], axis=0) * 1e3 / list(map(len, passes))
    for buffer in left, right, result:
        buffer.destroy()
    return times.tolist()


def promising(problem: Problem, table: TileTable, count: int, random: np.random.Generator) -> list[GemmTile]:
    """Mostly tiles that the present model likes, and some that it does not, of both kinds."""
    times = predict(problem, table)
    noisy = times * np.exp(random.normal(0, 0.1, len(table.tiles)))
    ranked = [table.tiles[number] for number in np.argsort(noisy)]
    others = [tile for tile in ranked if tile.staged != ranked[0].staged]
    return list(dict.fromkeys([table.tiles[times.argmin()], *others[: count // 5], *ranked]))[:count]


def sweep(problems: list[Problem], tiles: int, random: np.random.Generator, out: Path) -> None:
    """Each shape without bounds checks under a desktop GPU's limits, and with them under a browser's."""
    rows = []
    for checked, limits in (False, LIMITS), (True, Limits()):
        variants = [dataclasses.replace(problem, checked=checked) for problem in problems]
        jobs = [(p, tile, limits) for p in variants for tile in promising(p, candidates(limits), tiles, random)]
        rows += [
            [dataclasses.astuple(p), dataclasses.astuple(tile), round(us, 2)]
            for (p, tile, _), us in zip(jobs, measure(jobs, checked))
        ]
        out.write_text(json.dumps(rows))


if __name__ == "__main__":
    generator = np.random.default_rng(int(sys.argv[3]) if sys.argv[3:] else 0)
    sweep(random_problems(generator, 180), int(sys.argv[2]) if sys.argv[2:] else 26, generator, Path(sys.argv[1]))
