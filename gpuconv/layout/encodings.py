"""The one pass that decides how tensors are stored. Everything after it only reads `Node.encoding`.

Weights that float16 holds exactly are always stored so, and so is state that the model declares as float16.
`--precision fp16` adds what can be shown to survive it: values of a known, ordinary size, which nothing magnifies.
"""

import dataclasses
import math

import numpy as np

from gpuconv.ir import index as ix
from gpuconv.ir.control import Store
from gpuconv.ir.dtypes import FLOAT16, FLOAT32, Encoding, is_integer
from gpuconv.ir.expr import Check, Choose, Const, Expr, Load, Op, Param, walk
from gpuconv.ir.graph import Graph, with_inputs
from gpuconv.ir.nodes import (
    Attention,
    Constant,
    Foreign,
    Input,
    Map,
    MatMul,
    Node,
    Quantized,
    Reduce,
    Rows,
    Variable,
    Weights,
)
from gpuconv.ir.shape import max_elements
from gpuconv.options import Destination
from gpuconv.passes.narrow import unrounded

_MIN_ELEMENTS = 1 << 12  # biases and norms are small, and sensitive
_LEAST, _MOST = 1e-3, 1e4  # a tensor whose size lies outside this would lose digits, or come near overflow
_MOST_OFFSET = 1e3  # added to a value, this leaves float16 nothing after the point
_MAX_WINDOW = 256
_CHUNK = 1 << 18
_PERIODIC = frozenset(["sin", "cos", "tan", "rem"])
_GROWING = frozenset(["exp", "expm1", "pow", "sinh", "cosh"])
_STEEP = _GROWING | {"floor", "ceil", "trunc", "round", "log", "rsqrt", "bitcast"}


def assign_encodings(graph: Graph, destination: Destination) -> Graph:
    spared = _spared(graph, destination) if destination.half or destination.max_size else set(graph.nodes)
    halves: set[Node] = {n for n in graph.nodes if isinstance(n, Weights) and _suits_weights(n, n not in spared)}
    if Encoding.FLOAT16.label in destination.traits.encodings:
        tame = _tame(graph) - spared if destination.half else set()
        halves |= (tame - set(graph.roots)) | _half_state(graph, tame)
    halves -= {source for node in graph.nodes if isinstance(node, Foreign) for source in node.inputs}
    replaced: dict[Node, Node] = {}
    for node in dict.fromkeys([*graph.inputs, *graph.nodes]):
        new = with_inputs(node, replaced)
        if node in halves and (isinstance(node, Weights) or (node.shape and node.shape[-1] % 4 == 0)):
            new = dataclasses.replace(new, encoding=Encoding.FLOAT16)
        if new is not node:
            replaced[node] = new
    return graph.replacing(replaced)


def _suits_weights(node: Weights, may_round: bool) -> bool:
    """For quantised weights, the encoding is that of their scales."""
    if node.dtype != FLOAT32 or max_elements(node.shape) < _MIN_ELEMENTS:
        return False
    data = node.scales if isinstance(node, Quantized) else node.values()
    may_round = may_round and not (isinstance(node, Quantized) and node.zeros_in_scales)
    if data.dtype == FLOAT16:
        may_round = False  # there is nothing to round, and numpy is slow to compare halves
    if may_round and _LEAST < max(data.max(), -data.min()) < _MOST:
        return True
    chunks = np.nditer(data, ["external_loop", "buffered"], buffersize=_CHUNK)
    with np.errstate(over="ignore"):
        return all(_is_float16(np.asarray(chunk)) for chunk in chunks)


def _is_float16(data: np.ndarray) -> bool:
    half = data.astype(FLOAT16, copy=False)
    return (half is data or np.array_equal(half, data)) and int((half.view(np.uint16) & 0x7FFF).max()) < 0x7C00


def _half_state(graph: Graph, tame: set[Node]) -> set[Node]:
    """A cache is written once. Any other state would be rounded again at every run."""
    stores: dict[Node, list[Store]] = {}
    for store in graph.stores:
        stores.setdefault(store.variable, []).append(store)
    state = [node for node in graph.inputs if isinstance(node, Variable)]
    caches = {node for node, own in stores.items() if all(s.adds_rows and s.value in tame for s in own)}
    return {node for node in state if node.declared == FLOAT16 or (node in caches and not node.shared)}


def _spared(graph: Graph, destination: Destination) -> set[Node]:
    """What the user exempts, and what a later operation would magnify the rounding of."""
    spared: set[Node] = set()
    angles: set[Node] = set()  # an angle of 3,000 needs every digit of all that it is computed from
    steep: set[Node] = set()
    for node in reversed(graph.nodes):
        if isinstance(node, Foreign) or not destination.keep_fp32.isdisjoint(node.sources):
            spared.update([node, *node.inputs])
        if node in angles and not isinstance(node, Rows):
            angles.update(node.inputs)
        if node in steep and isinstance(node, Map):
            steep.update(node.inputs)
        for part in (part for operand in node.operands for part in walk(unrounded(operand.body))):
            if isinstance(part, Op) and part.name in _PERIODIC:
                angles.update(load.node for load in part.loads)
            steep.update(load.node for x in _magnified(part) for load in x.loads)
    return spared | angles | steep


