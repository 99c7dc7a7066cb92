"""Seeded random graphs under random small limits equal the interpreter, and their plans obey the limits."""

import numpy as np
import pytest

from gpuconv.bundle.manifest import evaluate
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Builder
from gpuconv.ir.dtypes import FLOAT32, INT64
from gpuconv.nn import linear, movement, reduction
from gpuconv.target import TARGETS, Limits
from tests.graphs import assert_matches_interpreter, bundle_of, normal


class Maker:
    """Grows a graph of images [N, H, W, C], in which H may be symbolic."""

    def __init__(self, seed):
        self.random, self.builder = np.random.default_rng(seed), Builder()
        self.symbol = ix.Symbol("H", 3, 12, 1) if self.random.random() < 0.35 else None
        self.shape = (
            self.pick(1, 2),
            self.symbol.size if self.symbol else self.pick(4, 7, 12),
            self.pick(4, 5, 8),
            self.pick(3, 4, 8, 12),
        )
        self.ids = self.builder.input("ids", (5,), INT64)
        self.values = [self.builder.input("x", self.shape, FLOAT32)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for number in range(self.pick(2, 3, 4, 5)):
            self.builder.source = f"node{number}"
            x = self.values[-1] if self.random.random() < 0.8 else self.pick(*self.values)
            self.values.append(self.pick(*steps)(x))
        self.graph = self.builder.finish({"y": self.values[-1], "z": self.pick(*self.values)})

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def weights(self, *shape):
        return self.builder.constant(normal(self.random, *shape) / np.float32(np.prod(shape[:-1])) ** 0.5)

    def feeds(self):
        for height in [12, int(self.random.integers(3, 12))] if self.symbol else [None]:
            shape = [ix.evaluate(dim, {"H": height}) for dim in self.shape]
            yield {"x": normal(self.random, *shape), "ids": self.random.integers(-1, 1, 5)}

    def add_conv(self, x):
        channels, window, stride = x.shape[-1], self.pick(1, 3), self.pick(1, 1, 2)
        groups = self.pick(*(n for n in (1, 1, 2, channels) if channels % n == 0))
        filters = self.weights(
            window, window, channels // groups, groups * self.pick(*((1, 2) if groups > 2 else (3, 4, 12)))
        )
        y = linear.conv(x, filters, [stride] * 2, [1, 1], [(window // 2,) * 2] * 2, groups)
        return ops.maximum(y + self.weights(y.shape[-1]), -0.5)

    def add_dense(self, x):
        return ops.gelu(linear.matmul(x, self.weights(x.shape[-1], self.pick(1, 6, 8, 20))) + 0.5)

    def add_attention(self, x):
        q, k, v = (movement.transpose(linear.matmul(x, self.weights(x.shape[-1], 8)), [0, 2, 1, 3]) for _ in range(3))
        weights = reduction.softmax(linear.matmul(q, movement.transpose(k, [0, 1, 3, 2])) * 0.3, [-1])
        return movement.transpose(linear.matmul(weights, v), [0, 2, 1, 3])

    def add_norm(self, x):
        return reduction.standardize(x, self.pick([3], [1, 2], [2, 3]), 0.1) * self.weights(x.shape[-1]) + 1

    def add_softmax(self, x):
        return reduction.softmax(x, [self.pick(1, 2, 3)])

    def add_gate(self, x):
        return x * ops.sigmoid(
            reduction.reduce(self.pick("add", "max"), x, self.pick([1, 2], [3], [0, 1, 2, 3]), True) * 0.1
        )

    def add_residual(self, x):
        return ops.tanh(x) + self.pick(*(value for value in self.values if value.shape == x.shape))

    def add_concat(self, x):
        parts = [self.pick(x, x * (n + 2), self.add_gate(x)) for n in range(self.pick(2, 3, 9))]
        return movement.concat(parts, self.pick(3, 3, 2, 1) if len(parts) < 9 else 0)

    def add_transpose(self, x):
        return movement.transpose(
            x, self.pick([0, 1, 3, 2], [2, 1, 0, 3], [0, 2, 1, 3]) if not ix.symbols(x.shape[2]) else [0, 2, 1, 3]
        )

    def add_pad(self, x):
        return movement.pad(x, [(0, 0), (self.pick(0, 1), 2), (0, 0), (self.pick(0, 1, 4), self.pick(0, 3))], 0.25)

    def add_gather(self, x):
        return movement.gather(x, self.ids + self.builder.constant([0, 0, 0, 0, 0]), self.pick(1, 2, 3))

    def add_reshape(self, x):
        n, h, w, c = x.shape
        return movement.reshape(x, self.pick((n, h, c, w), (1, h, n * w, c)) if not ix.symbols(w) else (1, n * h, w, c))


def check(seed, target):
    maker = Maker(seed)
    limits = Limits(
        max_binding_bytes=maker.pick(1 << 10, 1 << 11, 1 << 12, 1 << 27),
        max_buffer_bytes=maker.pick(1 << 12, 1 << 28),
        max_storage_buffers=maker.pick(5, 6, 8),
        max_workgroups=maker.pick(24, 65535),
        max_workgroup_invocations=maker.pick(64, 128, 256),
        max_texture_size=maker.pick(8, 12, 16, 8192),
        max_texture_units=maker.pick(4, 8, 16),
    )
    bundle = bundle_of(maker.graph, target, limits=limits, favor=maker.pick("speed", "memory"))
    plan = bundle.plan()
    inputs = max(
        len(step.views) - 1 - ("uniform" in bundle.manifest.kernels[step.kernel].bindings) for step in plan.steps
    )
    if target == "webgpu":
        assert max(view.bytes for view in plan.views) <= limits.max_binding_bytes
        assert max(pool.bytes for pool in plan.pools) <= limits.max_buffer_bytes
        assert inputs < limits.max_storage_buffers
        assert max(evaluate(side, {"H": 12}) for step in plan.steps for side in step.grid) <= limits.max_workgroups
    elif target == "webgl":
        assert plan.texture_width <= limits.max_texture_size
        assert all(
            pool.bytes <= 4 * pool.channels * plan.texture_width * limits.max_texture_size for pool in plan.pools
        )
        assert inputs <= limits.max_texture_units
    assert_matches_interpreter(bundle, maker.graph, *maker.feeds())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "seed", [*range(16), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(16, 400))]
)
def test_random_graph(seed, target):
    check(seed, target)
