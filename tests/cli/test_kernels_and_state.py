"""`run` and `profile` on WGSL files, and state on the command line."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpuconv
from gpuconv.cli import main
from tests.graphs import error, normal, parse
from tests.runtime.device.shaders import SCALE, each
from tests.runtime.test_state import DECODER, steps


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, random):
    monkeypatch.chdir(tmp_path)
    Path("scale.wgsl").write_text(SCALE, encoding="utf-8-sig")
    Path("swap.wgsl").write_text(each("out[i] = a[i].zyx;", "vec3f", "vec3f"), encoding="utf-16", newline="\r\n")
    Path("bad.wgsl").write_text(each("out[i] = nothing;"))
    Path("gain.wgsl").write_text(each("out[i] = a[i] * gain;", header="override gain = 1.0;"))
    Path("fixed.wgsl").write_text(each("out[i] = a[i];", "f32, 210"))
    Path("flat.wgsl").write_text(each("out[i] = a[i];").replace("size(64)", "size(8, 8)"))
    np.save("x.npy", normal(random, 70, 3).astype(np.float64))


SCALED = "scale.wgsl --input data=x.npy --param gain=2 --param origin=0,0,1"


def test_run_binds_files_and_parameters_by_name():
    assert (
        main(f"run {SCALED} -o y.npz".split()) == main(["run", "swap.wgsl", "--input", "a=x.npy", "-o", "z.npz"]) == 0
    )
    x = np.load("x.npy")
    assert error(np.load("y.npz")["data"], 2 * x + 1) < 1e-6 and error(np.load("z.npz")["out"], x[:, ::-1]) < 1e-6
    assert main(f"run {SCALED} --threads 64 -o y.npz".split()) == 0
    assert error(np.load("y.npz")["data"].ravel()[64:], x.ravel()[64:]) < 1e-6


def test_a_parameter_may_be_an_override_and_the_threads_are_shown(capsys):
    assert main(["run", "gain.wgsl", "--input", "a=x.npy", "--param", "gain=3", "-o", "y.npz"]) == 0
    assert error(np.load("y.npz")["out"], 3 * np.load("x.npy")) < 1e-6
    assert "with 210 threads" in " ".join(capsys.readouterr().out.split())


def test_profile_reports_rates_and_throughput_for_kernels_and_models(capsys):
    onnx.save(DECODER, "m.onnx")
    model = "m.onnx --dim S=2 --dim P=0..4 --state past_k=present_k --adapter webgpu --no-roofline"
    for source, sent, received in (SCALED, 840, 840), (model, 4 * (32 + 64 + 16 + 1), 4 * (32 + 16)):
        assert main(f"profile {source} --seconds 0.02 --json r.json".split()) == 0
        report, shown = json.loads(Path("r.json").read_text()), capsys.readouterr().out
        assert (report["transfers"]["upload_bytes"], report["transfers"]["download_bytes"]) == (sent, received)
        assert report["pipelined"]["runs_per_s"] > 0 and "runs/s" in shown and "GB/s" in shown


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bad.wgsl --input a=x.npy", "line 6 of the WGSL"),
        ("scale.wgsl --input data=x.npy", "--param gain=VALUE"),
        (f"{SCALED} --param gian=3", "'gian'"),
        (f"{SCALED} --threads many", "counts invocations"),
        (f"{SCALED} --precision fp16", "applies to a model"),
        ("swap.wgsl --input b=x.npy", "no binding called 'b'"),
        ("gain.wgsl --input a=x.npy --shape out=16", "--threads 210 to cover a"),
        ("fixed.wgsl --input a=x.npy --shape out=16", "--threads 210 to cover a"),
        ("flat.wgsl --input a=x.npy", "--threads 640x480"),
        ("none.wgsl", "cannot read"),
        ("m.onnx --threads 4", "applies to a .wgsl file"),
    ],
)
def test_a_wrong_kernel_command_is_explained(words, message, capsys):
    assert main(["run", *words.split()]) == 2 and message in capsys.readouterr().err


def test_a_sequence_of_runs_keeps_its_state(random, capsys):
    onnx.save(DECODER, "m.onnx")
    feeds, expected = zip(*steps(random, [2, 2, 2]))
    np.savez("in.npz", **{name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]})
    convert = "convert m.onnx -o out --dim S=2 --dim P=0..4 --state past_*=present_* --state old=new"
    assert main(convert.split()) == 0 and "note: int64 is computed as int32" in capsys.readouterr().err
    assert main(["inspect", "out"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "state old: " in shown and ", from new" in shown and "note int64 is computed" in shown
    assert main(["run", "out", "--inputs", "in.npz", "--sequence", "-o", "y.npz"]) == 0
    assert error(np.load("y.npz")["y"], np.stack(expected)) < 1e-5


def test_reports_count_all_the_memory_that_a_session_holds(tmp_path, capsys):
    text = "(float[1, 256] x, float[4096, 256] past) => (float[1, 256] y, float[4096, 256] present) {"
    text += " present = Add(past, x) y = ReduceMax <axes = [0]> (present) }"
    bundle = gpuconv.convert(parse(text), state={"past": "present"})
    bundle.save(tmp_path)
    with gpuconv.Session(bundle) as session:
        held = session.device.stats.bytes_in_use
    for command in ["inspect"], ["profile", "--runs", "1", "--no-roofline"]:
        assert main([*command, str(tmp_path), "--json", str(tmp_path / "r.json")]) == 0
        report = json.loads((tmp_path / "r.json").read_text())
        memory = report.get("plans", [report])[0]["memory"]
        assert (memory["total_bytes"], memory["state_bytes"]) == (held, 4 * 4096 * 256)
        assert "4.0 MiB of state" in capsys.readouterr().out
