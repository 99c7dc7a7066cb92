"""From a seed to a model, its feeds and the options to convert it with, and from those to a verdict."""

import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

import gpuconv
from gpuconv.errors import LimitError
from gpuconv.importers import import_model
from gpuconv.ir import interpreter
from gpuconv.options import Interface
from tests.differential import elementwise, layers, movement
from tests.differential.draft import MAX_ELEMENTS, Tensor, Unfit
from tests.differential.operands import FLOATS, INTEGERS, Grower
from tests.graphs import loadable

STEPS = [*elementwise.STEPS, *movement.STEPS, *layers.STEPS]
# Faults hide where steps fuse, so some graphs draw on a few steps only, or mostly on views and sums.
_VIEWS = [movement.transpose, movement.reshape, movement.slice_, movement.concat, movement.pad, movement.repeat]
_FUSING = [*_VIEWS * 2, elementwise.arithmetic, elementwise.by_number, movement.gather, movement.split, layers.norm]
_FUSING += [layers.matmul, layers.conv, layers.reduce, layers.softmax, layers.spelled_out, layers.attention]


@dataclass
class Case:
    draft: Grower
    outputs: list[Tensor]
    options: dict
    seconds: float = 0  # of processor time, that the last conversion took

    @property
    def model(self):
        return self.draft.model(self.outputs)

    def check(self, target, adapter=None, gpu=None):
        """Raises unless the target, or "interpreter", gives onnxruntime's results."""
        model = self.model
        used = {dim.dim_param for x in model.graph.input for dim in x.type.tensor_type.shape.dim}
        dims = {name: (min(dim), max(dim)) for dim, name in self.draft.symbols.items() if name in used}
        if target == "interpreter":
            graph = import_model(model, Interface.parse(dims=dims))
            return self._compare(model, lambda feed: interpreter.run(graph, feed))
        start = time.process_time()
        try:
            bundle = gpuconv.convert(model, targets=[target], dims=dims, **self.options)
        finally:
            self.seconds = time.process_time() - start
        if left_out := [notice for notice in bundle.manifest.notices if "sizes are left out" in notice]:
            raise LimitError(left_out[0])
        if target == "webgl":
            assert_no_feedback(bundle.plan())
        with gpuconv.Session(loadable(bundle), adapter=adapter, gpu=gpu) as session:
            self._soil(model, session)
            self._compare(model, session.run)

    def _soil(self, model, session):
        """Leave NaN in the device's memory, so that a kernel shows it if it reads what it should not."""
        feed = self._feed(model, 0)
        with suppress(gpuconv.InputError):  # a NaN may become an index
            session.run({name: np.full_like(x, np.nan) if x.dtype.kind == "f" else x for name, x in feed.items()})

    def _feed(self, model, number):
        return {x.name: self.draft.inputs[x.name].values[number][0] for x in model.graph.input}

    def _compare(self, model, run):
        for feed in range(self.draft.feeds):
            results = run(self._feed(model, feed))
            for y in self.outputs:
                actual, expected, where = results[y.name], y.values[feed][0], f"{y.name} in run {feed}"
                if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
                    raise AssertionError(
                        f"{where} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
                    )
                error = np.abs(actual.astype(np.float64) - expected).max(initial=0)
                if not error <= y.tolerance(feed):
                    raise AssertionError(f"{where} is off by {error:.3g}, where {y.tolerance(feed):.3g} is allowed")


def assert_no_feedback(plan):
    """OpenGL lets a draw read one part of a texture and write another, but browsers refuse it."""
    for number, step in enumerate(plan.steps):
        *read, written = (plan.views[view].pool for view in step.views)
        assert written not in read, f"step {number} reads the texture that it writes"


def generate(seed, strained=False):
    """A `strained` case always has free sizes and small limits."""
    random = np.random.default_rng(seed)
    symbols = _symbols(random) if random.random() < 0.35 or strained else {}
    g = Grower(random, int(random.choice([13, 17, 18, 19, 21, 21])), 3 if symbols else 2, symbols)
    g.pool.append(g.fresh(_first_shape(g), g.pick(*FLOATS * 4, *INTEGERS, "bool"), fixed=0))
    wanted, steps = g.between(3, 8), 0
    menu = g.pick(STEPS, STEPS, _FUSING, [g.pick(*STEPS) for _ in range(5)])
    for attempt in range(400):
        try:
            made = g.pick(*(menu if attempt < 100 else STEPS))(g)
        except Unfit:
            continue
        g.pool += made if isinstance(made, list) else [made]
        if (steps := steps + 1) == wanted:
            break
    outputs = []
    for x in reversed(g.pool[1:]):
        if g.chance(0.1) or not any(x.name in node.input for node in g.model(outputs).graph.node):
            outputs.append(x)
    return Case(
        g,
        outputs,
        {"favor": g.pick("speed", "speed", "memory"), "limits": _limits(g) if g.chance(0.3) or strained else {}},
    )


def _symbols(random):
    """The feeds take the greatest sizes, then the least, then some between."""
    symbols = {}
    for name in "NM"[: random.integers(1, 3)]:
        least = int(random.choice([0, 1, 1, 2, 3, 5]))
        most = least + int(random.choice([2, 3, 7, 15, 30]))
        symbols[most, least, int(random.integers(least + 1, most))] = name
    return symbols


def _first_shape(g):
    while True:
        shape = [g.size() for _ in range(g.pick(1, 2, 2, 3, 3, 4, 4, 4, 4, 5))]
        if g.chance(0.15):  # long enough for the other ways to reduce, sort and multiply
            shape[g.between(0, len(shape) - 1)] = g.pick(64, 130, 257, 300, 1024, 1100)
        for dim in g.symbols:
            shape[g.between(0, len(shape) - 1)] = dim
        if np.prod([np.max(dim) for dim in shape]) <= MAX_ELEMENTS // 4:
            return shape


def _limits(g):
    """Small enough to split the largest tensors into a few pieces."""
    largest = max(x.values[0][0].size for x in g.pool)
    piece = max(1 << (largest // g.pick(1, 2, 4)).bit_length(), 64)
    return {
        "max_binding_bytes": 4 * piece,
        "max_buffer_bytes": g.pick(16 * piece, 1 << 28),
        "max_storage_buffers": g.pick(5, 6, 8),
        "max_workgroups": g.pick(64, 65535),
        "max_workgroup_invocations": g.pick(64, 128, 256),
        "max_texture_size": 1 << (piece // 4).bit_length() // 2,
        "max_texture_units": g.pick(4, 8, 16),
    }
