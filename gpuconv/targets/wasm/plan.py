"""Turns schedules into WASM plans. One module runs the steps of them all, since a call from the host is slow.

Memory holds the module's own words and tables, the weights, a workspace for each thread, and then what the runtime
places: the state, and the other pools of the plan that is running.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from gpuconv.bundle import manifest
from gpuconv.errors import LimitError, UsageError
from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import INT32
from gpuconv.ir.nodes import MatMul, Node
from gpuconv.layout.allocate import aligned
from gpuconv.progress import Progress
from gpuconv.schedule import Schedule
from gpuconv.schedule.kernel import Kernel
from gpuconv.target import format_size
from gpuconv.targets.assets import Assets
from gpuconv.targets.distinct import Distinct
from gpuconv.targets.memory import MemoryPlan, Rules
from gpuconv.targets.plan import Catalogue, Written, assemble
from gpuconv.targets.wasm.kernels import write_kernel
from gpuconv.targets.wasm.loops import Loops
from gpuconv.targets.wasm.ranges import Ranges
from gpuconv.targets.wasm.threads import CHUNK_FLOPS, MAX_THREADS, driver, step_call
from gpuconv.targets.wasm.wat import CONSTANTS, LINE, SIZES, STATUS, TABLES, Module, Wat, spell_relaxed
from gpuconv.targets.weights import pack_weights

_PAGE = 1 << 16
_MAX_MEMORY = 1 << 31


@dataclasses.dataclass
class _Part:
    """One plan's share of the module."""

    schedule: Schedule
    module: Module
    memory: MemoryPlan
    catalogue: Catalogue
    workspace: int  # for each thread
    first_step: int = 0
    table: int = 0


