"""Attention and RotaryEmbedding."""

import math
from functools import reduce
from operator import and_

from gpuconv.importers.arguments import option
from gpuconv.importers.onnx.table import op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import BOOL
from gpuconv.nn import attention as nn
from gpuconv.nn import reduction
from gpuconv.nn.arithmetic import widen
from gpuconv.nn.movement import gather, pad, reshape, unsqueeze


@op("Attention")
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,  # devices compute in float32, whatever this asks
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value]:
    flat = q.rank == 3
    if flat:
        q, k, v = nn.split_heads(q, q_num_heads), nn.split_heads(k, kv_num_heads), nn.split_heads(v, kv_num_heads)
    k, v = nn.with_past(k, v, past_key, past_value)
    raw = nn.scores(widen(q), widen(k), scale)
    capped = nn.capped(raw, softcap)

    ahead = nn.distances(raw) - (0 if past_key is None else past_key.shape[2])
    allowed = []
    if lengths is not None:
        lengths = reshape(lengths, (-1, 1, 1, 1))
        allowed.append(nn.key_positions(raw) < lengths)
        ahead = ahead - (lengths - q.shape[2]) if past_key is None else ahead
    if is_causal or right_window_size >= 0:
        allowed.append(ahead <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        allowed.append(ahead >= -left_window_size)
    bias = _bias(raw, mask, allowed)

    biased = capped if bias is None else capped + bias
    weights = reduction.softmax(biased, [-1])
    y = nn.mix(weights, widen(v).cast(weights.dtype))
    if bias is not None and (mask is not None or lengths is not None or left_window_size >= 0):
        # A query that may see no key gives zeros. Picking them afterwards leaves the softmax plain, so it fuses.
        sees = reduction.reduce("max", bias, [-1], True) > -math.inf
        y, weights = ops.where(sees, y, 0), ops.where(sees, weights, 0)
    shown = [raw, capped, biased, weights][option("qk_matmul_output_mode", qk_matmul_output_mode, range(4))]
    return [(nn.merge_heads(y) if flat else y).cast(q.dtype), k, v, shown.cast(q.dtype)]


def _bias(scores: Value, mask: Value | None, allowed: list[Value]) -> Value | None:
    """What to add to the scores: a float mask, with minus infinity wherever a key is not allowed."""
    bias = scores.builder.constant(0, scores.dtype)
    if mask is not None:
        missing = [*[(0, 0)] * (mask.rank - 1), (0, scores.shape[-1] - mask.shape[-1])]
        scores.builder.require_at_most(mask.shape[-1], scores.shape[-1], "the mask is longer than the keys")
        if mask.dtype == BOOL:
            allowed = [*allowed, pad(mask, missing, False)]
        else:
            bias = pad(mask.cast(scores.dtype), missing, -math.inf)
    if allowed:
        return ops.where(reduce(and_, allowed), bias, -math.inf)
    return None if mask is None else bias


@op("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = nn.split_heads(x, num_heads) if x.rank == 3 else x
    width = rotary_embedding_dim or heads.shape[-1]
    x.builder.require_equal(cos.shape[-1], width // 2, f"the caches do not hold {width // 2} angles for each position")
    if positions is not None:
        cos, sin = gather(cos, positions, 0), gather(sin, positions, 0)
    y = nn.rotate(heads, unsqueeze(cos, [1]), unsqueeze(sin, [1]), bool(interleaved))
    return nn.merge_heads(y) if x.rank == 3 else y
