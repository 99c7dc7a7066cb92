"""Picks a plan for the device and for the sizes of a run. `js/plans.js` does the same."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gpuconv.bundle.manifest import Manifest, Variant, evaluate, find_gpu, spell, widest
from gpuconv.errors import InputError, UsageError, choices
from gpuconv.runtime.adapters import Adapter, shortfall
from gpuconv.target import DOTS, FEATURES, GPU_CLASSES, MATRIX

_PHONES = re.compile("adreno|mali|immortalis|powervr|xclipse|videocore|v3d", re.I)


def class_of(adapter: Adapter) -> str:
    if adapter.in_browser:
        return adapter.handle.like
    if _PHONES.search(adapter.name):
        return "mobile"
    return "discrete" if adapter.kind == "discrete" else "integrated"


def choose_gpu(manifest: Manifest, adapter: Adapter, wanted: str | None) -> str:
    """The name of one of the bundle's GPU models. Plans that were made for none suit every class."""
    if wanted and (manifest.gpus or wanted not in GPU_CLASSES):
        return find_gpu(manifest, wanted).name
    like = wanted or class_of(adapter)
    return next((gpu.name for gpu in sorted(manifest.gpus, key=lambda gpu: gpu.like != like)), like)


def parse_features(wanted: str | Collection[str] | None) -> frozenset[str]:
    """A list, text such as `subgroups,shader-f16` or `none`, or by default all."""
    names = FEATURES if wanted is None else re.findall(r"[^\s,]+", wanted) if isinstance(wanted, str) else wanted
    for name in names:
        if name not in (*FEATURES, "none"):
            raise UsageError(f"there is no feature called {name!r}; {choices(str(name), [*FEATURES, 'none'])}")
    return frozenset(names).intersection(FEATURES)


def allowed_features(adapter: Adapter, wanted: str | Collection[str] | None) -> frozenset[str]:
    """What the adapter offers, of those that the caller allows."""
    offered = {"subgroups" if name == "subgroup" else name for name in adapter.features}  # as wgpu spells it
    if not adapter.in_browser and not adapter.name.startswith("Apple"):  # which emulates them
        offered.add(DOTS)
    if adapter.kind == "chromium" and wanted is None:  # our launcher passes a flag that customers' browsers lack
        offered.discard(MATRIX)
    return parse_features(wanted).intersection(offered)


def candidates(manifest: Manifest, adapter: Adapter, gpu: str, features: Collection[str]) -> list[Variant]:
    """Those that the adapter can run, best first. Another GPU's come last, for sizes that this one's cannot take."""
    able = [
        variant
        for variant in manifest.all_variants
        if variant.target == adapter.target
        and set(variant.requires.features) <= set(features)
        and not shortfall(adapter, variant.requires.limits)
    ]
    return sorted(able, key=lambda variant: bool(variant.gpus) and gpu not in variant.gpus)


def choose_variant(variants: Sequence[Variant], entry: str, sizes: Mapping[str, int]) -> Variant:
    own = [variant for variant in variants if variant.entry == entry]
    for variant in own:
        if all(evaluate(bound.size, sizes) <= bound.max for bound in variant.sizes):
            return variant
    given = ", ".join(f"{name}={size}" for name, size in sizes.items())
    served = f"; the largest is for {describe_sizes(widest(own))}" if own else ""
    raise InputError(f"no plan for {given or entry} fits the limits{served}; use smaller inputs")


def describe_sizes(variant: Variant) -> str:
    return " and ".join(f"{spell(bound.size)} up to {bound.max}" for bound in variant.sizes)


def describe_variant(variant: Variant) -> dict[str, Any]:
    """As reports give it."""
    sizes = [{"size": spell(bound.size), "max": bound.max} for bound in variant.sizes]
    return {"entry": variant.entry, "gpus": variant.gpus, "features": variant.requires.features, "sizes": sizes}
