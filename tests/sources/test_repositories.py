"""Names, downloads, the options that configs imply, and what goes wrong. Nothing here needs PyTorch."""

import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file

import gpuconv
from gpuconv.cli import main
from gpuconv.sources import worker
from gpuconv.sources.cache import cached
from tests.decoders.models import Decoder
from tests.graphs import error, normal, parse, run
from tests.sources.checkpoints import WORDS, plain_embedder, save_pooling
from tests.sources.hub import COMMIT, NAME, Hub

WASM = ["--target", "wasm"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUCONV_CACHE", str(tmp_path / "cache"))
    return plain_embedder(Path("repo"))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub(tmp_path / "repo") as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's tries
        yield server
        server.shutdown()


@pytest.fixture
def refusal(capsys):
    def refusal(*words):
        assert main(["convert", *words, "-o", "out"]) == 2
        assert not Path("out").exists()
        return capsys.readouterr().err.partition("error: ")[2]

    return refusal


def ranges(folder):
    return {symbol.name: (symbol.min, symbol.max) for symbol in gpuconv.load(folder).manifest.symbols}


def test_a_name_gives_the_repositorys_own_graph_and_is_recorded(hub, capsys):
    for unused in "model.safetensors", "onnx/model_q4.onnx", "modeling.py":
        Path("repo", unused).write_text("unused")
    assert main(["convert", f"hf:{NAME}@v2", *WASM, "verify", "inspect"]) == 0
    said = capsys.readouterr()
    assert "chose --dim texts=1..16 --dim length=1..24\n" in said.err and f"{NAME} at {COMMIT}" in said.out
    assert vars(gpuconv.load("tuned-v1.5.gpuconv").manifest.origin) == {
        "name": NAME,
        "revision": COMMIT,
        "license": "mit",
    }
    assert {name for name in hub.downloads if not name.endswith((".json", ".md"))} == {
        "onnx/model.onnx",
        "onnx/model.onnx_data",
    }


def test_weights_that_the_client_moved_to_its_shared_blobs_are_read(hub, tmp_path):
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store  # what it does with a Xet file

    snapshot, cache = Path(snapshot_download(NAME)), tmp_path / "hub"
    for number, file in enumerate((snapshot / "onnx").iterdir()):
        size, blob = file.stat().st_size, str(file.resolve())
        publish_blob_to_shared_store(blob_path=blob, xet_hash=f"{number:064}", cache_dir=cache, expected_size=size)
        assert file.resolve().is_relative_to(cache / "blobs")
    assert main(["verify", f"hf:{NAME}", *WASM]) == 0
    assert main(["verify", str(snapshot / "onnx/model.onnx"), *WASM, "--dim=texts=2", "--dim=length=3"]) == 0


def test_what_was_downloaded_works_offline(hub, monkeypatch, refusal):
    expected = gpuconv.convert(f"hf:{NAME}").files()
    hub.shutdown()
    hub.server_close()
    assert gpuconv.convert(f"hf:{NAME}").files() == expected
    assert "cannot reach Hugging Face" in refusal("hf:someone/else")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert gpuconv.convert(f"hf:{NAME}:onnx/model.onnx").files() == expected
    assert "unset HF_HUB_OFFLINE" in refusal("hf:someone/else")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf:someone/else", "hf:someone/else does not exist, or is private"),
        (f"hf:{NAME}@v9", "has no revision 'v9'"),
        (f"hf:{NAME}:model.onnx", "has no file 'model.onnx'; choose from"),
        (f"hf:{NAME}:../../secret", "has no file"),
        ("hf:a/b/c", "write it as hf:OWNER/NAME[@REVISION][:FILE]"),
        ("hf:", "write it as hf:OWNER/NAME"),
        (NAME, f"write hf:{NAME}"),
    ],
)
def test_a_wrong_name_is_explained(name, message, hub, refusal):
    assert message in refusal(name)


def test_a_gated_model_says_how_to_get_in(hub, refusal):
    hub.is_gated = True
    assert "is gated; accept its terms" in refusal(f"hf:{NAME}")


def test_a_download_that_is_cut_short_goes_through_the_next_time(hub, refusal):
    hub.cut = {"onnx/model.onnx_data"}
    assert "was cut short" in refusal(f"hf:{NAME}")
    hub.cut = set()
    assert main(["verify", f"hf:{NAME}", *WASM]) == 0


