"""The keys under which measured choices are kept."""

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import Encoding, is_float
from gpuconv.ir.expr import Choose
from gpuconv.ir.few_rows import AttentionParts, MatVec
from gpuconv.ir.graph import Graph
from gpuconv.ir.nodes import Attention, MatMul, Node, Operand, Weights
from gpuconv.ir.shape import max_elements
from gpuconv.layout.axis_order import innermost_axis
from gpuconv.options import Destination
from gpuconv.schedule.tiling.tiles import Choice


def signature(node: Node, destination: Destination) -> str:
    """What a measured choice depends on. Kernels of any model that agree in this share their choice."""
    if isinstance(node, MatVec):  # as the product that it was made of
        node = MatMul(operands=(node.left, node.rights[0]), encoding=node.encoding)
        return f"few {_shapes(node, destination)} {_encoding(node.operands[1])}"
    if isinstance(node, AttentionParts):
        node = Attention(operands=node.operands)
    if isinstance(node, Attention):  # whose result is small, and whose parts have an encoding of their own
        return f"{_shapes(node, destination)} {' '.join(map(_encoding, node.operands))}"
    return f"{_shapes(node, destination)} {' '.join(map(_encoding, node.operands))} -> {node.encoding.label}"


def _shapes(node: Node, destination: Destination) -> str:
    """The whole key in version 1 of the tuning file, whose entries apply to every encoding."""
    shapes = (
        " ".join(str(dim) if isinstance(dim, int) else f"{ix.low(dim)}..{ix.high(dim)}" for dim in o.shape)
        for o in node.operands
    )
    reads = (
        f"{innermost_axis(o)}{'p' if isinstance(o.body, Choose) else ''}"
        for o in node.operands[: 2 if isinstance(node, MatMul) else 0]
    )
    limits = destination.limits
    checks = "checked" if destination.bounds_checks else "unchecked"
    device = f"{limits.max_workgroup_invocations}/{limits.max_workgroup_bytes}/{checks}"
    return f"{node.kind} {node.dtype} [{']['.join(shapes)}] {' '.join(reads)} {device}"


def stored_bits(operand: Operand) -> int:
    """Of each element, in the largest tensor that the operand reads. Codes count without their scales."""
    source = max(operand.inputs, key=lambda node: node.max_bytes, default=None)
    if isinstance(source, Weights) and not is_float(source.dtype) and source.dtype != operand.body.dtype:
        return min(max(32 * max_elements(source.shape) // max(max_elements(operand.shape), 1), 1), 32)
    return source.encoding.bits if source else 32


def _encoding(operand: Operand) -> str:
    bits = stored_bits(operand)
    return next((encoding.label for encoding in Encoding if encoding.bits == bits), f"codes{bits}")


def measured(node: Node, destination: Destination) -> Choice | None:
    tuning = destination.tuning
    return (tuning.get(signature(node, destination)) or tuning.get(_shapes(node, destination))) if tuning else None


def is_tuned_as_a_whole(graph: Graph, destination: Destination) -> bool:
    """Version 1 measured one tile for all of a range, and a class of sizes would not find that."""
    ranged = (node for node in graph.nodes if node.operands and node.symbols) if destination.tuning else ()
    return any(destination.tuning.get(_shapes(node, destination)) for node in ranged)
