"""Gives each tensor a place in a shared pool, reusing memory where lifetimes do not overlap."""

import random
from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise

_NEAR_ENOUGH = 1.02
_SEARCH_STEPS = 200_000
_MOST_PAIRS = 200_000  # of tensors that live together; their number can grow as the square of the model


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
    Where too many tensors live together for that, each is placed as its life begins.
    """
    avoids: list[list[int]] = [[] for _ in tensors]
    for a, b in apart:
        avoids[a].append(b)
        avoids[b].append(a)
    sizes = [aligned(tensor.size, alignment) for tensor in tensors]
    if sum(accumulate(1 if begins else -1 for _, begins in _events(tensors))) > 2 * _MOST_PAIRS:
        best = _place_in_time(tensors, sizes, avoids, max_pool_bytes)
    else:
        best = _search(tensors, sizes, avoids, max_pool_bytes)
    verify_allocation(tensors, best, apart)
    return best


def _events(tensors: Sequence[Lifetime]) -> list[tuple[int, bool]]:
    """Each tensor's number, as its life begins and again after it ends, in order of time."""
    events = [event for n, t in enumerate(tensors) for event in ((t.first, True, n), (t.last + 1, False, n))]
    return [(number, begins) for _, begins, number in sorted(events)]


def _search(tensors: Sequence[Lifetime], sizes: list[int], avoids: list[list[int]], max_pool_bytes: int) -> Allocation:
    neighbours = _live_together(tensors)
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


def _place_in_time(
    tensors: Sequence[Lifetime], sizes: list[int], avoids: list[list[int]], max_pool_bytes: int
) -> Allocation:
    """As `_place` in the order of time, in which only the gaps of the moment need be known."""
    places: dict[int, tuple[int, int]] = {}
    pool_sizes: list[int] = []
    gaps: list[list[tuple[int, int]]] = []  # (start, end) in each pool, sorted
    for number, begins in _events(tensors):
        size = sizes[number]
        if not begins:
            _free(gaps[places[number][0]], places[number][1], size)
            continue
        banned = {places[other][0] for other in avoids[number] if other in places}
        options = [
            (max(start + size - pool_sizes[pool], 0), pool, start, at)
            for pool, free in enumerate(gaps)
            for at, (start, _) in islice(((n, gap) for n, gap in enumerate(free) if gap[1] - gap[0] >= size), 1)
            if pool not in banned
        ]
        growth, pool, start, at = min(options, default=(size, len(gaps), 0, 0))
        if pool == len(gaps):
            pool_sizes.append(0)
            gaps.append([(0, max_pool_bytes)])
        end = gaps[pool][at][1]
        gaps[pool][at : at + 1] = [(start + size, end)] if start + size < end else []
        pool_sizes[pool] += growth
        places[number] = pool, start
    return Allocation([places[number] for number in range(len(sizes))], pool_sizes)


def _free(gaps: list[tuple[int, int]], start: int, size: int) -> None:
    end, at = start + size, bisect(gaps, (start, start))
    if at < len(gaps) and gaps[at][0] == end:
        end = gaps.pop(at)[1]
    if at and gaps[at - 1][1] == start:
        start = gaps.pop(at := at - 1)[0]
    gaps.insert(at, (start, end))


def verify_allocation(tensors: Sequence[Lifetime], allocation: Allocation, apart: Iterable[tuple[int, int]]) -> None:
    """The last check: every tensor lies inside its pool, and no two that are live together share a byte."""
    places = allocation.places
    assert all(places[a][0] != places[b][0] for a, b in apart), "two tensors that must lie apart share a pool"
    live: list[list[tuple[int, int]]] = [[] for _ in allocation.pool_sizes]  # (start, end), sorted
    for number, begins in _events(tensors):
        pool, start = places[number]
        spans, end = live[pool], start + tensors[number].size
        at = bisect(spans, (start, end))
        if begins:
            assert end <= allocation.pool_sizes[pool], "a tensor overruns its pool"
            spans.insert(at, (start, end))
            assert all(a[1] <= b[0] for a, b in pairwise(spans[max(at - 1, 0) : at + 2])), "two live tensors overlap"
        else:
            del spans[at - 1]
