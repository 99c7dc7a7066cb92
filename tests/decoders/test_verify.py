"""`verify --context`, for which the reference needs the masks and positions that the bundle makes for itself."""

import json
from pathlib import Path

import onnx
import pytest

from gpuconv.cli import main
from tests.decoders.models import SPELLINGS, Decoder
from tests.profile.helpers import plant_fault


@pytest.fixture
def verify(tmp_path, monkeypatch):
    def verify(spelling, *flags):
        onnx.save(Decoder(spelling, layers=1, head=16).model, "model.onnx")
        status = main(["verify", "model.onnx", "--context", "12", "--target", "wasm", "--json", "out.json", *flags])
        return status, json.loads(Path("out.json").read_bytes())

    monkeypatch.chdir(tmp_path)
    return verify


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_prompt_and_the_next_token_are_compared_with_onnxruntime(spelling, verify):
    status, report = verify(spelling)
    assert status == 0 and report["state"]["passed"] and report["reference"]["kind"] == "runtime"
    assert report["inputs"]["input_ids"] == [1, 11]


def test_a_fault_is_traced_to_its_kernel(verify, monkeypatch):
    plant_fault(monkeypatch, lambda sources: "logits" in sources)
    status, report = verify("Concat")
    assert status == 1 and report["finding"]["node"] == "logits"
