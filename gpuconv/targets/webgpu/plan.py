"""Turns schedules into WebGPU plans."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from functools import cache

from gpuconv.bundle import manifest
from gpuconv.ir.nodes import Foreign, Node
from gpuconv.progress import Progress
from gpuconv.schedule import Schedule
from gpuconv.schedule.kernel import Kernel
from gpuconv.targets.assets import Assets
from gpuconv.targets.distinct import Distinct
from gpuconv.targets.memory import MemoryPlan, Rules
from gpuconv.targets.plan import Catalogue, Written, assemble
from gpuconv.targets.webgpu.attention import uniform_inputs
from gpuconv.targets.webgpu.kernels import write_kernel
from gpuconv.targets.webgpu.shader import Module, Shader
from gpuconv.targets.weights import pack_weights

_ALIGNMENT = 256  # of a binding's offset, on every device


def emit_plans(schedules: Sequence[Schedule], assets: Assets, progress: Progress) -> list[manifest.Build]:
    destination = schedules[0].variant
    rules = Rules(
        _ALIGNMENT,
        destination.limits.max_buffer_bytes // 16 * 16,
        # A buffer cannot be bound both read-only and writable, and writable operands slow a product by a fifth.
        prefer_apart=lambda kernel: () if destination.favor_memory else kernel.hot_inputs,
        keep_apart=lambda kernel: kernel.inputs if isinstance(kernel.anchor, Foreign) else uniform_inputs(kernel),
    )
    weights = pack_weights(schedules, destination, rules.alignment, rules.max_pool_bytes, assets, progress)

    @cache
    def writer(symbols: tuple[str, ...], rolled: bool) -> tuple[Module, Distinct[Shader]]:
        module = Module(symbols, destination.limits, rolled)
        return module, Distinct(lambda kernel: write_kernel(kernel, module))

    memories: dict[Hashable, MemoryPlan] = {}

    def memory(schedule: Schedule, status: bool) -> MemoryPlan:
        """Variants that differ only in their tiles share it."""
        key = schedule.graph, status, tuple(kernel.overwrites for kernel in schedule.kernels)
        if key not in memories:
            memories[key] = MemoryPlan(schedule, rules, weights, status=status, sizes=True)
        return memories[key]

    builds = []
    for number, schedule in enumerate(schedules):
        progress("writing kernels", number, len(schedules))
        symbols, variant = tuple(symbol.name for symbol in schedule.graph.symbols), schedule.variant
        module, distinct = writer(symbols, variant.gpu.has_few_registers)
        builds.append(_build(schedule, module, distinct, memory, assets))
    return builds


def _build(
    schedule: Schedule,
    module: Module,
    distinct: Distinct[Shader],
    planned: Callable[[Schedule, bool], MemoryPlan],
    assets: Assets,
) -> manifest.Build:
    written = list(map(distinct.written, schedule.kernels))
    shaders = {shader for shader, _ in written}
    memory = planned(schedule, any(shader.uses_status for shader in shaders))
    catalogue = Catalogue([_bind(kernel, *pair, memory) for kernel, pair in zip(schedule.kernels, written)])
    uses = {
        "max_binding_bytes": [view.bytes for view in memory.views],
        "max_buffer_bytes": [pool.bytes for pool in memory.pools],
        "max_storage_buffers": [len(shader.inputs) + len(shader.outputs) + shader.uses_status for shader in shaders],
        "max_workgroup_bytes": [shader.shared_bytes for shader in shaders],
        "max_workgroup_invocations": [shader.threads for shader in shaders],
        "max_workgroups": [shader.widest for shader in shaders],
    }
    plan = assemble(
        schedule, memory, assets, catalogue.steps(), module.messages, uses, features=schedule.variant.features
    )
    if any(isinstance(kernel.anchor, Foreign) for kernel in schedule.kernels):  # nothing proves its indices in range
        plan = dataclasses.replace(plan, bounds_checks=True)
    return manifest.Build(catalogue.add_shaders(assets, "webgpu", "wgsl"), plan)


def _bind(kernel: Kernel, shader: Shader, tensors: dict[Node, Node], memory: MemoryPlan) -> Written:
    """Whatever shares a pool with a written view is bound writable too."""
    inputs, written = [tensors[node] for node in shader.inputs], [memory.view_of[node] for node in kernel.outputs]
    if shader.uses_status and memory.io.status is not None:
        written.append(memory.io.status)
    pools = {memory.views[view].pool for view in written}
    views = [*(memory.view_of[node] for node in inputs), *written]
    access = ["write" if memory.views[view].pool in pools else "read" for view in views]
    source = shader.source(tuple(use == "write" for use in access[: len(inputs)]))
    if shader.uses_sizes and memory.io.sizes is not None:
        views.append(memory.io.sizes)
        access.append("uniform")
    return Written(kernel, source, inputs, views, access, shader.grid)
