"""Sorting and searching along the last axis, in at most n log² n work."""

from collections.abc import Callable, Sequence

from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32, INT64, is_float
from gpuconv.ir.expr import Expr, choose, const, index_value, less, lookup
from gpuconv.ir.index import Index
from gpuconv.nn.movement import axis_index, move_axis, take_range
from gpuconv.nn.reduction import arg_extreme
from gpuconv.nn.scan import passes

# Whether, in one row, the element at one position sorts before the element at another.
Precedes = Callable[[Sequence[Index], Expr, Expr], Expr]

_MAX_COUNTED = 256  # up to here, comparing all pairs in two kernels beats dozens of small ones
_SEARCH_RADIX = 16


def top_k(x: Value, k: Index, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    """The k largest or smallest elements in order, and their int64 positions."""
    axis = axis_index(axis, x.rank)
    x.builder.require_at_most(k, x.shape[axis], f"k is {k}, but the axis has only {x.shape[axis]} elements")
    rows = move_axis(x, axis, -1)
    order = arg_sort(rows, k, descending=largest)
    return move_axis(reorder(rows, order), -1, axis), move_axis(order.cast(INT64), -1, axis)


def arg_sort(x: Value, count: Index, descending: bool = False) -> Value:
    """The int32 positions of the first `count` elements in sorted order. It is stable, and NaN is greatest."""
    length = x.shape[-1]
    if count == 0:
        return x.builder.full((*x.shape[:-1], 0), 0, INT32)
    if count == 1 and descending:
        return arg_extreme("max", x, -1, keep_dims=True).cast(INT32)

    def precedes(row: Sequence[Index], p: Expr, q: Expr) -> Expr:
        a, b = (x[*row, lookup(position, length)] for position in ((q, p) if descending else (p, q)))
        return _below(a, b) | (~_below(b, a) & (p < q))

    return (_by_counting if ix.high(length) <= _MAX_COUNTED else _by_network)(x, count, precedes)


def reorder(x: Value, order: Value) -> Value:
    """The elements at positions that `arg_sort` gave."""
    return x.builder.map(order.shape, lambda *i: x[*i[:-1], lookup(order[i], x.shape[-1])])


def count_at_most(ordered: Value, queries: Value) -> Value:
    """How many elements of its ascending row are no greater than each query, as int32."""
    builder, length = ordered.builder, ordered.shape[-1]
    radix, strides = passes(ix.high(length) + 1, _SEARCH_RADIX)

    def narrowed(known: Value, stride: int) -> Value:
        def passed(*i: Index) -> Expr:
            probe = known[i[:-1]] + ((i[-1] + 1) * stride - 1)
            return ((probe < length) & (ordered[*i[:-2], lookup(probe, length)] <= queries[i[:-1]])).cast(INT32)

        return known + builder.reduce("add", queries.shape, [radix - 1], passed) * stride

    count = builder.full(queries.shape, 0, INT32)
    for stride in reversed(strides):
        count = narrowed(count, stride)
    return count


def _below(a: Expr, b: Expr) -> Expr:
    return ~ops.isnan(a) & (ops.isnan(b) | (a < b)) if is_float(a.dtype) else a < b


def _by_counting(x: Value, count: Index, precedes: Precedes) -> Value:
    """An element's rank is the number of elements that precede it."""

    def ahead(*i: Index) -> Expr:
        return precedes(i[:-2], index_value(i[-1], INT32), index_value(i[-2], INT32)).cast(INT32)

    def holder(*i: Index) -> Expr:
        return ops.where(ops.equal(ranks[*i[:-2], i[-1]], i[-2]), index_value(i[-1], INT32), 0)

    ranks = x.builder.reduce("add", x.shape, x.shape[-1:], ahead)
    return x.builder.reduce("max", (*x.shape[:-1], count), x.shape[-1:], holder)


def _by_network(x: Value, count: Index, precedes: Precedes) -> Value:
    """A bitonic network: sort blocks that each could hold the result, then keep the better half of each pair.

    The stages move positions, not elements. Positions past the end fill the last block, and sort last.
    """
    builder, rows, length = x.builder, x.shape[:-1], x.shape[-1]
    block = 1 << (ix.high(count) - 1).bit_length()

    def in_order(row: Sequence[Index], p: Expr, q: Expr) -> Expr:
        return (q >= length) | ((p < length) & precedes(row, p, q))

    def exchange(order: Value, span: int, mirrored: bool = False) -> Value:
        """In each group of 2 × span, order each element with its mirror image or with the one a span away."""

        def element(*i: Index) -> Expr:
            group, place = ix.divide(i[-1], 2 * span)
            low = ix.minimum(place, 2 * span - 1 - place) if mirrored else place % span
            high = 2 * span - 1 - low if mirrored else low + span
            p, q = (order[*i[:-1], group * 2 * span + offset] for offset in (low, high))
            return ops.where(in_order(i[:-1], p, q) ^ less(place, span), q, p)

        return builder.map(order.shape, element)

    def finish_merge(order: Value, size: int) -> Value:
        """Sort each group of `size`, which rises and then falls."""
        for shift in range(1, size.bit_length()):
            order = exchange(order, size >> shift)
        return order

    def better_halves(order: Value) -> Value:
        def element(*i: Index) -> Expr:
            pair, place = ix.divide(i[-1], block)
            mirror = (2 * pair + 2) * block - 1 - place
            p = order[*i[:-1], 2 * pair * block + place]
            q = choose(less(mirror, order.shape[-1]), order[*i[:-1], mirror], const(ix.high(length), INT32))
            return ops.where(in_order(i[:-1], p, q), p, q)

        return builder.map((*rows, ix.ceil_div(order.shape[-1], 2 * block) * block), element)

    order = builder.map((*rows, ix.ceil_div(length, block) * block), lambda *i: index_value(i[-1], INT32))
    for level in range(block.bit_length() - 1):
        order = finish_merge(exchange(order, 1 << level, mirrored=True), 1 << level)
    while ix.high(order.shape[-1]) > block:
        order = finish_merge(better_halves(order), block)
    return take_range(order, x.rank - 1, 0, count)
