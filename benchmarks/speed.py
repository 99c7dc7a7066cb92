"""Times gpuconv beside onnxruntime's WebGPU provider with graph capture: host to host, with results checked.

It needs an NVIDIA GPU, torch, torchvision, transformers, onnxruntime and onnxruntime-ep-webgpu.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gpuconv
from benchmarks import peers, workloads
from benchmarks.timing import error, median_ms
from benchmarks.workloads import MAIN, OTHERS

PEER = "onnxruntime"
HALVED = ("resnet50-b32", "bert-8x128")
SYMBOLIC = "minilm-1x128"
TOLERANCE = 1e-4
Row = dict[str, dict[str, float]]


def builds(name: str, folder: Path, options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """The options of `convert` for each of gpuconv's sides."""
    found: dict[str, dict[str, Any]] = {"adapter": {"limits": "adapter"}, "web": {}}
    if options.tune and name in MAIN:
        found["tuned"] = {"limits": "adapter", "tuning": folder / "tuning.json"}
    if options.fp16 and name in HALVED:
        found["fp16"] = {"limits": "adapter", "precision": "fp16"}
    if name == SYMBOLIC:
        found["symbolic"] = {
            "model": folder / f"{name}-symbolic.onnx",
            "limits": "adapter",
            "dims": {"length": (1, 256)},
        }
    return found


def export(name: str, folder: Path, options: argparse.Namespace) -> None:
    if not (folder / f"{name}.npz").exists():
        workloads.export(name, folder)
        if name == SYMBOLIC:
            workloads.export_symbolic(name, folder / f"{name}-symbolic.onnx")
        if name in HALVED:
            workloads.export_half(name, folder / f"{name}-half.onnx")


def convert(name: str, side: str, settings: dict[str, Any], folder: Path) -> None:
    gpuconv.convert(**{"model": folder / f"{name}.onnx", **settings}).save(folder / f"{name}-{side}")


def compare(name: str, folder: Path, options: argparse.Namespace) -> Row:
    """For each side: the steady time and the error."""
    with np.load(folder / f"{name}.npz") as data:
        x, y = data["x"], data["y"]

    def ours(side: str) -> Callable[[], np.ndarray]:
        session = gpuconv.Session(gpuconv.load(folder / f"{name}-{side}"))
        return lambda: session.run({"x": x})["y"]

    sides = {PEER: lambda: peers.onnxruntime_webgpu(folder / f"{name}.onnx", x, y)}
    sides |= {side: lambda side=side: ours(side) for side in builds(name, folder, options)}
    if "fp16" in sides:
        sides[f"{PEER} fp16"] = lambda: peers.onnxruntime_webgpu(folder / f"{name}-half.onnx", x, y)
    if options.cuda and name in MAIN:
        sides["cuda"] = lambda: peers.cuda_graph(name)
    row = {}
    for side, load in sides.items():
        run = load()
        row[side] = {"ms": median_ms(run)}
        if side != "cuda":
            row[side]["error"] = error(run(), y)
        del run
    return row


def show(name: str, row: Row) -> None:
    print(name)
    for side, result in row.items():
        checked = f"  error {result['error']:.0e}" if "error" in result else ""
        print(f"  {side:17}{result['ms']:7.2f} ms {row[PEER]['ms'] / result['ms']:5.2f}×{checked}", flush=True)


def show_means(results: dict[str, Row]) -> None:
    for title, group in ("main", MAIN), ("other", OTHERS):
        rows = [results[name] for name in group if name in results]
        for side in [side for side in (rows[0] if rows else ()) if side != PEER and all(side in row for row in rows)]:
            mean = statistics.geometric_mean(row[PEER]["ms"] / row[side]["ms"] for row in rows)
            print(f"geometric mean of {len(rows)} {title} workloads, {side}: {mean:.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MAIN | OTHERS))
    parser.add_argument("--others", action="store_true", help="add five more architectures, at odd sizes")
    parser.add_argument("--cuda", action="store_true", help="add PyTorch under CUDA graphs, with no transfers")
    parser.add_argument("--fp16", action="store_true", help="add both sides in float16")
    parser.add_argument("--tune", type=float, metavar="SECONDS", help="add a build tuned this long for each model")
    parser.add_argument("--folder", type=Path, help="keep the exported models here")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    names = options.names or [*MAIN, *(OTHERS if options.others else ())]
    with tempfile.TemporaryDirectory() as scratch, multiprocessing.get_context("spawn").Pool() as pool:
        folder = options.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        pool.starmap(export, [(name, folder, options) for name in names], chunksize=1)
        for name in (name for name in names if options.tune and name in MAIN):
            tune = ["tune", folder / f"{name}.onnx", "--limits", "adapter", "--budget", str(options.tune)]
            subprocess.run([sys.executable, "-m", "gpuconv", *tune, "-o", folder / "tuning.json"], check=True)
        jobs = [(name, *build, folder) for name in names for build in builds(name, folder, options).items()]
        pool.starmap(convert, jobs, chunksize=1)
        pool.terminate()
        print(gpuconv.adapters()[0])
        results = {}
        for name in names:
            show(name, results.setdefault(name, compare(name, folder, options)))
    show_means(results)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    for name, row in results.items():
        for side in builds(name, folder, options):
            if not row[side]["error"] <= (row[f"{PEER} fp16"]["error"] if side == "fp16" else TOLERANCE):
                raise SystemExit(f"{name} is wrong with the {side} build")


if __name__ == "__main__":
    main()
