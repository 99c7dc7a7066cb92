"""Running and comparing, for the tests of both TensorFlow formats."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

import gpuconv
from gpuconv.importers import import_model
from gpuconv.ir import interpreter
from gpuconv.options import Interface
from gpuconv.target import TARGETS

INTERPRETER = "interpreter"
# Where a small case runs: the interpreter always, and every target in a sweep.
ENGINES = [INTERPRETER, *(pytest.param(target, marks=pytest.mark.sweep) for target in TARGETS)]
EVERYWHERE = [INTERPRETER, *TARGETS]


def run(path, inputs, engine=INTERPRETER, **options):
    """Convert and run. Unless `shapes` is given, the inputs have the shapes of their data."""
    options.setdefault("shapes", {name: data.shape for name, data in inputs.items()})
    with runner(path, engine, **options) as function:
        return function(inputs)


@contextmanager
def runner(path, engine, **options):
    """Convert once, for several runs."""
    if engine == INTERPRETER:
        yield partial(interpreter.run, import_model(path, Interface.parse(**options)))
    else:
        with gpuconv.Session(gpuconv.convert(path, targets=[engine], **options), engine) as session:
            yield session.run


def assert_close(actual, expected, tolerance=1e-5):
    """Floats agree to a fraction of the largest, and all else exactly."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_all_close(actual, expected, tolerance=1e-5):
    for a, b in zip(actual.values(), expected, strict=True):
        assert_close(a, b, tolerance)


class Data:
    """Seeded inputs for a table of cases."""

    def __init__(self):
        self.random = np.random.default_rng(0)

    def floats(self, *shape, low=-2.0, high=2.0):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def positive(self, *shape):
        return self.floats(*shape, low=0.1, high=3)

    def ints(self, *shape, low=-9, high=9, dtype=np.int32):
        return self.random.integers(low, high, shape).astype(dtype)

    def bools(self, *shape):
        return self.random.random(shape) < 0.5

    def boxes(self, count):
        corners = self.floats(count, 2, low=0, high=0.4)
        return np.hstack([corners, corners + self.floats(count, 2, low=0.2, high=0.6)])


def as_array(value):
    """Plain numbers become 32 bits wide."""
    data = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic) or data.dtype == bool:
        return data
    return data.astype(np.float32 if data.dtype.kind == "f" and data.size else np.int32)


class Each:
    """An input of the model, with its data for each run."""

    def __init__(self, *values):
        self.values = values

    @staticmethod
    def ways(inputs, fed):
        [count] = {len(given.values) for given in inputs if isinstance(given, Each)}
        return [[fed(x.values[n]) if isinstance(x, Each) else x for x in inputs] for n in range(count)]
