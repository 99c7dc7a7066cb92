"""The order of a batch's commands, and its gates, with timings that the test decides."""

import json
import threading
from pathlib import Path

import pytest

import gpuconv
from gpuconv.batch.config import Job
from gpuconv.batch.runner import Runner
from gpuconv.cli.config import config_keys
from tests.profile.helpers import save_network, timings

SLOW = timings((7.8, 3.9, 1.3), seed=1)
SAME = timings(seed=2)
NOISY = {**SLOW, "latency_ms": {"median": 13.0, "samples": [8.0] * 4 + [13.0] * 96}}


class Commands:
    """Stands in for the child processes. No conversion ends until all have started."""

    def __init__(self, bundle, profiles, jobs):
        self.bundle, self.profiles, self.together, self.events = bundle, list(profiles), threading.Barrier(jobs), []

    def run(self, arguments, log, seconds, result):
        self.events.append(f"start {arguments[0]}")
        if arguments[0] == "convert":
            self.together.wait(30)
            self.bundle.save(result)
        else:
            profile = json.dumps(self.profiles.pop(0))
            for argument in arguments[-3:]:
                Path(argument.partition("=")[2]).write_text(profile)
        self.events.append(f"end {arguments[0]}")

    def stop(self):
        self.together.abort()


@pytest.fixture
def run(tmp_path):
    model = save_network(tmp_path / "m.onnx")

    def run(profiles, gates, names="a"):
        runner = Runner(config_keys(), tmp_path / "out", None, {"a": timings()}, lambda *_: None)
        runner.processes = Commands(gpuconv.convert(model), profiles, len(names))
        return runner.run([Job(name, model, {"verify": False}, gates) for name in names], 3), runner.processes

    return run


def test_conversions_overlap_and_timings_never_do(run):
    _, commands = run([SAME] * 3, {}, "abc")
    assert commands.events == ["start convert"] * 3 + ["end convert"] * 3 + ["start profile", "end profile"] * 3


@pytest.mark.parametrize(
    ("profiles", "gate", "job"),
    [
        ([SAME], "passed", "passed"),
        ([SLOW, SLOW, SLOW], "failed", "failed"),
        ([SLOW, SAME], "passed", "passed"),
        ([SLOW, NOISY, SLOW], "failed", "failed"),
        ([NOISY, NOISY, NOISY], "unsure", "passed"),
        ([timings(adapter="Other")], "refused", "failed"),
    ],
)
def test_a_regression_must_show_in_every_timing(run, profiles, gate, job):
    [record], commands = run(profiles, {"max_regression": 0.1})
    assert (record["gates"][0]["status"], record["status"], commands.profiles) == (gate, job, [])


def test_a_regression_names_the_kernel_that_slowed_most(run):
    [record], _ = run([timings((6.0, 6.0, 1.0))] * 3, {"max_regression": 0.1})
    assert "matmul_1 (node1)" in record["gates"][0]["message"]


@pytest.mark.parametrize(
    ("gate", "tight", "loose"), [("max_latency_ms", 10, 11), ("max_memory", 1e3, 1e4), ("max_download", 1e3, 1e6)]
)
def test_each_limit_passes_and_fails(run, gate, tight, loose):
    assert [run([SAME] * 3, {gate: limit})[0][0]["status"] for limit in (tight, loose)] == ["failed", "passed"]
