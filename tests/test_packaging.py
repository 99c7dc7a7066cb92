"""The package as a user installs it, away from the checkout."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import onnx
import pytest
from packaging.requirements import Requirement

import gpuconv
from examples.make_model import make_model

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    return copy_source(tmp_path)


def copy_source(tmp_path):
    """A copy, so that a build leaves nothing in the checkout and finds nothing stale there."""
    folder = tmp_path / "source"
    shutil.copytree(ROOT / "gpuconv", folder / "gpuconv", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, folder)
    return folder


def make_environment(folder):
    venv.create(folder, symlinks=os.name != "nt")
    return folder / ("Scripts" if os.name == "nt" else "bin")


def check_the_main_job(programs, folder):
    folder.mkdir()
    onnx.save(make_model(), folder / "model.onnx")
    home = run(programs / "python", "-c", "import gpuconv; print(gpuconv.__file__)", folder=folder)
    assert Path(home.strip()).is_relative_to(programs.parent)
    assert gpuconv.__version__ in run(programs / "gpuconv", "--version", folder=folder)

    job = "convert model.onnx -o out --limits mobile --target webgpu --target webgl --target wasm"
    job += " profile --adapter cpu --runs 2 --no-roofline --json report.json --html report.html"
    run(programs / "gpuconv", *job.split(), folder=folder)

    assert json.loads((folder / "report.json").read_bytes())["kernels"]
    assert [plan.target for plan in gpuconv.load(folder / "out").manifest.plans] == ["webgpu", "webgl", "wasm"]
    for script in (ROOT / "gpuconv/runtime/js").glob("gpuconv*"):
        if not re.search("-(tokenizer|text|chat|licenses)", script.name):  # these come only with a tokenizer
            assert (folder / "out" / script.name).read_bytes() == script.read_bytes()


def test_the_wheel_holds_everything_and_runs_the_main_job(source, tmp_path):
    files = {path.relative_to(source).as_posix() for path in (source / "gpuconv").rglob("*") if path.is_file()}
    run(*PIP, "wheel", "--no-index", "--no-deps", "--no-build-isolation", source, folder=tmp_path)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    shutil.rmtree(source)
    with zipfile.ZipFile(wheel) as archive:
        assert files - set(archive.namelist()) == set()
        about = f"gpuconv-{gpuconv.__version__}.dist-info"
        assert b"License-Expression: MIT" in archive.read(f"{about}/METADATA")
        assert archive.read(f"{about}/licenses/LICENSE") == (ROOT / "LICENSE").read_bytes()

    programs = make_environment(tmp_path / "env")
    run(
        *PIP,
        "--python",
        programs / "python",
        "install",
        "--no-index",
        "--no-deps",
        "--no-compile",
        wheel,
        folder=tmp_path,
    )
    # This lends the dependencies. The .pth files among them, which lead to the checkout, are not read.
    packages = next((tmp_path / "env").rglob("site-packages"))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()), encoding="locale")
    check_the_main_job(programs, tmp_path / "work")


@pytest.mark.parametrize(
    ("system", "machine", "python", "built"),
    [
        ("darwin", "x86_64", "3.11", {"ai-edge-litert", "onnxruntime"}),
        ("darwin", "x86_64", "3.12", {"onnxruntime"}),
        ("darwin", "x86_64", "3.14", set()),
        ("darwin", "arm64", "3.14", {"ai-edge-litert", "onnxruntime"}),
        ("linux", "x86_64", "3.14", {"ai-edge-litert", "onnxruntime"}),
    ],
)
def test_verify_asks_only_for_runtimes_that_are_built_for_the_machine(system, machine, python, built):
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]["verify"]
    there = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    assert {each.name for each in map(Requirement, extra) if each.marker.evaluate(there)} == built


@pytest.mark.sweep
def test_installed_from_a_git_url_with_only_its_declared_dependencies(source, tmp_path):
    shutil.copy(ROOT / ".gitignore", source)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for step in ["init"], ["add", "."], ["commit", "--message", "All"]:
        run(*git, *step, folder=source)
    programs = make_environment(tmp_path / "env")
    run(*PIP, "--python", programs / "python", "install", "--no-compile", f"git+{source.as_uri()}", folder=tmp_path)
    check_the_main_job(programs, tmp_path / "work")
