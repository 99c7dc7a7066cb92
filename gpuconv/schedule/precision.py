"""Decides which tensors `--precision fp16` stores in 16 bits. Kernels still compute and sum in float32."""

from collections import Counter

import numpy as np

from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.expr import Const, Expr, Op, walk
from gpuconv.ir.nodes import Constant, Foreign, Map, MatMul, Node, Reduce
from gpuconv.options import Destination
from gpuconv.schedule.kernel import Kernel, bindings_needed

_MIN_ELEMENTS = 1 << 12  # biases and norms are small, and sensitive
_LEAST, _MOST = 1e-3, 1e4  # a weight whose largest magnitude lies outside this would lose digits, or come near overflow


def half_weights(kernels: list[Kernel], destination: Destination) -> set[Node]:
    if not destination.half:
        return set()
    exempt = {node for kernel in kernels if _exempt(kernel, destination) for node in kernel.inputs}
    read = {node for kernel in kernels for node in kernel.inputs if isinstance(node, Constant)}
    return {
        node
        for node in read
        if node not in exempt
        and node.dtype == FLOAT32
        and node.data.size >= _MIN_ELEMENTS
        and _LEAST < np.abs(node.data).max() < _MOST
    }


def half_results(kernels: list[Kernel], outputs: set[Node], destination: Destination) -> set[Node]:
    """The intermediates that may be halved: activations, but not masks, attention scores, or partial and long sums."""
    if not destination.half or destination.target != "webgpu":
        return set()
    exempt = {node for kernel in kernels if _exempt(kernel, destination) for node in [*kernel.inputs, kernel.output]}
    for kernel in kernels:
        if not isinstance(kernel.anchor, MatMul) and kernel.anchor.kind != "attention":
            loads = Counter(load.node for load in kernel.anchor.operands[0].body.loads)
            exempt.update(node for node, count in loads.items() if count > 1 and isinstance(node, MatMul))
    chosen: set[Node] = set()
    for kernel in kernels:
        anchor, output = kernel.anchor, kernel.output
        bodies = [kernel.epilogue, *([anchor.body] if isinstance(anchor, Map) else [])]
        others = [load.node for body in bodies for load in body.loads if not isinstance(load.node, Constant)]
        if isinstance(anchor, MatMul):
            ordinary = all(isinstance(source, Constant) for source in anchor.operands[1].inputs)
        elif isinstance(anchor, Reduce):
            ordinary = kernel.kind == "window"
        else:
            ordinary = bool(others) or not isinstance(anchor, Map)
        has_room = bindings_needed(kernel.epilogue, *(o.body for o in anchor.operands)) < destination.max_bindings
        free = output.dtype == FLOAT32 and output not in outputs and output not in exempt and not kernel.partial
        tame = not any(map(_may_be_huge, bodies)) and all(node in chosen or isinstance(node, MatMul) for node in others)
        if free and ordinary and has_room and tame:
            chosen.add(output)
    return chosen


def _exempt(kernel: Kernel, destination: Destination) -> bool:
    return isinstance(kernel.anchor, Foreign) or not destination.keep_fp32.isdisjoint(kernel.sources)


def _may_be_huge(x: Expr) -> bool:
    return any(
        (isinstance(part, Op) and part.name in ("exp", "pow", "sinh", "cosh", "expm1"))
        or (isinstance(part, Const) and part.dtype == FLOAT32 and not abs(part.value) < _MOST)
        for part in walk(x)
    )
