"""Random numbers as a hash of a seed and each element's position. A model draws the same ones in every run."""

import math
import zlib
from collections.abc import Sequence

from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import FLOAT32, UINT32
from gpuconv.ir.expr import index_value
from gpuconv.ir.index import Index
from gpuconv.ir.shape import flatten


def uniform(builder: Builder, shape: Sequence[Index], seed: str) -> Value:
    """float32 in (0, 1), with neither end."""
    key = zlib.crc32(seed.encode())
    counters = builder.map(shape, lambda *i: index_value(flatten(i, shape), UINT32))
    bits = scramble(scramble(counters ^ 0x9E3779B9) ^ key)
    return ((bits >> 9).cast(FLOAT32) + 0.5) * 2.0**-23


def normal(builder: Builder, shape: Sequence[Index], seed: str) -> Value:
    """Standard normal float32, by the Box–Muller transform."""
    radius = ops.sqrt(-2 * ops.log(uniform(builder, shape, f"{seed} radius")))
    return radius * ops.cos(math.tau * uniform(builder, shape, f"{seed} angle"))


def scramble(x: Value) -> Value:
    """MurmurHash3's finaliser: each bit of x flips about half the bits of the result."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)
