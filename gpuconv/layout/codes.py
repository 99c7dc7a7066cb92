"""Keeps quantised weights packed, several to a word. Kernels unpack them as they read."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT16, FLOAT32, INT32, UINT32, Encoding
from gpuconv.ir.expr import Expr, const, index_value
from gpuconv.ir.graph import Graph, Uses, with_loads
from gpuconv.ir.index import Index
from gpuconv.ir.nodes import Codes, Constant, Deferred, Halves, Node, Operand, Quantized, pack_bytes, zero_shift
from gpuconv.ir.shape import axes, flatten, max_elements

PLANES = {3: (2, 1), 5: (4, 1), 6: (4, 2)}  # a width that no word divides is stored as a low and a high plane


def bits_for(span: int) -> int:
    return 4 if span < 16 else 8


def pack_words(codes: np.ndarray, bits: int) -> np.ndarray:
    """Along the last axis, low bits first."""
    packed = pack_bytes(codes, bits)
    if spare := -packed.shape[-1] % 4:
        packed = np.pad(packed, [*[(0, 0)] * (packed.ndim - 1), (0, spare)])
    return np.ascontiguousarray(packed).view("<u4")


def code_at(word: Expr, field: Index, bits: int) -> Expr:
    return (word >> index_value(field * bits, UINT32)) & ((1 << bits) - 1)


def pack_planes(codes: np.ndarray, bits: int) -> np.ndarray:
    """From [..., K] to [..., K / 32, bits]: the words of the low plane, and then those of the high one.

    Byte b of every word belongs to the steps 4q + b, so one shift and one mask get a plane's part of four codes.
    """
    padded = np.pad(codes, [*[(0, 0)] * (codes.ndim - 1), (0, -codes.shape[-1] % 32)])
    quads = np.ascontiguousarray(padded).view("<u4").reshape(*codes.shape[:-1], -1, 8)
    words, below = np.zeros((*quads.shape[:-1], bits), UINT32), 0
    for width in PLANES[bits]:
        for quad in range(8):
            word, shift = divmod(quad * width, 8)
            words[..., below + word] |= (quads[..., quad] >> below & _in_each_byte(width)) << shift
        below += width
    return words


def quad_at(word: Callable[[Index, Index], Expr], k: Index, bits: int) -> Expr:
    """Step k's code and its three neighbours', a byte each. `word` reads what `pack_planes` wrote."""
    parts, run = [], k // 8 % 4
    for below, width in zip((0, PLANES[bits][0]), PLANES[bits]):
        # The shift that depends on the run of 8 steps comes first, so that the run shares it.
        own = word(k // 32, below + run // (4 // width)) >> index_value(run % (4 // width) * 2 * width, UINT32)
        part = (own >> index_value(k // 4 % 2 * width, UINT32)) & _in_each_byte(width)
        parts.append(part << below if below else part)
    return reduce(Expr.__or__, parts)


def _in_each_byte(width: int) -> int:
    return ((1 << width) - 1) * 0x01010101


def _zero_in(scale: Expr, bits: int) -> Expr:
    """As `zeros_in`, before its `zero_shift`: four bits of the scale go below the leading 1.0 of a float."""
    return (((scale.bitcast(UINT32) << 5) & (15 << 18)) | (126 + bits << 23)).bitcast(FLOAT32)


def dequantized(word: Expr, field: Index, bits: int, zero: Expr | None, scale: Expr) -> Expr:
    """The code goes to the top of a float's fraction, which is exact. GPUs convert integers several times slower.

    With no `zero`, the scale holds it.
    """
    moved = (word >> index_value(field * (8 if bits in PLANES else bits), UINT32)) << (23 - bits)
    lifted = ((moved & ((1 << bits) - 1 << 23 - bits)) | (127 + bits << 23)).bitcast(FLOAT32)  # 2^bits + code
    base, shift = (_zero_in(scale, bits), zero_shift(bits)) if zero is None else (zero.cast(FLOAT32), 0)
    return (lifted - (base + ((1 << bits) - shift))) * scale


def table_of(data: np.ndarray, encoding: Encoding | None) -> Node:
    """Scales in an encoding, or zero points, which as whole numbers are packed like codes."""
    if data.dtype.kind in "iu" and data.ndim and data.min() >= 0 and data.max() < 256:
        return Codes(data=data.astype(np.uint8))
    if encoding is Encoding.FLOAT16:
        return Halves(data=data.astype(FLOAT16, copy=False), encoding=encoding)
    return Constant(data=data.astype(FLOAT32, copy=False))


def pack_codes(graph: Graph) -> Graph:
    """What no product has laid out keeps its own order. After this, no node reads `Codes` or `Quantized`."""
    readers: dict[Node, Operand] = {}

    def unpack_codes(node: Node, uses: Uses) -> Node | None:
        if readers.keys().isdisjoint(node.inputs):
            return None
        return with_loads(node, lambda load: readers[load.node].at(load.indices) if load.node in readers else None)

    for kind in Quantized, Codes:  # the first leaves zero points as the second
        readers = {node: _reader(node) for node in graph.nodes if isinstance(node, kind)}
        graph = graph.rewrite(unpack_codes) if readers else graph
    return graph


def _reader(node: Node) -> Operand:
    if isinstance(node, Codes):
        least, data = int(node.data.min()), node.data
        bits = bits_for(int(data.max()) - least)
        code = _words(node, lambda: data.view(np.uint8) - np.uint8(least % 256), bits)
        return Operand(node.shape, code.bitcast(INT32) + least)
    assert isinstance(node, Quantized)
    code = _planes(node) if node.bits in PLANES else _words(node, node.codes, node.bits)

    def value(*i: Index) -> Expr:
        place = [index // size for index, size in zip(i, node.block)]
        scale = table_of(node.scales, node.encoding).at(place)
        if node.zeros_in_scales:
            zero = _zero_in(scale, node.bits) - zero_shift(node.bits)
        else:
            zero = table_of(node.zeros, None).at(place[: node.zeros.ndim])
        return (code.bitcast(INT32).cast(FLOAT32) - zero.cast(FLOAT32)) * scale

    return Operand.trace(node.shape, value)


def _words(node: Node, codes: Callable[[], np.ndarray], bits: int) -> Expr:
    """A code, in the node's own axes."""
    shape = tuple(map(ix.high, node.shape))
    each, row = 32 // bits, len(shape) - 1
    while row and -(length := max_elements(shape[row:])) % each * 8 > length:  # short rows share their words
        row -= 1
    words = Deferred(
        dims=(*shape[:row], -(-max_elements(shape[row:]) // each)),
        element=UINT32,
        compute=lambda: pack_words(codes().reshape(*shape[:row], -1), bits),
        sources=node.sources,
    )

    def code(*i: Index) -> Expr:
        place = flatten(i[row:], shape[row:])
        four = words.at([*i[:row], place // each]) >> index_value(place % each // 4 * 4 * bits, UINT32)
        return _one_of_four(four, place % 4, bits)

    return Operand.trace(shape, code).body


def _planes(node: Quantized) -> Expr:
    words = Deferred(
        dims=(*node.dims[:-1], -(-node.dims[-1] // 32), node.bits),
        element=UINT32,
        compute=lambda: pack_planes(node.codes(), node.bits),
        sources=node.sources,
    )
    *row, k = axes(node.shape)
    return _one_of_four(quad_at(lambda *place: words.at([*row, *place]), k, node.bits), k % 4, 8)


def _one_of_four(word: Expr, field: Index, bits: int) -> Expr:
    """A product moves each lane's field to the top, where WASM could not shift each lane by its own amount."""
    return (word * (const(1, UINT32) << index_value(32 - bits - field * bits, UINT32))) >> (32 - bits)
