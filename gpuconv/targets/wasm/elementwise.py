"""Maps, and sums over a small window, which are unrolled."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL
from gpuconv.ir.expr import Choose, Expr, all_of, const, replace, walk
from gpuconv.ir.index import Index, Var
from gpuconv.ir.lanes import LANE
from gpuconv.ir.nodes import Reduce
from gpuconv.targets.wasm.loops import Loops

_MAX_WINDOW = 49
_MANY_ROWS = 16


def is_window(node: Reduce) -> bool:
    window = ix.product(node.extents)
    return isinstance(window, int) and window <= (_MAX_WINDOW if node.count > 1 else 4)


def write_elementwise(out: Loops) -> None:
    shape = out.kernel.anchor.shape
    *rows, length = shape or (1,)
    if out.typical(ix.product(rows)) < _MANY_ROWS and out.typical(length) > 1024 and length % 4 == 0:
        with out.items([*rows, length // 4]) as place:
            position = [*place[:-1], place[-1] * 4 + LANE]
            out.store(position, _element(out, position))
        return
    with out.items(rows) as place:
        # Most windows touch no padding. One test for the row spares them a branch for every tap.
        probe = Var("probe", length)
        choices = (
            part.args[0]
            for part in walk(_element(out, [*place, probe.index][: len(shape)]))
            if isinstance(part, Choose)
        )
        settled = list(dict.fromkeys(c for c in choices if probe not in c.variables and not c.loads))
        if not settled or not isinstance(out.kernel.anchor, Reduce):
            _row(out, place, length, [])
            return
        with out.when(all_of(settled)):
            _row(out, place, length, settled)
            out.code.divide(") (else")
            _row(out, place, length, [])


def _row(out: Loops, place: list[Index], length: Index, known: list[Expr]) -> None:
    """Whole vectors, then what is left over."""
    rank = len(out.kernel.anchor.shape)

    def compute(position: list[Index]) -> Expr:
        return replace(_element(out, position[:rank]), dict.fromkeys(known, const(True, BOOL)))

    def hoisted(column: Index) -> list[Expr]:
        """Not a window's weights, which would fill the registers."""
        return [] if isinstance(out.kernel.anchor, Reduce) else [compute([*place, column * 4 + LANE])]

    if ix.high(length) >= 4:
        with out.hoisting_loop("column", length // 4, hoisted) as column:
            position = [*place, column * 4 + LANE]
            out.store(position, compute(position), whole=True)
    if length % 4 != 0:
        with out.loop("rest", length % 4) as rest:
            position = [*place, out.variable("column", length, out.index(length // 4 * 4 + rest))]
            out.store(position[:rank], compute(position))


def _element(out: Loops, position: Sequence[Index]) -> Expr:
    anchor = out.kernel.anchor
    if not isinstance(anchor, Reduce):
        return anchor.operands[0].at(position)
    taps = [anchor.operands[0].at([*position, *tap]) for tap in np.ndindex(*map(ix.high, anchor.extents))]
    return reduce(lambda total, tap: Expr.apply(anchor.op, total, tap), taps)
