"""Keeps quantised weights packed, four or eight to a word. Kernels unpack them as they read."""

import operator
from collections.abc import Callable

import numpy as np

from gpuconv.ir import index as ix
from gpuconv.ir.dtypes import INT32, UINT32
from gpuconv.ir.expr import Choose, Expr, Load, const, index_value, transform
from gpuconv.ir.graph import Graph, Uses, with_loads
from gpuconv.ir.index import Call, Index, Var
from gpuconv.ir.interpreter import evaluate
from gpuconv.ir.nodes import Codes, Constant, Map, Node, Operand
from gpuconv.ir.shape import axes, axis_vars, flatten, max_elements

_WIDEST_READ = 8  # kernels may read this far past the end of a row or a column


def has_codes(operand: Operand) -> bool:
    return any(isinstance(source, Codes) for source in operand.inputs)


def rearranged(weights: Operand, lay: Callable[[Operand], Operand]) -> Operand:
    """Quantised weights [G, K, N], with the codes arranged by `lay`, and the scales in the order they are read."""
    tables = {}
    for part in _table_reads(weights.body):
        grains = [_grain(part, var) for var in axis_vars(weights.shape)]
        shape = [ix.high(ix.ceil_div(size, grain)) for size, grain in zip(weights.shape, grains)]
        if max_elements(shape) > 8 * max_elements(part.loads[0].node.shape):
            continue
        table = Operand(weights.shape, part)
        data = evaluate(Map.of(Operand.trace(shape, lambda *i, t=table, g=grains: t.at([*map(operator.mul, i, g)]))))
        least = int(data.min()) if part.dtype == INT32 else 0
        small = part.dtype == INT32 and int(data.max()) - least < 256
        if small and tuple(shape[1:]) == weights.shape[1:]:
            codes = Codes(data=(data - least).astype(np.uint8))
            tables[part] = lay(Operand(weights.shape, codes.at(axes(weights.shape)))).body + least
        else:
            spare = [(0, 0), *((0, -size % _WIDEST_READ * (size > 1)) for size in shape[1:])]
            data = np.pad((data - least).astype(np.uint8) if small else data, spare)
            read = (Codes if small else Constant)(data=data).at([i // g for i, g in zip(axes(weights.shape), grains)])
            tables[part] = read + least if small else read
    return Operand(weights.shape, _swap(weights.body, tables))


def _table_reads(x: Expr) -> list[Expr]:
    """Each load, with whatever only unpacks it. What lies behind a condition may be out of range, and is left."""
    if isinstance(x, Choose) or not x.loads:
        return []
    if len(x.loads) == 1 and (isinstance(x, Load) or (x.dtype == INT32 and isinstance(x.loads[0].node, Codes))):
        return [x]
    return list(dict.fromkeys(part for arg in x.args for part in _table_reads(arg)))


def _swap(x: Expr, tables: dict[Expr, Expr]) -> Expr:
    """From the top down, since one part may hold another's load."""
    if x in tables or isinstance(x, Choose) or not x.loads:
        return tables.get(x, x)
    return x.rebuild([_swap(arg, tables) for arg in x.args], x.indices)


def _grain(x: Expr, var: Var) -> Index:
    """For how many steps of the variable x stands still, as a block's scale does."""
    if var not in x.variables:
        return var.extent
    atoms = (atom for index in x.loads[0].indices for monomial, _ in ix.terms(index) for atom in monomial)
    for size in sorted({ix.high(a.b) for a in atoms if isinstance(a, Call) and a.op == "//" and var in a.variables}):
        for grain in size, size // 2, size // 4:  # zero points are themselves packed, a few to a byte
            step = Var("step", max(grain, 2))
            block = Var("block", ix.ceil_div(var.extent, max(grain, 1))).index
            if grain > 2 and step not in transform(x, {var: block * grain + step.index}).variables:
                return grain
    return 1


def pack_codes(graph: Graph) -> Graph:
    """After this, no node reads `Codes`."""
    readers: dict[Node, Operand] = {}

    def unpack_codes(node: Node, uses: Uses) -> Node | None:
        if isinstance(node, Codes):
            readers[node] = _words(node)
        if not any(source in readers for source in node.inputs):
            return None
        return with_loads(node, lambda load: readers[load.node].at(load.indices) if load.node in readers else None)

    return graph.rewrite(unpack_codes)


def _words(node: Codes) -> Operand:
    least, shape = int(node.data.min()), node.data.shape
    bits = 4 if int(node.data.max()) - least < 16 else 8
    each, row = 32 // bits, len(shape) - 1
    while row and -(length := max_elements(shape[row:])) % each * 8 > length:  # short rows share their words
        row -= 1
    fields = (node.data.view(np.uint8) - np.uint8(least % 256)).reshape(*shape[:row], -1)
    fields = np.pad(fields, [*[(0, 0)] * row, (0, -fields.shape[-1] % each)])
    packed = fields if bits == 8 else fields[..., ::2] | fields[..., 1::2] << 4
    words = Constant(data=np.ascontiguousarray(packed).view("<u4"), sources=node.sources)

    def code(*i: Index) -> Expr:
        place = flatten(i[row:], shape[row:])
        four = words.at([*i[:row], place // each]) >> index_value(place % each // 4 * 16, UINT32)
        # A product moves each lane's field to the top, where WASM could not shift each lane by its own amount.
        lift = const(1, UINT32) << index_value(32 - bits - place % 4 * bits, UINT32)
        return ((four * lift) >> (32 - bits)).bitcast(INT32) + least

    return Operand.trace(shape, code)
