"""Turns a schedule into a WebGL plan. A tensor is a run of texels in a pool's texture, in row-major order."""

from collections.abc import Callable

from gpuconv.bundle import manifest
from gpuconv.ir import index as ix
from gpuconv.ir.nodes import Map, Node
from gpuconv.ir.shape import max_elements
from gpuconv.options import Destination
from gpuconv.progress import Progress
from gpuconv.schedule import Schedule
from gpuconv.schedule.precision import half_weights
from gpuconv.schedule.sizes import power_of_two_above, power_of_two_below
from gpuconv.targets.assets import Assets
from gpuconv.targets.memory import MemoryPlan, Rules
from gpuconv.targets.plan import Catalogue, Written, assemble
from gpuconv.targets.webgl.fragment import write_fragment
from gpuconv.targets.webgl.glsl import VERSION, Glsl

_USUAL_WIDTH = 256  # narrow textures keep small tensors several rows high, which fills the GPU's square tiles
_SMALL_SHARE = 64


def emit_plan(schedule: Schedule, destination: Destination, assets: Assets, progress: Progress) -> manifest.Plan:
    graph, kernels, size = schedule.graph, schedule.kernels, destination.limits.max_texture_size
    texel_bytes = 16 if destination.rgba else 4
    largest = max(4 * max_elements(node.shape) for node in [*graph.inputs, *graph.nodes])
    width = min(max(_USUAL_WIDTH, power_of_two_above(largest / texel_bytes / size)), power_of_two_below(size))
    channels = _choose_channels(schedule, destination, min(largest // 4 // _SMALL_SHARE, width * size))
    rules = Rules(
        alignment=16,
        max_pool_bytes=width * size * texel_bytes,
        must_part=lambda kernel: kernel.inputs,  # a draw may not read the texture that it writes
        channels=channels,
        widened=half_weights(kernels, destination),
    )
    progress("packing weights", 0, None)
    memory = MemoryPlan(schedule, rules, assets)
    written = []
    for number, kernel in enumerate(kernels):
        progress("writing kernels", number, len(kernels))
        shader = Glsl(graph.symbols, width, channels)
        source = shader.source(write_fragment(shader, kernel))
        views = [memory.view_of[node] for node in [*shader.inputs, kernel.output]]
        assert memory.pool_of(kernel.output) not in map(memory.pool_of, shader.inputs), "a draw reads its own texture"
        texels = ix.ceil_div(ix.product(kernel.output.shape), channels(kernel.output))
        written.append(
            Written(kernel, source, list(shader.inputs), views, ["read"] * len(shader.inputs) + ["write"], [texels])
        )
    catalogue = Catalogue(written)
    steps = catalogue.steps(catalogue.add_shaders(assets, "webgl", "glsl", VERSION))
    uses = {
        "max_texture_size": [width, *(-(-pool.bytes // (4 * pool.channels * width)) for pool in memory.pools)],
        "max_texture_units": [len(item.inputs) for item in written],
    }
    return assemble(schedule, destination, memory, assets, steps, graph.messages, uses, width)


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
