"""`--dump`: the model as text after each stage."""

from collections.abc import Sequence
from pathlib import Path

from gpuconv.bundle import manifest
from gpuconv.errors import UsageError
from gpuconv.ir.graph import Graph
from gpuconv.ir.printer import format_expr, format_graph, format_node
from gpuconv.ir.shape import describe
from gpuconv.schedule import Schedule


class Dump:
    """Writes numbered files into a folder, or nothing if there is none. Each method hands its argument on."""

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.count = folder, 0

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
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{self.count}-{stage}.txt").write_text(text, encoding="utf-8")
        except OSError as error:
            raise UsageError(f"cannot write the dump to {folder}: {error.strerror}; choose another folder") from None
