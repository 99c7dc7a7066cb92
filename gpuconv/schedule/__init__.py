"""Groups nodes into kernels that fit the device, and chooses each one's algorithm, tile and turn."""

from collections import Counter
from dataclasses import dataclass

from gpuconv.ir.control import Block
from gpuconv.ir.graph import Graph
from gpuconv.ir.nodes import Node
from gpuconv.ir.verifier import verify
from gpuconv.options import Destination
from gpuconv.passes import clean
from gpuconv.schedule.flow import Flow, pin_invariants
from gpuconv.schedule.foreign import store_foreign_operands
from gpuconv.schedule.fuse import fuse, own_outputs
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.sequence import form_kernels, overwrite_dead_inputs
from gpuconv.schedule.split import Piece, Splitter
from gpuconv.schedule.stages import Stager


@dataclass(frozen=True)
class Schedule:
    graph: Graph
    kernels: list[Kernel]  # the steps, in order
    program: Block  # which of them run, and when
    loops: list[tuple[int, int]]  # the ranges of steps that repeat
    inputs: list[list[Piece]]  # of each of the model's inputs
    outputs: list[list[Piece]]
    splits: list[str]  # why each split took its axis
    piece_labels: dict[Node, str]  # such as "2 of 3"
    rewrites: Counter[str]  # how often each fired, in this stage and before


def schedule(graph: Graph, destination: Destination, fired: Counter[str]) -> Schedule:
    graph = clean(graph.rewrite(Stager(destination).split_long_sums, fired))
    splitter = Splitter(store_foreign_operands(fuse(own_outputs(pin_invariants(graph)), destination)), destination)
    graph = splitter.run()
    verify(graph)
    flow = Flow(graph, form_kernels(graph, destination), destination)
    kernels = flow.steps if flow.loops else overwrite_dead_inputs(flow.steps, set(graph.roots), destination)
    return Schedule(
        graph,
        kernels,
        flow.program,
        flow.loops,
        splitter.inputs,
        splitter.outputs,
        splitter.notes,
        splitter.labels,
        fired,
    )
