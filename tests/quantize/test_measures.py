"""What verify, batch, sweep and inspect say of a quantised bundle, against the same measures taken in numpy."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from scipy.special import log_softmax

import gpuconv
from gpuconv.cli import main
from tests.decoders.models import Decoder
from tests.graphs import reference
from tests.profile.helpers import HOSTILE
from tests.quantize.models import classifier, divergence, samples
from tests.sources import checkpoints

UNSEEN = samples(30, 1)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(classifier(), "m.onnx")
    np.savez("seen.npz", x=samples(80, 2))
    np.savez("unseen.npz", x=UNSEEN)


def report(*words, status=0):
    assert main([*words, "--json=report.json"]) == status
    return json.loads(Path("report.json").read_text())


def both(name):
    with gpuconv.Session(gpuconv.load("out")) as session:
        runs = [(reference("m.onnx", {"x": x})[name][0], session.run({"x": x})[name][0]) for x in UNSEEN]
    return np.float64(runs).swapaxes(0, 1)


CONVERT = "convert", "m.onnx", "--target=wasm", "-o", "out"


def test_logits_get_divergence_and_agreement(capsys):
    found = report(*CONVERT, "--weights=int4", "verify", "--samples=unseen.npz", status=1)
    (exact, actual), [output] = both("logits"), found["quantization"]["outputs"]
    assert output["kl"] == pytest.approx(divergence(exact, actual), rel=1e-3)
    assert output["top1"] == np.mean(exact.argmax(1) == actual.argmax(1)) and found["finding"]["kind"] == "weights"
    last = found["quantization"]["costliest"][-1]
    assert last["nodes"] == ["faint"] and last["share"] < 0.01 and "costs most" in capsys.readouterr().out
    listed = report("inspect", "out")["quantization"]
    assert {(tensor["bits"], tensor["block"]) for tensor in listed} == {(4, 32)} and len(listed) == 3
    assert "in 4 bits" in capsys.readouterr().out


def test_embeddings_get_cosines():
    onnx.save(classifier("embedding"), "m.onnx")
    found = report(*CONVERT, "--max-size=170kB", "verify", "--samples=unseen.npz")["quantization"]
    exact, actual = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in both("embedding"))
    cosines, [output] = np.sum(exact * actual, 1), found["outputs"]
    assert [output["least_cosine"], output["mean_cosine"]] == pytest.approx([cosines.min(), cosines.mean()], abs=1e-5)
    refused = report("verify", "m.onnx", "--bundle=out", "--gate=max_kl=1", status=1)["quantization"]["gates"]
    assert [gate["status"] for gate in refused] == ["refused"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--context=32"],
        pytest.param(["--state=past_*=present_*", "--dim=new=1..8", "--dim=seen=0..32"], marks=pytest.mark.sweep),
    ],
)
def test_a_decoder_gets_its_perplexity_ratio(flags):
    decoder, ids = Decoder(layers=1, head=32), np.random.default_rng(0).integers(0, 97, (3, 1, 20))
    onnx.save(decoder.model, "m.onnx")
    np.savez("unseen.npz", input_ids=ids)
    found = report(*CONVERT, *flags, "--weights=int4", "verify", "--samples=unseen.npz", "--gate=min_top1=1%")
    exact, actual = np.array([decoder.logits(row) for [row] in ids]), []
    with gpuconv.Session(gpuconv.load("out")) as session:
        for [row] in ids:
            session.reset()
            feeds = [decoder.feed([token], seen) for seen, token in enumerate(row)]
            feeds = [{"input_ids": feed["input_ids"]} if session.manifest.decoder else feed for feed in feeds]
            actual.append([session.run(feed)["logits"][0, 0] for feed in feeds])
    losses = [-np.take_along_axis(log_softmax(x, -1)[:, :-1], ids[:, 0, 1:, None], -1).mean() for x in (exact, actual)]
    [output] = found["quantization"]["outputs"]
    assert output["perplexity_ratio"] == pytest.approx(np.exp(losses[1] - losses[0]), rel=1e-3)
    assert output["kl"] == pytest.approx(divergence(exact, actual), rel=1e-3)


def test_what_calibration_saw_is_never_measured(capsys):
    held = report(*CONVERT, "--max-size=170kB", "--calibrate=seen.npz", "verify")["quantization"]
    assert held["samples"] == {"origin": "held out", "count": 10, "tokens": 0}
    again = report("verify", "m.onnx", "--bundle=out", "--samples=seen.npz")["quantization"]
    assert again["outputs"] == held["outputs"]
    np.savez("part.npz", x=np.load("seen.npz")["x"][:9])
    assert main(["verify", "m.onnx", "--bundle=out", "--samples=part.npz"]) == 2
    assert "calibration has seen all of --samples" in capsys.readouterr().err


def test_spoilt_codes_fail_with_no_gate_given(monkeypatch):
    monkeypatch.setattr("gpuconv.quantize.rounding.nearest", lambda values, *_: np.zeros_like(values))
    found = report(*CONVERT, "--max-size=170kB", "verify", status=1)
    assert found["unquantized"] and found["error"] < 1e-4
    assert [gate["status"] for gate in found["quantization"]["gates"]] == ["failed"]


def test_a_batch_gates_on_the_measures():
    settings = "targets: wasm, profile: false, max_size: 170 kB, calibrate: seen.npz, samples: unseen.npz"
    Path("c.yaml").write_text(f"{{path: m.onnx, {settings}, gates: {{max_kl: 1e-9, min_top1: 80%}}}}")
    assert main(["batch", "c.yaml", "-o", "batch"]) == 1
    [job] = json.loads(Path("batch/report.json").read_text())["jobs"]
    statuses = {gate["gate"]: gate["status"] for gate in job["gates"]}
    assert statuses == {"max_error": "passed", "max_kl": "failed", "min_top1": "passed"}
    assert job["download_bytes"] <= 170_000


def test_a_sweep_measures_what_convert_would_make(capsys):
    model = classifier()
    model.graph.output[0].name = model.graph.node[-1].output[0] = name = f"logits{HOSTILE}"
    onnx.save(model, "m.onnx")
    options = "--target=wasm", "--calibrate=seen.npz"
    points = report("sweep", "m.onnx", *options, "--steps=3", "--samples=unseen.npz", "--html=s.html")["points"]
    errors, shown, page = [p["outputs"][0]["kl"] for p in points], capsys.readouterr().out, Path("s.html").read_text()
    assert errors[0] > 3 * errors[1] > 6 * errors[2] and all(p["bytes"] <= p["max_size"] for p in points)
    assert sum(line.count("*") for line in shown.splitlines() if " |" in line[:11]) == page.count("<circle") == 3
    assert "<script>" not in page and "\x1b" not in shown
    assert main(["convert", "m.onnx", "-o", "out", *options, f"--max-size={points[1]['max_size']}"]) == 0
    assert errors[1] == pytest.approx(divergence(*both(name)), rel=1e-2)


@pytest.mark.sweep
def test_an_encoder_decoder_answers_the_text_that_calibrates_it(exports):
    checkpoints.t5(Path("t5"))
    Path("text.txt").write_text("\n\n".join(f"Paragraph {n} says {n * n} things." for n in range(24)))
    flags = "--target=wasm", "--weights=int8", "--calibrate=text.txt", "--gate=max_kl=0.01"
    found = report("verify", "t5", *flags)["verifications"][0]["quantization"]
    assert found["samples"] == {"origin": "held out", "count": 3, "tokens": 96} and found["outputs"][0]["kl"] > 0
