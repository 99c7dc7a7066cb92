"""State is no output, so it shows only in the run after the one that wrote it."""

import dataclasses
from typing import Any

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Manifest, evaluate
from gpuconv.errors import Error
from gpuconv.profile.samples import Arrays
from gpuconv.profile.verify.difference import finite_or_none, worst_error
from gpuconv.profile.verify.references import choose_reference
from gpuconv.profile.verify.subject import Subject
from gpuconv.runtime.feed import check_inputs
from gpuconv.runtime.session import Session


def check_state(subject: Subject, bundle: Bundle, reference: str, tolerance: float) -> dict[str, Any]:
    """The error of a second run on the same inputs, where the device and the reference each keep their own state."""
    kept = {state.input: state.output for state in bundle.manifest.state}
    start = _with_room(bundle.manifest, subject.feed)
    rest = {name: array for name, array in start.items() if name not in kept}
    plain = dataclasses.replace(
        subject, interface=dataclasses.replace(subject.interface, state={}), outputs=(*subject.outputs, *kept.values())
    )
    try:
        with Session(bundle, target=subject.destination.target, adapter=subject.adapter) as session:
            session.run(start)
            outputs = session.run(rest)
        first = choose_reference(dataclasses.replace(plain, feed=start), reference).outputs
        carried = {name: first[output] for name, output in kept.items()}
        second = choose_reference(dataclasses.replace(plain, feed=rest | carried), reference).outputs
    except Error as refusal:  # a mask, say, that must grow with the cache
        return {"passed": None, "error": None, "note": f"the same inputs cannot be run twice: {refusal}"}
    error = worst_error(outputs, {name: second[name] for name in outputs})
    return {"passed": error <= tolerance, "error": finite_or_none(error), "note": ""}


def _with_room(manifest: Manifest, feed: Arrays) -> Arrays:
    """The feed, with any state that would outgrow its range cut short."""
    _, sizes = check_inputs(manifest, feed)
    symbols = {symbol.name: symbol for symbol in manifest.symbols}
    shapes = {tensor.name: tensor.shape for tensor in manifest.inputs}
    largest = {name: symbol.max for name, symbol in symbols.items()}
    cut = dict(feed)
    for state in manifest.state:
        box: list[Any] = []
        for dim, size, after in zip(shapes[state.input], feed[state.input].shape, state.shape):
            excess = max(evaluate(after, largest | sizes) - largest[dim], 0) if dim in symbols else 0
            box.append(slice(max(size - excess, symbols[dim].min) if excess else size))
        cut[state.input] = feed[state.input][(*box, ...)]
    return cut
