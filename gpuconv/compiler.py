"""The pipeline: import, simplify, lay out, schedule, emit."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuconv import __version__
from gpuconv.bundle import Bundle, manifest
from gpuconv.dump import Dump
from gpuconv.importers import import_model
from gpuconv.ir.dtypes import storage_type
from gpuconv.ir.graph import Graph
from gpuconv.ir.nodes import Node
from gpuconv.layout import lay_out
from gpuconv.options import Destination, Interface
from gpuconv.passes import simplify
from gpuconv.progress import Progress, quiet
from gpuconv.schedule import Schedule, schedule
from gpuconv.targets.assets import Assets, encode_size
from gpuconv.targets.webgpu import emit_plan


@dataclass
class Compilation:
    """Call `read`, `lay_out` and `emit`, in that order."""

    dump_folder: Path | None = None
    progress: Progress = quiet
    rewrites: Counter[str] = field(default_factory=Counter)

    def read(self, model: Any, interface: Interface) -> None:
        self.dump = Dump(self.dump_folder)
        self.progress("importing", 0, None)
        self.graph: Graph = self.dump.graph("import", import_model(model, interface))
        self.inputs = [_describe(node.name, node) for node in self.graph.inputs]
        self.outputs = [_describe(name, node) for name, node in self.graph.outputs.items()]
        self.progress("simplifying", 0, None)
        self.graph = self.dump.graph("simplify", simplify(self.graph, self.rewrites))

    def lay_out(self, destination: Destination) -> None:
        self.destination = destination
        self.progress("laying out", 0, None)
        self.graph = self.dump.graph("layout", lay_out(self.graph, self.rewrites))
        self.progress("scheduling", 0, None)
        self.schedule: Schedule = self.dump.schedule(schedule(self.graph, destination.limits, self.rewrites))

    def emit(self) -> Bundle:
        assets = Assets()
        plans = [emit_plan(self.schedule, self.destination, assets, self.progress)]
        self.dump.plans(plans, assets.kernels, self.rewrites)
        symbols = [manifest.Symbol(s.name, s.minimum, s.maximum, s.step) for s in self.graph.symbols]
        header = manifest.FORMAT, manifest.VERSION, f"gpuconv {__version__}"
        return Bundle(
            manifest.Manifest(*header, symbols, self.inputs, self.outputs, assets.blobs, assets.kernels, plans),
            assets.data,
        )


def _describe(name: str, node: Node) -> manifest.Tensor:
    return manifest.Tensor(name, node.dtype.name, storage_type(node.dtype).name, list(map(encode_size, node.shape)))
