"""Operators whose sizes the data decides give what LiteRT gives. Each is converted once, and run with several feeds."""

import pytest
from ai_edge_litert import schema_py_generated as schema

import gpuconv
from tests.importers.tflite.checks import ENGINES, Data, Each, assert_all_close, runner
from tests.importers.tflite.models import Fed, options, single
from tests.importers.tflite.runtime import reference

data = Data()
X, BOXES, SCORES = data.floats(4, 5), data.boxes(20), data.positive(20)
INT, FLOAT = ["int32"], ["float32"]
REPEATS = Each(*(data.ints(9, low=0, high=high) for high in (4, 1, 99)))


def sliced(begin, end, strides, **masks):
    return "STRIDED_SLICE", [Fed(X), begin, end, strides], options("StridedSlice", **masks)


CASES = [
    ("WHERE", [Each(X > 0, X > 9, X > -9)], None, ["int64"]),
    ("WHERE", [REPEATS], None, ["int64"]),
    ("UNIQUE", [REPEATS], options("Unique", idxOutType=schema.TensorType.INT64), ["int32", "int64"]),
    ("RANGE", [Each(0, 3, 7), Each(5, 3, -4), Each(2, 1, -3)], None, INT),
    ("RANGE", [0.5, Each(2.0, 0.6), 0.4]),
    ("FILL", [Each([2, 3], [1, 0], [4, 1]), 1.5]),
    ("TILE", [Fed(X), Each([2, 1], [1, 3])]),
    ("RESHAPE", [Fed(X), Each([2, 10], [-1, 4])]),
    ("BROADCAST_TO", [Fed(X[:1]), Each([3, 5], [1, 5])]),
    ("PAD", [Fed(X), Each([[0, 1], [2, 0]], [[3, 0], [0, 0]])]),
    ("SLICE", [Fed(X), Each([0, 1], [2, 3]), [2, 2]]),
    ("SLICE", [Fed(X), Each([0, 1], [2, 3], [1, 1]), Each([4, 1], [-1, -1], [0, 2])]),
    sliced(Each([0, 1], [-3, -9], [2, 4]), Each([2, 5], [9, -1], [3, 1]), [1, 2]),
    sliced(Each([3, 0], [-2, 0]), Each([0, 0], [-9, 0]), [-1, 1], endMask=2),
    sliced(Each([1, 1], [-2, 3]), Each([2, 0], [-1, 0]), [1, 1], shrinkAxisMask=1, endMask=2),
    ("TOPK_V2", [Fed(X), Each(2, 5, 1)], None, FLOAT + INT),
    ("ONE_HOT", [Fed([0, 2]), Each(3, 5), 1.0, 0.0], options("OneHot", axis=-1)),
    ("NON_MAX_SUPPRESSION_V4", [Fed(BOXES), SCORES, Each(3, 12), 0.4, Each(0.0, 1.5)], None, INT * 2),
    ("NON_MAX_SUPPRESSION_V5", [Fed(BOXES), SCORES, Each(3, 12), 0.6, 0.5, 0.3], None, INT + FLOAT + INT),
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_operator(case, engine, tmp_path):
    name, inputs, *rest = case
    models = [single(name, given, *rest) for given in Each.ways(inputs, Fed)]
    path = models[0].save(tmp_path)
    with runner(path, engine) as run:
        for model in models:
            assert_all_close(run(model.feeds), reference(path, model.feeds).values())


def test_a_block_from_data_must_fit(tmp_path):
    model = single("SLICE", [Fed(X), Fed([3, 0]), [2, 2]])
    with runner(model.save(tmp_path), "wasm") as run, pytest.raises(gpuconv.InputError, match="does not lie within"):
        run(model.feeds)


def test_a_bound_is_named_by_a_tensor(tmp_path):
    model = single("WHERE", [Fed(X > -9)], None, ["int64"])
    with runner(model.save(tmp_path), "wasm", bounds={"t0_1": 19}) as run:
        assert len(run({"t0_0": X.min() < X})["t0_1"]) == 19
        with pytest.raises(gpuconv.InputError, match="--bound t0_1=N"):
            run(model.feeds)
