"""The few changes that a profile suggests, by how much time each could save at most."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuconv.profile.terminal import abridged, number
from gpuconv.target import format_size

_SHOWN = 3
_WORTH_SAYING = 0.05  # of a run's time

Kernel = Mapping[str, Any]


def advise(report: Mapping[str, Any]) -> list[dict[str, Any]]:
    run = max(report["latency_ms"]["median"], sum(kernel["ms"] for kernel in report["kernels"]))
    found = sorted(
        [*_on_the_host(report), *_in_kernels(report["kernels"], report["target"])], key=lambda item: -item[0]
    )
    advice: list[dict[str, Any]] = [
        {"saves_ms": ms, "text": text} for ms, text in found[:_SHOWN] if ms >= _WORTH_SAYING * run
    ]
    planned, bound = report["memory"]["planned_bytes"], report["memory"]["lower_bound_bytes"]
    if planned > 1.25 * bound and planned - bound > 1 << 20:
        text = f"Intermediates take {format_size(planned - bound)} more than they must. Try --favor memory."
        advice.append({"saves_ms": None, "text": text})
    return advice


def _on_the_host(report: Mapping[str, Any]) -> Iterator[tuple[float, str]]:
    # Of the best runs, or a busy machine would look like a slow host.
    inside = min(map(sum, zip(*(kernel["samples_ms"] for kernel in report["kernels"]))), default=0)
    outside = report["latency_ms"]["min"] - inside
    upload, readback = report["phases_ms"]["input_copy"], report["phases_ms"]["readback"]
    spent = f"{number(max(outside, 0))} ms of each run passes outside the kernels"
    if upload + readback < outside / 2:
        yield outside, f"{spent}, in submitting them and waiting. A larger batch spreads that cost."
    elif upload > readback:
        yield outside, f"{spent}, mostly in copying the inputs. Send smaller ones, or fix constant ones with --fix."
    else:
        yield outside, f"{spent}, mostly in reading back. Reduce the outputs in the model, or pick some with --output."


def _in_kernels(kernels: Sequence[Kernel], target: str) -> Iterator[tuple[float, str]]:
    tiny = [kernel for kernel in kernels if kernel.get("bound") == "launch"]
    if len(tiny) > 1:
        yield (
            _total(tiny),
            f"{len(tiny)} dispatches are too small to fill the adapter, and take {number(_total(tiny))} ms. "
            "A larger batch would cost them little more.",
        )
    rest = [kernel for kernel in kernels if kernel.get("bound") != "launch"]
    if copies := [kernel for kernel in rest if not kernel["flops"]]:
        yield (
            _total(copies),
            f"{_subject(copies)} spent {number(_total(copies))} ms only moving data. "
            "Remove that transpose, slice or concatenation from the model if you can.",
        )
    groups: dict[tuple[str, str], list[Kernel]] = {}
    for kernel in rest:
        if kernel["flops"] and "bound" in kernel:
            groups.setdefault((kernel["kind"], kernel["bound"]), []).append(kernel)
    for (kind, bound), group in groups.items():
        if ms := _total(group):
            yield _against_the_roof(group, kind, bound, ms, target)


def _against_the_roof(group: Sequence[Kernel], kind: str, bound: str, ms: float, target: str) -> tuple[float, str]:
    roof = sum(min(kernel["roof_ms"], kernel["ms"]) for kernel in group)
    finding = f"{_subject(group)} spent {number(ms)} ms, at {roof / ms:.0%} of the {bound} ceiling."
    if roof < ms / 2 and kind == "matmul" and target == "webgpu":
        return ms - roof, f"{finding} Other tiles may suit these sizes better: try `gpuconv tune`."
    if bound == "memory":
        how = "--precision fp16, or a smaller input" if target == "webgpu" else "a smaller input, or fewer channels"
        return ms / 2, f"{finding} Fewer bytes would help most: {how}."
    return max(ms - roof, ms / 4), f"{finding} Less arithmetic would help most: a smaller input, or fewer channels."


def _total(kernels: Sequence[Kernel]) -> float:
    return sum(kernel["ms"] for kernel in kernels)


def _subject(kernels: Sequence[Kernel]) -> str:
    worst = max(kernels, key=lambda kernel: kernel["ms"])
    others = f" and {len(kernels) - 1} more like it" if len(kernels) > 1 else ""
    return f"Step {worst['step']} ({abridged(worst['sources'], 40) or worst['name']}){others}"
