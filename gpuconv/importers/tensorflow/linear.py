"""Matrix products."""

from gpuconv.importers.tensorflow.table import op
from gpuconv.ir.builder import Value
from gpuconv.nn import einsum, linear
from gpuconv.nn.movement import move_axis


@op("MatMul")
def matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    return linear.matmul(move_axis(a, -1, -2) if transpose_a else a, move_axis(b, -1, -2) if transpose_b else b)


@op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(a: Value, b: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    return matmul(a, b, transpose_a=adj_x, transpose_b=adj_y)


@op("Einsum")
def contract(*operands: Value, equation: str) -> Value:
    return einsum.einsum(equation, operands)
