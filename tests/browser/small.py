"""A model of a few steps and one size, for tests of what goes on around a run."""

from functools import cache

import numpy as np

import gpuconv
from gpuconv.target import TARGETS
from tests.graphs import error, normal, parse, reference

X = normal(np.random.default_rng(0), 2, 8)
PRELUDE = f"""
    const inputs = {{ x: {{ data: new Float32Array({X.ravel().tolist()}), shape: [2, 8] }} }};
    const y = async (model) => Array.from((await model.run(inputs)).y.data);
    const failure = (promise) => promise.then(() => "no error", (error) => error.message);
    const until = async (isSo) => {{
        for (let left = 2000; left && !(await isSo()); left--) await new Promise((wake) => setTimeout(wake, 10));
    }};
"""


def model(seed=0):
    steps = " ".join(f"h{i + 1} = MatMul(h{i}, w) " for i in range(5))
    text = f"(float[2, 8] x) => (float[2, 8] y) {{ h0 = MatMul(x, w) {steps} y = Neg(h5) }}"
    return parse(text, w=normal(np.random.default_rng(seed), 8, 8))


@cache
def bundle(seed=0, targets=TARGETS):
    return gpuconv.convert(model(seed), targets=targets, gpu="integrated")


def script(page, body):
    return page.evaluate(f"async () => {{ const {{ load }} = await import('./gpuconv.js'); {PRELUDE} {body} }}")


def assert_right(*results, seed=0):
    for y in results:
        assert error(np.reshape(y, (2, 8)), reference(model(seed), {"x": X})["y"]) < 1e-5
