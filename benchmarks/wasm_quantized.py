"""Times quantised products and decoders on WASM beside onnxruntime-web, on the same files, with results checked.

Usage: python -m benchmarks.wasm_quantized [products] [decoders] [busy]. Run `npm install` first.
The sides take turns in one page. `busy` compares one thread with two, alone and then beside a process that spins.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from playwright.sync_api import sync_playwright

import gpuconv
from benchmarks import llama
from benchmarks.timing import error
from benchmarks.wasm import HERE, MODULES, PEER_FILES
from gpuconv.runtime.browser.chromium import launch
from gpuconv.runtime.browser.server import Server

SHAPES = (1, 4096, 4096), (128, 768, 3072)
KINDS = {"float32": (32, 0), "4 bits": (4, 0), "4 bits, rounded": (4, 4), "8 bits": (8, 0), "8 bits, rounded": (8, 4)}
DECODER, PROMPT = llama.SHAPES["llama-135m"], 512


def product(kind: str, rows: int, depth: int, columns: int) -> tuple[onnx.ModelProto, np.ndarray, np.ndarray]:
    """A model, its input, and its result in float64."""
    random = np.random.default_rng(0)
    x, (bits, level) = random.standard_normal((rows, depth), np.float32), KINDS.get(kind, (8, 0))
    codes = random.integers(1, 2 ** min(bits, 8), (columns, depth // 32, 32), np.uint8)
    scales = random.uniform(0.5, 1, (columns, depth // 32, 1)).astype(np.float32)
    weights = ((codes - 2.0 ** (min(bits, 8) - 1)) * scales).reshape(columns, depth).T
    if kind == "float32":
        text, given = "y = MatMul(x, w)", {"w": np.float32(weights)}
    elif kind in KINDS:
        sizes = f"K = {depth}, N = {columns}, bits = {bits}, block_size = 32, accuracy_level = {level}"
        text = f"y = com.microsoft.MatMulNBits <{sizes}> (x, w, s)"
        given = {"w": codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4, "s": scales.ravel()}
    else:  # as onnxruntime's dynamic quantiser writes it
        text = "q, s, z = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, z)  f = Cast <to = 1> (i)  y = Mul(f, s)"
        given = {"w": (weights := random.integers(-127, 128, (depth, columns), np.int8))}
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
        f"product (float[{rows}, {depth}] x) => (float[{rows}, {columns}] y) {{ {text} }}"
    )
    model.graph.initializer.extend(numpy_helper.from_array(data, name) for name, data in given.items())
    return model, x, np.float64(x) @ weights


@contextmanager
def page_with(browser: Any, models: list[bytes], bundles: list[gpuconv.Bundle]) -> Iterator[Callable[..., Any]]:
    """Gives a function that calls one of the script's. Model n and its bundle lie in the folder n."""
    files = {f.name: f.read_bytes() for pattern in PEER_FILES["onnxruntime"] for f in MODULES.glob(pattern)}
    files |= {"index.html": b"<!doctype html>", "script.js": (HERE / "wasm_quantized.js").read_bytes()}
    for number, (model, bundle) in enumerate(zip(models, bundles)):
        files |= {f"{number}/{name}": data for name, data in {**bundle.files(), "model": model}.items()}
    with Server(files) as server, browser.new_page() as page:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(server.url)
        yield lambda *call: page.evaluate("async ([f, ...a]) => (await import('./script.js'))[f](...a)", list(call))
        server.shutdown()


def show(name: str, own: dict[str, Any], peer: dict[str, Any], expected: np.ndarray) -> None:
    errors = [error(np.array(side["output"]), expected.ravel()[: len(side["output"])]) for side in (own, peer)]
    least, median = ([pick(side["ms"]) for side in (own, peer)] for pick in (min, np.median))
    print(
        f"  {name:24} least {least[0]:7.2f} / {least[1]:7.2f} = {least[1] / least[0]:5.1f}×"
        f"   median {median[0]:7.2f} / {median[1]:7.2f}   error {errors[0]:.0e} / {errors[1]:.0e}",
        flush=True,
    )
    if not errors[0] <= (0.1 if "rounded" in name or "dynamic" in name else max(1e-5, 2 * errors[1])):
        raise SystemExit(f"{name} is wrong")


def products(browser: Any) -> None:
    for shape in SHAPES:
        print("{} × {} by {} columns, ms".format(*shape))
        kinds = [*KINDS, "dynamic int8"]
        models, inputs, results = zip(*(product(kind, *shape) for kind in kinds))
        bundles = [gpuconv.convert(model, targets=["wasm"]) for model in models]
        with page_with(browser, [model.SerializeToString() for model in models], bundles) as call:
            found = call("products", len(kinds), inputs[0].ravel().tolist(), shape[:2])
        for kind, own, peer, expected in zip(kinds, found[::2], found[1::2], results):
            show(kind, own, peer, expected)


def decoder(level: int) -> tuple[bytes, gpuconv.Bundle]:
    with tempfile.TemporaryDirectory() as folder:
        llama.write(DECODER._replace(accuracy_level=level), path := Path(folder, "model.onnx"))
        return path.read_bytes(), gpuconv.convert(path, targets=["wasm"], context=2048)


def prompt() -> list[int]:
    return np.random.default_rng(0).integers(DECODER.words, size=PROMPT).tolist()


def decoders(browser: Any) -> None:
    import onnxruntime

    print(f"a decoder of 135 M weights after {PROMPT} tokens, ms a token; the reference is onnxruntime on the CPU")
    expected = None
    for name, level in ("4 bits", 0), ("4 bits, rounded", 4):
        model, bundle = decoder(level)
        if expected is None:
            session = onnxruntime.InferenceSession(model)
            empty = np.zeros((1, DECODER.shared, 0, DECODER.head), np.float16)
            feed = {"input_ids": np.array([[*prompt(), 1]]), "attention_mask": np.ones((1, PROMPT + 1), np.int64)}
            [expected] = session.run(["logits"], feed | {each.name: empty for each in session.get_inputs()[2:]})
        with page_with(browser, [model], [bundle]) as call:
            own, peer = call("decoders", DECODER._asdict(), prompt())
        show(name, own, peer, expected)
        print(f"  {'':24} the prompt took {own['prefill']:.0f} / {peer['prefill']:.0f}")


def busy(browser: Any) -> None:
    print("the same decoder, mean ms a token on one thread / on two")
    with page_with(browser, [b""], [decoder(0)[1]]) as call:
        for count in 0, 1:
            others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
            try:
                for where in "page", "worker":
                    one, two = (np.mean(side["ms"]) for side in call("threads", where, prompt()[:32]))
                    print(
                        f"  {count} other processes, in a {where:6} {one:6.1f} / {two:6.1f} = {one / two:.2f}×",
                        flush=True,
                    )
            finally:
                for other in others:
                    other.kill()


def main() -> None:
    parts = {part.__name__: part for part in (products, decoders, busy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    with sync_playwright() as playwright:
        browser = launch(playwright, has_gpu=False)
        print(f"Chromium {browser.version} on {os.cpu_count()} cores; gpuconv / peer")
        for name in parser.parse_args().parts:
            parts[name](browser)


if __name__ == "__main__":
    main()
