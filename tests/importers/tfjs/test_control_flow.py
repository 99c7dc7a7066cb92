"""Both forms of control flow, with their tensor arrays and lists, give what TF.js gives."""

from functools import partial

import numpy as np
import pytest

import gpuconv
from gpuconv.errors import ModelError, UnsupportedError
from tests.importers.tfjs.models import FLOAT, Fed, Model, shape
from tests.importers.tfjs.runtime import run_jobs
from tests.importers.tflite.checks import ENGINES, Data, assert_all_close, run

X = Data().floats(3, 2)
ELEMENTS = {"element_dtype": FLOAT}
ARRAY = {"dtype": FLOAT, "element_shape": shape(2), "identical_element_shapes": True, "clear_after_read": False}


def dataflow_loop(model, frame, turns, start, body):
    """`body(count, value, enter)` gives the next value, where `enter` brings one in from outside."""
    enter = partial(model.node, "Enter", frame_name=frame)
    merges = [model.node("Merge", enter(first), f"{frame}/next_{n}") for n, first in enumerate([0, start])]
    going = model.node("LoopCond", model.node("Less", merges[0], enter(turns, is_constant=True)))
    switches = [model.node("Switch", merge, going) for merge in merges]
    count, value = (model.node("Identity", f"{switch}:1") for switch in switches)
    model.node(
        "NextIteration", model.node("Add", count, model.constant(np.int32(1), f"^{count}")), name=f"{frame}/next_0"
    )
    model.node("NextIteration", body(count, value, partial(enter, is_constant=True)), name=f"{frame}/next_1")
    return model.node("Exit", switches[1])


def switched(model, condition):
    switch = model.node("Switch", Fed(X), condition)
    pivot = model.node("Identity", f"{switch}:1")
    other = model.node("Mul", model.node("Cos", switch), 2.0)
    return [model.node("Merge", model.node("Sin", pivot), other)]


def counted(model, turns):
    return [dataflow_loop(model, "loop", turns, Fed(X), lambda _, x, __: model.node("Cos", x))]


def nested(model):
    def outer(count, x, _):
        return dataflow_loop(model, "inner", model.node("Add", count, 1), x, lambda _, y, __: model.node("Cos", y))

    return [dataflow_loop(model, "outer", 2, Fed(X), outer)]


def mapped(model):
    source, target = (model.node("TensorArrayV3", 3, **ARRAY) for _ in range(2))
    filled = model.node("TensorArrayScatterV3", source, [2, 0, 1], Fed(X), f"{source}:1")

    def body(count, flow, enter):
        row = model.node("TensorArrayReadV3", enter(source), count, enter(filled), dtype=FLOAT)
        return model.node("TensorArrayWriteV3", enter(target), count, model.node("Sin", row), flow)

    flow = dataflow_loop(model, "loop", 3, f"{target}:1", body)
    return [
        model.node("TensorArrayGatherV3", target, [1, 0, 2], flow, dtype=FLOAT, element_shape=shape(2)),
        model.node("TensorArraySizeV3", target, flow),
    ]


def split_array(model):
    array = model.node("TensorArrayV3", 3, **ARRAY | {"element_shape": shape(1, 2)})
    flow = model.node("TensorArraySplitV3", array, Fed(X), [1, 1, 1], f"{array}:1")
    return [model.node("TensorArrayConcatV3", array, flow, dtype=FLOAT)]


def functional_branch(model, condition, operator="StatelessIf"):
    yes = model.function("yes", ["x"], lambda: [model.node("Sin", "x") + ":y:0"])
    no = model.function("no", ["x"], lambda: [model.node("Cos", "x") + ":y:0"])
    return [model.node(operator, condition, Fed(X), then_branch=yes, else_branch=no)]


def functional_loop(model, operator="While", step="Sin"):
    def body():
        row = model.node("TensorListGetItem", "rows", "n", [2], **ELEMENTS)
        total = model.node(step, model.node("AddV2", "total", f"{row}:item:0") + ":z:0") + ":y:0"
        stored = model.node("TensorListSetItem", "totals", "n", total, **ELEMENTS)
        return [
            model.node("AddV2", "n", 1) + ":z:0",
            total,
            model.node("Identity", "rows"),
            f"{stored}:output_handle:0",
        ]

    state = ["n", "total", "rows", "totals"]
    functions = {
        "cond": model.function("cond", state, lambda: [model.node("Less", "n", 3) + ":z:0"]),
        "body": model.function("body", state, body),
    }
    rows = model.node("TensorListFromTensor", Fed(X), [2], **ELEMENTS)
    loop = model.node(operator, 0, X[0], rows, model.node("TensorListReserve", [2], 3, **ELEMENTS), **functions)
    return [model.node("TensorListStack", f"{loop}:3", [2], num_elements=3, **ELEMENTS)]


