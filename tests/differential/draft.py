"""A model that grows one node at a time, and that only ever holds well-conditioned nodes.

onnxruntime computes each node as it is added: once as it is, and several times with errors of about 30 ulp put
into every step that rounds. The errors come in opposite pairs, so a near tie falls both ways. A node is turned down
if they change an integer, or move a float far. How far they do move a float is its tolerance, which is zero for
values that were only moved or compared.
"""

from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

ERROR = 4e-6
MAX_TOLERANCE = 3e-4  # as a share of the largest value
MAX_ELEMENTS = 20_000
_PAIRS = 3
_REFUSALS = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.NotImplemented,
    runtime.RuntimeException,
)


class Unfit(Exception):
    """The step does not suit the tensors at hand."""


@dataclass(eq=False)
class Tensor:
    name: str
    values: list  # for each feed: the value, then the same with errors
    constant: bool = False

    def __post_init__(self):
        self.dtype, self.rank = self.values[0][0].dtype, self.values[0][0].ndim
        self.sizes = list(zip(*(copies[0].shape for copies in self.values)))
        # A dimension that varies is the tuple of its sizes in all the feeds.
        self.shape = [sizes if len(set(sizes)) > 1 else sizes[0] for sizes in self.sizes]
        self.least = [min(sizes) for sizes in self.sizes]

    def tolerance(self, feed):
        value, *others = (copy.astype(np.float64) for copy in self.values[feed])
        return max(np.abs(other - value).max(initial=0) for other in others)


class Draft:
    def __init__(self, random, opset, feeds, symbols):
        self.random, self.opset, self.feeds = random, opset, feeds
        self.symbols = symbols  # from a dimension to its name
        self.nodes, self.tensors, self.inputs = [], {}, {}

    def pick(self, *options):
        if not options:
            raise Unfit
        return options[self.random.integers(len(options))]

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def between(self, least, most):
        if least > most:
            raise Unfit
        return int(self.random.integers(least, most + 1))

    def constant(self, data, dtype=None):
        return self._add([[np.asarray(data, dtype)] * (1 + 2 * _PAIRS)] * self.feeds, constant=True)

    def input(self, shape, draw):
        """`draw(shape)` gives the data of one feed."""
        if any(isinstance(dim, tuple) and dim not in self.symbols for dim in shape):
            raise Unfit
        shapes = [[dim[feed] if isinstance(dim, tuple) else dim for dim in shape] for feed in range(self.feeds)]
        tensor = self._add([[np.asarray(draw(sizes))] * (1 + 2 * _PAIRS) for sizes in shapes])
        self.inputs[tensor.name] = tensor
        return tensor

    def _add(self, values, constant=False):
        tensor = Tensor(f"t{len(self.tensors)}", values, constant)
        self.tensors[tensor.name] = tensor
        return tensor

    def node(self, op, *operands, outputs=None, exact=False, **attributes):
        """An operand is a tensor, None, or the data of a constant. `exact` says that the node never rounds."""
        operands = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in operands]
        names = [f"t{len(self.tensors) + n}" for n in range(outputs or 1)]
        node = helper.make_node(op, [x.name if x else "" for x in operands], names, **attributes)
        try:
            values = self._evaluate(node, list(dict.fromkeys(filter(None, operands))), exact)
        except _REFUSALS:
            raise Unfit from None
        results = [self._add([[copy[n] for copy in feed] for feed in values]) for n in range(len(names))]
        if not all(_is_sound(result, feed) for result in results for feed in range(self.feeds)):
            raise Unfit
        self.nodes.append(node)
        return results if outputs else results[0]

    def _evaluate(self, node, operands, exact):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        given = [x for x in operands if not x.constant]
        outputs = list(map(helper.make_empty_tensor_value_info, node.output))
        model = self._model([node], [_describe(x) for x in given], outputs)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

        def run(feed, copy, seed):
            errors, sign = np.random.default_rng([seed, (copy + 1) // 2]), (-1) ** copy

            def disturb(x, floor):
                if exact or not copy or x.dtype.kind != "f":
                    return x
                error = errors.uniform(0.5, 1, x.shape) * np.where(errors.random(x.shape) < 0.5, sign, -sign)
                return np.asarray(x + ERROR * error * (np.abs(x) + floor), x.dtype)

            # Errors in the operands stand for those of a sum that cancels. Near zero, functions err absolutely.
            return [
                disturb(y, 0.25) for y in session.run(None, {x.name: disturb(x.values[feed][copy], 0) for x in given})
            ]

        seeds = self.random.integers(1 << 32, size=self.feeds)
        with np.errstate(all="ignore"):
            return [[run(feed, copy, seed) for copy in range(1 + 2 * _PAIRS)] for feed, seed in enumerate(seeds)]

    def model(self, outputs):
        """The part of the draft that the outputs need."""
        needed, nodes = {x.name for x in outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.insert(0, node)
                needed.update(node.input)
        inputs = [_describe(x, self.symbols) for name, x in self.inputs.items() if name in needed]
        return self._model(nodes, inputs, [_describe(x) for x in outputs])

    def _model(self, nodes, inputs, outputs):
        used = [self.tensors[name] for name in dict.fromkeys(name for node in nodes for name in node.input if name)]
        weights = [numpy_helper.from_array(x.values[0][0], x.name) for x in used if x.constant]
        graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


def _describe(x, symbols=None):
    shape = [None] * x.rank if symbols is None else [symbols.get(dim, dim) for dim in x.shape]
    return helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def _is_sound(x, feed):
    value = x.values[feed][0]
    if value.size > MAX_ELEMENTS or x.rank > 6 or any(copy.shape != value.shape for copy in x.values[feed]):
        return False
    if len({copies[0].ndim for copies in x.values}) > 1 or not all(np.isfinite(c).all() for c in x.values[feed]):
        return False
    largest = np.abs(value.astype(np.float64)).max(initial=0)
    if x.dtype.kind == "f":
        return largest < 1e4 and x.tolerance(feed) <= MAX_TOLERANCE * max(largest, 0.1)
    return largest < 2**30 and x.tolerance(feed) == 0