def emit_plans(schedules: Sequence[Schedule], assets: Assets, progress: Progress) -> list[manifest.Build]:
    weights = pack_weights(schedules, schedules[0].variant, LINE, _MAX_MEMORY, assets, progress)
    constants: dict[int, int] = {}
    parts = []
    for number, schedule in enumerate(schedules):
        progress("writing kernels", number, len(schedules))
        memory = MemoryPlan(schedule, Rules(LINE, _MAX_MEMORY, word_bytes=True), weights)
        parts.append(_write(schedule, memory, Module([s.name for s in schedule.graph.symbols], constants=constants)))
    workspace, stride = _place_pools(parts), aligned(max(part.workspace for part in parts), LINE)
    fixed = workspace + MAX_THREADS * stride
    pools = [[pool for pool in part.memory.pools if pool.address is None] for part in parts]
    state = {pool.name: aligned(pool.bytes, LINE) for own in pools for pool in own if pool.name}
    passing = max(sum(aligned(pool.bytes, LINE) for pool in own if not pool.name) for own in pools)
    if (total := fixed + sum(state.values()) + passing) > _MAX_MEMORY:
        raise LimitError(
            f"the model needs {format_size(total)}, and WASM has {format_size(_MAX_MEMORY)}; use smaller shapes"
        )
    progress("assembling", 0, None)
    pages = -(-total // _PAGE)
    text = _module_text(parts, constants, (-(-fixed // _PAGE), pages), workspace, stride)
    relaxed, plain = (assets.add_blob("wasm", "wasm", _assemble(spell_relaxed(text, fused))) for fused in (True, False))
    builds = []
    for part in parts:
        plan = assemble(part.schedule, part.memory, assets, part.catalogue.steps(), part.module.messages, {})
        module = manifest.Module(relaxed, plain, pages, MAX_THREADS, part.first_step, part.table, fixed)
        kernels = [part.catalogue.kernel(item, plain) for item in part.catalogue.firsts]
        builds.append(manifest.Build(kernels, dataclasses.replace(plan, module=module)))
    return builds


def _write(schedule: Schedule, memory: MemoryPlan, module: Module) -> _Part:
    if len(module.symbols) > (most := (CONSTANTS - SIZES) // 4):
        raise LimitError(f"the model has {len(module.symbols)} sizes and conditions that vary, and WASM holds {most}")

    def write(kernel: Kernel) -> tuple[Loops, str]:
        loops = Loops(kernel, module, schedule.variant.typical)
        write_kernel(loops, fits_int16=bool(distinct.traits[kernel.output]))
        return loops, loops.source()

    distinct: Distinct[tuple[Loops, str]] = Distinct(write)
    ranges, written, workspace = Ranges(), [], 0
    for kernel in schedule.kernels:
        small = _fits_int16(kernel.anchor, ranges)
        (loops, source), tensors = distinct.written(kernel, lambda node, small=small: small)  # type: ignore[misc]
        inputs, workspace = [tensors[node] for node in loops.inputs], max(workspace, loops.workspace)
        views = [memory.view_of[node] for node in [*inputs, kernel.output]]
        written.append(Written(kernel, source, inputs, views, ["read"] * len(inputs) + ["write"], [loops.count]))
    return _Part(schedule, module, memory, Catalogue(written), workspace)


def _fits_int16(node: Node, ranges: Ranges) -> bool:
    """Whether this is a product of integers that 16 bits hold."""
    if not isinstance(node, MatMul) or node.dtype != INT32:
        return False
    return all(-(2**15) <= end < 2**15 for operand in node.operands for end in ranges.of(operand.body))


def _place_pools(parts: Sequence[_Part]) -> int:
    """Give the tables and the weights their addresses. Returns where the last of those ends."""
    steps = 0
    for part in parts:
        part.first_step, steps = steps, steps + len(part.schedule.kernels)
    end = TABLES
    for part in parts:
        part.table, end = end, end + 4 * (len(part.memory.views) + 2)
    end = own = aligned(end, LINE)
    addresses: dict[int, int] = {}
    for part in parts:
        memory = part.memory
        for number, pool in enumerate(memory.pools):
            if pool.blob is not None:
                if pool.blob not in addresses:
                    addresses[pool.blob], end = end, end + aligned(pool.bytes, LINE)
                memory.pools[number] = dataclasses.replace(pool, address=addresses[pool.blob])
        memory.pools.append(manifest.Pool("control", own, address=0))
        status, sizes = (
            memory.add_view(len(memory.pools) - 1, *place) for place in ((STATUS, 16), (SIZES, CONSTANTS - SIZES))
        )
        memory.io = dataclasses.replace(
            memory.io, status=status if part.module.messages else None, sizes=sizes if part.module.symbols else None
        )
    return end


def _module_text(
    parts: Sequence[_Part], constants: dict[int, int], pages: tuple[int, int], workspace: int, stride: int
) -> str:
    sources = dict.fromkeys(item.source for part in parts for item in part.catalogue.firsts)
    names = {source: f"kernel_{number}" for number, source in enumerate(sources)}
    calls, plans = [], list[str]()
    for part in parts:
        counts = Wat(part.module)
        for number, item in enumerate(part.catalogue.written, part.first_step):
            [count] = item.grid
            work = max(ix.high(item.kernel.flops + item.kernel.traffic // 4), 1)
            least = -(-CHUNK_FLOPS * max(ix.high(count), 1) // work)
            calls.append(step_call(number, names[item.source], [part.table + 4 * view for view in item.views]))
            weight = min(max(work // (CHUNK_FLOPS * max(ix.high(count), 1)), 1), 1 << 12)  # an item may be worth many
            sizes = f"{counts.index(count)} (i32.const {least}) (i32.const {weight})"
            counts.code.line(f"(call $step (i32.const {number}) {sizes} start0 stop0)")
        plans.append(f"(func $plan_{len(plans)} {counts.function(['start0', 'stop0'])})")
    data = np.repeat(np.array(list(constants), np.int32), 4).tobytes()
    return "\n".join(
        [
            "(module",
            f'(import "env" "memory" (memory {pages[0]} {pages[1]} shared))',
            f'(data (i32.const {CONSTANTS}) "{"".join(f"{chr(92)}{byte:02x}" for byte in data)}")',
            *(f"(func ${name} {source})" for source, name in names.items()),
            *calls,
            f"(table funcref (elem {' '.join(f'$step_{number}' for number in range(len(calls)))}))",
            *plans,
            driver([part.first_step for part in parts], workspace, stride),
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
