"""A profile as a timeline, and that timeline in the trace event format that Perfetto opens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuconv.profile.terminal import describe_run

_DETAILS = ("step", "sources", "flops", "bytes", "gflops_per_s", "gb_per_s", "bound", "efficiency")


@dataclass(frozen=True)
class Span:
    name: str
    kind: str
    start: float
    ms: float
    details: Mapping[str, Any] = field(default_factory=dict)


def loading(report: Mapping[str, Any]) -> list[Span]:
    phases = report["phases_ms"]
    return _end_to_end([(key.replace("_", " "), "host", phases[key], {}) for key in ("compile", "upload", "first_run")])


def one_run(report: Mapping[str, Any]) -> list[Span]:
    """The parts of a run are timed apart, so this lays their medians end to end."""
    phases = report["phases_ms"]
    kernels = [
        (kernel["name"], kernel.get("bound", "kernel"), kernel["ms"], {key: kernel.get(key) for key in _DETAILS})
        for kernel in report["kernels"]
    ]
    return _end_to_end(
        [("input copy", "host", phases["input_copy"], {}), *kernels, ("readback", "host", phases["readback"], {})]
    )


def _end_to_end(parts: Sequence[tuple[str, str, float, Mapping[str, Any]]]) -> list[Span]:
    spans: list[Span] = []
    for name, kind, ms, details in parts:
        spans.append(Span(name, kind, spans[-1].start + spans[-1].ms if spans else 0, ms, details))
    return spans


def trace(reports: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A process for each profile, with one track for loading and one for a run."""
    events: list[dict[str, Any]] = []
    for process, report in enumerate(reports, 1):
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": describe_run(report)}})
        clock = 0  # whole microseconds would lose short kernels, and sums of floats make neighbours overlap
        for thread, (title, spans) in enumerate([("loading", loading(report)), ("one run", one_run(report))], 1):
            place = {"pid": process, "tid": 10 * process + thread}
            events.append({"ph": "M", "name": "thread_name", **place, "args": {"name": title}})
            for span in spans:
                nanoseconds = round(span.ms * 1e6)
                times = {"ts": clock / 1e3, "dur": nanoseconds / 1e3}
                events.append({"ph": "X", "name": span.name, "cat": span.kind, **place, **times, "args": span.details})
                clock += nanoseconds + 2
    return {"traceEvents": events, "displayTimeUnit": "ms"}
