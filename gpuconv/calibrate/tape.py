"""Reverse-mode differentiation of the IR, in numpy. Heavy nodes are differentiated as they expand."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from gpuconv.ir import index as ix
from gpuconv.ir.control import Store
from gpuconv.ir.dtypes import FLOAT64, is_float
from gpuconv.ir.expr import Check, Choose, Expr, Load, Op, walk
from gpuconv.ir.graph import Graph
from gpuconv.ir.interpreter import Grid, Interpreter
from gpuconv.ir.nodes import Map, MatMul, Node, Operand, Reduce, Weights
from gpuconv.ir.semantics import compute

_MOST_BYTES = 3 << 29
_ROUNDINGS = ("cast", "round", "floor", "ceil", "trunc")  # small errors pass through these on average
_STEP = 1e-6


class TooLargeError(Exception):
    """A run's tensors do not all fit in the memory that calibration allows itself."""


class Tape(Interpreter):
    """Runs graphs in float64, and remembers every tensor that depends on a `watched` node.

    Tensors are known by their arrays, so gradients follow state from one run to the next, and through loops.
    On the way back, `on_node` gets each watched node with its gradient and the mean square of its first input,
    and `on_load` gets each table that such a node reads with the gradient and the values of what it read.
    """

    def __init__(
        self,
        watched: Mapping[Node, object],
        on_node: Callable[[Node, np.ndarray, float], None],
        on_load: Callable[[Node, np.ndarray, np.ndarray], None],
    ) -> None:
        super().__init__({}, wide=True)
        self._watched, self._on_node, self._on_load = watched, on_node, on_load
        self._steps: list[tuple[Node | Store, dict[Any, np.ndarray], dict[str, int], np.ndarray]] = []
        self._gradients: dict[int, np.ndarray | None] = {}  # by the id of each array that has one
        self._bytes = 0

    def run(self, graph: Graph, inputs: Mapping[str, np.ndarray], sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
        self.sizes, self.values = dict(sizes), {}
        return self.outputs(graph, inputs)

    def add(self, array: np.ndarray, gradient: np.ndarray) -> None:
        if id(array) in self._gradients:
            known = self._gradients[id(array)]
            self._gradients[id(array)] = gradient if known is None else known + gradient

    def backward(self) -> None:
        with np.errstate(all="ignore"):
            while self._steps:
                step, self.values, self.sizes, result = self._steps.pop()
                is_whole = isinstance(step, Store | Map | Reduce | MatMul)  # or its parts come next, with that result
                if (gradient := (self._gradients.pop if is_whole else self._gradients.get)(id(result))) is None:
                    continue
                if isinstance(step, Store):
                    self._back_through_store(step, gradient)
                    continue
                if step in self._watched and step.operands[1:]:
                    self._on_node(step, gradient, float(np.mean(np.square(self._operand(step.operands[0])))))
                for operand, part in self._parts(step, result, gradient):
                    self._back_through(operand, part, step in self._watched)

    def _node(self, node: Node) -> np.ndarray:
        if isinstance(node, Weights):
            return node.values() if is_float(node.dtype) else super()._node(node)  # widened only where they are used
        inputs = {source: self.values[source] for source in node.inputs}
        if isinstance(node, MatMul):
            result = np.broadcast_to(np.matmul(*map(self._factor, node.operands)), self.concrete(node.shape))
        else:
            result = super()._node(node)
        if is_float(node.dtype) and (node in self._watched or any(map(self._is_live, inputs.values()))):
            self._record(node, inputs, result)
        return result

    def _factor(self, operand: Operand) -> np.ndarray:
        """Without the batch axes along which it repeats, which widening would copy."""
        x = self._operand(operand)
        own = x[tuple(slice(None if stride else 1) for stride in x.strides[:-2])]
        return own.astype(self.type_for(operand.body.dtype), copy=False)

    def _store(self, store: Store, computed: Mapping[Node, np.ndarray]) -> None:
        inputs = {"old": self.values[store.variable], "value": computed[store.value]}
        super()._store(store, computed)
        if not store.rows and any(map(self._is_live, inputs.values())):
            self._record(store, inputs, self.values[store.variable])

    def _is_live(self, array: np.ndarray) -> bool:
        return id(array) in self._gradients

    def _record(self, step: Node | Store, inputs: dict[Any, np.ndarray], result: np.ndarray) -> None:
        self._bytes += result.nbytes * (not self._is_live(result))
        if self._bytes > _MOST_BYTES:
            raise TooLargeError
        self._gradients[id(result)] = None
        self._steps.append((step, inputs, dict(self.sizes), result))

    def _back_through_store(self, store: Store, gradient: np.ndarray) -> None:
        inputs: Any = self.values
        box, rest = self.box(store, inputs["value"]), np.array(gradient)
        self.add(inputs["value"], gradient[box])
        rest[box] = 0
        self.add(inputs["old"], rest)

    def _parts(self, node: Node, result: np.ndarray, gradient: np.ndarray) -> Iterator[tuple[Operand, np.ndarray]]:
        """The gradient of each operand."""
        if isinstance(node, Map):
            yield node.operands[0], gradient
        elif isinstance(node, Reduce):
            wider = (..., *[None] * node.count)
            part, whole = gradient[wider], result[wider]
            if node.op != "add":
                terms = self._operand(node.operands[0])
                share = whole / terms if node.op == "mul" else terms == whole
                ties = 1 if node.op == "mul" else share.sum(tuple(range(-node.count, 0)), keepdims=True)
                part = part * share / ties
            yield node.operands[0], np.broadcast_to(part, self.concrete(node.operands[0].shape))
        elif isinstance(node, MatMul):
            a, b = node.operands
            if any(self._is_live(self.values[source]) for source in a.inputs):
                yield a, gradient @ self._factor(b).swapaxes(-1, -2)
            if any(self._is_live(self.values[source]) for source in b.inputs):
                yield b, self._factor(a).swapaxes(-1, -2) @ gradient

    def _back_through(self, operand: Operand, gradient: np.ndarray, watched: bool) -> None:
        def matters(x: Expr) -> bool:
            live = (self._is_live(self.values[load.node]) or (watched and load.lookups) for load in x.loads)
            return is_float(x.dtype) and any(live)

        if not gradient.size or not matters(operand.body):
            return
        grid, gradients = Grid(self, operand.shape), {operand.body: gradient}

        def value(x: Expr) -> np.ndarray:
            return grid.value(x, np.False_)  # which checks nothing, as the way forward has done that

        for x in sorted(walk(operand.body), key=lambda x: -x.depth):
            if (part := gradients.pop(x, None)) is None:
                continue
            if isinstance(x, Load):
                read = value(x) if x.lookups else None
                if read is not None and watched and isinstance(x.node, Weights):
                    self._on_load(x.node, _finite(part), read)
                elif self._is_live(data := self.values[x.node]):
                    self.add(data, _finite(part) if x is _whole(x, operand) else _scattered(part, x, data, grid))
            for number, arg in enumerate(x.args):
                if matters(arg):
                    slope = _slope(x, number, value)
                    own = part if slope is None else part * slope
                    gradients[arg] = gradients[arg] + own if arg in gradients else own


def _whole(load: Load, operand: Operand) -> Expr | None:
    return load.node.read().body if load.node.shape == operand.shape else None


def _finite(gradient: np.ndarray) -> np.ndarray:
    """The side that a choice did not take may have had no slope."""
    return gradient if np.isfinite(gradient).all() else np.nan_to_num(gradient, nan=0, posinf=0, neginf=0)


def _scattered(gradient: np.ndarray, load: Load, data: np.ndarray, grid: Grid) -> np.ndarray:
    """Each element gets the sum over the places that read it."""
    offsets = np.zeros([1] * gradient.ndim, np.int64)
    for index, extent in zip(load.indices, data.shape):
        offsets = offsets * extent + np.clip(ix.evaluate(index, grid.positions, np.minimum, np.maximum), 0, extent - 1)
    repeated = tuple(axis for axis, size in enumerate(offsets.shape) if size < gradient.shape[axis])
    sums = _finite(gradient).sum(repeated, keepdims=True) if repeated else _finite(gradient)
    return np.bincount(offsets.ravel(), sums.ravel(), math.prod(data.shape)).reshape(data.shape)


def _slope(x: Expr, number: int, value: Callable[[Expr], np.ndarray]) -> Any:
    """Of x by that argument, or None for 1. A central difference serves every function that is not listed."""
    name = x.name if isinstance(x, Op) else "select" if isinstance(x, Choose) else ""
    if isinstance(x, Check) or name in ("add", *_ROUNDINGS) or (name, number) == ("sub", 0):
        return None
    if name == "select":
        return value(x.args[0]) == (number == 1)
    if name in ("sub", "neg", "mul"):
        return value(x.args[1 - number]) if name == "mul" else -1
    args = [np.asarray(value(arg), FLOAT64) for arg in x.args]
    if name in ("max", "min"):
        return (value(x) == args[0]) == (number == 0)
    step = _STEP * np.maximum(np.abs(args[number]), _STEP)
    up, down = (compute(name, [*args[:number], args[number] + h, *args[number + 1 :]], FLOAT64) for h in (step, -step))
    return (up - down) / (2 * step)
