"""Lets a pattern see through the Maps that an exporter spelled it out in, and finds tables of embeddings."""

from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.expr import Expr, Load, Lookup
from gpuconv.ir.graph import Uses, merge_sources
from gpuconv.ir.index import Poly
from gpuconv.ir.nodes import Map, Node, Quantized, Weights

_MIN_ROWS = 1 << 10  # a short table, as of positions, saves little and touches every token
_MIN_WIDTH = 32


class Matcher:
    """Opens Maps that have one reader, which are the ones that a match makes dead, and remembers them."""

    def __init__(self, uses: Uses) -> None:
        self.uses = uses
        self.opened: list[Node] = []

    def can_open(self, node: Node) -> bool:
        return isinstance(node, Map) and self.uses[node] == 1

    def open(self, x: Expr) -> Expr:
        while isinstance(x, Load) and self.can_open(x.node):
            self.opened.append(x.node)
            x = x.node.operands[0].at(x.indices)
        return x

    def sources(self, *others: Node) -> tuple[str, ...]:
        """The source nodes of all that was opened and of `others`, in the order of the model."""
        return sources_of([*self.opened, *others])


def sources_of(nodes: list[Node]) -> tuple[str, ...]:
    return merge_sources(*(node.sources for node in sorted(nodes, key=lambda node: node.serial)))


def embeddings(node: Node, *, short: bool = False) -> list[Load]:
    """The node's loads of whole rows, picked by data, from a large table of floats, or with `short` from any."""

    def picks(load: Load) -> bool:
        table, row = load.node, load.indices[0] if load.indices else 0
        if not isinstance(table, Weights) or table.dtype != FLOAT32 or len(table.shape) != 2:
            return False
        large = (short or isinstance(table, Quantized) or table.shape[0] >= _MIN_ROWS) and table.shape[1] >= _MIN_WIDTH
        return large and isinstance(row, Poly) and isinstance(row.atom, Lookup)

    return [load for operand in node.operands for load in operand.body.loads if picks(load)]
