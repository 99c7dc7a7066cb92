"""Which products can run as int8 dot products, and the parts of their operands that the template needs."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import BOOL, FLOAT32, INT32, UINT32, Encoding
from gpuconv.ir.expr import Choose, Const, Expr, Load, Op, const, walk
from gpuconv.ir.index import Index, Var
from gpuconv.ir.lanes import LANE, is_vector, reads_whole_vectors
from gpuconv.ir.nodes import MatMul, Node, Operand
from gpuconv.ir.rounded import BLOCK, Rounded
from gpuconv.ir.shape import axes, axis_vars
from gpuconv.layout.codes import code_at, dequantized

_LEAST_ROWS, _LEAST_DEPTH, _MOST_DEPTH = 16, 16, 1 << 15
_ALWAYS: Expr = const(True, BOOL)


class Codes(NamedTuple):
    """An operand as (code + offset) × scale. The codes are unsigned, and `word` holds them."""

    word: Load
    bits: int
    offset: Expr
    scale: Expr | None
    inside: Expr = _ALWAYS  # elsewhere the operand is 0


def weights_at(b: Operand, g: Index, k: Index, n: Index) -> Codes | None:
    """For a k at the start of a word."""
    x = b.at([g, k, n])
    word = max((load for load in x.loads if load.dtype == UINT32), key=lambda load: load.node.max_bytes, default=None)
    if word is None or any(isinstance(part, Choose) for part in walk(x)):
        return None
    for bits in 4, 8:
        lifted = dequantized(word, 0, bits, const(-(1 << bits), FLOAT32), const(1, FLOAT32))
        if found := _affine(x, lifted) or _affine(x, code_at(word, 0, bits).bitcast(INT32)):
            return Codes(word, bits, found[0] + (1 << bits) * (lifted in walk(x)), found[1])
    return None


def bytes_at(a: Operand, g: Index, m: Index, k: Index) -> Codes | None:
    """For activations that are stored as bytes. Here `word` is the load of the codes themselves."""
    x, inside = a.at([g, m, k]), _ALWAYS
    if isinstance(x, Choose) and isinstance(x.args[2], Const) and x.args[2].value == 0 and not x.args[0].loads:
        inside, x = x.args[:2]
    load = next((load for load in x.loads if load.node.encoding is Encoding.BYTE), None)
    found = _affine(x, load) if load and not load.lookups else None
    return Codes(load, 8, *found, inside) if load and found else None


def _affine(x: Expr, leaf: Expr) -> tuple[Expr, Expr | None] | None:
    if x is leaf:
        return const(0, x.dtype), None
    if not isinstance(x, Op) or not (inner := _affine(x.args[0], leaf)) or inner[1] is not None:
        return None
    if x.name == "cast":
        return inner[0].cast(x.dtype), None
    if x.name not in ("add", "sub", "mul") or leaf in walk(other := x.args[1]):
        return None
    return (inner[0], other) if x.name == "mul" else (Expr.apply(x.name, inner[0], other), None)


def whole(x: Expr) -> Expr | None:
    """As int32, if it is plainly a whole number."""
    if x.dtype == INT32 or (isinstance(x, Const) and float(x.value).is_integer()):
        return x.cast(INT32)
    if not isinstance(x, Op) or x.name not in ("cast", "add", "sub"):
        return None
    parts = [part for arg in x.args if (part := whole(arg)) is not None]
    return None if len(parts) < len(x.args) else parts[0] if x.name == "cast" else Expr.apply(x.name, *parts)


def _holds_for(run: int, depth: Index, codes: Callable[[Index], Codes | None]) -> bool:
    """Whether one offset and one scale serve each run of that many steps of K, or with a run of 0, all of K."""
    outer, inner = Var("run", depth // run if run else 1), Var("word", (run or depth) // 8 if run else depth // 4)
    found = codes(outer.index * run + inner.index * (8 if run else 4))
    return found is not None and all(inner not in x.variables for x in (found.offset, found.scale) if x)


def _is_large(node: MatMul) -> bool:
    deep = isinstance(node.depth, int) and _LEAST_DEPTH <= node.depth <= _MOST_DEPTH
    return deep and ix.high(node.shape[1]) >= _LEAST_ROWS and ix.high(node.shape[2]) >= 4


def is_exact(node: Node) -> bool:
    """Whether both operands are bytes already, so that dot products change no result."""
    if not isinstance(node, MatMul) or not _is_large(node) or node.depth % 4:
        return False
    (a, b), (g, m, n) = node.operands, axes(node.shape)
    if not any(source.encoding is Encoding.BYTE for source in a.inputs):
        return False
    vector = Var("vector", node.depth // 4)
    left, right = bytes_at(a, g, m, vector.index * 4 + LANE), weights_at(b, g, vector.index * 4, n)
    if not left or not right or right.bits != 8 or is_vector(left.inside) or not reads_whole_vectors(left.word):
        return False
    if isinstance(left.inside, Op | Choose) and isinstance(left.offset, Const) and not -255 <= left.offset.value <= 0:
        return False
    steady = [x for codes in (left, right) for x in (codes.offset, codes.scale) if x]
    plain = all(vector not in x.variables and not is_vector(x) for x in steady) and not left.offset.variables
    return plain and is_vector(left.word) and None not in (whole(left.offset), whole(right.offset))


def may_round(node: Node) -> bool:
    if not isinstance(node, MatMul) or not node.rounds_to_int8 or not _is_large(node) or node.depth % BLOCK:
        return False
    g, _, n = axes(node.shape)
    return node.dtype == FLOAT32 and _holds_for(BLOCK, node.depth, lambda k: weights_at(node.operands[1], g, k, n))


def is_rounded(node: Node) -> bool:
    return isinstance(node, MatMul) and any(isinstance(source, Rounded) for source in node.operands[0].inputs)


def with_rounded_rows(node: MatMul, made: dict[tuple[Operand, bool], Rounded]) -> MatMul:
    """Products of the same rows share them, through `made`."""
    a, b = node.operands
    codes = weights_at(b, axis_vars(b.shape)[0].index, 0, 0)
    key = a, codes is not None and codes.bits == 4
    if key not in made:
        made[key] = Rounded(operands=(a,), interleaved=key[1], sources=node.sources[:1])
    return dataclasses.replace(node, operands=(made[key].values(), b))
