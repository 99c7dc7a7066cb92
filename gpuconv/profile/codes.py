"""Quantised tensors and their measures, in words and tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rich.table import Table

from gpuconv.profile.terminal import abridged, plain, table
from gpuconv.target import format_size

Record = Mapping[str, Any]

# Each measure's name in a report, and its form there.
MEASURES = {
    "kl": ("KL", "{:.3g}"),
    "top1": ("top-1", "{:.1%}"),
    "perplexity_ratio": ("perplexity", "x{:.3f}"),
    "least_cosine": ("least cosine", "{:.4f}"),
    "mean_cosine": ("mean cosine", "{:.4f}"),
}
_ORIGINS = {
    "given": "from --samples",
    "held out": "that --calibrate held out",
    "inputs": "from the inputs",
    "written": "that the model wrote",
    "made up": "of noise; give real ones with --samples",
}


def spell(measure: str, value: float | None) -> str:
    return "not finite" if value is None else MEASURES[measure][1].format(value)


def describe_samples(samples: Record) -> str:
    count, unit = (samples["tokens"], "token") if samples["tokens"] else (samples["count"], "sample")
    return f"{count:,} {unit}{'s' * (count != 1)} {_ORIGINS[samples['origin']]}"


def bytes_by_width(tensors: Sequence[Record]) -> dict[int, int]:
    sizes = Counter[int]()
    for tensor in tensors:
        sizes[tensor["bits"]] += tensor["bytes"]
    return dict(sorted(sizes.items()))


def describe_widths(tensors: Sequence[Record]) -> str:
    return ", ".join(f"{format_size(size)} in {bits} bits" for bits, size in bytes_by_width(tensors).items())


def measures_table(outputs: Sequence[Record]) -> Table:
    keys = [key for key in MEASURES if any(key in output for output in outputs)]
    listing = table(["output"], [MEASURES[key][0] for key in keys])
    for output in outputs:
        listing.add_row(plain(output["name"]), *(spell(key, output[key]) if key in output else "" for key in keys))
    return listing


def tensors_table(tensors: Sequence[Record], title: str) -> Table:
    listing = table([title], ["shape", "bits", "block", "size", "of error"])
    for tensor in tensors:
        block = "" if not tensor["block"] else "row" if tensor["block"] == tensor["shape"][-1] else tensor["block"]
        figures = "x".join(map(str, tensor["shape"])), tensor["bits"], block, format_size(tensor["bytes"])
        share = "" if tensor["share"] is None else f"{tensor['share']:.1%}"
        listing.add_row(plain(abridged(tensor["nodes"], 120)), *map(str, figures), share)
    return listing
