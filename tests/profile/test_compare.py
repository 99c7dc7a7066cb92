import json

import pytest

from gpuconv.cli import main
from gpuconv.profile.compare import IncomparableError, changed_kernels, compare
from tests.profile.helpers import HOSTILE_SHOWN, timings, words

SLOWER = (7.8, 3.9, 1.3)


@pytest.mark.parametrize("seed", range(10))
def test_a_slowdown_of_30_percent_regresses_and_noise_does_not(seed):
    before = timings(seed=seed)
    unchanged = compare(before, timings(seed=100 + seed), 0.1)
    assert (unchanged["verdict"], unchanged["regressed"], changed_kernels(unchanged)) == ("same", False, [])
    slower = compare(before, timings(SLOWER, seed=100 + seed), 0.1)
    assert slower["regressed"] and slower["change"] == pytest.approx(0.3, abs=0.05)


def test_a_real_change_within_the_limit_is_no_regression():
    result = compare(timings(), timings(SLOWER, seed=1), 0.5)
    assert (result["verdict"], result["regressed"]) == ("slower", False)
    assert compare(timings(SLOWER), timings(seed=1), 0.1)["verdict"] == "faster"


@pytest.mark.parametrize("samples", [[13.0], [8.0] * 4 + [13.0] * 96])
def test_too_few_or_too_scattered_runs_prove_nothing(samples):
    after = timings(seed=1)
    after["latency_ms"]["samples"] = samples
    result = compare(timings(), after, 0.1)
    assert result["change"] > 0.2 and (result["verdict"], result["regressed"]) == ("unsure", False)


def test_kernels_are_matched_by_their_source_nodes():
    after = timings((6.0, 6.0, 1.0), seed=1)
    after["kernels"][2]["sources"] = ["new"]
    after["kernels"].reverse()
    changes = {kernel["sources"][0]: kernel["verdict"] for kernel in changed_kernels(compare(timings(), after))}
    assert changes == {"node1": "slower", "node2": "removed", "new": "added"}


def test_losing_a_core_to_another_program_neither_fakes_nor_hides_a_slowdown():
    busy = compare(timings(kind="software"), timings(kind="software", cores=1, seed=1), 0.1)
    assert (busy["basis"], busy["verdict"], changed_kernels(busy)) == ("processor time", "same", [])
    assert compare(timings(kind="software", cores=1), timings(SLOWER, kind="software", seed=1), 0.1)["regressed"]


def test_a_busy_machine_leaves_wasm_unsure_unless_it_favours_the_slower_run():
    busy = compare(timings(kind="cpu"), timings(kind="cpu", cores=1, seed=1), 0.1)
    assert (busy["verdict"], busy["regressed"], changed_kernels(busy)) == ("unsure", False, [])
    assert compare(timings(kind="cpu", cores=1.7), timings((12, 6, 2), kind="cpu", seed=1), 0.1)["regressed"]


def test_different_adapters_are_refused():
    with pytest.raises(IncomparableError, match="Other"):
        compare(timings(), timings(adapter="Other"))
    elsewhere = timings(kind="software")
    elsewhere["processor"]["name"] = "Another CPU"
    with pytest.raises(IncomparableError, match="Another CPU"):
        compare(timings(kind="software"), elsewhere)


def run(tmp_path, before, after, *options):
    for name, report in ("a", before), ("b", after):
        (tmp_path / f"{name}.json").write_text(report if isinstance(report, str) else json.dumps(report))
    return main(["compare", str(tmp_path / "a.json"), str(tmp_path / "b.json"), *options])


def test_the_command_fails_only_when_given_a_limit(tmp_path, capsys):
    before, after = timings(adapter=HOSTILE_SHOWN), timings((9.0, 3.0, 1.0), seed=1, adapter=HOSTILE_SHOWN)
    assert run(tmp_path, before, after) == 0
    text = words(capsys.readouterr().out)
    assert "matmul_0 slower" in text and "1 of 3 kernels changed" in text and "[bold red]a[/]" in text
    assert run(tmp_path, before, after, "--max-regression", "10%") == 1


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (timings(adapter="Other"), "different adapters"),
        ('{"format": "gpuconv-prof', "cut short"),
        ("[]", "not a report"),
        ({**timings(), "latency_ms": {"median": 1}}, "lacks part"),
        ({**timings(), "latency_ms": {"samples": []}}, "lacks part"),
        ({**timings(), "version": 2}, "version 2"),
    ],
)
def test_the_command_refuses_what_it_cannot_compare(tmp_path, capsys, after, message):
    assert run(tmp_path, timings(), after) == 2
    assert message in capsys.readouterr().err
