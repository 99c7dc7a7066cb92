"""The smallest part of a model that shows a finding, with its inputs and the outputs that it should give."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpuconv.errors import Error
from gpuconv.ir import interpreter
from gpuconv.options import Interface
from gpuconv.profile.samples import Arrays, pack_arrays
from gpuconv.profile.verify.locate import Finding, Search
from gpuconv.profile.verify.subject import compile_model
from gpuconv.profile.verify.tensors import Tensor


@dataclass(frozen=True)
class Reproduction:
    """`files` has no model.onnx where the format is not ONNX: the model itself is then cut at `outputs`."""

    files: dict[str, bytes]
    outputs: list[str]
    nodes: int
    error: float
    confirmed: bool


def reproduce(search: Search, finding: Finding) -> Reproduction:
    """Try ever larger parts, until one shows the mismatch when it is converted and run on its own."""
    search.progress("making a minimal model", 0, None)
    for starts, outputs in _parts(search, finding):
        expected = _expected(search, finding, starts, outputs)
        inputs = {**search.subject.full_feed, **{tensor.name: finding.values[tensor.name] for tensor in starts}}
        try:
            result = _attempt(search, inputs, expected)
        except Error:  # a part may not stand alone, as when a shape becomes one of its inputs
            if starts:
                continue
            raise
        if result.confirmed:
            break
    return result


def _parts(search: Search, finding: Finding) -> Iterator[tuple[list[Tensor], list[str]]]:
    """The node, its kernel, with the kernels on each side, all that comes before it, and the whole model."""
    tensors, tensor = search.tensors, finding.tensor
    end = next((end for end in search.ends if tensor in tensors.span(end, search.ends)[1]), tensor)
    if search.subject.format == "onnx":
        yield tensors.span(tensor, [other for other in tensors.all if other.name in finding.values])[0], [tensor.name]
        starts, _ = tensors.span(end, search.ends)
        yield starts, [end.name]
        reader = next((other for other in search.ends if end in tensors.span(other, search.ends)[0]), end)
        outer = [other for other in search.ends if other is not end and other not in starts]
        yield tensors.span(reader, outer)[0], [reader.name]
    yield [], [end.name]
    yield [], list(search.subject.outputs)


def _expected(search: Search, finding: Finding, starts: list[Tensor], outputs: list[str]) -> Arrays:
    if finding.kind == "import":
        return {name: finding.values[name] for name in outputs}
    if starts:
        tensor = next(tensor for tensor in search.tensors.all if tensor.name == outputs[0])
        values = {start.name: finding.values[start.name] for start in starts}
        return {tensor.name: search.tensors.recompute(tensor, values)[tensor.name].astype(tensor.node.dtype)}
    graph = search.tensors.graph
    wanted = dataclasses.replace(graph, outputs={name: graph.outputs[name] for name in outputs})
    return interpreter.run(wanted, search.subject.feed)


def _attempt(search: Search, inputs: Arrays, expected: Arrays) -> Reproduction:
    subject = search.subject
    files = {}
    model: Any = subject.path
    interface = dataclasses.replace(subject.showing(()), outputs=tuple(expected))
    if subject.format == "onnx":
        from gpuconv.profile.verify.onnx_models import declare, extract

        model, interface = extract(subject.path, inputs, list(expected)), Interface()
        for output in model.graph.output:
            output.CopyFrom(declare(output.name, expected[output.name]))
        _freeze(model, {name: inputs[name] for name in subject.interface.fix})
        files["model.onnx"] = model.SerializeToString()
    else:
        inputs = subject.feed
    bundle = compile_model(model, interface, subject.destination)
    inputs = {tensor.name: inputs[tensor.name] for tensor in bundle.manifest.inputs}
    error = subject.error(bundle, expected, inputs)
    files |= {"inputs.npz": pack_arrays(inputs), "expected.npz": pack_arrays(expected)}
    nodes = len({source for step in bundle.plan().steps for source in step.sources})
    return Reproduction(files, list(expected), nodes, error, error > search.tolerance)


def _freeze(model: Any, constants: Arrays) -> None:
    """Make weights of the inputs that --fix gave, so that the part needs no options."""
    import onnx

    for info in list(model.graph.input):
        if info.name in constants:
            model.graph.initializer.append(onnx.numpy_helper.from_array(constants[info.name], info.name))
            model.graph.input.remove(info)
