"""Branches and loops that only a run can decide. Each model is converted once, and fed to go different ways."""

from functools import partial

import numpy as np
import pytest

import gpuconv
from gpuconv.importers import import_model
from gpuconv.ir.control import If, Loop, Read, statements
from gpuconv.options import Interface
from tests.importers.tfjs.models import FLOAT, Fed, shape
from tests.importers.tfjs.runtime import run_jobs
from tests.importers.tfjs.test_control_flow import (
    ARRAY,
    ELEMENTS,
    counted,
    dataflow_loop,
    functional_branch,
    made,
    switched,
)
from tests.importers.tflite.checks import EVERYWHERE, Data, as_array, assert_all_close, runner

X, W = Data().floats(5, 2), Data().floats(2, 2)
FLAGS, COUNTS = [[True], [False]], [[3], [0], [5], [1]]


def cond(model, scope, condition, x, then, otherwise):
    switch = model.node("Switch", x, condition)
    pairs = zip(otherwise(switch), then(model.node("Identity", f"{switch}:1")))
    return [model.node("Merge", *pair, name=f"{scope}/Merge_{n}") for n, pair in enumerate(pairs)]


def two_results(model, flag):
    """The sides differ in shape, one shares a product between its results, and a second branch follows."""
    flag = model.add(flag)

    def then(x):
        product = model.node("MatMul", x, W, transpose_a=False, transpose_b=False, name="product")
        return [model.node("Sin", product), model.node("Sum", product, [0])]

    def otherwise(x):
        return [model.node("Tile", x, [2, 1]), model.node("Max", x, [1])]

    a, b = cond(model, "cond", flag, Fed(X), then, otherwise)
    return [a, *cond(model, "again", flag, b, *(lambda x, f=f: [model.node(f, x)] for f in ("Abs", "Neg")))]


def nested_branches(model, outer, inner):
    outer, inner = model.add(outer), model.add(inner)

    def then(x):
        flag = model.node("Identity", model.node("Switch", inner, outer) + ":1")
        return cond(model, "a/b", flag, x, *(lambda y, f=f: [model.node(f, y)] for f in ("Sin", "Cos")))

    return cond(model, "a", outer, Fed(X), then, lambda x: [model.node("Exp", x)])


def guarded(model, index):
    """The side that is not taken would read out of range."""
    index = model.add(index)
    inside = model.node("Less", index, 5)
    switch, place = model.node("Switch", Fed(X), inside), model.node("Switch", index, inside)
    return [model.node("Merge", model.node("Min", switch, [0]), model.node("GatherV2", f"{switch}:1", f"{place}:1", 0))]


def loop_in_branch(model, flag):
    def then(x):
        return [
            dataflow_loop(model, "loop", model.constant(np.int32(2), f"^{x}"), x, lambda _, y, __: model.node("Cos", y))
        ]

    return cond(model, "cond", flag, Fed(X), then, lambda x: [model.node("Neg", x)])


def branch_in_loop(model, turns):
    def body(count, x, _):
        late = model.node("Greater", count, model.constant(np.int32(1), f"^{count}"))
        return cond(model, "loop/cond", late, x, *(lambda y, f=f: [model.node(f, y)] for f in ("Sin", "Tanh")))[0]

    return [dataflow_loop(model, "loop", turns, Fed(X), body)]


def mapped(model, turns, dynamic=False):
    turns = model.add(turns)
    source = model.node("TensorArrayV3", 5, **ARRAY)
    target = model.node("TensorArrayV3", 0 if dynamic else turns, **ARRAY, dynamic_size=dynamic, name="target")
    filled = model.node("TensorArrayScatterV3", source, [2, 0, 1, 4, 3], Fed(X), f"{source}:1")

    def body(count, flow, enter):
        row = model.node("TensorArrayReadV3", enter(source), count, enter(filled), dtype=FLOAT)
        return model.node("TensorArrayWriteV3", enter(target), count, model.node("Sin", row), flow)

    flow = dataflow_loop(model, "loop", turns, f"{target}:1", body)
    size = model.node("TensorArraySizeV3", target, flow)
    every = model.node("Range", 0, size, 1)
    return [model.node("TensorArrayGatherV3", target, every, flow, dtype=FLOAT, element_shape=shape(2)), size]


