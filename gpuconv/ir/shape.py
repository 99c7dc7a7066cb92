"""Shapes, and the arithmetic between an element's position and its row-major offset."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from gpuconv.caps import MAX_ELEMENTS
from gpuconv.ir.index import Call, Index, Poly, Var, coefficients, high, product, rejoin

Shape: TypeAlias = tuple[Index, ...]


def axis_vars(shape: Sequence[Index]) -> tuple[Var, ...]:
    """The variables that a body over this shape is written in."""
    return _axis_vars(tuple(shape))


@lru_cache(maxsize=1 << 12)
def _axis_vars(shape: Shape) -> tuple[Var, ...]:
    return tuple(Var(f"i{axis}", extent) for axis, extent in enumerate(shape))


def axes(shape: Sequence[Index]) -> tuple[Index, ...]:
    """The position of an element of this shape; an axis of extent 1 gives 0."""
    return tuple(var.index for var in axis_vars(shape))


def max_elements(shape: Sequence[Index]) -> int:
    return high(product(shape))


def flatten(position: Sequence[Index], shape: Sequence[Index]) -> Index:
    offset: Index = 0
    for index, extent in zip(position, shape, strict=True):
        offset = offset * extent + index
    return rejoin(offset)


def unflatten(offset: Index, shape: Sequence[Index]) -> tuple[Index, ...]:
    if 0 in shape:  # there is no element, so any position will do
        return (0,) * len(shape)
    position = []
    for extent in reversed(shape[1:]):
        position.append(offset % extent)
        offset = offset // extent
    return (offset, *reversed(position)) if shape else ()


def invert(offset: Index, shape: Shape, target: Index, elements: Index) -> tuple[Index, ...] | None:
    """The position in `shape` at which `offset` equals `target`.

    None unless `offset` visits each of `elements` offsets exactly once, as reshapes and transposes do.
    """
    if product(shape) != elements:
        return None
    digits = []
    for moving, stride in coefficients(offset).items():
        digit = _digit(moving)
        if digit is None:
            return None
        digits.append((stride, *digit))
    position: dict[Var, Index] = dict.fromkeys(axis_vars(shape), 0)
    places: dict[Var, dict[Index, Index]] = {var: {} for var in position}
    reached: Index = 1
    while digits:
        found = next((digit for digit in digits if digit[0] == reached), None)
        if found is None or found[1] not in position:
            return None
        digits.remove(found)
        _, var, place, radix = found
        position[var] += target // reached % radix * place
        places[var][place] = radix
        reached *= radix
    for var, radices in places.items():
        covered: Index = 1
        while covered in radices:
            covered *= radices.pop(covered)
        if radices or covered != var.extent:
            return None
    return tuple(rejoin(index) for index in position.values()) if reached == elements else None


def _digit(x: Index) -> tuple[Var, Index, Index] | None:
    """(var, place, radix) where x is var // place % radix."""
    atom = x.atom if isinstance(x, Poly) else None
    if isinstance(atom, Var):
        return atom, 1, atom.extent
    if isinstance(atom, Call) and atom.op in ("//", "%") and (inner := _digit(atom.a)):
        var, place, radix = inner
        if radix % atom.b == 0:
            return (var, place * atom.b, radix // atom.b) if atom.op == "//" else (var, place, atom.b)
    return None


def describe(shape: Sequence[Index]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def too_many_elements(shape: Sequence[Index]) -> str:
    return f"a tensor of shape {describe(shape)} has more than {MAX_ELEMENTS:,} elements"
