"""The general product: a tile of results in registers, and a multiplication for each step of K."""

from collections.abc import Callable

from gpuconv.codegen.sums import window_period
from gpuconv.ir import index as ix
from gpuconv.ir.expr import Expr, Load
from gpuconv.ir.index import Index
from gpuconv.ir.lanes import LANE
from gpuconv.ir.nodes import MatMul
from gpuconv.layout.matrices import PANEL
from gpuconv.targets.wasm.blocks import Blocks, has_plain_rows
from gpuconv.targets.wasm.loops import Loops

_ROWS = 5  # with two vectors a row, that is ten of x86's sixteen registers
_UNROLL = 2  # Cranelift loads all of a loop's operands first, so more would spill
_BLOCK_BYTES = 96 << 10  # of the left operand, which should stay in the second-level cache
_STRIPS = 16
_UNPACKED_STRIPS = 32  # which share the work of unpacking a panel
_UNPACKED_BYTES = 1 << 20


def write_gemm(out: Loops, node: MatMul) -> None:
    (a, b), m, depth = node.operands, node.shape[1], node.depth
    tall = min(ix.high(m), _ROWS)
    tall = next((rows for rows in (tall, 4) if isinstance(m, int) and m % rows == 0), tall)
    unpacks = not isinstance(b.body, Load) and ix.high(m) > tall
    room, strips = (_UNPACKED_BYTES, _UNPACKED_STRIPS) if unpacks else (_BLOCK_BYTES, _STRIPS)
    blocks = Blocks(out, node, tall, min(room // (4 * ix.high(depth) * tall), strips))
    block = None if has_plain_rows(a) else out.scratch("block", (blocks.height, depth), node.dtype)
    word = window_period(b.transpose([0, 2, 1])) or 1  # the steps of K in a word of codes
    unroll = _dividing(depth, word if 4 < word <= 32 else 4)

    with blocks.items((lambda line, row: blocks.gather(row, block, line)) if block else None):

        def weights(k: Index) -> list[Expr]:
            return [b.at([blocks.batch, k, column]) for column in blocks.columns]

        right = _unpacked(out, node, weights, unroll) if unpacks else weights
        unroll = _dividing(depth, _UNROLL) if unpacks or isinstance(b.body, Load) else unroll
        with blocks.strips() as lines:
            rows = lines if block else [out.bounded("row", blocks.top + line, m) for line in lines]
            totals = blocks.zeros(node.dtype)
            with out.loop("k", depth // unroll) as step:
                for k in (step * unroll + offset for offset in range(unroll)):
                    values = [out.snapshot(out.vector(value), node.dtype, True) for value in right(k)]
                    for row, sums in zip(rows, totals):
                        left = block.at([row, k]) if block else a.at([blocks.batch, row, k])
                        for total, value in zip(sums, values):
                            out.update(total, "add", [left * value])
            blocks.store(lines, totals)


def _dividing(depth: Index, wanted: int) -> int:
    return next(n for n in (wanted, 4, 3, 2, 1) if depth % n == 0)


def _unpacked(
    out: Loops, node: MatMul, weights: Callable[[Index], list[Expr]], unroll: int
) -> Callable[[Index], list[Expr]]:
    """Compute a panel's weights once, for all the strips."""
    panel = out.scratch("panel", (node.depth, PANEL), node.dtype)
    with out.loop("k", node.depth // unroll) as step:
        for k in (step * unroll + offset for offset in range(unroll)):
            for vector, value in enumerate(values := weights(k)):
                out.put(panel, [k, 4 * vector], value, True)
    return lambda k: [panel.at([k, 4 * vector + LANE]) for vector in range(len(values))]
