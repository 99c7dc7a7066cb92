"""Folds batch norm, and any other scaling by constants, into the weights that come before it."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.expr import Const, Expr, Load, Op, transform
from gpuconv.ir.graph import Uses
from gpuconv.ir.index import Poly, Var
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Constant, Conv, Map, MatMul, Node, Operand
from gpuconv.ir.shape import axes
from gpuconv.passes.matching import Matcher

_MAX_STEPS = 8


@dataclass(frozen=True)
class _Affine:
    """load × scale + shift, with one scale and one shift for each column of the product."""

    load: Load
    scale: np.ndarray
    shift: np.ndarray
    steps: int = 0


def fold_scale_into_weights(node: Node, uses: Uses) -> Node | None:
    """Turn a chain of per-channel products and sums into new weights and one bias.

    before:  conv(w) ─ + b ─ × s ─ + t
    after:   conv(w × s) ─ + (b × s + t)
    """
    if not isinstance(node, Map) or not isinstance(node.body, Op) or node.dtype != FLOAT32:
        return None
    matcher = Matcher(uses)
    found = _affine(node.body, matcher, _MAX_STEPS)
    if found is None or not (np.isfinite(found.scale).all() and found.scale.all() and np.isfinite(found.shift).all()):
        return None
    product = found.load.node
    if (found.scale != 1).any():
        data, weights = product.operands
        assert isinstance(weights.body, Load) and isinstance(weights.body.node, Constant)
        scaled = Constant(data=weights.body.node.data * found.scale.astype(FLOAT32))
        product = dataclasses.replace(product, operands=(data, Operand(weights.shape, scaled.at(weights.body.indices))))
    elif found.steps < 2:
        return None
    body = product.at(found.load.indices) + Constant(data=found.shift.astype(FLOAT32)).at(found.load.indices[-1:])
    return Map.of(Operand(node.shape, body), matcher.sources(node))


def _affine(x: Expr, matcher: Matcher, budget: int) -> _Affine | None:
    x = matcher.open(x)
    if isinstance(x, Load):
        columns = _own_weights(x.node, matcher.uses)
        return _Affine(x, np.ones(columns), np.zeros(columns)) if columns else None
    if not budget or not isinstance(x, Op) or x.name not in ("add", "sub", "mul", "div"):
        return None
    inner, other = x.args[::-1] if x.name in ("add", "mul") and _is_constant(x.args[0]) else x.args
    found = _affine(inner, matcher, budget - 1) if _is_constant(other) else None
    values = _per_column(other, found.load) if found else None
    if found is None or values is None:
        return None
    with np.errstate(all="ignore"):
        factor = values if x.name == "mul" else 1 / values if x.name == "div" else 1
        term = values if x.name == "add" else -values if x.name == "sub" else 0
        return _Affine(found.load, found.scale * factor, found.shift * factor + term, found.steps + 1)


def _own_weights(node: Node, uses: Uses) -> int:
    """The number of columns, if the node is a product that alone reads its weights and has one reader."""
    if not isinstance(node, Conv | MatMul) or uses[node] != 1:
        return 0
    weights = node.operands[1]
    load = weights.body
    if not isinstance(load, Load) or type(load.node) is not Constant or uses[load.node] != 1:
        return 0
    by_column = load.indices[-1:] == axes(weights.shape)[-1:] and load.node.shape[-1:] == node.shape[-1:]
    return load.node.data.shape[-1] if by_column and load.node not in node.operands[0].inputs else 0


def _is_constant(x: Expr) -> bool:
    return isinstance(x, Const) or (
        isinstance(x, Load) and isinstance(x.node, Constant) and not x.lookups and not x.symbols
    )


def _per_column(x: Expr, product: Load) -> np.ndarray | None:
    if isinstance(x, Const):
        return np.asarray(x.value, float)
    column = product.indices[-1]
    var = column.atom if isinstance(column, Poly) else None
    if not isinstance(var, Var) or x.variables != {var} or var.extent != product.node.shape[-1]:
        return None
    return evaluate(Map.of(Operand.trace([var.extent], lambda i: transform(x, {var: i})))).astype(float)
