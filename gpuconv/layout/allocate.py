"""Gives each tensor a place in a shared pool, reusing memory where lifetimes do not overlap."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

_NEAR_ENOUGH = 1.02
_SEARCH_STEPS = 200_000


@dataclass(frozen=True)
class Lifetime:
    """A tensor that is needed from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Allocation:
    places: list[tuple[int, int]]  # (pool, offset) of each tensor
    pool_sizes: list[int]

    @property
    def total(self) -> int:
        return sum(self.pool_sizes)


def aligned(size: int, alignment: int) -> int:
    return -(-max(size, 1) // alignment) * alignment


def lower_bound(tensors: Sequence[Lifetime]) -> int:
    """The most bytes that are live at once, which no allocation can beat."""
    changes = sorted([*((t.first, t.size) for t in tensors), *((t.last + 1, -t.size) for t in tensors)])
    return max(accumulate(change for _, change in changes), default=0)


def allocate(
    tensors: Sequence[Lifetime], apart: Sequence[tuple[int, int]], max_pool_bytes: int, alignment: int
) -> Allocation:
    """Place tensors so that live ones never overlap, and each pair in `apart` lies in two pools.

    A few greedy orders come first. If they miss the lower bound, a seeded search shuffles the best of them.
    """
    avoids: list[list[int]] = [[] for _ in tensors]
    for a, b in apart:
        avoids[a].append(b)
        avoids[b].append(a)
    neighbours = _live_together(tensors)
    sizes = [aligned(tensor.size, alignment) for tensor in tensors]
    numbers = range(len(tensors))
    orders = (
        sorted(numbers, key=lambda n: -sizes[n]),
        sorted(numbers, key=lambda n: -sizes[n] * (tensors[n].last - tensors[n].first + 1)),
        sorted(numbers, key=lambda n: tensors[n].first),
        sorted(numbers, key=lambda n: -tensors[n].last),
    )
    attempts = [(_place(order, sizes, neighbours, avoids, max_pool_bytes), order) for order in orders]
    best, order = min(attempts, key=lambda attempt: attempt[0].total)

    enough = _NEAR_ENOUGH * lower_bound([Lifetime(size, t.first, t.last) for size, t in zip(sizes, tensors)])
    chance = random.Random(0).random
    for _ in range(min(_SEARCH_STEPS // (1 + len(tensors) + sum(map(len, neighbours))), 10 * len(tensors))):
        if best.total <= enough:
            break
        # Move forward a tensor that sets the size of a pool, or one that it lives with.
        tops = [n for n, (pool, offset) in enumerate(best.places) if offset + sizes[n] == best.pool_sizes[pool]]
        group = [top := tops[int(chance() * len(tops))], top, *neighbours[top]]
        moved = group[int(chance() * len(group))]
        trial = [n for n in order if n != moved]
        trial.insert(int(chance() ** 2 * order.index(moved)), moved)
        attempt = _place(trial, sizes, neighbours, avoids, max_pool_bytes)
        if attempt.total <= best.total:
            best, order = attempt, trial
    verify_allocation(tensors, best, apart)
    return best


def _live_together(tensors: Sequence[Lifetime]) -> list[list[int]]:
    neighbours: list[list[int]] = [[] for _ in tensors]
    live: list[int] = []
    for number in sorted(range(len(tensors)), key=lambda n: tensors[n].first):
        live = [other for other in live if tensors[other].last >= tensors[number].first]
        for other in live:
            neighbours[number].append(other)
            neighbours[other].append(number)
        live.append(number)
    return neighbours


def _place(
    order: list[int],
    sizes: list[int],
    neighbours: list[list[int]],
    avoids: list[list[int]],
    max_pool_bytes: int,
) -> Allocation:
    """Put each tensor in the lowest gap of the pool that has to grow least."""
    places: dict[int, tuple[int, int]] = {}
    pool_sizes: list[int] = []
    for number in order:
        size = sizes[number]
        banned = {places[other][0] for other in avoids[number] if other in places}
        taken = sorted((*places[other], sizes[other]) for other in neighbours[number] if other in places)
        offsets = [0] * len(pool_sizes)
        for pool, start, length in taken:
            if start < offsets[pool] + size:
                offsets[pool] = max(offsets[pool], start + length)
        options = [
            (max(offset + size - pool_sizes[pool], 0), pool, offset)
            for pool, offset in enumerate(offsets)
            if pool not in banned and offset + size <= max_pool_bytes
        ]
        growth, pool, offset = min(options, default=(size, len(pool_sizes), 0))
        if pool == len(pool_sizes):
            pool_sizes.append(0)
        pool_sizes[pool] += growth
        places[number] = pool, offset
    return Allocation([places[number] for number in range(len(sizes))], pool_sizes)


def verify_allocation(tensors: Sequence[Lifetime], allocation: Allocation, apart: Iterable[tuple[int, int]]) -> None:
    """The last check: every tensor lies inside its pool, and no two that are live together share a byte."""
    places = allocation.places
    assert all(places[a][0] != places[b][0] for a, b in apart), "two tensors that must lie apart share a pool"
    for number, others in enumerate(_live_together(tensors)):
        pool, offset = places[number]
        assert offset + tensors[number].size <= allocation.pool_sizes[pool], "a tensor overruns its pool"
        for other in others:
            before = (
                places[other][1] + tensors[other].size <= offset or offset + tensors[number].size <= places[other][1]
            )
            assert places[other][0] != pool or before, "two live tensors overlap"
