"""The timeline, the roofline, the memory map and a sweep, as inline SVG. Pointing at a shape shows what it is."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from gpuconv.profile.markup import Markup, tag
from gpuconv.profile.terminal import number
from gpuconv.profile.trace import Span
from gpuconv.target import format_size

_WIDTH, _LEFT, _RIGHT = 960, 80.0, 930.0
_MEANINGS = {
    "compute": "bound by compute",
    "memory": "bound by memory",
    "launch": "bound by launch cost",
    "kernel": "kernel",
    "host": "host",
}

Scale = Callable[[float], float]


def timeline(spans: Sequence[Span], title: str) -> Markup:
    total = spans[-1].start + spans[-1].ms or 1
    x = _linear(total, _LEFT, _RIGHT)
    shapes = []
    for span in spans:
        width = x(span.ms) - _LEFT
        hint = f"{span.name}: {number(span.ms)} ms\n{', '.join(span.details.get('sources', ()))}"
        shapes.append(tag("rect", tag("title", hint), x=x(span.start), y=26, width=width, height=34, class_=span.kind))
        if width > 7 * len(span.name):
            shapes.append(_text(x(span.start) + width / 2, 47, span.name))
    ticks = [_text(x(total * n / 5), 78, f"{number(total * n / 5)} ms") for n in range(6)]
    return _chart(title, 86, *_legend([span.kind for span in spans]), *shapes, *ticks)


def roofline(kernels: Sequence[Mapping[str, Any]], ceilings: Mapping[str, Any]) -> Markup:
    """Speed against arithmetic intensity. A dot's area is its share of the time."""
    peak, bandwidth = ceilings["gflops_per_s"], ceilings["gb_per_s"]
    shown = [kernel for kernel in kernels if kernel["flops"] and kernel["bytes"] and kernel["ms"]]
    ridge, others = peak / bandwidth, ceilings.get("arithmetic", {})
    highest = max([peak, *others.values()])
    across = _decades([ridge / 4, highest / bandwidth * 4, *(kernel["flops"] / kernel["bytes"] for kernel in shown)])
    up = _decades([highest * 1.2, bandwidth * across[0], *(kernel["gflops_per_s"] for kernel in shown)])
    top, bottom = 30.0, 370.0
    x, y = _logarithmic(across, _LEFT, _RIGHT), _logarithmic(up, bottom, top)
    parts = _legend([kernel["bound"] for kernel in shown])
    for value in across:
        parts += tag("line", x1=x(value), x2=x(value), y1=top, y2=bottom), _text(x(value), bottom + 16, f"{value:g}")
    for value in up:
        parts += _level(y(value), f"{value:g}")
    corners = (across[0], bandwidth * across[0]), (ridge, peak), (across[-1], peak)
    parts += (
        tag("polyline", points=" ".join(f"{x(a):.1f},{y(b):.1f}" for a, b in corners), class_="roof"),
        _text(_RIGHT - 4, y(peak) - 6, f"{number(peak)} GFLOP/s, {number(bandwidth)} GB/s", "end"),
        _text((_LEFT + _RIGHT) / 2, bottom + 36, "FLOP for each byte moved"),
        _text(_LEFT - 8, 14, "GFLOP/s", "end"),
    )
    for name, rate in others.items():
        corners = (min(peak, rate) / bandwidth, min(peak, rate)), (rate / bandwidth, rate), (across[-1], rate)
        parts.append(tag("polyline", points=" ".join(f"{x(a):.1f},{y(b):.1f}" for a, b in corners), class_="roof"))
        parts.append(_text(x(rate / bandwidth) + 4, y(rate) - 6, f"{name}: {number(rate)}", "start"))
    total = sum(kernel["ms"] for kernel in shown)
    for kernel in sorted(shown, key=lambda kernel: -kernel["ms"]):
        hint = f"{kernel['name']}: {kernel['efficiency']:.0%} of its roof\n{', '.join(kernel['sources'])}"
        centre = {"cx": x(kernel["flops"] / kernel["bytes"]), "cy": y(kernel["gflops_per_s"])}
        radius = max(3.0, 18 * math.sqrt(kernel["ms"] / total))
        parts.append(tag("circle", tag("title", hint), **centre, r=radius, class_=kernel["bound"]))
    return _chart("roofline", 414, *parts)


