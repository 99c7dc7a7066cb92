"""Weights that are quantised in blocks, and packed several to a byte."""

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import option
from gpuconv.importers.onnx.operators.microsoft import contrib
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import FLOAT32, INT32, is_float
from gpuconv.ir.expr import Expr, const, lookup
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Quantized
from gpuconv.ir.shape import describe
from gpuconv.nn.arithmetic import plus, widen
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import axis_index, from_front, gather, reshape, transpose
from gpuconv.nn.quantization import SubByte, block_weights, code_at, dequantize_along, spread, unpack

# What the 16 codes of bitsandbytes stand for: its 4-bit floats, and the normal quantiles of the QLoRA paper.
_FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_NF4 = [
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]
_LEVELS = [[*_FP4, *(-level for level in _FP4)], _NF4]


@contrib("MatMulNBits")
def matmul_n_bits(
    a: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # the least accuracy that will do, of which 4 is int8
    weight_prepacked: int = 0,
) -> Value:
    option("weight_prepacked", weight_prepacked, [0])
    bits, blocks = option("bits", bits, [2, 4, 8]), ix.ceil_div(K, block_size)
    if 0 in packed.shape:  # an omitted projection
        return plus(a.builder.full((*a.shape[:-1], N), 0, a.dtype), bias)
    packed, scales = reshape(packed, (N, blocks * block_size * bits // 8)), reshape(scales, (N, blocks))
    if zeros is not None:
        zeros = reshape(zeros, (N, blocks)) if is_float(zeros.dtype) else unpack(reshape(zeros, (N, -1)), bits, blocks)
    middle = 1 << (bits - 1)
    weights = None
    if groups is None:
        weights = block_weights(packed, bits, (N, K), (1, block_size), scales, zeros or middle, a.dtype)
    if weights is None:
        codes = unpack(packed, bits, K)

        def by_block(x: Value) -> Value:
            return (spread(x, codes, 1, block_size) if groups is None else gather(x, groups, 1)).cast(FLOAT32)

        weights = ((codes.cast(FLOAT32) - (by_block(zeros) if zeros else middle)) * by_block(scales)).cast(a.dtype)
    return plus(matmul(a, transpose(weights, [1, 0]), rounds_to_int8=accuracy_level == 4), bias)


@contrib("MatMulBnb4")
def matmul_bnb4(
    a: Value,
    packed: Value,
    peaks: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,  # changes no result
) -> Value:
    """The weights [N, K] are one run of blocks, and the high half of a byte comes first."""
    levels = a.builder.constant(_LEVELS[option("quant_type", quant_type, [0, 1])], FLOAT32)
    packed, peaks = reshape(packed, [ix.ceil_div(N * K, 2)]), reshape(peaks, [ix.ceil_div(N * K, block_size)])

    def weight(n: Index, k: Index) -> Expr:
        byte, half = ix.divide(n * K + k, 2)
        level = levels[lookup(code_at(packed, 4, [2 * byte + 1 - half]), 16)]
        return (level * peaks[(n * K + k) // block_size].cast(FLOAT32)).cast(a.dtype)

    weights = a.builder.map((N, K), weight)
    return matmul(a, transpose(weights, [1, 0]) if transB else weights)


@contrib("GatherBlockQuantized")
def gather_block_quantized(
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only what is picked is unpacked. An index that is out of range gives zeros, as in onnxruntime."""
    if not isinstance(table, SubByte) and table.dtype != "uint8":
        raise ModelError(f"the table is {table.dtype}, not int4, uint4 or uint8")
    if block_size < 1:
        raise ModelError(f"block_size is {block_size}")
    axis, blocked = axis_index(gather_axis, table.rank), axis_index(quantize_axis, table.rank)
    bits, middle = (8, 0) if isinstance(table, SubByte) else (option("bits", bits, [2, 4, 8]), 1 << (bits - 1))
    shape = (*table.shape[:-1], table.shape[-1] * 8 // bits)
    blocks = [ix.ceil_div(size, block_size) if n == blocked else size for n, size in enumerate(shape)]
    for given, wanted in (scales, blocks), (zeros, [*blocks[:-1], ix.ceil_div(blocks[-1] * bits, 8)]):
        if given is not None and list(given.shape) != wanted:
            raise ModelError(f"scales or zero points {describe(given.shape)} do not fit a table {describe(shape)}")
    weights: Value | None
    if isinstance(table, SubByte):
        weights = dequantize_along(table, scales, zeros, blocked, block_size, scales.dtype)
    else:
        each = tuple(block_size if n == blocked else 1 for n in range(table.rank))
        offsets = middle if zeros is None else unpack(zeros, bits, blocks[-1])
        weights = block_weights(table, bits, shape, each, scales, offsets, scales.dtype)

    def element(*i: Index) -> Expr:
        index = from_front(indices[i[axis : axis + indices.rank]], shape[axis])
        place = [*i[:axis], lookup(index, shape[axis]), *i[axis + indices.rank :]]
        if weights and isinstance(weights.node, Quantized):
            return ops.where((index >= 0) & (index < shape[axis]), weights[place], 0)
        block = [at // block_size if n == blocked else at for n, at in enumerate(place)]
        zero = const(middle, INT32) if zeros is None else code_at(zeros, bits, block)
        scale = widen(scales[block])
        real = (code_at(table, bits, place) - zero).cast(scale.dtype) * scale
        return ops.where((index >= 0) & (index < shape[axis]), real, 0).cast(scales.dtype)

    return table.builder.map((*shape[:axis], *indices.shape, *shape[axis + 1 :]), element)
