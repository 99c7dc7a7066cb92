"""Recognises attention, with whatever scales, masks and biases stand between its first product and its softmax."""

from gpuconv.ir import index as ix
from gpuconv.ir.expr import Expr, Load, Param, replace, transform
from gpuconv.ir.graph import Uses
from gpuconv.ir.nodes import Attention, MatMul, Node, Operand, Rows
from gpuconv.ir.shape import Shape, axes, axis_vars
from gpuconv.passes.matching import Matcher

_MAX_STEPS = 8


def recognise_attention(node: Node, uses: Uses) -> Node | None:
    """
    before:  q, k ─ matmul ─ scale ─ mask ─ softmax ─ matmul(·, v)
    after:   q, k, v ─ attention
    """
    if not isinstance(node, MatMul):
        return None
    weights, v = node.operands
    shape, load = weights.shape, weights.body
    if not isinstance(load, Load) or not _is_whole_matrix(load, shape, uses):
        return None
    if not isinstance(load.node, Rows) or not load.node.is_softmax:
        return None
    matcher = Matcher(uses)
    score = _open_to_product(load.node.operands[0].at(load.indices), matcher, _MAX_STEPS)
    products = [x for x in score.loads if isinstance(x.node, MatMul) and _is_whole_matrix(x, shape, uses)]
    if not products or sum(x.node is products[0].node for x in score.loads) > 1:
        return None
    product = products[0]
    a, b = product.node.operands
    batch, depth = product.indices[:-2], a.shape[-1]
    q = Operand.trace((*shape[:-1], depth), lambda *i: a.at([*batch, i[-2], i[-1]]))
    k = Operand.trace((*shape[:-2], shape[-1], depth), lambda *i: b.at([*batch, i[-1], i[-2]]))
    scores = Operand(shape, replace(score, {product: Param(0, product.dtype)}))
    return Attention(operands=(q, k, scores, v), sources=matcher.sources(product.node, load.node, node))


def _is_whole_matrix(load: Load, shape: Shape, uses: Uses) -> bool:
    """Whether the load is the node's only reader and keeps its last two axes. Batch axes may be regrouped."""
    if (
        uses[load.node] != 1
        or load.lookups
        or load.node.shape[-2:] != shape[-2:]
        or load.indices[-2:] != axes(shape)[-2:]
    ):
        return False
    batch = zip(load.indices[:-2], load.node.shape)
    matrix = axis_vars(shape)[-2:]
    return all(ix.variables(i).isdisjoint(matrix) and ix.low(i) >= 0 and ix.at_most(i + 1, n) for i, n in batch)


def _open_to_product(x: Expr, matcher: Matcher, budget: int) -> Expr:
    """Open the Maps that lead to a product, and leave the others, such as a mask, stored."""

    def leads_to_product(node: Node, steps: int) -> bool:
        if isinstance(node, MatMul):
            return True
        return steps > 0 and matcher.can_open(node) and any(leads_to_product(s, steps - 1) for s in node.inputs)

    def rule(part: Expr) -> Expr | None:
        if isinstance(part, Load) and matcher.can_open(part.node) and leads_to_product(part.node, budget):
            return _open_to_product(matcher.open(part), matcher, budget - 1)
        return None

    return transform(x, rule=rule)
