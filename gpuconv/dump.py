"""`--dump`: the model as text after each stage."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpuconv.bundle import manifest
from gpuconv.bundle.disk import write_file
from gpuconv.errors import UsageError
from gpuconv.footprint import head, not_ours
from gpuconv.ir.graph import Graph
from gpuconv.ir.printer import format_expr, format_graph, format_node
from gpuconv.ir.shape import describe
from gpuconv.schedule import Schedule

_NAME = re.compile(r"\d+-(import|simplify|emit|(layout|schedule)-[a-z0-9-]+)\.txt")
_TITLE = "# gpuconv: "
# Release 0.1.0 wrote no title.
_START = re.compile(rf"{_TITLE}|symbol .* step \d|guard .* == 0|%\d+: \w+\[|\ntarget \w+\n".encode())


def claimed_files(folder: Path) -> list[Path]:
    """The files that a dump may replace, and its first. It refuses a folder where one is not an earlier dump's."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return [_require_ours(folder / name) for name in sorted({"1-import.txt", *filter(_NAME.fullmatch, names)})]


def _require_ours(path: Path) -> Path:
    if os.path.lexists(path) and not _START.match(head(path) or b""):
        raise UsageError(not_ours(path))
    return path


class Dump:
    """Writes numbered files into a folder, or nothing if there is none. Each method hands its argument on."""

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.count = folder, 0
        if folder:
            claimed_files(folder)

    def graph(self, stage: str, graph: Graph) -> Graph:
        if self.folder:
            self._write(self.folder, stage, format_graph(graph))
        return graph

    def schedule(self, stage: str, schedule: Schedule) -> Schedule:
        if self.folder:
            nodes = dict.fromkeys([*schedule.graph.inputs, *schedule.graph.nodes])
            name_of = {node: f"%{number}" for number, node in enumerate(nodes)}.__getitem__
            lines = [
                f"{name_of(n)}: {n.dtype}{describe(n.shape)} = {format_node(n, name_of)}"
                for n in nodes
                if not n.operands
            ]
            for step, kernel in enumerate(schedule.kernels):
                output = kernel.output
                lines.append(
                    f"\nstep {step}: {name_of(output)}: {output.dtype}{describe(output.shape)}; tile: {kernel.tile}"
                )
                lines.append(f"  $-1 = {format_node(kernel.anchor, name_of)}")
                lines.append(f"  {name_of(output)}.flat[{kernel.offset}] = {format_expr(kernel.epilogue, name_of)}")
            self._write(self.folder, stage, "\n".join(lines) + "\n")
        return schedule

    def plans(self, plans: Sequence[manifest.Plan], kernels: Sequence[manifest.Kernel]) -> None:
        if self.folder:
            lines = []
            for plan in plans:
                lines += [
                    f"\ntarget {plan.target}",
                    *(f"pool {n}: {p.role}, {p.bytes} bytes" for n, p in enumerate(plan.pools)),
                ]
                for number, step in enumerate(plan.steps):
                    views = [f"{view.pool}:{view.offset}+{view.bytes}" for view in (plan.views[v] for v in step.views)]
                    grid = " × ".join(map(manifest.spell, step.grid))
                    lines.append(f"step {number}: {kernels[step.kernel].name}({', '.join(views)}) over {grid}")
            self._write(self.folder, "emit", "\n".join(lines) + "\n")

    def _write(self, folder: Path, stage: str, text: str) -> None:
        self.count += 1
        path = _require_ours(folder / f"{self.count}-{stage}.txt")
        write_file(path, f"{_TITLE}{stage}\n{text}".encode(errors="backslashreplace"))
