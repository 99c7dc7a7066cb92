"""Operators whose sizes the data decides give what TF.js gives. Each is converted once, and run with several feeds."""

import pytest

from tests.importers.tfjs.models import INT, Fed, single
from tests.importers.tfjs.runtime import run_jobs
from tests.importers.tflite.checks import ENGINES, Data, Each, assert_all_close, runner

data = Data()
X, BOXES = data.floats(4, 5), Fed(data.boxes(20))
SCORES = Each(data.positive(20), data.positive(20) / 2, data.positive(20) / 9)
REPEATS = Each(*(data.ints(9, low=0, high=high) for high in (4, 1, 99)))
UNPADDED = {"pad_to_max_output_size": False}

CASES = [
    ("Where", [Each(X > 0, X > 9, X > -9)]),
    ("Unique", [REPEATS], {"out_idx": INT}, 2),
    ("UniqueV2", [Each(*(data.ints(6, 2, low=0, high=high) for high in (2, 9))), [0]], {}, 2),
    ("NonMaxSuppressionV2", [BOXES, SCORES, 12, 0.4]),
    ("NonMaxSuppressionV3", [BOXES, SCORES, Each(3, 30, 5), Each(0.3, 0.6, 0.5), 1.0]),
    ("NonMaxSuppressionV4", [BOXES, SCORES, 6, 0.4, 1.0], UNPADDED, 2),
    ("NonMaxSuppressionV5", [BOXES, SCORES, 12, 0.5, 0.8, 0.3], UNPADDED, 2),
    ("Range", [1, Each(5, 2, 9), 2], {"Tidx": INT}),
    ("Slice", [Fed(X), Each([0, 1], [2, 3]), Each([4, 1], [-1, -1])]),
    ("TopKV2", [Fed(X), Each(2, 5)], {"sorted": True, "Tk": INT}, 2),
]


def masked(rows):
    """As tf.boolean_mask is exported."""
    model = single("Where", [Fed(rows)])
    places = model.node("Squeeze", model.outputs[0], squeeze_dims=[1])
    model.outputs = [model.node("GatherV2", Fed(X), places, 0)]
    return model


MODELS = {name: [single(name, given, *rest) for given in Each.ways(inputs, Fed)] for name, inputs, *rest in CASES}
MODELS["boolean mask"] = [masked(X[:, n] > 0) for n in range(3)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sizes")
    jobs = {f"{name} {n}": model.job(folder / f"{name} {n}") for name in MODELS for n, model in enumerate(MODELS[name])}
    return folder, run_jobs(jobs)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", MODELS)
def test_operator(name, engine, saved):
    folder, expected = saved
    with runner(folder / f"{name} 0", engine) as run:
        for n, model in enumerate(MODELS[name]):
            assert_all_close(run(model.feeds), expected[f"{name} {n}"])
