"""Times gpuconv beside onnxruntime's WebGPU provider with graph capture: host to host, in float32, results checked.

Usage: python -m benchmarks.speed [NAME...] [--others] [--cuda] [--json FILE]
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import gpuconv
from benchmarks import peers
from benchmarks.workloads import MAIN, OTHERS, export

PROFILES = ("adapter", "web")
TOLERANCE = 1e-3  # two float32 runs of a deep model with random weights differ by up to a few 1e-4


def median_ms(run: Callable[[], object], seconds: float = 0.7) -> float:
    for _ in range(10):
        run()
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(samples) < 15:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return 1e3 * statistics.median(samples)


def prepare(name: str, folder: Path) -> None:
    if not (folder / f"{name}.npz").exists():
        export(name, folder)
    for limits in PROFILES:
        gpuconv.convert(folder / f"{name}.onnx", limits=limits).save(folder / f"{name}-{limits}")


def compare(name: str, folder: Path, cuda: bool) -> dict[str, dict[str, float]]:
    """For each side: the steady time, the time from loading to the first result, and the error."""
    with np.load(folder / f"{name}.npz") as data:
        x, y = data["x"], data["y"]

    def ours(limits: str) -> Callable[[], np.ndarray]:
        session = gpuconv.Session(gpuconv.load(folder / f"{name}-{limits}"))
        return lambda: session.run({"x": x})["y"]

    sides = {"onnxruntime": lambda: peers.onnxruntime_webgpu(folder / f"{name}.onnx", x, y)}
    sides |= {limits: lambda limits=limits: ours(limits) for limits in PROFILES}
    sides |= {"cuda": lambda: peers.cuda_graph(name)} if cuda else {}
    results = {}
    for side, load in sides.items():
        start = time.perf_counter()
        run = load()
        run()
        first = time.perf_counter() - start
        results[side] = {"ms": median_ms(run), "first_s": first}
        if side != "cuda":
            results[side]["error"] = float(np.abs(run() - y).max() / np.abs(y).max())
        del run
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MAIN | OTHERS))
    parser.add_argument("--others", action="store_true", help="add five more architectures, at odd sizes")
    parser.add_argument("--cuda", action="store_true", help="add PyTorch under CUDA graphs, with no transfers")
    parser.add_argument("--folder", type=Path, help="keep the exported models here")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    names = options.names or [*MAIN, *(OTHERS if options.others else ())]
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        with multiprocessing.get_context("spawn").Pool(min(len(names), multiprocessing.cpu_count())) as pool:
            pool.starmap(prepare, [(name, folder) for name in names], chunksize=1)
        print(gpuconv.adapters()[0])
        print(f"{'ms (speed-up) [error, s to first result]':24}")
        results = {}
        for name in names:
            row = results[name] = compare(name, folder, options.cuda)
            cells = [
                f"{side} {r['ms']:6.2f} ({row['onnxruntime']['ms'] / r['ms']:.2f}×)"
                + (f" [{r['error']:.0e}, {r['first_s']:.2f}]" if "error" in r else "")
                for side, r in row.items()
            ]
            print(f"{name:22}", "  ".join(cells), flush=True)
    for title, group in ("main", MAIN), ("other", OTHERS):
        if rows := [results[name] for name in group if name in results]:
            means = {
                side: statistics.geometric_mean(r["onnxruntime"]["ms"] / r[side]["ms"] for r in rows)
                for side in rows[0]
            }
            print(
                f"geometric mean of {len(rows)} {title} workloads:",
                ", ".join(f"{s} {m:.2f}×" for s, m in means.items()),
            )
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    if wrong := [
        name for name, row in results.items() if not all(row[side]["error"] <= TOLERANCE for side in PROFILES)
    ]:
        raise SystemExit(f"wrong results: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
