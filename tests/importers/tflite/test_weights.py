"""Quantised, half-precision and sparse tensors."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.importers.tflite.checks import ENGINES, Data, assert_all_close, run
from tests.importers.tflite.models import ACTIVATIONS, SAME, Fed, Model, Stored, options, single
from tests.importers.tflite.runtime import reference

data = Data()
SCALES = np.array([0.002, 0.004, 0.001, 0.003], np.float32)
STEPS = {"padding": SAME, "strideH": 1, "strideW": 2}


def codes(*shape, dtype="int8"):
    return data.ints(*shape, low=max(np.iinfo(dtype).min, -127), high=np.iinfo(dtype).max, dtype=dtype)


def x(*shape, dtype="int8", grid=(0.0213, 5)):
    return Fed(codes(*shape, dtype=dtype), grid)


def filters(shape, axis):
    bias = Stored(data.ints(4, low=-3000, high=3000), (SCALES * np.float32(0.0213), [0] * 4))
    return Stored(codes(*shape), (SCALES, [0] * 4, axis)), bias


def gives(scale, zero, dtype="int8"):
    return [(dtype, (), (scale, zero))]


CASES = [
    ("QUANTIZE", [Fed(data.floats(200))], None, gives(0.0131, -7)),
    ("QUANTIZE", [x(200, dtype="uint8", grid=(0.0213, 120))], None, gives(0.0171, 3)),
    ("QUANTIZE", [Fed(data.floats(200))], None, gives(0.001, 0, "int16")),
    (
        "CONV_2D",
        [x(1, 8, 8, 3), *filters((4, 3, 3, 3), 0)],
        options("Conv2D", **STEPS, fusedActivationFunction=ACTIVATIONS.RELU6),
        gives(0.03, -100),
    ),
    (
        "CONV_2D",
        [
            x(1, 8, 8, 3, dtype="uint8", grid=(0.02, 128)),
            Stored(codes(4, 3, 3, 3, dtype="uint8"), (0.003, 120)),
            Stored(data.ints(4, low=-3000, high=3000), (0.02 * 0.003, 0)),
        ],
        options("Conv2D", **STEPS),
        gives(0.031, 130, "uint8"),
    ),
    (
        "DEPTHWISE_CONV_2D",
        [x(1, 8, 8, 4), *filters((1, 3, 3, 4), 3)],
        options("DepthwiseConv2D", **STEPS, depthMultiplier=1),
        gives(0.02, 3),
    ),
    ("FULLY_CONNECTED", [x(40, 16), *filters((4, 16), 0)], options("FullyConnected"), gives(0.03, 3)),
    ("ADD", [x(20, 9), x(9, grid=(0.0371, -20))], options("Add"), gives(0.0433, 9)),
    ("MUL", [x(20, 9), x(9, grid=(0.0371, -20))], options("Mul"), gives(0.0833, 9)),
    (
        "AVERAGE_POOL_2D",
        [x(1, 9, 9, 4)],
        options("Pool2D", strideH=1, strideW=1, padding=1, filterHeight=3, filterWidth=3),
        gives(0.0213, 5),
    ),
    ("SOFTMAX", [x(20, 6)], options("Softmax", beta=1.0), gives(1 / 256, -128)),
    ("LOGISTIC", [x(200)], None, gives(1 / 256, -128)),
    ("PAD", [x(3, 4), [[1, 1], [0, 2]]], None, gives(0.0213, 5)),
    ("RESHAPE", [x(3, 4), [-1]], None, gives(0.0213, 5)),
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_fully_quantised(case, engine, tmp_path):
    """Integer kernels round twice, so now and then they land on the code beside the nearest."""
    model = single(*case)
    path = model.save(tmp_path)
    [actual], [expected] = run(path, model.feeds, engine).values(), reference(path, model.feeds).values()
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    steps = np.abs(actual.astype(int) - expected)
    assert steps.max() <= 1
    assert steps.mean() < 0.03


def test_a_quantised_mean_is_the_nearest_code(tmp_path):
    """LiteRT's kernel is often one code away from that."""
    given = x(4, 5, 5, 16)
    model = single("MEAN", [given, [1, 2]], options("Reducer"), gives(0.0071, 0))
    path = model.save(tmp_path)
    [actual], [theirs] = run(path, model.feeds).values(), reference(path, model.feeds).values()
    np.testing.assert_array_equal(actual, np.rint((given.data.mean((1, 2)) - 5) * 0.0213 / 0.0071).clip(-128, 127))
    assert np.abs(actual.astype(int) - theirs).max() <= 1


