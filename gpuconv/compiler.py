"""The pipeline: import, simplify, then for each target lay out, schedule and emit."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from gpuconv import __version__
from gpuconv.bundle import Bundle, manifest
from gpuconv.dump import Dump
from gpuconv.errors import UsageError, choices
from gpuconv.importers import import_model
from gpuconv.ir import index as ix
from gpuconv.ir.control import changes
from gpuconv.ir.dtypes import storage_type
from gpuconv.ir.graph import Graph
from gpuconv.ir.nodes import Node
from gpuconv.layout import lay_out
from gpuconv.options import Destination, Interface
from gpuconv.passes import clean, simplify
from gpuconv.passes.state import keep_state, match_state
from gpuconv.progress import Progress, quiet
from gpuconv.schedule import Schedule, schedule
from gpuconv.schedule.choose import must_expand
from gpuconv.targets.assets import Assets, encode_size


@dataclass
class Compilation:
    """Call `read` (or `take`), `lay_out` and `emit`, in that order."""

    dump_folder: Path | None = None
    progress: Progress = quiet
    rewrites: Counter[str] = field(default_factory=Counter)
    schedules: list[tuple[Destination, Schedule]] = field(default_factory=list)
    state: list[manifest.State] = field(default_factory=list)

    def read(self, model: Any, interface: Interface) -> None:
        self.progress("importing", 0, None)
        self.take(import_model(model, interface), interface.images, interface.state)

    def describe(self, graph: Graph, images: Collection[str] = ()) -> None:
        """Note the interface while it still has the model's own types."""
        self.graph, self.dump = graph, Dump(self.dump_folder)
        self.inputs = [_describe(node.name, node, node.name in images) for node in graph.inputs]
        self.outputs = [_describe(name, node, False) for name, node in graph.outputs.items()]
        self.sources = {name for node in graph.nodes for name in node.sources}

    def take(self, graph: Graph, images: Collection[str] = (), state: Mapping[str, str] | None = None) -> None:
        self.describe(graph, images)
        self.progress("simplifying", 0, None)
        pairs = match_state(graph, state or {})
        graph = simplify(self.dump.graph("import", graph), self.rewrites)
        if pairs:
            graph = clean(keep_state(graph, pairs))
            shapes = {tensor.name: tensor.shape for tensor in self.outputs}
            rooms = {node.name: list(map(ix.high, node.shape)) for node in graph.inputs}
            self.state = [manifest.State(name, source, shapes[source], rooms[name]) for name, source in pairs.items()]
            self.outputs = [tensor for tensor in self.outputs if tensor.name in graph.outputs]
        self.graph = self.dump.graph("simplify", graph)

    def lay_out(self, destinations: Sequence[Destination]) -> None:
        for destination in destinations:
            _require_known_nodes(destination.keep_fp32, self.sources)
            fired, target = Counter(self.rewrites), destination.target
            self.progress(f"laying out for {target}", 0, None)
            graph = self.dump.graph(f"layout-{target}", lay_out(self.graph, destination, must_expand, fired))
            self.progress(f"scheduling for {target}", 0, None)
            self.schedules.append(
                (destination, self.dump.schedule(f"schedule-{target}", schedule(graph, destination, fired)))
            )

    def emit(self) -> Bundle:
        assets, plans = Assets(), []
        for destination, scheduled in self.schedules:
            target = import_module(f"gpuconv.targets.{destination.target}")
            plans.append(target.emit_plan(scheduled, destination, assets, self.progress))
        self.dump.plans(plans, assets.kernels)
        inner = set(changes(self.graph.control))
        symbols = [manifest.Symbol(s.name, s.minimum, s.maximum, s.step, s in inner) for s in self.graph.symbols]
        header = manifest.FORMAT, manifest.VERSION, f"gpuconv {__version__}"
        contents = manifest.Manifest(
            *header,
            symbols,
            self.inputs,
            self.outputs,
            assets.blobs,
            assets.kernels,
            plans,
            self.state,
            list(self.graph.notices),
        )
        return Bundle(contents, assets.data)


def compile_graph(graph: Graph, destinations: Sequence[Destination]) -> Bundle:
    compilation = Compilation()
    compilation.take(graph)
    compilation.lay_out(destinations)
    return compilation.emit()


def _require_known_nodes(names: frozenset[str], known: set[str]) -> None:
    for name in sorted(names - known):
        raise UsageError(
            f"--keep-fp32 names {name!r}, which is no node of the model and no file; {choices(name, sorted(known))}"
        )


def _describe(name: str, node: Node, image: bool) -> manifest.Tensor:
    return manifest.Tensor(
        name, node.dtype.name, storage_type(node.dtype).name, list(map(encode_size, node.shape)), image
    )
