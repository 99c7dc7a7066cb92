"""A model's error at each of several sizes: as a table, and plotted for a terminal and for a page."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from rich.console import Console

from gpuconv.calibrate.fitting import Fitter
from gpuconv.profile import charts
from gpuconv.profile.codes import MEASURES, bytes_by_width, describe_samples, spell
from gpuconv.profile.fidelity import Yardstick
from gpuconv.profile.markup import grid, page, tag
from gpuconv.profile.terminal import facts, number, plain, table
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter

REPORT_VERSION = 1
_WIDEST = 8.5  # bits a weight, beyond which there is nothing left to see
_PLOT_ROWS, _PLOT_COLUMNS = 13, 60

Report = Mapping[str, Any]


def usual_sizes(fitter: Fitter, count: int, most: int | None) -> list[int]:
    """From the smallest that can be met, to `most` or to 8 bits throughout."""
    least = fitter.smallest
    most = most or least.download - least.codes + int(fitter.elements * _WIDEST / 8)
    return sorted({min(math.ceil(size), most) for size in np.geomspace(least.download, most, count)})


def sweep(
    fitter: Fitter, sizes: Sequence[int], yardstick: Yardstick, adapter: Adapter, progress: Progress
) -> dict[str, Any]:
    """The report, as `--json` writes it."""
    points: list[dict[str, Any]] = []
    for size in sorted(set(sizes)):
        fitted = fitter.fit(size)
        if not points:  # only now, since a size that cannot be met should waste no work
            yardstick.prepare(adapter, progress)
        outputs = yardstick.measure(fitted.bundle, adapter, progress)
        tensors = [dataclasses.asdict(tensor) for tensor in fitted.bundle.quantization().tensors]
        widths = {str(bits): size for bits, size in bytes_by_width(tensors).items()}
        points.append({"max_size": size, "bytes": fitted.download, "bytes_by_width": widths, "outputs": outputs})
    return {
        "format": "gpuconv-sweep",
        "version": REPORT_VERSION,
        "target": adapter.target,
        "samples": yardstick.describe(),
        "points": points,
    }


def _curves(report: Report) -> dict[str, list[tuple[float, float]]]:
    """Megabytes and errors, for each output. A logarithmic axis has no place for an error of 0."""
    curves: dict[str, list[tuple[float, float]]] = {}
    for point in report["points"]:
        for output in point["outputs"]:
            is_logits = output["kind"] == "logits"
            value = output["kl" if is_logits else "mean_cosine"]
            if value is not None and (error := value if is_logits else 1 - value) > 1e-9:
                title = f"{'KL divergence' if is_logits else '1 - mean cosine'} of {output['name']}"
                curves.setdefault(title, []).append((point["bytes"] / 1e6, error))
    return curves


def _listing(report: Report) -> tuple[list[str], list[list[str]]]:
    outputs = [output for point in report["points"] for output in point["outputs"]]
    keys = [key for key in MEASURES if any(key in output for output in outputs)]
    rows = []
    for point in report["points"]:
        total = sum(point["bytes_by_width"].values())
        widths = " ".join(f"{bits}:{size / total:.0%}" for bits, size in point["bytes_by_width"].items()) or "32:100%"
        for output in point["outputs"]:
            figures = (spell(key, output[key]) if key in output else "" for key in keys)
            rows.append([output["name"], number(point["bytes"] / 1e6), *figures, widths])
    return ["output", "MB", *(MEASURES[key][0] for key in keys), "bytes by width"], rows


def _facts(report: Report) -> list[tuple[str, str]]:
    return [("target", report["target"]), ("against", f"float32, on {describe_samples(report['samples'])}")]


def show_sweep(report: Report, out: Console) -> None:
    out.print(facts(_facts(report)))
    titles, rows = _listing(report)
    listing = table(titles[:1], titles[1:-1], titles[-1])
    for row in rows:
        listing.add_row(*map(plain, row))
    out.print()
    out.print(listing)
    for title, points in _curves(report).items():
        out.print(f"\n{plain(title)}", style="bold")
        out.print("\n".join(_plot(points, min(_PLOT_COLUMNS, max(out.width - 12, 20)))), no_wrap=True)


def _plot(points: Sequence[tuple[float, float]], width: int) -> list[str]:
    """A star for each size, joined by dots. The error is on a logarithmic axis."""
    sizes, errors = np.array(sorted(points)).T
    places = np.rint((sizes - sizes[0]) / (np.ptp(sizes) or 1) * (width - 1)).astype(int)
    top, fall = math.log(errors.max()), np.ptp(np.log(errors)) or 1
    depths = (top - np.log(errors)) / fall * (_PLOT_ROWS - 1)
    cells = np.full((_PLOT_ROWS, width), " ")
    columns = np.arange(places[-1] + 1)
    cells[np.rint(np.interp(columns, places, depths)).astype(int), columns] = "."
    cells[np.rint(depths).astype(int), places] = "*"
    labels = ["" if row % 3 else f"{math.exp(top - fall * row / (_PLOT_ROWS - 1)):.2g}" for row in range(_PLOT_ROWS)]
    first, last = (f"{number(size)} MB" for size in sizes[[0, -1]])
    lines = [f"{label:>9} |{''.join(row).rstrip()}" for label, row in zip(labels, cells)]
    return [*lines, f"{'+':>11}{'-' * width}", f"{'':11}{first}{last:>{width - len(first)}}"]


def sweep_page(title: str, report: Report) -> str:
    titles, rows = _listing(report)
    plots = (tag("section", tag("h2", name), charts.curve(name, points)) for name, points in _curves(report).items())
    return page(title, grid(["", ""], _facts(report)), *plots, tag("h2", "Sizes"), grid(titles, rows, titles[1:-1]))
