"""Variables, signatures and composites, run after run beside LiteRT. `exported/make.py` made the files."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import gpuconv
from gpuconv.target import TARGETS
from tests.graphs import normal
from tests.importers.tflite.checks import assert_close
from tests.importers.tflite.models import Fed, single

FOLDER = Path(__file__).parent / "exported"
NOTE = "--keep-variables"


def litert(name):
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runtime = Interpreter(str(FOLDER / f"{name}.tflite"), experimental_op_resolver_type=kernels)
    runtime.allocate_tensors()
    return runtime


def step(runtime, x):
    """The feed, and the result."""
    [given], [wanted] = runtime.get_input_details(), runtime.get_output_details()
    runtime.set_tensor(given["index"], x)
    runtime.invoke()
    return {given["name"]: x}, runtime.get_tensor(wanted["index"])


def convert(name, target="wasm", **options):
    return gpuconv.convert(FOLDER / f"{name}.tflite", targets=[target], **options)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["wake_word", "wake_word_int8", "counter", "lstm", "stateful_lstm", "composite"])
def test_a_stream_of_frames(random, name, target):
    bundle = convert(name, target, keep_variables=name == "lstm")
    assert NOTE not in "".join(bundle.manifest.notices)
    with gpuconv.Session(bundle) as session:
        for _ in range(2):
            runtime = litert(name)
            for x in normal(random, 6, 1, 1, 4):
                feed, expected = step(runtime, x)
                [actual] = session.run(feed).values()
                assert_close(actual, expected, 1.01 / 256 / expected.max() if "int8" in name else 1e-5)
            session.reset()


def test_an_lstm_starts_afresh_unless_asked_and_says_so(random):
    bundle = convert("lstm")
    assert NOTE in "".join(bundle.manifest.notices)
    with gpuconv.Session(bundle) as session:
        for x in normal(random, 2, 1, 1, 4):
            feed, expected = step(litert("lstm"), x)
            assert_close(*session.run(feed).values(), expected)


def test_a_model_that_is_cut_before_its_variables_has_no_state():
    [name] = (item["name"] for item in litert("counter").get_tensor_details() if item["name"] == "Sum")
    assert not convert("counter", outputs=[name]).manifest.state


@pytest.mark.parametrize("model", ["counter.tflite", "counter.tflite --entry add", "lstm.tflite --keep-variables"])
def test_verify_runs_twice_beside_litert(tmp_path, model):
    name, *flags = model.split()
    command = ["verify", FOLDER / name, *flags, "--target", "wasm", "--json", tmp_path / "report.json"]
    subprocess.run([sys.executable, "-m", "gpuconv", *command], check=True)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["reference"]["kind"] == "runtime" and report["state"]["passed"]


@pytest.mark.parametrize("target", TARGETS)
def test_signatures_are_entries_that_share_variables(random, target):
    runtime = Interpreter(str(FOLDER / "counter.tflite"))
    peek, restart = ("peek", {"scale": np.array(3, np.float32)}), ("restart", {"count": np.array(0, np.int32)})
    adds = [("add", {"x": x}) for x in normal(random, 3, 1, 1, 4) + 1]
    with gpuconv.Session(convert("counter", target)) as session:
        for key, feed in peek, restart, peek, adds[0], peek, adds[1], restart, adds[2], peek:
            actual, expected = session.run(feed, entry=key), runtime.get_signature_runner(key)(**feed)
            assert actual.keys() == expected.keys()
            assert_close(*actual.values(), *expected.values())


def test_a_signature_that_cannot_be_converted_is_left_out(tmp_path):
    model = single("NEG", [Fed([1.0])])
    model.signature("infer", {"a": 0}, {"b": 1})
    model.subgraph()
    model.graph.outputs = model.node("FlexTrain", [model.input(np.float32([1]))], [model.tensor()])
    model.signature("train", {"a": 0}, {"loss": 1})
    manifest = gpuconv.convert(model.save(tmp_path)).manifest
    assert [entry.name for entry in manifest.all_entries] == ["main", "infer"]
    assert "'train' is left out" in "".join(manifest.notices)
