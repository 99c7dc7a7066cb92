"""A few rows of floats through packed weights: Σ a × (c + o) × s = (Σ a × c + o × Σ a) × s, for each run of codes.

A code is masked where it lies in its word, and converted. The row is divided beforehand by the powers of two that
this leaves, which is exact. So four weights take three instructions, where unpacking them would take seven.
"""

from functools import reduce

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32, INT32, UINT32
from gpuconv.ir.expr import Expr, const
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import MatMul
from gpuconv.targets.wasm.blocks import Blocks
from gpuconv.targets.wasm.loops import Loops
from gpuconv.targets.wasm.packed import Field, Packed

MOST_ROWS = 4


def write_matvec(out: Loops, node: MatMul, packed: Packed) -> None:
    blocks, unroll = Blocks(out, node, ix.high(node.shape[1]), 1), packed.unroll
    scaled = out.scratch("scaled", (blocks.height, packed.runs * packed.run), FLOAT32)
    run_sums = out.scratch("sums", (blocks.height, packed.runs), FLOAT32)
    masked = [_mask(code) for code in packed.sample.codes]
    masks = {mask: out.snapshot(out.vector(const(mask, UINT32)), UINT32, True) for mask in masked if mask}
    factors = [const(1 / (mask & -mask) if mask else 1, FLOAT32) for mask in masked]

    def prepare(line: Index, row: Index) -> None:
        four = blocks.padded(row)
        texts = (out.pack([out.value(x) for x in factors[k : k + 4]], FLOAT32) for k in range(0, unroll, 4))
        vectors = [out.snapshot(text, FLOAT32, True) for text in texts]
        with out.loop("run", packed.runs) as run:
            total = out.accumulator(const(0, FLOAT32), True)
            with packed.steps(out, run) as step:
                for k, factor in zip(range(0, unroll, 4), vectors):
                    out.put(scaled, [line, step * unroll + k], (values := four(step * unroll + k)) * factor)
                    out.update(total, "add", [values])
            out.put(run_sums, [line, run], out.across("add", total))

    def number(code: Field) -> Expr:
        bits = code.word & masks[mask] if (mask := _mask(code)) else code.word >> code.shift
        return bits.bitcast(INT32).cast(FLOAT32)

    with blocks.items(prepare):
        lines, totals = range(blocks.height), blocks.zeros(FLOAT32)
        with out.loop("run", packed.runs) as run:
            # Each addition waits for the one before it, so one row alone needs two sums to keep the processor busy.
            chains = [blocks.zeros(FLOAT32) for _ in range(2 if blocks.height == 1 else 1)]
            with packed.steps(out, run) as step:
                parts = [packed.at(blocks.batch, step, column) for column in blocks.columns]
                for k in range(unroll):
                    for line, sums in zip(lines, chains[k % len(chains)]):
                        for total, part in zip(sums, parts):
                            out.update(total, "add", [number(part.codes[k]) * scaled.at([line, step * unroll + k])])
                    if k % 4 == 3 and k + 1 < unroll:
                        out.pin([total for chain in chains for sums in chain for total in sums])
            for line in lines:
                for vector, part in enumerate(parts):
                    codes = reduce(Expr.__add__, (out.settled(chain[line][vector]) for chain in chains))
                    whole = codes + part.offset * run_sums.at([line, run])
                    out.update(totals[line][vector], "add", [whole * part.scale])
        blocks.store(lines, totals)


def _mask(code: Field) -> int:
    """0 for a word's top field, which is shifted down: in place, it would convert as negative."""
    return (1 << code.bits) - 1 << code.shift if code.shift + code.bits < 32 else 0
