"""State is no output, so it shows only in the run after the one that wrote it."""

import dataclasses
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Manifest, evaluate
from gpuconv.errors import Error
from gpuconv.profile.samples import Arrays
from gpuconv.profile.sizes import agreeing_sizes
from gpuconv.profile.verify.difference import finite_or_none, worst_error
from gpuconv.profile.verify.references import choose_reference
from gpuconv.profile.verify.subject import Subject
from gpuconv.runtime.feed import check_inputs
from gpuconv.runtime.session import Session


def check_state(subject: Subject, bundle: Bundle, reference: str, tolerance: float) -> dict[str, Any]:
    """The error of a second run on the same inputs, where the device and the reference each keep their own state."""
    kept = {state.input: state.output for state in bundle.manifest.state}
    start, later = _two_runs(bundle.manifest, subject.feed)
    rest = {name: array for name, array in later.items() if name not in kept}
    plain = dataclasses.replace(
        subject, interface=dataclasses.replace(subject.interface, state={}), outputs=(*subject.outputs, *kept.values())
    )
    try:
        with Session(bundle, target=subject.destination.target, adapter=subject.adapter) as session:
            session.run(start)
            outputs = session.run(rest)
        if kept == subject.variables:
            second = choose_reference(dataclasses.replace(subject, feed=start, runs=2), reference).outputs
        else:
            first = choose_reference(dataclasses.replace(plain, feed=start), reference).outputs
            carried = {name: first[output] for name, output in kept.items()}
            second = choose_reference(dataclasses.replace(plain, feed=rest | carried), reference).outputs
    except Error as refusal:  # the ranges may leave no room for a second run
        return {"passed": None, "error": None, "note": f"the model cannot be run twice: {refusal}"}
    error = worst_error(outputs, {name: second[name] for name in outputs})
    return {"passed": error <= tolerance, "error": finite_or_none(error), "note": ""}


def _two_runs(manifest: Manifest, feed: Arrays) -> tuple[Arrays, Arrays]:
    """The feed at the sizes of two runs in a row: with room for the state to grow, and with any mask grown to match."""
    symbols = {symbol.name: symbol for symbol in manifest.symbols}
    shapes = {tensor.name: tensor.shape for tensor in manifest.inputs}
    grown = {
        dim: after
        for state in manifest.state
        for dim, after in zip(shapes[state.input], state.shape)
        if isinstance(dim, str)
    }
    first = {name: symbol.max for name, symbol in symbols.items()} | check_inputs(manifest, feed)[1]
    for dim, after in grown.items():
        symbol = symbols[dim]
        room = min(first[dim] // 2, symbol.max - (evaluate(after, first) - first[dim]))  # half leaves a mask room too
        first[dim] = max(range(symbol.min, room + 1, symbol.step), default=symbol.min)
    first = agreeing_sizes(manifest, first, grown)
    second = agreeing_sizes(manifest, first | {dim: evaluate(after, first) for dim, after in grown.items()}, grown)

    def resized(sizes: dict[str, int]) -> Arrays:
        return {name: _resized(feed[name], [evaluate(dim, sizes) for dim in shape]) for name, shape in shapes.items()}

    return resized(first), resized(second)


def _resized(array: np.ndarray, shape: list[int]) -> np.ndarray:
    """Cut short, or with its last entries repeated."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    for axis, size in enumerate(shape):
        array = array.take(np.arange(size), axis, mode="clip")
    return array
