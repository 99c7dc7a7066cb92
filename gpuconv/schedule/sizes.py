"""Symbolic sizes as numbers, for estimates of cost."""

from gpuconv.ir import index as ix
from gpuconv.ir.index import Index


def sample(size: Index, share: float) -> int:
    """The size when each symbol is that share of its maximum."""
    values = {}
    for symbol in ix.symbols(size):
        steps = max(round((symbol.maximum * share - symbol.minimum) / symbol.step), 0)
        values[symbol.name] = symbol.minimum + steps * symbol.step
    return max(ix.evaluate(size, values), 1)


def typical(size: Index) -> int:
    return sample(size, 0.5)


def power_of_two_above(n: float) -> int:
    return 1 << max(int(-(-n // 1)) - 1, 0).bit_length()


def power_of_two_below(n: float) -> int:
    return 1 << (max(int(n), 1).bit_length() - 1)
