"""Memory follows the run: a plan's pools are closed up around the bytes that its views need."""

import dataclasses
import json
from collections.abc import Mapping

from gpuconv.bundle.manifest import ALIGNMENTS, Plan, Size, View, evaluate


class Sizes:
    """Evaluates a list of sizes in which few are distinct."""

    def __init__(self, sizes: list[Size]) -> None:
        keys = [json.dumps(size) for size in sizes]
        self._distinct = dict(zip(keys, sizes))
        self._keys = keys

    def at(self, symbols: Mapping[str, int]) -> list[int]:
        values = {key: evaluate(size, symbols) for key, size in self._distinct.items()}
        return [values[key] for key in self._keys]


class Fitting:
    """`js/gpuconv-memory.js` does the same. A view never shrinks, and one that grows at least doubles."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._held = plan, [0] * len(plan.views)
        self._needs = Sizes([view.bytes if view.used is None else view.used for view in plan.views])

    def grown(self, sizes: Mapping[str, int]) -> bool:
        """Make room for a run, and say whether any view had to grow."""
        before = self._held
        self._held = [
            held if need <= held > 0 else min(max(-(-need // 16) * 16, 2 * held, 16), view.bytes)
            for need, held, view in zip(self._needs.at(sizes), before, self._plan.views)
        ]
        return self._held != before

    def plan(self) -> Plan:
        """Views that lay apart keep their order, so no two that live together come to overlap."""
        plan, alignment = self._plan, ALIGNMENTS[self._plan.target]
        pools, views = list(plan.pools), list(plan.views)
        for pool in {view.pool for view in views if view.used is not None}:
            own = [number for number, view in enumerate(views) if view.pool == pool]
            ending = sorted(own, key=lambda number: -plan.views[number].offset - plan.views[number].bytes)
            offset = 0
            for number in sorted(own, key=lambda number: plan.views[number].offset):
                while (below := plan.views[ending[-1]]).offset + below.bytes <= plan.views[number].offset:
                    placed = views[ending.pop()]
                    offset = max(offset, -(-(placed.offset + placed.bytes) // alignment) * alignment)
                views[number] = View(pool, offset, self._held[number])
            pools[pool] = dataclasses.replace(pools[pool], bytes=max(views[n].offset + views[n].bytes for n in own))
        return dataclasses.replace(plan, pools=pools, views=views)
