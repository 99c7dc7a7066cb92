"""The command line, as a user types it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpuconv
from examples.make_model import make_model
from gpuconv.cli import main
from gpuconv.cli.verify import _flags, verify
from gpuconv.runtime.adapters import find_adapter
from gpuconv.target import read_limits
from tests.graphs import error, normal, parse, reference

ROOT = Path(__file__).parents[2]
FREE = """(float[batch, 4] x, float[?, 4] u, int64 k) => (float[?, ?] y, float[?, ?] v) {
    h = Relu(x) f = Cast <to = 1> (k) y = Mul(h, f) v = Neg(u)
}"""
STRANGE = "(float[2] x) => (float[2] y) { [first] a = Frobnicate(x) [second] b = Frobnicate(a) [third] y = Twiddle(b) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, random):
    monkeypatch.chdir(tmp_path)
    for name, model in ("m", make_model()), ("free", parse(FREE)), ("strange", parse(STRANGE)):
        onnx.save(model, f"{name}.onnx")
    whole = Path("m.onnx").read_bytes()
    for name, data in (
        ("empty", b""),
        ("cut", whole[:999]),
        ("text", b"hello, world\n"),
        ("lfs", b"version https://git-lfs"),
    ):
        Path(f"{name}.onnx").write_bytes(data)
    image = normal(random, 1, 3, 64, 64)
    for name, array in (
        ("image", image),
        ("ints", image.astype(int)),
        ("small", image[..., :8]),
        ("x", normal(random, 5, 4)),
    ):
        np.save(f"{name}.npy", array)


@pytest.fixture
def cli(capsys):
    def cli(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()[bool(status)]

    return cli


def in_a_process(*arguments, **environment):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("adapter", ["software", "webgl", "cpu"])
def test_run_matches_onnxruntime(cli, adapter):
    assert "scores" in cli(f"run --input image=image.npy m.onnx -o y.npz --adapter {adapter}")
    assert error(np.load("y.npz")["scores"], reference("m.onnx", {"image": np.load("image.npy")})["scores"]) < 1e-5


def test_stages_chain_and_give_the_bytes_of_convert(cli):
    cli(
        "import m.onnx --dump d layout --limits mobile emit -o a "
        "profile --adapter 0 --no-roofline --runs 3 --json p.json"
    )
    convert = "-m gpuconv convert -o b m.onnx --limits mobile"
    result = in_a_process(*convert.split(), PYTHONHASHSEED="7", VK_DRIVER_FILES="none")
    assert (result.returncode, result.stderr) == (0, "")  # and quiet in a pipe
    assert contents("a") == contents("b")
    stages = [name.split("-")[1].removesuffix(".txt") for name in sorted(contents("d"))]
    assert stages == ["import", "simplify", "layout", "schedule", "emit"]
    report = json.loads(Path("p.json").read_text())
    assert report["adapter"]["kind"] == gpuconv.adapters()[0].kind and report["latency_ms"]["median"] > 0
    assert report["kernels"][0]["sources"] == ["stem", "norm", "relu"] and report["kernels"][0]["ms"] > 0


def test_inspect_explains_the_plan(cli):
    [plan] = json.loads(cli("inspect m.onnx --json -"))["plans"]
    assert (plan["target"], plan["dispatches"]) == ("webgpu", 6)
    assert plan["memory"]["lower_bound_bytes"] == 3 * 32 * 32 * 16 * 4 <= plan["memory"]["planned_bytes"]
    text = cli("inspect m.onnx --target webgl --limit max_texture_size=32 --tensors")
    assert all(
        part in text for part in ("pieces along axis", "RGBA 32x", "1 of ", "pack_weights", "live intermediates")
    )


def test_output_and_fix_cut_and_specialise(cli):
    cli("run free.onnx --output y --fix k=3 --input x=x.npy -o y.npz --adapter cpu")
    np.testing.assert_array_equal(np.load("y.npz")["y"], 3 * np.load("x.npy").clip(0))
    report = json.loads(cli("inspect free.onnx --output h --dim batch=1..8 --json -"))
    assert [item["name"] for item in report["inputs"]] == ["x"]


def test_an_adapters_limits_can_be_saved_and_used(cli):
    assert "wasmtime" in cli("adapters")
    cli("adapters --adapter software --write-limits mine.yaml")
    assert read_limits(Path("mine.yaml")) == find_adapter("software").limits
    cli("convert m.onnx --limits mine.yaml")
    assert gpuconv.load("m.gpuconv").plan().target == "webgpu"


def test_tune_resumes_and_convert_uses_its_choices(cli):
    onnx.save(parse("(float[40, 300] x) => (float[40, 300] y) { y = Softmax(x) }"), "s.onnx")
    first = cli("tune s.onnx --adapter software")
    assert cli("tune s.onnx --adapter software") == first and ", 0 rejected" in first
    tuning = json.loads(Path("tuning.json").read_text())
    [trials] = tuning["kernels"].values()
    trials[-1]["us"] = 0.001
    Path("tuning.json").write_text(json.dumps(tuning))
    bundle = gpuconv.convert("s.onnx", tuning="tuning.json")
    assert "tile: {outputs} rows x {slices} threads".format(**trials[-1]["tile"]) in bundle.source(
        bundle.manifest.kernels[0]
    )
    Path("tuning.json").write_text(json.dumps({**tuning, "version": 99}))
    assert "upgrade gpuconv" in cli("convert s.onnx --tuning tuning.json", 2)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("convert nothing.onnx", 2, "nothing.onnx does not exist"),
        ("convert empty.onnx", 2, "empty.onnx is empty"),
        ("convert cut.onnx", 2, "cut short or is not an ONNX model"),
        ("convert text.onnx", 2, "not an ONNX model"),
        ("convert lfs.onnx", 2, "git lfs pull"),
        ("convert strange.onnx", 2, "Frobnicate (2 nodes): first, second\n  Twiddle (1 node): third"),
        ("convert free.onnx", 2, "--dim batch=MIN..MAX --shape u=SIZE,4"),
        ("convert free.onnx --dim bach=4", 2, "choose from 'batch'"),
        ("convert m.onnx --shape image=1x3x8", 2, "does not fit"),
        ("convert m.onnx --output nowhere", 2, "not a tensor of the model"),
        ("convert m.onnx --limit max_bytes=4", 2, "no limit called 'max_bytes'"),
        ("convert m.onnx --limits m.onnx", 2, "not YAML"),
        ("convert m.onnx --limit max_binding_bytes=32", 2, "max_binding_bytes=32; the smallest value that works is 64"),
        ("convert m.onnx -o x.npy", 2, "it is a file"),
        ("run m.onnx --input picture=image.npy", 2, "choose from 'image'"),
        ("run m.onnx --input image=ints.npy", 2, "is int64, but the model takes float32"),
        ("run m.onnx --input image=small.npy", 2, "[1, 3, 64, 8] does not fit"),
        ("run m.onnx --input image=text.onnx", 2, "text.onnx is not"),
        ("run m.onnx", 2, "input 'image' is missing"),
        ("profile m.onnx --adapter voodoo", 3, "no adapter matches 'voodoo'"),
        ("convert m.onnx -o b profile --precision fp16", 2, "--precision comes too late"),
    ],
)
def test_bad_input_gets_one_clear_error(cli, line, status, message):
    text = cli(line, status)
    assert message in text and text.count("error: ") == 1


def test_a_failed_conversion_leaves_the_bundle_untouched(cli):
    cli("convert m.onnx -o out")
    before = contents("out")
    cli("convert strange.onnx -o out", 2)
    assert contents("out") == before


def test_with_no_driver_the_cpu_runs_it_and_webgpu_says_how_to_get_one(cli):
    cli("convert m.onnx -o out")
    no_driver = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES", "__EGL_VENDOR_LIBRARY_FILENAMES"], "none")
    result = in_a_process("-m", "gpuconv", "profile", "m.onnx", "--no-roofline", "--runs", "3", **no_driver)
    assert result.returncode == 0 and "using the cpu adapter" in result.stderr
    result = in_a_process("-m", "gpuconv", "profile", "out", **no_driver)
    assert result.returncode == 3 and "mesa-vulkan-drivers" in result.stderr


def test_help_imports_nothing_heavy():
    code = "import sys, gpuconv.cli; gpuconv.cli.main(['--help']); print({'onnx', 'wgpu', 'numpy'} & set(sys.modules))"
    assert in_a_process("-c", code).stdout.endswith("set()\n")


def test_a_reproduction_keeps_a_tolerance_of_zero():
    with verify.make_context("verify", ["m.onnx", "--tolerance", "0"]):
        assert _flags(keep=("tolerance", "favor")) == ["--tolerance=0.0"]
