"""onnxruntime's Attention, MultiHeadAttention and RotaryEmbedding."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuconv.caps import MAX_KNOWN_ELEMENTS
from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.arguments import Ints, option, size
from gpuconv.importers.onnx.operators import attention as standard
from gpuconv.importers.onnx.operators.microsoft import contrib
from gpuconv.importers.onnx.operators.microsoft_quantized import matmul_integer_to_float
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.expr import Expr, index_value, less, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn import attention as nn
from gpuconv.nn.arithmetic import plus, widen
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import concat, reshape, split, squeeze, unsqueeze
from gpuconv.nn.reduction import softmax


def _self_attention(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    score_bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Value]:
    option("do_rotary", do_rotary, [0])
    option("past_present_share_buffer", past_present_share_buffer, [0])
    widths: Sequence[Index] = qkv_hidden_sizes or [projected.shape[-1] // 3] * 3
    q, k, v = (nn.split_heads(part, num_heads) for part in split(projected, 2, widths))
    if past is not None:
        k, v = (concat([squeeze(old, [0]), new], 2) for old, new in zip(split(past, 0, [1, 1]), (k, v)))
    y = _attend(
        q, k, v, mask, score_bias, scale, mask_filter_value, k.shape[2] - q.shape[2] if unidirectional else None
    )
    return [y, concat([unsqueeze(k, [0]), unsqueeze(v, [0])], 0)] if k.shape == v.shape else [y]


@contrib("Attention", like=_self_attention)
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    return _self_attention(plus(matmul(x, weights), bias), mask, past, score_bias, **attributes)


@contrib("QAttention", like=_self_attention)
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(projected, mask, past, None, **attributes)


@contrib("RelativePositionBias")
def relative_position_bias(
    table: Value, queries: Value, keys: Value, *, max_distance: int, is_bidirectional: int = 0
) -> Value:
    """T5's: near keys have a bucket each, and far ones share buckets that widen logarithmically."""
    count = ix.fixed(table.shape[0], "the number of buckets") // (2 if is_bidirectional else 1)
    if not 0 < (exact := count // 2) < max_distance < MAX_KNOWN_ELEMENTS:
        raise ModelError(f"max_distance {max_distance} does not fit {table.shape[0]} buckets")
    distances = np.arange(max_distance + 1)
    far = exact + np.log(np.maximum(distances, 1) / exact) / np.log(max_distance / exact) * (count - exact)
    buckets = np.where(distances < exact, distances, np.minimum(far + 1e-9, count - 1)).astype(np.int32)
    by_distance = table.builder.constant(buckets)

    def element(_: Index, head: Index, query: Index, key: Index) -> Expr:
        distance = ix.maximum(query - key, key - query if is_bidirectional else 0)
        bucket = by_distance[ix.minimum(distance, max_distance)]
        bucket += less(query, key).cast(bucket.dtype) * count if is_bidirectional else 0
        # The optimiser stores the table head by head, under the shape [buckets, heads].
        return by_head[head, lookup(bucket, table.shape[0])]

    by_head = reshape(table, table.shape[::-1])
    lengths = size(queries, "the number of queries"), size(keys, "the number of keys")
    return table.builder.map((1, table.shape[1], *lengths), element)


@contrib("MultiHeadAttention")
def multi_head_attention(
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    beams: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> list[Value]:
    if past_length is not None or beams is not None:
        raise UnsupportedError("a cache that is updated in place is not supported; export without buffer sharing")
    if k is None:
        q, k, v = _unpacked(q, 3)
    elif v is None:
        k, v = _unpacked(k, 2)
    if bias is not None:
        width = q.shape[-1]
        biases = split(bias, 0, [width, width, bias.shape[0] - 2 * width])
        # Keys and values that are already split into heads are a cache, which has its bias.
        q, k, v = (part + own if part.rank == 3 else part for part, own in zip((q, k, v), biases))
    q, k, v = (nn.split_heads(part, num_heads) if part.rank == 3 else part for part in (q, k, v))
    k, v = nn.with_past(k, v, past_key, past_value)
    past = 0 if past_key is None else past_key.shape[2]
    return [_attend(q, k, v, mask, score_bias, scale, mask_filter_value, past if unidirectional else None), k, v]


@contrib("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    option("is_packed_batching", is_packed_batching, [0])
    option("scale", scale, [1.0])
    if positions.rank < 2:  # only the first position is given
        positions = reshape(positions, ()) + x.builder.map((1, x.shape[-2]), lambda _, n: index_value(n))
    heads = num_heads or ix.fixed(x.shape[-1] // (2 * cos.shape[-1]), "the number of heads")
    return standard.rotary_embedding(
        x, cos, sin, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )


def _unpacked(x: Value, count: int) -> list[Value]:
    """The parts of [batch, sequence, heads, count, features]."""
    if x.rank != 5:
        raise ModelError(f"a tensor of shape {describe(x.shape)} does not hold packed keys and values")
    return [reshape(part, (*x.shape[:2], -1)) for part in split(x, 3, [1] * count)]


def _attend(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    bias: Value | None,
    scale: float,
    penalty: float,
    past: Index | None,
) -> Value:
    """With the length of a `past`, it is causal: query n sees the past and n + 1 more keys."""
    scores = nn.scores(widen(q), widen(k), scale or None)
    if bias is not None:
        scores += widen(bias)
    if mask is not None:
        scores += (~_allowed(mask, scores)).cast(scores.dtype) * penalty
    if past is not None:
        seen, length = nn.distances(scores) <= past, q.shape[2]
        if past + length != k.shape[2]:  # onnxruntime hides no key from the last query, however many there are
            seen |= q.builder.map((length, 1), lambda n, _: ~less(n, length - 1))
        scores = ops.where(seen, scores, -math.inf)
    return nn.merge_heads(nn.mix(softmax(scores, [-1]), widen(v))).cast(q.dtype)


def _allowed(mask: Value, scores: Value) -> Value:
    """A mask is flags for each key or for each pair, or else where the keys end and perhaps where they start."""
    batch, keys = scores.shape[0], nn.key_positions(scores).cast(mask.dtype)
    if mask.rank in (2, 3):
        return unsqueeze(mask, [1, 2] if mask.rank == 2 else [1]) > 0
    if mask.shape == (2 * batch,):
        ends, starts = (reshape(half, (batch, 1, 1, 1)) for half in split(mask, 0, [batch, batch]))
        return (keys >= starts) & (keys < ends)
    if mask.shape != (batch,):
        raise UnsupportedError(f"a mask of shape {describe(mask.shape)} is not supported; export with a 2-D mask")
    return keys < reshape(mask, (batch, 1, 1, 1))
