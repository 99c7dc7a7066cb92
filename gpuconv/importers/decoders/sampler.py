"""The sampler, as small graphs from logits to logits and at last to a token. A run chains only those that it needs."""

import math
from collections.abc import Mapping

import numpy as np

from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import FLOAT32, INT32, UINT32
from gpuconv.ir.expr import Expr, index_value
from gpuconv.ir.graph import Graph
from gpuconv.ir.index import Index
from gpuconv.nn.random import scramble

_WAYS, _ROUNDS = 16, 6  # of the search for a threshold, which takes far fewer dispatches than a sort
_SPAN = 32  # a word this far below the best has a chance of 1e-14


def sampler(words: int, suppressed: Mapping[int, int]) -> dict[str, Graph]:
    """`suppressed` gives some words, and for how many of the first steps each is ruled out."""
    graphs = {}
    for name, stage in ("sample.penalize", _penalize), ("sample.filter", _filter), ("sample.draw", _draw):
        builder = Builder()
        builder.source = name
        graphs[name] = builder.finish(stage(builder, builder.input("logits", (1, 1, words), FLOAT32), suppressed))
    return graphs


def _suppress(builder: Builder, logits: Value, suppressed: Mapping[int, int], step: Expr) -> Value:
    if not suppressed:
        return logits
    steps = builder.constant(np.array([suppressed.get(word, 0) for word in range(ix.high(logits.shape[-1]))]), INT32)
    return builder.map(logits.shape, lambda *i: ops.where(step.cast(INT32) < steps[i[-1]], -math.inf, logits[i]))


def _penalize(builder: Builder, logits: Value, _: Mapping[int, int]) -> dict[str, Value]:
    """`used` marks the words of the text, short of its last token."""
    used, token = builder.input("used", logits.shape, INT32), builder.input("token", (1, 1), INT32)
    penalty = builder.input("penalty", (1,), FLOAT32)
    marks = builder.map(
        logits.shape, lambda *i: used[i] | ops.equal(token[0, 0], index_value(i[-1], INT32)).cast(INT32)
    )
    lowered = ops.where(logits < 0, logits * penalty, logits / penalty)
    return {"kept": ops.where(marks > 0, lowered, logits), "marks": marks}


def _filter(builder: Builder, logits: Value, suppressed: Mapping[int, int]) -> dict[str, Value]:
    """Keeps the fewest of the best words that reach a count, or with a count of 0 a share of the probability."""
    settings, words = builder.input("settings", (4,), FLOAT32), logits.shape[-1:]
    temperature, count, share, number = (settings[n] for n in range(4))
    logits = _suppress(builder, logits, suppressed, number)
    best = builder.reduce("max", (), words, lambda word: logits[0, 0, word])
    gaps = builder.map(words, lambda word: ops.minimum((best[()] - logits[0, 0, word]) / temperature, _SPAN))
    ranks = ops.minimum(gaps * (_WAYS**_ROUNDS / _SPAN), _WAYS**_ROUNDS - 1).cast(INT32)
    weights = builder.map(words, lambda word: ops.where(count > 0, 1.0 + 0 * count, ops.exp(-gaps[word])))
    total = builder.reduce("add", (), words, lambda word: weights[word])
    low = builder.full((), 0, INT32)
    for step in (_WAYS**power for power in reversed(range(_ROUNDS))):

        def within(way: Index, word: Index, low: Value = low, step: int = step) -> Expr:
            return ops.where(ranks[word] < low[()] + index_value((way + 1) * step, INT32), weights[word], 0)

        sums = builder.reduce("add", [_WAYS], words, within)
        target = ops.where(count > 0, count, share * total[()])
        short = sum(((sums[way] < target).cast(INT32) for way in range(1, _WAYS - 1)), (sums[0] < target).cast(INT32))
        low = builder.map((), lambda low=low, short=short, step=step: low[()] + short * step)
    return {"kept": ops.where(ranks <= low, logits, -math.inf)}


def _draw(builder: Builder, logits: Value, suppressed: Mapping[int, int]) -> dict[str, Value]:
    """The best word after Gumbel noise is a draw from the softmax. `seed` is the caller's, and the step's number."""
    temperature, seed = builder.input("temperature", (1,), FLOAT32), builder.input("seed", (2,), UINT32)
    logits, words = _suppress(builder, logits, suppressed, seed[1]), logits.shape[-1:]
    key = scramble(builder.map((), lambda: seed[0]) ^ scramble(builder.map((), lambda: seed[1] + 0x9E3779B9)))
    bits = scramble(scramble(builder.map(words, lambda word: index_value(word, UINT32) ^ 0x9E3779B9)) ^ key)
    # An exponential variate, whose smallest values decide. Those must not come from a logarithm near 1.
    chance = ops.minimum((bits.cast(FLOAT32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    waits = ops.where(chance < 0.01, chance * (1 + chance * (0.5 + chance / 3)), -ops.log(1 - chance))
    scores = builder.map(words, lambda word: logits[0, 0, word] - temperature[0] * ops.log(waits[word]))
    best = builder.reduce("max", (), words, lambda word: scores[word])

    def place(word: Index) -> Expr:
        is_best = (scores[word] >= best[()]) & (best[()] > -math.inf) & ~ops.isnan(best[()])
        return ops.where(is_best, index_value(word, INT32), 2**31 - 1)

    first = builder.reduce("min", (), words, place)
    message = "no token can be drawn, since the logits are NaN or all masked"
    token = builder.map((1, 1), lambda *_: builder.check(first[()] < words[0], first[()], message))
    return {"token": token, "copy": token}
