"""Matrix products."""

from gpuconv.errors import ModelError
from gpuconv.importers.onnx.table import op
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import is_float
from gpuconv.nn import linear
from gpuconv.nn.arithmetic import as_float, widen
from gpuconv.nn.determinant import determinant
from gpuconv.nn.einsum import einsum
from gpuconv.nn.movement import move_axis


@op("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return linear.matmul(a, b)


@op("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,  # opset 6 must ask for what later ones always do
) -> Value:
    if b.rank != 2:
        raise ModelError(f"B must be a matrix, not a tensor of rank {b.rank}")
    y = linear.matmul(move_axis(a, -1, -2) if transA and a.rank > 1 else a, move_axis(b, 1, 0) if transB else b)
    if not is_float(y.dtype) and not (alpha.is_integer() and beta.is_integer()):
        y = as_float(y)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y += c.cast(y.dtype) if beta == 1 else c.cast(y.dtype) * beta
    return y.cast(a.dtype)


@op("Einsum")
def einsum_(*operands: Value, equation: str) -> Value:
    return einsum(equation, operands)


@op("Det")
def det(x: Value) -> Value:
    return determinant(widen(x)).cast(x.dtype)
