"""Lets a pattern see through the Maps that an exporter spelled it out in."""

from gpuconv.ir.expr import Expr, Load
from gpuconv.ir.graph import Uses, merge_sources
from gpuconv.ir.nodes import Map, Node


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
