"""Restricts a node to a range of one axis, and joins such parts again."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from gpuconv.ir import index as ix
from gpuconv.ir.expr import Choose, Expr, Load, Negative, choose, less, replace, walk
from gpuconv.ir.index import Call, Index, Poly, Var
from gpuconv.ir.nodes import Attention, Deferred, Input, Map, MatMul, Node, Operand, Reduce, Rows, Weights
from gpuconv.ir.shape import Shape, axes, axis_vars
from gpuconv.schedule.kernel import bindings_needed, result_of


@dataclass(frozen=True)
class Unit:
    """A node with its epilogue, which will be one kernel. Its axes are the node's, then those that it sums over.

    The node has the encoding of what the kernel stores.
    """

    node: Node
    epilogue: Operand | None = None
    sources: tuple[str, ...] = ()

    @property
    def extents(self) -> Shape:
        node = self.node
        return (
            (*node.shape, node.depth)
            if isinstance(node, MatMul)
            else node.operands[0].shape
            if isinstance(node, Reduce)
            else node.shape
        )

    @property
    def free_axes(self) -> range:
        """The axes of the result along which it can be computed in parts."""
        return range(len(self.node.shape) - isinstance(self.node, Rows | Attention))

    @property
    def bindings(self) -> int:
        return bindings_needed(*(o.body for o in (*self.node.operands, self.epilogue) if o), output=self.node)

    def finished(self, result: Operand) -> Map:
        """The epilogue as a Map of its own."""
        assert self.epilogue
        body = replace(self.epilogue.body, {result_of(result.body.dtype): result.body})
        return Map(operands=(Operand(self.epilogue.shape, body),), sources=self.sources, encoding=self.node.encoding)

    def part(self, axis: int, start: int, stop: int, stride: Index = 1) -> "Unit":
        """The range is counted in strides, of which the axis has a whole number."""
        node = self.node
        length = ix.maximum(ix.minimum(self.extents[axis] // stride, stop) - start, 0) * stride
        if isinstance(node, Weights):
            where, dims = (slice(None),) * axis + (slice(start, stop),), [*map(ix.high, node.shape)]
            dims[axis] = ix.high(length)
            piece = Deferred(
                dims=tuple(dims), element=node.dtype, encoding=node.encoding, compute=lambda: _values(node)[where]
            )
            return Unit(piece)
        if isinstance(node, Input):
            return Unit(dataclasses.replace(node, dims=(*node.shape[:axis], length, *node.shape[axis + 1 :])))
        operands = tuple(_part(o, a, start * stride, length) for o, a in zip(node.operands, operand_axes(node, axis)))
        epilogue = self.epilogue and _part(self.epilogue, axis, start * stride, length)
        return Unit(dataclasses.replace(node, operands=operands), epilogue, self.sources)


_last_values: "WeakKeyDictionary[Node, np.ndarray]" = WeakKeyDictionary()


def _values(node: Weights) -> np.ndarray:
    """The pieces of a tensor are mostly written one after another, so the last whole one is kept."""
    if (values := _last_values.get(node)) is None:
        values = node.values()
        _last_values.clear()
        _last_values[node] = values
    return values


def operand_axes(node: Node, axis: int) -> list[int | None]:
    """Which axis of each operand an axis of the unit is."""
    if isinstance(node, MatMul):
        return [[0, 0], [1, None], [None, 2], [2, 1]][axis]  # type: ignore[return-value]
    if isinstance(node, Attention) and axis == len(node.shape) - 2:
        return [axis, None, axis, None]
    return [axis] * len(node.operands)


def _part(operand: Operand, axis: int | None, start: Index, length: Index) -> Operand:
    if axis is None:
        return operand
    shape = (*operand.shape[:axis], length, *operand.shape[axis + 1 :])
    return Operand.trace(shape, lambda *i: operand.at([*i[:axis], i[axis] + start, *i[axis + 1 :]]))


def joined(parts: Sequence[Operand], axis: int, starts: Sequence[int], shape: Shape, stride: Index = 1) -> Operand:
    """The whole, as a balanced choice among its parts. A reader's own bounds then prune it."""
    i = axes(shape)

    def pick(first: int, stop: int) -> Expr:
        middle = (first + stop) // 2
        if middle == first:
            return parts[first].at([*i[:axis], i[axis] - starts[first] * stride, *i[axis + 1 :]])
        return choose(less(i[axis] // stride, starts[middle]), pick(first, middle), pick(middle, stop))

    return Operand(shape, pick(0, len(parts)))


def find_strides(nodes: Iterable[Node]) -> dict[Index, list[Index]]:
    """For each extent that joins free axes, as height × width does, the strides of the outer ones, longest first.

    Nothing can be proved of a piece that ends at a fixed row of such an axis. One of whole strides is as plain to its
    readers as a piece of a fixed axis.
    """
    found: dict[Index, dict[Index, None]] = {}

    def note(extent: Index, stride: Index) -> None:
        if ix.symbols(stride) and ix.low(stride) > 0 and stride != extent and extent % stride == 0:
            found.setdefault(extent, {})[stride] = None

    for part in (part for node in nodes for operand in node.operands for part in walk(operand.body)):
        for index, extent in zip(part.indices, part.node.shape) if isinstance(part, Load) else ():
            for moving, stride in ix.coefficients(index).items() if ix.symbols(index) else ():
                note(extent, stride)
                atom = moving.atom if isinstance(moving, Poly) else None
                if isinstance(atom, Call) and isinstance(atom.a, Poly) and isinstance(atom.a.atom, Var):
                    note(atom.a.atom.extent, atom.b)
    return {extent: sorted(strides, key=ix.high, reverse=True) for extent, strides in found.items()}


def seams(unit: Unit) -> tuple[int, list[int]] | None:
    """An axis, and the places along it at which an operand goes from one tensor to another."""
    for axis in [*unit.free_axes, *range(len(unit.node.shape), len(unit.extents))]:
        places = {
            place
            for operand, own in zip(unit.node.operands, operand_axes(unit.node, axis))
            if own is not None
            for part in walk(operand.body)
            if (place := _seam(part, axes(operand.shape)[own])) is not None and 0 < place < ix.high(unit.extents[axis])
        }
        if places:
            return axis, sorted(places)
    return None


def _seam(x: Expr, index: Index) -> int | None:
    if isinstance(x, Choose) and isinstance(condition := x.args[0], Negative) and x.args[1].loads and x.args[2].loads:
        place = index - condition.index
        return place if isinstance(place, int) else None
    return None


def concatenated(node: Node) -> tuple[int, list[tuple[int, Unit]]] | None:
    """The axis, and each part with its start, if the node is a Map that only lays tensors side by side."""
    unit = Unit(node)
    if not isinstance(node, Map) or not isinstance(node.body, Choose) or not (found := seams(unit)):
        return None
    axis, places = found
    parts = [(start, unit.part(axis, start, stop)) for start, stop in pairwise([0, *places, ix.high(node.shape[axis])])]
    plain = all(isinstance(body := part.node.operands[0].body, Load) and not body.lookups for _, part in parts)
    return (axis, parts) if plain else None


def reading_cost(reader: Node, number: int, index: Index) -> tuple[float, str]:
    """What it costs a reader, and why, if the axis that its operand reads at `index` is in pieces."""
    variables = axis_vars(reader.operands[number].shape)
    used = {variables.index(var) for var in ix.variables(index) if var in variables}
    if len(used) < len(ix.variables(index)):
        return 3, "is looked up by data, so any piece may be needed"
    rank = len(variables)
    if isinstance(reader, MatMul):
        summed = {2 - number}
    elif isinstance(reader, Attention):
        summed = {rank - 1, rank - 2} if number in (1, 3) else {rank - 1}
    else:
        summed = set(range(rank - (reader.count if isinstance(reader, Reduce) else isinstance(reader, Rows)), rank))
    if not used & summed:
        return (0, "is read piece by piece") if len(used) < 2 else (0.5, "is read through a reshape")
    if used - summed:
        return 1, "is read in windows that cross the seams"
    return (
        (3, "is normalised as a whole")
        if isinstance(reader, Rows | Attention)
        else (2, "is summed over, in partial sums")
    )
