"""Pretrained models give what TF.js gives."""

from functools import cache

import pytest

from gpuconv.target import TARGETS
from tests import corpus
from tests.importers.tfjs.runtime import run_jobs
from tests.importers.tflite.checks import INTERPRETER, assert_close, run

QUICK = "tfjs-esrgan-x2"
MODELS = [
    pytest.param(name, marks=() if name == QUICK else pytest.mark.sweep)
    for name in corpus.MODELS
    if name.startswith("tfjs-")
]


@cache
def reference(name):
    outputs = list(corpus.MODELS[name]["outputs"])
    job = {"model": corpus.model_path(name), "inputs": corpus.inputs(name), "outputs": outputs}
    return dict(zip(outputs, run_jobs({name: job})[name], strict=True))


def assert_matches(name, outputs):
    assert outputs.keys() == reference(name).keys()
    for key, expected in reference(name).items():
        assert_close(outputs[key], expected, corpus.tolerance(name))


@pytest.mark.parametrize("engine", [pytest.param(INTERPRETER, marks=pytest.mark.sweep), *TARGETS])
@pytest.mark.parametrize("name", MODELS)
def test_model(name, engine):
    assert_matches(name, run(corpus.model_path(name), corpus.inputs(name), engine))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "shapes", "dims"),
    [
        ("tfjs-coco-ssd", {"image_tensor": "1,H,W,3"}, {"H": (64, 640), "W": (64, 640)}),
        ("tfjs-esrgan-x2", {"LR": "1,H,W,3"}, {"H": (8, 128), "W": (8, 128)}),
        ("tfjs-facemesh", {"input_1": "N,192,192,3"}, {"N": (1, 4)}),
    ],
)
def test_free_dimensions(name, shapes, dims):
    assert_matches(name, run(corpus.model_path(name), corpus.inputs(name), shapes=shapes, dims=dims))
