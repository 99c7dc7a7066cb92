"""Modules and .pt2 files."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import gpuconv
from gpuconv.cli import main
from tests.graphs import error, normal, run
from tests.profile.helpers import plant_fault


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def module(torch):
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.drop = torch.nn.Linear(6, 4), torch.nn.Dropout()

        def forward(self, x, shift, power=2):
            y = self.drop(self.first(x)).tanh() + shift
            return {"scores": y**power, "parts": (y.sum(0), x)}

    torch.manual_seed(0)
    return Network()


def test_a_module_converts_with_free_sizes_and_stays_as_it_was(module, torch, random):
    examples = torch.zeros(1, 6), np.zeros(4, np.float32), 3
    bundle = gpuconv.convert(module, example_inputs=examples, shapes={"x": "N,6"}, dims={"N": (1, 8)}, targets=["wasm"])
    assert module.training and module.drop.training
    feed = {"x": normal(random, 5, 6), "shift": normal(random, 4)}
    with torch.no_grad():
        expected = module.eval()(*map(torch.from_numpy, feed.values()), 3)
    outputs = run(bundle, feed)
    assert list(outputs) == ["scores", "parts.0", "parts.1"]
    for actual, wanted in zip(outputs.values(), [expected["scores"], *expected["parts"]]):
        assert error(actual, wanted.numpy()) < 1e-5


def test_a_module_that_cannot_be_exported_says_why(module, torch):
    with pytest.raises(gpuconv.UsageError, match="needs example_inputs"):
        gpuconv.convert(module)
    with pytest.raises(gpuconv.ModelError, match=r"^cannot export Network: RuntimeError: .*\[1, 7\]"):
        gpuconv.convert(module, example_inputs={"x": torch.zeros(1, 7), "shift": torch.zeros(4)})


def test_a_pt2_file_brings_its_ranges_and_is_verified_against_pytorch(module, torch, exports, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    free = {"x": {0: torch.export.Dim("batch", max=12)}, "shift": None, "power": None}
    program = torch.export.export(
        module.eval(), (torch.zeros(3, 6),), {"shift": torch.zeros(4), "power": 3}, dynamic_shapes=free
    )
    torch.export.save(program, "net.pt2")
    assert main(["verify", "net.pt2", "--target", "wasm", "--json", "report.json"]) == 0
    report = json.loads(Path("report.json").read_bytes())
    assert report["reference"]["name"].startswith("PyTorch") and report["inputs"]["x"] == [12, 6]

    plant_fault(monkeypatch, lambda sources: any("tanh" in source for source in sources))
    assert main(["verify", "net.pt2", "--target", "wasm"]) == 1

    Path("net.pt2").rename("net.onnx")  # it would be unpickled
    with pytest.raises(gpuconv.ModelError, match="zip archive"):
        gpuconv.convert("net.onnx")


def test_a_failed_export_gives_its_cause_and_its_log_and_keeps_nothing(tmp_path, monkeypatch, capsys):
    """The worker is a real process here, and the working folder holds a file that it must not import."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUCONV_CACHE", "cache")
    Path("torch.py").write_text("open('ran', 'w')")
    with zipfile.ZipFile("net.pt2", "w") as archive:
        archive.writestr("net/nothing", "")
    assert main(["convert", "net.pt2"]) == 2
    *_, cause, where = capsys.readouterr().err.splitlines()
    [log] = Path("cache/exports").absolute().iterdir()
    assert cause.startswith("error: cannot export net.pt2: ") and where == f"The full log is in {log}"
    assert "Traceback" in log.read_text() and not Path("ran").exists()
