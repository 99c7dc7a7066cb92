"""Runs a graph in numpy. It folds constants, and it is the oracle that targets are tested against."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuconv.errors import InputError
from gpuconv.ir import index as ix
from gpuconv.ir.control import Assign, Block, Guard, If, Loop, Read, Store, needs
from gpuconv.ir.dtypes import FLOAT64, DType, is_float
from gpuconv.ir.expr import Check, Choose, Const, Expr, IndexValue, Load, Negative, Op
from gpuconv.ir.graph import Graph, ancestors
from gpuconv.ir.nodes import Map, MatMul, Node, Operand, Reduce, Variable, Weights, neutral
from gpuconv.ir.semantics import REDUCTIONS, compute
from gpuconv.ir.shape import Shape, axis_vars, flatten


def run(graph: Graph, inputs: Mapping[str, np.ndarray], *, wide: bool = False) -> dict[str, np.ndarray]:
    """The graph's outputs. With `wide`, all floats are computed in float64."""
    sizes = {}
    for node in graph.inputs:
        for dim, size in zip(node.shape, np.shape(inputs[node.name]), strict=True):
            sizes.update({symbol.name: size for symbol in ix.symbols(dim)})
    sizes |= {name: ix.evaluate(size, sizes) for name, size in graph.derived.items()}
    return Interpreter(sizes, wide).outputs(graph, inputs)


def evaluate(node: Node) -> np.ndarray:
    """The value of a node that depends on no input. It may be a read-only view of a constant."""
    return Interpreter({}).compute([node])[0]


