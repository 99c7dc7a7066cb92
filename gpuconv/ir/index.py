"""Integer algebra for dimensions and indices: polynomials over bounded atoms.

An `Index` is a plain int or a `Poly`. Division and remainder round down, and divisors are positive.
Everything is simplified as it is built, using the ranges of symbols and the extents of loop variables.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from gpuconv.errors import UnsupportedError
from gpuconv.ir.interned import Interned

Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"

_cached = lru_cache(maxsize=1 << 15)


class Atom(Interned):
    """A factor of a polynomial."""

    text: str  # also the sort key, which makes generated code the same on every run
    low: int
    high: int
    variables: frozenset[Var]
    symbols: frozenset[Symbol]

    @cached_property
    def index(self) -> Index:
        return self.low if self.low == self.high and not isinstance(self, Symbol) else Poly((((self,), 1),))

    def __repr__(self) -> str:
        return self.text


class Symbol(Atom):
    """A size known at run time. The atom counts whole steps, so that divisibility by the step is provable."""

    def _setup(self, name: str, minimum: int, maximum: int, step: int) -> None:
        self.name, self.minimum, self.maximum, self.step = name, minimum, maximum, step
        self.text = name if step == 1 else f"({name}//{step})"
        self.low, self.high = minimum // step, maximum // step
        self.variables, self.symbols = frozenset(), frozenset([self])

    @property
    def size(self) -> Index:
        return self.minimum if self.low == self.high else self.index * self.step + self.minimum % self.step


class Var(Atom):
    """A loop variable in [0, extent)."""

    def _setup(self, name: str, extent: Index) -> None:
        self.text, self.extent = name, extent
        self.low, self.high = 0, max(high(extent) - 1, 0)
        self.variables, self.symbols = frozenset([self]), frozenset()


class Call(Atom):
    """`//`, `%`, `min` or `max` of two indices, where nothing simpler is equal."""

    def _setup(self, op: str, a: Index, b: Index) -> None:
        self.op, self.a, self.b = op, a, b
        left, right = (f"({x})" if isinstance(x, Poly) and not x.atom else str(x) for x in (a, b))
        self.text = f"{op}({a}, {b})" if op in ("min", "max") else f"({left}{op}{right})"
        self.variables, self.symbols = variables(a) | variables(b), symbols(a) | symbols(b)
        if op == "//":
            corners = [x // max(d, 1) for x in (low(a), high(a)) for d in (low(b), high(b))]
            self.low, self.high = min(corners), max(corners)
        elif op == "%":
            self.low, self.high = 0, min(high(b) - 1, high(a)) if low(a) >= 0 else high(b) - 1
        else:
            pick = min if op == "min" else max
            self.low, self.high = pick(low(a), low(b)), pick(high(a), high(b))


class Poly(Interned):
    """A sum of products of atoms. `==` is identity; `<` and its kin answer only where the ranges decide."""

    terms: Terms

    def _setup(self, terms: Terms) -> None:
        self.terms = terms
        self.low = self.high = 0
        self.variables: frozenset[Var] = frozenset()
        self.symbols: frozenset[Symbol] = frozenset()
        for monomial, factor in terms:
            least = most = factor
            for atom in monomial:
                corners = (least * atom.low, least * atom.high, most * atom.low, most * atom.high)
                least, most = min(corners), max(corners)
                self.variables |= atom.variables
                self.symbols |= atom.symbols
            self.low += least
            self.high += most

    @property
    def atom(self) -> Atom | None:
        """The atom that this polynomial is, if it is just one."""
        (monomial, factor), *rest = self.terms
        return monomial[0] if not rest and factor == 1 and len(monomial) == 1 else None

    def __repr__(self) -> str:
        parts = []
        for monomial, factor in self.terms:
            names = [atom.text for atom in monomial]
            parts.append("*".join(names if factor == 1 and names else [str(factor), *names]))
        return " + ".join(parts).replace("+ -", "- ")

    def __add__(self, other: Index) -> Index:
        if not isinstance(other, int | Poly):
            return NotImplemented
        return _add(self, other) if other != 0 else self

    def __mul__(self, other: Index) -> Index:
        if not isinstance(other, int | Poly):
            return NotImplemented
        return _multiply(self, other) if other != 1 else self

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, other: Index) -> Index:
        return _divide(self, other)[0]

    def __rfloordiv__(self, other: Index) -> Index:
        return _divide(other, self)[0]

    def __mod__(self, other: Index) -> Index:
        return _divide(self, other)[1]

    def __rmod__(self, other: Index) -> Index:
        return _divide(other, self)[1]

    def __le__(self, other: Index) -> bool:
        return _decide(self, other)

    def __ge__(self, other: Index) -> bool:
        return _decide(other, self)

    def __lt__(self, other: Index) -> bool:
        return not _decide(other, self)

    def __gt__(self, other: Index) -> bool:
        return not _decide(self, other)


Index: TypeAlias = int | Poly


def low(x: Index) -> int:
    return x if isinstance(x, int) else x.low


def high(x: Index) -> int:
    return x if isinstance(x, int) else x.high


def fits_int32(x: Index) -> bool:
    return low(x) >= -(2**31) and high(x) < 2**31


def variables(x: Index) -> frozenset[Var]:
    return frozenset() if isinstance(x, int) else x.variables


def symbols(x: Index) -> frozenset[Symbol]:
    return frozenset() if isinstance(x, int) else x.symbols


def terms(x: Index) -> Terms:
    return x.terms if isinstance(x, Poly) else (((), x),) if x else ()


@_cached
def cost(x: Index) -> int:
    """The operations that it takes to compute x. A division counts as four."""
    total = 0
    for monomial, factor in terms(x):
        total += len(monomial) + (factor != 1)
        for atom in monomial:
            if isinstance(atom, Call):
                total += cost(atom.a) + cost(atom.b) + (4 if atom.op in ("//", "%") else 1)
    return total


def product(factors: Iterable[Index]) -> Index:
    result: Index = 1
    for factor in factors:
        result = result * factor
    return result


def ceil_div(x: Index, divisor: Index) -> Index:
    return (x + divisor - 1) // divisor


def minimum(a: Index, b: Index) -> Index:
    return a if at_most(a, b) else b if at_most(b, a) else Call("min", *sorted((a, b), key=str)).index


def maximum(a: Index, b: Index) -> Index:
    return b if at_most(a, b) else a if at_most(b, a) else Call("max", *sorted((a, b), key=str)).index


def fixed(x: Index, what: str) -> int:
    """Insist on a size that is known at conversion."""
    if isinstance(x, Poly):
        raise UnsupportedError(f"{what} must be a fixed number, but it is {x}; {_how_to_fix(x)}")
    return x


def _how_to_fix(x: Index) -> str:
    return "give " + " and ".join(f"--dim {name}=N" for name in sorted(s.name for s in symbols(x)))


def _decide(a: Index, b: Index) -> bool:
    if at_most(a, b):
        return True
    if at_most(b + 1, a):
        return False
    raise UnsupportedError(f"the result depends on whether {a} exceeds {b}; {_how_to_fix(a - b)}")


def at_most(a: Index, b: Index) -> bool:
    """Whether a <= b is provable."""
    if high(a) <= low(b):
        return True
    gap = b - a
    return low(gap) >= 0 or (bool(variables(gap)) and low(_extreme(gap, False)) >= 0)


@_cached
def _extreme(x: Index, upper: bool) -> Index:
    """A bound on x in terms of symbols alone: i < n is provable this way even where n varies."""
    total: Index = 0
    for monomial, factor in terms(x):
        if len(monomial) > 1 and any(atom.low < 0 for atom in monomial) and any(atom.variables for atom in monomial):
            total += (high if upper else low)(from_terms([(monomial, factor)]))
        else:
            total += product(_extreme_of_atom(atom, upper == (factor > 0)) for atom in monomial) * factor
    return total


def _extreme_of_atom(atom: Atom, upper: bool) -> Index:
    if not atom.variables:
        return atom.index
    if isinstance(atom, Var):
        return atom.extent - 1 if upper else 0
    assert isinstance(atom, Call)
    if atom.op == "%":
        return atom.b - 1 if upper else 0
    return OPERATIONS[atom.op](_extreme(atom.a, upper), _extreme(atom.b, upper))


def from_terms(parts: Iterable[tuple[Monomial, int]]) -> Index:
    total: dict[Monomial, int] = {}
    for monomial, factor in parts:
        total[monomial] = total.get(monomial, 0) + factor
    constant = total.pop((), 0)
    kept = sorted(((m, f) for m, f in total.items() if f), key=lambda term: [atom.text for atom in term[0]])
    if not kept:
        return constant
    return Poly((*kept, ((), constant)) if constant else tuple(kept))


@_cached
def _add(a: Poly, b: Index) -> Index:
    return from_terms(a.terms + terms(b))


@_cached
def _multiply(a: Poly, b: Index) -> Index:
    return from_terms(
        (tuple(sorted(m + n, key=lambda atom: atom.text)) if n else m, f * g) for m, f in a.terms for n, g in terms(b)
    )


def coefficients(x: Index) -> dict[Index, Index]:
    """x as a sum of (product of loop-dependent atoms) × (size), keyed by the first."""
    groups: dict[Index, list[tuple[Monomial, int]]] = {}
    for monomial, factor in terms(x):
        moving = from_terms([(tuple(atom for atom in monomial if atom.variables), 1)])
        groups.setdefault(moving, []).append((tuple(atom for atom in monomial if not atom.variables), factor))
    return {moving: from_terms(parts) for moving, parts in groups.items()}


def _long_division(x: Index, divisor: Index) -> tuple[Index, Index]:
    """Take whole multiples of the divisor out of x, term by term."""
    lead, scale = max(terms(divisor), key=_degree)
    quotient: Index = 0
    rest: Index = 0
    while x != 0:
        monomial, factor = max(terms(x), key=_degree)
        atoms = list(monomial)
        for atom in lead:
            if atom in atoms:
                atoms.remove(atom)
        if factor % scale == 0 and len(atoms) == len(monomial) - len(lead):
            part = from_terms([(tuple(atoms), factor // scale)])
            quotient, x = quotient + part, x - part * divisor
        else:
            part = from_terms([(monomial, factor)])
            rest, x = rest + part, x - part
    return quotient, rest


def _degree(term: tuple[Monomial, int]) -> tuple[int, list[str]]:
    return len(term[0]), [atom.text for atom in reversed(term[0])]


def _split(x: Index, divisor: Index) -> tuple[Index, Index]:
    """(q, r) with x = q × divisor + r, where r keeps what is not plainly a multiple."""
    if isinstance(divisor, int):
        quotient = from_terms((m, f // divisor) for m, f in terms(x) if f % divisor == 0 or not m)
        return quotient, x - quotient * divisor
    quotient = 0
    for moving, size in coefficients(x).items():
        part, rest = _long_division(size, divisor)
        if rest == 0 or moving == 1:
            quotient += moving * part
    return quotient, x - quotient * divisor


@_cached
def _divide(x: Index, divisor: Index) -> tuple[Index, Index]:
    """The quotient and the remainder."""
    if high(divisor) <= 0:
        raise ZeroDivisionError(f"an index is divided by {divisor}")
    quotient, rest = _split(x, divisor)
    guess = low(rest) // max(low(divisor), 1)
    if at_most(divisor * guess, rest) and at_most(rest + 1, divisor * (guess + 1)):
        return quotient + guess, rest - divisor * guess
    for unit in _common_factors(rest, divisor):
        whole, part = _split(rest, unit)
        if low(part) >= 0 and at_most(part + 1, unit):  # (unit × a + b) // (unit × d) = a // d, for b < unit
            upper, lower = divide(whole, _split(divisor, unit)[0])
            return quotient + upper, lower * unit + part
    inner = rest.atom if isinstance(rest, Poly) else None
    if isinstance(inner, Call) and inner.op == "%" and (period := _split(inner.b, divisor))[1] == 0:
        return quotient + inner.a // divisor % period[0], inner.a % divisor
    if isinstance(inner, Call) and inner.op == "//":
        return quotient + inner.a // (inner.b * divisor), Call("%", rest, divisor).index
    return quotient + Call("//", rest, divisor).index, Call("%", rest, divisor).index


def divide(x: Index, divisor: Index) -> tuple[Index, Index]:
    return x // divisor, x % divisor


def _common_factors(x: Index, divisor: Index) -> list[Index]:
    content = math.gcd(*(factor for _, factor in terms(divisor)))
    found: list[Index] = [math.gcd(factor, content) for monomial, factor in terms(x) if monomial]
    if isinstance(divisor, Poly):
        sizes = coefficients(x).values()
        found += [size for size in sizes if low(size) > 0 and _split(divisor, size)[1] == 0]
    return sorted((unit for unit in dict.fromkeys(found) if unit != 1), key=high, reverse=True)


OPERATIONS: dict[str, Callable[[Index, Index], Index]] = {
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
    "min": minimum,
    "max": maximum,
}


def substitute(x: Index, values: Mapping[Any, Index]) -> Index:
    """Replace variables or symbols, all at once."""
    if isinstance(x, int) or (x.variables.isdisjoint(values) and x.symbols.isdisjoint(values)):
        return x
    return _substituted(x, tuple([(atom, values[atom]) for atom in (*x.variables, *x.symbols) if atom in values]))


@_cached
def _substituted(x: Poly, pairs: tuple[tuple[Atom, Index], ...]) -> Index:
    values = dict(pairs)
    parts: list[tuple[Monomial, int]] = []
    for monomial, factor in x.terms:
        term: Index = factor
        for atom in monomial:
            if isinstance(atom, Call):
                term *= OPERATIONS[atom.op](substitute(atom.a, values), substitute(atom.b, values))
            else:
                term *= values.get(atom, atom.index)
        parts += terms(term)
    return rejoin(from_terms(parts))


@_cached
def rejoin(x: Index) -> Index:
    """Undo splits into digits: (a // d) × d + a % d is a, and (a // d % e) × d + a % d is a % (d × e)."""
    if isinstance(x, int) or not any(isinstance(a, Call) and a.op == "%" for m, _ in x.terms for a in m):
        return x
    sizes = coefficients(x)
    digits = [(m.atom, size) for m, size in sizes.items() if isinstance(m, Poly)]
    remainders = [(atom, size) for atom, size in digits if isinstance(atom, Call) and atom.op == "%"]
    for atom, size in remainders:
        above = atom.a // atom.b
        options = [(above, atom.a)]
        options += [(above % other.b, atom.a % (atom.b * other.b)) for other, _ in remainders if other is not atom]
        for upper, joined in options:
            wanted = coefficients(upper * atom.b * size)
            if variables(upper) and all(sizes.get(m) == s for m, s in wanted.items() if m != 1):
                result = x + (joined - upper * atom.b - atom.index) * size
                if cost(result) < cost(x):
                    return rejoin(result)
    return x


def evaluate(x: Index, values: Mapping[Any, Any], least: Any = min, most: Any = max) -> Any:
    """The value of x, given a number or an array for each variable, and for each symbol its size."""
    total = 0
    for monomial, term in terms(x):
        for atom in monomial:
            if isinstance(atom, Call):
                a, b = (evaluate(side, values, least, most) for side in (atom.a, atom.b))
                if atom.op in ("//", "%"):
                    term = term * (a // most(b, 1) if atom.op == "//" else a % most(b, 1))
                else:
                    term = term * (least if atom.op == "min" else most)(a, b)
            else:
                term = term * (values[atom.name] // atom.step if isinstance(atom, Symbol) else values[atom])
        total = total + term
    return total
