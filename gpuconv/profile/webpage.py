"""Profiles as one self-contained HTML page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuconv.profile import charts, trace
from gpuconv.profile.markup import Markup, grid, page, tag
from gpuconv.profile.terminal import describe_run, kernel_figures, profile_facts, side_by_side
from gpuconv.target import format_size


def profile_page(title: str, reports: Sequence[Mapping[str, Any]]) -> str:
    parts = []
    if len(reports) > 1:
        titles, rows = side_by_side(reports)
        parts += [tag("h2", "Side by side"), grid(titles, rows, titles[1:])]
    return page(title, *parts, *(tag("section", *_section(report)) for report in reports))


def _section(report: Mapping[str, Any]) -> Iterator[Markup]:
    kernels, memory = report["kernels"], report["memory_map"]
    yield tag("h2", describe_run(report))
    yield grid(["", ""], profile_facts(report))
    if report["advice"]:
        yield tag("h3", "Most worth changing")
        yield tag("ol", *(tag("li", item["text"]) for item in report["advice"]))

    yield tag("h3", "Timeline")
    yield _note(f"One run: the medians of its parts, end to end. Kernels are timed by {report['kernel_timer']}.")
    yield charts.timeline(trace.one_run(report), "timeline")
    if report["ceilings"]:
        yield tag("h3", "Roofline")
        yield _note("The line is what this adapter was measured to reach. Kernels that only move data are left out.")
        yield charts.roofline(kernels, report["ceilings"])

    yield tag("h3", "Memory map")
    roles: dict[str, int] = {}
    for pool in memory["pools"]:
        roles[pool["role"]] = roles.get(pool["role"], 0) + pool["bytes"]
    yield _note("On the device: " + ", ".join(f"{role} {format_size(size)}" for role, size in roles.items()) + ".")
    if memory["tensors"]:
        yield charts.memory_map(memory, kernels)

    yield tag("h3", "Kernels")
    total = sum(kernel["ms"] for kernel in kernels)
    numbers = ["ms", "%", "GFLOP/s", "GB/s", "of roof"]
    rows = ([k["step"], k["name"], *kernel_figures(k, total), ", ".join(k["sources"])] for k in kernels)
    yield grid(["step", "kernel", *numbers, "source nodes"], rows, numbers)


def _note(text: str) -> Markup:
    return tag("p", text, class_="note")
