"""What Windows and macOS do differently, as far as it can be staged anywhere."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import gpuconv
from gpuconv.cli.chain import typed_words
from gpuconv.runtime.browser.chromium import find_program
from tests.graphs import parse

ROOT = Path(gpuconv.__file__).parent


def test_a_legacy_code_page_takes_any_name(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "画像"
    onnx.save(model, tmp_path / "模型.onnx")
    job = "convert 模型.onnx -o 出 --target wasm inspect profile --runs 2 --no-roofline --html 出.html"
    done = subprocess.run(
        [sys.executable, "-m", "gpuconv", *job.split()],
        cwd=tmp_path,
        env={**os.environ, "PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(ROOT.parent)},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert "画像".encode("ascii", "backslashreplace") in done.stdout


def test_modules_that_only_unix_has_are_imported_late():
    unix = {"fcntl", "resource", "pwd", "grp", "termios", "tty", "pty", "readline"}
    for path in ROOT.rglob("*.py"):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.Import):
                assert unix.isdisjoint(alias.name for alias in node.names), path
            elif isinstance(node, ast.ImportFrom):
                assert node.module not in unix, path


def test_wildcards_are_expanded_on_windows(tmp_path, monkeypatch):
    for name in "shard-2", "shard-1":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["gpuconv", "merge", "shard-*", "none-*"])
    monkeypatch.setattr(sys, "platform", "win32")
    assert typed_words() == ["merge", "shard-1", "shard-2", "none-*"]


@pytest.mark.parametrize(
    ("platform", "place"),
    [
        ("darwin", "Applications/Chromium.app/Contents/MacOS/Chromium"),
        ("win32", "Microsoft/Edge/Application/msedge.exe"),
    ],
)
def test_a_browser_is_found_off_the_path(platform, place, tmp_path, monkeypatch):
    (tmp_path / place).parent.mkdir(parents=True)
    (tmp_path / place).touch()
    monkeypatch.delenv("GPUCONV_CHROMIUM", raising=False)
    for name in "HOME", "PROGRAMFILES(X86)":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr("shutil.which", lambda name: None)
    monkeypatch.setattr(sys, "platform", platform)
    assert find_program() == str(tmp_path / place)
