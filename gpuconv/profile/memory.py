"""The device memory that a plan holds."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from gpuconv.bundle.manifest import Plan
from gpuconv.target import format_size


def measure_memory(plan: Plan) -> dict[str, Any]:
    def held_for(*roles: str) -> int:
        return sum(pool.bytes for pool in plan.pools if pool.role in roles)

    return {
        "total_bytes": sum(pool.bytes for pool in plan.pools),
        "weight_bytes": held_for("weights"),
        "state_bytes": held_for("state"),
        "io_bytes": held_for("inputs", "outputs"),
        **dataclasses.asdict(plan.memory),
    }


def memory_facts(memory: Mapping[str, int]) -> list[tuple[str, str]]:
    names = {"weight_bytes": "weights", "state_bytes": "state", "io_bytes": "inputs and outputs"}
    parts = ", ".join(f"{format_size(memory[key])} of {name}" for key, name in names.items() if memory[key])
    planned, bound = memory["planned_bytes"], memory["lower_bound_bytes"]
    ratio = f", {planned / bound:.2f}×" if bound else ""
    return [
        ("memory", f"{format_size(memory['total_bytes'])} in all" + (f": {parts}" if parts else "")),
        ("", f"{format_size(planned)} planned for intermediates (lower bound {format_size(bound)}{ratio})"),
    ]
