"""Chooses the tile of a matrix product, and whether to split K, as the cheapest of all that fit the device."""

import dataclasses
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import product

import numpy as np

from gpuconv.errors import LimitError
from gpuconv.gpus import GPUS, Gpu
from gpuconv.ir import index as ix
from gpuconv.ir.expr import Choose
from gpuconv.ir.index import Var
from gpuconv.ir.lanes import LANE, reads_whole_vectors
from gpuconv.ir.nodes import MatMul, Node
from gpuconv.ir.shape import axes
from gpuconv.schedule.tiling.gemm_cost import Problem, TileTable, predict
from gpuconv.schedule.tiling.signature import stored_bits
from gpuconv.schedule.tiling.sizes import MAX_PARTIAL_SUMS
from gpuconv.schedule.tiling.tiles import Choice, GemmTile
from gpuconv.schedule.tiling.unit_tiles import holds_halves
from gpuconv.schedule.variant import Variant
from gpuconv.target import HALF, Limits

_PARTS = (2, 3, 4, 6, 8, 9, 12, 16, 18, 32, 64, 128, 256)
_MIN_PART_DEPTH = 64
_RANKED = 128
_MAX_STEPS = 1 << 13  # some drivers stop a shader after 65,535 loop iterations
_MAX_STEP_MULTIPLIES = 1024  # longer steps gain nothing, and compile slowly
_CODE_US = 3e-4  # for each unrolled multiplication: among near equals, the shorter kernel compiles sooner
_CROWDED = 64  # sums a thread, from which unpacking by words is a twentieth slower, not quicker
_SPARE_REGISTERS = 16  # for indices, and half as many again to add up slices


def choose_gemm(node: MatMul, variant: Variant, *, may_split: bool = False) -> Choice:
    return _ranked(*_question(node, variant, may_split))[0]


def multiplies_halves(node: Node, variant: Variant) -> bool:
    if HALF not in variant.features or variant.arithmetic != "fp16" or HALF not in variant.gpu.features:
        return False
    wanted = isinstance(node, MatMul) and variant.keep_fp32.isdisjoint(node.sources) and ix.high(node.shape[1]) >= 16
    return (
        wanted and all(map(holds_halves, node.operands)) and bool(_half_candidates(variant.limits, variant.gpu).tiles)
    )


def unpacks_by_words(node: Node, tile: GemmTile, variant: Variant) -> bool:
    """It takes the fewest instructions, but only a measured driver is known to read the result back as vectors."""
    packed = tile.staged and not tile.half and stored_bits(node.operands[1]) <= 4
    return packed and variant.gpu.fitted and tile.rows * tile.columns < _CROWDED


def ranked_gemms(node: MatMul, variant: Variant) -> list[Choice]:
    """The most promising choices, best first."""
    return list(_ranked(*_question(node, variant, True)))


def _question(node: MatMul, variant: Variant, may_split: bool) -> tuple[tuple[Problem, ...], Limits, Gpu, int, bool]:
    a = node.operands[0]
    g, m, _ = axes(a.shape)
    vector = a.at([g, m, Var("k", ix.ceil_div(node.depth, 4)).index * 4 + LANE])
    windows, gathered = isinstance(a.body, Choose), node.depth % 4 != 0 or not reads_whole_vectors(vector)
    sizes, bits = zip(*map(variant.sampled, (*node.shape, node.depth))), stored_bits(node.operands[1])
    problems = dict.fromkeys(
        Problem(count, m, n, k, windows, gathered, variant.bounds_checks, bits) for count, m, n, k in sizes
    )
    room = variant.piece_bytes() // (4 * max(ix.high(ix.product(node.shape)), 1)) if may_split else 1
    return tuple(problems), variant.limits, variant.gpu, min(room, _PARTS[-1]), multiplies_halves(node, variant)


@lru_cache(maxsize=1024)
def _ranked(problems: tuple[Problem, ...], limits: Limits, gpu: Gpu, most_parts: int, half: bool) -> tuple[Choice, ...]:
    table, largest = (_half_candidates if half else candidates)(limits, gpu), problems[-1]
    depth, outputs = largest.k, largest.count * largest.m * largest.n
    long = depth > _MAX_STEPS * 8
    useful = (
        n
        for n in _PARTS
        if n <= most_parts and depth >= n * _MIN_PART_DEPTH and (long or n * outputs <= MAX_PARTIAL_SUMS)
    )
    options = [1, *(n for n in useful if depth % (4 * n) == 0 or n > 18)]
    times = np.array([[_split_time(problem, parts, table, gpu) for parts in options] for problem in problems])
    regret = times.sum(axis=0) / times.sum(axis=0).min()  # what counts is the time lost, which is most at large sizes
    regret[np.outer(depth / np.array(options), 1 / table.depth) > _MAX_STEPS] = np.inf
    regret[:, (table.slices > 1) & (4 * table.slices >= 2 * depth)] = np.inf  # most slices would have nothing to do
    order = np.argsort(np.round(regret, 6), axis=None, kind="stable")[:_RANKED]  # rounded, so that all machines agree
    return tuple(
        Choice(table.tiles[tile], options[split]) for split, tile in zip(*np.unravel_index(order, regret.shape))
    )


