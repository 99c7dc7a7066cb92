"""No command removes a file that gpuconv did not write, replaces one that was not named, or writes over its input."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpuconv
from gpuconv.batch.cache import Cache
from gpuconv.cli import main
from tests.profile.helpers import plant_fault, save_network

# What release 0.1.0 left after `batch ci.yaml -o report`, `convert m.onnx --dump dump` and a mismatch in `verify`.
EARLIER = Path(__file__).parents[1] / "formats" / "folders" / "0.1.0"
STORED = EARLIER.parents[1] / "0.1.0"
CONVERT_ONLY = "verify: false, profile: false"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EARLIER, tmp_path / "project"))
    network = onnx.load(save_network(Path("net.onnx")))
    onnx.save(network, "split.onnx", save_as_external_data=True, location="split.data", size_threshold=0)
    os.symlink("net.onnx", "soft")
    os.link("net.onnx", "hard")
    os.symlink(".", "here")
    np.savez("x.npz", x=np.ones((4, 8), np.float32))
    np.save("x.npy", np.ones((4, 8), np.float32))
    for name in "profile.json", "tuning.json", "twice.wgsl":
        shutil.copy(STORED / name, name)
    shutil.copytree(STORED / "bundle", "bundle")
    write("web/model.json", '{"weightsManifest": [{"paths": ["shard1of1.bin"]}]}')
    write("one.yaml", "{path: net.onnx, json: one.yaml}")
    for name in "web/shard1of1.bin", "plugin.py", "limits.yaml", "keep.txt":
        write(name)


def write(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def refused(capsys):
    def refused(command, message):
        before = snapshot()
        assert main(command.split()) == 2
        assert message in capsys.readouterr().err and snapshot() == before

    return refused


@pytest.mark.parametrize(
    "command",
    [
        "inspect net.onnx --json net.onnx",
        "inspect net.onnx --json soft",
        "inspect soft --json net.onnx",
        "inspect net.onnx --json hard",
        "inspect net.onnx --json here/web/../net.onnx",
        "inspect split.onnx --json split.data",
        "inspect web --json web/model.json",
        "inspect web/model.json --json web/shard1of1.bin",
        "inspect bundle --json bundle/manifest.json",
        "inspect bundle/manifest.json --json bundle/weights-0fdc3f966511766b.bin",
        "inspect net.onnx --plugin plugin.py --json plugin.py",
        "inspect net.onnx --limits limits.yaml --json limits.yaml",
        "inspect net.onnx --keep-fp32 keep.txt --json keep.txt",
        "inspect net.onnx --tuning tuning.json --json tuning.json",
        "inspect net.onnx --fix x=x.npy --json x.npy",
        "run net.onnx --inputs x.npz -o x.npz",
        "run net.onnx --input x=x.npy -o x.npy",
        "run twice.wgsl -o twice.wgsl",
        "run twice.wgsl --param gain=x.npy -o x.npy",
        "profile net.onnx --html net.onnx",
        "profile split.onnx --trace split.data",
        "profile --config one.yaml",
        "verify net.onnx --expected x.npz --json x.npz",
        "verify net.onnx --bundle bundle emit -o bundle",
        "compare profile.json report --json report/report.json",
        "tune net.onnx -o net.onnx",
        "convert net.onnx -o out inspect --json net.onnx",
        "adapters --write-limits net.onnx convert net.onnx",
        "compare profile.json profile.json profile net.onnx --json profile.json",
        "batch ci.yaml --baseline report/report.json -o report",
        "merge report -o report",
    ],
)
def test_an_input_is_not_written_over(command, refused):
    refused(command, "which is read as")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("profile net.onnx --json r --html here/r", "would both write"),
        ("adapters --json r --write-limits r", "would both write"),
        ("convert net.onnx inspect --json r verify --json r", "would both write"),
        ("convert net.onnx -o out inspect --json out/manifest.json", "would both write"),
        ("inspect net.onnx --dump d --json d/1-import.txt", "would both write"),
        ("convert net.onnx -o out inspect --json out", "needs a folder"),
        ("convert net.onnx -o out inspect --json web", "it is a folder"),
        ("convert net.onnx --dump d -o net.onnx", "it is a file"),
    ],
)
def test_outputs_that_cannot_all_be_written(command, message, refused):
    refused(command, message)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("site/gpuconv.js", "convert net.onnx --dump d -o site"),
        ("net.gpuconv/manifest.json", "import net.onnx --dump d layout emit"),
        ("dump/2-simplify.txt", "convert net.onnx --dump dump"),
        *((name, "batch ci.yaml -o .") for name in ("index.html", "report.json", "junit.xml", "summary.md")),
        *((f"jobs/m/{name}", "batch ci.yaml -o .") for name in ("convert.log", "trace.json", "bundle/gpuconv.js")),
        ("report/jobs/m/profile.html", "batch ci.yaml -o report"),
        ("index.html", "merge report -o ."),
        ("jobs/m/verify.json", "merge report -o ."),
    ],
)
def test_a_file_that_was_not_named_is_not_replaced(name, command, refused):
    write(name)
    refused(command, f"{Path(name)} exists and is not gpuconv's")


def test_a_dump_from_python_replaces_only_a_dump():
    for _ in range(2):
        gpuconv.convert("net.onnx", dump="dump")
    assert "matmul" in Path("dump/1-import.txt").read_text().lower()
    write("dump/5-emit.txt")
    before = snapshot()
    with pytest.raises(gpuconv.UsageError, match="not gpuconv's"):
        gpuconv.convert("m.onnx", dump="dump")
    assert snapshot() == before


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ("{path: net.onnx, json: net.onnx}", "read as the model of 'net'"),
        ("split.onnx, {path: net.onnx, html: split.data}", "read as the model of 'split'"),
        ("{path: net.onnx, trace: models.yaml}", "read as CONFIG.yaml"),
        ("{path: net.onnx, input: {x: x.npy}, json: x.npy}", "read as the input of 'net'"),
        ("{path: net.onnx, json: a, html: a}", "would both write"),
        ("{path: net.onnx, html: report/index.html}", "would both write"),
        ("{path: net.onnx, out: report/jobs/m/bundle}, m.onnx", "would both write"),
        ("{name: m, path: report/jobs/m/repro/model.onnx}", "read as the model of 'm'"),
    ],
)
def test_a_batch_checks_its_jobs_files(models, message, refused):
    shutil.copytree("m.repro", "report/jobs/m/repro")
    write("models.yaml", f"models: [{models}]")
    refused("batch models.yaml -o report", message)


def test_a_batch_and_a_merge_leave_a_users_files_among_their_own():
    mine = ["report/jobs/m/notes.txt", "report/jobs/m/bundle/app.js", "report/jobs/m/repro/webgl/model.onnx"]
    for name in mine:
        write(name)
    shutil.copytree("m.repro", "report/jobs/m/repro/wasm")
    shutil.copytree("report", "merged")
    shutil.copy("m.onnx", "report/jobs/m/model.onnx")
    write("models.yaml", f"{{name: m, path: report/jobs/m/model.onnx, {CONVERT_ONLY}}}")
    for _ in range(2):  # over an earlier release's folders, and then over this one's
        assert main(["batch", "models.yaml", "-o", "report", "merge", "report", "-o", "merged"]) == 0
    for folder in Path("report/jobs/m"), Path("merged/jobs/m"):
        assert {path.name for path in folder.iterdir()} - {"model.onnx"} == {"bundle", "notes.txt", "repro"}
        assert gpuconv.load(folder / "bundle").manifest.generator == f"gpuconv {gpuconv.__version__}"
        assert not (folder / "repro/wasm").exists()
    assert {Path(name.replace("report", top)).read_text() for name in mine for top in ("report", "merged")} == {"mine"}
    assert Path("report/jobs/m/model.onnx").read_bytes() == Path("m.onnx").read_bytes()


def test_the_folder_of_an_interrupted_batch_is_ours():
    for name in "report.json", "index.html", "junit.xml", "summary.md":
        Path("report", name).rename(f"report/jobs/{name}")
    shutil.copytree(EARLIER / "report", "shard")
    assert main(["merge", "shard", "-o", "report"]) == 1  # one of its jobs failed
    assert len(json.loads(Path("report/report.json").read_text())["jobs"]) == 2


def test_the_cache_removes_only_its_own_files():
    foreign, shared = Path("cache", "a" * 32), Path("cache", "b" * 32)
    shutil.copytree("bundle", shared)
    for folder, name in (foreign, "manifest.json"), (shared, "notes.txt"):
        write(folder / name)
        os.utime(folder, (0, 0))
    Cache(Path("cache"))
    assert sorted(Path("cache").glob("*/*")) == [foreign / "manifest.json", shared / "notes.txt"]


def test_a_mismatch_leaves_its_files_clear_of_a_users(monkeypatch):
    def folder_used(*options):
        assert main(["verify", "m.onnx", "--target", "wasm", "--json", "r.json", *options]) == 1
        return Path(json.loads(Path("r.json").read_text())["reproduction"]["command"].split()[2]).parent

    plant_fault(monkeypatch, lambda sources: True)
    shutil.copytree("m.repro", "case")  # a user's files may look just like ours
    before = snapshot()
    assert [folder_used("--repro", "case") for _ in range(2)] == [Path("case/again")] * 2
    assert before.items() <= snapshot().items()
    assert folder_used() == Path("m.repro")
    assert folder_used("--inputs", "m.repro/inputs.npz") == Path("m.repro/again")
    write("m.repro/model.onnx")
    assert folder_used() == Path("m.repro/again") and Path("m.repro/model.onnx").read_text() == "mine"


@pytest.mark.parametrize(
    "command",
    [
        "inspect m.onnx --json keep.txt",
        "convert m.onnx -o out --target wasm verify --bundle out",
        "run net.onnx --inputs x.npz --adapter cpu -o y.npz verify --inputs x.npz --expected y.npz",
        "adapters --write-limits limits.yaml inspect m.onnx --limits limits.yaml",
        "merge report -o merged compare merged report",
        "tune m.onnx --budget 0 -o t.json inspect --tuning t.json",
        f"adapters --json {os.devnull} --write-limits {os.devnull}",
    ],
)
def test_named_files_are_replaced_and_handed_along_a_chain(command):
    assert [main(command.split()) for _ in range(2)] == [command.startswith("merge")] * 2


def gpuconv_in_a_shell(line):
    command = f'set -o pipefail; "$0" -m gpuconv {line}'
    return subprocess.run(["bash", "-c", command, sys.executable], capture_output=True, text=True)


def test_a_log_that_is_appended_to_is_kept():
    assert gpuconv_in_a_shell("compare report report --json /dev/stdout >> keep.txt").returncode == 0
    assert Path("keep.txt").read_text().startswith("mine{")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="only Linux has a device that is always full")
@pytest.mark.parametrize("command", ["ops", "--help", "completion bash", "inspect bundle --json -"])
def test_a_full_disk_is_a_short_error(command):
    result = gpuconv_in_a_shell(f"{command} > /dev/full")
    assert (result.returncode, result.stderr) == (2, "error: cannot write the output: No space left on device\n")
    assert gpuconv_in_a_shell(f"{command} > /dev/full 2>&1").returncode == 2


@pytest.mark.parametrize("command", ["inspect bundle", "--help", "batch --schema"])
def test_a_closed_pipe_is_a_short_error(command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = subprocess.run(
            [sys.executable, "-m", "gpuconv", *command.split()], stdout=pipe, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr) == (2, b"error: cannot write the output: Broken pipe\n")


def test_closed_streams_do_not_stop_the_work():
    assert gpuconv_in_a_shell("convert m.onnx -o out >&- 2>&-").returncode == 0
    assert gpuconv.load("out").manifest.inputs[0].name == "x"
