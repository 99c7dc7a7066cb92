"""What a target has to turn into code."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import DType, Encoding
from gpuconv.ir.expr import Expr, Param, index_value
from gpuconv.ir.few_rows import MatVec
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Attention, Map, MatMul, Node, Reduce
from gpuconv.ir.shape import axes, flatten
from gpuconv.schedule.tiling.tiles import DotTile, ElementTile, GemmTile, MatrixAttentionTile, MatrixTile, Tile


def result_of(dtype: DType) -> Expr:
    """In an epilogue, the anchor's own result."""
    return Param(-1, dtype)


@dataclass(frozen=True, eq=False)
class Kernel:
    """One dispatch. For each element of `anchor` it writes `epilogue` at `offset` in `output`.

    The epilogue and the offset are written in the anchor's axis variables.
    """

    anchor: Node
    epilogue: Expr
    offset: Index
    output: Node
    sources: tuple[str, ...]
    origin: tuple[Index, ...] | None = None  # the inverse of `offset`: the anchor's position, in the output's axes
    tile: Tile | None = None  # which is chosen last
    overwrites: Node | None = None  # an input whose memory the output takes over
    partial: bool = False  # other kernels write the rest of the output
    twin: "Kernel | None" = None  # which writes another state, from further workgroups of the same dispatch

    @staticmethod
    def of(node: Node, sources: tuple[str, ...] = ()) -> "Kernel":
        """That stores the node as it is."""
        return Kernel(node, result_of(node.dtype), flatten(axes(node.shape), node.shape), node, sources)

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        loads = *self.epilogue.loads, *index_value(self.offset).loads
        twins = self.twin.inputs if self.twin else ()
        return tuple(dict.fromkeys([*self.anchor.inputs, *(load.node for load in loads), *twins]))

    @property
    def outputs(self) -> tuple[Node, ...]:
        return (self.output, self.twin.output) if self.twin else (self.output,)

    def with_tile(self, tile: Tile) -> "Kernel":
        return dataclasses.replace(self, tile=tile)

    @property
    def kind(self) -> str:
        if isinstance(self.anchor, Reduce) and isinstance(self.tile, ElementTile):
            return "window"
        return self.anchor.kind

    @property
    def arithmetic(self) -> str:
        if isinstance(self.tile, MatrixTile | MatrixAttentionTile):
            return "matrix"
        return (
            "int8" if isinstance(self.tile, DotTile) else "fp16" * (isinstance(self.tile, GemmTile) and self.tile.half)
        )

    @property
    def hot_inputs(self) -> tuple[Node, ...]:
        """Those that an inner loop reads, and that run faster if bound read-only."""
        return self.anchor.inputs if isinstance(self.anchor, MatMul | Attention | MatVec) else ()

    @cached_property
    def flops(self) -> Index:
        anchor = self.anchor
        total = ix.product(anchor.shape) * self.epilogue.operations + (self.twin.flops if self.twin else 0)
        if isinstance(anchor, MatMul):
            return total + 2 * ix.product(anchor.shape) * anchor.depth
        if isinstance(anchor, MatVec):
            return total + 2 * ix.product(anchor.shape) * anchor.depth * len(anchor.rights)
        if isinstance(anchor, Attention):
            q, _, score, v = anchor.operands
            return total + ix.product(score.shape) * (2 * (q.shape[-1] + v.shape[-1]) + 4)
        combine = 0 if isinstance(anchor, Map) else 1
        return sum((ix.product(o.shape) * (o.body.operations + combine) for o in anchor.operands), total)

    @property
    def traffic(self) -> Index:
        """The bytes that must move: each tensor once, or as much of it as is read."""
        reach: dict[Node, Index] = {}
        for shape, body in [*((o.shape, o.body) for o in self.anchor.operands), (self.anchor.shape, self.epilogue)]:
            for load in body.loads:
                reach[load.node] = reach.get(load.node, 0) + ix.product(shape)
        moved = [(self.output, ix.product(self.anchor.shape))]
        moved += [(node, _least(ix.product(node.shape), count)) for node, count in reach.items()]
        return sum((count * (node.encoding.bits // 8) for node, count in moved), self.twin.traffic if self.twin else 0)


def _least(whole: Index, read: Index) -> Index:
    """A cache has a fixed size, of which a run reads a part."""
    return ix.minimum(whole, read) if isinstance(whole, int) else min(whole, read, key=ix.high)


def bindings_needed(*bodies: Expr, output: Node | None = None) -> int:
    """Storage buffers for a kernel that computes these: its inputs, its output, and the status word if it checks.

    A result that is stored in float16 is checked for overflow.
    """
    inputs = {load.node for body in bodies for load in body.loads}
    checks = (output is not None and output.encoding is Encoding.FLOAT16) or any(body.has_checks for body in bodies)
    return len(inputs) + 1 + checks
