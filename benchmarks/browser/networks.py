"""CNNs and encoders, beside onnxruntime-web, and MediaPipe's models beside LiteRT.js."""

import json
import shutil
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gpuconv
from benchmarks.browser.launch import Failed, call
from benchmarks.timing import error

MEDIAPIPE = ("tflite-palm", "tflite-selfie", "tflite-face-landmark")
BUILDS: dict[str, dict[str, Any]] = {
    "fp32": {},
    "fp16": {"precision": "fp16"},
    "weights int8": {"weights": "int8"},
    "weights int4": {"weights": "int4"},
    "arithmetic int8": {"arithmetic": "int8"},
}
Row = dict[str, dict[str, float]]


def export(name: str, site: Path) -> None:
    if name in MEDIAPIPE:
        from tests import corpus

        shutil.copy(corpus.model_path(name), site / "model")
        [(key, x)], y = corpus.inputs(name).items(), np.zeros(())
    else:
        from benchmarks import workloads

        workloads.export(name, site)
        (site / f"{name}.onnx").rename(site / "model")
        key, (x, y) = "x", np.load(site / f"{name}.npz").values()
    x.tofile(site / "x.bin")
    np.save(site / "y.npy", y)
    (site / "input.json").write_text(json.dumps({"name": key, "dtype": x.dtype.name, "shape": x.shape}))


def convert(site: Path, build: str) -> None:
    if build in BUILDS:
        gpuconv.convert(site / "model", **BUILDS[build]).save(site / build.replace(" ", "-"))
        return
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(site / "model"), keep_io_types=True), site / "half")


def measure(name: str, site: Path, builds: Sequence[str]) -> Row:
    given, expected = json.loads((site / "input.json").read_text()), [np.load(site / "y.npy")]

    def timed(side: str, files: list[tuple[str, bool]]) -> list[Any]:
        try:
            return call(site, "/pages/networks.js", "time", side, files, given, expected[0].shape, seconds=60)
        except Failed:
            if side != "captured":
                raise
            return timed("uncaptured", files)  # capture needs every node to be on the GPU

    ours = {build: (build.replace(" ", "-"), False) for build in builds}
    ours |= {"fp16, matrix units": ("fp16", True)} if "fp16" in builds else {}
    row = dict(zip(ours, timed("gpuconv", list(ours.values()))))
    [row["peer"]] = timed("litert" if name in MEDIAPIPE else "captured", [("model", False)])
    if "fp16" in builds:
        [row["peer fp16"]] = timed("captured", [("half", False)])
        [row["peer fp16, matrix units"]] = timed("captured", [("half", True)])
    if name in MEDIAPIPE:  # the peer is the format's own runtime
        expected = sorted(map(np.float32, row["peer"]["outputs"]), key=len)
    for result in row.values():
        outputs = sorted(map(np.float32, result.pop("outputs")), key=len)
        result["error"] = max(error(actual, wanted.ravel()) for actual, wanted in zip(outputs, expected, strict=True))
    return row


def peer_of(row: Row, build: str) -> dict[str, float]:
    """The best of the peer's settings that use no more than the build does."""
    sides = ("peer", "peer fp16", "peer fp16, matrix units")[: 1 + ("fp16" in build) + ("matrix" in build)]
    return min((row[side] for side in sides), key=lambda result: result["ms"])


def show(name: str, row: Row) -> None:
    print(name)
    for build, r in row.items():
        rest = f"with our waiting {r['prompt']:.2f}" if "prompt" in r else ""
        if "peer" not in build:
            rest = f"{peer_of(row, build)['ms'] / r['ms']:.2f}×, overlapped {r['overlapped']:.2f}, GPU {r['gpu']:.2f}"
            rest += f", in turns {r['relative']:.3f} of the first build's time" if "relative" in r else ""
        print(
            f"  {build:24}{r['ms']:6.2f} ms, CPU {r['cpu']:5.1f}, first {r['first']:5.0f}, "
            f"error {r['error']:.0e}, {rest}",
            flush=True,
        )


def show_means(title: str, rows: list[Row]) -> None:
    for build in [
        build for build in ("fp32", "fp16", "fp16, matrix units") if rows and all(build in row for row in rows)
    ]:
        pairs = [(peer_of(row, build), row[build]) for row in rows]

        def mean(theirs: str, ours: str, pairs: Any = pairs) -> str:
            return f"{statistics.geometric_mean(peer.get(theirs, np.nan) / own[ours] for peer, own in pairs):.2f}×"

        first = f", first result {mean('first', 'first')}" * (build == "fp32")
        print(f"{title}, {build}: {mean('ms', 'ms')}; {mean('prompt', 'ms')} if the peer waits as we do{first}")


def faults(name: str, row: Row) -> list[str]:
    allowed = {"fp32": 1e-3 if name in MEDIAPIPE else 1e-4}
    allowed |= {build: row["peer fp16"]["error"] for build in row if build.startswith("fp16")}
    return [f"{name} is wrong in {build}" for build, most in allowed.items() if not row[build]["error"] <= most]
