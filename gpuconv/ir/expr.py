"""Scalar expressions: what a node computes for one element.

Build them with the functions here and the operators of `Arithmetic`, which fold what they can.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuconv.errors import ModelError
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL, INT64, UINT32, DType, Scalar, is_float, is_integer
from gpuconv.ir.index import Index, Poly, Var
from gpuconv.ir.interned import Interned
from gpuconv.ir.ops import Arithmetic
from gpuconv.ir.semantics import FLOATS_ONLY, PREDICATES, compute

if TYPE_CHECKING:
    from gpuconv.ir.nodes import Node

_EMPTY: frozenset[Any] = frozenset()


class Expr(Arithmetic, Interned):
    args: tuple[Expr, ...]
    indices: tuple[Index, ...]
    variables: frozenset[Var]
    symbols: frozenset[ix.Symbol]
    loads: tuple[Load, ...]  # distinct, in the order of evaluation
    depth: int
    lookups: tuple[Lookup, ...] = ()
    has_checks = False
    children: tuple[Expr, ...]  # the arguments, and what the lookups read

    def _describe(self, dtype: DType, args: tuple[Expr, ...] = (), indices: tuple[Index, ...] = ()) -> None:
        """Conversion spends more time here than anywhere else, so sets and tuples are shared where they can be."""
        self.dtype, self.args, self.indices, self.children = dtype, args, indices, args
        variables: frozenset[Var] = _EMPTY
        symbols: frozenset[ix.Symbol] = _EMPTY
        for part in args or [index for index in indices if isinstance(index, Poly)]:
            if not part.variables <= variables:
                variables = variables | part.variables if variables else part.variables
            if not part.symbols <= symbols:
                symbols = symbols | part.symbols if symbols else part.symbols
        self.variables, self.symbols = variables, symbols
        if indices and (found := [var for var in variables if isinstance(var, Lookup)]):
            self.lookups = tuple(sorted(found, key=lambda lookup: lookup.text))
            self.children = tuple(lookup.value for lookup in self.lookups)
        loads: tuple[Load, ...] = ()
        depth = 0
        for child in self.children:
            if child.loads and child.loads is not loads:
                loads = tuple(dict.fromkeys(loads + child.loads)) if loads else child.loads
            if child.depth > depth:
                depth = child.depth
            if child.has_checks:
                self.has_checks = True
        self.loads, self.depth = loads, depth + 1

    @cached_property
    def size(self) -> int:
        """The number of distinct parts."""
        return sum(1 for _ in walk(self))

    @cached_property
    def operations(self) -> int:
        return sum(isinstance(part, Op) for part in walk(self))

    @classmethod
    def apply(cls, name: str, *args: Any, dtype: DType | None = None) -> Expr:
        return _operation(name, args, dtype)

    def rebuild(self, args: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        """The same kind of expression over other parts."""
        return self

    def __repr__(self) -> str:
        return show(self, lambda node: f"%{node.serial:09}")


class Const(Expr):
    def _setup(self, text: str, dtype: DType) -> None:  # keyed by text, since 0.0 == -0.0 and nan != nan
        self.value: Scalar = float(text) if is_float(dtype) else text == "True" if dtype == BOOL else int(text)
        self._describe(dtype)


class Param(Expr):
    """A value that the enclosing node supplies, such as the result of an earlier reduction."""

    def _setup(self, number: int, dtype: DType) -> None:
        self.number = number
        self._describe(dtype)


class IndexValue(Expr):
    """A position or a size, used as a number."""

    def _setup(self, index: Poly, dtype: DType) -> None:
        self.index = index
        self._describe(dtype, indices=(index,))

    def rebuild(self, args: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return index_value(indices[0], self.dtype)


class Negative(Expr):
    """Whether an index is below zero."""

    def _setup(self, index: Poly) -> None:
        self.index = index
        self._describe(BOOL, indices=(index,))

    def rebuild(self, args: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return less(indices[0], 0)


class Load(Expr):
    """An element of a node. The indices are in range wherever the load is evaluated."""

    def _setup(self, node: Node, indices: tuple[Index, ...]) -> None:
        assert len(indices) == len(node.shape)
        self.node = node
        self._describe(node.dtype, indices=indices)
        self.loads = (*self.loads, self)

    def rebuild(self, args: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return self.node.at(indices)


class Op(Expr):
    """One of the functions in `semantics`."""

    def _setup(self, name: str, args: tuple[Expr, ...], dtype: DType) -> None:
        self.name = name
        self._describe(dtype, args)

    def rebuild(self, args: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return _operation(self.name, args, self.dtype)


class Choose(Expr):
    """Like select, but only the chosen side is evaluated, so the other may load out of range."""

    def _setup(self, condition: Expr, a: Expr, b: Expr) -> None:
        self._describe(a.dtype, (condition, a, b))

    def rebuild(self, args: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return choose(*args)


class Check(Expr):
    """A value, and a condition without which the run fails."""

    def _setup(self, condition: Expr, value: Expr, message: str) -> None:
        self.message, self.has_checks = message, True
        self._describe(value.dtype, (condition, value))

    def rebuild(self, args: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return check(args[0], args[1], self.message)


class Lookup(Var):
    """An index that comes from data, clamped into [0, extent)."""

    def _setup(self, value: Expr, extent: Index) -> None:  # type: ignore[override]
        # Each part is spelled once: as a tree, the text would double with every lookup that feeds another.
        names = {part: f"#{number}" for number, part in enumerate(walk(value))}
        text = "; ".join(show(part, lambda node: f"%{node.serial:09}", names) for part in names)
        super()._setup(f"clamp({text}, {extent})", extent)
        self.value = value
        self.variables |= value.variables
        self.symbols = value.symbols | ix.symbols(extent)


def const(value: Any, dtype: DType) -> Const:
    if type(value) is int and dtype.kind == "i" and dtype.itemsize >= 4 and -(2**31) <= value < 2**31:
        return Const(str(value), dtype)
    if is_integer(dtype) and isinstance(value, float) and not value.is_integer():
        raise TypeError(f"{value} is not a value of {dtype}")
    with np.errstate(all="ignore"):
        return Const(str(np.asarray(value).astype(dtype).item()), dtype)


def index_value(index: Index, dtype: DType = INT64) -> Expr:
    return const(index, dtype) if isinstance(index, int) else IndexValue(index, dtype)


def as_index(x: Expr) -> Index | None:
    """The index that an expression equals, if it is a whole number that does not depend on data."""
    if isinstance(x, IndexValue):
        return x.index
    if isinstance(x, Const) and x.dtype != BOOL and (is_integer(x.dtype) or float(x.value).is_integer()):
        return int(x.value)
    return None


def less(a: Index, b: Index) -> Expr:
    """Compare two indices."""
    gap = a - b
    if ix.at_most(gap, -1) or ix.at_most(0, gap):
        return const(ix.at_most(gap, -1), BOOL)
    # 4q + lane < 64 is q < 16, which lets the four lanes of a vector branch together.
    for unit in sorted({abs(factor) for monomial, factor in ix.terms(gap) if monomial} - {1}):
        if len(ix.variables(gap // unit)) < len(ix.variables(gap)):
            return less(gap // unit, 0)
    return Negative(gap)


def within(index: Index, extent: Index) -> Expr:
    return less(-1, index) & less(index, extent)


def all_of(conditions: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: a & b, conditions, const(True, BOOL))


def choose(condition: Expr, a: Expr, b: Expr) -> Expr:
    if isinstance(condition, Const):
        return a if condition.value else b
    _require_same_type("choose", [a, b])
    if isinstance(a, Choose) and a.args[2] is b and not a.args[0].loads:
        return Choose(condition & a.args[0], a.args[1], b)
    return a if a is b else Choose(condition, a, b)


def check(condition: Expr, value: Expr, message: str) -> Expr:
    return value if isinstance(condition, Const) and condition.value else Check(condition, value, message)


def lookup(value: Expr, extent: Index) -> Index:
    """Use an integer that comes from data as an index. It is clamped; add a `check` where that is an error."""
    known = as_index(value)
    if known is None:
        return Lookup(value, extent).index
    return ix.minimum(ix.maximum(known, 0), ix.maximum(extent - 1, 0))


def _require_same_type(name: str, args: Sequence[Expr]) -> None:
    if any(arg.dtype != args[0].dtype for arg in args):
        raise ModelError(f"'{name}' needs operands of one type, not {' and '.join(str(a.dtype) for a in args)}")


def _operation(name: str, operands: Sequence[Any], dtype: DType | None) -> Expr:
    head, tail = (operands[:1], operands[1:]) if name == "select" else ((), operands)
    common = next(arg.dtype for arg in tail if isinstance(arg, Expr))
    values = [
        a if isinstance(a, Expr) else IndexValue(a, common) if isinstance(a, Poly) else const(a, common) for a in tail
    ]
    _require_same_type(name, values)
    if name in FLOATS_ONLY and not is_float(common):
        raise ModelError(f"'{name}' needs floats, not {common}")
    args = (*head, *values)
    if name not in ("cast", "bitcast"):
        dtype = BOOL if name in PREDICATES else common
    assert dtype is not None
    known = [arg for arg in args if isinstance(arg, Const)]
    if len(known) == len(args):
        return const(compute(name, [np.asarray(arg.value, arg.dtype) for arg in known], dtype), dtype)
    return _on_indices(name, args, dtype) or _identity(name, args, dtype) or Op(name, args, dtype)


def _on_indices(name: str, args: Sequence[Expr], dtype: DType) -> Expr | None:
    """Keep arithmetic on sizes and positions in the index algebra, where it can become a shape again."""
    if name in ("cast", "floor", "ceil", "trunc") and (ratio := _ratio(args[0])) is not None:
        whole = ratio[1] == 1 or name != "cast" or is_integer(dtype)
        if whole and dtype.itemsize >= 4 and ix.low(ratio[0]) >= 0:
            return index_value(ix.ceil_div(*ratio) if name == "ceil" else ratio[0] // ratio[1], dtype)
    indices = [index for arg in args if (index := as_index(arg)) is not None]
    if len(indices) != len(args) or len(args) > 2:
        return None
    a, b = indices[0], indices[-1]
    if name in ("eq", "lt", "le"):
        holds = less(a, b) if name == "lt" else less(a, b + 1) if name == "le" else less(a, b + 1) & less(b, a + 1)
        return holds if isinstance(holds, Const) or all(map(ix.fits_int32, (a - b, b - a))) else None
    result: Index | None = None
    if name in ("add", "sub", "mul", "neg"):
        result = a + b if name == "add" else a - b if name == "sub" else a * b if name == "mul" else -a
    elif name in ("min", "max", "abs", "cast"):
        result = a if name == "cast" else ix.maximum(a, -a) if name == "abs" else ix.OPERATIONS[name](a, b)
    elif name in ("div", "rem") and is_integer(dtype) and ix.low(a) >= 0 and ix.low(b) > 0:
        result = a // b if name == "div" else a % b
    exact = 1 << 24 if is_float(dtype) else 1 << 31
    if result is None or dtype.itemsize < 4 or ix.high(result) >= exact:
        return None
    return index_value(result, dtype) if ix.low(result) >= (0 if dtype.kind == "u" else -exact) else None


def _ratio(x: Expr) -> tuple[Index, int] | None:
    """x as an index over a power of two, which float32 holds exactly: exporters scale sizes in floats."""
    numerator, denominator = as_index(x), 1
    if isinstance(x, Op) and x.name in ("mul", "div") and is_float(x.dtype) and isinstance(x.args[1], Const):
        size, scale = as_index(x.args[0]), x.args[1].value
        if size is not None and 0 < scale < math.inf:
            top, denominator = float(scale).as_integer_ratio()[:: 1 if x.name == "mul" else -1]
            numerator = size * top
    if numerator is None or denominator & (denominator - 1) or ix.high(numerator) >= 1 << 24:
        return None
    return numerator, denominator


def _identity(name: str, args: Sequence[Expr], dtype: DType) -> Expr | None:
    first, last = args[0], args[-1]
    if name in ("cast", "bitcast"):
        return first if first.dtype == dtype else None
    if name == "select":
        return args[1 if first.value else 2] if isinstance(first, Const) else last if args[1] is last else None
    if name in ("add", "mul", "and", "or", "min", "max") and isinstance(first, Const):
        return _operation(name, (last, first), dtype)
    if name in ("and", "or") and first is last:
        return first
    if name == "eq" and first is last and is_float(first.dtype):  # how exporters test for NaN
        return ~Expr.apply("isnan", first)
    if not isinstance(last, Const):
        return None
    if name == "and" and (shifted := _in_one_shift(first, int(last.value))) is not None:
        return shifted & last
    if name == "div" and last.value == 0 and is_float(dtype):  # shader compilers make anything of this division
        return first * math.copysign(math.inf, last.value)
    if name in ("and", "or") and dtype == BOOL:
        return first if last.value == (name == "and") else last
    if name in ("min", "max") and math.isnan(last.value):
        return last
    if name == "pow" and last.value in (2, 3):
        return first * first if last.value == 2 else first * first * first
    return first if last.value == {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}.get(name) else None


def _in_one_shift(x: Expr, mask: int) -> Expr | None:
    """(w >> a) << b, for a mask that ignores the bits which that would clear. This is how codes are unpacked."""
    if x.dtype != UINT32 or not (isinstance(x, Op) and x.name == "shl" and isinstance(up := x.args[1], Const)):
        return None
    inner = x.args[0]
    if not (isinstance(inner, Op) and inner.name == "shr" and isinstance(down := inner.args[1], Const)):
        return None
    if max(up.value, down.value) > 31 or mask % (1 << int(up.value)):
        return None
    by = int(up.value) - int(down.value)
    return inner.args[0] << by if by >= 0 else inner.args[0] >> -by


def transform(
    x: Expr, values: Mapping[Any, Index] | None = None, rule: Callable[[Any], Expr | None] | None = None
) -> Expr:
    """Rebuild x from the leaves up, substituting variables or symbols. `rule` may replace each rebuilt part."""
    mapping = dict(values or {})
    done: dict[Expr, Expr] = {}

    def visit(part: Expr) -> Expr:
        if part in done:
            return done[part]
        if rule is None and part.variables.isdisjoint(mapping) and part.symbols.isdisjoint(mapping):
            return part
        if isinstance(part, Choose) and isinstance(condition := visit(part.args[0]), Const):
            return visit(part.args[1 if condition.value else 2])
        for found in part.lookups:
            if found not in mapping:
                mapping[found] = lookup(visit(found.value), ix.substitute(found.extent, mapping))
        args = tuple(map(visit, part.args))
        indices = tuple([ix.substitute(index, mapping) for index in part.indices]) if mapping else part.indices
        unchanged = args == part.args and indices == part.indices
        result = part if unchanged else part.rebuild(args, indices)
        if rule and result not in args:  # a part that folded to one of its arguments has had its turn
            result = rule(result) or result
        done[part] = result
        return result

    try:
        return visit(x)
    finally:
        visit = None  # type: ignore[assignment]  # it refers to itself, and would wait for the collector


def substituted(x: Index, values: Mapping[Any, Index]) -> Index:
    """As `index.substitute`, also within what its lookups read."""
    if not any(isinstance(var, Lookup) for var in ix.variables(x)):
        return ix.substitute(x, values)
    result = as_index(transform(index_value(x), values))
    assert result is not None
    return result


def replace_loads(x: Expr, rule: Callable[[Load], Expr | None]) -> Expr:
    """As `transform` with a rule for loads, but quicker: most parts only need to be linked to their new arguments."""
    done: dict[Expr, Expr] = {}

    def visit(part: Expr) -> Expr:
        if not part.loads:
            return part
        if part in done:
            return done[part]
        if part.lookups:
            moved = {found: lookup(visit(found.value), found.extent) for found in part.lookups}
            result = part.rebuild((), [ix.substitute(index, moved) for index in part.indices])
        elif isinstance(part, Choose) and isinstance(condition := visit(part.args[0]), Const):
            result = visit(part.args[1 if condition.value else 2])
        elif (args := tuple(map(visit, part.args))) == part.args:
            result = part
        elif isinstance(part, Op) and _alike(args, part.args):
            result = Op(part.name, args, part.dtype)
        else:
            result = part.rebuild(args, ())
        done[part] = result = (rule(result) if isinstance(part, Load) and isinstance(result, Load) else None) or result
        return result

    try:
        return visit(x)
    finally:
        visit = None  # type: ignore[assignment]  # it refers to itself, and would wait for the collector


def _alike(new: Sequence[Expr], old: Sequence[Expr]) -> bool:
    """Whether nothing can fold over the new arguments that did not over the old."""
    for a, b in zip(new, old):
        if a is not b and (not a.loads or a.dtype != b.dtype):
            return False
    return len(new) == 1 or new[-1] is not new[-2]


def replace(x: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    """Swap parameters or loads for other expressions."""
    return transform(x, rule=replacements.get)


def walk(x: Expr) -> Iterator[Expr]:
    """Each distinct part of x, once."""
    seen, pending = {x}, [x]
    while pending:
        part = pending.pop()
        yield part
        fresh = [child for child in dict.fromkeys(part.children) if child not in seen]
        seen.update(fresh)
        pending += fresh


def show(x: Expr, name_of: Callable[[Node], str], names: Mapping[Expr, str] | None = None) -> str:
    """x as text. Parts in `names` are printed by name."""
    args = [(names or {}).get(arg) or show(arg, name_of, names) for arg in x.args]
    if isinstance(x, Const):
        return str(x.dtype.type(x.value))
    if isinstance(x, Param):
        return f"${x.number}"
    if isinstance(x, Op):
        return f"{x.dtype if x.name == 'cast' else x.name}({', '.join(args)})"
    if not x.indices and not isinstance(x, Load):
        return f"{type(x).__name__.lower()}({', '.join(args)})"
    text = ", ".join(map(str, x.indices))
    for found in sorted(x.lookups, key=lambda found: -len(found.text)):
        text = text.replace(found.text, f"clamp({(names or {}).get(found.value) or show(found.value, name_of, names)})")
    if isinstance(x, Load):
        return f"{name_of(x.node)}[{text}]"
    return f"({text} < 0)" if isinstance(x, Negative) else f"{x.dtype}({text})"
