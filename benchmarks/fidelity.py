"""How faithful quantised models are, beside the peers' formats, on text and pictures that calibration did not see.

Usage: python -m benchmarks.fidelity decoder|embedder|classifier|layers [ROW...]

Each ROW picks the rows whose names contain it. The references are transformers and onnxruntime in float32, and ours
are the real bundles, on WASM. `decoder` needs the package gguf and llama.cpp's llama-quantize, and `classifier` timm.
"""

import io
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from scipy.special import log_softmax

import gpuconv
from benchmarks import corpora, llama
from gpuconv.bundle.pages import most_downloaded
from gpuconv.sources import find_source

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
CLASSIFIER = "timm/resnet50.a1_in1k"
RELEASE = "9e39d1c"  # 0.1.0
WINDOW, WINDOWS, CALIBRATION_TOKENS, PASSAGES, CROPS = 256, 4, 8192, 100, 200
# A child's peak memory starts at its parent's, so a small process stands between.
_COSTED = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{used.ru_utime + used.ru_stime:.0f} CPU s, {used.ru_maxrss * 1024 / 1e9:.2f} GB")"""


def wanted(name: str) -> bool:
    return not sys.argv[2:] or any(part in name for part in sys.argv[2:])


def convert(name: str, model: object, folder: Path, *flags: object, tree: Path | None = None) -> gpuconv.Bundle:
    """In a process of its own, whose cost is printed. `tree` holds another version of gpuconv."""
    out, where = Path(tempfile.mkdtemp(dir=folder)), tree or Path(gpuconv.__file__).parents[1]
    words = [sys.executable, "-c", _COSTED, sys.executable, "-m", "gpuconv", "convert", model, "--target=wasm", *flags]
    run = subprocess.run(list(map(str, [*words, "-o", out])), cwd=where, stdout=subprocess.PIPE, text=True, check=True)
    bundle = gpuconv.load(out)
    widths: dict[tuple[int, int], int] = {}
    for tensor in bundle.quantization().tensors:
        key = tensor.bits, tensor.block if tensor.block < tensor.shape[-1] else 0
        widths[key] = widths.get(key, 0) + tensor.bytes
    mix = ", ".join(f"{bits}/{block or 'row'}: {size / 1e6:.1f} MB" for (bits, block), size in sorted(widths.items()))
    print(f"  {name}: {run.stdout.splitlines()[-1]}; {mix}", flush=True)
    return bundle


