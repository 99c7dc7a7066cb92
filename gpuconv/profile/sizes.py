"""Sizes that a model accepts. Its symbols may depend on each other, as a mask's length does on a cache's."""

from collections.abc import Collection, Mapping, Sequence

from gpuconv.bundle.manifest import Manifest, Size, Symbol, evaluate

Sizes = dict[str, int]

_MOST_TRIED = 1 << 14  # values of one symbol, on each side of the wanted one


def agreeing_sizes(manifest: Manifest, wanted: Mapping[str, int], pinned: Collection[str]) -> Sizes:
    """Sizes near the wanted ones that pass the guards, or the wanted ones if none are found."""
    guards = [guard.zero for guard in manifest.plans[0].guards]
    free = [symbol for symbol in manifest.symbols if symbol.name not in pinned and not symbol.inner]
    for lowered in [], *([symbol] for symbol in free), free:
        sizes: Sizes | None = {**wanted, **{symbol.name: symbol.min for symbol in lowered}}
        while sizes is not None and (failures := _failures(guards, sizes)):
            found = [better for symbol in free if (better := _improve(guards, sizes, symbol, failures))]
            sizes = min(found, key=lambda better: _distance(better, wanted), default=None)
        if sizes is not None:
            return sizes
    return dict(wanted)


def _failures(guards: Sequence[Size], sizes: Sizes) -> int:
    return sum(evaluate(guard, sizes) != 0 for guard in guards)


def _improve(guards: Sequence[Size], sizes: Sizes, symbol: Symbol, failures: int) -> Sizes | None:
    """The smallest change of this symbol with which fewer guards fail."""
    for steps in range(1, min((symbol.max - symbol.min) // symbol.step, _MOST_TRIED) + 1):
        for size in sizes[symbol.name] - steps * symbol.step, sizes[symbol.name] + steps * symbol.step:
            if symbol.min <= size <= symbol.max and _failures(guards, better := sizes | {symbol.name: size}) < failures:
                return better
    return None


def _distance(sizes: Sizes, wanted: Mapping[str, int]) -> float:
    return sum(abs(sizes[name] - size) / max(sizes[name], size, 1) for name, size in wanted.items())
