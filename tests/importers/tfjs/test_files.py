"""Interfaces, weight shards and refusals."""

import json

import numpy as np
import pytest

import gpuconv
from gpuconv.errors import ModelError, UnsupportedError, UsageError
from tests.importers.tfjs.models import Fed, Model, shape, single
from tests.importers.tflite.checks import Data, assert_close, run

data = Data()
X, WEIGHT = data.floats(700), data.floats(700)


def chain():
    model = Model()
    model.outputs = [model.node("Exp", model.node("Add", Fed(X), WEIGHT, name="sum"), name="result") + ":0"]
    return model


@pytest.fixture
def path(tmp_path):
    return chain().save(tmp_path / "model", shard_size=1024)


def edit(path, change):
    model = json.loads(path.read_text())
    change(model)
    path.write_text(json.dumps(model))


def test_a_folder_stands_for_its_model_and_a_weight_may_span_shards(path):
    assert_close(run(path.parent, chain().feeds)["result"], np.exp(X + WEIGHT))


def test_an_output_is_a_node_or_a_key_of_the_signature(path):
    outputs = run(path, chain().feeds, outputs=["sum", "key_0"])
    assert_close(outputs["sum"], X + WEIGHT)
    assert_close(outputs["key_0"], np.exp(X + WEIGHT))
    with pytest.raises(UsageError, match="'result'"):
        gpuconv.convert(path, outputs=["reslt"])


def test_a_free_dimension_needs_a_size(path):
    edit(path, lambda model: model["modelTopology"]["node"][0]["attr"].update(shape=shape(-1)))
    with pytest.raises(UsageError, match="--shape"):
        gpuconv.convert(path)


def test_a_missing_shard_is_named(path):
    path.with_name("shard2.bin").unlink()
    with pytest.raises(ModelError, match=r"'shard2\.bin' is missing"):
        gpuconv.convert(path)


@pytest.mark.parametrize(("size", "number"), [(1024, 1), (1024, 2), (1024, 3), (2048, 1), (2048, 2), (4096, 1)])
def test_a_short_shard_is_named(size, number, tmp_path):
    path, shard = chain().save(tmp_path, size), tmp_path / f"shard{number}.bin"
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(ModelError, match=f"shard '{shard.name}' is 10 bytes short"):
        gpuconv.convert(path)


@pytest.mark.parametrize("way", ["parent", "backslash", "absolute", "link"])
def test_a_shard_outside_the_folder_is_refused(way, path, tmp_path):
    outside = path.with_name("shard1.bin").rename(tmp_path / "outside.bin")
    path.with_name("link.bin").symlink_to(outside)
    names = {"parent": "../outside.bin", "backslash": "..\\outside.bin", "absolute": str(outside), "link": "link.bin"}
    edit(path, lambda model: model["weightsManifest"][0]["paths"].__setitem__(0, names[way]))
    with pytest.raises(ModelError, match="outside the model's folder"):
        gpuconv.convert(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"modelTopology": {"node": [', "is not JSON"),
        ('{"name": "a package"}', "no modelTopology"),
        ('{"modelTopology": {}}', "neither a graph nor"),
        ('{"modelTopology": {"node": [{"name": "a"}]}}', "not a valid TF.js model"),
        ('{"modelTopology": {"node": [{"name": "a", "op": "Abs", "input": ["b"]}]}}', "reads a node 'b'"),
    ],
)
def test_a_file_that_is_no_model(text, message, path):
    path.write_text(text)
    with pytest.raises(ModelError, match=message):
        gpuconv.convert(path)


def test_every_unknown_operator_is_in_one_error(tmp_path):
    model = Model()
    model.outputs = [model.node("Riddle", model.node("Abs", model.node("Mystery", Fed(X))))]
    with pytest.raises(UnsupportedError, match=r"(?s)2 unsupported operators.*Mystery.*Riddle"):
        gpuconv.convert(model.save(tmp_path))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (single("Abs", [Fed(X)], {"twist": 1}), "attribute 'twist'"),
        (single("FusedBatchNorm", [Fed(X), X, X, X, X], {"is_training": True}), "training mode"),
        (single("Cast", [Fed(X)], {"DstT": {"type": "DT_STRING"}}), "type string"),
        (single("RFFT", [Fed(X), [8]]), "not a real tensor"),
        (single("_FusedMatMul", [Fed(X), X], {"fused_ops": ["Mystery"]}), "'Mystery'"),
    ],
)
def test_refusal(model, message, tmp_path):
    with pytest.raises(UnsupportedError, match=message):
        gpuconv.convert(model.save(tmp_path))
