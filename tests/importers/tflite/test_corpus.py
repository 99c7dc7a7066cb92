"""Pretrained models give what LiteRT gives."""

import pytest

import gpuconv
from gpuconv.errors import UnsupportedError
from gpuconv.target import TARGETS
from tests import corpus
from tests.importers.tflite.checks import INTERPRETER, assert_close, run
from tests.importers.tflite.runtime import reference

QUICK = "tflite-face-detect"
MODELS = [
    pytest.param(name, marks=() if name == QUICK else pytest.mark.sweep)
    for name, entry in corpus.MODELS.items()
    if name.startswith("tflite-") and entry.get("expect") != "refusal"
]


@pytest.mark.parametrize("engine", [pytest.param(INTERPRETER, marks=pytest.mark.sweep), *TARGETS])
@pytest.mark.parametrize("name", MODELS)
def test_model(name, engine):
    path, inputs = corpus.model_path(name), corpus.inputs(name)
    outputs, expected = run(path, inputs, engine, shapes={}), reference(path, inputs, delegate=True)
    assert list(outputs) == list(expected)
    for key in expected:
        assert_close(outputs[key], expected[key], corpus.tolerance(name))


def test_every_unknown_custom_operator_is_in_one_error():
    with pytest.raises(UnsupportedError, match="3 unsupported operators") as caught:
        gpuconv.convert(corpus.model_path("tflite-face-attention"))
    for name in "Landmarks2TransformMatrix", "TransformTensorBilinear", "TransformLandmarks":
        assert name in str(caught.value)
