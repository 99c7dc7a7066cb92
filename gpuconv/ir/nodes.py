"""The nodes of a graph. Each is one tensor, computed from operands that are index functions of earlier ones.

`Map` and `Reduce` are all that a target must have. The heavy nodes exist so that a target can do better,
and each has an `expand()` into simpler nodes, which is its definition.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import Any, cast

import numpy as np

from gpuconv.errors import UnsupportedError
from gpuconv.ir import ops
from gpuconv.ir.dtypes import FLOAT32, INT32, DType, Encoding, extremes
from gpuconv.ir.expr import Const, Expr, Load, Param, const, replace, transform
from gpuconv.ir.index import Index, Symbol, high, product, symbols
from gpuconv.ir.shape import Shape, axes, axis_vars, flatten, unflatten

_serials = itertools.count()


@dataclass(frozen=True)
class Operand:
    """A tensor that is not stored: an expression in the axis variables of its shape."""

    shape: Shape
    body: Expr

    @staticmethod
    def trace(shape: Sequence[Index], element: Callable[..., Expr]) -> Operand:
        return Operand(tuple(shape), element(*axes(shape)))

    def at(self, position: Sequence[Index]) -> Expr:
        pairs = zip(axis_vars(self.shape), position, strict=True)
        return transform(self.body, {var: index for var, index in pairs if var.index != index})

    def reshape(self, shape: Sequence[Index]) -> Operand:
        return Operand.trace(shape, lambda *i: self.at(unflatten(flatten(i, shape), self.shape)))

    def transpose(self, order: Sequence[int]) -> Operand:
        order = list(order)
        return Operand.trace(
            [self.shape[axis] for axis in order], lambda *i: self.at([i[order.index(a)] for a in range(len(i))])
        )

    @property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(load.node for load in self.body.loads))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Node:
    operands: tuple[Operand, ...] = ()
    sources: tuple[str, ...] = ()  # the model's own nodes that this one computes
    encoding: Encoding = Encoding.WORD  # if it is stored; only layout/encodings.py chooses another
    serial: int = field(default_factory=lambda: next(_serials), init=False)

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        return self.operands[-1].body.dtype

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @property
    def max_bytes(self) -> int:
        return high(product(self.shape)) * self.encoding.bits // 8

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(node for operand in self.operands for node in operand.inputs))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """Those that its own shape and operands use."""
        dims = [*self.shape, *(dim for operand in self.operands for dim in operand.shape)]
        return frozenset().union(*map(symbols, dims), *(operand.body.symbols for operand in self.operands))

    @property
    def structure(self) -> tuple[Any, ...]:
        """Equal for two nodes with operands that compute and store the same."""
        return (type(self), *[getattr(self, name) for name in _defining_fields(cast(type, type(self)))])

    def at(self, position: Sequence[Index]) -> Expr:
        return Load(self, tuple(0 if extent == 1 else i for i, extent in zip(position, self.shape, strict=True)))

    def read(self) -> Operand:
        """The whole tensor as an operand."""
        return Operand(self.shape, self.at(axes(self.shape)))

    def expand(self) -> Node:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self.kind} {self.dtype}{list(self.shape)} {', '.join(self.sources[-2:])}>"


@cache
def _defining_fields(kind: type) -> list[str]:
    return [field.name for field in fields(kind) if field.name not in ("sources", "serial")]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Input(Node):
    name: str
    dims: Shape
    element: DType
    declared: DType | None = None  # the model's own type, if devices compute in another

    @property
    def shape(self) -> Shape:
        return self.dims

    @property
    def dtype(self) -> DType:
        return self.element


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Variable(Input):
    """Memory that statements write: what a branch gives, what a loop carries, or the state between runs.

    Its shape is fixed at the largest that it may hold, so that rows can be added without moving the others.
    """

    shared: bool = False  # other entries read or write it too


class Weights(Node):
    """A tensor that is known at conversion."""

    def values(self) -> np.ndarray:
        """Its elements, perhaps in a narrower type than `dtype` that holds them exactly."""
        raise NotImplementedError

    @property
    def held_bytes(self) -> int:
        """What the model spends on it."""
        return self.max_bytes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Constant(Weights):
    data: np.ndarray

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    def values(self) -> np.ndarray:
        return self.data

    @property
    def held_bytes(self) -> int:
        return self.data.nbytes

    def at(self, position: Sequence[Index]) -> Expr:
        load = super().at(position)
        known = tuple(i for i, n in zip(load.indices, self.data.shape) if isinstance(i, int) and 0 <= i < n)
        return const(self.data[known], self.dtype) if len(known) == self.data.ndim else load


class Codes(Constant):
    """Small integers. They read as int32, but are held in bytes, and no pass may widen them."""

    @property
    def dtype(self) -> DType:
        return INT32


class Halves(Constant):
    """Weights that read as float32, but are held in float16."""

    @property
    def dtype(self) -> DType:
        return FLOAT32


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Quantized(Weights):
    """Floats held as unsigned codes: (code − zero) × scale, with a scale and a zero for each block.

    `packed` has the codes in bytes, as `pack_bytes` leaves them.
    """

    dims: tuple[int, ...]
    packed: np.ndarray
    bits: int
    block: tuple[int, ...]  # its extent along each axis
    scales: np.ndarray
    zeros: np.ndarray  # as many as the scales, or one for all
    zeros_in_scales: bool = False  # they are `zeros_in(scales, bits)`, and so need not be stored
    element: DType = FLOAT32

    @property
    def shape(self) -> Shape:
        return self.dims

    @property
    def dtype(self) -> DType:
        return self.element

    @property
    def held_bytes(self) -> int:
        return self.packed.nbytes + self.scales.nbytes

    def codes(self) -> np.ndarray:
        """A byte for each."""
        each = 8 // self.bits
        if each == 1 or 8 % self.bits:
            return self.packed[..., : self.dims[-1]]
        codes = np.empty((*self.packed.shape[:-1], self.packed.shape[-1] * each), np.uint8)
        for n in range(each):
            np.bitwise_and(self.packed >> n * self.bits, (1 << self.bits) - 1, out=codes[..., n::each])
        return codes[..., : self.dims[-1]]

    def values(self) -> np.ndarray:
        def spread(table: np.ndarray) -> np.ndarray:
            for axis, (size, block) in enumerate(zip(self.dims, self.block) if table.ndim else ()):
                table = table.take(np.arange(size) // block, axis) if 1 < block < size else table
            return table.astype(FLOAT32)

        return (self.codes() - spread(self.zeros)) * spread(self.scales)


def zeros_in(scales: np.ndarray, bits: int) -> np.ndarray:
    """Zero points that cost no bytes: the last four of the ten bits that float16 has for a scale's fraction.

    They reach from the middle code to three quarters of the way up. A negative scale mirrors that.
    """
    offsets = (scales.astype(FLOAT32, copy=False).view(np.uint32) >> 13 & 15).astype(FLOAT32)
    return (offsets / 32 + 1) * 2 ** (bits - 1) - zero_shift(bits)


def zero_shift(bits: int) -> float:
    """Few codes must lie evenly about zero. More would lose, by that half step, the code for zero itself."""
    return 0.5 if bits <= 4 else 0


def pack_bytes(codes: np.ndarray, bits: int) -> np.ndarray:
    """From a byte for each code, to as many as fill one exactly, along the last axis and with low bits first."""
    if 8 % bits:
        return codes
    if spare := -codes.shape[-1] % (8 // bits):
        codes = np.pad(codes, [*[(0, 0)] * (codes.ndim - 1), (0, spare)])
    while bits < 8:
        pairs = np.ascontiguousarray(codes).view("<u2")
        codes, bits = (pairs | pairs >> 8 - bits).astype(np.uint8), 2 * bits
    return codes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Deferred(Weights):
    """Weights as layout arranged them. They are computed as the bundle is written, so that no copy waits in memory."""

    dims: tuple[int, ...]
    element: DType
    compute: Callable[[], np.ndarray]

    @property
    def shape(self) -> Shape:
        return self.dims

    @property
    def dtype(self) -> DType:
        return self.element

    @property
    def kind(self) -> str:
        return "constant"

    def values(self) -> np.ndarray:
        return self.compute()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Map(Node):
    """Its one operand, stored."""

    @classmethod
    def of(cls, operand: Operand, sources: tuple[str, ...] = ()) -> Map:
        return cls(operands=(operand,), sources=sources)

    @property
    def shape(self) -> Shape:
        return self.operands[0].shape

    @property
    def body(self) -> Expr:
        return self.operands[0].body


class Stored(Map):
    """A Map that exists for the sake of its layout, so that no reader may absorb it as a view."""

    @property
    def kind(self) -> str:
        return "map"


def neutral(op: str, dtype: DType) -> Const:
    """The result of reducing no elements."""
    least, most = extremes(dtype)
    return const({"add": 0, "mul": 1, "min": most, "max": least}[op], dtype)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reduce(Node):
    """Combines the last `count` axes of its operand with add, mul, min or max."""

    op: str
    count: int

    @property
    def shape(self) -> Shape:
        return self.operands[0].shape[: -self.count]

    @property
    def extents(self) -> Shape:
        return self.operands[0].shape[-self.count :]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rows(Node):
    """Several reductions over the last axis, then a result for each element: softmax, layer norm and their kin.

    All operands have one shape. Operand n is reduced with `ops[n]`, and later operands see that as `Param(n)`.
    The last operand is the result.
    """

    ops: tuple[str, ...]

    @staticmethod
    def softmax(x: Operand, sources: tuple[str, ...] = ()) -> Rows:
        weight = ops.exp(x.body - Param(0, x.body.dtype))
        bodies = x.body, weight, weight / Param(1, x.body.dtype)
        return Rows(operands=tuple(Operand(x.shape, body) for body in bodies), ops=("max", "add"), sources=sources)

    @property
    def shape(self) -> Shape:
        return self.operands[0].shape

    @property
    def is_softmax(self) -> bool:
        return self.ops == ("max", "add") and self.operands == Rows.softmax(self.operands[0]).operands

    @property
    def kind(self) -> str:
        return "softmax" if self.is_softmax else "layer_norm" if self.ops == ("add", "add") else "rows"

    def expand(self) -> Node:
        known: dict[Expr, Expr] = {}
        for number, (op, operand) in enumerate(zip(self.ops, self.operands)):
            summand = Operand(self.shape, replace(operand.body, known))
            total = Reduce(operands=(summand,), op=op, count=1, sources=self.sources)
            known[Param(number, total.dtype)] = total.at(axes(self.shape)[:-1])
        return Map.of(Operand(self.shape, replace(self.operands[-1].body, known)), self.sources)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MatMul(Node):
    """[*batch, M, K] times [*batch, K, N]. Transposing and broadcasting are part of the operands."""

    rounds_to_int8: bool = False  # the model or the user allows that for the left operand, in blocks

    @property
    def shape(self) -> Shape:
        a, b = self.operands
        return (*a.shape[:-1], b.shape[-1])

    @property
    def depth(self) -> Index:
        return self.operands[0].shape[-1]

    def expand(self) -> Node:
        a, b = self.operands
        *batch, m, n, k = axes((*self.shape, self.depth))
        products = Operand((*self.shape, self.depth), a.at([*batch, m, k]) * b.at([*batch, k, n]))
        return Reduce(operands=(products,), op="add", count=1, sources=self.sources)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Conv(Node):
    """An image [N, *space, C], already padded, under filters [*window, C / groups, F], giving [N, *space, F]."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int

    @property
    def shape(self) -> Shape:
        image, filters = self.operands
        sizes = zip(image.shape[1:-1], filters.shape, self.strides, self.dilations)
        space = ((size - (window - 1) * dilation - 1) // stride + 1 for size, window, stride, dilation in sizes)
        return (image.shape[0], *space, filters.shape[-1])

    @property
    def is_narrow(self) -> bool:
        """Whether its groups have too few filters to fill a product's tile."""
        return self.groups > 1 and high(self.operands[1].shape[-1] // self.groups) <= 8

    def pixel(self, place: Sequence[Index], tap: Sequence[Index], group: Index) -> Expr:
        """What the output at `place` (N, *space) reads for `tap` (*window, channel within the group)."""
        image, filters = self.operands
        space = (o * s + t * d for o, t, s, d in zip(place[1:], tap, self.strides, self.dilations))
        return image.at([place[0], *space, group * filters.shape[-2] + tap[-1]])

    def expand(self) -> Node:
        """One matrix product for each group, whose left operand reads the windows in place."""
        filters = self.operands[1]
        places, taps, width = self.shape[:-1], filters.shape[:-1], filters.shape[-1] // self.groups
        a = Operand.trace(
            (self.groups, product(places), product(taps)),
            lambda g, m, k: self.pixel(unflatten(m, places), unflatten(k, taps), g),
        )
        b = Operand.trace(
            (self.groups, product(taps), width), lambda g, k, n: filters.at([*unflatten(k, taps), g * width + n])
        )
        result = MatMul(operands=(a, b), sources=self.sources)
        return Map.of(result.read().transpose([1, 0, 2]).reshape(self.shape))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Attention(Node):
    """softmax(score(Q Kᵀ)) V, without storing the scores.

    The operands are Q [*batch, M, D], K [*batch, N, D], the score [*batch, M, N], in which `Param(0)` is the
    plain product (so it holds any scale and mask), and V [*batch, N, E].
    """

    @property
    def shape(self) -> Shape:
        return (*self.operands[0].shape[:-1], self.operands[3].shape[-1])

    def expand(self) -> Node:
        q, k, score, v = self.operands
        rank = len(k.shape)
        products = MatMul(operands=(q, k.transpose([*range(rank - 2), rank - 1, rank - 2])), sources=self.sources)
        scores = Operand(score.shape, replace(score.body, {Param(0, self.dtype): products.read().body}))
        return MatMul(operands=(Rows.softmax(scores, self.sources).read(), v), sources=self.sources)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Foreign(Node):
    """A plugin's WGSL. It binds its operands in order, each stored row-major, and then its result."""

    code: str
    dims: Shape
    element: DType
    grid: Shape
    invocations: int  # of a workgroup

    @property
    def shape(self) -> Shape:
        return self.dims

    @property
    def dtype(self) -> DType:
        return self.element

    def expand(self) -> Node:
        raise UnsupportedError(
            f"{', '.join(self.sources)} is written in WGSL, which runs only on webgpu; "
            "for other targets, register it as a Python function"
        )
