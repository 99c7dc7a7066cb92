"""Under --context, a bundle makes its own masks and positions, and gives only the last position's logits."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Manifest
from gpuconv.importers import import_model
from gpuconv.importers.decoders import names
from gpuconv.ir import interpreter
from gpuconv.options import Interface, Range
from gpuconv.profile.samples import Arrays
from gpuconv.profile.verify.difference import finite_or_none, worst_error
from gpuconv.profile.verify.references import choose_reference
from gpuconv.profile.verify.subject import Subject
from gpuconv.runtime.session import Session


def first_step(manifest: Manifest, context: int) -> Interface:
    """A prompt that leaves room for a token, on an empty cache. A cache of noise would magnify every rounding."""
    most = {symbol.name: symbol.max for symbol in manifest.symbols}
    tokens, *kept = manifest.inputs
    sizes = {dim: 0 for each in kept if not names.is_of_source(each.name) for dim in each.shape if dim in most}
    sizes |= {dim: min(most[dim], context - 1) for dim in tokens.shape if dim in most}
    return Interface(dims={name: Range(size, size) for name, size in sizes.items()})


def as_declared(subject: Subject) -> Subject:
    """The model as its file has it, with all the inputs that the bundle makes for itself."""
    alone = dataclasses.replace(subject.interface, entries={}, images={}, seen=set())
    feed = {name: array for name, array in subject.feed.items() if name != names.COUNTER}
    if made := [name for name in _input_names(subject) if name not in feed]:
        sources = {
            name.replace("past_key_values", "present").replace("past", "present"): tuple(Range(n, n) for n in x.shape)
            for name, x in feed.items()
        }
        graph = import_model(subject.path, dataclasses.replace(alone, outputs=(names.LOGITS, *made), made=sources))
        inputs_only = dataclasses.replace(graph, outputs={name: graph.outputs[name] for name in made}, control=())
        feed |= interpreter.run(inputs_only, {node.name: subject.feed[node.name] for node in graph.inputs})
    return dataclasses.replace(subject, interface=dataclasses.replace(alone, context=None, fix={}), feed=feed)


def _input_names(subject: Subject) -> list[str]:
    if subject.format != "onnx":
        return list(subject.interface.fix)
    from gpuconv.importers.onnx.reader import read_model

    graph = read_model(subject.path).graph
    weights = {tensor.name for tensor in graph.initializer}
    return [info.name for info in graph.input if info.name not in weights]


def last_position(outputs: Mapping[str, np.ndarray]) -> Arrays:
    logits = outputs[names.LOGITS]
    return {names.LOGITS: logits.reshape(1, -1, logits.shape[-1])[:, -1:]}


def check_next_step(subject: Subject, bundle: Bundle, reference: str, tolerance: float) -> dict[str, Any]:
    """The error of one more token, where the device and the reference each keep their own cache."""
    tokens = bundle.manifest.inputs[0].name
    step = {tokens: subject.feed[tokens][:, :1]}
    with Session(bundle, target=subject.destination.target, adapter=subject.adapter) as session:
        session.run(subject.feed)
        outputs = session.run(step)
    kept = {s.input: s.output for s in bundle.manifest.state if s.output and s.input != names.COUNTER}
    first = dataclasses.replace(as_declared(subject), outputs=tuple(kept.values()))
    results = choose_reference(first, reference).outputs
    carried = {name: results[output] for name, output in kept.items()}
    if names.COUNTER in subject.feed:
        carried[names.COUNTER] = np.append(subject.feed[names.COUNTER], subject.feed[tokens]).astype(np.int32)
    second = as_declared(dataclasses.replace(subject, feed=subject.feed | carried | step))
    error = worst_error(outputs, last_position(choose_reference(second, reference).outputs))
    return {"passed": error <= tolerance, "error": finite_or_none(error), "note": ""}
