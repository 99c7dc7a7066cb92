"""`--weights`: quantises the weights of products, and tables of embeddings. Activations stay as they are."""

import dataclasses

import numpy as np

from gpuconv.ir.dtypes import FLOAT32
from gpuconv.ir.expr import Load, Lookup
from gpuconv.ir.graph import Uses, with_loads
from gpuconv.ir.index import Poly
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Codes, Constant, Map, Node, Operand
from gpuconv.ir.shape import max_elements
from gpuconv.layout.codes import has_codes
from gpuconv.options import Destination
from gpuconv.passes.cleanup import is_static

_MIN_ELEMENTS = 1 << 12
_MIN_TABLE_ROWS = 1 << 10  # a short table, as of positions, saves little and touches every token
_BLOCK = 32
_CHUNK = 1 << 16  # elements at a time, which stay in the processor's cache


class Compressor:
    """Without `--weights`, it changes nothing."""

    def __init__(self, destination: Destination) -> None:
        self._bits, self._kept = destination.weight_bits or 0, destination.keep_fp32
        self._done: dict[Operand, Operand] = {}

    def product(self, node: Node) -> Node:
        a, b = node.operands
        if not self._applies(node) or node.dtype != FLOAT32 or not is_static(b) or has_codes(b) or b.shape[1] < _BLOCK:
            return node
        if not _MIN_ELEMENTS <= max_elements(b.shape) <= 4 * sum(max_elements(source.shape) for source in b.inputs):
            return node
        return dataclasses.replace(node, operands=(a, self._compressed(b.transpose([0, 2, 1])).transpose([0, 2, 1])))

    def quantize_tables(self, node: Node, uses: Uses) -> Node | None:
        if not self._applies(node) or not (loads := embeddings(node)):
            return None
        return with_loads(node, lambda x: self._compressed(x.node.read()).at(x.indices) if x in loads else None)

    def _applies(self, node: Node) -> bool:
        return bool(self._bits) and self._kept.isdisjoint(node.sources)

    def _compressed(self, weights: Operand) -> Operand:
        """Along the last axis."""
        if weights not in self._done and np.isfinite(data := evaluate(Map.of(weights))).all():
            block = _BLOCK if self._bits == 4 else data.shape[-1]
            codes, scales = _quantize(data, self._bits, block)
            table, factors = Codes(data=codes), Constant(data=scales)
            self._done[weights] = Operand.trace(
                data.shape, lambda *i: table.at(i).cast(FLOAT32) * factors.at([*i[:-1], i[-1] // block])
            )
        return self._done.get(weights, weights)


def embeddings(node: Node) -> list[Load]:
    """The node's loads of whole rows, picked by data, from a large table of floats."""

    def picks(load: Load) -> bool:
        table, row = load.node, load.indices[0] if load.indices else 0
        if not isinstance(table, Constant) or table.dtype != FLOAT32 or table.data.ndim != 2:
            return False
        large = len(table.data) >= _MIN_TABLE_ROWS and table.data.shape[1] >= _BLOCK
        return large and isinstance(row, Poly) and isinstance(row.atom, Lookup)

    return [load for operand in node.operands for load in operand.body.loads if picks(load)]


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
