import io
import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
from rich.console import Console

import gpuconv
from gpuconv.cli import main
from gpuconv.profile import stats
from gpuconv.profile.advice import advise
from gpuconv.profile.repeats import warm
from gpuconv.profile.roofline import place
from gpuconv.profile.terminal import show_profile
from tests.profile.helpers import HOSTILE, HOSTILE_SHOWN, open_page, save_network


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    model = save_network(folder / "net.onnx", {"second": HOSTILE})
    files = [f"--json={folder}/p.json", f"--html={folder}/p.html", f"--trace={folder}/trace.json"]
    assert main(["profile", str(model), "--target", "webgpu", "--runs", "12", "--seconds", "0.1", *files]) == 0
    return folder


@pytest.fixture
def report(folder):
    return json.loads((folder / "p.json").read_text())


def test_latency_is_summarised_from_the_runs_asked_for(report):
    latency = report["latency_ms"]
    assert latency["runs"] == len(latency["samples"]) == 12
    assert latency["median"] == pytest.approx(np.median(latency["samples"]), rel=1e-3)
    assert latency["min"] <= latency["ci95"][0] <= latency["median"] <= latency["ci95"][1]
    assert latency["median"] <= latency["p90"] <= latency["p99"]


def test_the_interval_covers_the_true_median_of_runs_that_drift(random):
    def drifting():
        return (10 + np.repeat(random.normal(0, 1, 20), 10) + random.normal(0, 0.1, 200)).tolist()

    intervals = [stats.summarize(drifting())["ci95"] for _ in range(60)]
    assert sum(low <= 10 <= high for low, high in intervals) >= 48  # drawing single runs covers about half


def test_warm_up_lasts_until_the_times_stop_falling():
    steady = warm(itertools.repeat(10.0).__next__)
    slow_start = warm(itertools.chain(np.linspace(40, 10, 30), itertools.repeat(10.0)).__next__)
    falling = warm((500 * 0.9**n for n in itertools.count()).__next__)
    assert steady["stable"] and steady["runs"] < 30 < slow_start["runs"] and slow_start["stable"]
    assert not falling["stable"]


@pytest.mark.parametrize(
    ("flops", "size", "bound", "efficiency"),
    [(50e6, 1e6, "compute", 0.5), (1e6, 2e6, "memory", 0.2), (10, 10, "launch", 0.01)],
)
def test_a_kernel_lies_under_its_lowest_ceiling(flops, size, bound, efficiency):
    placed = place({"flops": flops, "bytes": size, "ms": 1}, {"gflops_per_s": 100, "gb_per_s": 10, "dispatch_ms": 0.01})
    assert (placed["bound"], placed["efficiency"]) == (bound, pytest.approx(efficiency))


def test_advice_starts_with_what_saves_most(report):
    times = [{"ms": 1, "flops": 0}, {"ms": 8, "flops": 9, "roof_ms": 1}, {"ms": 0.01, "flops": 9, "roof_ms": 0.01}]
    for kernel, figures in zip(report["kernels"], times, strict=True):
        kernel.update(figures, bound="compute", samples_ms=[figures["ms"]])
    report["latency_ms"].update(median=9.1, min=9.1)
    first, second = advise(report)
    assert first["text"].startswith("Step 1 ") and "tune" in first["text"] and first["saves_ms"] == 7
    assert second["text"].startswith("Step 0 ") and "moving data" in second["text"]


def test_tensors_that_live_together_do_not_overlap_in_the_memory_map(report):
    a, b = report["memory_map"]["tensors"]
    assert [(t["first_step"], t["last_step"], t["bytes"]) for t in (a, b)] == [(0, 1, 128), (1, 2, 128)]
    assert a["pool"] != b["pool"] or abs(a["offset"] - b["offset"]) >= 128


