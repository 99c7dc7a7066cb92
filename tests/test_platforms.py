"""What Windows and macOS do differently, as far as it can be staged anywhere."""

import ast
import itertools
import os
import socket
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import onnx
import pytest

import gpuconv
from gpuconv.batch.config import Config
from gpuconv.bundle.disk import write_whole
from gpuconv.cli.chain import typed_words
from gpuconv.cli.config import config_keys
from gpuconv.errors import as_typed
from gpuconv.importers import companions
from gpuconv.profile import measure
from gpuconv.runtime.browser.chromium import find_program
from gpuconv.runtime.browser.server import Server
from tests.graphs import normal, parse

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
    paths = list(ROOT.rglob("*.py"))
    assert ROOT / "bundle" / "disk.py" in paths
    for path in paths:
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


def test_a_port_in_use_is_not_shared_on_windows_and_no_name_is_looked_up(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.delattr(socket, "getfqdn")
    with Server({}) as server:
        assert not server.socket.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)
        assert server.url == f"http://127.0.0.1:{server.socket.getsockname()[1]}/"


@pytest.mark.parametrize(("refusals", "left"), [(3, b"new"), (1000, b"old")])
def test_a_file_that_a_scanner_holds_is_waited_for(refusals, left, tmp_path, monkeypatch):
    (tmp_path / "report").write_bytes(b"old")
    tries, replace = itertools.count(), Path.replace

    def held(source, target):
        if next(tries) < refusals:
            raise PermissionError
        replace(source, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(PermissionError) if left == b"old" else nullcontext():
        write_whole(tmp_path / "report", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [left]


def test_an_old_file_that_cannot_go_does_not_fail_a_save(tmp_path, monkeypatch):
    old, new = (gpuconv.convert(parse(f"(float[2] x) => (float[2] y) {{ y = {op}(x) }}")) for op in ("Relu", "Tanh"))
    old.save(tmp_path)
    unlink = Path.unlink

    def held(path, **options):
        if path.name in old.files():
            raise PermissionError
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", held)
    new.save(tmp_path)
    assert gpuconv.load(tmp_path).manifest == new.manifest


@pytest.mark.parametrize(
    ("platform", "text"), [("linux", r"'out\a.npz' 'my model'"), ("win32", r'out\a.npz "my model"')]
)
def test_a_suggested_command_is_quoted_for_the_shell(platform, text, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    assert as_typed(r"out\a.npz", "my model") == text


def test_models_on_another_drive_go_by_their_whole_paths(tmp_path, monkeypatch):
    def across_drives(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "m.onnx").touch()
    (tmp_path / "ci.yaml").write_text("models: '*/m.onnx'")
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", across_drives)
        jobs = Config(tmp_path / "ci.yaml", config_keys()).jobs()
    assert [job.name for job in jobs] == [(tmp_path / folder / "m.onnx").as_posix() for folder in "ab"]


def test_weights_are_not_left_mapped_on_windows(tmp_path, monkeypatch, random):
    model = parse("(float[1, 512] x) => (float[1, 512] y) { y = MatMul(x, w) }", w=normal(random, 512, 512))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="held.bin")
    gpuconv.convert(tmp_path / "m.onnx")  # what this imports must see the real system
    monkeypatch.setattr(sys, "platform", "win32")
    gpuconv.convert(tmp_path / "m.onnx")
    assert not [key for key in companions._maps if key[0].endswith("held.bin")]


def test_a_coarse_processor_clock_says_nothing_of_short_passes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert measure._cores_used([1 / 64, 1 / 64, 0], [0.005] * 3) == 0
    assert measure._cores_used([2.0] * 3, [1.0] * 3) == 2


def test_macs_are_told_apart_by_their_chips(monkeypatch):
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: "Apple M3 Pro\n")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert measure._processor() == "Apple M3 Pro"
