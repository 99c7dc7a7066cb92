"""What a bundle holds, without running it."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich.console import Console

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Plan, Tensor, evaluate, spell
from gpuconv.profile.terminal import describe_memory, facts
from gpuconv.target import format_size

REPORT_VERSION = 1


def inspect(bundle: Bundle) -> dict[str, Any]:
    """The report, as `--json` writes it. Operations are counted at the largest sizes."""
    manifest = bundle.manifest
    return {
        "format": "gpuconv-inspect",
        "version": REPORT_VERSION,
        "symbols": [dataclasses.asdict(symbol) for symbol in manifest.symbols],
        "inputs": list(map(_tensor, manifest.inputs)),
        "outputs": list(map(_tensor, manifest.outputs)),
        "plans": [_plan(bundle, plan) for plan in manifest.plans],
    }


def _tensor(tensor: Tensor) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "dtype": tensor.dtype,
        "shape": [dim if isinstance(dim, int) else spell(dim) for dim in tensor.shape],
    }


def _plan(bundle: Bundle, plan: Plan) -> dict[str, Any]:
    manifest = bundle.manifest
    largest = {symbol.name: symbol.max for symbol in manifest.symbols}
    kernels = [manifest.kernels[number] for number in dict.fromkeys(step.kernel for step in plan.steps)]
    return {
        "target": plan.target,
        "dispatches": len(plan.steps),
        "kernels": len(kernels),
        "kernel_bytes": sum(kernel.bytes for kernel in kernels),
        "weight_bytes": sum(pool.bytes for pool in plan.pools if pool.role == "weights"),
        "flops": sum(evaluate(step.flops, largest) for step in plan.steps),
        "memory": dataclasses.asdict(plan.memory),
        "requires": dataclasses.asdict(plan.requires),
        "guards": [guard.message for guard in plan.guards],
        "steps": [{"kernel": manifest.kernels[step.kernel].name, "sources": step.sources} for step in plan.steps],
    }


def show_inspection(report: Mapping[str, Any], out: Console) -> None:
    rows = [
        (role, f"{tensor['name']}: {tensor['dtype']} [{', '.join(map(str, tensor['shape']))}]")
        for role in ("input", "output")
        for tensor in report[f"{role}s"]
    ]
    rows += [
        ("symbol", f"{s['name']} in {s['min']}..{s['max']}" + (f":{s['step']}" if s["step"] > 1 else ""))
        for s in report["symbols"]
    ]
    for plan in report["plans"]:
        kinds = Counter(step["kernel"].rpartition("_")[0] for step in plan["steps"])
        limits = plan["requires"]["limits"]
        rows += [
            ("", ""),
            ("target", plan["target"]),
            (
                "dispatches",
                f"{plan['dispatches']}: " + ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()),
            ),
            ("kernels", f"{plan['kernels']} distinct, {format_size(plan['kernel_bytes'])}"),
            ("weights", format_size(plan["weight_bytes"])),
            ("work", f"{plan['flops'] / 1e9:.3g} GFLOP" + (" at the largest sizes" if report["symbols"] else "")),
            ("memory", describe_memory(plan["memory"])),
            ("needs", ", ".join(f"{key}={value}" for key, value in limits.items())),
            *(("guard", message) for message in plan["guards"]),
        ]
    out.print(facts(rows))
