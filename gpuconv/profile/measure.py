"""Times a bundle: loading, the first run, the steady state, the transfers, and each kernel."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import evaluate
from gpuconv.errors import InputError
from gpuconv.options import Interface
from gpuconv.profile.samples import chosen_sizes, complete_inputs
from gpuconv.progress import Progress, quiet
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.feed import check_inputs
from gpuconv.runtime.session import Session

REPORT_VERSION = 1
_SECONDS = 1.0
_MIN_RUNS, _MAX_RUNS = 3, 1000


def profile(
    bundle: Bundle,
    *,
    adapter: int | str | None = None,
    inputs: Mapping[str, np.ndarray] | None = None,
    interface: Interface | None = None,
    runs: int | None = None,
    progress: Progress = quiet,
) -> dict[str, Any]:
    """The report, as `--json` writes it. Without `runs`, the steady state is sampled for about a second."""
    given = dict(inputs or {})
    with Session(bundle, adapter=adapter, progress=progress) as session:
        progress("first run", 0, None)
        wanted = chosen_sizes(bundle.manifest, interface or Interface(), given)
        feed = complete_inputs(session, wanted, given)
        try:
            first = _milliseconds(lambda: session.run(feed))
        except InputError:
            feed = complete_inputs(session, wanted, given, zeros=True)
            first = _milliseconds(lambda: session.run(feed))
        arrays, sizes = check_inputs(bundle.manifest, feed)
        program = session.program

        _repeat(lambda: _milliseconds(lambda: session.run(feed)), _SECONDS / 4, 1, "warming up", progress)
        latencies = _repeat(lambda: _milliseconds(lambda: session.run(feed)), _SECONDS, runs, "timing runs", progress)
        kernels = _repeat(lambda: program.time_kernels(sizes), _SECONDS / 2, None, "timing kernels", progress)
        transfers = _repeat(
            lambda: program.time_transfers(arrays, sizes), _SECONDS / 10, None, "timing transfers", progress
        )
        return {
            "format": "gpuconv-profile",
            "version": REPORT_VERSION,
            "adapter": describe_adapter(session.adapter),
            "target": session.target,
            "inputs": {name: list(np.shape(array)) for name, array in feed.items()},
            "phases_ms": {
                "compile": program.seconds["compile"] * 1e3,
                "upload": program.seconds["upload"] * 1e3,
                "first_run": first,
                "input_copy": statistics.median(up for up, _ in transfers),
                "readback": statistics.median(down for _, down in transfers),
            },
            "latency_ms": _summary(latencies),
            "kernel_timer": program.timer,
            "kernels": _kernel_rows(session, sizes, np.median(kernels, axis=0).tolist()),
            "memory": dataclasses.asdict(session.plan.memory),
        }


def describe_adapter(adapter: Adapter) -> dict[str, Any]:
    return {key: getattr(adapter, key) for key in ("index", "name", "kind", "backend", "driver")}


def _milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def _repeat(measure: Callable[[], Any], seconds: float, count: int | None, stage: str, progress: Progress) -> list[Any]:
    """`count` samples, or else as many as fit the time."""
    samples: list[Any] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < (count or _MIN_RUNS) or (
        not count and len(samples) < _MAX_RUNS and time.perf_counter() < deadline
    ):
        progress(stage, len(samples), count)
        samples.append(measure())
    return samples


def _summary(samples: list[float]) -> dict[str, float]:
    median, p90, p99 = np.percentile(samples, [50, 90, 99]).tolist()
    return {"median": median, "min": min(samples), "p90": p90, "p99": p99, "runs": len(samples)}


def _kernel_rows(session: Session, sizes: Mapping[str, int], times: list[float]) -> list[dict[str, Any]]:
    rows = []
    for number, (step, ms) in enumerate(zip(session.plan.steps, times)):
        flops, traffic = evaluate(step.flops, sizes), evaluate(step.bytes, sizes)
        rows.append(
            {
                "step": number,
                "name": session.manifest.kernels[step.kernel].name,
                "sources": step.sources,
                "ms": ms,
                "flops": flops,
                "bytes": traffic,
                "gflops_per_s": flops / ms / 1e6 if ms else None,
                "gb_per_s": traffic / ms / 1e6 if ms else None,
            }
        )
    return rows
