"""GroupQueryAttention, in which onnxruntime's decoders keep their cache."""

import math

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.arguments import option, scalar
from gpuconv.importers.onnx.operators.microsoft import contrib
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import INT32
from gpuconv.ir.expr import Expr, as_index, choose, const, index_value, less, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Operand
from gpuconv.ir.shape import Shape, describe
from gpuconv.nn import attention as nn
from gpuconv.nn.arithmetic import widen
from gpuconv.nn.movement import gather, pad, reshape, split, unsqueeze
from gpuconv.nn.reduction import reduce, rms_normalize, softmax


@contrib("GroupQueryAttention")
def group_query_attention(
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    last_positions: Value | None = None,
    total_length: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    score_bias: Value | None = None,
    sinks: Value | None = None,
    key_scale: Value | None = None,
    value_scale: Value | None = None,
    query_norm: Value | None = None,
    key_norm: Value | None = None,
    query_lengths: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    causal: int = 1,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
) -> list[Value]:
    """Each row of the batch has a length of its own, so the data decides where its new keys go in the cache.

    With no new keys, the past is another layer's present, which already holds the keys of these queries.
    """
    option("qk_output", qk_output, [0])
    option("sliding_window_cache", sliding_window_cache, [0])
    if (
        key_scale is not None
        or value_scale is not None
        or {k_quant_type, v_quant_type} != {"NONE"}
        or kv_cache_bit_width
    ):
        raise UnsupportedError("a quantised cache is not supported; export with a float one")
    if query_lengths is not None:
        raise UnsupportedError("query_seqlens is not supported; export without it")
    if (query_norm is None) != (key_norm is None):
        raise ModelError("q_norm_weight and k_norm_weight must be given together")
    if last_positions is None or total_length is None:
        raise ModelError("seqlens_k or total_sequence_length is missing")
    if (k is None) != (v is None) or (past_key is None) != (past_value is None):
        raise ModelError("keys and values must be given together")
    if k is None or v is None:
        width = q.shape[-1] // max(num_heads + 2 * kv_num_heads, 1)
        q, k, v = split(q, 2, [width * heads for heads in (num_heads, kv_num_heads, kv_num_heads)])
    q, k, v = nn.split_heads(q, num_heads), nn.split_heads(k, kv_num_heads), nn.split_heads(v, kv_num_heads)
    builder, (batch, _, length, _) = q.builder, q.shape
    added = 0 if k.shape[2] == 0 and past_key is not None else length
    for x in k, v:
        builder.require_equal(x.shape[2], added, "there must be a new key and value for each query, or none")
    if query_norm is not None and key_norm is not None:
        q = _normalized(q, query_norm, q_norm_epsilon or qk_norm_epsilon)
        k = _normalized(k, key_norm, k_norm_epsilon or qk_norm_epsilon)

    past = 0 if past_key is None else past_key.shape[2]
    last, used = _lengths(last_positions, total_length, batch, length, past + added)
    room = ix.maximum(used, past)
    starts = ops.maximum(last + 1 - length, 0)  # only a first prompt can be padded, and it starts at 0
    places = builder.map((batch, length), lambda b, n: starts[b] + _number(n))
    if do_rotary:
        if cos is None or sin is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        positions = places if positions is None else _positions(positions, places.shape, used)
        cos, sin = (unsqueeze(widen(gather(table, positions, 0)), [1]) for table in (cos, sin))
        q, k = (
            nn.rotate(widen(x), cos, sin, bool(rotary_interleaved)).cast(x.dtype) if x.shape[2] != 0 else x
            for x in (q, k)
        )
    k, v = _appended(past_key, k, starts, room), _appended(past_value, v, starts, room)

    scores = nn.capped(nn.scores(widen(q), widen(k), scale or None), softcap)
    if score_bias is not None:
        scores += pad(widen(score_bias), [(0, 0)] * 3 + [(0, room - score_bias.shape[-1])])
    ends = ops.minimum(places, unsqueeze(last, [1])) if causal else unsqueeze(last, [1])
    behind = unsqueeze(ends, [1, 3]) - builder.map(scores.shape[-1:], _number)
    seen = (behind >= 0) & (behind < local_window_size) if local_window_size > 0 else behind >= 0
    scores = ops.where(seen, scores, -math.inf)
    if sinks is None and smooth_softmax == 1:
        sinks = builder.constant([0], scores.dtype)
    weights = softmax(scores, [-1]) if sinks is None else _softmax_with_sinks(scores, widen(sinks))
    return [nn.merge_heads(nn.mix(weights, widen(v))).cast(q.dtype), k, v]


