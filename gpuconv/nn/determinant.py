"""Determinants, by Gaussian elimination with partial pivoting."""

from gpuconv.errors import ModelError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.expr import Expr, index_value, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.shape import describe
from gpuconv.nn.reduction import arg_extreme


def determinant(x: Value) -> Value:
    """Of each matrix in the last two axes."""
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        raise ModelError(f"a tensor of shape {describe(x.shape)} does not hold square matrices")
    result = x.builder.full(x.shape[:-2], 1, x.dtype)
    for _ in range(ix.fixed(x.shape[-1], "the size of the matrix")):
        factor, x = _eliminate(x)
        result *= factor
    return result


def _eliminate(x: Value) -> tuple[Value, Value]:
    """A factor and a matrix with one row and column less, whose determinant times the factor is x's."""
    builder, batch, size = x.builder, x.shape[:-2], x.shape[-1]
    best = arg_extreme("max", builder.map(x.shape[:-1], lambda *i: abs(x[*i, 0])), -1)
    top = builder.map(x.shape[:-1], lambda *i: x[*i[:-1], lookup(best[i[:-1]], size), i[-1]])

    def remaining(*i: Index) -> Expr:
        *matrix, row, column = i
        source = lookup(ops.where(ops.equal(best[matrix], row + 1), 0, index_value(row + 1)), size)
        pivot = top[*matrix, 0]
        multiple = ops.where(ops.equal(pivot, 0), 0, x[*matrix, source, 0] / pivot)
        return x[*matrix, source, column + 1] - multiple * top[*matrix, column + 1]

    factor = builder.map(batch, lambda *i: ops.where(ops.equal(best[i], 0), top[*i, 0], -top[*i, 0]))
    return factor, builder.map((*batch, size - 1, size - 1), remaining)
