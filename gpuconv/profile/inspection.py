"""What a bundle holds, without running it."""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Entry, Tensor, Variant, evaluate, largest_sizes, spell
from gpuconv.profile.codes import describe_widths, tensors_table
from gpuconv.profile.memory import measure_memory, memory_facts
from gpuconv.profile.terminal import facts, plain, spell_variant, table
from gpuconv.runtime.variants import describe_variant
from gpuconv.target import format_size

REPORT_VERSION = 1
_SPLITS_SHOWN = 6
_CHART_ROWS = 5
_BARS = " ▁▂▃▄▅▆▇█"


def inspect(bundle: Bundle) -> dict[str, Any]:
    """The report, as `--json` writes it. Operations are counted at the largest sizes."""
    manifest = bundle.manifest
    return {
        "format": "gpuconv-inspect",
        "version": REPORT_VERSION,
        "symbols": [dataclasses.asdict(symbol) for symbol in manifest.symbols],
        "inputs": list(map(_tensor, manifest.inputs)),
        "outputs": list(map(_tensor, manifest.outputs)),
        "state": [{"input": state.input, "output": state.output} for state in manifest.state],
        "notices": manifest.notices,
        "origin": manifest.origin and dataclasses.asdict(manifest.origin),
        "quantization": [dataclasses.asdict(tensor) for tensor in bundle.quantization().tensors],
        "entry": manifest.entry,
        "entries": list(map(_entry, manifest.entries)),
        "plans": [_plan(bundle, variant) for variant in manifest.all_variants if variant.blob is None],
        "variants": [_plan(bundle, variant) for variant in manifest.variants],
    }


def _entry(entry: Entry) -> dict[str, Any]:
    return {
        "name": entry.name,
        "inputs": list(map(_tensor, entry.inputs)),
        "outputs": list(map(_tensor, entry.outputs)),
    }


def _tensor(tensor: Tensor) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "dtype": tensor.dtype,
        "shape": [dim if isinstance(dim, int) else spell(dim) for dim in tensor.shape],
    }


def _plan(whole: Bundle, variant: Variant) -> dict[str, Any]:
    bundle = whole.view(variant)
    manifest, plan = bundle.manifest, bundle.plan()
    largest = largest_sizes(manifest.symbols, plan.sizes)
    kernels = [manifest.kernels[number] for number in dict.fromkeys(step.kernel for step in plan.steps)]
    code = manifest.blobs[plan.module.relaxed].bytes if plan.module else sum(kernel.bytes for kernel in kernels)
    return {
        "target": plan.target,
        "variant": describe_variant(variant),
        "dispatches": len(plan.steps),
        "kernels": len(kernels),
        "kernel_bytes": code,
        "weight_bytes": sum(pool.bytes for pool in plan.pools if pool.role == "weights"),
        "flops": sum(evaluate(step.flops, largest) for step in plan.steps),
        "memory": measure_memory(plan),
        "requires": dataclasses.asdict(plan.requires),
        "guards": [guard.message for guard in plan.guards],
        **json.loads(bundle.blobs[plan.notes]),
        "steps": [
            {"kernel": kernel.name, "kind": kernel.kind, "sources": step.sources}
            for step, kernel in ((step, manifest.kernels[step.kernel]) for step in plan.steps)
        ],
    }


