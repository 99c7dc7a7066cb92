"""Recognises softmax, layer norm, and anything else that reduces a row and then applies the result to it.

There is no list of spellings. Whatever only feeds one Map, and reduces along that Map's rows, joins it.
"""

from collections import Counter

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import is_float
from gpuconv.ir.expr import Expr, Load, Op, Param, replace, transform, walk
from gpuconv.ir.graph import Uses
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Map, Node, Operand, Reduce, Rows
from gpuconv.ir.shape import axes, axis_vars, flatten, unflatten
from gpuconv.passes.matching import Matcher, sources_of

_MAX_NODES = 24


def recognise_rows(node: Node, uses: Uses) -> Node | None:
    """
    before:  x ─┬───────── − ─┬─────────────────────── ÷
                └─ mean ──┘   └─ square ─ mean ─ sqrt ─┘
    after:   x ─ rows
    """
    if not isinstance(node, Map) or node.body.lookups:
        return None
    private = _private_ancestors(node, uses)
    if not any(isinstance(source, Reduce) for source in private):
        return None
    region = _Region(node, private)
    result = region.rewrite(node.body)
    if not any(isinstance(source, Reduce) for source in region.absorbed) or _finds_own_extreme(region.stages):
        return None

    inner = region.row
    outer = [axis for axis in range(len(node.shape)) if axis not in inner]
    extents = [node.shape[axis] for axis in inner]
    shape = (*(node.shape[axis] for axis in outer), ix.product(extents))
    *place, along = axes(shape)
    position = dict(zip(outer + inner, [*place, *unflatten(along, extents)]))
    bodies = [*(body for _, body in region.stages), result]
    operands = tuple(
        Operand(shape, Operand(node.shape, body).at([position[a] for a in sorted(position)])) for body in bodies
    )
    rows = Rows(
        operands=operands, ops=tuple(op for op, _ in region.stages), sources=sources_of([*region.absorbed, node])
    )
    rows = _as_stable_softmax(rows, uses) or rows
    i = axes(node.shape)
    return Map.of(Operand(node.shape, rows.at([*(i[a] for a in outer), flatten([i[a] for a in inner], extents)])))


def _finds_own_extreme(stages: list[tuple[str, Expr]]) -> bool:
    """Whether a min or max is taken of floats that need an earlier reduction, as in the ArgMax of a softmax.

    Each stage would compute those again, and may round them differently, so that none would equal the extreme.
    """
    return any(
        op in ("min", "max") and is_float(body.dtype) and any(isinstance(part, Param) for part in walk(body))
        for op, body in stages
    )


def _private_ancestors(node: Node, uses: Uses) -> set[Node]:
    """The nearby nodes that nothing needs except through `node`."""
    readers = Counter[Node]()
    found = [node]
    for member in found:
        for source in member.inputs:
            readers[source] += 1
            if readers[source] == uses[source] and isinstance(source, Map | Reduce | Rows) and len(found) < _MAX_NODES:
                found.append(source)
    return set(found[1:])


class _Region:
    """Rewrites a Map's body in terms of reductions along its rows. The first reduction met says what a row is."""

    def __init__(self, root: Map, private: set[Node]) -> None:
        self.shape, self.private = root.shape, private
        self.row: list[int] = []
        self.stages: list[tuple[str, Expr]] = []
        self.absorbed: list[Node] = []
        self._done: dict[Load, Expr | None] = {}

    def rewrite(self, x: Expr) -> Expr:
        return transform(x, rule=self._load)

    def _load(self, x: Expr) -> Expr | None:
        if not isinstance(x, Load) or x.node not in self.private or not self._always_in_range(x):
            return None
        if x not in self._done:
            self._done[x] = self._open(x)
            if self._done[x] is not None:
                self.absorbed.append(x.node)
        return self._done[x]

    @staticmethod
    def _always_in_range(load: Load) -> bool:
        """A padded or concatenated read is guarded, and the guard would not cover the reduction."""
        pairs = zip(load.indices, load.node.shape)
        return not load.lookups and all(ix.low(i) >= 0 and ix.at_most(i + 1, extent) for i, extent in pairs)

    def _open(self, load: Load) -> Expr | None:
        node = load.node
        if isinstance(node, Map):
            body = node.operands[0].at(load.indices)
            rewritten = self.rewrite(body)
            return None if rewritten is body else rewritten
        if isinstance(node, Reduce):
            along = self._along(load.indices, node.shape, ix.product(node.extents))
            if along is None:
                return None
            return self._stage(node.op, node.operands[0].at([*load.indices, *unflatten(along, node.extents)]))
        assert isinstance(node, Rows)
        if self._along(load.indices[:-1], node.shape[:-1], node.shape[-1]) != load.indices[-1]:
            return None
        known: dict[Expr, Expr] = {}
        for number, (op, operand) in enumerate(zip(node.ops, node.operands)):
            known[Param(number, operand.body.dtype)] = self._stage(op, replace(operand.at(load.indices), known))
        return replace(node.operands[-1].at(load.indices), known)

    def _along(self, place: tuple[Index, ...], places: tuple[Index, ...], length: Index) -> Index | None:
        """The position within a row, if `place` picks one of `places` for each of the root's rows."""
        used = frozenset().union(*map(ix.variables, place))
        row = [axis for axis, var in enumerate(axis_vars(self.shape)) if var not in used and var.extent != 1]
        extents = [self.shape[axis] for axis in row]
        if not row or row != (self.row or row) or ix.product(extents) != length:
            return None
        if ix.product(places) * length != ix.product(self.shape):
            return None
        self.row = row
        return flatten([axes(self.shape)[axis] for axis in row], extents)

    def _stage(self, op: str, body: Expr) -> Expr:
        stage = (op, self.rewrite(body))
        if stage not in self.stages:
            self.stages.append(stage)
        return Param(self.stages.index(stage), body.dtype)


def _as_stable_softmax(rows: Rows, uses: Uses) -> Rows | None:
    """exp(x) / sum(exp(x)) is a softmax too, only without the shift that keeps it from overflowing."""
    weight = rows.operands[0].body
    if rows.ops != ("add",) or rows.operands[1].body is not weight / Param(0, weight.dtype):
        return None
    matcher = Matcher(Counter({node: uses[node] - 1 for node in rows.inputs}))
    power = matcher.open(weight)
    if not isinstance(power, Op) or power.name != "exp":
        return None
    return Rows.softmax(Operand(rows.shape, power.args[0]), matcher.sources(rows))
