"""`--weights`: quantises the weights of products, and tables of embeddings. Activations stay as they are."""

import dataclasses
from functools import cache

import numpy as np

from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.expr import Load, Lookup
from gpuconv.ir.graph import Graph, Uses, with_loads
from gpuconv.ir.index import Poly
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Codes, Constant, Map, MatMul, Node, Operand
from gpuconv.ir.shape import max_elements
from gpuconv.layout.codes import has_codes
from gpuconv.options import Destination
from gpuconv.passes.cleanup import is_static

_MIN_ELEMENTS = 1 << 12
_MIN_TABLE_ROWS = 1 << 10  # a short table, as of positions, saves little and touches every token
_BLOCK = 32
_CHUNK = 1 << 16  # elements at a time, which stay in the processor's cache


def compress_weights(graph: Graph, destination: Destination) -> Graph:
    @cache
    def compressed(weights: Operand) -> Operand:
        """Along the last axis."""
        data = evaluate(Map.of(weights))
        if not np.isfinite(data).all():
            return weights
        block = _BLOCK if destination.weight_bits == 4 else data.shape[-1]
        codes, scales = _quantize(data, destination.weight_bits or 8, block)
        table, factors = Codes(data=codes), Constant(data=scales)
        return Operand.trace(data.shape, lambda *i: table.at(i).cast(FLOAT32) * factors.at([*i[:-1], i[-1] // block]))

    def embedding(load: Load) -> bool:
        node, row = load.node, load.indices[0] if load.indices else 0
        picked = isinstance(row, Poly) and isinstance(row.atom, Lookup)
        table = isinstance(node, Constant) and node.dtype == FLOAT32 and node.data.ndim == 2
        return picked and table and max_elements(node.shape[:1]) >= _MIN_TABLE_ROWS and node.shape[1] >= _BLOCK

    def quantize_weights(node: Node, uses: Uses) -> Node | None:
        if not destination.keep_fp32.isdisjoint(node.sources):
            return None
        if isinstance(node, MatMul) and node.dtype == FLOAT32 and is_static(b := node.operands[1]) and not has_codes(b):
            stored = sum(max_elements(source.shape) for source in b.inputs)
            if _MIN_ELEMENTS <= max_elements(b.shape) <= 4 * stored and b.shape[1] >= _BLOCK:
                weights = compressed(b.transpose([0, 2, 1])).transpose([0, 2, 1])
                node = dataclasses.replace(node, operands=(node.operands[0], weights))
        if any(embedding(load) for operand in node.operands for load in operand.body.loads):
            node = with_loads(node, lambda x: compressed(x.node.read()).at(x.indices) if embedding(x) else None)
        return node

    return graph.rewrite(quantize_weights)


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
