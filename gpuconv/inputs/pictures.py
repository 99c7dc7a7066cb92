"""Pictures as inputs. Their size, channels and axis order come from the model, so they are fitted to it late."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gpuconv.bundle.manifest import Entry, Manifest, Tensor
from gpuconv.errors import InputError, UsageError
from gpuconv.options import Interface
from gpuconv.runtime.feed import describe

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_MODES = {3: "RGB", 1: "L", 4: "RGBA"}
_LAYOUTS = ("nchw", "nhwc", "chw", "hwc", "nhw", "hw")
_IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class Picture(np.ndarray):
    """Rows of RGBA pixels, and the values that a float input wants for them."""

    pixels: str


def read_picture(path: Path, pixels: str) -> Picture:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise UsageError(f"reading {path} needs Pillow; run `pip install 'gpuconv[pictures]'`") from None
    try:
        with Image.open(path) as file:
            image: Any = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey rather than scale it
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            picture = np.asarray(image.convert("RGBA")).view(Picture)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or "it is not a whole picture of a usual size"
        raise InputError(f"cannot read {path}: {reason}; check the file") from None
    picture.pixels = pixels.strip().lower()
    _scaling(picture.pixels)
    return picture


def _scaling(pixels: str) -> tuple[Any, Any]:
    """What black becomes, and how far white is from it."""
    if pixels == "imagenet":
        return -_IMAGENET[0] / _IMAGENET[1], 1 / _IMAGENET[1]
    if not (match := re.fullmatch(r"(-?\d+(?:\.\d+)?) *\.\. *(-?\d+(?:\.\d+)?)", pixels)):
        raise UsageError(f"--pixels cannot be {pixels!r}; write it like 0..1, -1..1, 0..255 or imagenet")
    return float(match[1]), float(match[2]) - float(match[1])


def picture_files(folder: Path) -> list[Path]:
    """Also in its subfolders, but not the hidden files that macOS leaves."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file())
    shown = (path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))
    return sorted(shown, key=Path.as_posix)


def input_shapes(model: Any, interface: Interface, inputs: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    """The shapes that inputs give a model. A picture gives its own size only if the model leaves that free."""
    shapes = {name: array.shape for name, array in inputs.items() if not isinstance(array, Picture)}
    pictures = {name: array for name, array in inputs.items() if name not in shapes and name not in interface.shapes}
    if not pictures:
        return shapes
    from gpuconv.importers import import_model

    attempts = [shapes]
    for layout in _LAYOUTS:
        for channels in _MODES:
            sizes = {name: {"n": 1, "c": channels, "h": len(p), "w": p.shape[1]} for name, p in pictures.items()}
            attempts.append(shapes | {name: tuple(size[axis] for axis in layout) for name, size in sizes.items()})
    for attempt in attempts:
        with suppress(InputError, UsageError):
            import_model(model, dataclasses.replace(interface, samples=attempt))
            return attempt
    return shapes  # the conversion then says which sizes are missing


def fit_pictures(manifest: Manifest, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    tensors = {tensor.name: tensor for tensor in manifest.inputs}
    return {
        name: fit_picture(array, tensors[name], manifest) if isinstance(array, Picture) and name in tensors else array
        for name, array in inputs.items()
    }


def fit_picture(picture: Picture, tensor: Tensor, manifest: Manifest | Entry) -> np.ndarray:
    from PIL import Image

    if tensor.image:  # the bundle resizes and normalises it
        return np.asarray(picture)
    layout = _layout(tensor.shape)
    if not layout:
        raise InputError(f"input {tensor.name!r} has shape {describe(tensor)}, which no picture fits; give a .npy file")
    sizes = {"n": 1, "c": 1, "h": picture.shape[0], "w": picture.shape[1]}
    for axis, dim in zip(layout, tensor.shape):
        if isinstance(dim, int):
            sizes[axis] = dim
        else:
            symbol = next(symbol for symbol in manifest.symbols if symbol.name == dim)
            sizes[axis] = symbol.min + max(min(sizes[axis], symbol.max) - symbol.min, 0) // symbol.step * symbol.step
    image = Image.fromarray(np.asarray(picture)).convert(_MODES[sizes["c"]])
    data = np.atleast_3d(np.asarray(image.resize((sizes["w"], sizes["h"]), Image.Resampling.BILINEAR), np.float32))
    dtype = np.dtype(tensor.dtype)
    if dtype.kind == "f":
        if picture.pixels == "imagenet" and sizes["c"] != 3:
            raise InputError(f"--pixels imagenet is for three channels, and {tensor.name!r} has {sizes['c']}")
        black, span = _scaling(picture.pixels)
        data = data / 255 * span + black
    elif dtype == np.int8:
        data = data - 128
    order = [*layout, *(axis for axis in "nc" if axis not in layout)]
    batch = np.broadcast_to(data, (sizes["n"], *data.shape)).transpose(["nhwc".index(axis) for axis in order])
    return batch.reshape([sizes[axis] for axis in layout]).astype(dtype, order="C")


def _layout(shape: Sequence[Any]) -> str | None:
    """Three channels are the likeliest, so 1x4x5x3 is an RGB picture, and not an RGBA one three pixels wide."""
    layouts = [layout for layout in _LAYOUTS if len(layout) == len(shape)]
    coloured = (each for channels in _MODES for each in layouts if "c" in each and shape[each.index("c")] == channels)
    return next(coloured, next((layout for layout in layouts if "c" not in layout), None))
