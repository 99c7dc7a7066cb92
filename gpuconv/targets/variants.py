"""Sorts a bundle's plans into the manifest's own, and variants in files that a page fetches only if it runs them."""

import dataclasses
from collections.abc import Sequence

from gpuconv.bundle.codec import encode_build
from gpuconv.bundle.manifest import Build, Kernel, Plan, Variant, joined
from gpuconv.targets.assets import Assets


def gather_variants(
    builds: Sequence[tuple[str, Build]], assets: Assets
) -> tuple[list[Kernel], list[Plan], list[Variant]]:
    """Takes each build with its entry's name. A target's first is its main plan."""
    mains: dict[str, Build] = {}
    variants = []
    for entry, build in _merged(builds):
        if mains.setdefault((plan := build.plan).target, build) is not build:
            blob = assets.add_blob("plan", "json", encode_build(build))
            variants.append(Variant(entry, plan.target, plan.requires, plan.gpus, plan.sizes, blob))
    variants.sort(key=lambda variant: (variant.reach, -len(variant.requires.features)))
    return *joined(list(mains.values())), variants


def _merged(builds: Sequence[tuple[str, Build]]) -> list[tuple[str, Build]]:
    """GPUs that came to the same plan share it."""
    found: list[tuple[str, Build]] = []
    for entry, build in builds:
        for number, (name, other) in enumerate(found):
            gpus = list(dict.fromkeys(other.plan.gpus + build.plan.gpus))
            if (name, other) == (entry, Build(build.kernels, dataclasses.replace(build.plan, gpus=other.plan.gpus))):
                found[number] = name, Build(other.kernels, dataclasses.replace(other.plan, gpus=gpus))
                break
        else:
            found.append((entry, build))
    return found
