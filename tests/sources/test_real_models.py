"""Models on Hugging Face convert and pass `verify` with no flag beyond their name."""

import numpy as np
import pytest
import skimage.data

import gpuconv
from gpuconv.cli import main
from tests.sources.checkpoints import greedy

LONG = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilgpt2",
    "google-t5/t5-small",
    "openai/whisper-tiny",
    "sentence-transformers/all-MiniLM-L6-v2",
    "Xenova/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
]


@pytest.mark.sweep
@pytest.mark.parametrize("name", LONG)
def test_a_name_is_enough(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["verify", f"hf:{name}"]) == 0


def test_a_repositorys_own_file_is_taken_and_recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "--target wasm --dim batch_size=1..2 --dim sequence_length=1..16 -o out verify"
    assert main(["convert", "hf:Xenova/all-MiniLM-L6-v2", *flags.split()]) == 0
    origin = gpuconv.load("out").manifest.origin
    assert (origin.name, len(origin.revision), origin.license) == ("Xenova/all-MiniLM-L6-v2", 40, "apache-2.0")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        (LONG[0], [{"role": "user", "content": "Why is the sky blue?"}]),
        (LONG[1], "The best way to learn is"),
        (LONG[2], "translate English to German: The house is wonderful, and I would like to live in it."),
    ],
)
def test_a_prompt_gets_transformers_greedy_answer(name, prompt, capsys):
    text = prompt if isinstance(prompt, str) else prompt[0]["content"]
    assert main(["run", f"hf:{name}", "--prompt", text, "--max-tokens", "48"]) == 0
    assert capsys.readouterr().out == greedy(name, prompt, most=48) + "\n"


@pytest.mark.sweep
def test_whisper_gives_transformers_greedy_tokens():
    """Of a rising tone, for want of speech."""
    import transformers

    name, time = "openai/whisper-tiny", np.arange(48000, dtype=np.float32) / 16000
    audio = np.sin(2 * np.pi * 220 * 2 ** np.floor(3 * time).clip(0, 3) * time) * (1 - 3 * time % 1) / 4
    processor = transformers.AutoProcessor.from_pretrained(name)
    start = processor.tokenizer.convert_tokens_to_ids(
        ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    )
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    features = processor(audio, sampling_rate=16000, return_tensors="pt").input_features
    expected = model.generate(features, language="en", task="transcribe", max_new_tokens=24)[0].tolist()
    with gpuconv.Session(gpuconv.convert(f"hf:{name}", targets=["wasm"])) as session:
        found = list(session.generate(start, source={"audio": audio[None]}, temperature=0, max_tokens=24))
    assert found == expected and found


@pytest.mark.sweep
def test_dinov2_sees_a_picture_as_its_own_processor_does():
    import torch
    import transformers
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    name = "facebook/dinov2-small"
    processor = AutoImageProcessor.from_pretrained(name, backend="pil")
    model = transformers.AutoModel.from_pretrained(name)
    with gpuconv.Session(gpuconv.convert(f"hf:{name}", targets=["wasm"])) as session, torch.no_grad():
        for picture in skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee(), skimage.data.rocket():
            expected = model(**processor(picture, return_tensors="pt")).pooler_output[0].numpy()
            found = session.run({"pixel_values": picture})["pooler_output"][0]
            assert found @ expected / np.linalg.norm(found) / np.linalg.norm(expected) >= 0.995