def show_inspection(report: Mapping[str, Any], out: Console, *, tensors: bool = False) -> None:
    kept = {state["input"]: state["output"] for state in report["state"]}
    rows = []
    if origin := report.get("origin"):
        name = " at ".join(filter(None, [origin["name"], origin["revision"]]))
        rows += [("model", name), ("licence", origin["license"] or "not stated")]
    for role in "input", "output":
        for tensor in report[f"{role}s"]:
            name = tensor["name"]
            text = f"{name}: {tensor['dtype']} [{', '.join(map(str, tensor['shape']))}]"
            rows.append(("state", f"{text}, from {kept[name]}") if role == "input" and name in kept else (role, text))
    rows += [
        ("symbol", f"{s['name']} in {s['min']}..{s['max']}" + (f":{s['step']}" if s["step"] > 1 else ""))
        for s in report["symbols"]
    ]
    for entry in report["entries"]:
        names = (", ".join(tensor["name"] for tensor in entry[side]) or "state" for side in ("inputs", "outputs"))
        rows.append(("entry", "{}: from {} to {}".format(entry["name"], *names)))
    if coded := report["quantization"]:
        rows.append(("quantised", describe_widths(coded)))
    out.print(facts([*rows, *(("note", notice) for notice in report["notices"])]))
    for plan in report["plans"]:
        kinds = Counter(step["kind"] for step in plan["steps"])
        limits = plan["requires"]["limits"]
        splits = plan["splits"] if tensors else plan["splits"][:_SPLITS_SHOWN]
        rows = [
            ("", ""),
            ("target", plan["target"]),
            ("plan", spell_variant(plan["variant"])),
            (
                "dispatches",
                f"{plan['dispatches']}: " + ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()),
            ),
            ("kernels", f"{plan['kernels']} distinct, {format_size(plan['kernel_bytes'])}"),
            ("weights", format_size(plan["weight_bytes"])),
            ("work", f"{plan['flops'] / 1e9:.3g} GFLOP" + (" at the largest sizes" if report["symbols"] else "")),
            *memory_facts(plan["memory"]),
            ("needs", ", ".join(f"{key}={value}" for key, value in limits.items())),
            *(("guard", message) for message in plan["guards"]),
            ("rewrites", ", ".join(f"{count} {name}" for name, count in plan["rewrites"].items())),
            *(("split", note) for note in splits),
        ]
        out.print(facts([row for row in rows if row[1] or not row[0]]))
        _show_memory(plan, out)
        if tensors:
            _show_tensors(plan["tensors"], out)
    if report["variants"]:
        listing = table(["target", "other plans"], ["dispatches", "kernels", "intermediates"])
        for plan in report["variants"]:
            figures = str(plan["dispatches"]), str(plan["kernels"]), format_size(plan["memory"]["planned_bytes"])
            listing.add_row(plan["target"], plain(spell_variant(plan["variant"])), *figures)
        out.print()
        out.print(listing)
    if coded:
        out.print()
        out.print(tensors_table(coded, "weights of"))
    if not tensors:
        out.print("--tensors lists every split, and every tensor's layout, pieces and lifetime", style="dim")


def _show_memory(plan: Mapping[str, Any], out: Console) -> None:
    """Live bytes against steps. The top of the picture is what the plan allocates."""
    views: list[dict[int, int]] = [{} for _ in plan["steps"]]  # a tensor written in place shares its view
    for tensor in plan["tensors"]:
        first, last = tensor["lifetime"] or (0, -1)
        for step in range(first, last + 1):
            views[step][tensor["view"]] = tensor["bytes"]
    live, top = [sum(sizes.values()) for sizes in views], plan["memory"]["planned_bytes"]
    if not top:
        return
    width = min(len(live), max(out.width - 14, 8))
    columns = [max(live[len(live) * n // width : len(live) * (n + 1) // width]) for n in range(width)]
    bars = _BARS if out.encoding.startswith("utf") else " ....####"
    out.print()
    for row in reversed(range(_CHART_ROWS)):
        heights = (min(max(round(8 * _CHART_ROWS * size / top) - 8 * row, 0), 8) for size in columns)
        label = format_size(top) if row == _CHART_ROWS - 1 else "" if row else "0"
        out.print(f"{label:>10} |{''.join(bars[height] for height in heights)}", no_wrap=True)
    out.print(f"{'':12}live intermediates, from step 0 to step {len(live) - 1}", style="dim")


def _show_tensors(tensors: Sequence[Mapping[str, Any]], out: Console) -> None:
    listing = table(["tensor", "type and shape", "layout", "piece", "steps"], ["size"])
    for tensor in tensors:
        life = "-".join(map(str, tensor["lifetime"])) if tensor["lifetime"] else tensor["role"]
        shape = f"{tensor['dtype']} {'x'.join(map(str, tensor['shape']))}"
        listing.add_row(
            plain(tensor["name"]),
            plain(shape),
            tensor["layout"],
            tensor["piece"] or "",
            life,
            format_size(tensor["bytes"]),
        )
    out.print()
    out.print(listing)