def _number(index: Index) -> Expr:
    """Lengths are checked once, so arithmetic on them needs none of the checks that 64 bits would get."""
    return index_value(index, INT32)


def _normalized(x: Value, weight: Value, epsilon: float) -> Value:
    """The RMS norm of each head, which comes before the rotation."""
    return (rms_normalize(widen(x), [-1], epsilon) * widen(reshape(weight, x.shape[-1:]))).cast(x.dtype)


def _lengths(last: Value, total: Value, batch: Index, new: Index, held: Index) -> tuple[Value, Index]:
    """The checked position of each row's last token, and the total length. `held` counts the past and the new keys.

    Exporters take the total from the mask's shape, and a longer past is a buffer that keeps its size. A total that is
    data cannot decide a size, so then the cache has to grow by the new tokens.
    """
    builder, last, total = last.builder, reshape(last, (batch,)).cast(INT32), scalar(total)
    try:
        (used,) = total.indices("total_sequence_length")
    except UnsupportedError:
        used = held
        message = "total_sequence_length is not the past's length plus the query's; take it from the mask's shape"
        grows, given = ops.equal(total[()].cast(INT32), _number(used)), last
        last = builder.map((batch,), lambda b: builder.check(grows, given[b], message))
    builder.require_at_most(new, used, "the total length is less than the query's")
    builder.require_at_most(used, held, "the total length is more than the past's plus the query's")

    def checked(b: Index) -> Expr:
        inside = (last[b] >= 0) & (last[b] < _number(used))
        return builder.check(inside, last[b], "seqlens_k must lie in 0..total_sequence_length - 1")

    return builder.map((batch,), checked), used


def _positions(given: Value, shape: Shape, total: Index) -> Value:
    """In a first prompt, every row counts on from the first position given."""
    batch, length = shape
    if given.rank != 2:
        raise ModelError(f"position_ids has the shape {describe(given.shape)}, not {describe(shape)}")
    given.builder.require_at_most(length, given.shape[1], "position_ids is shorter than the query")
    given.builder.require_equal(given.shape[0], batch, "position_ids needs a row for each of the batch")
    return given.builder.map(
        shape, lambda b, n: choose(less(length, total), given[b, n], given[0, 0] + index_value(n, given.dtype))
    )


def _appended(past: Value | None, new: Value, starts: Value, room: Index) -> Value:
    """For each row of the batch: the past up to its start, then the new entries, then zeros."""
    batch, heads, length, width = new.shape
    if past is not None:
        message = f"a cache of shape {describe(past.shape)} cannot take {describe(new.shape)}"
        if past.rank != 4:
            raise ModelError(message)
        for axis in 0, 1, 3:
            new.builder.require_equal(past.shape[axis], new.shape[axis], message)
        if length == 0:
            return past

    zero = const(0, new.dtype)

    def added(b: Index, h: Index, n: Index, f: Index) -> Expr:
        step = _number(n) - starts[b]
        return choose(step < _number(length), new[b, h, lookup(step, length), f], zero)

    def element(b: Index, h: Index, n: Index, f: Index) -> Expr:
        old = zero if past is None else choose(less(n, past.shape[2]), past[b, h, n, f], zero)
        return choose(_number(n) - starts[b] < 0, old, added(b, h, n, f))

    present = new.builder.map((batch, heads, room, width), element)
    if past is None:
        return present

    def position(b: Index, h: Index, n: Index, f: Index) -> list[Index]:
        """The new entries' rows, then any that the cache grows by: after padding, those are not the same."""
        row = ops.where(less(n, length), starts[b], _number(past.shape[2] - length)) + _number(n)
        return [b, h, lookup(row, room), f]

    if as_index(starts[0]) is not None and room != past.shape[2]:
        return present  # plainly the past with rows added
    shape = batch, heads, length * (1 + (room != past.shape[2])), width
    return new.builder.patched(present, past, Operand.trace(shape, lambda *i: added(*position(*i))), position)


def _softmax_with_sinks(scores: Value, sinks: Value) -> Value:
    """Each head has one more score, which takes its share of the weight and has no value."""
    sinks = reshape(sinks, (-1, 1, 1))
    top = ops.maximum(reduce("max", scores, [-1], True), sinks)
    weights = ops.exp(scores - top)
    return weights / (reduce("add", weights, [-1], True) + ops.exp(sinks - top))
