"""Exported checkpoints give what transformers gives, from their folder alone."""

import re
import sys

import numpy as np
import pytest
import skimage.data

import gpuconv
from gpuconv.cli import main
from gpuconv.sources import graphs
from tests.decoders.test_cache import one_row_plan
from tests.graphs import error
from tests.sources import checkpoints

pytestmark = pytest.mark.usefixtures("exports")


def tensor(array):
    import torch

    return torch.from_numpy(array)


def steps(session, tokens):
    """The last logits after a prompt, and after each further token."""
    parts = tokens[:, :-2], tokens[:, -2:-1], tokens[:, -1:]
    return np.stack([session.run({"input_ids": part})["logits"][0, -1] for part in parts])


def assert_answers_as_transformers(folder, prompt, capsys):
    """A terminal is sent no control characters."""
    expected = checkpoints.greedy(folder, prompt, most=40)
    capsys.readouterr()
    assert main(["run", str(folder), "--adapter", "cpu", "--prompt", "Ça va?", "--max-tokens", "40"]) == 0
    assert capsys.readouterr().out == re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", expected) + "\n"
    assert len(set(expected)) > 5


def test_a_decoder_keeps_its_cache_and_is_exported_once(tmp_path, random, monkeypatch, capsys):
    model, tokens = checkpoints.llama(tmp_path / "tuned-1.5"), random.integers(0, 256, (1, 9))
    monkeypatch.chdir(tmp_path)
    assert main(["convert", "tuned-1.5", "--target", "wasm", "verify"]) == 0
    assert "note: chose --context 160 --stop-token 257\n" in capsys.readouterr().err
    bundle = gpuconv.load("tuned-1.5.gpuconv")
    assert vars(bundle.manifest.origin) == {"name": "tuned-1.5", "revision": "", "license": "apache-2.0"}
    with gpuconv.Session(bundle) as session:
        assert error(steps(session, tokens), model(tensor(tokens)).logits[0, -3:].detach().numpy()) < 1e-4

    monkeypatch.setattr(graphs, "run_worker", lambda *_: sys.exit("exporting"))
    assert_answers_as_transformers("tuned-1.5", [{"role": "user", "content": "Ça va?"}], capsys)
    kinds = [kernel.kind for kernel in gpuconv.convert("tuned-1.5", gpu="integrated").manifest.kernels]
    assert any("attention" in kind for kind in kinds)
    (tmp_path / "tuned-1.5/generation_config.json").write_text("{}")
    with pytest.raises(SystemExit, match="exporting"):  # a changed file is exported again
        gpuconv.convert("tuned-1.5")


def test_an_encoder_hands_its_cache_to_the_decoder(tmp_path, random, capsys):
    model, source, tokens = checkpoints.t5(tmp_path), random.integers(0, 256, (1, 70)), random.integers(0, 256, (1, 35))
    expected = model(tensor(source), decoder_input_ids=tensor(tokens)).logits[0, -3:].detach().numpy()
    with gpuconv.Session(gpuconv.convert(tmp_path, targets=["wasm"])) as session:
        assert session.run({"input_ids": source}, entry="encode") == {}
        assert error(steps(session, tokens), expected) < 1e-4
    assert main(["verify", str(tmp_path), "--target", "wasm", "--dim", "source=1..40", "--context", "24"]) == 0
    assert_answers_as_transformers(tmp_path, "Ça va?", capsys)


@pytest.mark.sweep
def test_a_speech_model_takes_samples(tmp_path, random):
    import transformers

    model, tokens = checkpoints.whisper(tmp_path), random.integers(0, 50, (1, 5))
    audio = (np.sin(np.arange(9000) ** 1.2 / 9) / 3 + random.standard_normal(9000) / 50).astype(np.float32)
    features = transformers.AutoFeatureExtractor.from_pretrained(tmp_path)(audio, return_tensors="pt").input_features
    expected = model(features, decoder_input_ids=tensor(tokens)).logits[0, -3:].detach().numpy()
    with gpuconv.Session(gpuconv.convert(tmp_path, targets=["wasm"])) as session:
        session.run({"audio": audio[None]}, entry="encode")
        assert error(steps(session, tokens), expected) < 1e-4


def test_an_embedder_pools_and_normalises(tmp_path, random):
    model, tokens = checkpoints.embedder(tmp_path), random.integers(0, 50, (3, 24))
    mask = (np.arange(24) < [[24], [9], [1]]).astype(np.int64)
    alone = [model(tensor(row[None, :count]))[0][0].mean(0).detach().numpy() for row, count in zip(tokens, mask.sum(1))]
    bundle = gpuconv.convert(tmp_path, targets=["wasm"])
    assert {symbol.name: symbol.max for symbol in bundle.manifest.symbols}["sequence"] == 24
    with gpuconv.Session(bundle) as session:
        outputs = session.run({"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask})
    assert error(outputs["sentence_embedding"], alone / np.linalg.norm(alone, axis=1, keepdims=True)) < 1e-4


def test_a_picture_is_prepared_as_its_processor_does(tmp_path):
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    model, picture = checkpoints.classifier(tmp_path), skimage.data.astronaut()[:300]
    pixels = AutoImageProcessor.from_pretrained(tmp_path, backend="pil")(picture, return_tensors="pt").pixel_values
    expected = model(pixels).logits.detach().numpy()
    for options, given, tolerance in ({}, picture, 1e-2), ({"image_inputs": {}}, pixels.numpy(), 1e-4):
        with gpuconv.Session(gpuconv.convert(tmp_path, targets=["wasm"], **options)) as session:
            assert error(session.run({"pixel_values": given})["logits"], expected) < tolerance  # Pillow rounds to bytes


@pytest.mark.sweep
def test_an_export_of_plain_operators_takes_seven_dispatches_a_layer(tmp_path):
    def steps(layers):
        checkpoints.llama(tmp_path / str(layers), num_hidden_layers=layers, max_position_embeddings=1024)
        return len(one_row_plan(gpuconv.convert(tmp_path / str(layers), gpu="integrated")).steps)

    assert steps(3) - steps(2) == 7
