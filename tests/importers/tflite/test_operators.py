"""Each operator gives what LiteRT gives."""

import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from gpuconv.importers.tflite.operators import OPERATORS
from tests.importers.tflite.checks import ENGINES, Data, assert_all_close, assert_close, run
from tests.importers.tflite.models import ACTIVATIONS, SAME, VALID, Fed, Model, Stored, options, single
from tests.importers.tflite.runtime import reference

data = Data()
w = data.floats
INT, BOOL, FLOAT = ["int32"], ["bool"], ["float32"]
TYPES = schema.TensorType


def x(*shape):
    return Fed(data.floats(*shape))


def positive(*shape):
    return Fed(data.positive(*shape))


def ints(*shape, **bounds):
    return Fed(data.ints(*shape, **bounds))


def state(*shape):
    return Stored(np.zeros(shape, np.float32), fields={"isVariable": True})


def window(kind, padding, strides, activation=0, **more):
    return options(
        kind, padding=padding, strideH=strides[0], strideW=strides[1], fusedActivationFunction=activation, **more
    )


def sliced(begin, end, strides, **masks):
    return "STRIDED_SLICE", [x(4, 5, 6), begin, end, strides], options("StridedSlice", **masks)


def gates(count, *shape, coupled=False):
    return [None if coupled else w(*shape), *(w(*shape) for _ in range(count - 1))]


def lstm_weights(features, batch, coupled=False, peepholes=False, projected=False):
    """The state comes last."""
    units, out = 4, 3 if projected else 4
    inputs = [*gates(4, units, features, coupled=coupled), *gates(4, units, out, coupled=coupled)]
    inputs += [*(gates(3, units, coupled=coupled) if peepholes else [None] * 3), *gates(4, units, coupled=coupled)]
    return [*inputs, *([w(out, units), w(out)] if projected else [None] * 2), state(batch, out), state(batch, units)]


def lstm(shape, coupled=False, peepholes=False, projected=False, normalised=False, **settings):
    inputs = [
        x(*shape),
        *lstm_weights(shape[2], shape[1 if settings.get("timeMajor") else 0], coupled, peepholes, projected),
    ]
    settings = options("UnidirectionalSequenceLSTM", fusedActivationFunction=ACTIVATIONS.TANH, **settings)
    return (
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [*inputs, *(gates(4, 4, coupled=coupled) if normalised else [None] * 4)],
        settings,
    )


def two_way_lstm(time_major, merged, second=False, weighed=False):
    ahead, back = (
        lstm_weights(5, 3 if time_major else 2, peepholes=flag, projected=not merged) for flag in (False, True)
    )
    more = [x(2, 3, 5) if second else None, *(gates(8, 4, 5) if weighed else [None] * 8)]
    settings = options(
        "BidirectionalSequenceLSTM", fusedActivationFunction=ACTIVATIONS.TANH, timeMajor=time_major, mergeOutputs=merged
    )
    inputs = [x(2, 3, 5), *ahead[:17], *back[:17], *ahead[17:], *back[17:], *more]
    return "BIDIRECTIONAL_SEQUENCE_LSTM", inputs, settings, FLOAT * (1 if merged else 2)


def suppression(name, most, least, *sigma):
    outputs = ["int32", *FLOAT * len(sigma), "int32"]
    return name, [Fed(data.boxes(20)), positive(20), most, 0.4, least, *sigma], None, outputs


