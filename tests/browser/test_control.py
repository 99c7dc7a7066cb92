"""Control flow and state in the JS runtime."""

import numpy as np
import pytest

import gpuconv
from gpuconv.target import TARGETS
from tests.graphs import error, normal, reference
from tests.runtime.control_cases import CASES
from tests.runtime.test_state import DECODER, OPTIONS, TIGHT, steps

RUN = """async ([target, calls]) => {
    const model = await (await import("./gpuconv.js")).load("./", { targets: [target] });
    const tensor = ([type, shape, data]) =>
        ({ shape, data: globalThis[type].from(data, type[0] == "B" ? BigInt : Number) });
    const map = (object, f) => Object.fromEntries(Object.entries(object).map(([name, value]) => [name, f(value)]));
    // The calls overlap, and must still see each other's state in order.
    return Promise.all(calls.map((feed) => feed === null ? model.reset() : model.run(map(feed, tensor)).then(
        (outputs) => map(outputs, (t) => [t.shape, Array.from(t.data, Number)]), (error) => error.message)));
}"""
TYPES = {"f": "Float32Array", "i": "BigInt64Array", "b": "Uint8Array"}


def in_page(visit, bundle, target, feeds):
    calls = [f and {n: [TYPES[a.dtype.kind], a.shape, a.ravel().tolist()] for n, a in f.items()} for f in feeds]
    results = visit(bundle.files()).evaluate(RUN, [target, calls])
    return [
        {n: np.reshape(data, shape) for n, (shape, data) in r.items()} if isinstance(r, dict) else r for r in results
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_branches_and_loops(visit, target):
    _, _, _, _, until, counted, growing = CASES.values()
    for (model, feeds, options), bad, message in (
        (until, {"goal": np.array(1e9, np.float32)}, "--bound"),
        (counted, {"n": np.array(7)}, "index"),
        (growing, {"n": np.array(9)}, "--bound"),
    ):
        bundle = gpuconv.convert(model, targets=[target], **options)
        refusal, *results = in_page(visit, bundle, target, [feeds[0] | bad, *feeds])
        assert message in refusal
        for feed, outputs in zip(feeds, results, strict=True):
            assert all(error(outputs[name], array) < 1e-5 for name, array in reference(model, feed).items())


@pytest.mark.parametrize("target", TARGETS)
def test_state(visit, target, random):
    given = {"past_k": normal(random, 2, 2, 8), "old": normal(random, 2, 8)}
    first, second, third = [*steps(random, [3, 1, 3])], [*steps(random, [2])], [*steps(random, [1, 2], given)]
    feeds = [feed for feed, _ in first]
    feeds += [feeds[0], None, second[0][0], third[0][0] | given, third[1][0]]
    results = in_page(visit, gpuconv.convert(DECODER, targets=[target], limits=TIGHT, **OPTIONS), target, feeds)
    assert "P in 0..6" in results[3]
    for outputs, (_, expected) in zip(results[:3] + results[5:], first + second + third, strict=True):
        assert list(outputs) == ["y"] and error(outputs["y"], expected) < 1e-5
