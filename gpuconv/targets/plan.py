"""The parts of a plan that are the same on every target."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from gpuconv.bundle import manifest
from gpuconv.errors import LimitError
from gpuconv.ir.control import Assign, Block, Guard, If, Loop, Read
from gpuconv.ir.dtypes import Encoding
from gpuconv.ir.few_rows import MatVec
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Input, MatMul, Node
from gpuconv.ir.shape import describe
from gpuconv.schedule import Schedule
from gpuconv.schedule.flow import Run
from gpuconv.schedule.kernel import Kernel
from gpuconv.targets.assets import Assets, encode_size
from gpuconv.targets.memory import MemoryPlan

_SOURCES_SHOWN = 12


@dataclass(frozen=True)
class Written:
    """A kernel as code, with what one step binds to it."""

    kernel: Kernel
    source: str
    inputs: Sequence[Node]
    views: list[int]
    bindings: list[str]
    grid: Sequence[Index]


@dataclass
class Catalogue:
    """The distinct kernels among the steps: each one's name, first use, and number of uses."""

    written: Sequence[Written]
    names: dict[str, str] = field(default_factory=dict)
    firsts: list[Written] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.counts = Counter(item.source for item in self.written)
        kinds = Counter[str]()
        for item in self.written:
            if item.source not in self.names:
                kinds[item.kernel.kind] += 1
                self.names[item.source] = f"{item.kernel.kind}_{kinds[item.kernel.kind]}"
                self.firsts.append(item)

    def header(self, item: Written) -> str:
        """The comment that opens a kernel: its tile, what it fuses, and what its inputs hold."""
        kernel, steps = item.kernel, self.counts[item.source]
        depth = f", K = {kernel.anchor.depth}" if isinstance(kernel.anchor, MatMul | MatVec) else ""
        sources = [*kernel.sources[:_SOURCES_SHOWN], *(["..."] if len(kernel.sources) > _SOURCES_SHOWN else [])]
        lines = [f"{self.names[item.source]} {describe(kernel.anchor.shape)}{depth}; tile: {kernel.tile}"]
        if steps > 1:
            lines.append(f"{steps} steps share this kernel; the names here are the first one's")
        lines += textwrap.wrap(f"fuses: {', '.join(sources)}", 116, subsequent_indent="  ", break_on_hyphens=False)
        lines += [f"in{number}: {describe(node.shape)} {origin(node)}" for number, node in enumerate(item.inputs)]
        # Names come from the model: none may end the comment, or continue it with a backslash.
        return "".join("// " + re.sub(r"[^ -\[\]-~]", "?", line.replace("×", "x")) + "\n" for line in lines)

    def add_shaders(self, assets: Assets, target: str, extension: str, prefix: str = "") -> list[manifest.Kernel]:
        """Put the kernels in one file, which compresses well and is one download."""
        codes = [(prefix + self.header(item) + item.source + "\n").encode() for item in self.firsts]
        blob, offsets = assets.add_blob(target, extension, b"".join(codes)), accumulate(map(len, codes), initial=0)
        return [self.kernel(item, blob, offset, len(code)) for item, code, offset in zip(self.firsts, codes, offsets)]

    def kernel(self, item: Written, blob: int, offset: int = 0, size: int = 0) -> manifest.Kernel:
        traits = item.bindings, item.kernel.kind, item.kernel.arithmetic
        return manifest.Kernel(self.names[item.source], blob, offset, size, *traits)

    def steps(self) -> list[manifest.Step]:
        numbers = {item.source: number for number, item in enumerate(self.firsts)}
        return [
            manifest.Step(
                op="run",
                kernel=numbers[item.source],
                views=item.views,
                grid=list(map(encode_size, item.grid)),
                sources=list(item.kernel.sources),
                flops=encode_size(item.kernel.flops),
                bytes=encode_size(item.kernel.traffic),
            )
            for item in self.written
        ]


