"""What `profile` says of a decoder, and the gates on it."""

import json
from pathlib import Path

import onnx
import pytest

import gpuconv
from gpuconv.batch.gates import judge
from gpuconv.cli import main
from tests.decoders.models import Decoder
from tests.profile.helpers import words

DECODER = Decoder("GroupQueryAttention", layers=1, slots=64)


@pytest.mark.parametrize("adapter", ["cpu", "chromium"])
def test_prefill_and_decoding_are_timed_and_can_be_gated(adapter, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(DECODER.model, "model.onnx")
    gpuconv.convert("model.onnx", context=64, targets=["wasm"]).save("out")
    flags = ["--seconds", "0.1", "--json", "p.json", *["--no-roofline"] * (adapter != "cpu")]
    assert main(["profile", "out", "--adapter", adapter, *flags]) == 0
    assert "after a prompt of 32 prefill" in words(capsys.readouterr().out)
    report = json.loads(Path("p.json").read_bytes())
    shallow, deep = report["generation"]["decode"]
    assert (shallow["depth"], deep["depth"]) == (32, 47)
    assert (deep["bandwidth_share"] is None) == (adapter != "cpu")
    read = sum(array.nbytes for name, array in DECODER.weights.items() if name not in ("table", "cos", "sin"))
    assert read < shallow["bytes"] < deep["bytes"] < 2 * read

    record = {"verify": None, "profile": report, "memory_bytes": 0, "download_bytes": 0}
    limits = {"max_first_token_ms": 1e9, "min_prefill": 1e-3, "min_decode": 1e12}
    assert [verdict["status"] for verdict in judge(record, limits, None)] == ["passed", "passed", "failed"]
    record["profile"]["generation"] = None
    assert {verdict["status"] for verdict in judge(record, limits, None)} == {"refused"}
