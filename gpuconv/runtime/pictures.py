"""Pictures as a bundle takes them, and the way back from the model's coordinates. js/gpuconv-image.js does the same."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuconv.bundle.manifest import Entry, Manifest, Tensor, derived_sizes, evaluate
from gpuconv.errors import InputError, UsageError, choices


@dataclass(frozen=True)
class Region:
    """The rectangle of a picture, in its pixels, that the model sees. A letterbox's reaches beyond the picture."""

    x: float
    y: float
    width: float
    height: float
    input_width: int
    input_height: int

    def to_picture(self, points: ArrayLike, *, normalized: bool = False) -> np.ndarray:
        """The last axis holds x, y pairs, as a box's corners do: in the input's pixels, or `normalized` to 0..1."""
        array = np.asarray(points, np.float64)
        if not array.ndim or array.shape[-1] % 2:
            raise InputError(f"points need x, y pairs along their last axis, and these have shape {list(array.shape)}")
        span = [1, 1] if normalized else [self.input_width, self.input_height]
        return (array.reshape(-1, 2) / span * [self.width, self.height] + [self.x, self.y]).reshape(array.shape)


def find_region(entry: Entry, picture: Any, name: str | None) -> Region:
    tensors = {tensor.name: tensor for tensor in entry.inputs if tensor.image}
    if not tensors:
        raise UsageError("the bundle takes no picture; convert the model with --image-input")
    if not (tensor := tensors.get(next(iter(tensors)) if name is None else name)):
        raise UsageError(f"{name!r} is no input that takes a picture; {choices(str(name), tensors)}")
    if not tensor.placement:
        raise UsageError("the bundle does not say where its pictures go; convert the model again")
    shape = np.shape(picture)
    if len(shape) not in (2, 3) or 0 in shape:
        raise InputError(f"a picture has shape [height, width, channels], not {list(shape)}")
    sizes = picture_sizes(entry, tensor, shape)
    left, top, width, height, *sides = (evaluate(size, sizes) for size in tensor.placement)
    across, down = shape[1] / width, shape[0] / height
    return Region(-left * across, -top * down, sides[0] * across, sides[1] * down, *sides)


def picture_sizes(entry: Manifest | Entry, tensor: Tensor, shape: tuple[int, ...]) -> dict[str, int]:
    """The value of each symbol, as a picture of this shape would have it."""
    factor = _shrinking(entry, tensor, shape)
    sizes = {symbol.name: symbol.min for symbol in entry.symbols}
    sizes.update((dim, -(-side // factor)) for dim, side in zip(tensor.shape, shape))
    return sizes | derived_sizes(entry.symbols, sizes)


def packed(entry: Manifest | Entry, tensor: Tensor, picture: np.ndarray) -> np.ndarray:
    """As RGBA words. One that is too large is first averaged over squares of pixels."""
    if picture.dtype != np.uint8 or picture.shape[2:] not in ((), (1,), (3,), (4,)) or picture.ndim < 2:
        raise InputError(
            f"input {tensor.name!r} takes a picture, as uint8 [height, width, 3 or 4], "
            f"not {picture.dtype} {list(picture.shape)}"
        )
    colours = np.atleast_3d(picture)[..., :3]
    if picture.size and (factor := _shrinking(entry, tensor, picture.shape)) > 1:
        colours = np.pad(colours, [*((0, -side % factor) for side in picture.shape[:2]), (0, 0)], "edge")
        squares = colours.reshape(len(colours) // factor, factor, -1, factor, colours.shape[2])
        colours = (squares.sum(1, np.uint32).sum(2, np.uint32) + factor**2 // 2) // factor**2
    pixels = np.zeros((*colours.shape[:2], 4), np.uint8)
    pixels[..., :3] = colours
    return pixels.view("<u4")[..., 0]


def _shrinking(entry: Manifest | Entry, tensor: Tensor, shape: tuple[int, ...]) -> int:
    """The least whole factor that brings both sides within the bundle's range."""
    most = {symbol.name: max(symbol.max, 1) for symbol in entry.symbols}
    return max([1, *(-(-side // most[dim]) for dim, side in zip(tensor.shape, shape) if isinstance(dim, str))])
