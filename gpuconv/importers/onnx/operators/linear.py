"""Matrix products and convolutions."""

from gpuconv.importers.onnx.table import op
from gpuconv.ir.builder import Value
from gpuconv.nn import linear


@op("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return linear.matmul(a, b)
