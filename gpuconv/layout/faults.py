"""For a target whose kernels cannot write a status word: computes that word with reductions, as one more output."""

import dataclasses
from collections.abc import Iterable
from functools import reduce

from gpuconv.ir import ops
from gpuconv.ir.control import Block, If, Loop, Read, Statement, needs
from gpuconv.ir.dtypes import UINT32
from gpuconv.ir.expr import Check, Choose, Expr, choose, const, transform, walk
from gpuconv.ir.graph import Graph, Uses, ancestors
from gpuconv.ir.nodes import Map, Node, Operand, Reduce
from gpuconv.ir.shape import axis_vars

_NONE = const(0, UINT32)
_FAN_IN = 3


def checks_as_output(graph: Graph) -> Graph:
    """The status becomes the last output, and `Graph.messages` says what its values mean."""
    messages: dict[str, int] = {}
    faults: dict[Node, list[Node]] = {}  # of each node that checks

    def fault(x: Expr, done: dict[Expr, Expr]) -> Expr:
        """The highest code among the checks that fail as x is evaluated, or 0."""
        if x not in done:
            parts = [fault(child, done) for child in x.children]
            if isinstance(x, Choose):
                parts = [parts[0], choose(x.args[0], parts[1], parts[2])]
            if isinstance(x, Check):
                code = messages.setdefault(x.message, 2**32 - 1 - len(messages))
                parts.append(ops.where(x.args[0], _NONE, code))
            done[x] = reduce(ops.maximum, dict.fromkeys(part for part in parts if part is not _NONE) or [_NONE])
        return done[x]

    def reduce_checks(node: Node, uses: Uses) -> Node | None:
        if not any(isinstance(part, Check) for operand in node.operands for part in walk(operand.body)):
            return None
        new = dataclasses.replace(node, operands=tuple(Operand(o.shape, _unchecked(o.body)) for o in node.operands))
        for operand in node.operands:
            if (body := _unchecked(fault(operand.body, {}))) is not _NONE:
                faults.setdefault(new, []).append(_highest(Operand(operand.shape, body), node.sources))
        return new

    def status(nodes: Iterable[Node], seen: set[Node]) -> Node | None:
        found: list[Node] = []
        while checked := [node for node in ancestors(nodes) if node in faults and node not in seen]:
            seen.update(checked)
            nodes = [fault for node in checked for fault in faults[node]]  # these may read what nothing else does
            found += nodes
        return _worst(found) if found else None

    def verified(block: Block, seen: set[Node]) -> Block:
        """A statement must not act on a faulty value, and the status of a branch or a trip is lost after it."""
        result: list[Statement] = []
        for statement in block:
            if word := status(needs(statement), seen):
                result.append(Read(None, word))
            if isinstance(statement, If):
                sides = (verified(side, set(seen)) for side in (statement.then, statement.otherwise))
                statement = If(statement.condition, *sides)
            elif isinstance(statement, Loop):
                statement = Loop(statement.condition, verified(statement.body, set(seen)))
            result.append(statement)
        return tuple(result)

    graph = graph.rewrite(reduce_checks)
    if not faults:
        return graph
    seen: set[Node] = set()
    control = verified(graph.control, seen)
    last = status([*graph.outputs.values(), *(store.value for store in graph.updates)], seen)
    outputs = {**graph.outputs, "\0status": last or Map.of(Operand((), _NONE))}
    return dataclasses.replace(graph, outputs=outputs, control=control, messages=tuple(messages))


def _worst(faults: list[Node]) -> Node:
    while len(faults) > 1:
        groups = (faults[start : start + _FAN_IN] for start in range(0, len(faults), _FAN_IN))
        faults = [Map.of(Operand((), reduce(ops.maximum, (node.at(()) for node in group)))) for group in groups]
    return faults[0]


def _unchecked(x: Expr) -> Expr:
    return transform(x, rule=lambda part: part.args[1] if isinstance(part, Check) else None)


def _highest(operand: Operand, sources: tuple[str, ...]) -> Node:
    """Over only the axes that matter: an index is checked once, not once for each element that it picks."""
    variables = axis_vars(operand.shape)
    used = [var for var in variables if var in operand.body.variables]
    narrowed = Operand.trace(
        [var.extent for var in used], lambda *i: operand.at([dict(zip(used, i)).get(var, 0) for var in variables])
    )
    return (
        Reduce(operands=(narrowed,), op="max", count=len(used), sources=sources) if used else Map.of(narrowed, sources)
    )
