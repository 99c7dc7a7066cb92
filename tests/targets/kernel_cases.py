"""A graph for every kind of kernel, at sizes that are multiples of no tile, and with each algorithm forced."""

import dataclasses

import numpy as np

from gpuconv.compiler import compile_graph
from gpuconv.ir import ops
from gpuconv.ir.expr import index_value
from gpuconv.ir.index import Symbol
from gpuconv.nn import linear, movement, reduction
from gpuconv.options import Destination
from gpuconv.schedule.tiling.tiles import (
    AttentionTile,
    Choice,
    ElementTile,
    GemmTile,
    ReduceTile,
    StreamedTile,
    VectorTile,
)
from gpuconv.target import Limits
from tests.graphs import normal, trace

RANDOM = np.random.default_rng(0)
N = Symbol("N", 1, 70, 1).size


@dataclasses.dataclass
class Case:
    function: object
    shapes: list
    choice: Choice | None = None
    settings: dict = dataclasses.field(default_factory=dict)
    tolerance: float = 1e-5

    def feed(self, size):
        shapes = [[size if dim is N else dim for dim in shape] for shape in self.shapes]
        return {f"x{number}": normal(RANDOM, *shape) for number, shape in enumerate(shapes)}

    def get(self, signature):
        """A case is its own tuning, with one choice for every kernel."""
        return self.choice

    def build(self, target):
        graph, _ = trace(self.function, *self.feed(1).values(), shapes=self.shapes)
        return graph, compile_graph(graph, [Destination(target, tuning=self, **self.settings)])


def weights(x, *shape):
    return x.builder.constant(normal(RANDOM, *shape))


def dense(x):
    return ops.gelu(linear.matmul(x, weights(x, x.shape[-1], 22)) + weights(x, 22))


