"""How a tensor's elements lie on the device."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuconv import wgsl
from gpuconv.errors import InputError

FLOAT16, FLOAT32, INT32, UINT32 = map(np.dtype, ("float16", "float32", "int32", "uint32"))


class Layout(NamedTuple):
    """Row-major elements of one `scalar` type; or, with a `padded` type, as WGSL spaces that out."""

    scalar: np.dtype | None
    padded: wgsl.Type | None
    bytes: int

    def __str__(self) -> str:
        return str(self.padded) if self.padded or self.scalar is None else f"array<{_name(self.scalar)}>"


def _name(scalar: np.dtype) -> str:
    return f"{scalar.kind}{8 * scalar.itemsize}"


def scalars_for(dtype: np.dtype) -> tuple[np.dtype, ...]:
    """The types that can hold a host type on the device, the usual one first."""
    if dtype.kind == "f" or dtype.name == "bfloat16":
        return (FLOAT16, FLOAT32) if dtype == FLOAT16 else (FLOAT32,)
    if dtype.kind == "b" or (dtype.kind == "u" and dtype.itemsize < 4):
        return UINT32, INT32
    if dtype.kind in "iu":
        return (INT32,) if dtype.kind == "i" else (UINT32,)
    raise InputError(f"a tensor cannot hold {dtype}; use float32, float16, int32, uint32, bool or a structured type")


def dense(shape: tuple[int, ...], scalar: np.dtype) -> Layout:
    return Layout(scalar, None, -(-math.prod(shape) * scalar.itemsize // 4) * 4)


@lru_cache(1024)
def layout_for(type: wgsl.Type, shape: tuple[int, ...], dtype: np.dtype, name: str) -> Layout:
    """That in which a binding of this type takes such a tensor."""
    if dtype.names is None and type.scalar is not None:
        if type.scalar not in (able := scalars_for(dtype)):
            raise InputError(
                f"{name} is a tensor of {dtype}, but the WGSL has {type}; "
                f"make the tensor with dtype={type.scalar.name!r}, or declare its elements as {_name(able[0])}"
            )
        count = math.prod(shape)
        for view in shape, *((count // width, width) for width in (4, 2) if count % width == 0):
            with suppress(InputError):  # whole vectors may be read from any shape
                if wgsl.is_plain(type, view, type.scalar, name):
                    return dense(shape, type.scalar)
                break
        dtype = type.scalar
    wgsl.is_plain(type, shape, dtype, name)
    return Layout(type.scalar if dtype.names is None else None, type, wgsl.packed_bytes(type, shape, dtype, name))
