"""--max-size and --calibrate. The references are onnxruntime and numpy, on samples that calibration did not see."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import gpuconv
from gpuconv import compiler
from gpuconv.api import choose_destinations
from gpuconv.bundle.pages import most_downloaded
from gpuconv.calibrate.player import Player, Sample
from gpuconv.calibrate.sensitivity import measure_sensitivities
from gpuconv.cli import main
from gpuconv.options import Interface
from gpuconv.progress import quiet
from gpuconv.target import TARGETS, parse_size
from tests.decoders.models import SPELLINGS, Decoder
from tests.graphs import normal, parse, reference
from tests.quantize.models import WIDTH, classifier, divergence, samples
from tests.sources.checkpoints import plain_embedder

MODEL, UNSEEN, SEEN = classifier(), samples(40, 1), {"x": samples(300, 2)}
EXACT = np.array([reference(MODEL, {"x": x})["logits"] for x in UNSEEN])
TEXT = "\n\n".join(f"café {' '.join(['ab', 'cde', 'f'][n * k % 3] + chr(97 + n) for k in range(5))}" for n in range(24))


def kl(bundle):
    with gpuconv.Session(bundle) as session:
        return divergence(EXACT, np.array([session.run({"x": x})["logits"] for x in UNSEEN]))


def bits(bundle):
    return {tensor.nodes[0]: tensor.bits for tensor in bundle.quantization().tensors}


def smallest(model, **options):
    with pytest.raises(gpuconv.LimitError, match="cannot fit 100 bytes") as refusal:
        gpuconv.convert(model, max_size=100, **options)
    exact, typed = re.search(r"takes ([\d,]+); give --max-size (\w+\.?\w*) or more", str(refusal.value)).groups()
    size = int(exact.replace(",", ""))
    assert size <= parse_size(typed, "") < 1.01 * size
    return size


@pytest.mark.parametrize("target", [pytest.param(x, marks=[pytest.mark.sweep] * (x != "webgl")) for x in TARGETS])
def test_the_size_that_a_refusal_names_is_the_least_that_can_be_met(target):
    least = smallest(MODEL, targets=[target])
    assert most_downloaded(gpuconv.convert(MODEL, targets=[target], max_size=least), target) <= least
    with pytest.raises(gpuconv.LimitError):
        gpuconv.convert(MODEL, targets=[target], max_size=least - 1)
    mixed = gpuconv.convert(MODEL, targets=[target], max_size=least + 40_000, calibrate=SEEN)
    assert least + 30_000 < most_downloaded(mixed, target) <= least + 40_000 and kl(mixed) < 1e-3


def test_a_toy_is_never_refused_the_size_that_int4_gives_it(random):
    model = parse("(float[9, 64] x) => (float[9, 64] y) { y = MatMul(x, w) }", w=normal(random, 64, 64))
    plain = gpuconv.convert(model, targets=["wasm"], weights="int4")
    assert smallest(model, targets=["wasm"]) <= most_downloaded(plain, "wasm")


def test_calibration_and_a_budget_each_beat_plain_int4():
    plain = gpuconv.convert(MODEL, targets=["wasm"], weights="int4")
    fed = gpuconv.convert(MODEL, targets=["wasm"], weights="int4", calibrate=SEEN)
    size = most_downloaded(plain, "wasm") + 16_000  # the kernels of odd widths are longer, which shows in a toy
    blind, mixed = (gpuconv.convert(MODEL, targets=["wasm"], max_size=size, calibrate=x) for x in (None, SEEN))
    assert kl(mixed) < 0.7 * kl(fed) < 0.3 * kl(plain) and kl(blind) < 0.7 * kl(plain)
    assert set(bits(fed).values()) == {4} and bits(mixed)["faint"] == 3 < bits(mixed)["head"]
    assert gpuconv.convert(MODEL, targets=["wasm"], max_size=size, calibrate=SEEN).files() == mixed.files()


def test_a_size_with_room_to_spare_keeps_floats():
    whole, halves = (gpuconv.convert(MODEL, targets=["wasm"], max_size=size) for size in ("1 MB", "400kB"))
    assert whole.files() == gpuconv.convert(MODEL, targets=["wasm"]).files()
    assert set(bits(halves).values()) == {16} and most_downloaded(halves, "wasm") < 400_000 and kl(halves) < 1e-5


def test_sensitivities_predict_what_noise_in_the_weights_costs():
    player, random = Player(MODEL, Interface()), np.random.default_rng(0)
    tensors = compiler.quantizable(player.model, choose_destinations(["wasm"])[0])
    found = measure_sensitivities(player, tensors, [Sample.of({"x": x}) for x in UNSEEN[:16]], quiet)
    weights = {each.name: np.float64(onnx.numpy_helper.to_array(each)) for each in MODEL.graph.initializer}

    def logits(u, v, w, small):
        return (np.tanh(UNSEEN[:16] @ u) + small * np.tanh(np.abs(UNSEEN[:16]) @ v)) @ w

    for tensor in tensors:
        name = {"loud": "u", "faint": "v", "head": "w"}[tensor.nodes[0]]
        noises = random.normal(0, 0.01 * weights[name].std(), (20, *weights[name].shape))
        costs = [divergence(logits(**weights), logits(**weights | {name: weights[name] + x})) for x in noises]
        assert found[tensor.key].plain / 16 * WIDTH * 0.01**2 / 2 == pytest.approx(np.mean(costs), rel=0.4)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": SEEN["x"][:3]}, "too few samples: it needs 4 that differ, and got 3"),
        ({"x": np.ones((50, 1, WIDTH))}, "too few samples"),
        ({"x": SEEN["x"][:, :, :9]}, "along its first axis, does not fit"),
        ({"x": np.where(np.arange(300)[:, None, None] == 7, np.nan, SEEN["x"])}, "sample 7 of 'x' .* not finite"),
        ({"y": SEEN["x"]}, "holds 'y', which is not an input"),
        ({}, "no samples for the input 'x'"),
        ("absent.npz", "no file or folder"),
        (__file__, "has no tokenizer"),
        (Path(__file__).parent, "has no pictures"),
        ("self", "is for a decoder"),
        (7, "takes a path"),
        ("", "takes a path"),
    ],
)
def test_bad_samples_are_refused(given, message):
    with pytest.raises(gpuconv.Error, match=message):
        gpuconv.convert(MODEL, targets=["wasm"], weights="int4", calibrate=given)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-size="], "--max-size must be a positive number"),
        (["--max-size=lots"], "--max-size must be a positive number"),
        (["--max-size=1MB", "--weights=int4"], "drop one of the two"),
        (["--calibrate=self"], "add --max-size or --weights"),
        (["--max-size=1kB"], "at its smallest it takes"),
    ],
)
def test_bad_options_write_nothing(flags, message, tmp_path, capsys):
    onnx.save(MODEL, tmp_path / "m.onnx")
    assert main(["convert", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "out"), "--target=wasm", *flags]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_folder_of_pictures_from_a_config(tmp_path, random):
    text = """(float[1, 3, 16, 16] x) => (float[1, 64, 3, 3] y) {
        a = Conv <strides = [4, 4]> (x, f)  b = Relu(a)  y = Conv(b, g) }"""
    onnx.save(model := parse(text, f=normal(random, 96, 3, 4, 4), g=normal(random, 64, 96, 2, 2)), tmp_path / "m.onnx")
    smooth = [Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8)).resize((16, 16)) for _ in range(9)]
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/._0.png").write_text("what macOS leaves")
    for number, picture in enumerate(smooth[1:]):
        picture.save(tmp_path / f"photos/{number}.PNG")
    (tmp_path / "c.yaml").write_text("path: m.onnx\ntargets: wasm\nweights: int4\ncalibrate: photos\nout: out")
    assert main(["convert", "--config", str(tmp_path / "c.yaml")]) == 0
    feed, errors = {"x": np.float32(smooth[0]).transpose(2, 0, 1)[None] / 255}, []
    for bundle in gpuconv.load(tmp_path / "out"), gpuconv.convert(model, targets=["wasm"], weights="int4"):
        with gpuconv.Session(bundle) as session:
            errors.append(np.linalg.norm(session.run(feed)["y"] - reference(model, feed)["y"]))
    assert errors[0] < 0.6 * errors[1]


def test_text_is_read_however_it_was_saved(tmp_path):
    plain_embedder(tmp_path / "model")

    def seen(data):
        (tmp_path / "text.txt").write_bytes(data)
        options = {"targets": ["wasm"], "weights": "int8", "calibrate": tmp_path / "text.txt"}
        return gpuconv.convert(tmp_path / "model", **options).quantization().seen

    assert seen(TEXT.encode()) == seen(TEXT.replace("\n", " \r\n").encode("utf-16")) == seen(TEXT.encode("cp1252"))
    with pytest.raises(gpuconv.InputError, match="too few tokens"):
        seen(b"a few words")


@pytest.mark.parametrize("spelling", [pytest.param(x, marks=[pytest.mark.sweep] * (x != "Concat")) for x in SPELLINGS])
def test_a_decoder_writes_its_own_samples(spelling, monkeypatch):
    monkeypatch.setattr("gpuconv.calibrate._WRITTEN_TOKENS", 480)
    decoder, errors = Decoder(spelling, layers=1, head=32), []
    tokens = decoder.greedy([5, 60, 7], 24)
    for calibrate in "self", None:
        bundle = gpuconv.convert(decoder.model, targets=["wasm"], context=32, weights="int4", calibrate=calibrate)
        with gpuconv.Session(bundle) as session:
            logits = [session.run({"input_ids": np.array([[token]])})["logits"][0, 0] for token in tokens]
        errors.append(divergence(decoder.logits(tokens), logits))
    assert errors[0] < 0.8 * errors[1]


def test_mixed_widths_cost_a_decoder_no_dispatch():
    model = Decoder("GroupQueryAttention", layers=1, head=32).model
    options = {"context": 32, "gpu": "discrete"}
    plain = gpuconv.convert(model, weights="int4", **options)
    mixed = gpuconv.convert(model, max_size=most_downloaded(plain, "webgpu") + 20_000, calibrate="none", **options)

    def kinds(bundle):
        views = [bundle.view(variant) for variant in bundle.manifest.all_variants]
        return [Counter(view.manifest.kernels[step.kernel].kind for step in view.plan().steps) for view in views]

    assert len({tensor.bits for tensor in mixed.quantization().tensors}) > 1 and kinds(mixed) == kinds(plain)