def test_the_trace_has_every_kernel_and_no_overlaps(folder, report):
    spans = [event for event in json.loads((folder / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    kernels = [span for span in spans if span["args"]]
    assert [span["args"]["sources"] for span in kernels] == [kernel["sources"] for kernel in report["kernels"]]
    assert [span["dur"] for span in kernels] == pytest.approx([k["ms"] * 1e3 for k in report["kernels"]], abs=1e-3)
    assert all(one["ts"] + one["dur"] <= other["ts"] for one, other in itertools.pairwise(spans))


def test_the_page_draws_its_charts_alone_and_keeps_names_as_text(folder):
    with open_page(folder / "p.html") as (page, events):
        for chart, shape, count in ("timeline", "rect", 5), ("roofline", "circle", 3), ("memory map", "rect", 2):
            frame = page.get_by_role("img", name=chart)
            outer, shapes = frame.bounding_box(), [each.bounding_box() for each in frame.locator(shape).all()]
            assert len(shapes) == count
            for box in shapes:
                for start, size in ("x", "width"), ("y", "height"):
                    assert outer[start] <= box[start] < box[start] + box[size] <= outer[start] + outer[size]
        assert HOSTILE_SHOWN in page.inner_text("body")
        assert page.title() == "net.onnx" and page.locator("script").count() == 0
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert events == [(folder / "p.html").as_uri()]


def test_the_terminal_report_fits_80_columns_without_colour(folder, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("NO_COLOR", "1")
    assert main(["profile", str(folder / "net.onnx"), "--runs", "3", "--seconds", "0.1"]) == 0
    text = capsys.readouterr().out
    assert max(map(len, text.splitlines())) <= 80 and "\x1b" not in text
    assert all(label in text for label in ("p99", "95% interval", "ceilings", "source nodes", "normalize"))


def test_names_stay_text_in_the_terminal(report):
    out = Console(file=io.StringIO(), width=200)
    show_profile({**report, "advice": []}, out, every_kernel=True)
    assert HOSTILE_SHOWN in out.file.getvalue()


def test_adapters_are_shown_side_by_side(folder, capsys, tmp_path):
    adapters = ["--adapter", "0", "--adapter", "software"]
    options = ["--runs", "2", "--seconds", "0.1", "--no-roofline", f"--json={tmp_path}/p.json"]
    assert main(["profile", str(folder / "net.onnx"), *adapters, *options]) == 0
    first, second = json.loads((tmp_path / "p.json").read_text())["profiles"]
    assert (first["adapter"]["index"], second["adapter"]["kind"], first["ceilings"]) == (0, "software", None)
    assert "median ms" in capsys.readouterr().out


def test_each_target_runs_on_the_adapter_that_can_run_it(folder, capsys, tmp_path):
    gpuconv.convert(folder / "net.onnx", targets=["webgpu", "webgl", "wasm"]).save(tmp_path / "bundle")
    command = ["profile", str(tmp_path / "bundle"), "--runs=2", "--seconds=0.1", f"--html={tmp_path}/p.html"]
    targets = ["--target=webgl", "--target=wasm"]
    assert main([*command, *targets, "--adapter=cpu", "--adapter=webgl", "--json=-"]) == 0
    profiles = json.loads(capsys.readouterr().out)["profiles"]
    assert [profile["target"] for profile in profiles] == ["webgl", "wasm"]
    assert all(profile["ceilings"]["gflops_per_s"] > 0 for profile in profiles)
    assert (tmp_path / "p.html").read_text().count('aria-label="roofline"') == 2
    assert main([*command, *targets, "--adapter=cpu"]) == 3
    assert "cannot run webgl" in capsys.readouterr().err


def test_help_loads_no_heavy_library():
    code = (
        "import sys; from gpuconv.cli import main\n"
        "for command in [], ['profile'], ['verify'], ['batch'], ['compare']: main([*command, '--help'])\n"
        "sys.exit(str({'numpy', 'onnx', 'wgpu'} & set(sys.modules) or '') or 0)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
