"""Interfaces, control flow and refusals."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import gpuconv
from gpuconv.errors import InputError, ModelError, UnsupportedError, UsageError
from gpuconv.importers import import_model
from gpuconv.options import Interface
from tests.importers.tflite.checks import ENGINES, Data, assert_all_close, assert_close, run
from tests.importers.tflite.models import ACTIVATIONS, Fed, Model, options, single
from tests.importers.tflite.runtime import reference

X = Data().floats(2, 3)


def chain():
    model = Model()
    image = model.input(X[:1], name="image", shapeSignature=[-1, 3])
    middle = model.node("TANH", [image], [model.tensor(name="middle")])
    model.graph.outputs = model.node("EXP", middle, [model.tensor(name="result")])
    return model


def branching():
    model = Model()
    inputs = [model.input(np.array([True]), name="flag"), model.input(X, name="x")]
    settings = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    model.graph.outputs = model.node("IF", inputs, [model.tensor(shape=X.shape)], settings)
    for name in "SIN", "COS":
        model.subgraph()
        model.graph.outputs = model.node(name, [model.input(X)], [model.tensor()])
    return model


def looping(turns, body="SIN"):
    model = Model()
    settings = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    results = [model.tensor("int32"), model.tensor(shape=X.shape)]
    model.graph.outputs = model.node("WHILE", [model.add(0), model.input(X)], results, settings)
    model.subgraph()
    count, _ = model.input(np.int32(0)), model.input(X)
    model.graph.outputs = model.node("LESS", [count, model.add(turns)], [model.tensor("bool")])
    model.subgraph()
    count, x = model.input(np.int32(0)), model.input(X)
    model.graph.outputs = [
        *model.node("ADD", [count, model.add(1)], [model.tensor("int32")], options("Add")),
        *model.node(body, [x], [model.tensor()]),
    ]
    return model


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("turns", [0, 3])
def test_a_counted_loop_is_unrolled(turns, engine, tmp_path):
    model = looping(turns)
    path = model.save(tmp_path)
    assert_all_close(run(path, model.feeds, engine), reference(path, model.feeds).values())


@pytest.mark.parametrize("flag", [True, False])
def test_a_fixed_condition_picks_its_branch(flag, tmp_path):
    path = branching().save(tmp_path)
    expected = reference(path, {"flag": np.array([flag]), "x": X})
    assert_all_close(run(path, {"x": X}, fix={"flag": flag}), expected.values())


def test_a_free_axis_has_its_default_size_or_a_range(tmp_path):
    path = chain().save(tmp_path)
    assert import_model(path, Interface()).inputs[0].shape == (1, 3)
    outputs = run(path, {"image": X}, shapes={"image": "N,3"}, dims={"N": (1, 4)})
    assert_all_close(outputs, reference(path, {"image": X}).values())
    with pytest.raises(InputError, match="does not fit"):
        gpuconv.convert(path, shapes={"image": (1, 4)})


def test_output_cuts_the_model_before_an_unknown_operator(tmp_path):
    model = chain()
    model.graph.outputs = model.node("Mystery", model.graph.outputs, [model.tensor()])
    path = model.save(tmp_path)
    assert_close(run(path, {"image": X}, outputs=["middle"])["middle"], np.tanh(X))
    with pytest.raises(UsageError, match="'middle'"):
        gpuconv.convert(path, outputs=["midle"])


def test_a_signature_is_chosen_by_its_key(tmp_path):
    model = chain()
    model.signature("first", {"a": 0}, {"b": 2})
    model.subgraph()
    model.graph.outputs = model.node("COS", [model.input(X)], [model.tensor()])
    model.signature("second", {"angle": 0}, {"cosine": 1})
    path = model.save(tmp_path)
    expected = Interpreter(str(path)).get_signature_runner("second")(angle=X)
    assert_close(run(path, {"angle": X}, outputs=["second"])["cosine"], expected["cosine"])
    assert list(run(path, {"image": X})) == ["result"]


def test_the_format_is_told_from_the_content(tmp_path):
    path = chain().save(tmp_path).rename(tmp_path / "model.onnx")
    assert list(run(path, {"image": X})) == ["result"]


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (looping(3, "Mystery"), UnsupportedError, r"Mystery \(1 node\)"),
        (single("SVDF", [Fed(X)]), UnsupportedError, r"SVDF \(1 node\)"),
        (single("ABS", [Fed(X)], options("Softmax", beta=2.0)), UnsupportedError, "attribute 'beta'"),
        (single("ABS", [Fed(X)], None, ["string"]), UnsupportedError, "type string"),
        (single("TRANSPOSE", [Fed(X), Fed([1, 0])]), UnsupportedError, "axes must follow from constants"),
        (single("RESHAPE", [Fed(X), [4, 2]]), ModelError, "RESHAPE node 't0_2': cannot reshape"),
        (single("MAXIMUM", [Fed(X)]), ModelError, "wrong inputs"),
        (
            single("ADD", [Fed(X), X], options("Add", fusedActivationFunction=ACTIVATIONS.SIGN_BIT)),
            UnsupportedError,
            "SIGN_BIT",
        ),
    ],
)
def test_refusal(model, error, message, tmp_path):
    with pytest.raises(error, match=message):
        gpuconv.convert(model.save(tmp_path))


def test_a_damaged_file_never_gives_a_traceback(tmp_path, random):
    path = single("FULLY_CONNECTED", [Fed(X), X, X[:, 0].copy()], options("FullyConnected")).save(tmp_path)
    whole = path.read_bytes()
    for length in range(8, len(whole) - 16, 16):
        path.write_bytes(whole[:length])
        with pytest.raises(ModelError):
            import_model(path, Interface())
    refused = 0
    for place in range(8, len(whole)):
        path.write_bytes(whole[:place] + random.bytes(1) + whole[place + 1 :])
        try:
            import_model(path, Interface())
        except gpuconv.Error:
            refused += 1
    assert refused > 100
