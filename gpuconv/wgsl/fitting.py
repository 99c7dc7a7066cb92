"""Where the elements of a host array lie among the bytes of a type.

Each vector, matrix and array is one host axis, outermost first, and each struct is a structured dtype. An outermost
array takes all the leading axes. A struct with one member may be given as that member.
"""

from collections.abc import Collection, Iterator
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from gpuconv.errors import InputError, choices
from gpuconv.wgsl.types import Array, Repeated, Scalar, Struct, Type, innermost, round_up

Shape = tuple[int, ...]


class Leaf(NamedTuple):
    """All the numbers of one field, as a strided view of the device's bytes."""

    fields: tuple[str, ...]
    type: Scalar
    host: np.dtype
    offset: int
    shape: Shape
    strides: Shape

    def view(self, data: np.ndarray, offset: int = 0) -> np.ndarray:
        return np.ndarray(self.shape, self.type.scalar, data, offset + self.offset, self.strides)

    def within(self, array: np.ndarray) -> np.ndarray:
        for name in self.fields:
            array = array[name]
        return array

    def path(self, what: str) -> str:
        return ".".join((what, *self.fields))


class Fit(NamedTuple):
    leaves: tuple[Leaf, ...]
    end: int  # of the last element of a runtime-sized array, or else 0


def packed_bytes(type: Type, shape: Shape, dtype: np.dtype, what: str = "the array") -> int:
    """The length of what `pack` makes of such an array."""
    return binding_bytes(type, fit(type, tuple(shape), dtype, what).end)


def binding_bytes(type: Type, end: int) -> int:
    # Not rounded to the struct's alignment, since arrayLength() would count that padding as elements.
    return round_up(max(type.size, end), 4)


def is_plain(type: Type, shape: Shape, dtype: np.dtype, what: str = "the array") -> bool:
    """Whether the device's bytes for such an array are its own, but for padding at the end to a multiple of four.

    This is for arrays that come back too, so unlike `pack` it refuses integers for floats.
    """
    return _is_plain(type, tuple(shape), dtype, what)


@lru_cache(1024)
def _is_plain(type: Type, shape: Shape, dtype: np.dtype, what: str) -> bool:
    dtype = np.dtype(dtype)
    leaves = fit_both_ways(type, shape, dtype, what).leaves
    same_size = round_up(prod(shape) * dtype.itemsize, 4) == packed_bytes(type, shape, dtype, what)
    return same_size and all(_lies_alike(leaf, shape, dtype) for leaf in leaves)


def _lies_alike(leaf: Leaf, shape: Shape, dtype: np.dtype) -> bool:
    offset, strides = 0, row_major(shape, dtype.itemsize)
    for name in leaf.fields:
        assert dtype.fields
        offset += dtype.fields[name][1]
        inner, dtype = _split(dtype[name])
        strides += row_major(inner, dtype.itemsize)
    same_strides = all(n == 1 or ours == theirs for n, ours, theirs in zip(leaf.shape, strides, leaf.strides))
    return dtype == leaf.type.scalar and offset == leaf.offset and same_strides


def fit_both_ways(type: Type, shape: Shape, dtype: np.dtype, what: str) -> Fit:
    found = fit(type, shape, dtype, what)
    for leaf in found.leaves:
        if leaf.type.scalar.kind == "f" and leaf.host.kind != "f":
            raise _wrong_dtype(leaf.path(what), leaf.host, leaf.type)
    return found


@lru_cache(1024)
def fit(type: Type, shape: Shape, dtype: np.dtype, what: str) -> Fit:
    ends = [0]

    def walk(type: Type, shape: Shape, dtype: np.dtype, at: _Place) -> Iterator[Leaf]:
        path = ".".join((what, *at.fields))
        axes, base = _peel(type, dtype)
        if isinstance(base, Struct) and dtype.names is None:
            raise InputError(f"{path} is {dtype}, but {base} needs a dict or a structured array")
        if isinstance(base, Scalar) and dtype.kind not in ("biuf" if base.scalar.kind == "f" else "biu"):
            raise _wrong_dtype(path, dtype, base)
        length, strides = _strides(type, axes, shape, path)
        if axes and axes[0].runtime_sized:
            ends.append(at.offset + length * axes[0].stride)
        at = at._replace(shape=at.shape + shape, strides=at.strides + strides)
        if isinstance(base, Struct):
            check_fields(base, dtype.names or (), path)
            for name, (member, offset) in base.fields.items():
                place = at._replace(fields=(*at.fields, name), offset=at.offset + offset)
                yield from walk(member, *_split(dtype[name]), place)
        else:
            assert isinstance(base, Scalar)
            yield Leaf(at.fields, base, dtype, at.offset, at.shape, at.strides)

    leaves = tuple(walk(type, shape, np.dtype(dtype), _Place((), 0, (), ())))
    return Fit(leaves, max(ends))


class _Place(NamedTuple):
    fields: tuple[str, ...]
    offset: int
    shape: Shape
    strides: Shape


def check_fields(struct: Struct, names: Collection, path: str) -> None:
    for name in names:
        if name not in struct.fields:
            raise InputError(f"{path} has an unknown field {name!r}; {choices(str(name), struct.fields)}")
    if missing := [name for name in struct.fields if name not in names]:
        raise InputError(f"{path} lacks {', '.join(map(repr, missing))}")


def _peel(type: Type, dtype: np.dtype) -> tuple[list[Repeated], Type]:
    """The types that become axes, and the scalar or struct that the dtype must match."""
    axes = []
    while True:
        if isinstance(type, Repeated):
            axes.append(type)
            type = type.element
        elif isinstance(type, Struct) and len(type.fields) == 1 and dtype.names != tuple(type.fields):
            ((member, _),) = type.fields.values()
            if dtype.names and not isinstance(innermost(member), Struct):
                return axes, type
            type = member
        else:
            return axes, type


def _strides(type: Type, axes: list[Repeated], shape: Shape, path: str) -> tuple[int, Shape]:
    """How many elements the leading axes hold, and the device's stride for every host axis."""
    outer = axes[0] if axes and isinstance(axes[0], Array) else None
    inner = axes[1:] if outer else axes
    wanted = tuple(axis.count for axis in inner)
    leading = shape[: max(len(shape) - len(inner), 0)]
    length = prod(leading)
    if shape[len(leading) :] != wanted or (outer.count if outer else 1) not in (None, length):
        sizes = ", ".join(str(axis.count or "...") for axis in axes)
        needs = f"shape ({sizes}{',' if len(axes) == 1 else ''})" if axes else "one value"
        raise InputError(f"{path} has shape {shape}, but {type} needs {needs}")
    return length, row_major(leading, outer.stride if outer else 0) + tuple(axis.stride for axis in inner)


def row_major(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _split(dtype: np.dtype) -> tuple[Shape, np.dtype]:
    shape: Shape = ()
    while dtype.subdtype:
        shape, dtype = shape + dtype.shape, dtype.subdtype[0]
    return shape, dtype


def _wrong_dtype(path: str, dtype: np.dtype, scalar: Scalar) -> InputError:
    found = "a structured array" if dtype.names else dtype.name if dtype.kind in "biufc" else "not numeric"
    return InputError(f"{path} is {found}, but the kernel declares {scalar}; pass {scalar.scalar}")
