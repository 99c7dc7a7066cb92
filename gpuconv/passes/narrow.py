"""Brings every value to a type that devices compute in: float32, int32, uint32 or bool.

Small integers keep their wrap-around. 64-bit types become 32-bit, and a value that does not fit is an
error, at conversion for a constant and at run time for anything else.
"""

import dataclasses

import numpy as np

from gpuconv.errors import UnsupportedError
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, UINT32, DType, device_type, is_float, is_integer
from gpuconv.ir.expr import Choose, Const, Expr, IndexValue, Load, Negative, Op, Param, const, index_value, lookup, walk
from gpuconv.ir.graph import Graph, with_inputs
from gpuconv.ir.nodes import Codes, Constant, Conv, Halves, Input, Map, MatMul, Node, Operand, Quantized, Reduce
from gpuconv.passes import overflow

_LEAST_HALF, _MOST_HALF, _INFINITY = 0x38800000, 0x477FE000, 0x7F800000  # as the bits of a float32
_MIN_CODES = 1 << 12
_MAY_OVERFLOW = frozenset(["add", "sub", "mul", "neg", "abs", "pow", "shl", "cast", "bitcast", "not", "div"])


def narrow(graph: Graph) -> Graph:
    replaced: dict[Node, Node] = {}
    wide = {node.dtype.name for node in [*graph.inputs, *graph.nodes] if node.dtype.itemsize == 8 and _is_data(node)}
    exact = _read_exactly(graph)
    for node in dict.fromkeys([*graph.inputs, *graph.nodes]):
        parts = [part for operand in node.operands for part in walk(operand.body)]
        types = {node.dtype, *(part.dtype for part in parts)}
        plain = all(dtype == device_type(dtype) for dtype in types) and not any(map(_may_wrap, parts))
        new = with_inputs(node, replaced) if plain else _narrow_node(node, replaced, node in exact)
        if new is not node:
            replaced[node] = new
    notices = [
        f"{name} is computed as {device_type(np.dtype(name))}; a value that does not fit is an error"
        if name != "float64"
        else "float64 is computed as float32, which keeps about 7 digits; a value that is too large is an error"
        for name in sorted(wide)
    ]
    return dataclasses.replace(graph.replacing(replaced), notices=(*graph.notices, *notices))


def _read_exactly(graph: Graph) -> set[Node]:
    """The float16 tensors that are not only added and multiplied. Those operations keep 32 bits of their own results,
    so rounding a cast for their sake would cost time and gain no agreement."""
    exact = set(graph.roots)
    for node in reversed(graph.nodes):
        if isinstance(node, MatMul | Conv) or not any(source.dtype == FLOAT16 for source in node.inputs):
            continue
        pending = [(operand.body, node in exact or not isinstance(node, Map)) for operand in node.operands]
        seen = set()
        while pending:
            x, matters = pair = pending.pop()
            if isinstance(x, Load) and matters:
                exact.add(x.node)
            if pair not in seen and x.loads:
                seen.add(pair)
                rounds = x.name not in ("add", "mul") if isinstance(x, Op) else matters
                pending += ((child, rounds) for child in x.children)
    return exact


def _is_data(node: Node) -> bool:
    """Constants and sizes are known to fit, or are refused."""
    return is_float(node.dtype) or isinstance(node, Input) or bool(node.inputs)


def _may_wrap(x: Expr) -> bool:
    return any(overflow.may_wrap(index, isinstance(x, Load)) for index in x.indices)


def _narrow_node(node: Node, replaced: dict[Node, Node], exact: bool) -> Node:
    dtype = device_type(node.dtype)
    where = node.sources[-1] if node.sources else "a constant"
    if isinstance(node, Input):
        return dataclasses.replace(node, element=dtype, declared=node.dtype)
    if isinstance(node, Quantized):
        return dataclasses.replace(node, element=dtype)
    if isinstance(node, Constant):
        if is_integer(node.dtype) and node.dtype.itemsize == 1 and node.data.size >= _MIN_CODES:
            return Codes(data=node.data, sources=node.sources)
        if node.dtype == FLOAT16 and node.data.size >= _MIN_CODES:
            return Halves(data=node.data, sources=node.sources)
        overflow.require_fit(node.data, where)
        return dataclasses.replace(node, data=node.data.astype(dtype))
    _require_positions_fit(node, where)
    convert = _Converter(replaced, where)
    body = node.body if isinstance(node, Map) else None
    if not exact and isinstance(body, Op) and (body.name, body.dtype, body.args[0].dtype) == ("cast", FLOAT16, FLOAT32):
        return dataclasses.replace(node, operands=(Operand(node.shape, convert(body.args[0])),))
    new = dataclasses.replace(node, operands=tuple(Operand(o.shape, convert(o.body)) for o in node.operands))
    sums = isinstance(node, MatMul | Conv) or (isinstance(node, Reduce) and node.op in ("add", "mul"))
    if sums and node.dtype.itemsize == 8:
        return Map.of(Operand(node.shape, overflow.checked_sum(new, node.dtype, where)))
    return Map.of(Operand(node.shape, _wrap(new.read().body, node.dtype))) if sums and is_integer(node.dtype) else new


