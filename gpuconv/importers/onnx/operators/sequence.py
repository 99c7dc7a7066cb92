"""Sequences of tensors. They exist only at conversion, so a run pays nothing for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.arguments import integer, scalar, size_from_data
from gpuconv.importers.bounds import check_node_count
from gpuconv.importers.onnx.table import Context, Subgraph, op
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT64
from gpuconv.ir.expr import as_index
from gpuconv.ir.index import Index
from gpuconv.ir.tabulation import tightest
from gpuconv.nn import movement, sizes

ONLY_GROWS = (
    "a loop whose trips conversion cannot count may only add one tensor a trip to a sequence that starts empty; "
    "give its sizes with --shape or --dim"
)


class Tensors:
    """A sequence."""

    def __init__(self, items: Sequence[Value] = ()) -> None:
        self._items = list(items)

    @property
    def length(self) -> Index:
        return len(self.items)

    @property
    def items(self) -> list[Value]:
        return list(self._items)

    def at(self, position: Index) -> Value:
        return self.items[ix.fixed(position, "the position")]


@dataclass(frozen=True)
class Cuts(Tensors):
    """Equal parts of a tensor, of which the last may be shorter. One can be taken even if their number is free."""

    whole: Value
    axis: int
    width: Index
    squeezed: bool

    @property
    def length(self) -> Index:
        return ix.ceil_div(self.whole.shape[self.axis], ix.maximum(self.width, 1))

    @property
    def items(self) -> list[Value]:
        count = ix.fixed(tightest(self.length), "the length of the sequence")
        check_node_count(count)
        return list(map(self.at, range(count)))

    def at(self, position: Index) -> Value:
        start = position * self.width
        length = 1 if self.width == 1 else ix.maximum(ix.minimum(self.width, self.whole.shape[self.axis] - start), 0)
        part = movement.take_range(self.whole, self.axis, start, tightest(length))
        return movement.squeeze(part, [self.axis]) if self.squeezed else part


@dataclass(frozen=True)
class Growing(Tensors):
    """What a loop that is not unrolled carries: the tensors of earlier trips, out of reach, then those of this one."""

    added: tuple[Value, ...] = ()

    @property
    def items(self) -> list[Value]:
        raise UnsupportedError(ONLY_GROWS)


@op("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Tensors:
    return Tensors()


@op("SequenceConstruct")
def sequence_construct(*items: Value) -> Tensors:
    return Tensors(items)


@op("SplitToSequence")
def split_to_sequence(x: Value, lengths: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Tensors:
    axis = movement.axis_index(axis, x.rank)
    if lengths is not None and lengths.rank:
        return Tensors(sizes.split(x, axis, lengths))
    width = 1 if lengths is None else size_from_data(lengths, "the length of a part")
    x.builder.require_at_most(1, width, "the length of a part is not positive")
    # The standard ignores `keepdims` where a length is given. onnxruntime does not, and torch's unbind counts on that.
    return Cuts(x, axis, width, squeezed=width == 1 and not keepdims)


@op("SequenceLength")
def sequence_length(sequence: Tensors, *, node: Context) -> Value:
    return node.builder.full((), tightest(sequence.length), INT64)


@op("SequenceAt")
def sequence_at(sequence: Tensors, position: Value) -> Value:
    builder, length = position.builder, sequence.length
    known = as_index(scalar(position).elements("the position")[0])
    if known is None or not (isinstance(known, int) or isinstance(sequence, Cuts)):
        if len({item.shape for item in sequence.items}) != 1:
            raise position.not_known("its tensors differ in shape, so the position must be known")
        return movement.gather(movement.stack(sequence.items), scalar(position), 0)
    place = movement.counted_from_front(known, length)
    for low, high in (0, place), (place + 1, length):
        builder.require_at_most(low, high, f"the position {known} is outside a sequence of {length}")
    return sequence.at(place)


@op("SequenceInsert")
def sequence_insert(sequence: Tensors, item: Value, position: Value | None = None) -> Tensors:
    if isinstance(sequence, Growing) and position is None:
        return Growing((*sequence.added, item))
    items = sequence.items
    items.insert(len(items) if position is None else _place(position, len(items), len(items)), item)
    return Tensors(items)


@op("SequenceErase")
def sequence_erase(sequence: Tensors, position: Value | None = None) -> Tensors:
    items = sequence.items
    del items[-1 if position is None else _place(position, len(items), len(items) - 1)]
    return Tensors(items)


@op("ConcatFromSequence")
def concat_from_sequence(sequence: Tensors, *, axis: int, new_axis: int = 0) -> Value:
    if isinstance(sequence, Cuts) and sequence.squeezed:
        axis = movement.axis_index(axis, sequence.whole.rank - 1 + bool(new_axis))
        y = movement.move_axis(sequence.whole, sequence.axis, axis)
        return (
            y
            if new_axis
            else movement.reshape(y, (*y.shape[:axis], y.shape[axis] * y.shape[axis + 1], *y.shape[axis + 2 :]))
        )
    if isinstance(sequence, Cuts) and not new_axis and movement.axis_index(axis, sequence.whole.rank) == sequence.axis:
        return sequence.whole
    items = sequence.items
    if not items:
        raise ModelError("the sequence is empty")
    if new_axis:
        return movement.move_axis(movement.stack(items), 0, axis)
    return movement.concat_in_stages(items, axis)


@op("SequenceMap")
def sequence_map(first: Tensors, *others: Tensors | Value, body: Subgraph, node: Context) -> list[Tensors]:
    items = first.items
    columns = [other.items if isinstance(other, Tensors) else [other] * len(items) for other in others]
    results = [body(*row) for row in zip(items, *columns, strict=True)]
    return [Tensors([result[n] for result in results]) for n in range(node.outputs)]


def _place(position: Value, length: int, last: int) -> int:
    place = integer(position, "the position")
    if not -length <= place <= last:
        raise ModelError(f"the position {place} is outside a sequence of {length}")
    return place
