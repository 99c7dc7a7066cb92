"""Small models whose tensors matter unequally, with samples whose channels are correlated as real ones are."""

import numpy as np
from scipy.special import log_softmax

from tests.graphs import normal, parse

WIDTH, CLASSES = 256, 64


def classifier(output="logits"):
    """Two branches of one size. `loud` carries thirty times as much to the output as `faint`."""
    random = np.random.default_rng(0)
    text = f"""(float[1, {WIDTH}] x) => (float[1, {CLASSES}] {output}) {{
        [loud] a = MatMul(x, u)  b = Tanh(a)
        c = Abs(x)  [faint] d = MatMul(c, v)  e = Tanh(d)  f = Mul(e, small)
        g = Add(b, f)  [head] {output} = MatMul(g, w) }}"""
    u, v = (normal(random, WIDTH, WIDTH) / WIDTH**0.5 for _ in range(2))
    return parse(text, u=u, v=v, w=normal(random, WIDTH, CLASSES) * 4 / WIDTH**0.5, small=np.float32(1 / 30))


def samples(count, seed):
    mixing, random = normal(np.random.default_rng(0), 12, WIDTH), np.random.default_rng(seed)
    return normal(random, count, 1, 12) @ mixing / 12**0.5 + 0.05 * normal(random, count, 1, WIDTH)


def divergence(exact, actual):
    p, q = (log_softmax(np.float64(x), -1) for x in (exact, actual))
    return np.mean(np.sum(np.exp(p) * (p - q), -1))