def scattered(model):
    items = model.node("TensorListScatterV2", Fed(X), [2, 0, 1], [2], 3, **ELEMENTS)
    shorter = model.node("TensorListResize", items, 2)
    return [model.node("TensorListGather", items, [1, 2], [2], **ELEMENTS), model.node("TensorListLength", shorter)]


def split_list(model):
    items = model.node("TensorListSplit", Fed(X), [1, 2], [1, 1, 1], **ELEMENTS)
    return [model.node("TensorListConcat", items, element_shape=shape(1, 2), **ELEMENTS)]


def made(build, *arguments):
    model = Model()
    model.outputs = build(model, *arguments)
    return model


MODELS = {
    "-".join([build.__name__, *map(str, arguments)]): made(build, *arguments)
    for build, *arguments in [
        *((build, flag) for build in (switched, functional_branch) for flag in (True, False)),
        (functional_branch, True, "If"),
        (counted, 0),
        (counted, 4),
        (functional_loop, "While"),
        (functional_loop, "StatelessWhile"),
        *((build,) for build in (mapped, split_array, scattered)),
    ]
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("control")
    jobs = {name: model.job(folder / name) for name, model in MODELS.items()}
    return jobs, run_jobs(jobs)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", MODELS)
def test_model(name, engine, saved):
    jobs, expected = saved
    assert_all_close(run(jobs[name]["model"], jobs[name]["inputs"], engine), expected[name])


def constant_branch(model, condition):
    switch = model.node("Switch", Fed(X), condition)
    return [model.node("Merge", model.constant(X * 3, "^" + model.node("Identity", f"{switch}:1")), switch)]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (made(nested), np.cos(np.cos(np.cos(X)))),
        (made(split_list), X),
        (made(constant_branch, True), X * 3),
        (made(constant_branch, False), X),
    ],
)
def test_what_tfjs_runs_wrongly(model, expected, tmp_path):
    assert_all_close(run(model.save(tmp_path), model.feeds), [expected])


def test_a_list_is_a_stack(tmp_path):
    """TF.js gives the element as the first output of a pop. Graphs are written for TensorFlow's order."""
    model = Model()
    items = model.node("EmptyTensorList", [3, 2], -1, **ELEMENTS)
    for item in Fed(X), Fed(X * 2):
        items = model.node("TensorListPushBack", items, item, **ELEMENTS)
    popped = model.node("TensorListPopBack", items, [3, 2], **ELEMENTS)
    model.outputs = [f"{popped}:1", model.node("TensorListStack", popped, [3, 2], **ELEMENTS)]
    assert_all_close(run(model.save(tmp_path), model.feeds), [X * 2, X[None]])


@pytest.mark.parametrize("turns", [1500, 2100])
def test_a_long_loop_is_unrolled_without_a_deep_stack_or_left_to_the_run(turns, tmp_path):
    model = made(lambda model: [dataflow_loop(model, "loop", turns, Fed(X), lambda _, x, __: model.node("Sin", x))])
    expected = X
    for _ in range(turns):
        expected = np.sin(expected)
    assert_all_close(run(model.save(tmp_path), model.feeds), [expected])


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (made(lambda model: [model.node("Abs", model.node("Switch", Fed(X), Fed(True)))]), ModelError, "may not be"),
        (made(functional_loop, "While", "Mystery"), UnsupportedError, r"Mystery \(1 node\)"),
        (made(lambda model: counted(model, 2) and ["loop/next_1"]), ModelError, "inside its loop"),
        (made(lambda model: [model.node("Abs", "self", name="self")]), ModelError, "cycle"),
    ],
)
def test_refusal(model, error, message, tmp_path):
    with pytest.raises(error, match=message):
        gpuconv.convert(model.save(tmp_path))
