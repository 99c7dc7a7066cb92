"""Groups nodes into kernels, and chooses each kernel's algorithm and tile."""

from collections import Counter
from dataclasses import dataclass

from gpuconv.ir.graph import Graph
from gpuconv.ir.verifier import verify
from gpuconv.options import Destination
from gpuconv.passes import clean
from gpuconv.schedule.cut import Cutter
from gpuconv.schedule.fuse import form_kernels, fuse, own_outputs
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.stages import Stager


@dataclass(frozen=True)
class Schedule:
    graph: Graph
    kernels: list[Kernel]  # in the order in which they run


def schedule(graph: Graph, destination: Destination, fired: Counter[str] | None = None) -> Schedule:
    limits = destination.limits
    graph = clean(graph.rewrite(Stager(destination).split_long_sums, fired))
    graph = own_outputs(graph).rewrite(Cutter(limits).cut_to_fit_bindings, fired)
    graph = fuse(graph, limits)
    verify(graph)
    return Schedule(graph, form_kernels(graph, destination))
