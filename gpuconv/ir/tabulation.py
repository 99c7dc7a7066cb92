"""Arithmetic on sizes that the index algebra cannot follow, such as floats and selects.

Every size has a range, so conversion can try them all, in the model's own types. An index that gives the same
results is then the same number in every run.
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

import numpy as np

from gpuconv.caps import MAX_KNOWN_ELEMENTS
from gpuconv.errors import InputError
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import INT64, is_float
from gpuconv.ir.expr import Expr, IndexValue, Load, as_index, const, index_value, replace, transform, walk
from gpuconv.ir.index import Index, Symbol
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Constant, Map, Operand
from gpuconv.ir.shape import axes

_MAX_VALUE = 1 << 26
_MAX_COMBINATIONS = 1 << 20  # of several symbols
_MAX_TERMS = 8
_MAX_PERIOD = 256
_PROBE = 1 << 12  # a guess is tried on this many results before it is tried on all


def is_of_sizes(x: Expr) -> bool:
    return bool(x.symbols) and not x.loads and not x.variables


@lru_cache(maxsize=1 << 10)
def simplest(x: Expr) -> Expr:
    """A whole number that depends on sizes alone as an index, and a truth that never changes as a constant."""
    if not is_of_sizes(x) or isinstance(x, IndexValue) or is_float(x.dtype):
        return x
    return _refit(x) or x


@lru_cache(maxsize=1 << 10)
def tightest(size: Index) -> Index:
    """The same size in a form with a narrower range, if there is one. The algebra's ranges ignore what cancels."""
    if isinstance(size, int) or size.variables or all(len(m) < 2 and set(m) <= size.symbols for m, _ in size.terms):
        return size
    found = as_index(_refit(index_value(size)) or index_value(size))
    return found if found is not None and ix.high(found) - ix.low(found) < size.high - size.low else size


def _refit(x: Expr) -> Expr | None:
    for base, values in _by_one_number(x):
        if (values == values.flat[0]).all():
            return const(values.flat[0], x.dtype)
        small = x.dtype.itemsize >= 4 and max(-int(values.min()), int(values.max())) < _MAX_VALUE
        if small and base is not None and (found := _fit(base, values.astype(INT64))) is not None:
            return index_value(found, x.dtype)
    return None


def table(x: Expr) -> Load | None:
    """x as an element of a constant that holds it for all sizes, unless those are too many."""
    symbols = _symbols(x) if is_of_sizes(x) else []
    if not symbols or (values := _for_all(x, symbols)) is None:
        return None
    return Load(Constant(data=np.array(values)), tuple(symbol.index - symbol.low for symbol in symbols))


def _symbols(x: Expr) -> list[Symbol]:
    return sorted(x.symbols, key=lambda symbol: symbol.name)


def _by_one_number(x: Expr) -> Iterator[tuple[Index | None, np.ndarray]]:
    """x at each value of the one size that it is computed from, such as H // 14, and then at those of its symbols."""
    leaves = [part for part in walk(x) if part.indices]
    base, symbols = leaves[0].indices[0], _symbols(x)
    if x not in leaves and all(isinstance(leaf, IndexValue) and leaf.index == base for leaf in leaves):
        shape = (ix.high(base) - ix.low(base) + 1,)
        counted = {leaf: index_value(axes(shape)[0] + ix.low(base), leaf.dtype) for leaf in leaves}
        # Terms that cancel make the range of a size too wide, and a fit to all of that is needlessly intricate.
        plain = len(symbols) > 1 or sum(bool(monomial) for monomial, _ in ix.terms(base)) == 1
        if plain and (values := _evaluate(replace(x, counted), shape)) is not None:
            yield base, values
    if (values := _for_all(x, symbols)) is not None:
        yield symbols[0].index if len(symbols) == 1 else None, values


def _for_all(x: Expr, symbols: list[Symbol]) -> np.ndarray | None:
    shape = tuple(symbol.high - symbol.low + 1 for symbol in symbols)
    counted: dict = {symbol: axis + symbol.low for symbol, axis in zip(symbols, axes(shape))}
    return _evaluate(transform(x, counted, lambda part: None), shape)


def _evaluate(body: Expr, shape: tuple[int, ...]) -> np.ndarray | None:
    if ix.high(ix.product(shape)) > (MAX_KNOWN_ELEMENTS if len(shape) == 1 else _MAX_COMBINATIONS):
        return None
    try:
        return evaluate(Map.of(Operand(shape, body)))
    except InputError:  # a check fails at some size, and must stay
        return None


def _fit(base: Index, values: np.ndarray) -> Index | None:
    """An index that is values[n] where `base` is n more than its least."""
    count = base - ix.low(base)
    for guess in _line, _periodic, _steps:
        if (found := guess(count, values)) is not None:
            return found
    return None


def _line(count: Index, values: np.ndarray) -> Index | None:
    """(a × count + b) // d, with the simplest slope that will do."""
    counts = np.arange(len(values))
    centred = counts - counts.mean()
    slope = Fraction(float(centred @ values / (centred @ centred)))
    for a, d in dict.fromkeys(slope.limit_denominator(1 << bits).as_integer_ratio() for bits in range(16)):
        if all(np.ptp(gaps := d * values[:end] - a * counts[:end]) < d for end in (_PROBE, None)):
            top = count * a + int(gaps.max())
            return top // d if ix.fits_int32(top) else None
    return None


def _periodic(count: Index, values: np.ndarray) -> Index | None:
    """A line with jumps that repeat, as the padding up to a multiple has. Floors cancel where remainders would not."""
    rises = np.diff(values)
    for period in range(2, min(_MAX_PERIOD, len(rises) // 2) + 1):
        if all(np.array_equal(part[period:], part[:-period]) for part in (rises[:_PROBE], rises)):
            usual, jumps = _jumps(rises[:period])
            terms = (extra * ((count + period - 1 - at) // period) for at, extra in jumps or ())
            return None if jumps is None else sum(terms, count * usual + int(values[0]))
    return None


def _steps(count: Index, values: np.ndarray) -> Index | None:
    """A line with a few jumps."""
    usual, jumps = _jumps(np.diff(values))
    terms = (extra * ix.minimum(ix.maximum(count - at, 0), 1) for at, extra in jumps or ())
    return None if jumps is None else sum(terms, count * usual + int(values[0]))


def _jumps(rises: np.ndarray) -> tuple[int, list[tuple[int, int]] | None]:
    """The usual rise, and where and by how much the others differ, if they are few."""
    kinds, counts = np.unique(rises[:_PROBE], return_counts=True)
    usual = int(min(kinds[counts == counts.max()], key=abs))
    places = np.flatnonzero(rises != usual)
    return usual, [(int(at), int(rises[at]) - usual) for at in places] if len(places) <= _MAX_TERMS else None
