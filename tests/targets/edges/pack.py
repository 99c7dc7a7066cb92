"""Many ONNX nodes in one model, so that one conversion tests them all."""

import numpy as np
from onnx import helper, numpy_helper

import gpuconv
from tests.graphs import reference


class Pack:
    """An operand is an array, which becomes an input; the name of a tensor; None; or the data of a constant."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.inputs, self.constants = opset, [], [], []
        self.feed, self.expected = {}, {}

    def input(self, array, shape=None):
        name = next((name for name, known in self.feed.items() if known is array), f"x{len(self.feed)}")
        if name not in self.feed:
            self.feed[name] = array
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            self.inputs.append(helper.make_tensor_value_info(name, kind, shape or array.shape))
        return name

    def constant(self, data):
        """Python's floats become float32."""
        array = np.asarray(data)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op, *operands, outputs=1, **attributes):
        names = [
            ""
            if x is None
            else x
            if isinstance(x, str)
            else self.input(x)
            if type(x) is np.ndarray
            else self.constant(x)
            for x in operands
        ]
        results = [f"{op}{attributes or ''} #{len(self.nodes)}.{n}" for n in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def output(self, op, *operands, equals=None, **attributes):
        """A node whose results are checked: against `equals`, or else against onnxruntime."""
        results = self.node(op, *operands, **attributes)
        if isinstance(results, str):
            self.expected[results] = equals
        else:
            self.expected.update(zip(results, equals or [None] * len(results), strict=True))
        return results

    @property
    def model(self):
        outputs = list(map(helper.make_empty_tensor_value_info, self.expected))
        graph = helper.make_graph(self.nodes, "pack", self.inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def session(self, target, **options):
        return gpuconv.Session(gpuconv.convert(self.model, targets=[target], **options))

    def check(self, target, rtol=2e-5, atol=1e-6, **options):
        with self.session(target, **options) as session:
            self.compare(session, self.feed, rtol, atol)

    def compare(self, session, feed, rtol=2e-5, atol=1e-6):
        """Integers must be equal, and NaN and infinities must be in the same places."""
        given = {name: value for name, value in self.expected.items() if value is not None}
        wanted = given if len(given) == len(self.expected) else reference(self.model, feed) | given
        wrong = []
        for name, actual in session.run(feed).items():
            floats = actual.dtype.kind == "f"
            with np.errstate(over="ignore"):
                expected = np.asarray(wanted[name], actual.dtype if floats else None)
            if actual.shape != expected.shape:
                wrong.append(f"{name} has the shape {actual.shape}, not {expected.shape}")
                continue
            off = ~np.isclose(actual, expected, rtol, atol, equal_nan=True) if floats else actual != expected
            if off.any():
                wrong.append(f"{name} at {np.argwhere(off)[:4].tolist()} is {actual[off][:4]}, not {expected[off][:4]}")
        assert not wrong, "\n".join(wrong)
