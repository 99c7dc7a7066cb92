"""Turns schedules into WebGL plans. A tensor is a run of texels in a pool's texture, in row-major order."""

from collections.abc import Callable, Sequence
from typing import cast

from gpuconv.bundle import manifest
from gpuconv.ir import index as ix
from gpuconv.ir.nodes import Map, Node
from gpuconv.ir.shape import max_elements
from gpuconv.options import Destination
from gpuconv.progress import Progress
from gpuconv.schedule import Schedule
from gpuconv.schedule.kernel import Kernel
from gpuconv.schedule.tiling.sizes import power_of_two_above, power_of_two_below
from gpuconv.targets.assets import Assets
from gpuconv.targets.distinct import Distinct
from gpuconv.targets.memory import MemoryPlan, Rules
from gpuconv.targets.plan import Catalogue, Written, assemble
from gpuconv.targets.webgl.fragment import write_fragment, written_shape
from gpuconv.targets.webgl.glsl import VERSION, Glsl
from gpuconv.targets.weights import pack_weights

_USUAL_WIDTH = 256  # narrow textures keep small tensors several rows high, which fills the GPU's square tiles
_SMALL_SHARE = 64


def emit_plans(schedules: Sequence[Schedule], assets: Assets, progress: Progress) -> list[manifest.Build]:
    """All plans have one width of texture, since they share those of the weights and the state."""
    destination = schedules[0].variant
    size, texel_bytes = destination.limits.max_texture_size, 16 if destination.rgba else 4
    largest = max(4 * max_elements(node.shape) for s in schedules for node in [*s.graph.inputs, *s.graph.nodes])
    width = min(max(_USUAL_WIDTH, power_of_two_above(largest / texel_bytes / size)), power_of_two_below(size))
    weights = pack_weights(schedules, destination, 16, width * size * texel_bytes, assets, progress)
    builds = []
    for number, schedule in enumerate(schedules):
        progress("writing kernels", number, len(schedules))
        rules = Rules(
            alignment=16,
            max_pool_bytes=width * size * texel_bytes,
            keep_apart=lambda kernel: kernel.inputs,  # a draw may not read the texture that it writes
            channels=_choose_channels(schedule, destination, min(largest // 4 // _SMALL_SHARE, width * size)),
            word_bytes=True,
        )
        builds.append(_build(schedule, MemoryPlan(schedule, rules, weights), width, assets))
    return builds


def _build(schedule: Schedule, memory: MemoryPlan, width: int, assets: Assets) -> manifest.Build:
    graph, channels = schedule.graph, memory.rules.channels

    def write(kernel: Kernel) -> tuple[str, list[Node]]:
        shader = Glsl([symbol.name for symbol in graph.symbols], width, lambda node: cast(int, distinct.traits[node]))
        return shader.source(write_fragment(shader, kernel)), list(shader.inputs)

    distinct, written = Distinct(write), []
    for kernel in schedule.kernels:
        (source, read), tensors = distinct.written(kernel, channels)
        inputs = [tensors[node] for node in read]
        views = [memory.view_of[node] for node in [*inputs, kernel.output]]
        assert memory.pool_of(kernel.output) not in map(memory.pool_of, inputs), "a draw reads its own texture"
        grid = [ix.ceil_div(ix.product(written_shape(kernel)), channels(kernel.output))]
        if kernel.partial:  # rows of a variable: the texels before them are skipped
            grid.append(
                ix.substitute(kernel.offset, dict.fromkeys(ix.variables(kernel.offset), 0)) // channels(kernel.output)
            )
        written.append(Written(kernel, source, inputs, views, ["read"] * len(inputs) + ["write"], grid))
    catalogue = Catalogue(written)
    uses = {
        "max_texture_size": [width, *(-(-pool.bytes // (4 * pool.channels * width)) for pool in memory.pools)],
        "max_texture_units": [len(item.inputs) for item in written],
    }
    plan = assemble(schedule, memory, assets, catalogue.steps(), graph.messages, uses, width)
    return manifest.Build(catalogue.add_shaders(assets, "webgl", "glsl", VERSION), plan)


def _choose_channels(schedule: Schedule, destination: Destination, budget: int) -> Callable[[Node], int]:
    """RGBA, except for a few small sums whose rows are not whole texels: those get a fragment for each element.

    Any kernel reads either mode, so a producer and a consumer never need a conversion between them.
    """
    single = set()
    outputs = set(schedule.graph.roots)
    for kernel in schedule.kernels:
        node = kernel.output
        ragged = bool(node.shape) and node.shape[-1] % 4 != 0
        if ragged and not isinstance(kernel.anchor, Map) and node not in outputs and max_elements(node.shape) <= budget:
            budget -= max_elements(node.shape) + 4
            single.add(node)
    return lambda node: 4 if destination.rgba and node not in single else 1
