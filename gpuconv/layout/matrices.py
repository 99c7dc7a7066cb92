"""The weights of a product, and the orders in which targets read them."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import FLOAT32, INT32, UINT32, DType, Encoding
from gpuconv.ir.expr import Expr, Load, replace_loads
from gpuconv.ir.index import Index, Var
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Codes, Constant, Deferred, Map, Node, Operand, Quantized
from gpuconv.ir.shape import axes, axis_vars, max_elements
from gpuconv.layout.codes import (
    PLANES,
    bits_for,
    code_at,
    dequantized,
    pack_planes,
    pack_words,
    quad_at,
    table_of,
)

PANEL = 8  # columns that a CPU's inner loop takes at once
_LINE = 32  # words in a line of a GPU's cache


@dataclass(frozen=True)
class Matrix:
    """[G, K, N] of plain numbers, or of codes of `bits` bits. Codes with `scales` stand for floats."""

    shape: tuple[int, ...]
    values: Callable[[], np.ndarray]
    dtype: DType
    encoding: Encoding = Encoding.WORD  # of the numbers, or of the scales
    bits: int = 0
    least: int = 0  # what a code of 0 stands for, among integers
    block: int = 1  # steps of K that share a scale
    scales: np.ndarray | None = None  # [G, K / block, N]
    zeros: np.ndarray | None = None  # like the scales, or one for all; with none, the scales hold them

    @property
    def kind(self) -> tuple[object, ...]:
        """Equal for matrices that can lie side by side."""
        zero = None if self.zeros is None or self.zeros.ndim else self.zeros.item()
        zero = "in the scales" if self.zeros is None else zero
        return self.shape[:2], self.dtype, self.encoding, self.bits, self.least, self.block, zero

    @property
    def bytes(self) -> int:
        return max_elements(self.shape) * (self.bits or self.encoding.bits) // 8

    def laid(self, order: str, *, for_tiles: bool = False) -> Operand:
        """As stored in one of a target's orders. Columns past the last read as anything.

        Matrix × vector reads codes along K. If only tiles read them, each step had better fetch whole lines.
        """
        if self.bits:
            in_lines = for_tiles and order == "rows" and self.shape[2] % _LINE == 0
            return self._laid_codes(PANEL if order == "panels" else _LINE if in_lines else 4)
        count, depth, columns = self.shape
        g, k, n = axes(self.shape)
        if order == "rows":
            stored = self._stored((count, depth, columns + -columns % 4), lambda data: _padded(data, 1, 4))
            return Operand(self.shape, stored.at([g, k, n]))
        if order == "panels":
            stored = self._stored((count, -(-columns // PANEL), depth, PANEL), partial(_in_panels, width=PANEL))
            return Operand(self.shape, stored.at([g, n // PANEL, k, n % PANEL]))
        quads = -(-depth // 4), -(-columns // 4)
        stored = self._stored(
            (count, quads[0], 4, quads[1], 4),
            lambda data: _padded(data, 4, 4).reshape(count, quads[0], 4, quads[1], 4).transpose(0, 1, 4, 3, 2),
        )
        return Operand.trace(
            (count, 4 * quads[0], columns), lambda g, k, n: stored.at([g, k // 4, n % 4, n // 4, k % 4])
        )

    def _stored(self, shape: tuple[int, ...], arrange: Callable[[np.ndarray], np.ndarray]) -> Node:
        return Deferred(dims=shape, element=self.dtype, encoding=self.encoding, compute=lambda: arrange(self.values()))

    def _laid_codes(self, width: int) -> Operand:
        """A word holds steps of K, and a vector four columns' words, so all lanes shift alike. With a `width` of 4, a
        thread that runs along K reads memory in order.

        before:  b[k, n]
        after:   words[n // width, k // 8, n % width] >> k % 8 × 4
        """
        g, k, n = axes(self.shape)
        word, field = self._in_planes(width) if self.bits in PLANES else self._in_words(width)
        if self.scales is None:
            return Operand(self.shape, code_at(word, field, self.bits).bitcast(INT32) + self.least)

        def read(table: np.ndarray, encoding: Encoding | None) -> Expr:
            place = [g, n // width, k // self.block, n % width]
            return table_of(_in_panels(table, width) if table.ndim else table, encoding).at(
                place[: 4 * bool(table.ndim)]
            )

        scale = read(self.scales, self.encoding)
        zero = None if self.zeros is None else read(self.zeros, None)
        return Operand(self.shape, dequantized(word, field, self.bits, zero, scale))

    def _in_words(self, width: int) -> tuple[Expr, Index]:
        (count, depth, columns), each = self.shape, 32 // self.bits
        g, k, n = axes(self.shape)

        def arrange() -> np.ndarray:
            return _in_panels(pack_words(self.values().swapaxes(1, 2), self.bits).swapaxes(1, 2), width)

        words = Deferred(dims=(count, -(-columns // width), -(-depth // each), width), element=UINT32, compute=arrange)
        return words.at([g, n // width, k // each, n % width]), k % each

    def _in_planes(self, width: int) -> tuple[Expr, Index]:
        """All planes are one tensor, [G, N / 4, K / 32, bits, 4], since bindings are scarce."""
        count, depth, columns = self.shape
        g, k, n = axes(self.shape)
        dims = (count, -(-columns // width), -(-depth // 32), self.bits, width)

        def arrange() -> np.ndarray:
            planes = pack_planes(self.values().swapaxes(1, 2), self.bits).reshape(count, columns, -1)
            return _in_panels(planes.swapaxes(1, 2), width).reshape(dims)

        words = Deferred(dims=dims, element=UINT32, compute=arrange)
        return quad_at(lambda *place: words.at([g, n // width, *place, n % width]), k, self.bits), k % 4


def _padded(data: np.ndarray, rows: int, columns: int) -> np.ndarray:
    spare = [(0, 0), (0, -data.shape[1] % rows), (0, -data.shape[2] % columns)]
    return np.pad(data, spare) if spare[1][1] or spare[2][1] else data


def _in_panels(data: np.ndarray, width: int) -> np.ndarray:
    return _padded(data, 1, width).reshape(*data.shape[:2], -1, width).swapaxes(1, 2)


def joined(parts: Sequence[Matrix]) -> Matrix:
    """Side by side. They must be of one `kind`."""
    first = parts[0]

    def tables(name: str) -> np.ndarray | None:
        one = getattr(first, name)
        return one if one is None or not one.ndim else np.concatenate([getattr(part, name) for part in parts], -1)

    return dataclasses.replace(
        first,
        shape=(*first.shape[:2], sum(part.shape[2] for part in parts)),
        values=lambda: np.concatenate([part.values().swapaxes(1, 2) for part in parts], 1).swapaxes(1, 2),
        scales=tables("scales"),
        zeros=tables("zeros"),
    )


def matrix_of(weights: Operand) -> Matrix | None:
    """For a static operand that is plain numbers, one tensor's integer codes, or one quantised tensor."""
    shape, body, sources = tuple(map(ix.high, weights.shape)), weights.body, weights.inputs
    if isinstance(body, Load) and isinstance(body.node, Quantized) and not body.lookups:
        return _quantized(weights, body, body.node)
    if len(sources) == 1 and isinstance(sources[0], Codes) and body.dtype == INT32:
        data = evaluate(Map.of(weights))
        least, span = int(data.min()), int(data.max()) - int(data.min())
        if span < 256:
            return Matrix(
                shape,
                lambda: (evaluate(Map.of(weights)) - least).astype(np.uint8),
                INT32,
                bits=bits_for(span),
                least=least,
            )
    if any(isinstance(source, Codes | Quantized) for source in sources):
        return None
    if not isinstance(body, Load) or not isinstance(body.node, Constant):
        return Matrix(shape, lambda: evaluate(Map.of(weights)), body.dtype)
    return Matrix(shape, partial(_viewed, weights, body, body.node.data), body.dtype, body.node.encoding)


def _viewed(weights: Operand, load: Load, data: np.ndarray) -> np.ndarray:
    """What the operand would read from other data, in that data's own type."""
    raw = Constant(data=data)
    return evaluate(Map.of(Operand(weights.shape, replace_loads(load, lambda x: Load(raw, x.indices)))))


def _quantized(weights: Operand, load: Load, node: Quantized) -> Matrix | None:
    """Only if a scale holds for a stretch of K, as it does unless blocks run along the columns."""
    count, depth, columns = shape = tuple(map(ix.high, weights.shape))
    place: list[Index] = [index // size for index, size in zip(load.indices, node.block)]
    k = axis_vars(weights.shape)[1]
    for block in sorted({depth, *(size for size in node.block if 1 < size < depth)}, reverse=True):
        step, blocks = Var("step", block), -(-depth // block)
        at = {k: Var("block", blocks).index * block + step.index}
        if not any(step in ix.variables(ix.substitute(index, at)) for index in place):
            break
    else:
        return None

    def table(data: np.ndarray) -> np.ndarray:
        if not data.ndim:
            return data
        whole = Operand(weights.shape, Load(Constant(data=data), tuple(place)))
        return evaluate(Map.of(Operand.trace((count, blocks, columns), lambda g, b, n: whole.at([g, b * block, n]))))

    return Matrix(
        shape,
        lambda: _viewed(weights, load, node.codes()),
        FLOAT32,
        node.encoding,
        bits=node.bits,
        block=block,
        scales=table(node.scales),
        zeros=None if node.zeros_in_scales else table(node.zeros),
    )