CASES = [
    *((name, [x(3, 7)]) for name in ["ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG"]),
    *((name, [x(3, 7)]) for name in ["LOG_SOFTMAX", "RELU", "RELU_0_TO_1", "RELU_N1_TO_1", "SIGN", "SIN", "SQUARE"]),
    *((name, [x(3, 7)]) for name in ["TANH", "ZEROS_LIKE"]),
    *((name, [positive(3, 7)]) for name in ["LOG", "RSQRT", "SQRT"]),
    ("RELU6", [Fed(w(20) * 5)]),
    ("ROUND", [Fed([-2.5, -1.5, -0.4, 0.5, 1.5, 2.5, 2.6])]),
    *(("GELU", [x(3, 7)], options("Gelu", approximate=flag)) for flag in (False, True)),
    ("LEAKY_RELU", [x(3, 7)], options("LeakyRelu", alpha=0.3)),
    ("PRELU", [x(1, 3, 4, 5), w(1, 1, 5)]),
    *(
        (name.upper(), [x(2, 3, 4), positive(3, 1)], options(name, fusedActivationFunction=activation))
        for name, activation in [("Add", 0), ("Add", 1), ("Sub", 2), ("Mul", 3), ("Div", 1)]
    ),
    *((name, [x(2, 3, 4), x(3, 1)]) for name in ["FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"]),
    *((name, [ints(4, 4), Fed([3, -2, 5, -4])], None, INT) for name in ["FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR"]),
    ("DIV", [ints(4, 4), Fed([3, -2, 5, -4])], options("Div"), INT),
    ("RIGHT_SHIFT", [ints(4, 4), Fed([0, 1, 2, 3])], None, INT),
    ("ATAN2", [Fed([1.0, 1, -1, -1, 0, 0, 2, -2, 0]), Fed([2.0, -2, 2, -2, 1, -1, 0, 0, 0])]),
    ("POW", [positive(3, 4), x(4)]),
    ("ADD_N", [x(3, 4), x(3, 4), x(3, 4)]),
    *(
        (name, [ints(5, 4, low=0, high=3), ints(4, low=0, high=3)], None, BOOL)
        for name in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
    ),
    *((name, [Fed(data.bools(4, 4)), Fed(data.bools(4))], None, BOOL) for name in ["LOGICAL_AND", "LOGICAL_OR"]),
    ("LOGICAL_NOT", [Fed(data.bools(8))], None, BOOL),
    ("SELECT", [Fed([True, False, True]), x(3, 3), x(3, 3)]),
    ("SELECT_V2", [Fed([True, False, True]), x(3, 3), x(3, 1)]),
    ("CAST", [Fed(w(9) * 4)], None, INT),
    ("CAST", [ints(9, low=-1, high=2)], None, BOOL),
    ("CAST", [Fed(data.ints(9, low=0, high=255, dtype=np.uint8), (0.5, 100))]),
    ("BITCAST", [x(5)], None, INT),
    # Shapes and movement
    ("SHAPE", [x(2, 3)], options("Shape", outType=TYPES.INT64), ["int64"]),
    ("RANK", [x(2, 3)], None, INT),
    ("FILL", [[2, 3], Fed(1.5)]),
    ("RANGE", [9, 1, -3], None, INT),
    ("RANGE", [0.5, 2.0, 0.4]),
    ("BROADCAST_ARGS", [[2, 1, 3], [4, 1]], None, INT),
    ("BROADCAST_TO", [x(3, 1), [2, 3, 4]]),
    ("RESHAPE", [x(2, 3, 4), [4, -1]]),
    ("RESHAPE", [x(2, 3, 4)], options("Reshape", newShape=[-1, 3])),
    ("TRANSPOSE", [x(2, 3, 4), [2, 0, 1]]),
    ("EXPAND_DIMS", [x(2, 3), -2]),
    ("SQUEEZE", [x(1, 3, 1)], options("Squeeze")),
    ("SQUEEZE", [x(1, 3, 1)], options("Squeeze", squeezeDims=[-1])),
    ("TILE", [x(2, 3), [2, 3]]),
    ("REVERSE_V2", [x(2, 3, 4), [1]]),
    ("CONCATENATION", [x(2, 3), x(2, 1), w(2, 2)], options("Concatenation", axis=-1)),
    ("PACK", [x(2, 3), x(2, 3)], options("Pack", valuesCount=2, axis=1)),
    ("UNPACK", [x(2, 3, 4)], options("Unpack", num=3, axis=-2), FLOAT * 3),
    ("SPLIT", [1, x(2, 6)], options("Split", numSplits=3), FLOAT * 3),
    ("SPLIT_V", [x(2, 6), [1, -1, 2], -1], options("SplitV", numSplits=3), FLOAT * 3),
    ("SLICE", [x(4, 5), [1, 2], [2, -1]]),
    sliced([1, -4, 0], [3, 100, 6], [1, 2, 3]),
    sliced([0, 3, 0], [0, 0, 0], [-1, -2, 1], beginMask=5, endMask=7),
    sliced([-1, 0, 2], [0, 4, 3], [1, 1, 1], shrinkAxisMask=5),
    sliced([0, 0, 1], [0, 0, 4], [1, 1, 2], ellipsisMask=1, newAxisMask=2),
    sliced([1, 1, 2], [2, 3, 2], [1, 1, 1], offset=True),
    ("PAD", [x(2, 3), [[1, 0], [2, 3]]]),
    ("PADV2", [x(2, 3), [[1, 0], [2, 3]], Fed(7.0)]),
    *(("MIRROR_PAD", [x(3, 4), [[1, 2], [3, 0]]], options("MirrorPad", mode=mode)) for mode in (0, 1)),
    ("DEPTH_TO_SPACE", [x(1, 2, 3, 8)], options("DepthToSpace", blockSize=2)),
    ("SPACE_TO_DEPTH", [x(1, 4, 6, 2)], options("SpaceToDepth", blockSize=2)),
    ("SPACE_TO_BATCH_ND", [x(2, 5, 4, 2), [2, 3], [[1, 0], [0, 2]]]),
    ("BATCH_TO_SPACE_ND", [x(12, 3, 2, 2), [2, 3], [[1, 0], [0, 2]]]),
    # Indices from data
    ("GATHER", [x(3, 5, 2), ints(2, 2, low=0, high=5)], options("Gather", axis=1)),
    ("GATHER", [x(3, 2, 5), ints(3, 4, low=0, high=5)], options("Gather", axis=2, batchDims=1)),
    ("GATHER_ND", [x(3, 4, 2), ints(5, 2, low=0, high=3)]),
    ("EMBEDDING_LOOKUP", [ints(4, low=0, high=6), w(6, 3)]),
    ("SCATTER_ND", [Fed([[1], [3], [1]]), x(3, 2), [5, 2]]),
    ("SPARSE_TO_DENSE", [Fed([[0, 1], [2, 0]]), [3, 2], x(2), 9.0], options("SparseToDense")),
    ("ONE_HOT", [Fed([[0, 3], [-1, 2]]), 4, 2.0, -1.0], options("OneHot", axis=1)),
    ("REVERSE_SEQUENCE", [x(3, 4), Fed([2, 4, 1])], options("ReverseSequence", seqDim=1)),
    ("DYNAMIC_UPDATE_SLICE", [x(4, 5, 2), x(2, 2, 2), Fed([1, 9, 0])]),
    ("TOPK_V2", [x(3, 9), 4], None, FLOAT + INT),
    # Reductions
    *(
        (name, [x(2, 3, 4), axes], options("Reducer", keepDims=keep))
        for name in ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"]
        for axes, keep in [([0, -1], False), ([1], True)]
    ),
    *((name, [Fed(data.bools(9, 2)), [1]], options("Reducer"), BOOL) for name in ["REDUCE_ALL", "REDUCE_ANY"]),
    ("ARG_MAX", [x(3, 5), 1], options("ArgMax", outputType=TYPES.INT64), ["int64"]),
    ("ARG_MIN", [x(3, 5), 0], options("ArgMin", outputType=TYPES.INT32), INT),
    ("CUMSUM", [x(3, 5), 1], options("Cumsum", exclusive=True, reverse=True)),
    ("SOFTMAX", [x(3, 5)], options("Softmax", beta=0.7)),
    ("L2_NORMALIZATION", [x(3, 5)], options("L2Norm")),
    (
        "LOCAL_RESPONSE_NORMALIZATION",
        [x(1, 2, 2, 7)],
        options("LocalResponseNormalization", radius=2, bias=1.5, alpha=0.3, beta=0.75),
    ),
    # Layers
    ("CONV_2D", [x(2, 7, 8, 3), w(4, 3, 2, 3), w(4)], window("Conv2D", SAME, (2, 3), ACTIVATIONS.RELU6)),
    ("CONV_2D", [x(1, 7, 8, 4), w(6, 3, 2, 2), w(6)], window("Conv2D", VALID, (1, 1), dilationHFactor=2)),
    (
        "DEPTHWISE_CONV_2D",
        [x(1, 7, 8, 3), w(1, 3, 2, 6), w(6)],
        window("DepthwiseConv2D", SAME, (2, 1), ACTIVATIONS.RELU, depthMultiplier=2, dilationWFactor=2),
    ),
    ("CONV_3D", [x(1, 4, 5, 6, 2), w(2, 3, 2, 2, 3), w(3)], window("Conv3D", SAME, (1, 3), strideD=2)),
    ("TRANSPOSE_CONV", [[1, 6, 7, 2], w(2, 3, 4, 3), x(1, 3, 4, 3), w(2)], window("TransposeConv", SAME, (2, 2), 1)),
    ("TRANSPOSE_CONV", [[1, 8, 6, 2], w(2, 3, 3, 3), x(1, 3, 4, 3)], window("TransposeConv", VALID, (2, 1))),
    *(
        (name, [x(1, 7, 8, 2)], window("Pool2D", padding, (2, 3), activation, filterHeight=3, filterWidth=4))
        for name in ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"]
        for padding, activation in [(SAME, 0), (VALID, ACTIVATIONS.RELU_N1_TO_1)]
    ),
    ("FULLY_CONNECTED", [x(2, 3, 4), w(5, 12), w(5)], options("FullyConnected", fusedActivationFunction=1)),
    ("FULLY_CONNECTED", [x(2, 3, 4), w(5, 4), None], options("FullyConnected", keepNumDims=True)),
    ("BATCH_MATMUL", [x(2, 1, 4, 3), x(3, 5, 4)], options("BatchMatMul", adjX=True, adjY=True)),
    *(
        (name, [x(1, 4, 7, 2), [9, 5]], options(kind, **mode))
        for name, kind in [("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")]
        for mode in [{}, {"alignCorners": True}, {"halfPixelCenters": True}]
    ),
    (
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        [x(2, 3, 5), w(4, 5), w(4, 4), w(4), state(2, 4)],
        options("SequenceRNN", fusedActivationFunction=ACTIVATIONS.TANH),
    ),
    lstm((2, 3, 5)),
    lstm((3, 2, 5), peepholes=True, projected=True, timeMajor=True, cellClip=0.6, projClip=1.0),
    lstm((2, 3, 5), coupled=True, peepholes=True),
    suppression("NON_MAX_SUPPRESSION_V4", 4, 0.0),
    suppression("NON_MAX_SUPPRESSION_V4", 8, 2.0),
    suppression("NON_MAX_SUPPRESSION_V5", 6, 0.5, 0.3),
    lstm((2, 3, 5), normalised=True, peepholes=True, projected=True),
    lstm((2, 3, 5), normalised=True, coupled=True),
    two_way_lstm(time_major=True, merged=False),
    two_way_lstm(time_major=False, merged=False),  # merged, LiteRT reads past its state
    two_way_lstm(time_major=True, merged=True, second=True),
    two_way_lstm(time_major=True, merged=False, second=True, weighed=True),
]
# These need more than one node, or quantised tensors.
ELSEWHERE = {"COMPLEX_ABS", "IMAG", "REAL", "RFFT2D", "DENSIFY", "DEQUANTIZE", "QUANTIZE", "IF", "WHILE"}
ELSEWHERE |= {"UNIQUE", "WHERE"}
CUSTOM = {"Convolution2DTransposeBias", "TFLite_Detection_PostProcess"}


