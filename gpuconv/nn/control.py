"""Branches and loops. Those that conversion can decide cost a run nothing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gpuconv.caps import MAX_TRIPS
from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.control import Assign, Guard, If, Loop, Statement, Store, changes
from gpuconv.ir.dtypes import BOOL, INT64
from gpuconv.ir.expr import Const, Negative, as_index
from gpuconv.ir.index import Index, Symbol
from gpuconv.ir.nodes import Node, Variable
from gpuconv.ir.recorder import Frame
from gpuconv.ir.shape import Shape, describe
from gpuconv.ir.tabulation import simplest
from gpuconv.nn.movement import stack, with_axes_of

Branch = Callable[[], Sequence[Value]]
# Takes the number of the trip and the carried values. Gives whether to go on, their next values, and what to stack.
Body = Callable[[Value, Sequence[Value]], tuple[Value | None, Sequence[Value], Sequence[Value]]]

MAX_UNROLLED = 64


class Diverges(UnsupportedError):
    """The sides of a branch give results that no one tensor can stand for. What reads them must branch as well."""

    condition: Index
    frame: Frame


def branch(condition: Value, then: Branch, otherwise: Branch) -> list[Value]:
    """The results of `then` if a scalar holds, else of `otherwise`. Only the side that is taken runs."""
    return branch_on(condition.builder, _truth(condition), then, otherwise, condition.not_known)


def branch_on(
    builder: Builder,
    taken: Index,
    then: Branch,
    otherwise: Branch,
    not_known: Callable[[str], UnsupportedError] = UnsupportedError,
    outputs: Sequence[str] = (),
) -> list[Value]:
    """As `branch`, on a size that is 1 or 0. If the results are the named `outputs`, each gets its greater rank."""
    taken = builder.frame.decided.get(taken, taken)
    if isinstance(taken, int):
        return list(then() if taken else otherwise())

    def assuming(holds: int, side: Branch) -> Sequence[Value]:
        builder.frame.decided[taken] = holds
        return side()

    sides = [_trace_side(builder, partial(assuming, *side)) for side in ((1, then), (0, otherwise))]
    valid = [(block, results) for block, results in sides if not isinstance(results, ModelError)]
    if not valid:
        raise next(error for _, error in sides if isinstance(error, ModelError))
    if len({len(results) for _, results in valid}) > 1:
        raise ModelError("its branches give different numbers of results")
    inside = set(changes(sides[0][0] + sides[1][0]))
    merged = []
    stores: list[list[Store]] = [[] for _ in valid]
    sizes: list[list[tuple[Symbol, Index]]] = [[] for _ in valid]
    for number, values in enumerate(zip(*(results for _, results in valid))):
        tensors = all(isinstance(value, Value) for value in values)
        if outputs and tensors and len({value.rank for value in values}) > 1:
            values = tuple(with_axes_of(value, values) for value in values)
            builder.notices.append(
                f"{outputs[number]!r} has one rank, so it keeps the axis of length 1 that {builder.source!r} drops"
            )
        if not tensors or len({(value.rank, value.dtype) for value in values}) > 1:
            kinds = " and ".join(f"{v.dtype}{describe(v.shape)}" for v in values) if tensors else "sequences"
            cause = not_known(f"its branches give {kinds}, so the choice must be known")
            error = Diverges(str(cause))
            error.condition, error.frame, error.input_to_fix = taken, builder.frame, cause.input_to_fix
            raise error
        shape = []
        for dims in zip(*(value.shape for value in values)):
            if len(set(dims)) == 1 and inside.isdisjoint(ix.symbols(dims[0])):
                shape.append(dims[0])
                continue
            symbol = builder.symbol(min(map(ix.low, dims)), max(map(ix.high, dims)))
            shape.append(symbol.size)
            for own, dim in zip(sizes, dims):
                own.append((symbol, dim))
        variable, view = _variable(builder, tuple(shape), values[0])
        merged.append(view)
        for side, value in zip(stores, values):
            side.append(Store(variable, value.node))
    for (block, _), side, own in zip(valid, stores, sizes):
        block.append(Assign(tuple(side), tuple(own)))
    builder.state(If(taken, tuple(sides[0][0]), tuple(sides[1][0])))
    return merged


def trace(builder: Builder, side: Branch) -> tuple[list[Statement], Sequence[Value] | ModelError]:
    """The statements of one side of a branch, and its results or why it is invalid."""
    with builder.nested() as block:
        try:
            return block, side()
        except UnsupportedError:
            raise
        except ModelError as error:
            return block, error


def _trace_side(builder: Builder, side: Branch) -> tuple[list[Statement], Sequence[Value] | ModelError]:
    """Real models have branches that are invalid at the given shapes. Taking one of those fails the run."""
    block, results = trace(builder, side)
    if isinstance(results, ModelError):
        block = [Guard(1, f"{builder.source}: the branch that was taken is invalid at these shapes: {results}")]
        builder.notices.append(f"one branch of {builder.source!r} is invalid at these shapes, and fails if taken")
    return block, results


def loop(
    builder: Builder,
    trips: Value | None,
    condition: Value | None,
    carried: Sequence[Value],
    body: Body,
    unroll: int = MAX_UNROLLED,
) -> tuple[list[Value], list[Value]]:
    """Run the body at most `trips` times, while the condition holds. Gives the carried values, and the stacks.

    A loop that conversion can follow to its end within `unroll` trips is unrolled. The body may be traced
    several times, and the shapes of carried values may change from trip to trip.
    """
    limit = None if trips is None else _trip_limit(trips)
    if isinstance(limit, int) and limit > MAX_TRIPS and condition is None:
        raise UnsupportedError(f"it makes more than {MAX_TRIPS:,} trips, which is the most that a loop may")
    return _unrolled(builder, limit, condition, carried, body, unroll) or _at_run_time(
        builder, limit, condition, carried, body
    )


def unrolled(
    builder: Builder, trips: Value | None, condition: Value | None, carried: Sequence[Any], body: Body, most: int
) -> tuple[list[Any], list[Value]] | None:
    """As `loop`, if conversion can follow it to its end. Then it may carry more than tensors."""
    return _unrolled(builder, None if trips is None else _trip_limit(trips), condition, carried, body, most)


def _trip_limit(trips: Value) -> Index:
    count = trips.builder.known(trips.node, [0] * trips.rank)
    if isinstance(count, Const):  # exporters write "no limit" as the largest int64
        return max(min(int(count.value), MAX_TRIPS + 1), 0)
    return trips.builder.read(ops.clamp(count, 0, MAX_TRIPS + 1), 0, MAX_TRIPS + 1)


def _unrolled(
    builder: Builder, limit: Index | None, going: Value | None, carried: Sequence[Value], body: Body, most: int
) -> tuple[list[Value], list[Value]] | None:
    if limit is not None and (not isinstance(limit, int) or most < limit <= MAX_TRIPS):
        return None
    steps: list[Sequence[Value]] = []
    while len(steps) != limit:
        if going is not None and not isinstance(known := builder.known(going.node, [0] * going.rank), Const):
            return None
        if going is not None and isinstance(known, Const) and not known.value:
            break
        if len(steps) == most:
            return None
        going, carried, stacked = body(builder.constant(len(steps), INT64), carried)
        steps.append(stacked)
    return (list(carried), [stack(parts) for parts in zip(*steps)]) if steps else None


def _at_run_time(
    builder: Builder, limit: Index | None, condition: Value | None, first: Sequence[Value], body: Body
) -> tuple[list[Value], list[Value]]:
    starts = 1 if condition is None else _truth(condition)
    provable = ix.high(limit) if limit is not None and ix.high(limit) <= MAX_TRIPS else None
    most, excess = provable or MAX_TRIPS, f"the loop makes more than {MAX_TRIPS:,} trips"
    shapes = [list(value.shape) for value in first]
    growing: dict[tuple[int, int], tuple[Symbol, str]] = {}  # by carried value and axis
    stacks = False
    while True:  # each trace may show that the next needs other sizes
        trip = builder.symbol(0, max(most, 1))
        slots = [_variable(builder, tuple(shape), value) for shape, value in zip(shapes, first)]
        with builder.nested() as block:
            builder.require_at_most(trip.size + 1, max(most, 1), excess)
            going, carried, stacked = body(builder.full((), trip.size, INT64), [view for _, view in slots])
            goes_on = 1 if going is None else _truth(going)
        changed = _changed_axes([view for _, view in slots], carried).difference(growing)
        for number, axis in sorted(changed):
            dims = shapes[number][axis], carried[number].shape[axis]
            bound, message = builder.bound("the size of a carried value", None, max(map(ix.high, dims)))
            growing[number, axis] = builder.symbol(0, bound), message
            shapes[number][axis] = growing[number, axis][0].size
        counted = provable is not None and starts == goes_on == 1  # then it makes exactly `limit` trips
        if stacked and not stacks and not counted:
            stacks, (most, excess) = True, builder.bound("the number of trips", provable)
        elif not changed:
            break

    def assign(values: Sequence[Value], *sizes: tuple[Symbol, Index], more: Sequence[Store] = ()) -> list[Statement]:
        dims = [(symbol, values[n].shape[axis], message) for (n, axis), (symbol, message) in growing.items()]
        guards = [Guard(ix.maximum(dim - symbol.maximum, 0), message) for symbol, dim, message in dims]
        stores = [
            Store(variable, value.node) for (variable, view), value in zip(slots, values) if value.node is not view.node
        ]
        return [*guards, Assign((*stores, *more), (*sizes, *((symbol, dim) for symbol, dim, _ in dims)))]

    inside = {trip, *changes(block), *(symbol for symbol, _ in growing.values())}
    # A size that the body computes must be the same in every trip, and is kept for the stack's shape.
    varying = [dim for value in stacked for dim in value.shape if not inside.isdisjoint(ix.symbols(dim))]
    kept = {dim: builder.symbol(0, max(ix.high(dim), 1)) for dim in dict.fromkeys(varying)}
    for dim, symbol in kept.items():
        message = f"{builder.source}: a value that it stacks changes its shape between trips"
        block.append(Guard(ix.minimum(trip.size, 1) * (symbol.size - dim), message))
    height = limit if counted and limit else trip.size
    piles = [
        _variable(builder, (height, *(kept[dim].size if dim in kept else dim for dim in value.shape)), value)
        for value in stacked
    ]
    rows = [
        Store(pile, builder.map((1, *value.shape), lambda _, *i, v=value: v[i]).node, (trip.size, *[0] * value.rank))
        for (pile, _), value in zip(piles, stacked)
    ]
    flag = builder.symbol(0, 1)
    block += assign(carried, (trip, trip.size + 1), (flag, goes_on), *((s, dim) for dim, s in kept.items()), more=rows)
    for statement in assign(first, (trip, 0), (flag, starts), *((symbol, 0) for symbol in kept.values())):
        builder.state(statement)
    builder.state(Loop(flag.size * (1 if limit is None else ix.maximum(limit - trip.size, 0)), tuple(block)))
    return [view for _, view in slots], [view for _, view in piles]


def _changed_axes(before: Sequence[Value], after: Sequence[Value]) -> set[tuple[int, int]]:
    if len(before) != len(after):
        raise ModelError(f"it carries {len(before)} values, but its body gives {len(after)}")
    for old, new in zip(before, after):
        if (old.rank, old.dtype) != (new.rank, new.dtype):
            kinds = (f"{value.dtype}{describe(value.shape)}" for value in (old, new))
            raise UnsupportedError(f"a carried value changes its rank or type, from {' to '.join(kinds)}")
    pairs = enumerate(zip(before, after))
    return {(n, axis) for n, (old, new) in pairs for axis in range(old.rank) if old.shape[axis] != new.shape[axis]}


def _truth(condition: Value) -> Index:
    """1 or 0. Only a condition that depends on data is read from the device."""
    builder = condition.builder
    builder.require_equal(ix.product(condition.shape), 1, f"its condition has shape {describe(condition.shape)}")
    holds = builder.known(condition.node, [0] * condition.rank).cast(BOOL)
    if isinstance(holds, Negative):
        return ix.minimum(ix.maximum(-holds.index, 0), 1)
    known = as_index(simplest(holds.cast(INT64)))
    return builder.read(holds, 0, 1) if known is None else known


def _variable(builder: Builder, shape: Shape, like: Value) -> tuple[Node, Value]:
    """Storage for the largest shape, and the part of it that is in use."""
    storage = builder.add(Variable(name=builder.source, dims=tuple(map(ix.high, shape)), element=like.dtype))
    return storage.node, builder.map(shape, lambda *i: storage[i])
