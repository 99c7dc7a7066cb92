"""PyTorch's own models: a .pt2 file, an exported program or a module."""

import json
import os
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpuconv.options import Range, ShapeSpec
from gpuconv.sources.cache import cached, digest, exports_folder
from gpuconv.sources.defaults import Defaults
from gpuconv.sources.worker import require_packages, run_worker

_PACKAGES = ["torch", "onnxscript"]


def is_program(path: Path) -> bool:
    """Opening one may unpickle, so it must be called what it is: a download that claims to be ONNX is never opened."""
    return path.suffix.lower() == ".pt2" and os.path.isfile(path) and zipfile.is_zipfile(path)


def from_file(path: Path, say: Callable[[str], None]) -> tuple[Path, Defaults]:
    def make(folder: Path, log: Path) -> None:
        require_packages(f"reading {path}", _PACKAGES)
        say(f"exporting {path} with PyTorch; the result is kept for the next time")
        run_worker(["program", path, folder], log, f"cannot export {path}")

    return _exported(cached(path.stem, [digest(path)], make))


def from_memory(
    model: Any, example_inputs: Any, shapes: Mapping[str, ShapeSpec], folder: Path
) -> tuple[Path, Defaults]:
    require_packages("converting a PyTorch module", _PACKAGES)
    from gpuconv.sources.pytorch.programs import export_module

    export_module(model, example_inputs, shapes, folder)
    return _exported(folder)


def _exported(folder: Path) -> tuple[Path, Defaults]:
    about = json.loads((folder / "sizes.json").read_bytes())
    dims = {name: Range(*ends) for name, ends in about["dims"].items()}
    return folder / "model.onnx", Defaults(declared=about["inputs"], dims=dims)


def run(path: Path, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """PyTorch's own outputs."""
    with tempfile.TemporaryDirectory() as scratch:
        given, results = Path(scratch, "inputs.npz"), Path(scratch, "outputs.npz")
        np.savez(given, *inputs.values(), names=list(inputs))
        run_worker(["run", path, given, results], exports_folder() / "run.log", f"PyTorch cannot run {path}")
        with np.load(results) as saved:
            return {str(name): saved[f"arr_{number}"] for number, name in enumerate(saved["names"])}