def while_loop(model, start, condition, body):
    """`start` names the carried values."""
    parts = {"cond": lambda: [condition()], "body": body}
    functions = {key: model.function(key, list(start), build) for key, build in parts.items()}
    loop = model.node("While", *start.values(), name="loop", **functions)
    return {name: f"{loop}:{n}" for n, name in enumerate(start)}


def recurrence(model, limit, x=None):
    """As Keras writes one: the weights and the limit go round the loop, and the results are of unstated shape."""

    def body():
        row = model.node("TensorListGetItem", "rows", "n", [2], **ELEMENTS)
        product = model.node("MatMul", "h", "w", transpose_a=False, transpose_b=False)
        h = model.node("Tanh", model.node("AddV2", product, row))
        stored = model.node("TensorListSetItem", "all", "n", h, **ELEMENTS)
        return [
            model.node("AddV2", "n", 1),
            h,
            stored,
            *(model.node("Identity", name) for name in ("rows", "w", "end")),
        ]

    limit = model.add(limit)
    rows = model.node("TensorListFromTensor", x or Fed(X), [2], **ELEMENTS)
    results = model.node("TensorListReserve", [-1, 2], limit, **ELEMENTS)
    start = {"n": 0, "h": X[:1], "all": results, "rows": rows, "w": W, "end": limit}
    last = while_loop(model, start, lambda: model.node("Less", "n", "end"), body)
    return [last["n"], last["h"], model.node("TensorListStack", last["all"], [-1, 2], **ELEMENTS)]


def pushed(model, goal):
    """Pushes until the data says stop, but at most six times."""

    def condition():
        low = model.node("Less", model.node("Sum", "x", [0]), "goal")
        return model.node("LogicalAnd", model.node("Less", "n", 6), low)

    def body():
        x = model.node("AddV2", "x", 1.0)
        items = model.node("TensorListPushBack", "items", x, **ELEMENTS)
        return [model.node("AddV2", "n", 1), x, items, model.node("Identity", "goal")]

    items = model.node("TensorListPushBack", model.node("EmptyTensorList", [2], -1, **ELEMENTS), W[1], **ELEMENTS)
    last = while_loop(model, {"n": 0, "x": W[0], "items": items, "goal": goal}, condition, body)
    return [last["n"], model.node("TensorListStack", last["items"], [2], **ELEMENTS)]


def list_in_branch(model, flag):
    yes = model.function("yes", ["items", "x"], lambda: [model.node("TensorListPushBack", "items", "x", **ELEMENTS)])
    no = model.function("no", ["items", "x"], lambda: [model.node("Identity", "items")])
    items = model.node(
        "If", flag, model.node("EmptyTensorList", [-1], -1, **ELEMENTS), W[0], then_branch=yes, else_branch=no
    )
    items = model.node("TensorListPushBack", items, Fed(W[1]), **ELEMENTS)
    return [model.node("TensorListStack", items, [2], **ELEMENTS)]


class Case:
    """`build` takes the inputs that decide. They are the model's first, and each of `ways` gives their values."""

    def __init__(self, build, ways):
        self.model = made(lambda model: build(model, *(model.add(Fed(value)) for value in ways[0])))
        self.feeds = [self.model.feeds | dict(zip(self.model.feeds, map(as_array, way))) for way in ways]


