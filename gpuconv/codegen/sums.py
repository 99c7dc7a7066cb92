"""A reduction or a matrix product computed by one thread, for targets that have no workgroups."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import reduce

import numpy as np

from gpuconv.codegen.emitter import Emitter
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import DType
from gpuconv.ir.expr import Expr, walk
from gpuconv.ir.index import Call, Index, Var
from gpuconv.ir.lanes import LANE, LANE_VAR, has_lanes, is_vector, lane_of, reads_whole_vectors
from gpuconv.ir.nodes import Operand, Reduce, neutral
from gpuconv.ir.shape import Shape, axis_vars

_MAX_UNROLLED = 9

Element = Callable[[Sequence[Index]], Expr]


def serial_sums(out: Emitter, node: Reduce, positions: Sequence[Sequence[Index]]) -> list[Expr]:
    """The results at several positions, in one loop so that they share loads. Positions may hold lanes."""
    operand, extents = node.operands[0], node.extents

    def at(position: Sequence[Index]) -> Element:
        return lambda inner: operand.at([*position, *inner])

    probe = [Var(f"probe{axis}", extent).index for axis, extent in enumerate(extents)]
    if extents[-1] % 4 != 0 or all(is_vector(x := at(p)(probe)) and reads_whole_vectors(x) for p in positions):
        return _accumulate(out, node.op, node.dtype, extents, list(map(at, positions)))

    # The data lies along the sum, so the lanes run that way, and each result gets a vector of partial sums.
    spread = [
        [[ix.substitute(i, {LANE_VAR: n}) for i in p] for n in range(4)] if has_lanes(p) else [list(p)]
        for p in positions
    ]
    along = [*probe[:-1], Var("probe", extents[-1] // 4).index * 4 + LANE]
    if not reads_whole_vectors(at(spread[0][0])(along)):
        return _accumulate(out, node.op, node.dtype, extents, list(map(at, positions)))

    def vectors(position: Sequence[Index]) -> Element:
        return lambda inner: at(position)([*inner[:-1], inner[-1] * 4 + LANE])

    elements = [vectors(position) for group in spread for position in group]
    partials = iter(_accumulate(out, node.op, node.dtype, (*extents[:-1], extents[-1] // 4), elements))
    results = []
    for group in spread:
        totals = [
            _combine(node.op, [lane_of(partial, n) for n in range(4)]) for partial in (next(partials) for _ in group)
        ]
        packed = len(totals) > 1
        results.append(
            out.snapshot(out.pack(list(map(out.value, totals)), node.dtype), node.dtype, True) if packed else totals[0]
        )
    return results


def _combine(op: str, values: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: Expr.apply(op, a, b), values)


def _accumulate(out: Emitter, op: str, dtype: DType, extents: Shape, elements: Sequence[Element]) -> list[Expr]:
    """Loops over the outer extents, and unrolls the inner ones while they are short."""
    looped = len(extents)
    while looped and isinstance(inner := ix.product(extents[looped - 1 :]), int) and inner <= _MAX_UNROLLED:
        looped -= 1
    taps = list(np.ndindex(*map(ix.high, extents[looped:])))
    probe = [Var(f"probe{axis}", extent).index for axis, extent in enumerate(extents)]

    def terms(number: int, outer: Sequence[Index]) -> list[Expr]:
        return [elements[number]([*outer, *tap]) for tap in taps]

    return looped_sums(out, op, dtype, extents[:looped], [is_vector(element(probe)) for element in elements], terms)


def looped_sums(
    out: Emitter,
    op: str,
    dtype: DType,
    loops: Shape,
    widths: Sequence[bool],
    terms: Callable[[int, Sequence[Index]], list[Expr]],
) -> list[Expr]:
    """A sum for each of `widths`, which says whether it is a vector. `terms` takes its number and the counters."""
    if not loops:
        return [_combine(op, terms(number, ())) for number in range(len(widths))]
    totals = [out.accumulator(neutral(op, dtype), wide) for wide in widths]
    with ExitStack() as nest:
        outer = [nest.enter_context(out.loop("k", extent)) for extent in loops]
        for number, total in enumerate(totals):
            out.update(total, op, terms(number, outer))
    return [out.settled(total) for total in totals]


def window_period(operand: Operand) -> int | None:
    """How many channels a tap has, if the last axis runs over a convolution's taps and channels."""
    along = axis_vars(operand.shape)[-1]
    indices = (index for part in walk(operand.body) for index in part.indices)
    atoms = (atom for index in indices for monomial, _ in ix.terms(index) for atom in monomial)
    periods = [atom.b for atom in atoms if isinstance(atom, Call) and atom.op == "%" and atom.a == along.index]
    return max((b for b in periods if isinstance(b, int) and along.extent % b == 0), default=None)


def nest_sum(node: Reduce) -> Reduce:
    """A convolution's one long sum as a loop over taps around a loop over channels, which then needs no division."""
    operand = node.operands[0]
    period = window_period(operand)
    if period is None or period <= 4:
        return node
    shape = (*operand.shape[:-1], operand.shape[-1] // period, period)
    nested = Operand.trace(shape, lambda *i: operand.at([*i[:-2], i[-2] * period + i[-1]]))
    return dataclasses.replace(node, operands=(nested,), count=node.count + 1)
