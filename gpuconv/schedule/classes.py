"""Classes of sizes. One tile cannot suit both a row and thousands, and the far end of a range may not fit at all."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpuconv.ir import index as ix
from gpuconv.ir.control import changes
from gpuconv.ir.graph import Graph
from gpuconv.ir.index import Index, Symbol
from gpuconv.ir.nodes import MatMul
from gpuconv.options import Destination

_SHARES = (1 / 8, 1 / 2, 1)  # of a class's largest sizes, at which its tiles must do well
_TOP_SHARES = (1 / 3, 2 / 3, 1)
_CUTS = (128, 8)  # the largest rows over those of each smaller class. The narrowest class is where the time goes
_LEAST_ROWS = 16
_WORTH_A_CLASS = 4
_MOST_BOXES = 3


@dataclass(frozen=True)
class SizeClass:
    """The runs in which no symbol passes its maximum, and the main products have at most `most` `rows`."""

    maxima: Mapping[Symbol, int]
    rows: Index = 0
    most: int = 0

    @property
    def bounds(self) -> list[tuple[Index, int]]:
        """What a run must keep to. Those on symbols are left out where the one on rows implies them."""
        implied = _box(self.rows, self.most)
        narrowed = [(s.size, most) for s, most in self.maxima.items() if most < implied.get(s, s.maximum)]
        return [(self.rows, self.most), *narrowed] if self.most else narrowed

    def samples(self, graph: Graph) -> tuple[dict[str, int], ...]:
        """Sizes that stand for the class, from small to large."""
        counted = ix.symbols(self.rows)

        def at(share: float, shrink: float) -> dict[str, int]:
            tops = {symbol: self.maxima.get(symbol, symbol.maximum) for symbol in graph.symbols}
            return {s.name: _near(s, top * (shrink if s in counted else share), top) for s, top in tops.items()}

        def fitting(share: float) -> dict[str, int]:
            shrink = share
            while self.most and shrink > 1e-9 and ix.evaluate(self.rows, at(share, shrink)) > max(self.most * share, 1):
                shrink *= 0.9
            return at(share, shrink)

        return tuple(map(fitting, _SHARES if self.most else _TOP_SHARES))


def _near(symbol: Symbol, size: float, top: int) -> int:
    return min(symbol.minimum + max(round((size - symbol.minimum) / symbol.step), 0) * symbol.step, top)


def whole_range(graph: Graph) -> SizeClass:
    inner = set(changes(graph.control))
    return SizeClass({symbol: symbol.maximum for symbol in graph.symbols if symbol not in inner})


def quicker_classes(graph: Graph, destination: Destination, within: SizeClass) -> list[SizeClass]:
    """Those of fewer rows, smallest first. One row is a decoder's step, which has algorithms of its own."""
    work = Counter[Index]()
    for node in graph.nodes:
        if isinstance(node, MatMul) and ix.symbols(node.shape[1]) and ix.symbols(node.shape[1]) <= within.maxima.keys():
            work[node.shape[1]] += ix.high(ix.product(node.shape) * node.depth)
    if not work or (destination.texels and not graph.filled):
        return []
    [(rows, _)] = work.most_common(1)
    least = max(ix.low(rows), 1)
    top = ix.evaluate(rows, {symbol.name: most for symbol, most in within.maxima.items()})
    bounds = [1] if least == 1 < top and len(ix.symbols(rows)) == 1 else []
    if destination.traits.workgroups:
        middle = [top // cut for cut in _CUTS if top // cut >= max(_LEAST_ROWS, least)]
        bounds += middle or ([least] if not bounds and top >= _WORTH_A_CLASS * least else [])
    return [
        SizeClass({s: min(most, _box(rows, n).get(s, most)) for s, most in within.maxima.items()}, rows, n)
        for n in bounds
    ]


def _box(rows: Index, most: int) -> dict[Symbol, int]:
    """The largest that each symbol can be without the rows passing `most`, if they only grow with it."""
    box = {}
    for symbol in ix.symbols(rows):
        low, high = symbol.low, symbol.high + 1
        while low + 1 < high:  # find the first step from which even the least that the rows can be is too many
            middle = (low + high) // 2
            rest = Symbol(
                symbol.name, symbol.minimum + (middle - symbol.low) * symbol.step, symbol.maximum, symbol.step
            )
            low, high = (low, middle) if ix.low(ix.substitute(rows, {symbol: rest.index})) > most else (middle, high)
        box[symbol] = symbol.minimum + (low - symbol.low) * symbol.step
    return box


def smaller_ranges(whole: SizeClass) -> list[Iterator[SizeClass]]:
    """Ways to shrink a range that does not fit: all symbols alike, and then each one spared in turn."""
    free = [symbol for symbol, most in whole.maxima.items() if most > symbol.minimum]

    def halvings(spared: Symbol | None) -> Iterator[SizeClass]:
        maxima = dict(whole.maxima)
        while shrinking := [s for s in free if s is not spared and maxima[s] > max(s.minimum, 1)]:
            maxima |= {s: s.minimum + max(maxima[s] // 2 - s.minimum, 0) // s.step * s.step for s in shrinking}
            yield SizeClass(dict(maxima))

    return [halvings(spared) for spared in [None, *(free if 1 < len(free) <= _MOST_BOXES else ())]]