def in_onnxruntime(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def report(name: str, size: int, figures: dict[str, str]) -> None:
    print(f"{name:32}{size / 1e6:6.1f} MB  " + "; ".join(f"{key}: {x}" for key, x in figures.items()), flush=True)


def divergence(reference: np.ndarray, logits: np.ndarray) -> str:
    p, q = (log_softmax(x.astype(np.float64), -1) for x in (reference, logits))
    return f"KL {np.mean(np.sum(np.exp(p) * (p - q), -1)):.4f}, top-1 {np.mean(p.argmax(-1) == q.argmax(-1)):.1%}"


def decoder(folder: Path) -> None:
    import torch
    import transformers

    from benchmarks.gguf_formats import quantized

    tokenizer = transformers.AutoTokenizer.from_pretrained(DECODER)
    model, rounded = (transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32) for _ in range(2))
    texts = {name: tokenizer("\n\n".join(parts), verbose=False).input_ids for name, parts in corpora.texts().items()}
    (samples := folder / "samples.txt").write_text(tokenizer.decode(texts.pop("calibration")[:CALIBRATION_TOKENS]))
    sets = {name: np.array([part[:WINDOW] for part in np.array_split(ids, WINDOWS)]) for name, ids in texts.items()}

    def logits(module: torch.nn.Module, ids: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return module(torch.from_numpy(ids)).logits.numpy()

    def steps(session: gpuconv.Session, ids: np.ndarray) -> Iterator[np.ndarray]:
        session.reset()
        return (session.run({"input_ids": np.array([[token]])})["logits"][0, 0] for token in ids)

    exact, sizes = {name: logits(model, ids) for name, ids in sets.items()}, {}
    for kind, sizes[kind], values in quantized(model, ["Q4_0", "Q4_K_M"]):
        if wanted(f"llama.cpp {kind}"):
            rounded.load_state_dict({name: torch.from_numpy(x) for name, x in values.items()}, strict=False)
            figures = {name: divergence(exact[name], logits(rounded, ids)) for name, ids in sets.items()}
            report(f"llama.cpp {kind}", sizes[kind], figures)
    del model, rounded, values
    rows = {
        "--weights int4": ["--weights=int4"],
        "90 MB, nothing run": ["--max-size=90MB", "--calibrate=none"],
        "90 MB, no samples": ["--max-size=90MB"],
        "90 MB, 8,192 tokens": ["--max-size=90MB", f"--calibrate={samples}"],
        "Q4_K_M's size, 8,192 tokens": [f"--max-size={sizes['Q4_K_M']}", f"--calibrate={samples}"],
    }
    for row in filter(wanted, rows):
        bundle = convert(row, f"hf:{DECODER}", folder, *rows[row])
        with gpuconv.Session(bundle) as session:
            figures = {
                name: divergence(exact[name], np.array([list(steps(session, window)) for window in ids]))
                for name, ids in sets.items()
            }
        report(row, most_downloaded(bundle, "wasm"), figures)


def embedder(folder: Path) -> None:
    import transformers

    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(EMBEDDER), corpora.texts()
    (samples := folder / "samples.txt").write_text("\n\n".join(texts.pop("calibration")))
    texts["short sentences"] = [" ".join(text.split()[:8]) for text in texts["Python's reference"]]
    feeds = {
        name: [
            dict(tokenizer(text, truncation=True, max_length=WINDOW, return_tensors="np")) for text in parts[:PASSAGES]
        ]
        for name, parts in texts.items()
    }
    peer = in_onnxruntime(find_source(f"hf:{EMBEDDER}").model)
    exact = {name: np.array([peer.run(["sentence_embedding"], x)[0][0] for x in own]) for name, own in feeds.items()}
    rows = {
        "--weights int4": ["--weights=int4"],
        "16 MB, no samples": ["--max-size=16MB"],
        "16 MB, text": ["--max-size=16MB", f"--calibrate={samples}"],
    }
    for row in filter(wanted, rows):
        bundle, figures = convert(row, f"hf:{EMBEDDER}", folder, *rows[row]), {}
        with gpuconv.Session(bundle) as session:
            for name, own in feeds.items():
                cosines = np.sum(exact[name] * [session.run(x)["sentence_embedding"][0] for x in own], 1)
                figures[name] = f"least {cosines.min():.4f}, mean {cosines.mean():.4f}"  # both have length 1
        report(row, most_downloaded(bundle, "wasm"), figures)


def _released(folder: Path) -> Path:
    root = Path(__file__).parents[1]
    archive = subprocess.run(["git", "archive", RELEASE, "gpuconv"], cwd=root, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "release", filter="data")
    return folder / "release"


def classifier(folder: Path) -> None:
    (photos := folder / "photos").mkdir()
    for name in corpora.CALIBRATION_PHOTOS:
        shutil.copy(corpora.PHOTOS / name, photos)
    model, crops = f"hf:{CLASSIFIER}", corpora.crops(CROPS)

    def outputs(bundle: gpuconv.Bundle, inputs: Sequence[np.ndarray], name: str = "logits") -> np.ndarray:
        with gpuconv.Session(bundle) as session:
            return np.array([session.run({"pixel_values": x})[name] for x in inputs])

    tensors = outputs(gpuconv.convert(model, targets=["wasm"], outputs=["pixel_values"]), crops, "pixel_values")
    peer = in_onnxruntime(file := find_source(model).model)
    exact = np.array([peer.run(["logits"], {"pixel_values": x})[0] for x in tensors])
    if wanted(row := "0.1.0's int4"):
        bundle = convert(
            row, file, folder, "--weights=int4", "--shape=pixel_values=1x3x224x224", tree=_released(folder)
        )
        report(row, most_downloaded(bundle, "wasm"), {"crops": divergence(exact, outputs(bundle, tensors))})
    rows = {
        "--weights int4": ["--weights=int4"],
        "16 MB, no samples": ["--max-size=16MB"],
        "16 MB, 7 photographs": ["--max-size=16MB", f"--calibrate={photos}"],
    }
    for row in filter(wanted, rows):
        bundle = convert(row, model, folder, *rows[row])
        report(row, most_downloaded(bundle, "wasm"), {"crops": divergence(exact, outputs(bundle, crops))})


def layers(folder: Path) -> None:
    """How the cost of calibrating grows, on seeded weights in SmolLM2's shape."""
    shape, path = llama.SHAPES["llama-135m"], folder / "decoder.onnx"
    ids = np.random.default_rng(0).integers(0, shape.words, (CALIBRATION_TOKENS // WINDOW, 1, WINDOW))
    np.savez(samples := folder / "samples.npz", input_ids=ids)
    for count in 4, 8, 16:
        llama.write(shape._replace(layers=count), path, trained=True)
        size = 23_000_000 + 2_200_000 * count  # its share of 90 MB
        convert(f"{count} layers", path, folder, "--context=2048", f"--max-size={size}", f"--calibrate={samples}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (decoder, embedder, classifier, layers)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        parts[sys.argv[1]](Path(scratch))
