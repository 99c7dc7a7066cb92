"""Compares a conversion with a reference, and on a mismatch says where and why."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.errors import Error, InputError, choices
from gpuconv.options import Destination, Interface
from gpuconv.profile.measure import describe_adapter
from gpuconv.profile.samples import Arrays, chosen_sizes, first_run
from gpuconv.profile.verify.difference import difference, finite_or_none, spell_error, worst_error
from gpuconv.profile.verify.locate import Search
from gpuconv.profile.verify.precision import nodes_to_keep
from gpuconv.profile.verify.references import Reference, choose_reference
from gpuconv.profile.verify.reproduce import reproduce
from gpuconv.profile.verify.state import check_state
from gpuconv.profile.verify.subject import Subject, compile_model
from gpuconv.progress import Progress, quiet
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.feed import check_inputs
from gpuconv.runtime.session import Session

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
    progress: Progress = quiet,
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The report, as `--json` writes it, and the files that go with a mismatch.

    `bundle` is what `model` converted to with that interface and destination.
    """
    given = dict(inputs or {})
    with Session(bundle, target=destination.target, adapter=adapter, progress=progress) as session:
        progress("running", 0, None)
        sizes = chosen_sizes(bundle.manifest, Interface(), given)
        try:
            feed, outputs, _ = first_run(session, sizes, given)
        except InputError:
            if not destination.half:
                raise
            feed, outputs = _after_overflow(model, interface, destination, session.adapter, sizes, given)
    arrays, _ = check_inputs(bundle.manifest, feed)  # packs pictures, as the graph takes them
    feed = {tensor.name: np.asarray(array, tensor.dtype) for tensor, array in zip(bundle.manifest.inputs, arrays)}
    subject = Subject(model, interface, destination, session.adapter, feed, tuple(outputs))
    if tolerance is None:
        has_halves = (
            subject.is_half
            or destination.weight_bits
            or any(array.dtype.name.endswith("float16") for array in [*feed.values(), *outputs.values()])
        )
        tolerance = _HALF_TOLERANCE if has_halves else _SINGLE_TOLERANCE

    progress("running the reference", 0, None)
    if expected is None:
        oracle = choose_reference(subject, reference)
        wanted, about = oracle.outputs, {"kind": oracle.kind, "name": oracle.name, "note": oracle.note}
    else:
        oracle, wanted = None, _check_saved(expected, subject, given)
        about = {"kind": "saved", "name": "saved outputs", "note": ""}
    mismatch = worst_error(outputs, wanted)
    report: dict[str, Any] = {
        "format": "gpuconv-verify",
        "version": REPORT_VERSION,
        "adapter": describe_adapter(session.adapter),
        "target": session.target,
        "reference": about,
        "inputs": {name: list(array.shape) for name, array in feed.items()},
        "made_up": [name for name in feed if name not in given],
        "tolerance": tolerance,
        "error": finite_or_none(mismatch),
        "passed": mismatch <= tolerance,
        "outputs": [_describe_output(name, outputs[name], array, tolerance) for name, array in wanted.items()],
        "state": None,
        "finding": None,
        "keep_fp32": None,
        "reproduction": None,
    }
    if report["passed"] and bundle.manifest.state:
        progress("running twice, with the state", 0, None)
        state = report["state"] = check_state(subject, bundle, oracle.kind if oracle else reference, tolerance)
        if state["passed"] is not None:
            report["error"] = None if state["error"] is None else max(mismatch, state["error"])
        if state["passed"] is False:
            text = "One run is right, and the next is not. Without --state, verify checks the outputs that it keeps."
            return report | {"passed": False, "finding": _finding("state", text)}, {}
    if report["passed"]:
        return report, {}
    try:
        oracle = oracle or choose_reference(subject, reference)
        diagnosis, files = _diagnose(subject, bundle, outputs, oracle, tolerance, progress)
    except Error as error:  # the mismatch stands, even if the model does not fit with every tensor in view
        diagnosis, files = {"finding": _finding("unknown", f"The search for it stopped: {error}")}, {}
    return report | diagnosis, files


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


