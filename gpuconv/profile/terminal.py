"""Reports for a terminal. They fit 80 columns, and names from a model are never read as markup."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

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
    return (
        f"{value:,.0f}"
        if value >= 100
        else f"{value:.1f}"
        if value >= 10
        else f"{value:.2f}"
        if value >= 1
        else f"{value:.3f}"
    )


def describe_memory(memory: Mapping[str, int]) -> str:
    planned, bound = memory["planned_bytes"], memory["lower_bound_bytes"]
    ratio = f", {planned / bound:.2f}×" if bound else ""
    return f"{format_size(planned)} planned for intermediates (lower bound {format_size(bound)}{ratio})"


def show_profile(report: Mapping[str, Any], out: Console, *, every_kernel: bool = False) -> None:
    adapter, phases, latency = report["adapter"], report["phases_ms"], report["latency_ms"]
    rows = [("adapter", f"{adapter['name']} ({adapter['kind']}, {adapter['backend']})")]
    if adapter["kind"] == "software":
        rows.append(("", "a software adapter runs on the CPU: its times say nothing about a GPU"))
    rows += [("input", f"{name} {shape}") for name, shape in report["inputs"].items()]
    rows += [
        ("compile", f"{number(phases['compile'])} ms"),
        ("upload", f"{number(phases['upload'])} ms (weights and buffers)"),
        ("first run", f"{number(phases['first_run'])} ms"),
        (
            "steady state",
            f"{number(latency['median'])} ms host to host (median of {latency['runs']}; p90 {number(latency['p90'])})",
        ),
        ("input copy", f"{number(phases['input_copy'])} ms on its own"),
        ("readback", f"{number(phases['readback'])} ms on its own"),
        ("memory", describe_memory(report["memory"])),
    ]
    out.print(facts(rows))
    out.print()
    _show_kernels(report["kernels"], report["kernel_timer"], out, every_kernel)


def _show_kernels(kernels: Sequence[Mapping[str, Any]], timer: str, out: Console, every_kernel: bool) -> None:
    total = sum(kernel["ms"] for kernel in kernels)
    shown = kernels if every_kernel else sorted(kernels, key=lambda kernel: -kernel["ms"])[:_KERNELS_SHOWN]
    listing = table(["step", "kernel"], ["ms", "%", "GFLOP/s", "GB/s"], "source nodes")
    for kernel in shown:
        share = f"{100 * kernel['ms'] / total:.0f}" if total else "-"
        figures = number(kernel["ms"]), share, number(kernel["gflops_per_s"]), number(kernel["gb_per_s"])
        sources = (
            ", ".join(kernel["sources"]) if every_kernel else _abridged(kernel["sources"], max(out.width - 52, 16))
        )
        listing.add_row(str(kernel["step"]), kernel["name"], *figures, Text(plain(sources)))
    out.print(listing)
    rest = f"; the slowest {len(shown)} are shown, and --all shows all" if len(shown) < len(kernels) else ""
    out.print(f"{len(kernels)} dispatches take {number(total)} ms by {timer}{rest}", style="dim")


def _abridged(sources: Sequence[str], width: int) -> str:
    """All the names if they fit, or else the end of the most telling one, and how many more there are."""
    if len(whole := ", ".join(sources)) <= width:
        return whole
    name = next(
        (name for name in sources if re.search("conv|matmul|gemm|softmax|norm|pool", name.rpartition("/")[2], re.I)),
        sources[0],
    )
    more = f" +{len(sources) - 1}" if len(sources) > 1 else ""
    return (name if len(name + more) <= width else "…" + name[len(more) + 1 - width :]) + more
