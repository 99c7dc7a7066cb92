"""Packing for a few plain numbers, such as a kernel's parameters, in one call of `struct`.

It only has to be right when it succeeds: whatever it declines goes the general way, which also words the errors.
"""

import builtins
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from gpuconv.wgsl.types import Repeated, Scalar, Struct, Type, round_up

MAX_BYTES = 1024
_CODES = {"f16": "e", "f32": "f", "f64": "d", "i32": "i", "u32": "I", "i64": "q", "u64": "Q"}
_REAL = frozenset([bool, int, float, *(np.dtype(code).type for code in np.typecodes["AllInteger"] + "efd")])
Flatten = Callable[[Any, list], None]


def pack_quickly(type: Type, value: Any) -> bytes | None:
    if type.runtime_sized or type.size > MAX_BYTES:
        return None
    flatten, encode = _packer(type)
    numbers: list = []
    try:
        flatten(value, numbers)
        return encode(*numbers) if _REAL.issuperset(map(builtins.type, numbers)) else None
    except (struct.error, KeyError, TypeError, ValueError, OverflowError):
        return None


@lru_cache(1024)
def _packer(type: Type) -> tuple[Flatten, Callable[..., bytes]]:
    layout, end = "<", 0
    for offset, scalar in _scalars(type, 0):
        layout += "x" * (offset - end) + _CODES[scalar.name]
        end = offset + scalar.size
    return _flattener(type), struct.Struct(layout + "x" * (round_up(type.size, 4) - end)).pack


def _scalars(type: Type, offset: int) -> Iterator[tuple[int, Scalar]]:
    if isinstance(type, Scalar):
        yield offset, type
    elif isinstance(type, Repeated):
        for index in range(type.count or 0):
            yield from _scalars(type.element, offset + index * type.stride)
    elif isinstance(type, Struct):
        for member, start in type.fields.values():
            yield from _scalars(member, offset + start)


def _flattener(type: Type) -> Flatten:
    if isinstance(type, Struct):
        return _struct_flattener(type)
    if isinstance(type, Repeated):
        return _repeated_flattener(type)
    return lambda value, numbers: numbers.append(value)


def _struct_flattener(type: Struct) -> Flatten:
    fields = [(name, None if isinstance(held, Scalar) else _flattener(held)) for name, (held, _) in type.fields.items()]

    def flatten(value: Any, numbers: list) -> None:
        if value.__class__ is not dict or len(value) != len(fields):
            raise TypeError
        for name, inner in fields:
            if inner:
                inner(value[name], numbers)
            else:
                numbers.append(value[name])

    return flatten


def _repeated_flattener(type: Repeated) -> Flatten:
    count, inner = type.count, None if isinstance(type.element, Scalar) else _flattener(type.element)

    def flatten(value: Any, numbers: list) -> None:
        if value.__class__ is np.ndarray and value.size <= MAX_BYTES and value.dtype.kind in "biuf":
            value = value.tolist()
        if value.__class__ not in (tuple, list) or len(value) != count:
            raise TypeError
        if inner:
            for item in value:
                inner(item, numbers)
        else:
            numbers += value

    return flatten
