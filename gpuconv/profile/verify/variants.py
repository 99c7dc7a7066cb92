"""A customer's device may pick any of a bundle's plans, so each one that this adapter can run is checked."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Variant, evaluate, largest_sizes
from gpuconv.errors import InputError
from gpuconv.profile.samples import Arrays, first_run
from gpuconv.profile.sizes import agreeing_sizes
from gpuconv.profile.verify.difference import finite_or_none, worst_error
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter, shortfall
from gpuconv.runtime.session import Session
from gpuconv.runtime.variants import allowed_features, describe_variant


class Trial(NamedTuple):
    """Inputs, their sizes, and the reference's outputs for them."""

    feed: Arrays
    sizes: Mapping[str, int]
    expected: Arrays


def check_variants(
    bundle: Bundle,
    adapter: Adapter,
    done: Variant,
    first: Trial,
    given: Arrays,
    reference: Callable[[Arrays], Arrays] | None,
    tolerance: float,
    progress: Progress,
) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """A verdict on each but the one that is `done`, with its inputs. With no `reference`, only `first` can be used."""
    others = [v for v in bundle.manifest.all_variants if v.target == adapter.target and v != done]
    trials = {str(done.sizes): first}
    for number, variant in enumerate(others):
        progress("checking the other variants", number, len(others))
        verdict = {**describe_variant(variant), "passed": None, "error": None, "note": _obstacle(variant, adapter)}
        trial = trials.get(str(variant.sizes))
        sizes = trial.sizes if trial else _within(bundle, variant, first.sizes)
        if not verdict["note"] and not trial and (not reference or sizes is None):
            verdict["note"] = "it is for other sizes than the inputs have"
        if verdict["note"] or sizes is None:
            yield verdict, {}
            continue
        gpu = next(iter(variant.gpus), None)
        with Session(bundle, adapter.target, adapter, gpu=gpu, features=variant.requires.features) as session:
            try:
                feed, outputs, _ = first_run(session, sizes, trial.feed if trial else given)
            except InputError as error:
                yield verdict | ({"passed": False} if trial else {}) | {"note": str(error)}, trial.feed if trial else {}
                continue
            if session.variant != variant:
                yield verdict | {"note": "another one takes these sizes"}, {}
                continue
        if not trial:
            assert reference
            trial = trials[str(variant.sizes)] = Trial(feed, sizes, reference(feed))
        mismatch = worst_error(outputs, trial.expected)
        yield verdict | {"passed": mismatch <= tolerance, "error": finite_or_none(mismatch)}, feed


def _obstacle(variant: Variant, adapter: Adapter) -> str:
    if lacking := set(variant.requires.features) - allowed_features(adapter, variant.requires.features):
        return f"the adapter lacks {' and '.join(sorted(lacking))}"
    return "it needs more than the adapter's limits" * bool(shortfall(adapter, variant.requires.limits))


def _within(bundle: Bundle, variant: Variant, sizes: Mapping[str, int]) -> dict[str, int] | None:
    """Large sizes of the variant's class that agree with each other, and are no larger than those given."""
    manifest = bundle.manifest
    largest = largest_sizes(manifest.symbols, variant.sizes)
    sizes = largest | dict(sizes)  # which has none for the symbols that the data decides
    largest = {name: min(size, sizes[name]) for name, size in largest.items()}
    try:
        found = agreeing_sizes(manifest, largest, {name: size for name, size in largest.items() if size < sizes[name]})
    except InputError:
        return None
    return found if all(evaluate(bound.size, found) <= bound.max for bound in variant.sizes) else None