EXPORTED = {"VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE", "STABLEHLO_COMPOSITE"}  # test_exported.py


def test_every_operator_has_a_case():
    assert {case[0] for case in CASES} | ELSEWHERE | CUSTOM | EXPORTED == set(OPERATORS)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_operator(case, engine, tmp_path):
    model = single(*case)
    path = model.save(tmp_path)
    assert_all_close(run(path, model.feeds, engine), reference(path, model.feeds).values())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("lengths", [(1, 16), (4, 8)])
def test_spectrum(lengths, engine, tmp_path):
    model = Model()
    spectrum = model.node("RFFT2D", [model.add(x(2, 3, 12)), model.add(lengths)], [model.tensor("complex64")])
    flat = model.node("RESHAPE", [*spectrum, model.add([2, -1])], [model.tensor("complex64")])
    model.graph.outputs = [model.node(name, flat, [model.tensor()])[0] for name in ["REAL", "IMAG", "COMPLEX_ABS"]]
    path = model.save(tmp_path)
    assert_all_close(run(path, model.feeds, engine), reference(path, model.feeds).values())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("padding", "size", "shape"), [(1, 2, (8, 12)), (1, 4, (8, 12)), (2, 3, (9, 13))])
def test_mediapipe_transposed_convolution(padding, size, shape, engine, tmp_path):
    inputs, outputs = [x(1, 4, 6, 3), w(2, size, size, 3), w(2)], [("float32", (1, *shape, 2))]
    model = single("Convolution2DTransposeBias", inputs, struct.pack("<3i", padding, 2, 2), outputs)
    path = model.save(tmp_path)
    assert_all_close(run(path, model.feeds, engine), reference(path, model.feeds, delegate=True).values())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("threshold", [0.2, 0.97])
@pytest.mark.parametrize(("regular", "classes_each"), [(False, 1), (False, 2), (True, 1)])
def test_detection_post_processing(regular, classes_each, threshold, engine, tmp_path):
    settings = {"max_detections": 6, "max_classes_per_detection": classes_each, "detections_per_class": 3}
    settings |= {"use_regular_nms": regular, "nms_score_threshold": threshold, "nms_iou_threshold": 0.3}
    settings |= {"num_classes": 3, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    own = Data()
    inputs = [Fed(own.floats(1, 30, 4)), Fed(own.floats(1, 30, 4, low=0, high=1)), own.floats(30, 4, low=0.2, high=0.8)]
    model = single("TFLite_Detection_PostProcess", inputs, flexbuffers.Dumps(settings), FLOAT * 4)
    path = model.save(tmp_path)
    *outputs, count = run(path, model.feeds, engine).values()
    *expected, expected_count = reference(path, model.feeds).values()
    assert_close(count, expected_count)
    filled = int(count[0]) * classes_each  # LiteRT leaves the rest as it finds it
    assert filled
    for actual, wanted in zip(outputs, expected):
        assert actual.shape == wanted.shape
        assert_close(actual[:, :filled], wanted[:, :filled])
        assert not actual[:, filled:].any()
