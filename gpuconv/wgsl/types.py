"""The types that a buffer can hold, laid out by the rules of WGSL's "Memory Layout".

Types are interned, so equal layouts are one object, and hashing or comparing one costs nothing however deep it is.
Only layout counts: `atomic<u32>` is `u32`, and a struct has no name.
"""

from threading import Lock
from typing import Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

SCALARS = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "fiu" for bits in (32, 64)}
SCALARS["f16"] = np.dtype(np.float16)


def round_up(size: int, align: int) -> int:
    return -(-size // align) * align


class _Interned(type):
    _made: ClassVar[WeakValueDictionary[tuple, Any]] = WeakValueDictionary()
    _lock = Lock()

    def __call__(cls, *arguments: Any) -> Any:
        made = super().__call__(*arguments)
        made._arguments = arguments
        with _Interned._lock:
            return _Interned._made.setdefault((cls, *arguments), made)


class Type(metaclass=_Interned):
    align: int
    natural_align: int  # as it would be with no @align anywhere inside
    size: int  # where the length is set at run time, with one element: the least that can be bound
    scalar: np.dtype | None  # the type of every leaf, if they share one
    runtime_sized = False
    depth = 0
    _arguments: tuple

    def __reduce__(self) -> tuple:
        return type(self), self._arguments


class Scalar(Type):
    scalar: np.dtype

    def __init__(self, name: str) -> None:
        self.name, self.scalar = name, SCALARS[name]
        self.align = self.natural_align = self.size = self.scalar.itemsize

    def __repr__(self) -> str:
        return self.name


class Repeated(Type):
    """`count` elements, `stride` bytes apart: one axis of a host array."""

    def __init__(self, element: Type, count: int | None) -> None:
        self.element, self.count = element, count
        self.stride = round_up(element.size, element.align)
        self.align, self.natural_align = element.align, element.natural_align
        self.size = self.stride * (count or 1)
        self.scalar, self.depth, self.runtime_sized = element.scalar, element.depth + 1, count is None


class Vector(Repeated):
    def __init__(self, element: Scalar, count: int) -> None:
        super().__init__(element, count)
        self.align = self.natural_align = element.size * (2 if count == 2 else 4)

    def __repr__(self) -> str:
        return f"vec{self.count}<{self.element}>"


class Matrix(Repeated):
    """Its elements are its columns."""

    element: Vector

    def __repr__(self) -> str:
        return f"mat{self.count}x{self.element.count}<{self.element.element}>"


class Array(Repeated):
    def __repr__(self) -> str:
        return f"array<{self.element}>" if self.count is None else f"array<{self.element}, {self.count}>"


class Member(NamedTuple):
    name: str
    type: Type
    align: int  # from @align, or else the type's natural one
    size: int  # from @size, or else 0


class Struct(Type):
    def __init__(self, members: tuple[Member, ...]) -> None:
        self.members = members
        self.fields: dict[str, tuple[Type, int]] = {}  # each member's type and offset
        end = 0
        for member in members:
            offset = round_up(end, max(member.align, member.type.align))
            self.fields[member.name] = member.type, offset
            end = offset + (member.size or member.type.size)
        self.align = max(max(member.align, member.type.align) for member in members)
        self.natural_align = max(member.type.natural_align for member in members)
        self.size = round_up(end, self.align)
        scalars = {member.type.scalar for member in members}
        self.scalar = scalars.pop() if len(scalars) == 1 else None
        self.depth = max(member.type.depth for member in members) + 1
        self.runtime_sized = members[-1].type.runtime_sized

    def __repr__(self) -> str:
        return f"struct {{{', '.join(self.fields)}}}"


def innermost(type: Type) -> Type:
    while isinstance(type, Repeated):
        type = type.element
    return type
