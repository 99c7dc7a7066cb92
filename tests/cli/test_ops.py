import json

import tflite

from gpuconv.cli import main


def listed(capsys, *options):
    assert main(["ops", *options, "--json", "-"]) == 0
    return json.loads(capsys.readouterr().out)["operators"]


def test_every_format_is_listed_under_its_own_names(capsys):
    groups = listed(capsys)
    assert {"Conv", "Mish"} <= set(groups["onnx"])
    assert "MultiHeadAttention" in groups["onnx com.microsoft"]
    assert {"_FusedConv2D", "Switch", "TensorListStack"} <= set(groups["tfjs-graph"])
    assert {"Dense", "LSTM", "Sequential"} <= set(groups["tfjs-layers"])
    assert {"CONV_2D", "TFLite_Detection_PostProcess"} <= set(groups["tflite"])
    assert [name for name in groups["tflite"] if name.isupper() and not hasattr(tflite.BuiltinOperator, name)] == []


def test_format_picks_some(capsys):
    assert list(listed(capsys, "--format", "tflite", "--format", "tfjs-layers")) == ["tflite", "tfjs-layers"]
