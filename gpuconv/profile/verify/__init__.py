"""Compares a conversion with a reference, and on a mismatch says where and why."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import MAIN
from gpuconv.errors import Error, InputError, choices
from gpuconv.options import Destination, Interface
from gpuconv.profile.measure import describe_adapter
from gpuconv.profile.samples import Arrays, chosen_sizes, first_run, pack_arrays
from gpuconv.profile.terminal import spell_variant
from gpuconv.profile.verify.decoder import as_declared, check_next_step, first_step, last_position
from gpuconv.profile.verify.diagnose import diagnose, new_finding, rounded_weights
from gpuconv.profile.verify.difference import difference, finite_or_none, worst_error
from gpuconv.profile.verify.references import choose_reference
from gpuconv.profile.verify.state import check_state
from gpuconv.profile.verify.subject import Subject, compile_model, one_entry
from gpuconv.profile.verify.variants import Trial, check_variants
from gpuconv.progress import Progress, quiet
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.feed import check_inputs
from gpuconv.runtime.session import Session
from gpuconv.runtime.variants import describe_variant

REPORT_VERSION = 1
_SINGLE_TOLERANCE, _HALF_TOLERANCE = 1e-4, 1e-2


def verify(
    bundle: Bundle,
    model: Path,
    interface: Interface,
    destination: Destination,
    *,
    adapter: int | str | Adapter | None = None,
    inputs: Mapping[str, np.ndarray] | None = None,
    expected: Arrays | None = None,
    reference: str = "auto",
    tolerance: float | None = None,
    pytorch: Callable[[Arrays], Arrays] | None = None,
    progress: Progress = quiet,
    features: Collection[str] | None = None,
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The report, as `--json` writes it, and the files that go with a mismatch.

    `bundle` is what `model` converted to with that interface and destination. `pytorch` runs what it was exported from.
    """
    given = dict(inputs or {})
    context = interface.context if bundle.manifest.entry == MAIN else None
    is_asked = interface.state or interface.context
    own = () if is_asked else {state.input for state in bundle.manifest.state}  # these start as they always do
    for tensor in (tensor for tensor in bundle.manifest.inputs if tensor.name in own):
        given.setdefault(tensor.name, np.zeros([int(size) for size in tensor.shape], tensor.dtype))
    if bundle.manifest.entry not in (MAIN, *interface.entries):  # a signature of the same file
        interface = dataclasses.replace(interface, outputs=(bundle.manifest.entry,), entries={}, seen=set())
    elif interface.entries and not context:
        pytorch = pytorch if bundle.manifest.entry == MAIN else None
        bundle, model, interface = one_entry(bundle, model, interface, destination)
    with Session(bundle, target=destination.target, adapter=adapter, progress=progress, features=features) as session:
        progress("running", 0, None)
        sizes = chosen_sizes(bundle.manifest, first_step(bundle.manifest, context) if context else Interface(), given)
        try:
            feed, outputs, _ = first_run(session, sizes, given)
        except InputError:
            if not destination.half:
                raise
            feed, outputs = _after_overflow(model, interface, destination, session.adapter, sizes, given)
    made_up, sizes = feed, check_inputs(bundle.manifest, feed)[1]
    feed, used = _as_the_graph_takes(bundle, feed), tuple(session.variant.requires.features)
    subject = Subject(model, interface, destination, session.adapter, feed, tuple(outputs), 1, pytorch, used)
    if tolerance is None:
        has_halves = (
            subject.is_half
            or destination.is_quantized
            or any(array.dtype.name.endswith("float16") for array in [*feed.values(), *outputs.values()])
        )
        tolerance = _HALF_TOLERANCE if has_halves else _SINGLE_TOLERANCE

    progress("running the reference", 0, None)
    if expected is None:
        oracle = choose_reference(as_declared(subject) if context else subject, reference)
        wanted = last_position(oracle.outputs) if context else oracle.outputs
        about = {"kind": oracle.kind, "name": oracle.name, "note": oracle.note}
    else:
        oracle, wanted = None, _check_saved(expected, subject, given)
        about = {"kind": "saved", "name": "saved outputs", "note": ""}
    mismatch = worst_error(outputs, wanted)
    report: dict[str, Any] = {
        "format": "gpuconv-verify",
        "version": REPORT_VERSION,
        "adapter": describe_adapter(session.adapter),
        "target": session.target,
        "variant": describe_variant(session.variant),
        "not_checked": _not_checked(destination),
        "reference": about,
        "inputs": {name: list(array.shape) for name, array in feed.items()},
        "made_up": [name for name in feed if name not in given],
        "tolerance": tolerance,
        "error": finite_or_none(mismatch),
        "passed": mismatch <= tolerance,
        "outputs": [_describe_output(name, outputs[name], array, tolerance) for name, array in wanted.items()],
        "state": None,
        "variants": [],
        "finding": None,
        "keep_fp32": None,
        "reproduction": None,
        "unquantized": False,  # whether all the above is of the model before it was quantised
        "quantization": None,
    }
    if report["passed"] and bundle.manifest.state:
        progress("running twice, with the state", 0, None)
        check = check_next_step if context else check_state
        state = report["state"] = check(subject, bundle, oracle.kind if oracle else reference, tolerance)
        if state["passed"] is not None:
            report["error"] = None if state["error"] is None else max(mismatch, state["error"])
        if state["passed"] is False:
            text = "One run is right, and the next is not. Without --state, verify checks the outputs that it keeps."
            return report | {"passed": False, "finding": new_finding("state", text)}, {}
    if report["passed"]:

        def expect(other: Arrays) -> Arrays:
            same = dataclasses.replace(subject, feed=_as_the_graph_takes(bundle, other))
            found = choose_reference(as_declared(same) if context else same, about["kind"]).outputs
            return last_position(found) if context else found

        trial, source = Trial(made_up, sizes, wanted), None if inputs or expected else expect
        verdicts = check_variants(bundle, session.adapter, session.variant, trial, given, source, tolerance, progress)
        return _with_variants(report, verdicts)
    try:
        if context and (finding := rounded_weights(subject, wanted, tolerance)):
            return report | {"finding": finding}, {}
        if context:  # the search cuts the model at its tensors, which only the file's own form allows
            bundle = (subject := as_declared(subject)).convert()
            outputs = {name: array for name, array in subject.run(bundle).items() if name in outputs}
        oracle = oracle or choose_reference(subject, reference)
        diagnosis, files = diagnose(subject, bundle, outputs, oracle, tolerance, progress)
    except Error as error:  # the mismatch stands, even if the model does not fit with every tensor in view
        diagnosis, files = {"finding": new_finding("unknown", f"The search for it stopped: {error}")}, {}
    return report | diagnosis, files


