"""Turns a schedule into a plan: kernels, the memory they bind, and the order in which they run."""

from collections import Counter

from gpuconv.bundle import manifest
from gpuconv.errors import LimitError
from gpuconv.options import Destination
from gpuconv.progress import Progress
from gpuconv.schedule import Schedule
from gpuconv.target import Limits
from gpuconv.targets.assets import Assets, encode_size
from gpuconv.targets.memory import MemoryPlan
from gpuconv.targets.webgpu.kernels import header, write_kernel
from gpuconv.targets.webgpu.wgsl import Shader


def emit_plan(schedule: Schedule, destination: Destination, assets: Assets, progress: Progress) -> manifest.Plan:
    limits = destination.limits
    messages: list[str] = []
    shaders = []
    for number, kernel in enumerate(schedule.kernels):
        progress("writing kernels", number, len(schedule.kernels))
        shaders.append(write_kernel(kernel, schedule.graph.symbols, limits, messages))
    progress("packing weights", 0, None)
    memory = MemoryPlan(schedule, limits, assets, status=bool(messages), favor_memory=destination.favor_memory)
    bound = [_bind(shader, memory) for shader in shaders]
    kernels = _add_kernels(shaders, [(source, access) for source, _, access in bound], assets)
    steps = [
        manifest.Step(
            op="run",
            kernel=kernel,
            views=views,
            grid=list(map(encode_size, shader.grid)),
            sources=list(shader.kernel.sources),
            flops=encode_size(shader.kernel.flops),
            bytes=encode_size(shader.kernel.traffic),
        )
        for shader, kernel, (_, views, _) in zip(shaders, kernels, bound)
    ]
    return manifest.Plan(
        target="webgpu",
        requires=manifest.Requirements([], _needs(shaders, memory, limits)),
        bounds_checks=destination.bounds_checks,
        guards=[manifest.Guard(encode_size(guard.zero), guard.message) for guard in schedule.graph.guards],
        pools=memory.pools,
        views=memory.views,
        io=memory.io,
        steps=steps,
        messages=messages,
        memory=memory.memory,
    )


def _bind(shader: Shader, memory: MemoryPlan) -> tuple[str, list[int], list[str]]:
    """The source, the views, and how each is used. Whatever shares a pool with a written view is writable too."""
    written = [memory.view_of[shader.kernel.output]]
    if shader.uses_status and memory.io.status is not None:
        written.append(memory.io.status)
    pools = {memory.views[view].pool for view in written}
    views = [*(memory.view_of[node] for node in shader.inputs), *written]
    access = ["write" if memory.views[view].pool in pools else "read" for view in views]
    if shader.uses_sizes and memory.io.sizes is not None:
        views.append(memory.io.sizes)
        access.append("uniform")
    return shader.source(lambda node: memory.pool_of(node) in pools), views, access


def _add_kernels(shaders: list[Shader], sources: list[tuple[str, list[str]]], assets: Assets) -> list[int]:
    """Put the distinct kernels in one file, and return the number of each step's kernel."""
    counts = Counter(source for source, _ in sources)
    numbers: dict[str, int] = {}
    kinds = Counter[str]()
    entries = []
    text = bytearray()
    for shader, (source, access) in zip(shaders, sources):
        if source not in numbers:
            numbers[source] = len(assets.kernels) + len(numbers)
            kind = shader.kernel.kind
            kinds[kind] += 1
            name = f"{kind}_{kinds[kind]}"
            code = (header(name, shader, counts[source]) + source + "\n").encode()
            entries.append((name, len(text), len(code), access))
            text += code
    blob = assets.add_blob("webgpu", "wgsl", text)
    assets.kernels += [manifest.Kernel(name, blob, offset, size, access) for name, offset, size, access in entries]
    return [numbers[source] for source, _ in sources]


def _needs(shaders: list[Shader], memory: MemoryPlan, limits: Limits) -> dict[str, int]:
    """What the plan really uses of each limit, which is also the last check that it fits them."""
    uses = {
        "max_binding_bytes": [view.bytes for view in memory.views],
        "max_buffer_bytes": [pool.bytes for pool in memory.pools],
        "max_storage_buffers": [len(shader.inputs) + 1 + shader.uses_status for shader in shaders],
        "max_workgroup_bytes": [shader.shared_bytes for shader in shaders],
        "max_workgroup_invocations": [shader.threads for shader in shaders],
        "max_workgroups": [shader.widest for shader in shaders],
    }
    needs = {key: max(values, default=0) for key, values in uses.items()}
    for key, need in needs.items():
        if need > getattr(limits, key):
            raise LimitError(f"the model needs {key} to be at least {need}, and it is {getattr(limits, key)}")
    return needs
