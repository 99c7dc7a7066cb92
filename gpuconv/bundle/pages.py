"""The worst that any one page meets: on one class of GPU, it may run every entry at every size."""

from collections.abc import Iterator

from gpuconv.bundle.manifest import Plan, Variant
from gpuconv.bundle.store import Bundle
from gpuconv.target import TARGETS


def most_downloaded(bundle: Bundle, target: str) -> int:
    """A page loads no notes, no type declarations, no other target's script, and only one WASM module."""
    blobs, files = bundle.manifest.blobs, bundle.files()
    unused = {*(blob.file for blob in blobs), *(f"gpuconv-{other}.js" for other in TARGETS if other != target)}
    unused |= set() if bundle.manifest.decoder else {"gpuconv-chat.js"}
    common = sum(len(data) for name, data in files.items() if name not in unused and not name.endswith((".ts", ".txt")))
    text = bundle.manifest.text
    common += blobs[text.tokenizer].bytes + blobs[text.settings].bytes if text else 0

    def fetched(variant: Variant, view: Bundle) -> set[int | None]:
        plan, module = view.plan(), view.plan().module
        code = {view.manifest.kernels[step.kernel].blob for step in plan.steps}
        code = {max(module.relaxed, module.plain, key=lambda number: blobs[number].bytes)} if module else code
        return {variant.blob, *code, *(pool.blob for pool in plan.pools)}

    pages = (set().union(*(fetched(*pair) for pair in page)) for page in _pages(bundle, target))
    return common + max(sum(blobs[number].bytes for number in page if number is not None) for page in pages)


def most_held(bundle: Bundle, target: str) -> int:
    """Weights and state count once. Each plan that has run keeps its other pools, except in WASM's one memory."""

    def held(plans: list[Plan]) -> int:
        shared = {
            pool.name or pool.blob: pool.bytes
            for plan in plans
            for pool in plan.pools
            if pool.name or pool.role == "weights"
        }
        own = [sum(pool.bytes for pool in plan.pools if not pool.name and pool.role != "weights") for plan in plans]
        return sum(shared.values()) + (max(own) if plans[0].module else sum(own))

    return max(held([view.plan() for _, view in page]) for page in _pages(bundle, target))


def _pages(bundle: Bundle, target: str) -> Iterator[list[tuple[Variant, Bundle]]]:
    """A device takes one variant for each entry and class of sizes, by its GPU and its features."""
    variants = [(each, bundle.view(each)) for each in bundle.manifest.all_variants if each.target == target]
    for gpu in dict.fromkeys(name for variant, _ in variants for name in variant.gpus or [""]):
        for features in {frozenset(variant.requires.features) for variant, _ in variants} | {_all_features(variants)}:
            chosen: dict[str, tuple[Variant, Bundle]] = {}
            for variant, view in variants:
                if gpu in (variant.gpus or [gpu]) and features.issuperset(variant.requires.features):
                    chosen.setdefault(f"{variant.entry} {variant.sizes}", (variant, view))
            yield list(chosen.values())


def _all_features(variants: list[tuple[Variant, Bundle]]) -> frozenset[str]:
    return frozenset(name for variant, _ in variants for name in variant.requires.features)
