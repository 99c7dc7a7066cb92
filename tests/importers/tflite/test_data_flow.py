"""Branches and loops that only a run can decide. Each model is converted once, and fed to go different ways."""

import numpy as np
import pytest

import gpuconv
from tests.importers.tflite.checks import EVERYWHERE, Data, assert_all_close, runner
from tests.importers.tflite.models import Model, options
from tests.importers.tflite.runtime import reference
from tests.importers.tflite.test_graph import X, branching

W = Data().floats(3, 3)
WHILE = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)


def one(model, name, inputs, settings=None, dtype="float32"):
    return model.node(name, inputs, [model.tensor(dtype)], settings)[0]


def uneven():
    """The condition is computed, and the sides differ in shape."""
    model = Model()
    x = model.input(X, name="x")
    total = one(model, "SUM", [x, model.add([0, 1])], options("Reducer"))
    flag = one(model, "GREATER", [total, model.add(0.0)], dtype="bool")
    model.graph.outputs = [one(model, "IF", [flag, x], options("If", thenSubgraphIndex=1, elseSubgraphIndex=2))]
    model.subgraph()
    model.graph.outputs = [one(model, "TRANSPOSE", [model.input(X), model.add([1, 0])])]
    model.subgraph()
    model.graph.outputs = [one(model, "EXP", [model.input(X)])]
    return model


def decoding():
    """Adds a row to its result on each trip, from weights that go round the loop."""
    model, carried = Model(), [np.int32(0), np.int32(0), X[:1], W]
    first = [model.add(0), model.input(np.int32(0), name="turns"), model.input(X[:1], name="x"), model.add(W)]
    results = [model.tensor(x.dtype, x.shape, name=name) for x, name in zip(carried, ["count", "end", "rows", "w"])]
    model.graph.outputs = model.node("WHILE", first, results, WHILE)[::2]
    model.subgraph()
    count, end, _, _ = map(model.input, carried)
    model.graph.outputs = [one(model, "LESS", [count, end], dtype="bool")]
    model.subgraph()
    count, end, rows, w = map(model.input, carried)
    place = one(model, "RESHAPE", [count, model.add([1])], dtype="int32")
    last = one(model, "GATHER", [rows, place], options("Gather"))
    row = one(model, "FULLY_CONNECTED", [last, w, -1], options("FullyConnected"))
    longer = one(model, "CONCATENATION", [rows, one(model, "TANH", [row])], options("Concatenation"))
    model.graph.outputs = [one(model, "ADD", [count, model.add(1)], options("Add"), "int32"), end, longer, w]
    return model


CASES = {
    "a flag": (branching(), [{"flag": np.array([flag])} for flag in (True, False)]),
    "uneven": (uneven(), [{"x": X}, {"x": -X}]),
    "decoding": (decoding(), [{"turns": np.array(turns, np.int32)} for turns in (3, 0, 5)]),
}


@pytest.mark.parametrize("engine", EVERYWHERE)
@pytest.mark.parametrize("name", CASES)
def test_model(name, engine, tmp_path):
    model, ways = CASES[name]
    path = model.save(tmp_path)
    with runner(path, engine) as run:
        for way in ways:
            assert_all_close(run(model.feeds | way), reference(path, model.feeds | way).values())


def test_any_result_of_a_loop_names_its_bound(tmp_path):
    model = decoding()
    with runner(model.save(tmp_path), "wasm", bounds={"rows": 4}) as run:
        assert run(model.feeds | {"turns": np.int32(3)})["rows"].shape == (4, 3)
        with pytest.raises(gpuconv.InputError, match=r"outside its bound, 0\.\.4"):
            run(model.feeds | {"turns": np.int32(4)})