def conv(window, groups, filters, stride=1, dilation=1):
    def function(x):
        w = weights(x, window, window, x.shape[-1] // groups, filters)
        return ops.maximum(linear.conv(x, w, [stride] * 2, [dilation] * 2, [(1, 2)] * 2, groups), 0)

    return function


def swap(x):
    return movement.transpose(x, [0, 2, 1])


def attention(q, k, v, mask):
    scores = linear.matmul(q, swap(k)) * 0.3 + ops.where(mask < -0.5, -1e9, mask)
    return linear.matmul(reduction.softmax(scores, [-1]), v)


def biased_attention(q, k, v, mask):
    return attention(q, k + weights(k, 32), v * weights(v, 20) + 1, mask)


def shared_heads(q, k, v, mask):
    k, v = (x.builder.map((14, *x.shape[1:]), lambda h, *i, x=x: x[h // 7, *i]) for x in (k, v))
    return attention(q, k, v, mask)


def hidden(q, k, v, mask):
    """Some rows have no visible key, and so weigh all alike."""
    least = ops.where(mask < 0, q.builder.full((), -1e30, mask.dtype), 0)
    return linear.matmul(reduction.softmax(ops.where(mask < 0, least, linear.matmul(q, swap(k))), [-1]), v)


def window(q, k, v):
    scores = linear.matmul(q, swap(k))
    behind = q.builder.map(scores.shape[1:], lambda query, key: index_value(query + 260 - key))
    return linear.matmul(reduction.softmax(ops.where((behind >= 0) & (behind < 100), scores, -np.inf), [-1]), v)


def gated(x):
    gate, up = movement.split(linear.matmul(x, weights(x, 64, 88)), 1, [44, 44])
    return ops.sigmoid(gate) * up


def layers(x):
    hidden = ops.gelu(linear.matmul(x, weights(x, 64, 72) * 0.1) + weights(x, 72))
    return linear.matmul(reduction.standardize(hidden, [-1], 1e-5), weights(x, 72, 64)) + x


HEADS = [(2, N, 12), (2, 45, 12), (2, 45, 20), (45,)]
CASES = {
    "product": Case(dense, [(N, 30)]),
    "one row": Case(dense, [(1, 260)]),
    "one column": Case(linear.matmul, [(9, 12), (12, 1)]),
    "batched, transposed": Case(lambda a, b: linear.matmul(swap(a), swap(b)), [(3, 10, 7), (3, N, 10)]),
    "long product": Case(linear.matmul, [(2, 300_000), (300_000, 3)], tolerance=1e-4),
    "conv": Case(conv(3, 1, 12, stride=2), [(2, N, 9, 8)]),
    "stem": Case(conv(5, 1, 10, dilation=2), [(1, 13, 11, 3)]),
    "depthwise": Case(conv(3, 8, 8), [(1, N, 9, 8)]),
    "grouped": Case(conv(3, 2, 24), [(1, 6, 5, 8)]),
    "narrow groups": Case(conv(3, 3, 6), [(1, 6, 5, 6)]),
    "groups of eight, in a loop": Case(conv(3, 4, 32), [(2, N, 15, 32)]),
    "groups of three": Case(conv(3, 4, 12, stride=2), [(2, 41, 43, 12)]),
    "attention": Case(attention, HEADS),
    "attention with biases": Case(biased_attention, [(2, 45, 32), (2, N, 32), (2, N, 20), (N,)]),
    "wide heads": Case(attention, [(1, N, 256), (1, 45, 256), (1, 45, 200), (45,)], tolerance=3e-5),
    "odd heads": Case(attention, [(2, N, 26), (2, 45, 26), (2, 45, 7), (45,)]),
    "few queries": Case(attention, [(2, 3, 26), (2, N, 26), (2, N, 7), (N,)]),
    "one query, many keys": Case(shared_heads, [(14, 1, 64), (2, 1100, 64), (2, 1100, 300), (1100,)]),
    "one query, every key hidden": Case(
        lambda q, k, v, m: hidden(q, k, v, m - 99), [(1, 1, 8), *[(1, 300, 8)] * 2, (300,)]
    ),
    "a window": Case(window, [(2, N, 16), (2, 400, 16), (2, 400, 16)]),
    "a mask from data": Case(lambda q, k, v, m: hidden(q, k, v, m - 2.3), [(1, N, 8), *[(1, 300, 8)] * 2, (N, 300)]),
    "normalised rows": Case(lambda x: dense(reduction.standardize(x, [-1], 1e-5) * weights(x, 70)), [(3, 70)]),
    "gated row": Case(gated, [(1, 64)]),
    "softmax": Case(lambda x: reduction.softmax(x * 50, [-1]), [(5, N)]),
    "long softmax": Case(lambda x: reduction.softmax(x, [-1]), [(2, 20_001)]),
    "layer norm": Case(
        lambda x: reduction.standardize(x + 30, [-1], 1e-5) * weights(x, 200), [(N, 200)], tolerance=5e-5
    ),
    "column sums": Case(lambda x: reduction.reduce("add", x, [0]), [(3000, 12)]),
    "long sum": Case(lambda x: reduction.reduce("add", x * x, [0]), [(1_000_003,)]),
    "maximum": Case(lambda x: reduction.reduce("max", x - 10, [1]), [(N, 101)]),
    "concat": Case(
        lambda x: movement.concat([x, *(linear.matmul(x, weights(x, 8, 4)) for _ in range(9))], 1), [(N, 8)]
    ),
    "outputs that repeat": Case(lambda x: [x, x, weights(x, 3), x + x], [(2, 3)]),
    "empty": Case(lambda x, y: [movement.concat([x, y], 0) + 1, x * 2], [(0, 3), (2, 3)]),
}
# These choose among WebGPU's algorithms.
FORCED = {
    "staged": Case(dense, [(N, 30)], Choice(GemmTile(8, 8, 4, 4, 8))),
    "sliced": Case(dense, [(N, 100)], Choice(GemmTile(8, 4, 5, 8, 32, 4))),
    "k-major": Case(dense, [(N, 40)], Choice(GemmTile(8, 8, 4, 4, 8, k_major=True)), {"bounds_checks": False}),
    "k-major, checked": Case(dense, [(N, 40)], Choice(GemmTile(8, 8, 4, 4, 8, k_major=True))),
    "sliced, in rounds": Case(dense, [(N, 100)], Choice(GemmTile(8, 8, 5, 8, 32, 2))),
    "direct": Case(dense, [(N, 100)], Choice(GemmTile(4, 4, 2, 4, 16, 4, staged=False))),
    "split K": Case(conv(3, 1, 8), [(1, 5, 4, 12)], Choice(GemmTile(8, 8, 4, 4, 8), 4)),
    "attention in blocks": Case(attention, HEADS, Choice(AttentionTile(16, 4, 2))),
    "streamed attention": Case(window, [(2, N, 20), (2, 400, 20), (2, 400, 72)], Choice(StreamedTile(8, 8, 8, 2))),
    "row, in slices": Case(dense, [(2, 260)], Choice(VectorTile(4, 32, 2, 4, False))),
    "blocked window": Case(conv(3, 8, 8), [(1, N, 9, 8)], Choice(ElementTile(64, 2, 4))),
    "window in a loop": Case(conv(3, 4, 32), [(2, N, 15, 32)], Choice(ElementTile(64, 2, 2, 1))),
    "staged with a prologue": Case(
        lambda x: dense(x * weights(x, 1, 30) + 1), [(N, 30)], Choice(GemmTile(8, 8, 4, 4, 8))
    ),
    "rows in a loop": Case(lambda x: reduction.softmax(x, [-1]), [(N, 3001)], Choice(ReduceTile(1, 64, True))),
    "folded dispatch": Case(ops.tanh, [(N, 999)], settings={"limits": Limits(max_workgroups=30)}),
    "in place": Case(lambda x: layers(layers(layers(x))), [(N, 64)], settings={"favor_memory": True}),
    "fp16": Case(layers, [(N, 64)], settings={"half": True}, tolerance=3e-3),
}
