"""Reports for a terminal. They fit 80 columns, and names from a model are never read as markup."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuconv.bundle.manifest import MAIN
from gpuconv.profile.memory import memory_facts
from gpuconv.target import format_size

_KERNELS_SHOWN = 15


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def plain(name: str) -> str:
    """A name without the control characters that could drive a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", name)


def facts(rows: Sequence[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        grid.add_row(label, plain(value))
    return grid


def table(left: Sequence[str], right: Sequence[str] = (), last: str | None = None) -> Table:
    """Columns of text, then of numbers, then one that takes the room that is left."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for title in left:
        result.add_column(title, overflow="fold", no_wrap=bool(last))
    for title in right:
        result.add_column(title, justify="right", no_wrap=True)
    if last:
        result.add_column(last, overflow="fold")
    return result


def number(value: float | None) -> str:
    """Three significant digits, without an exponent."""
    if value is None:
        return "-"
    decimals = 3 - sum(value >= power for power in (1, 10, 100))
    return f"{value:.{decimals}f}" if decimals else f"{value:,.0f}"


def spell_variant(variant: Mapping[str, Any]) -> str:
    parts = [
        f"entry {variant['entry']}" * (variant["entry"] != MAIN),
        f"for {' and '.join(variant['gpus'])} GPUs" * bool(variant["gpus"]),
        f"with {' and '.join(variant['features'])}" * bool(variant["features"]),
        *(f"{bound['size']} up to {bound['max']}" for bound in variant["sizes"]),
    ]
    return ", ".join(filter(None, parts))


def describe_run(report: Mapping[str, Any]) -> str:
    adapter = report["adapter"]
    place = f"{report['target']} on {adapter['name']} ({adapter['kind']}, {adapter['backend']})"
    return f"{place}; {variant}" if "variant" in report and (variant := spell_variant(report["variant"])) else place


def profile_facts(report: Mapping[str, Any]) -> list[tuple[str, str]]:
    adapter, phases, latency, warm_up = (report[key] for key in ("adapter", "phases_ms", "latency_ms", "warm_up"))
    rows = [("adapter", f"{adapter['name']} ({adapter['kind']}, {adapter['backend']})")]
    if adapter["kind"] == "software":
        rows.append(("", "it runs on the CPU: its times say nothing about a GPU"))
    rows += [
        ("entry", report["kernel"]) if "kernel" in report else ("target", report["target"]),
        *(("input", f"{name} {shape}") for name, shape in report["inputs"].items()),
    ]
    low, high = map(number, latency["ci95"])
    rows += [
        ("compile", f"{number(phases['compile'])} ms"),
        *([("upload", f"{number(phases['upload'])} ms (weights and buffers)")] if "upload" in phases else []),
        ("first run", f"{number(phases['first_run'])} ms"),
        ("warm-up", f"{warm_up['runs']} runs, " + ("until stable" if warm_up["stable"] else "stopped before stable")),
        ("steady state", f"{number(latency['median'])} ms host to host (median of {latency['runs']})"),
        ("", f"95% interval {low} to {high}; p90 {number(latency['p90'])}; p99 {number(latency['p99'])}"),
    ]
    if pipelined := report.get("pipelined"):
        pace = f"{number(pipelined['runs_per_s'])} runs/s, {number(pipelined['ms'])} ms each"
        rows.append(("pipelined", f"{pace}, with {pipelined['in_flight']} in flight"))
    for label, phase, way in ("input copy", "input_copy", "upload"), ("readback", "readback", "download"):
        moved = report.get("transfers")
        rate = f": {format_size(moved[f'{way}_bytes'])} at {number(moved[f'{way}_gb_per_s'])} GB/s" if moved else ""
        rows.append((label, f"{number(phases[phase])} ms on its own{rate}"))
    if "kernel" in report:
        time = f"{number(report['kernel_ms'])} ms for {report['threads']:,} threads"
        return [*rows, ("kernel", f"{time}, by {report['kernel_timer']}")]
    rows += _generation_facts(report["generation"]) if report.get("generation") else []
    rows += memory_facts(report["memory"])
    if ceilings := report["ceilings"]:
        rates = f"{number(ceilings['gflops_per_s'])} GFLOP/s, {number(ceilings['gb_per_s'])} GB/s"
        launch = f", {number(ceilings['dispatch_ms'] * 1e3)} µs a dispatch" if ceilings["dispatch_ms"] else ""
        rows.append(("ceilings", rates + launch))
        rows += [("", f"{number(rate)} GFLOP/s in {name}") for name, rate in ceilings.get("arithmetic", {}).items()]
    return rows


def _generation_facts(generation: Mapping[str, Any]) -> list[tuple[str, str]]:
    rows = [
        ("first token", f"{number(generation['first_token_ms'])} ms, after a prompt of {generation['prompt_tokens']}"),
        ("prefill", f"{number(generation['prefill_tokens_per_s'])} tokens/s"),
    ]
    for step in generation["decode"]:
        share = "" if step["bandwidth_share"] is None else f", {step['bandwidth_share']:.0%} of the bandwidth"
        pace = f"{number(step['tokens_per_s'])} tokens/s after {step['depth']}: {number(step['gb_per_s'])} GB/s"
        rows.append(("decode" * (step is generation["decode"][0]), pace + share))
    return rows


def kernel_figures(kernel: Mapping[str, Any], total: float) -> list[str]:
    """Its time, its share of the total, its two rates, and how near it comes to which ceiling."""
    share = f"{100 * kernel['ms'] / total:.0f}" if total else "-"
    roof = f"{min(kernel['efficiency'], 9.99):.0%} {kernel['bound'][0]}" if kernel.get("efficiency") else "-"
    return [number(kernel["ms"]), share, number(kernel["gflops_per_s"]), number(kernel["gb_per_s"]), roof]


def side_by_side(reports: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """The titles and rows of a table with one row for each profile."""
    fastest = min(report["latency_ms"]["median"] for report in reports)
    rows = []
    for report in reports:
        latency = report["latency_ms"]
        interval = "–".join(map(number, latency["ci95"]))
        times = number(latency["median"]), interval, number(latency["p90"]), number(latency["p99"])
        rows.append([describe_run(report), *times, f"{latency['median'] / fastest:.2f}×"])
    return ["run", "median ms", "95% interval", "p90", "p99", "time"], rows


def show_profiles(reports: Sequence[Mapping[str, Any]], out: Console, *, every_kernel: bool = False) -> None:
    for report in reports:
        show_profile(report, out, every_kernel=every_kernel)
        if len(reports) > 1:
            out.print()
    if len(reports) > 1:
        titles, rows = side_by_side(reports)
        listing = table(titles[:1], titles[1:])
        for row in rows:
            listing.add_row(*row)
        out.print(listing)


def show_profile(report: Mapping[str, Any], out: Console, *, every_kernel: bool = False) -> None:
    out.print(facts(profile_facts(report)))
    out.print()
    _show_kernels(report, out, every_kernel)
    if report["advice"]:
        out.print("\nmost worth changing", style="bold")
        out.print(facts([(f"{place}.", item["text"]) for place, item in enumerate(report["advice"], 1)]))


def _show_kernels(report: Mapping[str, Any], out: Console, every_kernel: bool) -> None:
    kernels = report["kernels"]
    total = sum(kernel["ms"] for kernel in kernels)
    shown = kernels if every_kernel else sorted(kernels, key=lambda kernel: -kernel["ms"])[:_KERNELS_SHOWN]
    titles = ["step", "kernel", "ms", "%", "GFLOP/s", "GB/s", *(["roof"] if report["ceilings"] else [])]
    rows = [[str(k["step"]), k["name"], *kernel_figures(k, total)][: len(titles)] for k in shown]
    room = out.width - sum(max(map(len, column)) + 2 for column in zip(titles, *rows))
    listing = table(titles[:2], titles[2:], "source nodes")
    for kernel, row in zip(shown, rows):
        sources = ", ".join(kernel["sources"]) if every_kernel else abridged(kernel["sources"], max(room, 16))
        listing.add_row(*row, Text(plain(sources)))
    out.print(listing)
    rest = f"; the slowest {len(shown)} are shown, and --all shows all" if len(shown) < len(kernels) else ""
    out.print(f"{len(kernels)} dispatches take {number(total)} ms by {report['kernel_timer']}{rest}", style="dim")
    if report["ceilings"]:
        out.print("roof: the share reached of the compute (c), memory (m) or launch (l) ceiling", style="dim")


def abridged(sources: Sequence[str], width: int) -> str:
    """All the names if they fit, or else the end of the most telling one, and how many more there are."""
    if len(whole := ", ".join(sources)) <= width:
        return whole
    name = next(
        (name for name in sources if re.search("conv|matmul|gemm|softmax|norm|pool", name.rpartition("/")[2], re.I)),
        sources[0],
    )
    more = f" +{len(sources) - 1}" if len(sources) > 1 else ""
    return (name if len(name + more) <= width else "…" + name[len(more) + 1 - width :]) + more