def _require_positions_fit(node: Node, where: str) -> None:
    """A constant range is never stored, so its ends stand for its data. Under a `Choose` they may never be reached."""
    parts = [part for operand in node.operands for part in walk(operand.body)]
    for x in parts if not any(isinstance(part, Choose) for part in parts) else ():
        if isinstance(x, IndexValue) and _may_wrap(x):
            moving = [atoms for atoms, _ in x.index.terms if atoms]
            if not x.symbols and all(len(atoms) == 1 and type(atoms[0]) is ix.Var for atoms in moving):
                overflow.require_fit(np.clip([float(x.index.low), x.index.high], -(2**62), 2**62).astype(int), where)


class _Converter:
    def __init__(self, replaced: dict[Node, Node], where: str) -> None:
        self.replaced, self.where = replaced, where
        self.done: dict[Expr, Expr] = {}

    def __call__(self, x: Expr) -> Expr:
        if x not in self.done:
            self.done[x] = self._convert(x)
        return self.done[x]

    def _convert(self, x: Expr) -> Expr:
        dtype = device_type(x.dtype)
        if isinstance(x, IndexValue | Negative) and _may_wrap(x):
            number = self(overflow.spelled_out(x.index))
            return number < 0 if isinstance(x, Negative) else _wrap(number.cast(dtype), x.dtype)
        lookups = {found: lookup(self(found.value), found.extent) for found in x.lookups}
        indices = [ix.substitute(index, lookups) for index in x.indices]
        if isinstance(x, Const):
            overflow.require_fit(np.asarray(x.value, x.dtype), self.where)
            return const(x.value, dtype)
        if isinstance(x, Param):
            return Param(x.number, dtype)
        if isinstance(x, IndexValue):
            return _wrap(index_value(indices[0], dtype), x.dtype)
        if isinstance(x, Load):
            for axis, index in enumerate(x.indices):
                if overflow.may_wrap(index, True):
                    indices[axis] = lookup(self(overflow.spelled_out(index)), x.node.shape[axis])
            return self.replaced.get(x.node, x.node).at(indices)
        if isinstance(x, Op):
            return self._operation(x)
        return x.rebuild([self(arg) for arg in x.args], indices)

    def _operation(self, x: Op) -> Expr:
        args = [self(overflow.saturated(arg, x.name)) for arg in x.args]
        if x.name == "bitcast" and x.dtype.itemsize != 4 and (is_float(x.dtype) or is_float(x.args[0].dtype)):
            raise UnsupportedError(
                f"{self.where}: the bits of {x.args[0].dtype} cannot be read as {x.dtype} on a device"
            )
        result = Expr.apply(x.name, *args, dtype=device_type(x.dtype))
        if x.name == "cast" and x.dtype == FLOAT16:
            return _round_to_float16(result)
        if x.name == "cast" and x.dtype == BFLOAT16:
            return _round_to_bfloat16(result)
        if isinstance(result, IndexValue) and x.dtype.itemsize >= 4:
            return result
        result = overflow.checked_operation(x, args, result, self.where)
        return _wrap(result, x.dtype) if x.name in _MAY_OVERFLOW else result


def _wrap(x: Expr, dtype: DType) -> Expr:
    if not is_integer(dtype) or dtype.itemsize >= 4:
        return x
    bits = 8 * dtype.itemsize
    return x & ((1 << bits) - 1) if dtype.kind == "u" else (x << (32 - bits)) >> (32 - bits)


def _round_to_bfloat16(x: Expr) -> Expr:
    """The nearest bfloat16, which is the upper half of a float32."""
    bits = x.bitcast(UINT32)
    return ops.where(ops.isnan(x), x, ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).bitcast(FLOAT32))


def unrounded(x: Expr) -> Expr:
    """What was cast to float16, if that is the last thing that the expression does."""
    if not (isinstance(x, Op) and x.name == "bitcast" and x.dtype == FLOAT32):
        return x
    sources = (part.args[0] for part in walk(x) if isinstance(part, Op) and part.name == "bitcast")
    return next((each for each in sources if each.dtype == FLOAT32 and _round_to_float16(each) is x), x)


def _round_to_float16(x: Expr) -> Expr:
    """The nearest float16, as a float32. It works on the bits, since shader compilers mishandle infinities."""
    bits = x.bitcast(UINT32)
    size = bits & 0x7FFFFFFF
    normal = (size + 0xFFF + ((size >> 13) & 1)) & 0xFFFFE000
    tiny = ops.round_even(ops.minimum(size, _LEAST_HALF).bitcast(FLOAT32) * 2.0**24) * 2.0**-24
    finite = ops.where(size < _LEAST_HALF, tiny.bitcast(UINT32), normal)
    rounded = ops.where(normal > _MOST_HALF, ops.maximum(size, _INFINITY), finite)  # NaN lies above infinity
    return (rounded | (bits & 0x80000000)).bitcast(FLOAT32)
