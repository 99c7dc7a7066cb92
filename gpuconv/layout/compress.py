"""`--weights`: quantises the weights of products, and tables of embeddings. Activations stay as they are."""

import dataclasses
from collections import Counter

import numpy as np

from gpuconv.ir.dtypes import FLOAT16, FLOAT32
from gpuconv.ir.graph import Graph, Uses, with_loads
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Codes, Map, MatMul, Node, Operand, Quantized, pack_bytes
from gpuconv.ir.shape import max_elements
from gpuconv.layout.tables import embeddings, transposed_table
from gpuconv.options import Destination
from gpuconv.passes.cleanup import is_static

_MIN_ELEMENTS = 1 << 12
_BLOCK = 32
_CHUNK = 1 << 16  # elements at a time, which stay in the processor's cache


def compress_weights(graph: Graph, destination: Destination, fired: Counter[str]) -> Graph:
    bits, done = destination.weight_bits or 0, dict[Operand, Node | None]()

    def compressed(weights: Operand) -> Node | None:
        """Along the last axis."""
        if weights not in done:
            plain = not any(isinstance(source, Codes | Quantized) for source in weights.inputs)
            finite = plain and np.isfinite(data := evaluate(Map.of(weights))).all()
            done[weights] = _quantized(data, bits, _BLOCK if bits == 4 else data.shape[-1]) if finite else None
        return done[weights]

    def quantize_weights(node: Node, uses: Uses) -> Node | None:
        if not destination.keep_fp32.isdisjoint(node.sources):
            return None
        if tables := {x.node: new for x in embeddings(node) if (new := compressed(x.node.read()))}:
            return with_loads(node, lambda x: tables[x.node].at(x.indices) if x.node in tables else None)
        if not isinstance(node, MatMul) or node.dtype != FLOAT32:
            return None
        a, b = node.operands
        held = sum(max_elements(source.shape) for source in b.inputs)
        if not is_static(b) or b.shape[1] < _BLOCK or not _MIN_ELEMENTS <= max_elements(b.shape) <= 4 * held:
            return None
        table = transposed_table(b)
        if not (new := compressed(table.read() if table else b.transpose([0, 2, 1]))):
            return None
        right = Operand.trace(b.shape, lambda g, k, n: new.at([g, n, k][-len(new.shape) :]))
        return dataclasses.replace(node, operands=(a, right))

    return graph.rewrite(quantize_weights, fired) if bits else graph


def _quantized(data: np.ndarray, bits: int, block: int) -> Quantized:
    codes, scales = _quantize(data, bits, block)
    sizes = np.abs(scales[scales != 0])
    if sizes.size and np.median(sizes) / 8 >= 2**-14 and sizes.max() < 2**15:
        scales = scales.astype(FLOAT16)  # which moves a weight by far less than its code does
    zero = 1 << bits - 1
    packed, blocks = pack_bytes(codes.view(np.uint8) + np.uint8(zero), bits), (1,) * (data.ndim - 1) + (block,)
    return Quantized(dims=data.shape, packed=packed, bits=bits, block=blocks, scales=scales, zeros=np.array(zero))


def _quantize(data: np.ndarray, bits: int, block: int) -> tuple[np.ndarray, np.ndarray]:
    """Signed codes, and a scale for each block of the last axis: of a few tried, the one with the least error."""
    *outer, length = data.shape
    blocks = np.pad(data, [*[(0, 0)] * len(outer), (0, -length % block)]).reshape(-1, block)
    codes, scales = np.empty(blocks.shape, np.int8), np.empty(len(blocks), np.float32)
    half, step = 1 << (bits - 1), max(_CHUNK // block, 1)
    for start in range(0, len(blocks), step):
        part = blocks[start : start + step]
        peak = np.take_along_axis(part, np.abs(part).argmax(1)[:, None], 1)
        unit = part / np.where(peak, peak, 1)
        best = np.full(len(part), -1, np.float32)
        for stretch in (0, -0.8, -0.4, 0.4, 0.8) if bits == 4 else (0,):  # the peak lands at or near the lowest code
            trial = np.clip(np.rint(unit * -(half + stretch)), -half, half - 1)
            along, size = (trial * unit).sum(1), np.maximum((trial * trial).sum(1), 1)
            better = (explained := along * along / size) > best
            best[better] = explained[better]
            codes[start : start + step][better] = trial[better]
            scales[start : start + step][better] = (along / size * peak[:, 0])[better]
    return codes.reshape(*outer, -1)[..., :length], scales.reshape(*outer, -1)
