"""Turns a schedule into a WASM plan: one module that runs all the steps, since a call from the host is slow."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from gpuconv.bundle import manifest
from gpuconv.errors import LimitError, UsageError
from gpuconv.ir import index as ix
from gpuconv.layout.allocate import aligned
from gpuconv.options import Destination
from gpuconv.progress import Progress
from gpuconv.schedule import Schedule
from gpuconv.schedule.precision import half_weights
from gpuconv.target import format_size
from gpuconv.targets.assets import Assets
from gpuconv.targets.memory import MemoryPlan, Rules
from gpuconv.targets.plan import Catalogue, Written, assemble
from gpuconv.targets.wasm.loops import Loops
from gpuconv.targets.wasm.threads import COUNTER_BYTES, MAX_THREADS, driver, step_call
from gpuconv.targets.wasm.wat import CONSTANTS, COUNTERS, SIZES, STATUS, Module, Wat, with_multiply_add

_LINE, _PAGE = 64, 1 << 16
_MAX_MEMORY = 1 << 31
_CHUNK_FLOPS = 40_000  # less work than this is not worth handing to another thread


def emit_plan(schedule: Schedule, destination: Destination, assets: Assets, progress: Progress) -> manifest.Plan:
    kernels, module = schedule.kernels, Module(schedule.graph.symbols)
    if len(module.symbols) > (most := (CONSTANTS - SIZES) // 4):
        raise LimitError(f"the model has {len(module.symbols)} sizes and conditions that vary, and WASM holds {most}")
    loops = []
    for number, kernel in enumerate(kernels):
        progress("writing kernels", number, len(kernels))
        loops.append(Loops(kernel, module))

    progress("packing weights", 0, None)
    memory = MemoryPlan(schedule, Rules(_LINE, _MAX_MEMORY, widened=half_weights(kernels, destination)), assets)
    workspace, stride = (
        _place_pools(memory, len(kernels), module),
        aligned(max((k.workspace for k in loops), default=0), _LINE),
    )
    if (total := workspace + MAX_THREADS * stride) > _MAX_MEMORY:
        raise LimitError(
            f"the model needs {format_size(total)}, and WASM has {format_size(_MAX_MEMORY)}; use smaller shapes"
        )

    written = []
    for loop in loops:
        views = [memory.view_of[node] for node in [*loop.inputs, loop.kernel.output]]
        access = ["read"] * len(loop.inputs) + ["write"]
        written.append(Written(loop.kernel, loop.source, loop.inputs, views, access, [loop.count]))
    catalogue = Catalogue(written)
    pages = -(-total // _PAGE)
    text = _module_text(catalogue, memory, module, pages, workspace, stride)
    progress("assembling", 0, None)
    relaxed, plain = (
        assets.add_blob("wasm", "wasm", _assemble(with_multiply_add(text, fused))) for fused in (True, False)
    )
    first = len(assets.kernels)
    assets.kernels += [
        manifest.Kernel(catalogue.names[item.source], plain, 0, 0, item.bindings) for item in catalogue.firsts
    ]
    plan = assemble(schedule, destination, memory, assets, catalogue.steps(first), module.messages, {})
    return dataclasses.replace(plan, module=manifest.Module(relaxed, plain, pages, MAX_THREADS))


def _place_pools(memory: MemoryPlan, steps: int, module: Module) -> int:
    """Give every pool its address, after the module's own part of memory. Returns where the last one ends."""
    end = own = aligned(COUNTERS + COUNTER_BYTES * steps, _LINE)
    for number, pool in enumerate(memory.pools):
        memory.pools[number] = dataclasses.replace(pool, address=end)
        end += aligned(pool.bytes, _LINE)
    memory.pools.append(manifest.Pool("control", own, address=0))
    status, sizes = (
        memory.add_view(len(memory.pools) - 1, *place) for place in ((STATUS, 16), (SIZES, CONSTANTS - SIZES))
    )
    memory.io = dataclasses.replace(
        memory.io, status=status if module.messages else None, sizes=sizes if module.symbols else None
    )
    return end


def _module_text(
    catalogue: Catalogue, memory: MemoryPlan, module: Module, pages: int, workspace: int, stride: int
) -> str:
    names, counts = catalogue.names, Wat(module)
    calls = []
    for number, item in enumerate(catalogue.written):
        views: Sequence[manifest.View] = [memory.views[view] for view in item.views]
        addresses = [(memory.pools[view.pool].address or 0) + view.offset for view in views]
        [count] = item.grid
        least = -(
            -_CHUNK_FLOPS * max(ix.high(count), 1) // max(ix.high(item.kernel.flops + item.kernel.traffic // 4), 1)
        )
        calls.append(step_call(number, names[item.source], addresses))
        counts.code.line(
            f"(call $step (i32.const {number}) {counts.index(count)} (i32.const {least}) work0 start0 stop0)"
        )
    constants = np.repeat(np.array(list(module.constants), np.int32), 4).tobytes()
    return "\n".join(
        [
            "(module",
            f'(import "env" "memory" (memory {pages} {pages} shared))',
            f'(data (i32.const {CONSTANTS}) "{"".join(f"{chr(92)}{byte:02x}" for byte in constants)}")',
            *(f"(func ${names[item.source]} {item.source})" for item in catalogue.firsts),
            *calls,
            f"(table funcref (elem {' '.join(f'$step_{number}' for number in range(len(calls)))}))",
            f"(func $steps {counts.function(['work0', 'start0', 'stop0'])})",
            driver(len(calls), workspace, stride),
            ")",
        ]
    )


def _assemble(text: str) -> bytes:
    try:
        import wasmtime
    except ImportError:
        raise UsageError(
            "the wasm target needs wasmtime to assemble it; install it with `pip install wasmtime`"
        ) from None
    return bytes(wasmtime.wat2wasm(text))