def _split_time(problem: Problem, parts: int, table: TileTable, gpu: Gpu) -> np.ndarray:
    part = dataclasses.replace(problem, count=problem.count * parts, k=-(-problem.k // (4 * parts)) * 4)
    adding = gpu.dispatch_us + 4 * (parts + 1) * problem.count * problem.m * problem.n / (gpu.gb_per_s * 1e3)
    code = table.rows * table.columns * (table.depth / table.slices + 8 / table.slices)
    return predict(part, table, gpu) + _CODE_US * code + (adding if parts > 1 else 0)


@cache
def candidates(limits: Limits, gpu: Gpu = GPUS["discrete"]) -> TileTable:
    tiles = [
        tile
        for tile in _all_tiles()
        if tile.threads <= limits.max_workgroup_invocations and tile.least_workgroup_bytes <= limits.max_workgroup_bytes
    ]
    if not tiles:
        raise LimitError(
            f"matrix products need max_workgroup_invocations of at least 32, not {limits.max_workgroup_invocations}"
        )
    table = TileTable(tiles)
    needs = table.registers + _SPARE_REGISTERS * (1 + table.staged * (table.slices > 1) / 2)
    rooms = [min(gpu.shared_bytes * tile.threads, GemmTile.room) for tile in tiles]
    frugal = [
        dataclasses.replace(tile, room=room)
        for tile, need, room in zip(tiles, needs, rooms)
        if need <= max(gpu.registers, needs.min()) and tile.least_workgroup_bytes <= gpu.shared_bytes * tile.threads
    ]
    return TileTable(frugal or tiles)


@cache
def _half_candidates(limits: Limits, gpu: Gpu) -> TileTable:
    """A step's sums take half as many registers again, and its operands half as few."""
    tiles = [
        dataclasses.replace(tile, half=True, room=min(gpu.shared_bytes * tile.threads, GemmTile.room))
        for tile in _all_tiles()
        if tile.staged
        and tile.slices == 1
        and not tile.k_major
        and 16 <= tile.depth <= 32
        and tile.threads <= limits.max_workgroup_invocations
        and tile.staged_bytes <= min(limits.max_workgroup_bytes, 2 * gpu.shared_bytes * tile.threads)
    ]
    table = TileTable(tiles)
    needs = table.rows * table.columns + table.registers / 2 + _SPARE_REGISTERS + 4
    return TileTable([tile for tile, need in zip(tiles, needs) if need <= gpu.registers])


def _all_tiles() -> Iterator[GemmTile]:
    sides = (4, 8, 16, 32)
    for down, across, slices in product(sides, sides, (1, 2, 4, 8, 16)):
        if 64 <= (threads := down * across * slices) <= 256:
            for rows, columns, depth in product(range(2, 9), (4, 8, 12), (8, 16, 32, 64, 128)):
                tile = GemmTile(down, across, rows, columns, depth, slices)
                multiplies, fetches = rows * columns * depth // slices, tile.staged_bytes / 16 / threads
                if (
                    depth % (4 * slices) == 0
                    and 64 <= multiplies <= _MAX_STEP_MULTIPLIES
                    and rows * columns <= 72
                    and fetches <= 8
                ):
                    yield tile
                    if rows % 4 == 0 and depth <= 16 and slices == 1:
                        yield dataclasses.replace(tile, k_major=True)
    for down, across, slices in product((1, 2, 4, 8, 16, 32), (1, 2, 4, 8, 16, 32), (1, 2, 4, 8, 16, 32, 64)):
        if down * across * slices in (32, 64, 128, 256):
            for rows, columns, vectors in product((1, 2, 4, 8), (4, 8), (1, 2, 4)):
                if (rows + columns) * vectors <= 24 and (down * across * slices > 32 or slices == 1):
                    yield GemmTile(down, across, rows, columns, 4 * vectors * slices, slices, staged=False)
