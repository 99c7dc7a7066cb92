"""Models on Hugging Face convert and pass `verify` with no flag beyond their name."""

import pytest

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