def test_results_inside_a_model_are_rounded_and_saturated(tmp_path):
    model = Model()
    coarse = model.node("QUANTIZE", [model.add(Fed(data.floats(50) * 30))], [model.tensor("int8", (), (0.37, 10))])
    model.graph.outputs = model.node("DEQUANTIZE", coarse, [model.tensor()])
    path = model.save(tmp_path)
    assert_all_close(run(path, model.feeds), reference(path, model.feeds).values())


@pytest.mark.parametrize("bits", [8, 4])
def test_quantised_weights_under_float_inputs(bits, tmp_path):
    """LiteRT would round the inputs to 8 bits as well, so the reference is the exact product."""
    weights, given = data.ints(4, 6, low=-8, high=8, dtype=np.int8), data.floats(3, 6)
    stored = Stored(weights, (SCALES, [0] * 4))
    if bits == 4:
        halves = weights.reshape(-1, 2).view(np.uint8) & 15
        stored = Stored(
            halves[:, 0] | halves[:, 1] << 4, stored.grid, {"type": schema.TensorType.INT4, "shape": [4, 6]}
        )
    model = single("FULLY_CONNECTED", [Fed(given), stored, None], options("FullyConnected"))
    expected = given.astype(np.float64) @ (weights * SCALES[:, None].astype(np.float64)).T
    assert_all_close(run(model.save(tmp_path), model.feeds), [expected.astype(np.float32)])


def level(size=0, segments=None, indices=None):
    metadata = schema.DimensionMetadataT(denseSize=size)
    if segments:
        metadata.format = schema.DimensionType.SPARSE_CSR
        metadata.arraySegmentsType = schema.SparseIndexVector.Int32Vector
        metadata.arrayIndicesType = schema.SparseIndexVector.Uint8Vector
        metadata.arraySegments, metadata.arrayIndices = schema.Int32VectorT(segments), schema.Uint8VectorT(indices)
    return metadata


@pytest.mark.parametrize(
    ("count", "order", "blocks", "levels"),
    [
        (5, [0, 1], [], [level(4), level(0, [0, 2, 2, 3, 5], [0, 5, 3, 1, 2])]),
        (3, [1, 0], [], [level(0, [0, 2], [1, 4]), level(0, [0, 1, 3], [3, 0, 2])]),
        (18, [0, 1, 2, 3], [0, 1], [level(2), level(0, [0, 1, 3], [1, 0, 1]), level(2), level(3)]),
    ],
)
def test_sparse_half_precision_weights(count, order, blocks, levels, tmp_path):
    sparsity = schema.SparsityParametersT(traversalOrder=order, blockMap=blocks, dimMetadata=levels)
    model = Model()
    stored = model.add(Stored(data.floats(count).astype(np.float16), fields={"shape": [4, 6], "sparsity": sparsity}))
    weights = model.node("DEQUANTIZE", model.node("DENSIFY", [stored], [model.tensor("float16")]), [model.tensor()])
    model.graph.outputs = model.node(
        "ADD", [model.add(Fed(data.floats(4, 6))), *weights], [model.tensor()], options("Add")
    )
    path = model.save(tmp_path)
    assert_all_close(run(path, model.feeds), reference(path, model.feeds).values())