class Interpreter:
    def __init__(self, sizes: Mapping[str, int], wide: bool = False) -> None:
        self.sizes, self.wide = dict(sizes), wide
        self.values: dict[Node, np.ndarray] = {}

    def type_for(self, dtype: DType) -> DType:
        return FLOAT64 if self.wide and is_float(dtype) else dtype

    def concrete(self, shape: Shape) -> tuple[int, ...]:
        return tuple(ix.evaluate(dim, self.sizes) for dim in shape)

    def outputs(self, graph: Graph, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        for node in graph.inputs:
            self.values[node] = np.asarray(inputs[node.name], self.type_for(node.dtype))
        for slot in graph.nodes:
            if isinstance(slot, Variable):
                self.values[slot] = np.zeros(self.concrete(slot.shape), self.type_for(slot.dtype))
        self.execute(graph.guards + graph.control)
        return dict(zip(graph.outputs, self.compute(list(graph.outputs.values()))))

    def compute(self, roots: list[Node]) -> list[np.ndarray]:
        order = ancestors(roots, self.values)
        readers = Counter([*(source for node in order for source in node.inputs), *roots])
        temporary = set(order)
        for node in order:
            self.values[node] = self._node(node)
            for source in node.inputs:
                readers[source] -= 1
                if not readers[source] and source in temporary:
                    del self.values[source]
        return [self.values[root] for root in roots]

    def execute(self, block: Block) -> None:
        for statement in block:
            known = dict(self.values)
            results = self.compute(list(needs(statement)))
            self.values = known  # the statement may change what those were computed from
            if isinstance(statement, Guard) and ix.evaluate(statement.zero, self.sizes):
                raise InputError(statement.message)
            if isinstance(statement, Read) and (symbol := statement.symbol):
                if not symbol.minimum <= results[0] <= symbol.maximum:
                    raise InputError(f"{statement.message} (it is {results[0]})")
                self.sizes[symbol.name] = int(results[0])
            elif isinstance(statement, Assign):
                computed = dict(zip(needs(statement), results))
                for store in statement.stores:
                    self._store(store, computed)
                self.sizes |= {symbol.name: ix.evaluate(size, self.sizes) for symbol, size in statement.sizes}
            elif isinstance(statement, If):
                self.execute(statement.then if ix.evaluate(statement.condition, self.sizes) else statement.otherwise)
            while isinstance(statement, Loop) and ix.evaluate(statement.condition, self.sizes):
                self.execute(statement.body)

    def _store(self, store: Store, computed: Mapping[Node, np.ndarray]) -> None:
        value = computed[store.value]
        whole = self.values[store.variable] = self.values[store.variable].copy()
        if store.rows:
            whole.reshape(-1, value.shape[1])[computed[store.rows]] = value
        else:
            whole[self.box(store, value)] = value

    def box(self, store: Store, value: np.ndarray) -> tuple[slice, ...]:
        start = self.concrete(store.start or (0,) * value.ndim)
        return tuple(slice(at, at + size) for at, size in zip(start, value.shape))

    def _node(self, node: Node) -> np.ndarray:
        dtype = self.type_for(node.dtype)
        if isinstance(node, Weights):
            return node.values().astype(dtype, copy=False)
        if isinstance(node, Map):
            return self._operand(node.operands[0])
        with np.errstate(all="ignore"):
            if isinstance(node, Reduce):
                data = self._operand(node.operands[0])
                start = neutral(node.op, node.dtype).value if data.size == 0 else None
                total = FLOAT64 if is_float(dtype) else dtype
                over = tuple(range(-node.count, 0))
                return np.asarray(REDUCTIONS[node.op].reduce(data, over, total, initial=start)).astype(dtype)
            if isinstance(node, MatMul):
                return np.matmul(*map(self._operand, node.operands))
        expanded = node.expand()
        self.compute([expanded])
        return self.values.pop(expanded)

    def _operand(self, operand: Operand) -> np.ndarray:
        shape = self.concrete(operand.shape)
        if 0 in shape:
            return np.empty(shape, self.type_for(operand.body.dtype))
        return np.broadcast_to(Grid(self, operand.shape).value(operand.body, np.True_), shape)


class Grid:
    """Evaluates expressions at every position of a shape at once."""

    def __init__(self, interpreter: Interpreter, shape: Shape) -> None:
        self.interpreter, self.variables, self.shape = interpreter, axis_vars(shape), interpreter.concrete(shape)
        self.positions: dict[Any, Any] = dict(interpreter.sizes)
        self.positions.update(zip(self.variables, np.indices(self.shape, sparse=True)))
        self.done: dict[tuple[Expr, int], np.ndarray] = {}
        self.masks: list[Any] = []  # kept alive, because `done` is keyed by their ids

    def value(self, x: Expr, active: Any) -> np.ndarray:
        """`active` marks the positions at which x is really evaluated; checks apply only there."""
        key = (x, id(active))
        if key not in self.done:
            self.done[key] = np.asarray(self._compute(x, active))
        return self.done[key]

    def _compute(self, x: Expr, active: Any) -> Any:
        dtype = self.interpreter.type_for(x.dtype)
        for found in x.lookups:
            last = ix.evaluate(found.extent, self.positions) - 1
            self.positions[found] = np.clip(self.value(found.value, active).astype(np.int64), 0, last)
        if isinstance(x, Const):
            return np.asarray(x.value, dtype)
        if isinstance(x, Op):
            return compute(x.name, [self.value(arg, active) for arg in x.args], dtype)
        if isinstance(x, Load):
            return self._load(x, active)
        if isinstance(x, Choose):
            condition = self.value(x.args[0], active)
            self.masks += (sides := [active & condition, active & ~condition])
            return np.where(condition, self.value(x.args[1], sides[0]), self.value(x.args[2], sides[1]))
        if isinstance(x, Check):
            if (active & ~self.value(x.args[0], active)).any():
                raise InputError(x.message)
            return self.value(x.args[1], active)
        assert isinstance(x, IndexValue | Negative), f"{x} has no value here"
        return self._index(x.index) < 0 if isinstance(x, Negative) else self._index(x.index).astype(dtype)

    def _index(self, index: ix.Index) -> np.ndarray:
        return np.asarray(ix.evaluate(index, self.positions, np.minimum, np.maximum))

    def _load(self, load: Load, active: Any) -> np.ndarray:
        data = self.interpreter.values[load.node]
        if data.size == 0:
            return np.zeros((), data.dtype)
        if (view := self._strided(load, data)) is not None:
            return view
        position = [self._index(index) for index in load.indices]
        for index, extent in zip(position, data.shape):
            outside = (index < 0) | (index >= extent)
            assert not (outside.any() and (active & outside).any()), f"{load} is out of range"
        return data[tuple(np.clip(index, 0, extent - 1) for index, extent in zip(position, data.shape))]

    def _strided(self, load: Load, data: np.ndarray) -> np.ndarray | None:
        """Reshapes, transposes and slices of weights, without copying them or building index arrays."""
        if (
            load.lookups
            or load.symbols
            or any(ix.low(i) < 0 or ix.high(i) >= n for i, n in zip(load.indices, data.shape))
        ):
            return None
        known = {var.index for var in self.variables} | {1}
        steps: Mapping[Any, Any] = ix.coefficients(sum(i * stride for i, stride in zip(load.indices, data.strides)))
        if not known.issuperset(steps):
            steps = ix.coefficients(flatten(load.indices, data.shape) * data.itemsize)
            if not known.issuperset(steps):
                return None
            data = np.ascontiguousarray(data)
        first = data[tuple(slice(ix.evaluate(i, dict.fromkeys(self.variables, 0)), None) for i in load.indices) or ...]
        strides = [steps.get(var.index, 0) for var in self.variables]
        shape = [extent if stride else 1 for extent, stride in zip(self.shape, strides)]
        return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)
