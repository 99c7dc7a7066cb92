"""However a save ends, the folder holds the old bundle or the new one, whole, and the user's own files."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

import gpuconv
from gpuconv.bundle import store
from gpuconv.cli import main
from tests.confined import confined
from tests.graphs import normal, parse

TEXT = "(float[2, 128] x) => (float[2, 128] y) { y = MatMul(x, w) }"
# Named as gpuconv names its own.
MINE = {"app-0123456789abcdef.js": b"mine", ".notes.txt.0123abcd.partial": b"mine"}

# Saves over each folder in turn, in a process of its own, and gets the signal at the next call that changes a file.
INTERRUPTED = """
import os, sys, gpuconv
signal, source, *folders = sys.argv[1:]
bundle = gpuconv.load(source)

def counted(call):
    def wrapper(*arguments, **keywords):
        global calls
        if (calls := calls - 1) == -1:
            os.kill(os.getpid(), int(signal))
        return call(*arguments, **keywords)
    return wrapper

for calls, folder in enumerate(folders):
    if not os.fork():
        os.fsync, os.replace, os.unlink = map(counted, [lambda _: None, os.replace, os.unlink])
        try:
            bundle.save(folder)
        except KeyboardInterrupt:
            os._exit(130)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.fixture
def models(random):
    return [parse(TEXT, w=normal(random, 128, 128)) for _ in range(3)]


@pytest.fixture
def bundles(models):
    return list(map(gpuconv.convert, models))


@pytest.fixture
def folder(bundles, tmp_path):
    bundles[0].save(tmp_path / "out")
    for name, data in MINE.items():
        (tmp_path / "out" / name).write_bytes(data)
    return tmp_path / "out"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".gitattributes"}


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_a_signal_at_any_moment_of_a_save(sent, status, bundles, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    old, new, later = bundles
    new.save(tmp_path / "new")
    copies = [shutil.copytree(folder, tmp_path / str(n)) for n in range(2 * len(new.files()) + 16)]
    statuses = confined("-c", INTERRUPTED, int(sent), tmp_path / "new", *copies).stdout.split()
    assert set(statuses) == {str(status), "0"} and statuses[-1] == "0"
    survivors = [gpuconv.load(copy).manifest for copy in copies]
    assert survivors.count(old.manifest) > 10 and survivors[statuses.index("0") - 1] == new.manifest
    for copy, manifest in zip(copies, survivors):
        whole = (old if manifest == old.manifest else new).files() | MINE
        assert whole.items() <= contents(copy).items()
        if sent == signal.SIGINT and manifest == old.manifest:
            assert contents(copy) == whole
        later.save(copy)
        assert contents(copy) == later.files() | MINE  # nothing is left over


@pytest.mark.parametrize("fresh", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_a_full_disk(fresh, models, folder, tmp_path):
    (folder / "gpuconv.js").write_text("// the runtime of an older gpuconv")
    onnx.save(models[1], tmp_path / "m.onnx")
    before, out = contents(folder), tmp_path / "fresh" if fresh else folder
    result = confined("-B", "-m", "gpuconv", "convert", tmp_path / "m.onnx", "-o", out, FSIZE=40_000)
    assert result.returncode == 2 and result.stderr.startswith(f"error: cannot write the bundle to {out}")
    assert contents(folder) == before and out.exists() != fresh


def test_ctrl_c_ends_a_conversion_quietly(models, folder, tmp_path, monkeypatch, capsys):
    onnx.save(models[1], tmp_path / "m.onnx")
    before = contents(folder)
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    assert main(["convert", str(tmp_path / "m.onnx"), "-o", str(folder)]) == 130
    assert capsys.readouterr().err.strip() == "interrupted" and contents(folder) == before


def test_saves_and_loads_at_once_take_turns(bundles, folder, monkeypatch):
    """Each opens the folder itself, so threads are locked out as processes are."""
    monkeypatch.setattr(os, "fsync", lambda _: None)
    start = threading.Barrier(3)

    def use(bundle):
        start.wait()
        for _ in range(15):
            bundle.save(folder)
            assert gpuconv.load(folder).manifest in [other.manifest for other in bundles]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(use, bundles))
    assert contents(folder) in [bundle.files() | MINE for bundle in bundles]


def test_a_folders_old_records_and_links_lead_nowhere_else(bundles, folder, tmp_path):
    outside = tmp_path / "weights-0123456789abcdef.bin"
    outside.write_bytes(b"mine")
    (folder / "notes.txt").write_bytes(b"mine")
    (folder / store._JOURNAL).write_text(f"notes.txt\n../{outside.name}\n{outside}")
    (folder / "gpuconv.js").unlink()
    (folder / "gpuconv.js").symlink_to(outside)
    bundles[1].save(folder)
    assert contents(folder) == bundles[1].files() | MINE | {"notes.txt": b"mine"} and outside.read_bytes() == b"mine"