def test_a_config_takes_a_name(hub):
    Path("configs").mkdir()
    Path("configs/one.yaml").write_text(f"models: [{{path: 'hf:{NAME}', dims: {{texts: 2}}, target: wasm}}]")
    assert main(["convert", "--config", "configs/one.yaml", "-o", "out"]) == 0
    assert ranges("out") == {"length": (1, 24)}


@pytest.mark.parametrize(
    ("flags", "expected", "chosen"),
    [
        (["--dim", "length=2..9"], {"texts": (1, 16), "length": (2, 9)}, "chose --dim texts=1..16\n"),
        (["--shape", "input_ids=3,length"], {"length": (1, 24)}, "chose --dim length=1..24\n"),
    ],
)
def test_flags_win_over_configs(flags, expected, chosen, capsys):
    assert main(["convert", "repo", "-o", "out", *WASM, *flags]) == 0
    assert ranges("out") == expected and chosen in capsys.readouterr().err


IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
SHIFTED = "--image-input pixel_values --image-mean 123.675,116.28,103.53 --image-scale 1/58.395,1/57.12,1/57.375"


@pytest.mark.parametrize(
    ("processor", "flags", "chosen"),
    [
        ({"size": 32}, [], f"--dim h=32 --dim w=32 {SHIFTED} --image-antialias"),
        ({"size": 32, "crop_pct": 0.875}, [], f"--dim w=32 {SHIFTED} --image-fit crop --image-crop 0.875 --image-anti"),
        ({"size": 40, "crop_size": 32, "do_center_crop": True, "resample": 3}, [], "32/40 --image-filter bicubic"),
        ({"size": {"shortest_edge": 32, "longest_edge": 48}}, [], f"--dim h=32..48 --dim w=32..48 {SHIFTED}"),
        ({"size": 32, "crop_pct": 0.875}, ["--image-fit", "letterbox"], f"{SHIFTED} --image-antialias"),
        ({"size": 32}, ["--image-input", "none"], "--dim h=32 --dim w=32\n"),
    ],
)
def test_a_processors_config_becomes_flags(processor, flags, chosen, capsys):
    model = parse("(float[n, 3, h, w] pixel_values) => (float[?, 3, 1, 1] y) { y = GlobalAveragePool(pixel_values) }")
    onnx.save(model, "repo/model.onnx")
    Path("repo/preprocessor_config.json").write_text(json.dumps(IMAGENET | processor))
    assert main(["import", "repo", *flags]) == 0
    assert chosen in capsys.readouterr().err


@pytest.mark.parametrize("opset", [11, 18])
def test_every_pooling_and_a_dense_layer_match_numpy(opset, random):
    table, modes = plain_embedder(Path("new"), "model.onnx", opset), ["cls", "max", "mean", "mean_sqrt_len_tokens"]
    save_pooling(Path("new"), "Dense", "Normalize", pooling_mode=[*modes, "weightedmean", "lasttoken"])
    weight, bias = normal(random, 5, 6 * 64) / 20, normal(random, 5)
    Path("new/2_Dense").mkdir()
    save_file({"linear.weight": weight, "linear.bias": bias}, "new/2_Dense/model.safetensors")
    tokens, counts = random.integers(0, 50, (3, 9)), np.array([9, 4, 1])

    def expected(x):
        weighted = np.average(x, 0, np.arange(len(x)) + 1)
        y = np.tanh(
            weight @ np.concatenate([x[0], x.max(0), x.mean(0), x.sum(0) / len(x) ** 0.5, weighted, x[-1]]) + bias
        )
        return y / np.linalg.norm(y)

    feed = {"input_ids": tokens, "attention_mask": (np.arange(9) < counts[:, None]).astype(int)}
    actual = run(gpuconv.convert("new", targets=["wasm"]), feed)["sentence_embedding"]
    assert error(actual, np.array([expected(np.float64(table[row[:n]])) for row, n in zip(tokens, counts)])) < 1e-5


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pytorch_model.bin": "x"}, "only in a pickle"),
        ({}, "neither an ONNX file nor model.safetensors"),
        ({"a.onnx": "", "b.onnx": ""}, "has several models; name one"),
        ({"model.safetensors": "", "config.json": "{"}, "config.json is not valid JSON"),
        ({"model.safetensors": "", "modules.json": "[7]"}, "lacks a setting, or has one of the wrong kind"),
        ({"model.safetensors": "", "config.json": '{"model_type": "new", "auto_map": {}}'}, "gpuconv never runs"),
    ],
)
def test_a_repository_that_cannot_be_used_is_explained(files, message, refusal):
    shutil.rmtree("repo/onnx")
    for name, text in files.items():
        Path("repo", name).write_text(text)
    assert message in refusal("repo")


