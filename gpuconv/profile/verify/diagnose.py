"""Tries the causes of a mismatch in turn."""

import dataclasses
from typing import Any

from gpuconv.bundle import Bundle
from gpuconv.profile.samples import Arrays
from gpuconv.profile.verify.difference import finite_or_none, spell_error, worst_error
from gpuconv.profile.verify.locate import Search
from gpuconv.profile.verify.precision import nodes_to_keep
from gpuconv.profile.verify.references import Reference
from gpuconv.profile.verify.reproduce import reproduce
from gpuconv.profile.verify.subject import Subject
from gpuconv.progress import Progress


def diagnose(
    subject: Subject, bundle: Bundle, outputs: Arrays, oracle: Reference, tolerance: float, progress: Progress
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The fields of the report that explain a mismatch, and the files that go with them."""
    if (mismatch := worst_error(outputs, oracle.outputs)) <= tolerance:
        text = (
            f"The conversion agrees with {oracle.name} to {spell_error(mismatch)}, so the saved outputs probably "
            "come from other inputs or another model."
        )
        return {"finding": new_finding("expected", text)}, {}
    if finding := rounded_weights(subject, oracle.outputs, tolerance):
        return {"finding": finding}, {}
    if subject.destination.is_quantized:
        subject = dataclasses.replace(subject, destination=subject.destination.unquantized())
        bundle = subject.convert()
    if finding := _altered(subject, bundle, oracle, tolerance):
        return {"finding": finding}, {}

    search = Search(subject, bundle, oracle, tolerance, progress)
    if not (found := search.locate(mismatch)):
        return {"finding": new_finding("import", "The outputs depend on no input, so a constant is read wrongly.")}, {}
    tensor = found.tensor
    steps = bundle.plan(subject.destination.target).steps
    step = next((number for number, step in enumerate(steps) if tensor.source in step.sources), None)
    place = {"node": tensor.source, "operator": tensor.operator, "tensor": tensor.name}
    result: dict[str, Any] = {
        "finding": new_finding(found.kind, found.explanation) | place | _step(subject, bundle, step)
    }
    if found.kind in ("overflow", "rounding"):
        if subject.is_half and (keep := nodes_to_keep(search)):
            return result | {"keep_fp32": keep}, {"keep-fp32.txt": "".join(f"{n}\n" for n in keep["nodes"]).encode()}
        return result, {}
    part = reproduce(search, found)
    about = {"nodes": part.nodes, "outputs": part.outputs, "confirmed": part.confirmed}
    return result | {"reproduction": about | {"error": finite_or_none(part.error)}}, part.files


def rounded_weights(subject: Subject, wanted: Arrays, tolerance: float) -> dict[str, Any] | None:
    if not subject.destination.is_quantized:
        return None
    if (error := subject.error(subject.convert(weight_bits=None, max_size=None), wanted)) > tolerance:
        return None
    flag = f"--weights int{bits}" if (bits := subject.destination.weight_bits) else "--max-size"
    text = (
        f"Without {flag} the error is {spell_error(error)}. Exempt nodes with --keep-fp32, or set the --tolerance "
        "that the application can bear. --gate judges by the measures instead."
    )
    return new_finding("weights", text)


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
            return new_finding("bundle", text) | place | {"node": next(iter(place["fused"]), None)}
    return new_finding("bundle", text)


def _code(bundle: Bundle, target: str) -> list[bytes]:
    kernels = [bundle.manifest.kernels[step.kernel] for step in bundle.plan(target).steps]
    return [bytes(bundle.blobs[kernel.blob][kernel.offset : kernel.offset + kernel.bytes]) for kernel in kernels]


def new_finding(kind: str, explanation: str) -> dict[str, Any]:
    unknown = dict.fromkeys(["node", "operator", "tensor", "step", "kernel"])
    return {"kind": kind, **unknown, "fused": [], "explanation": explanation}


def _step(subject: Subject, bundle: Bundle, number: int | None) -> dict[str, Any]:
    if number is None:
        return {}
    step = bundle.plan(subject.destination.target).steps[number]
    return {"step": number, "kernel": bundle.manifest.kernels[step.kernel].name, "fused": step.sources}
