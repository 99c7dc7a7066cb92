"""Turns a schedule into a WebGPU plan."""

import dataclasses

from gpuconv.bundle import manifest
from gpuconv.ir.nodes import Foreign
from gpuconv.options import Destination
from gpuconv.progress import Progress
from gpuconv.schedule import Schedule
from gpuconv.schedule.precision import half_results, half_weights
from gpuconv.targets.assets import Assets
from gpuconv.targets.memory import MemoryPlan, Rules
from gpuconv.targets.plan import Catalogue, Written, assemble
from gpuconv.targets.webgpu.kernels import write_kernel
from gpuconv.targets.webgpu.shader import Module, Shader

_ALIGNMENT = 256  # of a binding's offset, on every device


def emit_plan(schedule: Schedule, destination: Destination, assets: Assets, progress: Progress) -> manifest.Plan:
    graph, kernels = schedule.graph, schedule.kernels
    may_halve = half_results(kernels, set(graph.roots), destination)
    module = Module(graph.symbols, destination.limits, halves=half_weights(kernels, destination), may_halve=may_halve)
    shaders = []
    for number, kernel in enumerate(kernels):
        progress("writing kernels", number, len(kernels))
        shaders.append(write_kernel(kernel, module))

    progress("packing weights", 0, None)
    rules = Rules(
        _ALIGNMENT,
        destination.limits.max_buffer_bytes // 16 * 16,
        # A buffer cannot be bound both read-only and writable, and writable operands slow a product by a fifth.
        should_part=lambda kernel: () if destination.favor_memory else kernel.hot_inputs,
        must_part=lambda kernel: kernel.inputs if isinstance(kernel.anchor, Foreign) else (),
        halves=module.halves,
    )
    memory = MemoryPlan(schedule, rules, assets, status=bool(module.messages), sizes=True)
    catalogue = Catalogue([_bind(shader, memory) for shader in shaders])
    steps = catalogue.steps(catalogue.add_shaders(assets, "webgpu", "wgsl"))
    uses = {
        "max_binding_bytes": [view.bytes for view in memory.views],
        "max_buffer_bytes": [pool.bytes for pool in memory.pools],
        "max_storage_buffers": [len(shader.inputs) + 1 + shader.uses_status for shader in shaders],
        "max_workgroup_bytes": [shader.shared_bytes for shader in shaders],
        "max_workgroup_invocations": [shader.threads for shader in shaders],
        "max_workgroups": [shader.widest for shader in shaders],
    }
    if any(isinstance(kernel.anchor, Foreign) for kernel in kernels):  # nothing proves its indices to be in range
        destination = dataclasses.replace(destination, bounds_checks=True)
    return assemble(schedule, destination, memory, assets, steps, module.messages, uses)


def _bind(shader: Shader, memory: MemoryPlan) -> Written:
    """Whatever shares a pool with a written view is bound writable too."""
    written = [memory.view_of[shader.kernel.output]]
    if shader.uses_status and memory.io.status is not None:
        written.append(memory.io.status)
    pools = {memory.views[view].pool for view in written}
    views = [*(memory.view_of[node] for node in shader.inputs), *written]
    access = ["write" if memory.views[view].pool in pools else "read" for view in views]
    if shader.uses_sizes and memory.io.sizes is not None:
        views.append(memory.io.sizes)
        access.append("uniform")
    source = shader.source(lambda node: memory.pool_of(node) in pools)
    return Written(shader.kernel, source, list(shader.inputs), views, access, shader.grid)