def _diagnose(
    subject: Subject, bundle: Bundle, outputs: Arrays, oracle: Reference, tolerance: float, progress: Progress
) -> tuple[dict[str, Any], dict[str, bytes]]:
    if (mismatch := worst_error(outputs, oracle.outputs)) <= tolerance:
        text = (
            f"The conversion agrees with {oracle.name} to {spell_error(mismatch)}, so the saved outputs probably "
            "come from other inputs or another model."
        )
        return {"finding": _finding("expected", text)}, {}
    if bits := subject.destination.weight_bits:
        error = subject.error(subject.convert(weight_bits=None), oracle.outputs)
        if error <= tolerance:
            text = (
                f"Without --weights int{bits} the error is {spell_error(error)}. Exempt nodes with --keep-fp32, or "
                "set the --tolerance that the application can bear."
            )
            return {"finding": _finding("weights", text)}, {}
        subject = dataclasses.replace(subject, destination=dataclasses.replace(subject.destination, weight_bits=None))
        bundle = subject.convert()
    if finding := _altered(subject, bundle, oracle, tolerance):
        return {"finding": finding}, {}

    search = Search(subject, bundle, oracle, tolerance, progress)
    if not (found := search.locate(mismatch)):
        return {"finding": _finding("import", "The outputs depend on no input, so a constant is read wrongly.")}, {}
    tensor = found.tensor
    steps = bundle.plan(subject.destination.target).steps
    step = next((number for number, step in enumerate(steps) if tensor.source in step.sources), None)
    place = {"node": tensor.source, "operator": tensor.operator, "tensor": tensor.name}
    result: dict[str, Any] = {"finding": _finding(found.kind, found.explanation) | place | _step(subject, bundle, step)}
    if found.kind in ("overflow", "rounding"):
        if subject.is_half and (keep := nodes_to_keep(search)):
            return result | {"keep_fp32": keep}, {"keep-fp32.txt": "".join(f"{n}\n" for n in keep["nodes"]).encode()}
        return result, {}
    part = reproduce(search, found)
    about = {"nodes": part.nodes, "outputs": part.outputs, "confirmed": part.confirmed}
    return result | {"reproduction": about | {"error": finite_or_none(part.error)}}, part.files


def _altered(subject: Subject, bundle: Bundle, oracle: Reference, tolerance: float) -> dict[str, Any] | None:
    """The search converts the model again, so it cannot see a fault that only this bundle has."""
    fresh = subject.convert()
    target = subject.destination.target
    is_same = bundle.plan(target) == fresh.plan(target) and bundle.manifest.blobs == fresh.manifest.blobs
    if is_same or subject.error(fresh, oracle.outputs) > tolerance:
        return None
    text = "A fresh conversion passes, so the bundle is stale or was edited; convert the model again."
    for number, (mine, other) in enumerate(zip(_code(bundle, target), _code(fresh, target))):
        if mine != other:
            place = _step(subject, bundle, number)
            text += " This is the first kernel that differs from the fresh one's."
            return _finding("bundle", text) | place | {"node": next(iter(place["fused"]), None)}
    return _finding("bundle", text)


def _code(bundle: Bundle, target: str) -> list[bytes]:
    kernels = [bundle.manifest.kernels[step.kernel] for step in bundle.plan(target).steps]
    return [bytes(bundle.blobs[kernel.blob][kernel.offset : kernel.offset + kernel.bytes]) for kernel in kernels]


def _finding(kind: str, explanation: str) -> dict[str, Any]:
    unknown = dict.fromkeys(["node", "operator", "tensor", "step", "kernel"])
    return {"kind": kind, **unknown, "fused": [], "explanation": explanation}


def _step(subject: Subject, bundle: Bundle, number: int | None) -> dict[str, Any]:
    if number is None:
        return {}
    step = bundle.plan(subject.destination.target).steps[number]
    return {"step": number, "kernel": bundle.manifest.kernels[step.kernel].name, "fused": step.sources}
