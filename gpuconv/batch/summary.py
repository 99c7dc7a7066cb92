"""What every form of a batch's report says: its headline, a row for each job, and what needs attention."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from gpuconv.profile.terminal import describe_run, facts, number, plain, table
from gpuconv.profile.verify.difference import spell_error
from gpuconv.target import format_size

Record = Mapping[str, Any]

FIGURES = ("error", "ms", "change", "memory", "download")


def headline(report: Record) -> str:
    counts = Counter(job["status"] for job in report["jobs"])
    total, shard = len(report["jobs"]), report["shard"]
    parts = [f"{counts['passed']} of {total} job{'s' * (total != 1)} passed"]
    parts += [f"{counts[s]} {words}" for s, words in (("failed", "failed a gate"), ("error", "broke")) if counts[s]]
    return ", ".join(parts) + (f" (shard {shard['index']} of {shard['count']})" if shard else "")


def figures(job: Record) -> list[str]:
    change = next((gate["value"] for gate in job["gates"] if gate["gate"] == "max_regression"), None)
    return [
        spell_error(job["verify"]["error"]) if job["verify"] else "-",
        number(job["profile"]["latency_ms"]["median"]) if job["profile"] else "-",
        "-" if change is None else f"{change:+.0%}",
        *("-" if job[key] is None else format_size(job[key]) for key in ("memory_bytes", "download_bytes")),
    ]


def remarks(job: Record) -> list[tuple[str, str]]:
    """Whatever did not plainly pass, by the stage or the gate that it concerns."""
    broken = [(job["error"]["stage"], job["error"]["message"])] if job["error"] else []
    return broken + [
        (gate["gate"], gate["message"] if gate["status"] == "failed" else f"{gate['status']}: {gate['message']}")
        for gate in job["gates"]
        if gate["status"] != "passed"
    ]


def adapters(report: Record) -> list[str]:
    return list(dict.fromkeys(describe_run(job["profile"]) for job in report["jobs"] if job["profile"]))


def show_batch(report: Record, out: Console) -> None:
    listing = table(["job"], ["result", *FIGURES])
    for job in report["jobs"]:
        status = Text(job["status"], "green" if job["status"] == "passed" else "bold red")
        listing.add_row(plain(job["name"]), status, *figures(job))
    out.print(listing)
    for job in report["jobs"]:
        if remarks(job):
            out.print(f"\n{plain(job['name'])}", style="bold")
            out.print(facts(remarks(job)))
    out.print()
    for adapter in adapters(report):
        out.print(f"timed with {plain(adapter)}", style="dim")
    out.print(headline(report), style="green" if report["passed"] else "bold red")
