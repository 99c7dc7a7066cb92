"""Cuts a node that reads more tensors than a kernel can bind, such as a wide concatenation."""

import dataclasses
from collections.abc import Callable, Iterator

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL
from gpuconv.ir.expr import Choose, Expr, Param, choose, const, lookup, walk
from gpuconv.ir.nodes import Map, Node, Operand
from gpuconv.schedule.kernel import bindings_needed


def cut_part(node: Node, most: int) -> tuple[Map, Callable[[Operand], Node]] | None:
    """The largest part that fits a kernel of its own, and a function that gives the node reading it from storage."""
    for two_steps in False, True:
        options = [
            (bindings_needed(stored), number, path, stored)
            for number, operand in enumerate(node.operands)
            for path, stored in _parts(operand.body, (), const(True, BOOL), most, two_steps, set())
        ]
        if options:
            break
    else:
        return None
    _, number, path, stored = max(options, key=lambda option: option[0])
    operands = list(node.operands)
    shape, body = operands[number].shape, operands[number].body

    def reading(part: Operand) -> Node:
        operands[number] = Operand(shape, _put(body, path, part.body))
        return dataclasses.replace(node, operands=tuple(operands))

    return Map.of(Operand(shape, stored), node.sources), reading


def _parts(
    x: Expr, path: tuple[int, ...], guard: Expr, most: int, two_steps: bool, seen: set[tuple[Expr, Expr]]
) -> Iterator[tuple[tuple[int, ...], Expr]]:
    """The outermost parts of x that fit one kernel, each under the conditions on which it is evaluated.

    With `two_steps`, a part need only fit once its conditions have been stored too, as one tensor.
    """
    if (x, guard) in seen:
        return
    seen.add((x, guard))
    stored = choose(guard, x, const(0, x.dtype))
    fits = bindings_needed(stored) <= most or (
        two_steps and max(bindings_needed(x) + 1, bindings_needed(guard)) <= most
    )
    if fits and not any(isinstance(part, Param) for part in walk(stored)):
        if len({load.node for load in x.loads}) > 1 or (two_steps and x.has_checks):  # the status word is bound too
            yield path, stored
        return
    for number, arg in enumerate(x.children):  # an index from data may read many tensors too
        inner = guard & (x.args[0] if number == 1 else ~x.args[0]) if isinstance(x, Choose) and number else guard
        yield from _parts(arg, (*path, number), inner, most, two_steps, seen)


def _put(x: Expr, path: tuple[int, ...], part: Expr) -> Expr:
    if not path:
        return part
    children = [_put(child, path[1:], part) if n == path[0] else child for n, child in enumerate(x.children)]
    lookups = {old: lookup(new, old.extent) for old, new in zip(x.lookups, children[len(x.args) :])}
    return x.rebuild(children[: len(x.args)], [ix.substitute(index, lookups) for index in x.indices])
