"""Batches run for real, in child processes."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest

import gpuconv
from gpuconv.batch.cache import Cache
from gpuconv.batch.processes import Processes, StageError
from gpuconv.cli import main
from tests.profile.helpers import save_model, save_network


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def batch(config, *options, out="out"):
    Path("ci.yaml").write_text(config)
    status = main(["batch", "ci.yaml", "-o", out, *options])
    report = json.loads(Path(out, "report.json").read_text())
    assert status == (0 if report["passed"] else 1)
    return {job["name"]: job for job in report["jobs"]}


def statuses(job):
    return {gate["gate"]: gate["status"] for gate in job["gates"]}


def test_a_corrupt_model_and_one_that_hangs_fail_alone(tmp_path):
    Path("corrupt.onnx").write_bytes(save_network(tmp_path / "good.onnx").read_bytes()[:300])
    os.mkfifo("hangs.onnx")  # nothing ever writes to it
    jobs = batch("""
        models:
          - corrupt.onnx
          - {path: hangs.onnx, timeout: 2 s}
          - path: good.onnx
            runs: 3
            seconds: 0.1
            roofline: false
            html: pages/{name}.html
            gates: {max_error: 1e-5, max_latency_ms: 1 h, max_memory: 1 MB, max_download: 1 MB, max_regression: 5%}
    """)
    assert [job["status"] for job in jobs.values()] == ["error", "error", "passed"]
    assert "cut short" in jobs["corrupt"]["error"]["message"] and "timed out" in jobs["hangs"]["error"]["message"]
    assert list(statuses(jobs["good"]).values()) == ["passed"] * 4 + ["skipped"]
    assert jobs["good"]["verify"]["tolerance"] == 1e-5 and jobs["good"]["profile"]["latency_ms"]["runs"] == 3
    assert Path("pages/good.html").read_bytes() == Path("out/jobs/good/profile.html").read_bytes()
    assert ElementTree.parse("out/junit.xml").getroot().get("errors") == "2"


def test_shards_merge_and_conversions_are_reused(tmp_path, capsys):
    save_network(tmp_path / "net.onnx")
    config = """
        defaults: {verify: false, profile: false}
        models: [{name: fits, path: net.onnx}, {name: large, path: net.onnx, gates: {max_download: 1 kB}}]
    """
    first, second = (batch(config, "--shard", f"{n}/2", out=f"shard{n}") for n in (1, 2))
    assert (list(first), first["fits"]["cached"], second["large"]["cached"]) == (["fits"], False, True)
    assert statuses(second["large"]) == {"max_download": "failed"}
    assert batch(config, "--shard", "3/3", out="empty") == {}

    assert main(["merge", "shard2", "shard1/report.json", "-o", "all"]) == 1
    assert [job["name"] for job in json.loads(Path("all/report.json").read_text())["jobs"]] == ["fits", "large"]
    assert gpuconv.load("all/jobs/large/bundle").manifest == gpuconv.convert("net.onnx").manifest
    for shards, message in (["shard1"], "no report holds 'large'"), (["shard1", "shard1"], "each shard once"):
        assert main(["merge", *shards, "-o", "bad"]) == 2
        assert message in capsys.readouterr().err and not Path("bad").exists()


def test_an_interrupted_batch_ends_its_jobs_and_resumes(tmp_path):
    save_network(tmp_path / "net.onnx")
    os.mkfifo("hangs.onnx")
    config = "defaults: {verify: false, profile: false}\nmodels:\n  - net.onnx\n"
    Path("ci.yaml").write_text(f"{config}  - hangs.onnx\n")
    process = subprocess.Popen([sys.executable, "-m", "gpuconv", "batch", "ci.yaml", "-j", "1", "-o", "out"])
    with open("hangs.onnx", "wb", buffering=0) as pipe:  # opens once the second job is reading
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
        with pytest.raises(BrokenPipeError):
            pipe.write(b"x")
    assert not Path("out/report.json").exists()
    assert batch(config)["net"]["cached"]


def test_a_crash_is_reported_with_its_signal(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(StageError, match="crashed with signal 9"):
        Processes().run(["--version"], tmp_path / "log", 60, tmp_path)


def test_what_a_plugin_reads_is_never_stale(tmp_path):
    save_model(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { y = Relu(x) }")
    Path("plugin.py").write_text(
        "import gpuconv\ngpuconv.operator('Relu')(lambda x: x * float(open('gain.txt').read()))"
    )
    kernels = []
    for gain in "2", "3":
        Path("gain.txt").write_text(gain)
        batch("{path: m.onnx, plugins: plugin.py, verify: false, profile: false}")
        kernels.append(gpuconv.load("out/jobs/m/bundle").blobs)
    assert kernels[0] != kernels[1]


def test_the_cache_notices_every_change(tmp_path):
    cache, model, names = Cache(tmp_path / "cache"), tmp_path / "m.onnx", tmp_path / "names.txt"
    onnx.save(onnx.load(save_network(model)), model, save_as_external_data=True, location="w.bin", size_threshold=0)
    Path("model.json").write_text('{"weightsManifest": [{"paths": ["w.bin"]}]}')
    names.write_text("a")

    def places():
        return [cache.place(model, []), cache.place(model, [f"--keep-fp32={names}"]), cache.place(tmp_path, [])]

    before = places()
    assert before == places() and len({*before, None}) == 4
    names.write_text("b")
    assert [old == new for old, new in zip(before, places())] == [True, False, True]
    Path("w.bin").write_bytes(Path("w.bin").read_bytes()[::-1])
    assert not {*before} & {*places()}


def test_the_cache_drops_what_is_damaged_or_long_unused(tmp_path):
    model = save_network(tmp_path / "m.onnx")
    damaged, old, fresh = (Cache(tmp_path / "cache").place(model, [name]) for name in "abc")
    for place in damaged, old, fresh:
        gpuconv.convert(model).save(place)
    next(damaged.glob("weights-*")).write_bytes(b"")
    os.utime(old, (0, time.time() - 30 * 24 * 3600))
    cache = Cache(tmp_path / "cache")
    assert [cache.holds(place) for place in (damaged, old, fresh)] == [False, False, True]


@pytest.mark.sweep
def test_a_planted_slowdown_fails_the_gate_and_an_unchanged_model_passes(tmp_path):
    def save_chain(length):
        nodes = " ".join(f"h{n + 1} = MatMul(h{n}, w)" for n in range(length))
        save_model(tmp_path / "m.onnx", f"(float[64, 64] h0) => (float[64, 64] h{length}) {{ {nodes} }}", w=(64, 64))

    config = "{path: m.onnx, verify: false, roofline: false, gates: {max_regression: 10%}}"
    save_chain(10)
    batch(config, out="base")
    assert batch(config, "--baseline", "base")["m"]["status"] == "passed"
    save_chain(13)
    assert statuses(batch(config, "--baseline", "base")["m"]) == {"max_regression": "failed"}
