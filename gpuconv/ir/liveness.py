"""Removes the statements that no output depends on, such as a loop's unused variables."""

import dataclasses

from gpuconv.ir import index as ix
from gpuconv.ir.control import Assign, Guard, If, Loop, Read, Statement, changes, edit, needs, statements
from gpuconv.ir.graph import Graph, ancestors
from gpuconv.ir.index import Index, Symbol
from gpuconv.ir.nodes import Node


def without_dead_statements(graph: Graph) -> Graph:
    """Also lists the symbols that the remaining statements set."""
    nodes: dict[Node, None] = {}
    symbols: set[Symbol] = set()

    def live(statement: Statement) -> Statement | None:
        if isinstance(statement, Assign):
            stores = tuple(store for store in statement.stores if store.variable in nodes)
            sizes = tuple(pair for pair in statement.sizes if pair[0] in symbols)
            return Assign(stores, sizes) if stores or sizes else None
        return None if isinstance(statement, Read) and statement.symbol not in symbols else statement

    while graph.control:
        before = len(nodes) + len(symbols)
        kept = edit(graph.control, live)
        roots = [*graph.outputs.values(), *(node for statement in statements(kept) for node in needs(statement))]
        for node in ancestors(roots, nodes):
            nodes[node] = None
            symbols |= node.symbols
        symbols.update(*(ix.symbols(size) for statement in statements(kept) for size in _sizes(statement)))
        if len(nodes) + len(symbols) == before:
            inner = dict.fromkeys(item for item in changes(kept) if isinstance(item, Symbol))
            return dataclasses.replace(graph, control=kept, symbols=(*graph.symbols, *inner))
    return graph


def _sizes(statement: Statement) -> list[Index]:
    if isinstance(statement, Assign):
        return [*(size for _, size in statement.sizes), *(i for store in statement.stores for i in store.start or ())]
    if isinstance(statement, If | Loop):
        return [statement.condition]
    return [statement.zero] if isinstance(statement, Guard) else []
