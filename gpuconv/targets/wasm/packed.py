"""Finds in a product's right operand how its weights are packed, so that no template depends on layout's spelling."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32, INT32, UINT32
from gpuconv.ir.expr import Const, Expr, IndexValue, Load, Op, const, walk
from gpuconv.ir.index import Index, Var
from gpuconv.ir.lanes import LANE
from gpuconv.ir.nodes import Operand
from gpuconv.targets.wasm.loops import Loops

_UNROLLS = 4, 8, 16, 32
_RUNS = 128, 64, 32, 16, 8, 4
_Bit = int | tuple[Expr, int]  # 0 or 1, or which bit of a word


@dataclass(frozen=True)
class Field:
    """An unsigned number in some bits of a word, which is loaded or put together from several."""

    word: Expr
    shift: int
    bits: int


@dataclass(frozen=True)
class Factored:
    """Some steps of K, whose weights are (code + offset) × scale. Sums of codes can be scaled afterwards."""

    codes: Sequence[Field]
    offset: Expr
    scale: Expr

    @property
    def words(self) -> list[Expr]:
        return list(dict.fromkeys(code.word for code in self.codes))


@dataclass(frozen=True)
class Packed:
    """K in runs that share an offset and a scale, and those in steps within which the codes' places are constants."""

    weights: Operand
    run: int
    unroll: int
    sample: Factored

    @staticmethod
    def find(weights: Operand) -> "Packed | None":
        count, depth, columns = weights.shape
        if isinstance(weights.body, Load) or not isinstance(depth, int):
            return None
        batch, column = Var("batch", count).index, Var("column", ix.ceil_div(columns, 4)).index * 4 + LANE
        for unroll in _UNROLLS:
            for run in (run for run in _RUNS if unroll <= run < max(2 * depth, unroll + 1)):
                step = Var("step", run // unroll)
                start = Var("run", -(-depth // run)).index * run + step.index * unroll
                values = [weights.at([batch, start + k, column]) for k in range(unroll)]
                # A last step that is not full reads on, which the words' padding must allow.
                fits = depth % unroll == 0 or all(
                    _stays_inside(weights.at([batch, depth // unroll * unroll + k, column])) for k in range(unroll)
                )
                found = _factored(values)
                if fits and found and step not in found.offset.variables | found.scale.variables:
                    return Packed(weights, run, unroll, found)
        return None

    @property
    def each(self) -> int:
        """The codes in a word, if they lie evenly from its low bits up. Otherwise 0."""
        each, bits = self.unroll // len(self.sample.words), self.sample.codes[0].bits
        even = [Field(word, 32 // each * k, bits) for word in self.sample.words for k in range(each)]
        return each if even == self.sample.codes else 0

    @property
    def has_one_offset(self) -> bool:
        """For all of K."""
        return not any(var.text == "run" for var in self.sample.offset.variables)

    @property
    def runs(self) -> int:
        return -(-ix.high(self.weights.shape[1]) // self.run)

    @contextmanager
    def steps(self, out: Loops, run: Index) -> Iterator[Index]:
        """Loops over a run, and gives the number of the step in all of K."""
        each = self.run // self.unroll
        with out.loop("step", ix.minimum(ix.ceil_div(self.weights.shape[1], self.unroll) - run * each, each)) as step:
            yield run * each + step

    def at(self, batch: Index, step: Index, column: Index) -> Factored:
        found = _factored([self.weights.at([batch, step * self.unroll + k, column]) for k in range(self.unroll)])
        assert found
        return found


def _factored(values: Sequence[Expr]) -> Factored | None:
    """Peel off what all the values share. What is left must be bits of words, at constant places."""
    dtype = values[0].dtype
    offset: Expr = const(0, dtype)
    scale: Expr = const(1, dtype)
    scalable = True
    while isinstance(first := values[0], Op) and all(isinstance(x, Op) and x.name == first.name for x in values):
        shared = all(x.args[-1] is first.args[-1] for x in values)
        if first.name == "mul" and shared and scalable and first.dtype == FLOAT32:
            scale = scale * first.args[1]
        elif first.name in ("add", "sub") and shared:
            offset, scalable = Expr.apply(first.name, offset, first.args[1].cast(dtype)), False
        elif first.name != "cast" or (first.args[0].dtype, first.dtype) != (INT32, FLOAT32):
            break
        values = [x.args[0] for x in values]
    found = [number for x in values if (number := _number(x))]
    if len(found) < len(values) or len({base for _, base in found}) > 1:
        return None
    return Factored([field for field, _ in found], offset + found[0][1], scale)


def _stays_inside(x: Expr) -> bool:
    return all(ix.at_most(i + 1, n) for load in x.loads for i, n in zip(load.indices, load.node.shape))


def _number(x: Expr) -> tuple[Field, int] | None:
    """x as a field of up to 8 bits, plus a constant."""
    bits, base = _bits(x), 0
    if x.dtype == FLOAT32:  # a code at the top of the fraction, under an exponent that makes its last bit a unit
        width = sum(bit << n for n, bit in enumerate(bits[23:]) if isinstance(bit, int)) - 127
        if not 0 < width <= 8 or any(bits[: 23 - width]) or not all(isinstance(bit, int) for bit in bits[23:]):
            return None
        bits, base = bits[23 - width : 23], 1 << width
    while bits and not bits[-1]:
        bits = bits[:-1]
    if not 0 < len(bits) <= 8 or isinstance(bits[0], int):
        return None
    word, shift = bits[0]
    moves = any(isinstance(part, IndexValue) for part in walk(word))
    if moves or word.dtype != UINT32 or bits != [(word, shift + n) for n in range(len(bits))]:
        return None
    return Field(word, shift, len(bits)), base


def _bits(x: Expr) -> list[_Bit]:
    """Where each bit of x comes from, lowest first."""
    if isinstance(x, Const) and x.dtype != FLOAT32:
        return [int(x.value) >> n & 1 for n in range(32)]
    if isinstance(x, Op) and x.name == "bitcast":
        return _bits(x.args[0])
    if isinstance(x, Op) and x.name in ("shl", "shr") and x.dtype == UINT32 and isinstance(by := x.args[1], Const):
        zeros: list[_Bit] = [0] * 32
        return [*zeros, *_bits(x.args[0]), *zeros][32 + int(by.value) % 32 * (1 if x.name == "shr" else -1) :][:32]
    if isinstance(x, Op) and x.name in ("and", "or") and isinstance(x.args[1], Const):
        return [a if b == (x.name == "and") else b for a, b in zip(*map(_bits, x.args))]
    return [(x, n) for n in range(32)]
