"""What a target has to turn into code."""

from dataclasses import dataclass
from functools import cached_property

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import DType
from gpuconv.ir.expr import Check, Expr, Op, Param, walk
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Attention, Map, MatMul, Node, Reduce
from gpuconv.schedule.tiles import ElementTile, Tile


def result_of(dtype: DType) -> Expr:
    """In an epilogue, the anchor's own result."""
    return Param(-1, dtype)


@dataclass(frozen=True, eq=False)
class Kernel:
    """One dispatch. For each element of `anchor` it writes `epilogue` at `offset` in `output`.

    The epilogue and the offset are written in the anchor's axis variables.
    """

    anchor: Node
    tile: Tile
    epilogue: Expr
    offset: Index
    output: Node
    sources: tuple[str, ...]
    overwrites: Node | None = None  # an input whose memory the output takes over
    partial: bool = False  # other kernels write the rest of the output

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys([*self.anchor.inputs, *(load.node for load in self.epilogue.loads)]))

    @property
    def kind(self) -> str:
        if isinstance(self.anchor, Reduce) and isinstance(self.tile, ElementTile):
            return "window"
        return self.anchor.kind

    @property
    def hot_inputs(self) -> tuple[Node, ...]:
        """Those that an inner loop reads, and that run faster if bound read-only."""
        return self.anchor.inputs if isinstance(self.anchor, MatMul | Attention) else ()

    @property
    def flops(self) -> Index:
        anchor = self.anchor
        total = ix.product(anchor.shape) * _operations(self.epilogue)
        if isinstance(anchor, MatMul):
            return total + 2 * ix.product(anchor.shape) * anchor.depth
        if isinstance(anchor, Attention):
            q, _, score, v = anchor.operands
            return total + ix.product(score.shape) * (2 * (q.shape[-1] + v.shape[-1]) + 4)
        combine = 0 if isinstance(anchor, Map) else 1
        return sum((ix.product(o.shape) * (_operations(o.body) + combine) for o in anchor.operands), total)

    @property
    def traffic(self) -> Index:
        """The bytes that must move: each tensor once, or as much of it as is read."""
        reach: dict[Node, Index] = {}
        for shape, body in [*((o.shape, o.body) for o in self.anchor.operands), (self.anchor.shape, self.epilogue)]:
            for load in body.loads:
                reach[load.node] = reach.get(load.node, 0) + ix.product(shape)
        read = (min(ix.product(node.shape), count, key=ix.high) for node, count in reach.items())
        return 4 * sum(read, ix.product(self.anchor.shape))


def _operations(x: Expr) -> int:
    return sum(isinstance(part, Op) for part in walk(x))


def bindings_needed(*bodies: Expr) -> int:
    """Storage buffers for a kernel that computes these: its inputs, its output, and the status word if it checks."""
    inputs = {load.node for body in bodies for load in body.loads}
    return len(inputs) + 1 + any(isinstance(part, Check) for body in bodies for part in walk(body))
