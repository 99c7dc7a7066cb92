"""One small case of each kind of fault that fuzzing has found."""

import json

import pytest

import gpuconv
from gpuconv.batch.config import Config
from gpuconv.cli.config import config_keys
from tests.importers.onnx.models import Node, floats, ints


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Softmax", 13, ints(2, 3, high=9, dtype="uint8")), "'exp' needs floats"),
        (Node("Einsum", 12, floats(2), equation=1), "Einsum node 'y0' is malformed"),
    ],
)
def test_a_value_of_the_wrong_type(node, message):
    with pytest.raises(gpuconv.ModelError, match=message):
        gpuconv.convert(node.model)


def test_a_model_without_outputs(tmp_path):
    config = {"layers": [], "input_layers": [], "output_layers": []}
    (tmp_path / "model.json").write_text(json.dumps({"modelTopology": {"class_name": "Model", "config": config}}))
    with pytest.raises(gpuconv.ModelError, match="no outputs"):
        gpuconv.convert(tmp_path)


@pytest.mark.parametrize("line", ["dims: {n: %s}", "shapes: {x: %s}", "gates: {max_memory: %s}"])
def test_a_number_of_thousands_of_digits(line, tmp_path):
    (tmp_path / "c.yaml").write_text(line % ("9" * 5000))
    with pytest.raises(gpuconv.UsageError, match="line 1"):
        Config(tmp_path / "c.yaml", config_keys())
