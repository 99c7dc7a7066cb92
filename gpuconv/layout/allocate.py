"""Gives each tensor a place in a shared pool, reusing memory where lifetimes do not overlap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

ALIGNMENT = 256  # of a binding's offset, on every device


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


def aligned(size: int) -> int:
    return -(-max(size, 1) // ALIGNMENT) * ALIGNMENT


def lower_bound(tensors: Sequence[Lifetime]) -> int:
    """The most bytes that are live at once, which no allocation can beat."""
    changes = sorted([*((t.first, t.size) for t in tensors), *((t.last + 1, -t.size) for t in tensors)])
    return max(accumulate(change for _, change in changes), default=0)


def allocate(tensors: Sequence[Lifetime], apart: Iterable[tuple[int, int]], max_pool_bytes: int) -> Allocation:
    """Place tensors so that live ones never overlap, and each pair in `apart` lies in two pools."""
    avoids: list[list[int]] = [[] for _ in tensors]
    for a, b in apart:
        avoids[a].append(b)
        avoids[b].append(a)
    neighbours = _live_together(tensors)
    numbers = range(len(tensors))
    orders = (
        sorted(numbers, key=lambda n: -tensors[n].size),
        sorted(numbers, key=lambda n: -tensors[n].size * (tensors[n].last - tensors[n].first + 1)),
        sorted(numbers, key=lambda n: tensors[n].first),
        sorted(numbers, key=lambda n: -tensors[n].last),
    )
    attempts = (_place(order, tensors, neighbours, avoids, max_pool_bytes) for order in orders)
    return min(attempts, key=lambda attempt: attempt.total)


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
    tensors: Sequence[Lifetime],
    neighbours: list[list[int]],
    avoids: list[list[int]],
    max_pool_bytes: int,
) -> Allocation:
    """Put each tensor in the lowest gap of the pool that has to grow least."""
    places: dict[int, tuple[int, int]] = {}
    pool_sizes: list[int] = []
    for number in order:
        size = aligned(tensors[number].size)
        banned = {places[other][0] for other in avoids[number] if other in places}
        taken = sorted(
            (*places[other], aligned(tensors[other].size)) for other in neighbours[number] if other in places
        )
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
    return Allocation([places[number] for number in range(len(tensors))], pool_sizes)
