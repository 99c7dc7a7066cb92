"""Predicts the time of a matrix product under each of many tiles at once.

The form is a plain model of a GPU: how many workgroups a compute unit holds, how long a step takes when
instructions, workgroup memory or latency bound it, and how much must come from cache and from memory.
It takes the device's figures from a `Gpu`. On the H100, a small network corrects what that form misses.
`benchmarks/fit_gemm.py` fits both, into `gemm_fit.json`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuconv.gpus import GPUS, Gpu
from gpuconv.schedule.tiling.tiles import GemmTile

FIT_FILE = Path(__file__).with_name("gemm_fit.json")
_LANES = 128  # of a unit, as the coefficients count cycles
_REGISTERS, _SHARED_BYTES, _THREADS, _GROUPS = 1 << 16, 200 << 10, 2048, 32  # of one unit
_UNPACKING = 16  # instructions that turn four codes into floats
_PACKED_UNSTAGED = 1.15  # measured: the fit, which saw only floats, flatters such tiles by this much
_CACHE_GAIN = 3  # over memory's bandwidth, on a GPU that was not measured
_ROWS_AT_ONCE = 256  # with more, BLAS wakes its threads, which then spin on every core


@dataclass(frozen=True)
class Problem:
    """`count` products of [m, k] by [k, n]."""

    count: int
    m: int
    n: int
    k: int
    windows: bool = False  # the left operand reads a convolution's windows, which takes more index arithmetic
    gathered: bool = False  # the left operand cannot be read four at a time
    checked: bool = False  # the driver adds bounds checks
    bits: int = 32  # of an element of the right operand, in memory


@dataclass(frozen=True)
class Coefficients:
    """Instructions, cycles or microseconds, as the formulas below use them."""

    launch: float
    multiply: float
    shared_issue: float
    shared_pipe: float
    fetch: float
    fetch_direct: float
    fetch_window: float
    fetch_gathered: float
    transpose: float
    k_major_gain: float
    cache_pipe: float
    cache_lines: float
    step: float
    stall: float
    latency: float
    latency_direct: float
    barrier: float
    store: float
    reduce: float
    start: float
    spare_registers: float
    cache_rate: float
    memory_rate: float
    blend: float
    blend_memory: float
    tail: float


class TileTable:
    """Tiles as columns of numbers."""

    def __init__(self, tiles: Sequence[GemmTile]) -> None:
        self.tiles = list(tiles)
        rows = [(t.down, t.across, t.rows, t.columns, t.depth, t.slices, t.staged, t.k_major) for t in tiles]
        self.down, self.across, self.rows, self.columns, self.depth, self.slices, self.staged, self.k_major = (
            np.array(rows, float).reshape(-1, 8).T
        )

    @cached_property
    def registers(self) -> np.ndarray:
        """What a thread holds: its sums, the operands of a step, those on their way, and indices."""
        threads, share = self.down * self.across * self.slices, self.depth / self.slices
        sides = self.down * self.rows, self.across * self.columns
        ahead = sum(4 * np.ceil(side * self.depth / 4 / threads) for side in sides)
        staged = (4 - 2.5 * self.k_major) * self.rows + self.columns + ahead
        return self.rows * self.columns + np.where(self.staged > 0, staged, (self.rows + self.columns) * share)


class Fit(NamedTuple):
    """The coefficients, and the correction: a network with one hidden layer over `features`."""

    coefficients: Coefficients
    hidden: np.ndarray
    output: np.ndarray


@cache
def fitted() -> Fit:
    data = json.loads(FIT_FILE.read_text())
    return Fit(Coefficients(**data["coefficients"]), np.array(data["hidden"]), np.array(data["output"]))


def predict(problem: Problem, table: TileTable, gpu: Gpu = GPUS["discrete"], fit: Fit | None = None) -> np.ndarray:
    """Microseconds for each tile. The correction is held in, most of all where it would favour an unlikely tile."""
    coefficients, hidden, output = fit or fitted()
    if not gpu.fitted:
        rate = gpu.gb_per_s / 1e3
        figures = replace(coefficients, launch=gpu.dispatch_us, memory_rate=rate, cache_rate=_CACHE_GAIN * rate)
        return modelled(problem, table, figures, gpu)
    plain = modelled(problem, table, coefficients, gpu)
    corrections, near = np.ones(len(plain)), plain < 2.5 * plain.min()  # the others are as good as lost
    rows = features(problem, table, plain)[near]
    parts = np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE))
    corrections[near] = np.concatenate([np.tanh(part @ hidden) @ output for part in parts])
    packed = np.where((table.staged == 0) & (problem.bits < 16), _PACKED_UNSTAGED, 1)
    return plain * packed * np.exp(np.clip(corrections, -0.25, 1))


def features(problem: Problem, t: TileTable, plain: np.ndarray) -> np.ndarray:
    """A row for each tile, of numbers near 1 in size. `plain` has the times that the formulas give."""
    units = GPUS["discrete"].units
    height, width, threads = t.down * t.rows, t.across * t.columns, t.down * t.across * t.slices
    groups = problem.count * np.ceil(problem.m / height) * np.ceil(problem.n / width)
    steps, share = np.ceil(problem.k / t.depth), height * t.depth / 4 / threads
    fetches = np.ceil(share) + np.ceil(width * t.depth / 4 / threads)
    registers = t.rows * t.columns + 4 * fetches * t.staged + (4 - 3 * t.k_major) * t.rows + t.columns
    columns = (
        *np.log2([t.rows / 4, t.columns / 6.5, t.across / 8, t.down / 8, t.slices / 4, t.depth / t.slices / 8]),
        *np.log2([threads / 128, (registers / 64) ** 2]),
        # How full the device is, and how much is wasted on the last wave, the last step and the edges.
        np.log2(groups / units).clip(-2, 3) / 2,
        np.log2(groups * threads / units / 256).clip(-4, 5) / 2,
        np.log2(np.ceil(groups / units) * units / groups).clip(0, 2),
        2 * np.log2(steps * t.depth / problem.k).clip(0, 2),
        2 * np.log2(groups * height * width / (problem.count * problem.m * problem.n)).clip(0, 2),
        (np.ceil(share) / share - 1).clip(0, 2) * t.staged,
        np.log2(steps).clip(0, 6) / 2 - 1.5,
        np.log2(plain / 16).clip(-3, 7) / 2,
        np.log2(problem.k / 512).clip(-5, 4) / 2,
        *(2 * t.staged - 1, 2 * t.k_major, 2 * problem.windows, 2 * problem.gathered, 2 * problem.checked),
        problem.k % t.depth != 0,
        1,
    )
    return np.array(np.broadcast_arrays(*columns), float).T


def modelled(problem: Problem, t: TileTable, c: Coefficients, gpu: Gpu = GPUS["discrete"]) -> np.ndarray:
    units, cycles_per_us = gpu.units, gpu.tflops * 1e6 / (2 * _LANES * gpu.units)
    staged = t.staged > 0
    height, width, threads = t.down * t.rows, t.across * t.columns, t.down * t.across * t.slices
    groups = problem.count * np.ceil(problem.m / height) * np.ceil(problem.n / width)
    steps, warps = np.ceil(problem.k / t.depth), np.ceil(threads / 32)

    # What one thread does in one step.
    share = t.depth / t.slices
    reads_a, reads_b = t.rows * share / 4, t.columns * share / 4
    fetches_a = np.where(staged, np.ceil(height * t.depth / 4 / threads), reads_a)
    fetches = fetches_a + np.where(staged, np.ceil(width * t.depth / 4 / threads), reads_b)
    issue = c.multiply * t.rows * t.columns * share + c.step
    issue += np.where(staged, c.shared_issue * (reads_a + reads_b) + c.fetch * fetches, c.fetch_direct * fetches)
    issue += fetches_a * (c.fetch_window * problem.windows + c.fetch_gathered * problem.gathered)
    issue += (fetches - fetches_a) * _UNPACKING * (problem.bits < 16)
    issue += t.k_major * (c.transpose * fetches_a - c.k_major_gain * t.rows * t.columns * share)
    lines_a = np.maximum(32 / t.across, 1)
    lines_b = np.maximum(32 / (t.across * t.down), 1) * np.maximum(t.across / 8, 1)
    cached = c.cache_pipe * fetches + c.cache_lines * (
        reads_a * lines_a * (1 + 3 * problem.gathered) + reads_b * lines_b
    )
    pipe = np.where(staged, c.shared_pipe * (reads_a + reads_b + 2 * fetches), cached)
    waiting = np.where(staged, _blend(c.stall * issue, c.latency, 2) + c.barrier, c.stall * issue + c.latency_direct)
    results = t.rows * t.columns / 4
    ending = c.store * np.ceil(results / t.slices) + c.reduce * results * (t.slices > 1)

    registers = np.minimum(t.registers + c.spare_registers, 255)
    room = np.minimum(_REGISTERS / (registers * warps * 32), np.minimum(_THREADS / threads, _GROUPS))
    room = np.maximum(np.floor(np.minimum(room, _SHARED_BYTES / (4 * t.depth * (height + width) * staged + 1024))), 1)

    def wave(resident: np.ndarray) -> np.ndarray:
        """Cycles for one unit to finish that many workgroups side by side."""
        busy = resident * warps
        throughput = _blend(busy / 4 * (steps * issue + ending), busy * steps * pipe, c.blend)
        return _blend(throughput, steps * waiting + c.stall * ending + c.start, c.blend)

    each = c.tail * np.ceil(groups / units) + (1 - c.tail) * np.maximum(groups / units, 1)
    full = np.floor(each / room)
    rest = each - full * room
    compute = (full * wave(room) + np.minimum(rest, 1) * wave(np.maximum(rest, 1))) / cycles_per_us

    used = np.minimum(height, problem.m) + np.minimum(width, problem.n) * problem.bits / 32
    written = problem.count * problem.m * problem.n
    from_cache = 4 * (groups * problem.k * used + written) / (c.cache_rate * 1e6)
    left = problem.m * problem.k / (9 if problem.windows else 1)
    memory = 4 * (problem.count * (left + problem.k * problem.n * problem.bits / 32) + written) / (c.memory_rate * 1e6)
    return c.launch + _blend(compute, _blend(from_cache, memory, c.blend_memory), c.blend_memory)


def _blend(a: np.ndarray | float, b: np.ndarray | float, sharpness: float) -> np.ndarray:
    """Between the larger and the sum: two bounds overlap, but never perfectly."""
    return np.asarray((a**sharpness + b**sharpness) ** (1 / sharpness))
