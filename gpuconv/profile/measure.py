"""Times a bundle: loading, the first run, the steady state, the transfers, and each kernel."""

import platform
import re
import statistics
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Plan, evaluate
from gpuconv.options import Interface
from gpuconv.profile import stats
from gpuconv.profile.advice import advise
from gpuconv.profile.generation import measure_generation
from gpuconv.profile.memory import measure_memory
from gpuconv.profile.repeats import repeat, warm
from gpuconv.profile.roofline import measure_arithmetic, measure_ceilings, place
from gpuconv.profile.samples import chosen_sizes, first_run
from gpuconv.progress import Progress, quiet
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.feed import check_inputs
from gpuconv.runtime.session import Session
from gpuconv.runtime.variants import describe_variant

if TYPE_CHECKING:
    from gpuconv.runtime.browser.program import BrowserProgram

REPORT_VERSION = 1
IN_FLIGHT = 3
_TURNS = 5
_MAX_RUNS, _KERNEL_RUNS = 5000, 50
_LEAST_PASS_ON_WINDOWS = 0.3  # seconds; its processor clock ticks 64 times in each


def profile(
    bundle: Bundle,
    *,
    target: str | None = None,
    adapter: int | str | Adapter | None = None,
    inputs: Mapping[str, np.ndarray] | None = None,
    interface: Interface | None = None,
    runs: int | None = None,
    seconds: float = 1.0,
    roofline: bool = True,
    progress: Progress = quiet,
    whole: Bundle | None = None,
    picks: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The report, as `--json` writes it. Without `runs`, the steady state is sampled for `seconds`.

    `bundle` may be what the `picks` left of a `whole` one, which a decoder needs for its sampler.
    """
    given, whole, picks = dict(inputs or {}), whole or bundle, picks or {}
    with Session(bundle, target=target, adapter=adapter, progress=progress, features=picks.get("features")) as session:
        progress("first run", 0, None)
        feed, outputs, first = first_run(session, chosen_sizes(bundle.manifest, interface or Interface(), given), given)
        arrays, sizes = check_inputs(bundle.manifest, feed)
        program, browser = session.program, session.adapter.handle if session.adapter.in_browser else None

        def run() -> float:
            return program.time_run(arrays, sizes)

        def time_kernels() -> tuple[list[float], float, float]:
            start, used = time.perf_counter(), time.process_time()
            return program.time_kernels(sizes), time.perf_counter() - start, time.process_time() - used

        progress("warming up", 0, None)
        warm_up = warm(run)
        latencies: list[float] = []
        passes = []
        for turn in range(_TURNS):  # runs and kernels take turns, so that both see the machine in the same states
            progress("timing", turn, _TURNS)
            least, most = ((runs + turn) // _TURNS,) * 2 if runs else (1, _MAX_RUNS // _TURNS)
            latencies += repeat(run, seconds / _TURNS, least, most)
            passes += repeat(time_kernels, seconds / _TURNS / 2, 1, _KERNEL_RUNS // _TURNS)
        kernels, elapsed, cpu = zip(*passes)
        transfers = repeat(lambda: program.time_transfers(arrays, sizes), 0.1, 3, 100)
        report: dict[str, Any] = {
            "format": "gpuconv-profile",
            "version": REPORT_VERSION,
            "adapter": describe_adapter(session.adapter),
            "processor": {
                "name": browser.machine if browser and session.adapter.kind == "remote" else _processor(),
                "cores_used": _cores_used(cpu, elapsed),
                "samples_ms": stats.rounded([each * 1e3 for each in cpu]),
            },
            "target": session.target,
            "variant": describe_variant(session.variant),
            "inputs": {name: list(np.shape(array)) for name, array in feed.items()},
            "phases_ms": {
                "compile": program.seconds["compile"] * 1e3,
                "upload": program.seconds["upload"] * 1e3,
                "first_run": cast("BrowserProgram", program).run_ms if browser else first,  # without the network
                "input_copy": statistics.median(up for up, _ in transfers),
                "readback": statistics.median(down for _, down in transfers),
            },
            "warm_up": warm_up,
            "latency_ms": stats.summarize(latencies),
            "kernel_timer": program.timer,
            "kernels": _kernel_rows(session, sizes, kernels),
            "memory": measure_memory(session.plan),
            "memory_map": memory_map(session.plan),
            "ceilings": None,
            "generation": None,
        }
        sent, received = (sum(4 * np.size(array) for array in group) for group in (arrays, outputs.values()))
        report["transfers"] = rates(int(sent), int(received), report["phases_ms"])
        count = int(np.clip(seconds * 250 / report["latency_ms"]["median"], IN_FLIGHT + 1, 2000))
        report["pipelined"] = _pipelined(session, feed, count) if session.target == "webgpu" else None
    if roofline:
        progress("measuring the adapter's ceilings", 0, None)
        used = sorted({kernel["arithmetic"] for kernel in report["kernels"]} - {"fp32"})
        others = {name: measure_arithmetic(name, session.adapter) for name in used}
        report["ceilings"] = {**measure_ceilings(session.target, session.adapter), "arithmetic": others}
        for kernel in report["kernels"]:
            kernel.update(place(kernel, report["ceilings"]))
    if bundle.manifest.entry == whole.manifest.entry:
        choice = session.adapter, session.gpu, picks.get("features")
        report["generation"] = measure_generation(whole, *choice, seconds, report["ceilings"], progress)
    return {**report, "advice": advise(report)}


def rates(sent: int, received: int, phases: Mapping[str, float]) -> dict[str, Any]:
    return {
        "upload_bytes": sent,
        "upload_gb_per_s": sent / phases["input_copy"] / 1e6 if phases["input_copy"] else None,
        "download_bytes": received,
        "download_gb_per_s": received / phases["readback"] / 1e6 if phases["readback"] else None,
    }


def _pipelined(session: Session, feed: Mapping[str, np.ndarray], count: int) -> dict[str, Any]:
    """A first few runs make the staging buffers."""

    def time_runs(runs: int) -> float:
        if session.adapter.in_browser:
            return cast("BrowserProgram", session.program).time_overlapping(runs, IN_FLIGHT)
        start = time.perf_counter()
        deque(session.map([feed] * runs, in_flight=IN_FLIGHT), maxlen=0)
        return (time.perf_counter() - start) * 1e3

    time_runs(min(count - IN_FLIGHT, IN_FLIGHT))
    ms = time_runs(count) / count
    return {"in_flight": IN_FLIGHT, "ms": ms, "runs_per_s": 1e3 / ms}


def describe_adapter(adapter: Adapter) -> dict[str, Any]:
    return {key: getattr(adapter, key) for key in ("index", "name", "kind", "target", "backend", "driver")}


def _cores_used(used: Sequence[float], elapsed: Sequence[float]) -> float:
    """0 if the passes are too short for the clock to tell."""
    if sys.platform == "win32" and statistics.median(elapsed) < _LEAST_PASS_ON_WINDOWS:
        return 0.0
    return statistics.median(cpu / wall for cpu, wall in zip(used, elapsed))


def _processor() -> str:
    """A software adapter has the same name on every machine, so its times are told apart by this."""
    with suppress(OSError, subprocess.CalledProcessError):
        if sys.platform == "darwin":  # where `platform` calls every Apple chip "arm"
            return subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        if found := re.search(r"model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def _kernel_rows(session: Session, sizes: Mapping[str, int], runs: Sequence[list[float]]) -> list[dict[str, Any]]:
    rows, legs, kernels = [], session.program.legs(sizes), session.program.manifest.kernels
    for number, (step, samples) in enumerate(zip(session.plan.steps, zip(*runs))):
        visits = [(leg.sizes, count) for leg, count in legs if number in leg.steps]
        flops, traffic = (sum(evaluate(cost, at) * count for at, count in visits) for cost in (step.flops, step.bytes))
        ms = statistics.median(samples)
        rows.append(
            {
                "step": number,
                "name": kernels[step.kernel].name,
                "kind": kernels[step.kernel].kind,
                "arithmetic": kernels[step.kernel].arithmetic or "fp32",
                "sources": step.sources,
                "ms": ms,
                "flops": flops,
                "bytes": traffic,
                "gflops_per_s": flops / ms / 1e6 if ms else None,
                "gb_per_s": traffic / ms / 1e6 if ms else None,
                "samples_ms": stats.rounded(samples),
            }
        )
    return rows


def memory_map(plan: Plan) -> dict[str, Any]:
    """Every pool, and where and for which steps each intermediate tensor lives."""
    spans: dict[int, tuple[int, int]] = {}
    for number, step in enumerate(plan.steps):
        for view in step.views:
            if plan.pools[plan.views[view].pool].role == "scratch":
                spans[view] = spans.get(view, (number, number))[0], number
    return {
        "pools": [{"role": pool.role, "bytes": pool.bytes} for pool in plan.pools],
        "tensors": [
            {"pool": view.pool, "offset": view.offset, "bytes": view.bytes, "first_step": first, "last_step": last}
            for view, (first, last) in ((plan.views[number], span) for number, span in spans.items())
        ],
    }
