"""Host values to the device's bytes, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuconv.errors import InputError
from gpuconv.wgsl.fitting import Leaf, Shape, binding_bytes, check_fields, fit, fit_both_ways
from gpuconv.wgsl.quick import pack_quickly
from gpuconv.wgsl.types import Array, Struct, Type, innermost

_BYTE = np.dtype(np.uint8)


def pack(type: Type, value: Any, what: str) -> np.ndarray:
    """The bytes of `value`, which errors call `what`. They share no memory with it, and may be read-only.

    Padding is zero. There are always enough to bind: a multiple of four, and at least `type.size`.
    """
    if (quick := pack_quickly(type, value)) is not None:
        return np.frombuffer(quick, _BYTE)
    parts = _Parts()
    parts.add(type, value, 0, what)
    data = np.zeros(binding_bytes(type, parts.end), _BYTE)
    for offset, packed in parts.packed:
        data.data[offset : offset + len(packed)] = packed
    for offset, leaf, numbers, path in parts.leaves:
        _copy(numbers, leaf.view(data, offset), path, leaf.type.name)
    return data


def unpack(type: Type, data: np.ndarray, shape: Shape, dtype: np.dtype, what: str = "the array") -> np.ndarray:
    """A new array of this shape and dtype, from the bytes that `pack` would make of one."""
    found = fit_both_ways(type, tuple(shape), dtype, what)
    if data.nbytes < (needed := max(type.size, found.end)):
        raise InputError(f"{what} has {data.nbytes} bytes, but {type} with shape {tuple(shape)} needs {needed}")
    data, array = np.ascontiguousarray(data), np.zeros(shape, dtype)
    for leaf in found.leaves:
        _copy(leaf.view(data), leaf.within(array), leaf.path(what), leaf.host.name)
    return array


class _Parts:
    """What to write where. It is gathered first because the value decides the length."""

    def __init__(self) -> None:
        self.packed: list[tuple[int, bytes]] = []
        self.leaves: list[tuple[int, Leaf, np.ndarray, str]] = []
        self.end = 0

    def add(self, type: Type, value: Any, offset: int, path: str) -> None:
        listed = isinstance(value, list | tuple)
        if (quick := pack_quickly(type, value)) is not None:
            self.packed.append((offset, quick[: type.size]))
        elif isinstance(type, Struct) and (listed or isinstance(value, Mapping)):
            self._add_struct(type, value, offset, path)
        elif isinstance(type, Array) and listed and (not value or isinstance(innermost(type), Struct)):
            if type.count not in (None, len(value)):
                raise InputError(f"{path} has {len(value)} elements, but {type} needs {type.count}")
            self.end = max(self.end, offset + len(value) * type.stride)
            for index, item in enumerate(value):
                self.add(type.element, item, offset + index * type.stride, f"{path}[{index}]")
        else:
            array = _as_array(type, value, path)
            found = fit(type, array.shape, array.dtype, path)
            self.end = max(self.end, offset + found.end)
            self.leaves += [(offset, leaf, leaf.within(array), leaf.path(path)) for leaf in found.leaves]

    def _add_struct(self, struct: Struct, value: Any, offset: int, path: str) -> None:
        if hasattr(value, "_asdict"):
            value = value._asdict()
        elif not isinstance(value, Mapping):
            items = [value] if len(struct.fields) == 1 else value
            if len(items) != len(struct.fields):
                raise InputError(f"{path} has {len(items)} values, but {struct} needs {len(struct.fields)}")
            value = dict(zip(struct.fields, items))
        check_fields(struct, value, path)
        for name, (member, start) in struct.fields.items():
            self.add(member, value[name], offset + start, f"{path}.{name}")


def _as_array(type: Type, value: Any, path: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise InputError(f"{path} is ragged or not numeric, so it cannot fill {type}") from None
    if array.dtype.kind in "OUS":
        if array.size and all(isinstance(item, int) for item in array.flat):
            raise InputError(f"{path} holds an integer of more than 64 bits, which does not fit {type}")
        raise InputError(f"{path} is a {value.__class__.__name__} that cannot fill {type}")
    return array


def _copy(source: np.ndarray, target: np.ndarray, path: str, name: str) -> None:
    if target.dtype.kind in "iu" and source.size and not np.can_cast(source.dtype, target.dtype):
        limits = np.iinfo(target.dtype)
        for extreme in (int(source.min()), int(source.max())):
            if not limits.min <= extreme <= limits.max:
                raise InputError(f"{path} holds {extreme}, which does not fit {name}")
    try:
        with np.errstate(all="ignore", over="raise"):
            target[...] = source
    except FloatingPointError:
        largest = max(source[np.isfinite(source)].tolist(), key=abs)
        raise InputError(f"{path} holds {largest}, which does not fit {name}") from None
