"""A manifest that is wrong is refused at load, even with the hash that fits it."""

import json
import os
from functools import reduce
from operator import getitem

import pytest

import gpuconv
from tests.fuzz.subjects import sample_bundle, seal

PLAIN, CONTROL = 0, 2


def write(bundle, folder, path="version", value=1):
    """With one value of the manifest replaced. A path that starts with a dot lies in the plan."""
    files = bundle.files()
    tree = json.loads(files["manifest.json"])
    *keys, last = (int(key) if key.isdecimal() else key for key in ("plans.0" * (path[0] == ".") + path).split("."))
    reduce(getitem, keys, tree)[last] = value
    for name, data in (files | {"manifest.json": seal(tree)}).items():
        (folder / name).write_bytes(data)
    return folder


@pytest.mark.parametrize(
    ("sample", "target", "path", "value", "message"),
    [
        (PLAIN, "webgpu", ".steps.0.kernel", 99, "the index 99"),
        (PLAIN, "webgpu", ".steps.0.views.0", -1, "the index -1"),
        (PLAIN, "webgpu", ".steps.0.views", [0], "a step's views"),
        (PLAIN, "webgpu", ".steps.0.grid.0", 2**32, "a step's grid"),
        (PLAIN, "webgpu", ".steps.0.grid.0", "M", "a size"),
        (PLAIN, "webgpu", ".steps.0.flops", ["**", 9, 9], "the operator of a size"),
        (PLAIN, "webgpu", ".views.0.offset", 4, "a view's alignment"),
        (PLAIN, "webgpu", ".views.0.bytes", 2**20, "a view's range"),
        (PLAIN, "webgpu", ".pools.0.bytes", 2**40, "the size of a pool"),
        (PLAIN, "webgpu", ".pools.0.blob", 0, "the weights of a pool"),
        (PLAIN, "webgpu", ".io.status", 0, "a view that the host uses"),
        (PLAIN, "webgpu", ".io.outputs.0", [], "the pieces of 'y'"),
        (PLAIN, "webgpu", ".requires.limits.speed", 1, "a plan's limits"),
        (PLAIN, "webgpu", ".target", "browser", "a plan's target"),
        (PLAIN, "webgpu", ".notes", 0, "a file of kernels or notes"),
        (PLAIN, "webgpu", "symbols.0.max", 4000, "what a view uses"),
        (PLAIN, "webgpu", "inputs.0.storage", "object", "the type of 'x'"),
        (PLAIN, "webgpu", "kernels.0.bytes", 2**20, "a kernel's range"),
        (PLAIN, "webgl", ".steps.0.grid.0", ["*", -1, "N"], "a step's grid"),
        (PLAIN, "webgl", ".texture_width", None, "the size of a pool"),
        (PLAIN, "wasm", ".pools.2.address", 16, "an address"),
        (PLAIN, "wasm", ".module", None, "the module"),
        (CONTROL, "wasm", ".control.0", {"op": "run", "steps": [0, 99]}, "a statement 'run'"),
        (CONTROL, "wasm", ".control.0", {"op": "set", "symbols": ["N"], "sizes": [99]}, "a statement 'set'"),
        (CONTROL, "wasm", ".control.0", {"op": "if", "sizes": [1]}, "a statement 'if'"),
        (CONTROL, "wasm", "symbols.1.min", -9, "the range of a symbol"),
        (CONTROL, "wasm", "state.0.room", [2], "a state's room"),
    ],
)
def test_a_wrong_part_is_named(sample, target, path, value, message, tmp_path):
    bundle = sample_bundle(sample, target)
    assert gpuconv.load(write(bundle, tmp_path)).manifest == bundle.manifest
    with pytest.raises(gpuconv.BundleError, match=f"damaged: {message} is wrong"):
        gpuconv.load(write(bundle, tmp_path, path, value))


def test_a_blob_is_a_plain_file_of_the_folder(tmp_path):
    bundle, folder = sample_bundle(PLAIN, "webgpu"), tmp_path / "out"
    folder.mkdir()
    name = bundle.manifest.blobs[0].file
    (tmp_path / name).write_bytes(bundle.blobs[0])
    with pytest.raises(gpuconv.BundleError, match="is damaged"):
        gpuconv.load(write(bundle, folder, "blobs.0.file", f"../{name}"))
    (write(bundle, folder) / name).unlink()
    os.mkfifo(folder / name)
    with pytest.raises(gpuconv.BundleError, match="is damaged"):
        gpuconv.load(folder)
