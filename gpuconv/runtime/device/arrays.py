"""Host arrays on their way to and from a tensor. A value that does not fit its type is an error, never wrapped."""

from typing import Any

import numpy as np

from gpuconv import wgsl
from gpuconv.errors import InputError
from gpuconv.runtime.copying import copy_arrays
from gpuconv.runtime.device.layout import Layout, scalars_for


def host_array(value: Any, dtype: Any = None) -> np.ndarray:
    """In the machine's byte order, and of a type that a tensor can have."""
    typed = hasattr(value, "dtype")
    try:
        wanted = None if dtype is None else np.dtype(dtype).newbyteorder("=")
        array = np.asarray(value, wanted if wanted is not None and wanted.names and not typed else None)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"a tensor needs an array of numbers: {error}") from None
    for kind in array.dtype, wanted:
        if kind is not None and not kind.names:
            scalars_for(kind)
    if wanted is not None:
        return converted(array, wanted)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def converted(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """As `astype`, but fields go by their names."""
    if array.dtype == dtype:
        return array
    if dtype.names or array.dtype.names:
        names = dtype.names or ()
        if set(names) != set(array.dtype.names or ()) or any(dtype[n].shape != array.dtype[n].shape for n in names):
            raise InputError(f"an array of {array.dtype} cannot become {dtype}; give it the same fields")
        result = np.zeros(array.shape, dtype)
        for name in names:
            result[name] = converted(array[name], dtype[name].base)
        return result
    if dtype.kind in "iu" and array.size and not np.can_cast(array.dtype, dtype):
        limits = np.iinfo(dtype)
        for extreme in array.min().item(), array.max().item():
            if not limits.min - 1 < extreme < limits.max + 1:
                raise InputError(f"the value {extreme} does not fit {dtype}; use a wider type")
    try:
        with np.errstate(over="raise"):
            return array.astype(dtype)
    except FloatingPointError:
        raise InputError(f"a value does not fit {dtype}; use a wider type") from None


def narrowed(array: np.ndarray) -> np.ndarray:
    """A 64-bit array in 32 bits."""
    if array.dtype.names or array.itemsize < 8:
        return array
    try:
        return converted(array, scalars_for(array.dtype)[0])
    except InputError:
        raise InputError(
            f"a device holds {array.dtype} in 32 bits, and this array has a value that does not fit them"
        ) from None


def from_bytes(layout: Layout, shape: tuple[int, ...], dtype: np.dtype, data: np.ndarray) -> np.ndarray:
    """A new array."""
    if layout.padded:
        return wgsl.unpack(layout.padded, data, shape, dtype)
    held = np.ndarray(shape, layout.scalar, data)
    if dtype.kind in "iu" and dtype.itemsize < held.itemsize:
        return converted(held, dtype)
    array = np.empty(shape, dtype)
    copy_arrays([(array, held)])
    return array