def _magnified(x: Expr) -> tuple[Expr, ...]:
    if not isinstance(x, Op):
        return ()
    if x.name in ("eq", "lt", "le"):  # rounding keeps a sign
        return () if any(isinstance(arg, Const) and arg.value == 0 for arg in x.args) else x.args
    if x.name in ("div", "quotient"):
        return x.args[1:]
    return x.args if x.name in _STEEP or (x.name == "cast" and is_integer(x.dtype)) else ()


def _tame(graph: Graph) -> set[Node]:
    """Activations: not masks, scores or long sums, nor what is as small as the model's input may be."""
    floors: dict[Node, float] = {}
    bounded: set[Node] = set()
    for node in graph.nodes:
        floors[node] = _floor(node, floors)
        computed = [source for source in node.inputs if not isinstance(source, Weights)]
        if isinstance(node, MatMul):
            ordinary = all(isinstance(source, Weights) for source in node.operands[1].inputs)
        elif isinstance(node, Reduce):
            ordinary = node.count > 1 and max_elements(node.extents) <= _MAX_WINDOW
        elif isinstance(node, Map):
            body = unrounded(node.body)
            computed = [source for source in computed if not _is_factor_from_a_table(source, body)]
            ordinary = bool(computed) and bounded.issuperset(computed) and not _may_be_huge(body, floors)
        else:
            ordinary = isinstance(node, Rows | Attention) and node.kind != "softmax"
        if ordinary and node.dtype == FLOAT32:
            bounded.add(node)
    return {node for node in bounded if floors[node] >= _LEAST}


def _is_factor_from_a_table(source: Node, body: Expr) -> bool:
    """Such as the sines that rotate a query. The model's own constants bound it."""
    floats = [node for node in source.inputs if node.dtype == FLOAT32]
    if not isinstance(source, Map) or len(floats) != 1 or not isinstance(floats[0], Constant):
        return False
    if any(isinstance(part, Op) and part.dtype == FLOAT32 for part in walk(source.body)):
        return False
    users = (x for x in walk(body) if any(isinstance(arg, Load) and arg.node is source for arg in x.args))
    return all(isinstance(x, Op) and x.name == "mul" for x in users) and _typical(floats[0].data) <= 1


def _may_be_huge(x: Expr, floors: dict[Node, float]) -> bool:
    return any(
        (isinstance(part, Op) and part.name in _GROWING)
        or (isinstance(part, Const) and part.dtype == FLOAT32 and not abs(part.value) < _MOST_OFFSET)
        or (isinstance(part, Load) and isinstance(part.node, Weights) and not floors[part.node] < _MOST_OFFSET)
        for part in walk(x)
    )


def _floor(node: Node, floors: dict[Node, float]) -> float:
    """Roughly how large the elements are, however small the model's float inputs. Biases and tables give that."""
    if isinstance(node, Quantized):
        return _typical(node.scales) * 2 ** (node.bits - 2)
    if isinstance(node, Constant):
        return _typical(node.data)
    if isinstance(node, Input | Foreign):
        return float(isinstance(node, Variable) or node.dtype != FLOAT32)
    sizes: list[float] = []
    length = ix.high(node.operands[0].shape[-1]) if node.operands[0].shape else 1
    for operand in node.operands:
        sizes.append(_size(unrounded(operand.body), floors, [size * length for size in sizes], {}))
    if isinstance(node, MatMul):
        return min(sizes[0] * sizes[1] * math.sqrt(length), 1)
    return min(sizes[-1], 1)


def _typical(data: np.ndarray) -> float:
    sample = np.abs(data.flat[:: max(data.size // 1024, 1) | 1].astype(np.float64))
    return float(np.hypot.reduce(sample, initial=0)) / math.sqrt(max(len(sample), 1))


def _size(x: Expr, floors: dict[Node, float], params: list[float], done: dict[Expr, float]) -> float:
    if isinstance(x, Const):
        return abs(x.value) if math.isfinite(x.value) else 0
    if isinstance(x, Load):
        return floors[x.node]
    if isinstance(x, Param):
        return params[x.number]
    if x.dtype != FLOAT32 or not isinstance(x, Op | Choose | Check):
        return 1
    if x not in done:
        name = x.name if isinstance(x, Op) else "select"
        args = [_size(arg, floors, params, done) for arg in x.args[name == "select" :]]
        if name in ("min", "max", "select"):  # a bound or a fill says nothing of the other values
            args = [size for size, arg in zip(args, x.args[name == "select" :]) if not isinstance(arg, Const)] or args
        if name in ("mul", "div", "quotient"):
            done[x] = args[0] * args[1] if name == "mul" else args[0] / (args[1] or 1)
        elif name in ("sqrt", "rsqrt"):
            done[x] = math.sqrt(args[0]) if name == "sqrt" else 1 / math.sqrt(args[0] or 1)
        else:
            done[x] = 1 if name in ("sigmoid", "exp", "cos", "cosh", "log") else max(args)
    return done[x]
