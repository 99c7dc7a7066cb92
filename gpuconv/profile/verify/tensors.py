"""A model's intermediate tensors in order, and each one recomputed from the values of those before it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpuconv.bundle.manifest import Step
from gpuconv.errors import Error
from gpuconv.ir import index as ix
from gpuconv.ir.graph import ancestors
from gpuconv.ir.interpreter import Interpreter
from gpuconv.ir.nodes import Input, Node
from gpuconv.profile.samples import Arrays
from gpuconv.profile.verify.subject import Subject


@dataclass(frozen=True)
class Tensor:
    """`source` is the model's node that makes it, and `operator` that node's type, where the format is ONNX."""

    name: str
    source: str
    operator: str | None
    node: Node


class Tensors:
    """Those that depend on an input, producers first. They come from the graph as imported, not as compiled."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        makers = _makers(subject)
        self.graph = subject.graph(list(makers))
        owners: dict[Node, Tensor] = {}
        for name in [*makers, *subject.outputs]:  # the first name wins, so an Identity does not hide its producer
            node = self.graph.outputs[name]
            owners.setdefault(node, Tensor(name, *makers.get(name, (name, None)), node))
        varying: set[Node] = set()
        self.all: list[Tensor] = []
        for node in sorted(self.graph.nodes, key=lambda node: node.serial):
            if isinstance(node, Input) or varying.intersection(node.inputs):
                varying.add(node)
                self.all += [owners[node]] if node in owners and not isinstance(node, Input) else []
        self._owners = {tensor.node: tensor for tensor in self.all}

    def span(self, tensor: Tensor, known: Collection[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """The known tensors that this one is computed from, and those in between, ending with itself."""
        stops = {other.node: other for other in known if other is not tensor}
        nodes = ancestors([tensor.node], stops)
        read = {source for node in nodes for source in node.inputs}
        inside = set(nodes)
        return [t for t in stops.values() if t.node in read], [t for t in self.all if t.node in inside]

    def kernel_results(self, steps: Sequence[Step]) -> list[Tensor]:
        """The tensors at which kernels end. Asking for these alone leaves fusion much as it was."""
        by_source: dict[str, list[Tensor]] = {}
        for tensor in self.all:
            by_source.setdefault(tensor.source, []).append(tensor)
        ends = {self.graph.outputs[name] for name in self.subject.outputs}
        for step in steps:
            fused = [tensor for source in step.sources for tensor in by_source.get(source, [])]
            read = {parent.node for tensor in fused for parent in self._parents(tensor)}
            ends.update(tensor.node for tensor in fused if tensor.node not in read)
        return [tensor for tensor in self.all if tensor.node in ends]

    def _parents(self, tensor: Tensor) -> list[Tensor]:
        nodes = [tensor.node, *ancestors(tensor.node.inputs, self._owners)]
        return [self._owners[source] for node in nodes for source in node.inputs if source in self._owners]

    def recompute(
        self,
        tensor: Tensor,
        values: Mapping[str, np.ndarray],
        *,
        wide: bool = True,
        disturb: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> Arrays:
        """The tensor, and those on the way to it, by the interpreter, from the nearest ones in `values`."""
        feed = self.subject.feed
        sizes = {
            symbol.name: size
            for node in self.graph.inputs
            for dim, size in zip(node.shape, feed[node.name].shape)
            for symbol in ix.symbols(dim)
        }
        interpreter = Interpreter(sizes, wide)
        starts, inside = self.span(tensor, [other for other in self.all if other.name in values])
        given = [*((node, feed[node.name]) for node in self.graph.inputs), *((t.node, values[t.name]) for t in starts)]
        for node, array in given:
            array = np.asarray(array, interpreter.type_for(node.dtype))
            interpreter.values[node] = disturb(array) if array.dtype.kind == "f" else array
        return dict(zip((other.name for other in inside), interpreter.compute([other.node for other in inside])))


def _makers(subject: Subject) -> Mapping[str, tuple[str, str | None]]:
    if subject.format == "onnx":
        from gpuconv.profile.verify.onnx_models import tensor_makers

        makers = tensor_makers(subject.path, subject.outputs)
        return {name: makers[name] for name in _visible(subject, list(makers))}
    # In the other formats, a node has the name of its first result.
    sources = dict.fromkeys(source for node in subject.graph().nodes for source in node.sources)
    return {name: (name, None) for name in _visible(subject, list(sources))}


def _visible(subject: Subject, names: list[str]) -> list[str]:
    """Those that can be outputs. Sequences cannot, for example, nor the tensors inside a branch."""
    try:
        subject.graph(names)
    except Error:
        half = len(names) // 2
        return _visible(subject, names[:half]) + _visible(subject, names[half:]) if half else []
    return names
