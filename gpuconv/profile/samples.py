"""Inputs for a run: from files, or made up."""

import io
import time
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from gpuconv.bundle.manifest import Manifest, derived_sizes, evaluate, largest_sizes
from gpuconv.errors import InputError, choices
from gpuconv.inputs.arrays import Arrays, load_arrays
from gpuconv.inputs.pictures import SUFFIXES, read_picture
from gpuconv.ir.dtypes import is_float
from gpuconv.options import Interface
from gpuconv.profile.sizes import agreeing_sizes
from gpuconv.runtime.feed import describe
from gpuconv.runtime.pictures import picture_sizes
from gpuconv.runtime.session import Session


def read_inputs(archive: Path | None, files: Mapping[str, str], pixels: str | None = None) -> Arrays:
    """The arrays of an .npz file, with single .npy files and pictures laid over them."""
    if archive and archive.suffix.lower() in SUFFIXES:
        raise InputError(f"{archive} is a picture, which names no input; give it as --input NAME={archive}")
    arrays = load_arrays(archive) if archive else {}
    if isinstance(arrays, np.ndarray):
        raise InputError(f"{archive} holds one array with no name; give it as --input NAME={archive}")
    for name, path in zip(files, map(Path, files.values())):
        loaded = read_picture(path, pixels or "0..1") if path.suffix.lower() in SUFFIXES else load_arrays(path)
        if isinstance(loaded, dict) and name not in loaded and len(loaded) != 1:
            raise InputError(f"{path} holds no array called {name!r}; {choices(name, loaded)}")
        arrays[name] = loaded if isinstance(loaded, np.ndarray) else loaded.get(name, next(iter(loaded.values())))
    return arrays


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    """An .npz file. numpy.savez would choke on an array called "file"."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as npz:
        for name, array in arrays.items():
            with npz.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return data.getvalue()


def chosen_sizes(manifest: Manifest, interface: Interface, given: Mapping[str, np.ndarray]) -> dict[str, int]:
    """A value for each symbol: from the given inputs, from --shape and --dim, or else the largest that suits."""
    sizes = largest_sizes(manifest.symbols, manifest.plans[0].sizes)
    tensors = {tensor.name: tensor for tensor in manifest.inputs}
    for flag, names, known in ("--dim", interface.dims, sizes), ("--shape", interface.shapes, tensors):
        for name in set(names).difference(known):
            raise InputError(f"{flag} names {name!r}, which the bundle does not have; {choices(name, known)}")
    for name, shape in interface.shapes.items():
        dims = tensors[name].shape
        if len(shape) != len(dims) or any(isinstance(dim, int) and dim != size for dim, size in zip(dims, shape)):
            raise InputError(
                f"input {name!r} has shape {describe(tensors[name])} in the bundle, which {list(shape)} does not fit"
            )
    pinned = {name: span.maximum for name, span in interface.dims.items()}
    for name, shape in {**interface.shapes, **{name: array.shape for name, array in given.items()}}.items():
        dims = tensors[name].shape if name in tensors else []
        pinned |= {dim: size for dim, size in zip(dims, shape) if isinstance(dim, str) and isinstance(size, int)}
    sizes |= pinned
    for name, array in given.items():
        if name in tensors and tensors[name].image:
            found = picture_sizes(manifest, tensors[name], array.shape)
            sizes |= {dim: found[dim] for dim in tensors[name].shape}
    derived = derived_sizes(manifest.symbols, sizes)
    for name in derived.keys() & interface.dims:
        picture = next(tensor.name for tensor in manifest.inputs if tensor.image)
        raise InputError(f"{name} follows from the picture's size; give that, as in --shape {picture}=720x1280")
    sizes, pinned = sizes | derived, pinned | derived
    for symbol in manifest.symbols:
        if sizes[symbol.name] > symbol.max and not given:
            raise InputError(
                f"the bundle serves {symbol.name} in {symbol}, not {sizes[symbol.name]}; convert the model again"
            )
    return agreeing_sizes(manifest, sizes, pinned)


def complete_inputs(
    session: Session, sizes: Mapping[str, int], given: Mapping[str, np.ndarray], *, zeros: bool = False
) -> Arrays:
    return {**given, **made_up_inputs(session.manifest, sizes, given, zeros=zeros)}


def made_up_inputs(
    manifest: Manifest, sizes: Mapping[str, int], given: Collection[str], *, zeros: bool = False
) -> Arrays:
    """Seeded inputs, for all but the given ones.

    Wide integers are usually indices or masks, so they are 1, which any table of two rows can serve, or with
    `zeros`, 0. Narrow integers are usually pixels, and take their whole range. So do a tokenizer's tokens, since
    attention over equal ones would hide most faults.
    """
    random = np.random.default_rng(0)
    arrays = {}
    for tensor in manifest.inputs:
        if tensor.name in given:
            continue
        shape, dtype = [evaluate(dim, sizes) for dim in tensor.shape], np.dtype(tensor.dtype)
        if is_float(dtype):
            arrays[tensor.name] = np.asarray(random.standard_normal(shape, np.float32), dtype)
        elif tensor.name == "input_ids" and manifest.text and not zeros:
            arrays[tensor.name] = random.integers(0, manifest.text.vocabulary, shape, dtype)
        elif dtype.kind in "iu" and (dtype.itemsize == 1 or tensor.image) and not zeros:
            arrays[tensor.name] = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        else:
            arrays[tensor.name] = np.full(shape, not zeros, dtype)
    return arrays


def first_run(
    session: Session, sizes: Mapping[str, int], given: Mapping[str, np.ndarray]
) -> tuple[Arrays, Arrays, float]:
    """Inputs that the model accepts, its outputs for them, and the milliseconds that took."""

    def attempt(zeros: bool) -> tuple[Arrays, Arrays, float]:
        feed = complete_inputs(session, sizes, given, zeros=zeros)
        start = time.perf_counter()
        return feed, session.run(feed), (time.perf_counter() - start) * 1e3

    try:
        return attempt(zeros=False)
    except InputError:
        return attempt(zeros=True)
