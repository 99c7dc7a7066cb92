"""Tells a real change in timings from noise, in total and by kernel."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from gpuconv.errors import UsageError
from gpuconv.profile.stats import resample
from gpuconv.profile.terminal import abridged, describe_run, facts, number, plain, table

Report = Mapping[str, Any]

_FORMATS = ("gpuconv-profile", "gpuconv-profiles", "gpuconv-batch")
_ON_THE_PROCESSOR = ("software", "cpu")
# Noise only adds time, often for seconds on end, so the fast end of the runs repeats far better than the median.
_QUIET = 5
# Two processes differ by a few percent in ways that no sample taken inside one of them shows.
_LEAST_CHANGE, _LEAST_KERNEL_CHANGE = 0.05, 0.1
_LEAST_KERNEL_SHARE = 0.01
_LEAST_RUNS = 3
_KERNELS_SHOWN = 15


class IncomparableError(UsageError):
    """Two timings come from different adapters."""


def read_report(path: Path) -> dict[str, Any]:
    """What `profile --json` or `batch` wrote. A folder stands for the report in it."""
    path = path / "report.json" if path.is_dir() else path
    try:
        report = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; check the path") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is cut short or is not JSON; write the report again") from None
    if not isinstance(report, dict) or report.get("format") not in _FORMATS:
        raise UsageError(f"{path} is not a report; make one with `gpuconv profile --json` or `gpuconv batch`")
    if (version := report.get("version")) != 1:
        remedy = "upgrade gpuconv" if isinstance(version, int) and version > 1 else "write the report again"
        raise UsageError(f"{path} has format version {version}, and this gpuconv reads 1; {remedy}")
    with whole(path):
        for profile in profiles_in(report).values():
            compare(profile, profile)  # reads every field that will be needed
    return report


@contextmanager
def whole(path: Path) -> Iterator[None]:
    """Turn the errors that JSON of the wrong structure causes into one that names the file."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise UsageError(f"{path} lacks part of a report; write it again with this version of gpuconv") from None


def profiles_in(report: Report) -> dict[str, Report]:
    if report["format"] == "gpuconv-batch":
        return {job["name"]: job["profile"] for job in report["jobs"] if job["profile"]}
    return {describe_run(profile): profile for profile in report.get("profiles", [report])}


def compare_reports(before: Report, after: Report, limit: float | None = None) -> dict[str, Any]:
    """Compare the profiles that have the same name in both, or the only one of each."""
    old, new = profiles_in(before), profiles_in(after)
    if len(old) == len(new) == 1:
        old = dict(zip(new, old.values()))
    if not old.keys() & new.keys():
        raise UsageError("the reports have no timed job or adapter in common; measure both with the same settings")
    return {
        "format": "gpuconv-compare",
        "version": 1,
        "comparisons": [{"name": name, **compare(old[name], new[name], limit)} for name in new if name in old],
        "unmatched": [name for name in {**old, **new} if (name in old) != (name in new)],
    }


def compare(before: Report, after: Report, limit: float | None = None) -> dict[str, Any]:
    """How `after` differs from `before`. It has `regressed` if it is really slower, and by more than `limit`."""
    if (was := _device(before)) != (now := _device(after)):
        raise IncomparableError(
            f"timings from different adapters cannot be compared: {was}, and {now}; measure both on one"
        )
    notes = [
        f"the {what} changed from {old} to {new}"
        for what, old, new in [
            ("driver", before["adapter"]["driver"], after["adapter"]["driver"]),
            ("inputs", before["inputs"], after["inputs"]),
        ]
        if old != new
    ]
    basis, scale = "latency", 1.0
    samples = [report["latency_ms"]["samples"] for report in (before, after)]
    cores = [report["processor"]["cores_used"] for report in (before, after)]
    # An adapter that is the processor halves its speed when another program takes one of two cores.
    is_uneven = after["adapter"]["kind"] in _ON_THE_PROCESSOR and 0 < min(cores) < 0.9 * max(cores)
    if is_uneven:
        notes.append(f"the runs had {cores[0]:.1f} and {cores[1]:.1f} cores, so the machine was probably busy")
    if is_uneven and after["adapter"]["kind"] == "software":
        basis, scale = "processor time", cores[1] / cores[0]
        samples = [report["processor"]["samples_ms"] for report in (before, after)]
    total = _change(samples[0], samples[1], _LEAST_CHANGE if limit is None else min(limit, _LEAST_CHANGE), 95)
    kernels = _kernel_changes(before["kernels"], after["kernels"], scale)
    if is_uneven and basis == "latency":  # WASM's threads spin while they wait, so its processor time is no better
        explained = "slower" if cores[1] < cores[0] else "faster"
        for row in total, *kernels:
            row["verdict"] = "unsure" if row["verdict"] == explained else row["verdict"]
    return {
        **total,
        "basis": basis,
        "percentile": _QUIET,
        "regressed": limit is not None and total["verdict"] == "slower" and total["change"] > limit,
        "notes": notes,
        "kernels": kernels,
    }


