"""Checks the arrays given to a run against a bundle's interface."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gpuconv.bundle.manifest import Entry, Manifest, Tensor, evaluate, spell
from gpuconv.errors import BundleError, InputError, choices
from gpuconv.runtime.device import Tensor as DeviceTensor
from gpuconv.runtime.pictures import packed


@dataclass(frozen=True)
class Held:
    """Stands for state that is not given: what the device holds, or else zeros."""

    shape: tuple[int, ...]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.broadcast_to(np.zeros((), dtype or np.uint8), self.shape)


def check_inputs(manifest: Manifest | Entry, inputs: Mapping[str, Any]) -> tuple[list[np.ndarray], dict[str, int]]:
    """The arrays in the manifest's order, and the value of each symbol."""
    names = [tensor.name for tensor in manifest.inputs]
    if not isinstance(inputs, Mapping):
        raise InputError(f"inputs must be a dict of arrays by name, with the keys {names}")
    for name in inputs:
        if name not in names:
            raise InputError(f"the model has no input {name!r}; {choices(str(name), names)}")
    arrays = []
    sizes: dict[str, int] = {}
    for tensor in manifest.inputs:
        if tensor.name not in inputs:
            raise InputError(f"input {tensor.name!r} is missing; give it as {tensor.dtype} {describe(tensor)}")
        arrays.append(_as_array(manifest, tensor, inputs[tensor.name]))
        _match_shape(manifest, tensor, arrays[-1].shape, sizes)
    _derive_sizes(manifest, sizes)
    return arrays, sizes


def describe(tensor: Tensor) -> str:
    return f"[{', '.join(map(spell, tensor.shape))}]"


def _as_array(manifest: Manifest | Entry, tensor: Tensor, value: Any) -> Any:
    """Any width of the right kind will do, such as float64 for float32, if the values fit."""
    if isinstance(value, Held):
        return value
    if isinstance(value, DeviceTensor):
        return _as_tensor(tensor, value)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        raise InputError(
            f"input {tensor.name!r} is not an array; give it as {tensor.dtype} {describe(tensor)}"
        ) from None
    if tensor.dtype == tensor.storage and array.dtype == tensor.dtype:
        return array
    if tensor.image and array.dtype != np.uint32:
        return packed(manifest, tensor, array)
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # numpy builds the name anew each time
        array = array.astype(np.float32)
    dtype, storage = np.dtype(tensor.dtype.replace("bfloat16", "float32")), np.dtype(tensor.storage)
    if array.dtype.kind not in ("iu" if dtype.kind in "iu" else dtype.kind):
        raise InputError(f"input {tensor.name!r} is {array.dtype}, but the model takes {dtype}; convert it to {dtype}")
    narrowest = dtype if dtype.itemsize <= storage.itemsize else storage
    if dtype.kind in "iu" and array.size:
        info = np.iinfo(narrowest)
        for extreme in int(array.min()), int(array.max()):
            if not info.min <= extreme <= info.max:
                raise InputError(
                    f"input {tensor.name!r} holds {extreme}, which does not fit the {narrowest} that it is computed in"
                )
    if dtype.kind == "f" and array.dtype.itemsize > narrowest.itemsize:
        try:
            with np.errstate(over="raise"):
                return array.astype(narrowest)
        except FloatingPointError:
            raise InputError(f"input {tensor.name!r} holds a value too large for {narrowest}") from None
    return array


def _as_tensor(tensor: Tensor, value: DeviceTensor) -> DeviceTensor:
    """Its values cannot be checked, so its type must be one whose values all fit."""
    if not _all_fit(value.dtype, tensor.dtype, tensor.storage):
        raise InputError(f"input {tensor.name!r} is a tensor of {value.dtype}, but the model takes {tensor.dtype}")
    return value


@cache
def _all_fit(given: np.dtype, dtype: str, storage: str) -> bool:
    """A device holds 64-bit types in 32 bits, so those count alike."""
    if storage == "float32":
        return given.kind == "f" or given.name == "bfloat16"
    return given.name.replace("64", "32") == dtype.replace("64", "32")


def _derive_sizes(manifest: Manifest | Entry, sizes: dict[str, int]) -> None:
    for symbol in manifest.symbols:
        if symbol.value is not None:
            size = evaluate(symbol.value, {each.name: each.min for each in manifest.symbols} | sizes)
            if size not in range(symbol.min, symbol.max + 1, symbol.step):
                raise BundleError(f"the size of {symbol.name} is damaged in the bundle; convert the model again")
            if sizes.setdefault(symbol.name, size) != size:
                raise InputError(
                    f"the picture makes {symbol.name} {size}, and it is {sizes[symbol.name]} elsewhere; make them agree"
                )


def _match_shape(manifest: Manifest | Entry, tensor: Tensor, shape: tuple[int, ...], sizes: dict[str, int]) -> None:
    def refuse(reason: str) -> InputError:
        return InputError(
            f"input {tensor.name!r} has shape {list(shape)}, but the bundle takes {describe(tensor)}{reason}"
        )

    if len(shape) != len(tensor.shape):
        raise refuse("; reshape it")
    for dim, size in zip(tensor.shape, shape):
        if isinstance(dim, int):
            if dim != size:
                raise refuse("; resize it, or convert the model again with that --shape")
        elif dim in sizes:
            if sizes[dim] != size:
                raise refuse(f", and {dim} is {sizes[dim]} elsewhere; make them agree")
        else:
            symbol = next(symbol for symbol in manifest.symbols if symbol.name == dim)
            if size not in range(symbol.min, symbol.max + 1, symbol.step):
                raise refuse(f" with {dim} in {symbol}; resize it, or convert the model again with a wider --dim")
            sizes[dim] = size