def _as_the_graph_takes(bundle: Bundle, feed: Arrays) -> Arrays:
    """With pictures packed."""
    arrays, _ = check_inputs(bundle.manifest, feed)
    return {tensor.name: np.asarray(array, tensor.dtype) for tensor, array in zip(bundle.manifest.inputs, arrays)}


def _with_variants(
    report: dict[str, Any], verdicts: Iterable[tuple[dict[str, Any], Arrays]]
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The first variant that fails leaves its inputs."""
    files: dict[str, bytes] = {}
    for verdict, feed in verdicts:
        report["variants"].append(verdict)
        if verdict["passed"] is not None and report["error"] is not None:
            report["error"] = None if verdict["error"] is None else max(report["error"], verdict["error"])
        if verdict["passed"] is False and not files:
            flags = [
                *(f"--gpu {gpu}" for gpu in verdict["gpus"][:1]),
                "--features",
                ",".join(verdict["features"]) or "none",
            ]
            text = (
                f"This adapter's own variant is right, and the one {spell_variant(verdict) or 'for the largest sizes'} "
                f"is not. To find where, add {' '.join(flags)}, and as --inputs the inputs.npz that --repro now holds."
            )
            report |= {"passed": False, "finding": new_finding("variant", text)}
            files = {"inputs.npz": pack_arrays(feed)}
    return report, files


def _not_checked(destination: Destination) -> list[str]:
    if destination.half and "float16" not in destination.traits.encodings:
        return [f"float16 activations, which only webgpu has: {destination.target} keeps them in 32 bits"]
    return []


def _after_overflow(
    model: Path, interface: Interface, destination: Destination, adapter: Adapter, sizes: dict[str, int], given: Arrays
) -> tuple[Arrays, Arrays]:
    """Inputs that float32 accepts, and NaN for each output. If it stops too, the inputs are at fault."""
    interface = dataclasses.replace(interface, samples={name: array.shape for name, array in given.items()})
    with Session(
        compile_model(model, interface, dataclasses.replace(destination, half=False)), None, adapter
    ) as session:
        feed, outputs, _ = first_run(session, sizes, given)
    return feed, {name: np.full(array.shape, np.nan) for name, array in outputs.items()}


def _check_saved(expected: Arrays, subject: Subject, given: Mapping[str, np.ndarray]) -> Arrays:
    for name, array in expected.items():
        if name not in subject.outputs:
            raise InputError(f"--expected holds {name!r}, which is not an output; {choices(name, subject.outputs)}")
        if array.dtype.kind not in "biuf":
            raise InputError(f"--expected holds {name!r} as {array.dtype}; save it as numbers")
    if not expected:
        raise InputError("--expected holds no arrays; save the outputs with numpy.savez")
    if missing := [name for name in subject.feed if name not in given]:
        raise InputError(f"saved outputs need the inputs that gave them, and {missing[0]!r} is missing; add --inputs")
    return expected


def _describe_output(name: str, actual: np.ndarray, expected: np.ndarray, tolerance: float) -> dict[str, Any]:
    error, problem = difference(actual, expected)
    return {
        "name": name,
        "shape": list(actual.shape),
        "error": finite_or_none(error),
        "problem": problem,
        "passed": error <= tolerance,
    }
