"""Attention over [batch, heads, sequence, features], spelled out in the form that the passes fuse."""

from gpuconv.errors import ModelError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.expr import Expr, choose, index_value, less
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import concat, move_axis, reshape


def split_heads(x: Value, heads: int) -> Value:
    """From [batch, sequence, heads × features]."""
    if x.rank != 3 or heads < 1:
        raise ModelError(f"a tensor of shape {describe(x.shape)} cannot be split into {heads} heads")
    return move_axis(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def merge_heads(x: Value) -> Value:
    return reshape(move_axis(x, 1, 2), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def scores(q: Value, k: Value, scale: float | None = None) -> Value:
    """The scaled products. The default scale is 1 / sqrt(features)."""
    products = matmul(q, move_axis(_share_heads(k, q.shape[1]), -1, -2))
    return products * (
        q.builder.map((), lambda: ops.rsqrt(index_value(q.shape[-1], q.dtype))) if scale is None else scale
    )


def capped(scores: Value, cap: float) -> Value:
    """Squeezed smoothly to within the cap, unless that is 0."""
    return ops.tanh(scores / cap) * cap if cap else scores


def with_past(k: Value, v: Value, past_key: Value | None, past_value: Value | None) -> tuple[Value, Value]:
    if past_key is None and past_value is None:
        return k, v
    if past_key is None or past_value is None:
        raise ModelError("past_key and past_value must be given together")
    return concat([past_key, k], 2), concat([past_value, v], 2)


def mix(weights: Value, v: Value) -> Value:
    return matmul(weights, _share_heads(v, weights.shape[1]))


def distances(scores: Value) -> Value:
    """[queries, keys] of int64: how far each key lies after each query."""
    return scores.builder.map(scores.shape[-2:], lambda query, key: index_value(key - query))


def key_positions(scores: Value) -> Value:
    return scores.builder.map(scores.shape[-1:], index_value)


def rotate(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Rotary embedding. `cos` and `sin` broadcast against x, with an angle for each pair of leading features."""
    half = cos.shape[-1]
    x.builder.require_at_most(2 * half, x.shape[-1], f"{half} angles are too many for {x.shape[-1]} features")
    for table in cos, sin:
        for given, size in zip(table.shape[::-1], (half, *x.shape[-2::-1])):
            if given != 1:
                x.builder.require_equal(given, size, f"angles {describe(table.shape)} do not fit {describe(x.shape)}")

    def element(*i: Index) -> Expr:
        feature = i[-1]
        pair, side = ix.divide(feature, 2) if interleaved else (feature % half, feature // half)
        partner = x[*i[:-1], feature + (1 - 2 * side) * (1 if interleaved else half)]
        angle = (*i[:-1], pair)
        turned = x[i] * cos.broadcast_at(angle) + ops.where(less(side, 1), -partner, partner) * sin.broadcast_at(angle)
        return choose(less(feature, 2 * half), turned, x[i])

    return x.builder.map(x.shape, element)


def _share_heads(x: Value, heads: Index) -> Value:
    """Repeat each head of keys or values for the query heads in its group."""
    group = heads // x.shape[1]
    x.builder.require_equal(group * x.shape[1], heads, f"{heads} query heads cannot share {x.shape[1]} others")
    if group == 1:
        return x
    return x.builder.map((x.shape[0], heads, *x.shape[2:]), lambda b, h, s, f: x[b, h // group, s, f])
