"""Times the WASM target beside onnxruntime-web or TF.js, in one run of Chromium, with results checked.

Usage: python -m benchmarks.wasm [NAME...] [--mobilenet FILE.onnx]. Run `npm install` first.
"""

import argparse
import json
import statistics
import threading
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import gpuconv
from benchmarks.timing import error
from gpuconv.runtime.browser.chromium import launch
from gpuconv.runtime.browser.server import Server
from tests import corpus

HERE = Path(__file__).parent
MODULES = HERE.parent / "node_modules"
PEER_FILES = {
    "onnxruntime": ["onnxruntime-web/dist/ort.wasm.min.mjs", "onnxruntime-web/dist/ort-wasm-simd-threaded.*"],
    "tfjs": [
        "@tensorflow/tfjs-core/dist/tf-core.min.js",
        "@tensorflow/tfjs-converter/dist/tf-converter.min.js",
        "@tensorflow/tfjs-backend-wasm/dist/tf-backend-wasm.min.js",
        "@tensorflow/tfjs-backend-wasm/dist/*.wasm",
    ],
}
NAMES = ["minilm", "ppocr-cls", "ppocr4-det", "mobilenetv2", "tfjs-blazeface", "tfjs-facemesh"]
ROUNDS = 3


def workload(name: str, mobilenet: Path | None) -> tuple[Path, dict[str, np.ndarray]]:
    random = np.random.default_rng(0)
    if name == "mobilenetv2":
        if not mobilenet:
            from benchmarks.workloads import export

            export("mobilenetv2-b1", corpus.CACHE)
        return mobilenet or corpus.CACHE / "mobilenetv2-b1.onnx", {
            "x": random.standard_normal((1, 3, 224, 224), np.float32)
        }
    feed = corpus.inputs(name)
    if name == "minilm":
        feed = {key: np.tile(array, (1, 8)) for key, array in feed.items()}  # 128 tokens
    return corpus.model_path(name), feed


def site(path: Path, feed: dict[str, np.ndarray], peer: str) -> dict[str, bytes]:
    bundle = gpuconv.convert(path, targets=["wasm"], shapes={key: array.shape for key, array in feed.items()})
    theirs = [file for pattern in PEER_FILES[peer] for file in MODULES.glob(pattern)]
    theirs += list(path.parent.iterdir()) if peer == "tfjs" else [path]
    tensors = {key: [array.dtype.name, array.shape, array.ravel().tolist()] for key, array in feed.items()}
    own = {
        "index.html": b"<!doctype html>",
        "wasm.js": (HERE / "wasm.js").read_bytes(),
        "feed.json": json.dumps(tensors).encode(),
    }
    return {**bundle.files(), **{file.name: file.read_bytes() for file in theirs}, **own}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--mobilenet", type=Path, help="an exported MobileNetV2, where torchvision is not installed")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    with sync_playwright() as playwright:
        browser = launch(playwright, has_gpu=False)
        print(f"Chromium {browser.version}; ms a run, then ms to the first result, as gpuconv / peer")
        for name in options.names:
            path, feed = workload(name, options.mobilenet)
            peer = "tfjs" if name.startswith("tfjs") else "onnxruntime"
            with Server(site(path, feed, peer)) as server:
                threading.Thread(target=server.serve_forever, daemon=True).start()
                for threads in options.threads:
                    results: dict[str, list[dict]] = {"gpuconv": [], peer: []}
                    for side in [*results] * ROUNDS:  # in turns, each in a fresh profile with empty caches
                        with browser.new_context() as context:
                            page = context.new_page()
                            page.goto(server.url)
                            results[side].append(
                                page.evaluate(
                                    "async (a) => (await import('./wasm.js')).measure(...a)",
                                    [side, path.name, threads],
                                )
                            )
                    ours, theirs = (
                        {key: statistics.median(r[key] for r in rows) for key in ("ms", "first")}
                        for rows in results.values()
                    )
                    actual, expected = (rows[0]["outputs"] for rows in results.values())
                    wrong = max(
                        error(np.array(a), np.array(b))
                        for a, b in zip(sorted(actual, key=len), sorted(expected, key=len))
                    )
                    print(
                        f"{name:15} {threads} thread(s) {ours['ms']:6.2f} / {theirs['ms']:6.2f}"
                        f" = {theirs['ms'] / ours['ms']:.2f}× faster"
                        f"   {ours['first']:5.0f} / {theirs['first']:5.0f}"
                        f" = {ours['first'] / theirs['first']:.2f}   error {wrong:.0e}",
                        flush=True,
                    )
                    if not wrong <= 1e-4:
                        raise SystemExit(f"{name} is wrong")
                server.shutdown()


if __name__ == "__main__":
    main()
