"""The same graph over narrower ranges of its symbols, of which the index algebra can prove more."""

import dataclasses
from collections.abc import Mapping

from gpuconv.ir import index as ix
from gpuconv.ir.control import Assign, Block, Guard, If, Loop, Statement, Store
from gpuconv.ir.expr import transform
from gpuconv.ir.graph import Graph, with_inputs
from gpuconv.ir.index import Index, Symbol
from gpuconv.ir.nodes import Foreign, Input, Node, Operand
from gpuconv.ir.shape import axes, axis_vars


def restrict(graph: Graph, maxima: Mapping[Symbol, int]) -> Graph:
    """Symbols keep their names and their order. One that is left with a single size becomes that number."""
    narrowed = {
        old: Symbol(old.name, old.minimum, most, old.step) for old, most in maxima.items() if most < old.maximum
    }
    if not narrowed:
        return graph
    values = {old: new.low if new.low == new.high else new.index for old, new in narrowed.items()}

    def size(x: Index) -> Index:
        return ix.substitute(x, values)

    def operand(old: Operand) -> Operand:
        shape = tuple(map(size, old.shape))
        moved = {var: index for var, index in zip(axis_vars(old.shape), axes(shape)) if var.index != index}
        return Operand(shape, transform(old.body, {**values, **moved}))

    replaced: dict[Node, Node] = {}
    for node in dict.fromkeys([*graph.inputs, *graph.nodes]):
        new = node
        if not node.symbols.isdisjoint(narrowed):
            new = dataclasses.replace(new, operands=tuple(map(operand, node.operands)))
            if isinstance(new, Input | Foreign):
                new = dataclasses.replace(new, dims=tuple(map(size, new.dims)))
            if isinstance(new, Foreign):
                new = dataclasses.replace(new, grid=tuple(map(size, new.grid)))
        if (new := with_inputs(new, replaced)) is not node:
            replaced[node] = new

    def store(old: Store) -> Store:
        return dataclasses.replace(old, start=old.start and tuple(map(size, old.start)))

    def statement(old: Statement) -> Statement:
        if isinstance(old, If):
            return If(size(old.condition), block(old.then), block(old.otherwise))
        if isinstance(old, Loop):
            return Loop(size(old.condition), block(old.body))
        if isinstance(old, Assign):
            return Assign(tuple(map(store, old.stores)), tuple((symbol, size(x)) for symbol, x in old.sizes))
        return Guard(size(old.zero), old.message) if isinstance(old, Guard) else old

    def block(old: Block) -> Block:
        return tuple(map(statement, old))

    graph = graph.replacing(replaced)
    return dataclasses.replace(
        graph,
        symbols=tuple(narrowed.get(symbol, symbol) for symbol in graph.symbols),
        control=block(graph.control),
        updates=tuple(map(store, graph.updates)),
        filled={name: size(rows) for name, rows in graph.filled.items()},
    )
