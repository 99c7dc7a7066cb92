"""TensorFlow's branches and loops, which carry lists as well as tensors.

Those that conversion can decide are followed there, and cost a run nothing.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from gpuconv.caps import MAX_TRIPS
from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.tensorflow.arguments import decided, element
from gpuconv.importers.tensorflow.tensor_list import TensorList
from gpuconv.ir import index as ix
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.control import Statement, changes
from gpuconv.ir.dtypes import INT64, is_integer
from gpuconv.ir.expr import Const, Expr, Negative, Op, as_index
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn import control

Function = Callable[[Sequence[Any]], list[Any]]  # calling it builds its results
Side = Callable[[], Sequence[Any]]

_MAX_UNROLLED = 2048


def branch(condition: Value, then: Side, otherwise: Side) -> list[Any]:
    if (taken := decided(condition)) is not None:
        return list(then() if taken else otherwise())
    builder = condition.builder
    # Both sides are traced first: an empty list on one takes its shape from the other.
    sides = [control.trace(builder, side) for side in (then, otherwise)]
    valid = [results for _, results in sides if not isinstance(results, ModelError)]
    if len(set(map(len, valid))) > 1:
        raise ModelError("its branches give different numbers of results")
    pairs = list(zip(*valid))
    merging = [n for n, pair in enumerate(pairs) if len(pair) == 1 or not _same(*pair)]
    inside = changes(sides[0][0] + sides[1][0])

    def replay(block: list[Statement], results: Sequence[Any] | ModelError) -> list[Value]:
        if isinstance(results, ModelError):
            raise results
        builder.frame.statements += block
        return [_tensor(_shaped(results[n], pairs[n], inside)) for n in merging]

    merged = dict(zip(merging, control.branch(condition, *(partial(replay, *side) for side in sides))))
    return [_like(pair[0], merged[n]) if n in merged else pair[0] for n, pair in enumerate(pairs)]


def loop(builder: Builder, condition: Function, body: Function, first: Sequence[Any]) -> list[Any]:
    """Unroll the loop as far as conversion can follow it, and leave the rest to the run."""
    state, stated = list(first), len(builder.frame.statements)
    for _ in range(_MAX_UNROLLED + 1):
        going = decided(condition(state)[0])
        if going is None:
            break
        if not going:
            return state
        state = _next(body, state)
    # The trips so far are dropped, unless they left statements that would run twice.
    plan = _Loop(builder, condition, body, list(first) if len(builder.frame.statements) == stated else state)
    while True:
        try:
            return plan.build()
        except _Revised:
            continue


def _next(body: Function, state: Sequence[Any]) -> list[Any]:
    if len(results := body(state)) != len(state):
        raise ModelError(f"it carries {len(state)} values, but its body gives {len(results)}")
    return results


class _Revised(Exception):
    """A trace showed that less is known about the loop than was assumed."""


@dataclass
class _Loop:
    """A loop at run time. TensorFlow carries everything round it: weights, sizes and counters too.

    Each value is assumed to stand still, until a trace shows that it counts or varies. Counters that reach a limit
    become sizes, so that neither they nor the test of them need the device.
    """

    builder: Builder
    condition: Function
    body: Function
    first: list[Any]
    steps: dict[int, int] = field(default_factory=dict)  # what each counter gains on a trip
    varying: list[int] = field(default_factory=list)
    limit: tuple[Index, bool] | None = None  # the most trips, and whether nothing else can end the loop

    def build(self) -> list[Any]:
        trips = None if self.limit is None else self.builder.full((), self.limit[0], INT64)
        going = None if self._counted else self.condition(self.first)[0]
        # The loop also carries its number of trips, for the last values of the counters.
        carried = [self.builder.constant(0, INT64), *(_tensor(self.first[n]) for n in self.varying)]
        (count, *last), _ = control.loop(self.builder, trips, going, carried, self._trip, unroll=0)
        if self.limit and self._counted:
            return self._state(self.limit[0], last)
        counters = {n: self.first[n] + count.cast(self.first[n].dtype) * step for n, step in self.steps.items()}
        return [counters.get(n, x) for n, x in enumerate(self._state(0, last))]

    @property
    def _counted(self) -> bool:
        return self.limit is not None and self.limit[1]

    def _state(self, trip: Index, tensors: Sequence[Value]) -> list[Any]:
        state = list(self.first)
        for n, step in self.steps.items():
            (start,) = state[n].indices("a counter")
            state[n] = self.builder.full(state[n].shape, start + trip * step, state[n].dtype)
        for n, x in zip(self.varying, tensors):
            state[n] = _like(state[n], x)
        return state

    def _trip(self, number: Value, carried: Sequence[Value]) -> tuple[Value | None, list[Value], list[Value]]:
        (trip,), tensors = number.indices("the trip"), carried[1:]
        own = _symbols(tensors) - _symbols([_tensor(self.first[n]) for n in self.varying])
        if self.steps:
            self._check_limit(tensors, own)
        before = self._state(trip, tensors)
        after = _next(self.body, before)
        self._check_values(before, after, {*own, *ix.symbols(trip), *changes(self.builder.frame.statements)})
        going = None if self._counted else self.condition(after)[0]
        return going, [number + 1, *(_tensor(after[n]) for n in self.varying)], []

    def _check_values(self, before: Sequence[Any], after: Sequence[Any], inside: Collection[Any]) -> None:
        wrong = [
            n
            for n, (old, new) in enumerate(zip(before, after))
            if n not in self.varying and (_gain(old, new) != self.steps[n] if n in self.steps else not _same(old, new))
        ]
        for n in wrong:
            gain = _gain(before[n], after[n])
            if self.steps.pop(n, None) is None and gain is not None:
                self.steps[n] = gain
            else:
                self.varying.append(n)
                self.first[n] = _shaped(self.first[n], [after[n]], inside)
        if wrong:
            self.limit = None
            raise _Revised

    def _check_limit(self, tensors: Sequence[Value], own: Collection[Any]) -> None:
        trip = self.builder.symbol(0, MAX_TRIPS)
        with self.builder.nested() as block:
            tests = list(_conjuncts(element(self.condition(self._state(trip.size, tensors))[0])))
        inside = {trip, *own, *changes(block)}
        limits = [n for test in tests if (n := _trips(test, trip)) is not None and inside.isdisjoint(ix.symbols(n))]
        found = (reduce(ix.minimum, limits), len(limits) == len(tests)) if limits else None
        if found is None or self.limit not in (None, found):
            self.varying, self.steps, self.limit = [*self.varying, *self.steps], {}, None
            raise _Revised
        if self.limit is None:
            self.limit = found
            raise _Revised


def _conjuncts(x: Expr) -> Iterator[Expr]:
    if isinstance(x, Op) and x.name == "and":
        for part in x.args:
            yield from _conjuncts(part)
    elif not (isinstance(x, Const) and x.value):
        yield x


def _trips(test: Expr, trip: ix.Symbol) -> Index | None:
    """For how many trips a test holds, if it is `step × trip < size`."""
    if not isinstance(test, Negative):
        return None
    start = ix.substitute(test.index, {trip: 0})
    step = ix.substitute(test.index, {trip: 1}) - start
    if not isinstance(step, int) or step <= 0 or test.index != start + trip.size * step:
        return None
    return ix.maximum(ix.ceil_div(-start, step), 0)


def _gain(old: Any, new: Any) -> int | None:
    """The difference of two integers that follow from sizes, if it is fixed."""
    if not all(isinstance(x, Value) and is_integer(x.dtype) and ix.product(x.shape) == 1 for x in (old, new)):
        return None
    a, b = as_index(element(old)), as_index(element(new))
    gain = None if a is None or b is None or old.shape != new.shape else b - a
    return gain if isinstance(gain, int) else None


def _same(a: Any, b: Any) -> bool:
    return a.node is b.node if isinstance(a, Value) and isinstance(b, Value) else a is b or a == b


def _symbols(tensors: Sequence[Value]) -> set[ix.Symbol]:
    return {symbol for x in tensors for size in x.shape for symbol in ix.symbols(size)}


def _shaped(x: Any, others: Sequence[Any], inside: Collection[Any]) -> Any:
    """Give an empty list the elements that it will hold. `inside` are the sizes that do not exist yet."""
    for other in others:
        if isinstance(x, TensorList) and x.element_shape is None and (shape := other.element_shape) is not None:
            if any(symbol in inside for size in shape for symbol in ix.symbols(size)):
                raise UnsupportedError(f"it fills a list with elements {describe(shape)}, whose shape may change")
            return x.shaped_like(shape)
    return x


def _tensor(x: Any) -> Value:
    if not isinstance(x, Value | TensorList):
        raise UnsupportedError("a branch or a loop that the data decides cannot carry a complex tensor")
    return x.stacked() if isinstance(x, TensorList) else x


def _like(original: Any, x: Value) -> Any:
    return original.holding(x) if isinstance(original, TensorList) else x
