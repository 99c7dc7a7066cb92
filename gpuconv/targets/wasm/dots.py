"""Products by integer dot instructions: exactly for small integers, and for floats where they may be rounded.

A mask leaves every other code of a word in a lane of 8 or 16 bits. The rows are stored in that order beforehand.
Relaxed SIMD's dot takes bytes of which one has 7 bits, so it serves codes of 4 bits. All else takes the 16-bit dot.
"""

import dataclasses
from collections.abc import Sequence

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32, INT32, UINT32
from gpuconv.ir.expr import Expr, const
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import Local
from gpuconv.ir.nodes import MatMul
from gpuconv.targets.wasm.blocks import Blocks
from gpuconv.targets.wasm.loops import Loops
from gpuconv.targets.wasm.packed import Packed

_ROWS = 4
_BLOCK_BYTES = 96 << 10
_STRIPS = 32
_BYTE_RUN = 32  # steps of K that share a scale when rounded to bytes; their products then sum within 16 bits
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in a float's low bits
_LEAST_PEAK = 2.0**-110  # whose reciprocal is finite in any number of steps


class _Dots(Blocks):
    """A word of weights holds `each` steps of K, and becomes `parts` words with lanes of `lane` bits."""

    def __init__(self, out: Loops, node: MatMul, lane: int, packed: Packed | None) -> None:
        self.lane, self.packed, self.each = lane, packed, packed.each if packed else 4
        self.parts, self.bits = self.each * lane // 32, packed.sample.codes[0].bits if packed else lane
        self.unroll = packed.unroll if packed else 4
        self.steps = -(-ix.high(node.depth) // self.unroll)
        length, tall = self.steps * self.unroll * lane // 32, min(ix.high(node.shape[1]), _ROWS)
        super().__init__(out, node, tall, min(_BLOCK_BYTES // (4 * length * tall), _STRIPS))
        self.left = out.scratch("left", (self.height, length + 2), INT32)  # the last store may run over
        mask = sum((1 << self.bits) - 1 << start for start in range(0, 32, lane if packed else 32))
        self.mask = out.snapshot(out.vector(const(mask, UINT32)), UINT32, True)

    def put_step(self, line: Index, step: Index, vectors: Sequence[Expr]) -> None:
        """Keep the low bits of each lane, in the order in which the weights come."""
        out, fours = self.out, self.each // 4
        order = sorted(range(self.each), key=lambda k: k % self.parts if self.packed else k)
        picks = " ".join(map(str, ([4 * k + byte for k in order for byte in range(self.lane // 8)] * 2)[:16]))
        for word, (first, last) in enumerate(zip(vectors[::fours], vectors[fours - 1 :: fours])):
            packed = out.snapshot(f"(i8x16.shuffle {picks} {out.value(first)} {out.value(last)})", INT32, True)
            out.put(self.left, [line, self._start(step) + word * self.parts], packed)

    def _start(self, step: Index) -> Index:
        return step * (self.unroll * self.lane // 32)

    def _weights(self, step: Index, column: Index) -> list[Expr]:
        """The parts of a step's words. Weights that are not packed are paired here."""
        if not self.packed:
            steps = (ix.minimum(step * 4 + k, self.node.depth - 1) for k in range(4))
            values = [self.node.operands[1].at([self.batch, k, column]).bitcast(UINT32) for k in steps]
            return [(low & self.mask) | (high << 16) for low, high in (values[:2], values[2:])]
        words = self.packed.at(self.batch, step, column).words
        return [self._part(word, 32 // self.each * part) for word in words for part in range(self.parts)]

    def _part(self, word: Expr, shift: int) -> Expr:
        if shift == self.bits == 8:
            return self.out.snapshot(f"(i16x8.shr_u {self.out.value(word)} (i32.const 8))", UINT32, True)
        return (word >> shift if shift else word) & self.mask

    def multiply(self, lines: Sequence[Index], step: Index, totals: Sequence[Sequence[Local]]) -> None:
        """With lanes of bytes, each half of a total is a sum of its own."""
        out = self.out
        for part, weights in enumerate(zip(*(self._weights(step, column) for column in self.columns))):
            names = list(map(out.vector, weights))
            for line, sums in zip(lines, totals):
                left = out.vector(self.left.at([line, self._start(step) + part]))
                for total, right in zip(sums, names):
                    if self.lane == 8:
                        out.assign(total.name, f"(i16x8.add {total.name} (dot {left} | {right} |))")
                    else:
                        out.assign(total.name, f"(i32x4.add {total.name} (i32x4.dot_i16x8_s {left} {right}))")


def write_rounded_dots(out: Loops, node: MatMul, packed: Packed) -> None:
    """Each run of a row is scaled by its own peak. Beside codes in bytes it keeps 16 bits, which cost no more."""
    lane = 64 // packed.each
    packed = dataclasses.replace(packed, run=min(packed.run, _BYTE_RUN)) if lane == 8 else packed
    dots, most = _Dots(out, node, lane, packed), 2 ** (lane - 1) - 1
    units, run_sums = (out.scratch(name, (dots.height, packed.runs), FLOAT32) for name in ("units", "sums"))
    fours = range(0, packed.unroll, 4)

    def prepare(line: Index, row: Index) -> None:
        four = dots.padded(row)
        with out.loop("run", packed.runs) as run:
            peaks = out.accumulator(const(_LEAST_PEAK, FLOAT32).bitcast(INT32), True)
            with packed.steps(out, run) as step:  # as integers, NaN is the largest of all, and so reaches the result
                out.update(peaks, "max", [four(step * packed.unroll + k).bitcast(INT32) & 0x7FFFFFFF for k in fours])
            peak = out.across("max", peaks).bitcast(FLOAT32)
            factor = out.snapshot(out.vector(const(most, FLOAT32) / peak), FLOAT32, True)
            total = out.accumulator(const(0, INT32), True)
            with packed.steps(out, run) as step:
                shifted = [(four(step * packed.unroll + k) * factor + _ROUNDER).bitcast(INT32) for k in fours]
                dots.put_step(line, step, shifted)
                out.update(total, "add", [x - const(_ROUNDER, FLOAT32).bitcast(INT32) for x in shifted])
            out.put(units, [line, run], peak * (1 / most))
            out.put(run_sums, [line, run], out.across("add", total).cast(FLOAT32))

    with dots.items(prepare), dots.strips() as lines:
        totals = dots.zeros(FLOAT32)
        with out.loop("run", packed.runs) as run:
            sums = dots.zeros(INT32)
            with packed.steps(out, run) as step:
                parts = [packed.at(dots.batch, step, column) for column in dots.columns]
                dots.multiply(lines, step, sums)
            for line, own, results in zip(lines, sums, totals):
                for each, total, x in zip(own, results, parts):
                    text = f"(i32x4.extadd_pairwise_i16x8_s {each.name})" if lane == 8 else each.name
                    whole = out.snapshot(text, INT32, True).cast(FLOAT32) + x.offset * run_sums.at([line, run])
                    out.update(total, "add", [whole * (x.scale * units.at([line, run]))])
        dots.store(lines, totals)


def write_exact_dots(out: Loops, node: MatMul, packed: Packed | None) -> None:
    """Packed codes are multiplied as they lie: Σ a × (c + o) = Σ a × c + o × Σ a. Other weights are paired first."""
    if packed and not (packed.each in (4, 8) and packed.has_one_offset):
        packed = None
    dots = _Dots(out, node, 16, packed)
    row_sums = out.scratch("sums", (dots.height,), INT32)

    def prepare(line: Index, row: Index) -> None:
        four, total = dots.padded(row), out.accumulator(const(0, INT32), True)
        with out.loop("step", dots.steps) as step:
            dots.put_step(line, step, vectors := [four(step * dots.unroll + k) for k in range(0, dots.unroll, 4)])
            out.update(total, "add", vectors)
        out.put(row_sums, [line], out.across("add", total))

    with dots.items(prepare), dots.strips() as lines:
        totals = dots.zeros(INT32)
        with out.loop("step", dots.steps) as step:
            dots.multiply(lines, step, totals)
        offsets = [packed.at(dots.batch, 0, column).offset for column in dots.columns] if packed else []
        for line, sums in zip(lines, totals):
            for total, offset in zip(sums, offsets):
                out.update(total, "add", [offset * row_sums.at([line])])
        dots.store(lines, totals)
