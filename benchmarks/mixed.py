"""Decoding with mixed widths, beside plain int4. The weights are seeded, in the shape of SmolLM2-135M.

Usage: python -m benchmarks.mixed [ADAPTER] [LAYERS]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import gpuconv
from benchmarks import llama
from gpuconv import compiler
from gpuconv.api import choose_destinations
from gpuconv.options import Interface
from gpuconv.quantize import Quantizer
from gpuconv.quantize.formats import Format
from gpuconv.runtime.adapters import find_adapter
from gpuconv.runtime.variants import class_of

CONTEXT, TOKENS, RUNS = 512, 256, 7
# The bits and blocks that SmolLM2-135M-Instruct gets in 90 MB, since seeded weights would get others. First the table,
# and then for each layer: queries, keys and values; attention's output; gate and up; down.
FORMATS = """6/32
    8/64 6/64 6/64 6/64   6/64 6/64 6/64 4/32   5/32 4/32 5/32 5/64   6/64 4/32 4/32 4/32   6/64 4/64 4/32 4/32
    5/32 4/64 4/32 4/32   5/64 4/64 4/32 4/32   5/32 4/64 4/32 4/32   5/32 4/64 4/32 4/32   5/64 4/64 5/64 5/64
    5/64 4/32 4/32 4/32   5/64 5/64 4/64 8/128   5/64 4/64 4/64 4/32   5/64 4/32 4/64 4/32   6/64 4/64 4/64 4/64
    5/64 4/64 4/64 4/64   5/64 4/32 4/64 4/64   5/32 4/64 4/64 4/64   6/32 4/64 4/64 4/32   5/32 4/32 4/32 4/32
    6/64 4/64 4/32 5/64   5/32 4/64 4/64 4/32   5/32 4/64 4/32 4/32   6/32 4/32 4/64 4/32   5/32 4/64 4/64 4/32
    5/64 4/64 4/64 4/64   5/32 4/64 4/64 4/32   5/64 4/64 4/32 4/32   5/64 3/32 4/64 6/64   4/32 4/64 5/64 6/64"""


def mixed(path: Path, target: str, gpu: str) -> gpuconv.Bundle:
    model = compiler.read(path, Interface().as_decoder(CONTEXT, ()))
    destinations = choose_destinations([target], gpu=gpu, max_size="90MB")
    formats = (Format(*map(int, word.split("/"))) for word in FORMATS.split())
    choice = Quantizer(compiler.quantizable(model, destinations[0]), offer=lambda family: [next(formats)]).choose()
    return compiler.emit(compiler.schedule(compiler.quantized(model, choice), destinations))


def rate(session: gpuconv.Session) -> float:
    session.reset()
    start = time.perf_counter()
    count = len(list(session.generate([1], max_tokens=TOKENS, temperature=0)))
    return count / (time.perf_counter() - start)


def main(wanted: str | None = None, layers: str = "30") -> None:
    adapter = find_adapter(wanted)
    target, gpu = adapter.target, class_of(adapter)
    with tempfile.TemporaryDirectory() as folder:
        shape = llama.SHAPES["llama-135m"]._replace(layers=int(layers))
        llama.write(shape, path := Path(folder, "decoder.onnx"), trained=True)
        plain = gpuconv.convert(path, targets=[target], gpu=gpu, context=CONTEXT, weights="int4")
        bundles = {"int4": plain, "mixed": mixed(path, target, gpu)}
    sessions = {name: gpuconv.Session(bundle, adapter=adapter) for name, bundle in bundles.items()}
    turns = [[rate(session) for session in sessions.values()] for _ in range(1 + RUNS)][1:]
    rates = list(map(statistics.median, zip(*turns)))
    for (name, bundle), own in zip(bundles.items(), rates):
        size = sum(tensor.bytes for tensor in bundle.quantization().tensors)
        print(
            f"{name:6}{size / 1e6:6.1f} MB of weights{own:7.0f} tokens/s, {own / rates[0]:.0%} of int4's, on {adapter}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
