"""Finds the weights that can be quantised, and puts codes in their place."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.expr import Expr
from gpuconv.ir.graph import Graph, Uses, with_loads
from gpuconv.ir.index import Index
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Codes, Conv, Map, MatMul, Node, Operand, Quantized
from gpuconv.ir.shape import axis_vars, flatten, max_elements, unflatten
from gpuconv.passes.cleanup import is_static
from gpuconv.passes.matching import embeddings

_MIN_ELEMENTS = 1 << 12
_MIN_LENGTH = 32
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Use:
    """How a node reads weights: as `rows` [N, K] or [G, N, K], each of which it sums along or looks up."""

    node: Node
    rows: Operand
    replace: Callable[[Node, Node], Node]  # the node, reading other weights of that shape
    table: Node | None = None  # what it looks up


@dataclass(eq=False)
class Tensor:
    """Equal weights are one tensor wherever they are read, as a decoder's table and its last product are."""

    key: str  # a hash of the content, which is the same in every import of the model
    powers: np.ndarray  # the mean square of each row
    peak: float
    uses: list[Use] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(ix.high, self.uses[0].rows.shape))

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(name for use in self.uses for name in use.node.sources[-1:]))

    def values(self) -> np.ndarray:
        """As [rows, K]."""
        return _values(self.uses[0].rows)


def find_tensors(graphs: Iterable[Graph], keep: frozenset[str] = frozenset(), *, short: bool = False) -> list[Tensor]:
    """But for those that a node in `keep` reads. `short` adds small tables."""
    tensors: dict[str, Tensor] = {}
    known: dict[Operand, Tensor] = {}
    for use in (use for graph in graphs for node in graph.nodes for use in _uses(node, short)):
        if use.rows not in known:
            new = _summary(use.rows)
            known[use.rows] = tensors.setdefault(new.key, new)
        known[use.rows].uses.append(use)
    usable = (tensor for tensor in tensors.values() if np.isfinite(tensor.powers).all())
    return [tensor for tensor in usable if all(keep.isdisjoint(use.node.sources) for use in tensor.uses)]


def families(tensors: Sequence[Tensor]) -> list[list[Tensor]]:
    """Products of one input, such as attention's three, can run as one only if their weights share a format."""
    groups: dict[object, list[Tensor]] = {}
    for tensor in tensors:
        node = tensor.uses[0].node
        groups.setdefault(node.operands[0] if isinstance(node, MatMul) else tensor, []).append(tensor)
    return list(groups.values())


def with_codes(graph: Graph, codes: Mapping[Tensor, Quantized], fired: Counter[str]) -> Graph:
    changes: dict[Node, list[tuple[Use, Node]]] = {}
    for tensor, new in codes.items():
        for use in tensor.uses:
            changes.setdefault(use.node, []).append((use, new))
    turns = iter(graph.nodes)

    def quantize_weights(node: Node, uses: Uses) -> Node:
        for use, new in changes.get(next(turns), ()):
            node = use.replace(node, new)
        return node

    return graph.rewrite(quantize_weights, fired)


def _values(rows: Operand) -> np.ndarray:
    return evaluate(Map.of(rows)).reshape(-1, ix.high(rows.shape[-1]))


def _summary(rows: Operand) -> Tensor:
    data, digest = _values(rows), hashlib.sha256(repr(rows.shape).encode())
    powers, peaks = [], list[float]()
    for start in range(0, len(data), step := max(_CHUNK // data.shape[1], 1)):
        digest.update((part := np.ascontiguousarray(data[start : start + step])).data)
        powers.append(np.square(part, dtype=np.float64).mean(1))
        peaks += part.max(), -part.min()
    return Tensor(digest.hexdigest(), np.concatenate(powers), float(max(peaks)))


def _uses(node: Node, short: bool) -> list[Use]:
    uses = [_lookup(node, table) for table in dict.fromkeys(load.node for load in embeddings(node, short=short))]
    if node.dtype == FLOAT32 and (isinstance(node, MatMul) or (isinstance(node, Conv) and not node.is_narrow)):
        uses.append(_convolution(node) if isinstance(node, Conv) else _product(node))
    return [use for use in uses if _is_worth_it(use.rows)]


def _is_worth_it(rows: Operand) -> bool:
    if not is_static(rows) or any(isinstance(source, Codes | Quantized) for source in rows.inputs):
        return False
    held = sum(max_elements(source.shape) for source in rows.inputs)
    return rows.shape[-1] >= _MIN_LENGTH and _MIN_ELEMENTS <= max_elements(rows.shape) <= 4 * held


def _lookup(node: Node, table: Node) -> Use:
    def replace(node: Node, new: Node) -> Node:
        return with_loads(node, lambda load: new.at(load.indices) if load.node is table else None)

    return Use(node, table.read(), replace, table)


def _product(node: Node) -> Use:
    b = node.operands[1]
    batch = [axis for axis, var in enumerate(axis_vars(b.shape)[:-2]) if var in b.body.variables]
    counts = [b.shape[axis] for axis in batch]

    def element(g: Index, n: Index, k: Index) -> Expr:
        place = dict(zip(batch, unflatten(g, counts)))
        return b.at([*(place.get(axis, 0) for axis in range(len(b.shape) - 2)), k, n])

    def place(i: Sequence[Index]) -> list[Index]:
        return [flatten([i[axis] for axis in batch], counts), i[-1], i[-2]]

    return _summed(node, (ix.product(counts), b.shape[-1], b.shape[-2]), element, place)


def _convolution(node: Conv) -> Use:
    filters = node.operands[1]
    taps, width = filters.shape[:-1], filters.shape[-1] // node.groups
    return _summed(
        node,
        (node.groups, width, ix.product(taps)),
        lambda g, n, k: filters.at([*unflatten(k, taps), g * width + n]),
        lambda i: [i[-1] // width, i[-1] % width, flatten(i[:-1], taps)],
    )


def _summed(
    node: Node, shape: Sequence[Index], element: Callable[..., Expr], place: Callable[[Sequence[Index]], list[Index]]
) -> Use:
    """`element` reads the right operand as [G, N, K], and `place` is its inverse. A lone G is dropped."""

    def replace(node: Node, new: Node) -> Node:
        right = Operand.trace(node.operands[1].shape, lambda *i: new.at(place(i)[-len(new.shape) :]))
        return dataclasses.replace(node, operands=(node.operands[0], right))

    rows = Operand.trace(shape[1:], lambda n, k: element(0, n, k)) if shape[0] == 1 else Operand.trace(shape, element)
    return Use(node, rows, replace)