def origin(node: Node) -> str:
    if not node.operands:
        return f"{node.kind} {node.name}" if isinstance(node, Input) else "weights"
    return node.sources[-1] if node.sources else node.kind


def assemble(
    schedule: Schedule,
    memory: MemoryPlan,
    assets: Assets,
    steps: list[manifest.Step],
    messages: Sequence[str],
    uses: Mapping[str, Sequence[int]],
    texture_width: int | None = None,
    features: Sequence[str] = (),
) -> manifest.Plan:
    """`uses` is what the plan takes of each limit. Comparing that with the limits is the last check on a plan."""
    destination = schedule.variant
    needs = {key: max(values, default=0) for key, values in uses.items()}
    for key, need in needs.items():
        if need > (limit := getattr(destination.limits, key)):
            raise LimitError(f"the model needs {key} to be at least {need}, and it is {limit}")
    return manifest.Plan(
        target=destination.target,
        requires=manifest.Requirements(list(features), needs),
        bounds_checks=destination.bounds_checks,
        guards=[manifest.Guard(encode_size(guard.zero), guard.message) for guard in schedule.graph.guards],
        pools=memory.pools,
        views=memory.views,
        io=memory.io,
        steps=steps,
        messages=list(messages),
        memory=memory.memory,
        notes=assets.add_blob("notes", "json", _notes(schedule, memory, texture_width)),
        texture_width=texture_width,
        control=None if all(isinstance(s, Run) for s in schedule.program) else _control(schedule.program, memory),
        gpus=[destination.gpu.name] if destination.traits.workgroups else [],
        sizes=[manifest.Bound(encode_size(size), most) for size, most in schedule.sizes.bounds],
    )


def _control(block: Block, memory: MemoryPlan) -> list[manifest.Statement]:
    result = []
    for s in block:
        if isinstance(s, Run):
            result.append(manifest.Statement("run", steps=[s.start, s.stop]))
        elif isinstance(s, Read):
            names = [s.symbol.name] if s.symbol else []
            result.append(manifest.Statement("read", names, view=memory.view_of[s.node], message=s.message))
        elif isinstance(s, Assign):
            sizes = [encode_size(size) for _, size in s.sizes]
            result.append(manifest.Statement("set", [symbol.name for symbol, _ in s.sizes], sizes))
        elif isinstance(s, Guard):
            result.append(manifest.Statement("check", sizes=[encode_size(s.zero)], message=s.message))
        else:
            assert isinstance(s, If | Loop)
            op, parts = ("if", [s.then, s.otherwise]) if isinstance(s, If) else ("loop", [s.body])
            blocks = [_control(part, memory) for part in parts]
            result.append(manifest.Statement(op, sizes=[encode_size(s.condition)], blocks=blocks))
    return result


def _notes(schedule: Schedule, memory: MemoryPlan, texture_width: int | None) -> bytes:
    """The explanation that `inspect` shows. No runtime reads it."""
    tensors = []
    for node, number in memory.view_of.items():
        view = memory.views[number]
        pool = memory.pools[view.pool]
        layout = "row-major"
        if texture_width:
            texels = view.bytes // (4 * pool.channels)
            layout = (
                f"{'RGBA' if pool.channels == 4 else 'R'} {min(texels, texture_width)}x{-(-texels // texture_width)}"
            )
        tensors.append(
            {
                "name": origin(node),
                "role": pool.role,
                "dtype": node.dtype.name
                if memory.rules.word_bytes or node.encoding is Encoding.WORD
                else node.encoding.label,
                "shape": [dim if isinstance(dim, int) else str(dim) for dim in node.shape],
                "layout": layout,
                "piece": schedule.piece_labels.get(node),
                "view": number,
                "bytes": memory.byte_size(node),
                "lifetime": memory.spans.get(node),
            }
        )
    return json.dumps({"rewrites": schedule.rewrites, "splits": schedule.splits, "tensors": tensors}).encode()
