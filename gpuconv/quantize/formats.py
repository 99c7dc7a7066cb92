"""The ways in which a tensor's weights can be stored, and what each takes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuconv.quantize.tensors import Tensor

WIDTHS = (3, 4, 5, 6, 8)
LEAST_HALF = 2.0**-14  # GPUs may flush smaller values of float16 to zero
_BLOCKS = (32, 64, 128)


@dataclass(frozen=True)
class Format:
    """Codes of `bits` bits, with a scale and an offset for each `block` of them. With no block, plain floats."""

    bits: int
    block: int = 0
    half: bool = True  # whether float16 can hold the scales

    def bytes(self, shape: Sequence[int]) -> int:
        rows, length = math.prod(shape[:-1]), shape[-1]
        if not self.block:
            return rows * length * self.bits // 8
        run = 32 if 32 % self.bits else 32 // self.bits  # the codes that fill whole words
        return rows * ((length + -length % run) * self.bits // 8 + -(-length // self.block) * (2 if self.half else 4))


Offer = Callable[[Sequence[Tensor]], list[Format]]  # what tensors that share a format may take, the smallest first


def format_for(family: Sequence[Tensor], bits: int, block: int) -> Format:
    """Rows of very small or very large weights need scales in float32."""

    def suits_halves(tensor: Tensor) -> bool:
        steps = np.sqrt(tensor.powers[tensor.powers > 0]) * 4 / 2**bits
        return np.sum(steps < LEAST_HALF) <= 0.02 * len(steps) and tensor.peak < 2.0 ** (13 + bits)

    return Format(bits, block, all(map(suits_halves, family)))


def uniform(bits: int) -> Offer:
    """That of `--weights`."""
    return lambda family: [format_for(family, bits, _BLOCKS[0] if bits < 8 else family[0].shape[-1])]


def formats_for(family: Sequence[Tensor], widths: Sequence[int] = WIDTHS) -> list[Format]:
    """All that a budget may choose among."""
    length = family[0].shape[-1]
    blocks = dict.fromkeys([_BLOCKS[0], *(block for block in _BLOCKS if length % block == 0), length])
    formats = [format_for(family, bits, block) for bits in widths for block in blocks]
    floats = Format(16 if all(1e-3 < tensor.peak < 1e4 for tensor in family) else 32)  # as layout will store them
    return sorted([*formats, floats], key=lambda each: each.bytes(family[0].shape))