def memory_map(memory: Mapping[str, Any], kernels: Sequence[Mapping[str, Any]]) -> Markup:
    """Each intermediate tensor as a box: its steps across, its bytes up, with the pools stacked."""
    bases = [0, *accumulate(pool["bytes"] * (pool["role"] == "scratch") for pool in memory["pools"])]
    top, bottom = 12.0, 300.0
    x, y = _linear(len(kernels), _LEFT, _RIGHT), _linear(bases[-1], bottom, top)
    parts: list[Markup] = []
    labelled = math.inf
    for base in dict.fromkeys(bases):
        has_room = labelled - y(base) > 14
        parts += _level(y(base), format_size(base) if has_room else "")
        labelled = y(base) if has_room else labelled
    for tensor in memory["tensors"]:
        first, last, end = tensor["first_step"], tensor["last_step"], bases[tensor["pool"]] + tensor["offset"]
        hint = f"{format_size(tensor['bytes'])}, steps {first} to {last}\n{', '.join(kernels[first]['sources'])}"
        size = {"width": x(last + 1) - x(first), "height": max(bottom - y(tensor["bytes"]), 1.0)}
        parts.append(tag("rect", tag("title", hint), x=x(first), y=y(end) - size["height"], **size, class_="tensor"))
    parts += (_text(x(step + 0.5), bottom + 16, step) for step in range(0, len(kernels), len(kernels) // 16 + 1))
    return _chart("memory map", 342, *parts, _text((_LEFT + _RIGHT) / 2, bottom + 36, "step"))


def curve(title: str, points: Sequence[tuple[float, float]]) -> Markup:
    """Errors against megabytes."""
    top, bottom, least = 12.0, 370.0, min(size for size, _ in points) * 0.95
    width, up = max(size for size, _ in points) * 1.02 - least, _decades([error for _, error in points])
    x, y = _linear(width, _LEFT, _RIGHT), _logarithmic(up, bottom, top)
    parts = [part for value in up for part in _level(y(value), f"{value:g}")]
    parts += (_text(x(width * n / 5), bottom + 16, f"{number(least + width * n / 5)} MB") for n in range(6))
    corners = " ".join(f"{x(size - least):.1f},{y(error):.1f}" for size, error in points)
    parts.append(tag("polyline", points=corners, class_="roof"))
    for size, error in points:
        hint = tag("title", f"{number(size)} MB: {error:.3g}")
        parts.append(tag("circle", hint, cx=x(size - least), cy=y(error), r=6, class_="kernel"))
    return _chart(title, 396, *parts)


def _chart(title: str, height: int, *parts: Markup) -> Markup:
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label=title)


def _text(x: float, y: float, text: object, anchor: str = "middle") -> Markup:
    return tag("text", text, x=x, y=y, text_anchor=anchor, pointer_events="none")


def _level(y: float, label: str) -> list[Markup]:
    return [tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y), _text(_LEFT - 8, y + 4, label, "end")]


def _legend(kinds: Sequence[str]) -> list[Markup]:
    parts: list[Markup] = []
    for place, kind in enumerate(kind for kind in _MEANINGS if kind in kinds):
        left = _LEFT + 160 * place
        parts += tag("path", d=f"M{left} 5h10v10h-10z", class_=kind), _text(left + 15, 14, _MEANINGS[kind], "start")
    return parts


def _linear(most: float, start: float, end: float) -> Scale:
    return lambda value: start + (end - start) * value / most


def _logarithmic(decades: Sequence[float], start: float, end: float) -> Scale:
    return lambda value: start + (end - start) * math.log10(value / decades[0]) / (len(decades) - 1)


def _decades(values: Sequence[float]) -> list[float]:
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    return [10.0**power for power in range(low, max(high, low + 1) + 1)]
