"""Cuts a node that reads more tensors than a kernel can bind, such as a wide concatenation."""

import dataclasses
from collections.abc import Iterator

from gpuconv.errors import LimitError
from gpuconv.ir.dtypes import BOOL
from gpuconv.ir.expr import Choose, Expr, Param, choose, const, walk
from gpuconv.ir.graph import Uses
from gpuconv.ir.nodes import Map, Node, Operand
from gpuconv.schedule.kernel import bindings_needed
from gpuconv.target import Limits


class Cutter:
    def __init__(self, limits: Limits) -> None:
        self.most = limits.max_storage_buffers

    def cut_to_fit_bindings(self, node: Node, uses: Uses) -> Node | None:
        """Store the largest part that fits in a Map of its own, until the rest fits too."""
        while (needed := bindings_needed(*(operand.body for operand in node.operands))) > self.most:
            options = [
                (bindings_needed(stored), number, path, stored)
                for number, operand in enumerate(node.operands)
                for path, stored in _parts(operand.body, (), const(True, BOOL), self.most, set())
            ]
            count, number, path, stored = max(options, key=lambda option: option[0], default=(0, 0, (), None))
            if stored is None or count < 3:
                name = node.sources[-1] if node.sources else node.kind
                raise LimitError(f"{name} needs max_storage_buffers to be at least {needed}, and it is {self.most}")
            operands = list(node.operands)
            shape, body = operands[number].shape, operands[number].body
            operands[number] = Operand(
                shape, _put(body, path, Map.of(Operand(shape, stored), node.sources).read().body)
            )
            node = dataclasses.replace(node, operands=tuple(operands))
        return node


def _parts(
    x: Expr, path: tuple[int, ...], guard: Expr, most: int, seen: set[tuple[Expr, Expr]]
) -> Iterator[tuple[tuple[int, ...], Expr]]:
    """The outermost parts of x that fit one kernel, each under the conditions on which it is evaluated."""
    if (x, guard) in seen:
        return
    seen.add((x, guard))
    stored = choose(guard, x, const(0, x.dtype))
    if bindings_needed(stored) <= most and not any(isinstance(part, Param) for part in walk(stored)):
        if bindings_needed(x) > 2:
            yield path, stored
        return
    for number, arg in enumerate(x.args):
        inner = guard & (x.args[0] if number == 1 else ~x.args[0]) if isinstance(x, Choose) and number else guard
        yield from _parts(arg, (*path, number), inner, most, seen)


def _put(x: Expr, path: tuple[int, ...], part: Expr) -> Expr:
    if not path:
        return part
    args = [_put(arg, path[1:], part) if number == path[0] else arg for number, arg in enumerate(x.args)]
    return x.rebuild(args, x.indices)