def test_a_missing_package_names_its_extra(monkeypatch, refusal):
    shutil.move("repo/onnx/model.onnx", "repo/model.safetensors")
    monkeypatch.setattr(worker, "find_spec", lambda name: name != "torch")
    assert "needs torch; run `pip install 'gpuconv[export]'`" in refusal("repo")


def test_a_report_cannot_replace_a_repositorys_file(capsys):
    before = Path("repo/config.json").read_bytes()
    assert main(["inspect", "repo", "--json", "repo/config.json"]) == 2
    assert Path("repo/config.json").read_bytes() == before


def test_text_scripts_leave_with_the_tokenizer():
    gpuconv.convert("repo").save("out")
    assert Path("out/gpuconv-text.js").exists() and "Apache License" in Path("out/gpuconv-licenses.txt").read_text()
    plain = gpuconv.convert("repo/onnx/model.onnx", dims={"texts": 1, "length": 2})
    plain.save("out")
    assert {path.name for path in Path("out").iterdir()} == {*plain.files(), ".gitattributes"}
    assert "gpuconv-text.js" not in plain.files()


def test_a_prompt_is_an_encoders_input(table, capsys):
    assert main(["run", "repo", *WASM, "--prompt", "A b", "-o", "out.npz"]) == 0
    assert error(np.load("out.npz")["states"][0], table[[WORDS.index(x) for x in ("[CLS]", "a", "b", "[SEP]")]]) == 0
    for words, message in [
        ("repo --prompt a --temperature 0", "--temperature applies to a decoder"),
        ("repo --max-tokens 0", "--max-tokens needs a --prompt"),
        ("repo/onnx/model.onnx --dim texts=1 --dim length=3 --prompt a", "the model has no tokenizer"),
    ]:
        assert main(["run", *words.split(), *WASM]) == 2 and message in capsys.readouterr().err


def test_a_decoders_own_graph_is_taken_only_if_it_keeps_a_cache(monkeypatch, refusal, capsys):
    Path("repo/generation_config.json").write_text('{"eos_token_id": [2, 3]}')
    Path("repo/model.safetensors").touch()
    monkeypatch.setattr(worker, "find_spec", lambda _: None)
    assert "exporting repo needs torch" in refusal("repo")

    onnx.save((decoder := Decoder(layers=1, words=len(WORDS))).model, "repo/onnx/model.onnx")
    shutil.move("repo/tokenizer.json", "repo/onnx")
    assert main(["convert", "repo", "-o", "out", *WASM]) == 0
    assert "chose --context 24 --stop-token 2 --stop-token 3\n" in capsys.readouterr().err
    with gpuconv.Session(bundle := gpuconv.load("out")) as session:
        assert list(session.generate([5, 6], max_tokens=4, temperature=0, stop=[])) == decoder.greedy([5, 6], 4)
    assert bundle.manifest.text


def test_suppressed_tokens_are_never_drawn():
    onnx.save((decoder := Decoder(layers=1, words=len(WORDS))).model, "repo/onnx/model.onnx")
    [best] = decoder.greedy([5, 6], 1)
    allowed = [best, (best + 1) % len(WORDS)]
    others = [word for word in range(len(WORDS) + 9) if word not in allowed]
    config = {"suppress_tokens": others, "begin_suppress_tokens": [best]}
    Path("repo/generation_config.json").write_text(json.dumps(config))
    with gpuconv.Session(gpuconv.convert("repo", targets=["wasm"])) as session:
        for settings in {"temperature": 0}, {"top_k": 1}, {"top_p": 0.01}, {"temperature": 1e4}:
            first, *rest = session.generate([5, 6], max_tokens=20, seed=0, **settings)
            assert first == allowed[1] and set(rest) <= set(allowed)
        assert set(rest) == set(allowed)  # the hottest draws all that may be drawn


def test_jobs_that_want_one_export_make_it_once_and_old_ones_go():
    made, old, mine = [], Path(f"cache/exports/old-{'0' * 24}"), Path("cache/exports/mine")
    for folder in old, mine:
        folder.mkdir(parents=True)
        os.utime(folder, (0, 0))
    with ThreadPoolExecutor(3) as pool:
        places = set(pool.map(lambda _: cached("a/b", [], lambda *_: made.append(time.sleep(0.2))), range(3)))
    assert len(made) == 1 and set(mine.parent.absolute().iterdir()) == {*places, mine.absolute()}