def _device(report: Report) -> str:
    on_processor = report["adapter"]["kind"] in (*_ON_THE_PROCESSOR, "chromium", "remote")  # a browser may use either
    return describe_run(report) + (f" on {report['processor']['name']}" if on_processor else "")


def _change(before: Sequence[float], after: Sequence[float], least: float, confidence: float) -> dict[str, Any]:
    """The change in the quiet runs. It is real if it is at least `least`, and its interval leaves out zero."""
    if not len(before) or not len(after):
        raise ValueError("no samples")
    before, after = (np.maximum(samples, 1e-6).tolist() for samples in (before, after))  # coarse timers give 0
    old, new = float(np.percentile(before, _QUIET)), float(np.percentile(after, _QUIET))
    ratios = resample(after, _QUIET, seed=1) / resample(before, _QUIET)
    low, high = (np.percentile(ratios, [50 - confidence / 2, 50 + confidence / 2]) - 1).tolist()
    change = new / old - 1
    if abs(change) <= least:
        verdict = "same"
    elif low <= 0 <= high or min(len(before), len(after)) < _LEAST_RUNS:
        verdict = "unsure"
    else:
        verdict = "slower" if change > 0 else "faster"
    return {"before_ms": old, "after_ms": new, "change": change, "interval": [low, high], "verdict": verdict}


def _kernel_changes(before: Sequence[Report], after: Sequence[Report], scale: float) -> list[dict[str, Any]]:
    """Largest first. With so many kernels, some would differ by chance, so each must clear a higher bar."""
    old, new = _by_sources(before), _by_sources(after)
    least_ms = _LEAST_KERNEL_SHARE * sum(kernel["ms"] for kernel in before)
    rows = []
    for key, kernel in {**old, **new}.items():
        if key in old and key in new:
            row = _change(old[key]["samples_ms"], [ms * scale for ms in kernel["samples_ms"]], _LEAST_KERNEL_CHANGE, 99)
            if abs(row["after_ms"] - row["before_ms"]) < least_ms:
                row["verdict"] = "same"
        elif key in old:
            row = {"before_ms": kernel["ms"], "after_ms": None, "change": None, "verdict": "removed"}
        else:
            row = {"before_ms": None, "after_ms": kernel["ms"] * scale, "change": None, "verdict": "added"}
        rows.append({"name": kernel["name"], "sources": kernel["sources"], **row})
    return sorted(rows, key=lambda row: -abs((row["after_ms"] or 0) - (row["before_ms"] or 0)))


def _by_sources(kernels: Sequence[Report]) -> dict[tuple[tuple[str, ...], int], Report]:
    """Kernels are renumbered when a model changes, but keep their source nodes."""
    seen = Counter[tuple[str, ...]]()
    found = {}
    for kernel in kernels:
        seen[sources := tuple(kernel["sources"])] += 1
        found[sources, seen[sources]] = kernel
    return found


def changed_kernels(comparison: Report) -> list[Report]:
    return [kernel for kernel in comparison["kernels"] if kernel["verdict"] not in ("same", "unsure")]


def describe_change(comparison: Report) -> str:
    low, high = comparison["interval"]
    times = f"{number(comparison['before_ms'])} to {number(comparison['after_ms'])} ms"
    return f"{comparison['change']:+.1%} ({times}; 95% interval {low:+.0%} to {high:+.0%})"


def show_comparisons(report: Report, out: Console) -> None:
    verdicts = {"same": "no real change", "unsure": "too noisy to tell; measure for longer, or on a quieter machine"}
    for comparison in report["comparisons"]:
        verdict = verdicts.get(comparison["verdict"], comparison["verdict"])
        out.print(plain(comparison["name"]), style="bold")
        rows = [
            ("compared", f"{comparison['basis']}, at its {comparison['percentile']}th percentile"),
            ("change", describe_change(comparison)),
            ("verdict", verdict + (", by more than --max-regression" if comparison["regressed"] else "")),
        ]
        out.print(facts([*rows, *(("note", note) for note in comparison["notes"])]))
        changed = changed_kernels(comparison)
        listing = table(["kernel", "verdict"], ["before ms", "after ms", "change"], "source nodes")
        for kernel in changed[:_KERNELS_SHOWN]:
            change = "-" if kernel["change"] is None else f"{kernel['change']:+.0%}"
            sources = plain(abridged(kernel["sources"], max(out.width - 53, 16)))
            times = number(kernel["before_ms"]), number(kernel["after_ms"])
            listing.add_row(plain(kernel["name"]), kernel["verdict"], *times, change, sources)
        if changed:
            out.print()
            out.print(listing)
        out.print(f"{len(changed)} of {len(comparison['kernels'])} kernels changed beyond noise\n", style="dim")
    for name in report["unmatched"]:
        out.print(f"in only one report: {plain(name)}")
