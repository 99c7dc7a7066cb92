"""Seconds from loading a model to its first result, beside onnxruntime's WebGPU provider.

Each try is a new process with the driver's shader cache off, so both sides open the device and compile every
kernel. Imports are not counted. Usage: python -m benchmarks.startup FOLDER, as left by `speed.py --folder`.
"""

import os
import statistics
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np

import gpuconv
from benchmarks import peers
from benchmarks.timing import error

IMPORTS = {
    "onnxruntime": ["onnxruntime", "onnxruntime_ep_webgpu"],
    "adapter": ["wgpu.backends.wgpu_native", "gpuconv.runtime.session", "gpuconv.runtime.webgpu.program"],
}
TRIES = 3


def first_result(stem: Path, side: str) -> float:
    for module in IMPORTS[side]:
        import_module(module)
    x, y = np.load(f"{stem}.npz").values()
    start = time.perf_counter()
    if side == "onnxruntime":
        result = peers.onnxruntime_webgpu(Path(f"{stem}.onnx"), x, y)()
    else:
        result = gpuconv.Session(gpuconv.load(f"{stem}-{side}")).run({"x": x})["y"]
    seconds = time.perf_counter() - start
    if not error(result, y) <= 1e-4:
        raise SystemExit(f"{stem.name} is wrong on {side}")
    return seconds


def in_a_process(stem: Path, side: str) -> float:
    command = [sys.executable, "-m", "benchmarks.startup", stem, side]
    environment = {**os.environ, "__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"}
    return float(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


if __name__ == "__main__":
    if sys.argv[2:]:
        print(first_result(Path(sys.argv[1]), sys.argv[2]))
    else:
        for path in sorted(Path(sys.argv[1]).glob("*.npz")):
            theirs, ours = (
                statistics.median(in_a_process(path.with_suffix(""), side) for _ in range(TRIES)) for side in IMPORTS
            )
            print(f"{path.stem:22} onnxruntime {theirs:5.2f} s   gpuconv {ours:5.2f} s", flush=True)