CASES = {
    "switched": Case(switched, FLAGS),
    "functional branch": Case(functional_branch, FLAGS),
    "two results": Case(two_results, FLAGS),
    "nested branches": Case(nested_branches, [[a, b] for a in (True, False) for b in (True, False)]),
    "guarded": Case(guarded, [[2], [99]]),
    "loop in branch": Case(loop_in_branch, FLAGS),
    "branch in loop": Case(branch_in_loop, COUNTS),
    "counted": Case(counted, COUNTS),
    "mapped": Case(mapped, [[3], [5], [1]]),
    "growing array": Case(partial(mapped, dynamic=True), [[3], [5], [1]]),
    "recurrence": Case(recurrence, [[3], [5], [1]]),
    "pushed": Case(pushed, [[4.0], [-9.0], [99.0]]),
    "list in branch": Case(list_in_branch, FLAGS),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    jobs = {name: case.model.job(folder / name) for name, case in CASES.items()}
    every = {f"{name} {n}": jobs[name] | {"inputs": feed} for name in CASES for n, feed in enumerate(CASES[name].feeds)}
    return {name: job["model"] for name, job in jobs.items()}, run_jobs(every)


@pytest.mark.parametrize("engine", EVERYWHERE)
@pytest.mark.parametrize("name", CASES)
def test_model(name, engine, saved):
    paths, expected = saved
    with runner(paths[name], engine) as run:
        for n, feed in enumerate(CASES[name].feeds):
            assert_all_close(run(feed), expected[f"{name} {n}"])


@pytest.mark.parametrize("engine", EVERYWHERE)
def test_a_loop_within_a_loop(engine, tmp_path):
    """TF.js runs these wrongly."""

    def build(model, turns):
        def outer(count, x, _):
            return dataflow_loop(
                model, "inner", model.node("Add", count, 1), x, lambda _, y, __: model.node("Add", y, 1.0)
            )

        return [dataflow_loop(model, "outer", turns, Fed(X), outer)]

    case = Case(build, COUNTS)
    with runner(case.model.save(tmp_path), engine) as run:
        for [turns], feed in zip(COUNTS, case.feeds):
            assert_all_close(run(feed), [X + np.float32(turns * (turns + 1) / 2)])


def kinds(path, **options):
    return [type(statement) for statement in statements(import_model(path, Interface.parse(**options)).control)]


def test_the_results_of_one_branch_are_computed_together(saved):
    assert kinds(saved[0]["two results"]).count(If) == 2


@pytest.mark.parametrize("engine", EVERYWHERE)
def test_a_loop_over_a_free_dimension_reads_nothing_from_the_device(engine, tmp_path):
    def build(model):
        x = model.node("Placeholder", name="x", dtype=FLOAT, shape=shape(-1, 2))
        return recurrence(model, model.node("Squeeze", model.node("Slice", model.node("Shape", x), [0], [1])), x)

    job, options = made(build).job(tmp_path), {"shapes": {"x": "T,2"}, "dims": {"T": (1, 5)}}
    assert Loop in kinds(job["model"], **options) and Read not in kinds(job["model"], **options)
    expected = run_jobs({str(n): job | {"inputs": {"x": X[:n]}} for n in (1, 4, 5)})
    with runner(job["model"], engine, **options) as run:
        for n in expected:
            assert_all_close(run({"x": X[: int(n)]}), expected[n])


@pytest.mark.parametrize(
    ("name", "turns", "bounds", "message"),
    [
        ("mapped", 6, {}, "outside the list"),
        ("mapped", 5, {"target": 4}, r"length of the list is outside its bound, 0\.\.4.*--bound target=N"),
    ],
)
def test_a_fault_fails_that_run_alone(name, turns, bounds, message, saved):
    paths, expected = saved
    feed = CASES[name].feeds[0]
    with runner(paths[name], "wasm", bounds=bounds) as run:
        with pytest.raises(gpuconv.InputError, match=message):
            run(feed | {next(iter(feed)): np.int32(turns)})
        assert_all_close(run(feed), expected[f"{name} 0"])
