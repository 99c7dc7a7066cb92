"""Stores an example of each format, in a folder named after this release, and the release's interface.

Usage: python -m tests.formats.make
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import gpuconv
from gpuconv.cli import main
from tests.graphs import parse, reference

# A symbolic size, packed weights, a branch that the data decides, and a state that grows.
GRAPH = """(float[rows, 64] x, bool negate, float[seen, 128] past) => (float[rows] y, float[?, 128] present) {
    [unpack] w = DequantizeLinear(codes, scale)
    [dense] h = MatMul(x, w)
    [append] present = Concat <axis = 0> (past, h)
    [recall] mean = ReduceMean <axes = [0]> (present)
    [mix] mixed = Mul(h, mean)
    [pool] pooled = ReduceMean <axes = [1], keepdims = 0> (mixed)
    [choose] y = If(negate) <
        then_branch = yes () => (float[rows] a) { a = Neg(pooled) },
        else_branch = no () => (float[rows] b) { b = Sqrt(pooled) }
    >
}"""
KERNEL = """@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@compute @workgroup_size(1) fn twice(@builtin(global_invocation_id) id: vec3<u32>) { data[id.x] *= 2.0; }
"""
CONFIG = """models:
  - {path: model.onnx, dims: {rows: 2, seen: 2}, adapter: cpu, runs: 5, roofline: false,
     gates: {max_regression: 1000000%}}
"""
MODEL = "model.onnx --dim rows=1..4 --dim seen=0..8 --state past=present"
_TIMED = "--runs 5 --seconds 0.001"
# Each JSON report, and the command that writes it. They run in this order.
REPORTS = {
    "profile": f"profile bundle --adapter cpu {_TIMED} --json profile.json",
    "profiles": f"profile bundle --target webgpu --target wasm --no-roofline {_TIMED} --json profiles.json",
    "kernel-profile": f"profile twice.wgsl --shape data=4 {_TIMED} --json kernel-profile.json",
    "inspect": "inspect bundle --json inspect.json",
    "verify": f"verify {MODEL} --target wasm --json verify.json",
    "verifications": f"verify {MODEL} --target webgpu --target wasm --json verifications.json",
    "compare": "compare profile.json profile.json --json compare.json",
}


def run(command):
    assert main(command.split()) == 0, command


def reference_runs(model, random):
    """Runs in a row, with what onnxruntime gives, as the JS runtime takes them."""
    runs, past = [], np.zeros((0, 128), np.float32)
    for rows, negate in (2, False), (1, True), (3, False):
        feed = {"x": random.integers(0, 9, (rows, 64)).astype(np.float32), "negate": np.array(negate)}
        y, past = reference(model, {**feed, "past": past}).values()
        sides = {"inputs": feed, "outputs": {"y": y}}
        runs.append(
            {
                side: {name: {"data": a.ravel().tolist(), "shape": a.shape} for name, a in arrays.items()}
                for side, arrays in sides.items()
            }
        )
    return runs


def write_examples():
    random = np.random.default_rng(0)
    model = parse(GRAPH, codes=random.integers(-127, 128, (64, 128), np.int8), scale=np.float32(0.01))
    onnx.save(model, "model.onnx")
    Path("runs.json").write_text(json.dumps(reference_runs(model, random)))
    Path("twice.wgsl").write_text(KERNEL)
    Path("models.yaml").write_text(CONFIG)
    run(f"convert {MODEL} -o bundle --target webgpu --target webgl --target wasm")
    run(f"tune {MODEL} --budget 10 -o tuning.json")
    for command in REPORTS.values():
        run(command)
    run("batch models.yaml --no-cache -o report")
    Path("report/report.json").rename("batch.json")
    files = {name: json.loads(Path(f"{name}.json").read_text()) for name in (*REPORTS, "batch", "tuning")}
    files["batch"]["jobs"][0]["model"] = "model.onnx"  # not the scratch folder's path
    for trials in files["tuning"]["kernels"].values():
        del trials[0]  # the untuned choice: without it, a conversion that uses the file must differ
    for name, data in files.items():
        Path(f"{name}.json").write_text(json.dumps(data, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    from tests.formats.interface import store

    folder = Path(__file__).resolve().with_name(gpuconv.__version__)
    if folder.exists():
        sys.exit(f"{folder} exists, and a release's examples are never rewritten; raise the version first")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_examples()
        shutil.copytree(".", folder, ignore=shutil.ignore_patterns("gpuconv*", "report"))
        folder.chmod(0o755)
    store()
