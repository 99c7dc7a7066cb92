"""Finds or makes the operands of a new node."""

import numpy as np
from onnx import helper

from tests.differential.draft import Draft, Unfit

FLOATS = ["float32"] * 9 + ["float64"]
INTEGERS = ["int32", "int32", "int64", "int64", "uint8", "int8", "int16", "uint16", "uint32"]


def require(condition):
    if not condition:
        raise Unfit


class Grower(Draft):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.pool = []  # what later steps may read

    def data(self, shape, dtype, scale=1.0):
        kind = np.dtype(dtype).kind
        if kind != "f":
            return self.random.integers(-9 if kind == "i" else 0, 2 if kind == "b" else 10, shape).astype(dtype)
        values = self.random.standard_normal(shape)
        values = np.round(values * 2) / 2 if self.chance(0.15) else values  # with ties, zeros and halves
        return np.asarray(values * scale, np.float32).astype(dtype)

    def fresh(self, shape, dtype, scale=1.0, fixed=0.6):
        """A new constant or input."""
        return self.drawn(shape, lambda sizes: self.data(sizes, dtype, scale), fixed)

    def drawn(self, shape, draw, fixed=0.5):
        if all(isinstance(dim, int) for dim in shape) and self.chance(fixed):
            return self.constant(draw(shape))
        return self.input(shape, draw)

    def indices(self, shape, extent, dtype="int64"):
        """In range, from either end."""
        require(extent > 0)
        return self.drawn(shape, lambda sizes: self.random.integers(-extent, extent, sizes).astype(dtype))

    def any(self, kinds="fiub", ranks=range(7), empty=False):
        """Mostly a recent tensor, so that chains grow long. It is cast if it is not of one of the kinds."""
        found = [x for x in self.pool if x.rank in ranks and (empty or 0 not in x.least)]
        suited = [x for x in found if x.dtype.kind in kinds]
        found = suited if suited and self.chance(0.75) else found
        x = self.pick(*(found[-1:] if self.chance(0.6) else found))
        if x.dtype.kind in kinds:
            return x
        types = FLOATS if "f" in kinds else [*INTEGERS, "bool"]
        return self.cast(x, self.pick(*(name for name in types if np.dtype(name).kind in kinds)))

    def cast(self, x, dtype):
        dtype = np.dtype(dtype)
        if x.dtype.kind == "f" and dtype.kind in "iu":  # a float outside the integer's range is undefined
            bounds = np.array([0 if dtype.kind == "u" else -100, 100], x.dtype)
            x = self.node("Clip", x, *bounds, exact=True)
        if x.dtype.kind == "f" and dtype.kind == "b":  # errors make no float zero, but near zero they change its sign
            self.node("Sign", x, exact=True)
        return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype), exact=True)

    def partner(self, x, dtype=None, widen=True):
        """A tensor that broadcasts with x, and only with `widen` to a larger shape."""
        dtype = np.dtype(dtype or x.dtype)

        def fits(y):
            pairs = zip(x.shape[::-1], y.shape[::-1])
            return (widen or y.rank <= x.rank) and all(b in (a, 1) or (widen and a == 1) for a, b in pairs)

        if self.chance(0.55) and (found := list(filter(fits, self.pool))):
            y = self.pick(*found)
            return y if y.dtype == dtype else self.cast(y, dtype)
        shape = [dim if self.nameable(dim) and self.chance(0.6) else 1 for dim in x.shape[self.between(0, x.rank) :]]
        if widen and self.chance(0.2):
            shape = [self.between(2, 5) if dim == 1 else 1 for dim in [1, *x.shape]]
        return self.fresh(shape, dtype)

    def nameable(self, dim):
        return isinstance(dim, int) or dim in self.symbols

    def axis(self, x):
        return self.between(-x.rank, x.rank - 1)

    def axes(self, x):
        """At least one, in any order, and counted from either end."""
        chosen = self.random.permutation(x.rank)[: self.between(1, x.rank)]
        return [int(axis) - x.rank * self.chance(0.3) for axis in chosen]

    def size(self):
        """Mostly small, and often a multiple of the four lanes."""
        return self.pick(1, 1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, 32, 33)

    def fixed(self, *dims):
        require(all(isinstance(dim, int) for dim in dims))
        return dims[0] if len(dims) == 1 else list(dims)
