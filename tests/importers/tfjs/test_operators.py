"""Each operator of graph models gives what TF.js gives."""

import numpy as np
import pytest

from gpuconv.importers.tfjs.graph.operators import OPERATORS
from tests.importers.tfjs.models import BOOL, FLOAT, INT, Fed, Model, shape, single
from tests.importers.tfjs.runtime import run_jobs
from tests.importers.tflite.checks import ENGINES, Data, assert_all_close, run

data = Data()
w = data.floats


def x(*shape, **bounds):
    return Fed(data.floats(*shape, **bounds))


def positive(*shape):
    return Fed(data.positive(*shape))


def ints(*shape, **bounds):
    return Fed(data.ints(*shape, **bounds))


def window(padding, *strides, **more):
    return {"padding": padding, "strides": [1, *strides, 1], "dilations": [1] * (len(strides) + 2), **more}


def pool(padding, sizes, strides):
    return {"padding": padding, "ksize": [1, *sizes, 1], "strides": [1, *strides, 1]}


def fused(*steps):
    return {"fused_ops": list(steps), "num_args": 1 + ("Prelu" in steps), "leakyrelu_alpha": 0.3, "epsilon": 0.0}


def sliced(begin, end, strides, **masks):
    return "StridedSlice", [x(4, 5, 6), begin, end, strides], masks


UNARY = "Abs Asinh Atan Ceil Cos Cosh Elu Erf Exp Expm1 Floor Identity LogSoftmax Neg OnesLike Rank Relu Selu Shape"
UNARY += " Sigmoid Sign Sin Sinh Size Snapshot Softmax Softplus Square StopGradient Tanh ZerosLike"
BINARY = "Add AddV2 Atan2 Div FloorMod Maximum Minimum Mod Mul Prelu RealDiv SquaredDifference Sub"
CROPS = [x(2, 5, 6, 2), Fed([[0.1, 0.2, 0.8, 0.85], [0.9, -0.3, 0.2, 1.3], [0, 0, 1, 1]]), Fed([1, 0, 1])]

CASES = [
    *((name, [x(3, 7)]) for name in UNARY.split()),
    *((name, [x(3, 7, low=-0.9, high=0.9)]) for name in ["Acos", "Asin", "Atanh", "Tan"]),
    *((name, [x(3, 7, low=1.1, high=9)]) for name in ["Acosh", "Log", "Log1p", "Reciprocal", "Relu6", "Rsqrt", "Sqrt"]),
    *((name, [Fed([0, 1, np.inf, -np.inf, np.nan])]) for name in ["IsFinite", "IsInf", "IsNan"]),
    ("Round", [Fed([-2.5, -1.5, -0.4, 0.5, 1.5, 2.5, 2.6])]),
    ("LeakyRelu", [x(3, 7)], {"alpha": 0.3}),
    ("ClipByValue", [x(3, 7), -0.5, 1.0]),
    *((name, [x(2, 3, 4), x(3, 1)]) for name in BINARY.split()),
    *((name, [ints(4, 4), Fed([3, -2, 5, -4])]) for name in ["Div", "FloorDiv", "FloorMod", "Mod"]),
    ("DivNoNan", [x(3), Fed([2.0, 0, -1])]),
    ("Pow", [positive(3, 4), x(4)]),
    ("AddN", [x(3, 4), x(3, 4), x(3, 4)], {"N": 3}),
    *(
        (name, [ints(5, 4, low=0, high=3), ints(4, low=0, high=3)])
        for name in ["Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"]
    ),
    *((name, [Fed(data.bools(4, 4)), Fed(data.bools(4))]) for name in ["LogicalAnd", "LogicalOr"]),
    ("LogicalNot", [Fed(data.bools(8))]),
    ("Select", [Fed(data.bools(3, 3)), x(3, 3), x(3, 3)]),
    ("SelectV2", [Fed([True, False, True]), x(3, 3), x(3, 1)]),
    ("Cast", [x(9, low=-9, high=9)], {"SrcT": FLOAT, "DstT": {"type": "DT_INT64"}, "Truncate": False}),
    ("Cast", [ints(9, low=-1, high=2)], {"SrcT": INT, "DstT": BOOL}),
    # Shapes and movement
    ("IdentityN", [x(2), x(3)], {}, 2),
    ("Fill", [[2, 3], Fed(1.5)], {"T": FLOAT}),
    ("Range", [9, 1, -3], {"Tidx": INT}),
    ("Range", [0.5, 2.0, 0.4], {"Tidx": FLOAT}),
    ("LinSpace", [-1.0, 2.0, 7]),
    ("BroadcastArgs", [[2, 1, 3], [4, 1]]),
    ("BroadcastTo", [x(3, 1), [2, 3, 4]]),
    ("Reshape", [x(2, 3, 4), [4, -1]]),
    ("Transpose", [x(2, 3, 4), [2, 0, 1]]),
    ("ExpandDims", [x(2, 3), -2]),
    ("Squeeze", [x(1, 3, 1)], {"squeeze_dims": []}),
    ("Squeeze", [x(1, 3, 1)], {"squeeze_dims": [-1]}),
    ("Tile", [x(2, 3), [2, 3]]),
    ("ReverseV2", [x(2, 3, 4), [0, -1]]),
    ("Concat", [1, x(2, 3), x(2, 1)], {"N": 2}),
    ("ConcatV2", [x(2, 3), x(2, 1), w(2, 2), -1], {"N": 3}),
    ("Pack", [x(2, 3), x(2, 3)], {"axis": 1}),
    ("Unpack", [x(2, 3, 4)], {"num": 3, "axis": -2}, 3),
    ("Split", [1, x(2, 6)], {"num_split": 3}, 3),
    ("SplitV", [x(2, 6), [1, -1, 2], -1], {"num_split": 3}, 3),
    ("Slice", [x(4, 5), [1, 2], [2, -1]]),
    sliced([1, -4], [3, 100], [1, 2]),
    sliced([0, 3, 0], [0, 0, 0], [-1, -2, 1], begin_mask=5, end_mask=7),
    sliced([-1, 0, 2], [0, 4, 3], [1, 1, 1], shrink_axis_mask=5),
    sliced([0, 1], [0, 4], [1, 2], ellipsis_mask=1),
    ("Pad", [x(2, 3), [[1, 0], [2, 3]]]),
    ("PadV2", [x(2, 3), [[1, 0], [2, 3]], 7.0]),
    *(("MirrorPad", [x(3, 4), [[1, 2], [3, 0]]], {"mode": mode}) for mode in ("REFLECT", "SYMMETRIC")),
    ("DepthToSpace", [x(1, 2, 3, 8)], {"block_size": 2, "data_format": "NHWC"}),
    ("SpaceToBatchND", [x(2, 5, 4, 2), [2, 3], [[1, 0], [0, 2]]]),
    ("BatchToSpaceND", [x(12, 3, 2, 2), [2, 3], [[1, 0], [0, 2]]]),
    ("MatrixBandPart", [x(2, 4, 5), 1, 1]),
    # Indices from data
    ("Gather", [x(5, 2), ints(3, low=0, high=5)]),
    ("GatherV2", [x(3, 5, 2), ints(2, 2, low=0, high=5), 1]),
    ("GatherV2", [x(3, 5, 2), ints(3, 4, low=0, high=5), 1], {"batch_dims": 1}),
    ("GatherNd", [x(3, 4, 2), ints(5, 2, low=0, high=3)]),
    ("ScatterNd", [Fed([[1], [3], [1]]), x(3, 2), [5, 2]]),
    ("TensorScatterUpdate", [x(5, 2), Fed([[1], [3]]), x(2, 2)]),
    ("SparseToDense", [Fed([[0, 1], [2, 0]]), [3, 2], x(2), 9.0]),
    ("OneHot", [Fed([[0, 3], [-1, 2]]), 4, 2.0, -1.0], {"T": FLOAT, "axis": -1}),
    ("TopKV2", [x(3, 9), 4], {"sorted": True}, 2),
    # Reductions
    *(
        (name, [x(2, 3, 4), axes], {"keep_dims": keep})
        for name in ["Mean", "Sum", "Max", "Min", "Prod", "EuclideanNorm"]
        for axes, keep in [([0, -1], False), ([1], True)]
    ),
    *((name, [Fed(data.bools(9, 2)), [1]]) for name in ["All", "Any"]),
    *((name, [x(3, 5), 1], {"output_type": {"type": "DT_INT64"}}) for name in ["ArgMax", "ArgMin"]),
    ("ArgMax", [x(3, 5), 0]),
    *(
        (name, [x(3, 5), 1], {"exclusive": flag, "reverse": flag})
        for name in ["Cumsum", "Cumprod"]
        for flag in (False, True)
    ),
    ("LRN", [x(1, 2, 2, 7)], {"depth_radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}),
    *(
        (name, [x(1, 2, 3, 4), w(4), w(4), w(4), data.positive(4)], {"epsilon": 0.01, "is_training": False})
        for name in ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"]
    ),
    # Layers
    ("BiasAdd", [x(2, 3, 4), w(4)], {"data_format": "NHWC"}),
    ("MatMul", [x(4, 3), x(5, 4)], {"transpose_a": True, "transpose_b": True}),
    *((name, [x(2, 4, 3), x(2, 4, 5)], {"adj_x": True}) for name in ["BatchMatMul", "BatchMatMulV2"]),
    ("Einsum", [x(2, 3, 4), x(4, 5)], {"equation": "abc,cd->adb", "N": 2}),
    ("Conv2D", [x(2, 7, 8, 3), w(3, 2, 3, 4)], window("SAME", 2, 3)),
    ("Conv2D", [x(1, 7, 8, 3), w(3, 2, 3, 4)], window("VALID", 1, 1, dilations=[1, 2, 3, 1])),
    ("Conv2D", [x(1, 7, 8, 3), w(3, 2, 3, 4)], window("EXPLICIT", 2, 1, explicit_paddings=[0, 0, 1, 2, 0, 1, 0, 0])),
    ("Conv3D", [x(1, 4, 5, 6, 2), w(2, 3, 2, 2, 3)], window("SAME", 2, 1, 2, data_format="NDHWC")),
    *(
        (name, [x(1, 7, 8, 3), w(3, 2, 3, 2)], window("SAME", 2, 1))
        for name in ["DepthwiseConv2dNative", "DepthwiseConv2d"]
    ),
    ("Conv2DBackpropInput", [[1, 6, 7, 2], w(3, 4, 2, 3), x(1, 3, 4, 3)], window("SAME", 2, 2)),
    ("Conv2DBackpropInput", [[1, 8, 6, 2], w(3, 3, 2, 3), x(1, 3, 4, 3)], window("VALID", 2, 1)),
    *(
        (name, [x(*size), w(*weights), w(4), *[w(4)] * (step == "Prelu")], geometry | fused("BiasAdd", step))
        for name, size, weights, geometry in [
            ("_FusedConv2D", (1, 5, 6, 3), (3, 3, 3, 4), window("SAME", 2, 1)),
            ("FusedDepthwiseConv2dNative", (1, 5, 6, 4), (3, 3, 4, 1), window("SAME", 2, 1)),
            ("_FusedMatMul", (5, 3), (4, 3), {"transpose_b": True}),
        ]
        for step in ["Relu", "Relu6", "Elu", "Prelu", "LeakyRelu", "Sigmoid"]
        if (name, step) != ("FusedDepthwiseConv2dNative", "LeakyRelu")  # TF.js gives NaN
    ),
    *(
        (name, [x(1, 7, 8, 2)], pool(padding, (3, 4), (2, 3)))
        for name in ["MaxPool", "AvgPool"]
        for padding in ("SAME", "VALID")
    ),
    *((name, [x(1, 4, 5, 6, 2)], pool("SAME", (2, 3, 2), (2, 1, 2))) for name in ["MaxPool3D", "AvgPool3D"]),
    *(
        (name, [x(1, 4, 7, 2), size], mode)
        for name in ["ResizeBilinear", "ResizeNearestNeighbor"]
        for mode in [{}, {"align_corners": True}, {"half_pixel_centers": True}]
        for size in [[9, 5], [1, 14]]
    ),
    ("CropAndResize", [*CROPS, [3, 4]], {"method": "bilinear", "extrapolation_value": 5.0}),
    ("CropAndResize", [*CROPS, [1, 4]], {"method": "nearest", "extrapolation_value": 0.0}),
    *(
        (
            "NonMaxSuppressionV4",
            [Fed(data.boxes(20)), positive(20), most, 0.4, least],
            {"pad_to_max_output_size": True},
            2,
        )
        for most, least in [(4, 0.0), (18, 1.5)]
    ),
]

# The graph executor of TF.js fails on these, or gives the wrong type, or misreads an input.
A, B, C = w(4, 5, 6), data.ints(9), data.ints(9)
AGAINST_NUMPY = [
    (single("BitwiseAnd", [Fed(B), Fed(C)]), [B & C]),
    (single("FloorDiv", [Fed(A), 0.3]), [np.floor(A / 0.3)]),
    (single("ShapeN", [Fed(A), Fed(B)], {"N": 2}, 2), [np.int32([4, 5, 6]), np.int32([9])]),
    (single("EnsureShape", [Fed(A)], {"shape": shape(-1, 5, 6)}), [A]),
    (single("MatrixBandPart", [Fed(A), 1, -1]), [np.triu(A, -1)]),
    (single("MatrixBandPart", [Fed(A), -1, 0]), [np.tril(A)]),
    (
        single(
            "StridedSlice",
            [Fed(A), [2, 0, 0, 1], [3, 0, 0, 4], [1, 1, 1, 2]],
            {"shrink_axis_mask": 1, "ellipsis_mask": 2, "new_axis_mask": 4},
        ),
        [A[2, ..., None, 1:4:2]],
    ),
]


def spectrum():
    model = Model()
    z = model.node("RFFT", x(3, 16), [16])
    again = model.node("Complex", model.node("Imag", z), model.node("Real", z))
    model.outputs = [model.node("ComplexAbs", z), model.node("Real", again), model.node("IRFFT", z, [16])]
    return model


def with_default():
    model = Model()
    model.outputs = [model.node("Mul", x(3), model.node("PlaceholderWithDefault", w(3), dtype=FLOAT, shape=shape(3)))]
    return model


def quantised_weights():
    model = Model()
    grid = {"scale": 0.37, "min": -11.1}
    stored = [
        ("float32", w(9).astype(np.float16), {}),
        ("float32", data.ints(9, low=0, high=256, dtype=np.uint8), grid),
        ("float32", data.ints(9, low=0, high=65536, dtype=np.uint16), grid),
        ("int32", data.ints(9, low=0, high=256, dtype=np.uint8), grid),
    ]
    for dtype, codes, more in stored:
        weight = model.constant(codes, dtype=dtype, quantization={"dtype": codes.dtype.name, **more})
        model.outputs.append(model.node("Add", Fed(np.ones(9, dtype)), weight))
    return model


MODELS = {f"{case[0]}-{number}": single(*case) for number, case in enumerate(CASES)}
MODELS |= {build.__name__: build() for build in (spectrum, with_default, quantised_weights)}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operators")
    jobs = {name: model.job(folder / name) for name, model in MODELS.items()}
    return jobs, run_jobs(jobs)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", MODELS)
def test_operator(name, engine, saved):
    jobs, expected = saved
    assert_all_close(run(jobs[name]["model"], jobs[name]["inputs"], engine), expected[name])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("model", "expected"), AGAINST_NUMPY)
def test_against_numpy(model, expected, engine, tmp_path):
    assert_all_close(run(model.save(tmp_path), model.feeds, engine), expected)


def test_every_operator_has_a_case():
    """TF.js cannot run some, so LiteRT is their reference. Others have test files of their own."""
    in_litert = {"BatchMatMulV3", "RFFT2D", "ReverseSequence", "SpaceToDepth"}
    elsewhere = (
        "TensorArray",
        "TensorList",
        "If",
        "While",
        "LoopCond",
        "NoOp",
        "Grad",
        "NonMaxSuppression",
        "Unique",
        "Where",
    )
    tested = {node["op"] for model in [*MODELS.values(), *(case[0] for case in AGAINST_NUMPY)] for node in model.nodes}
    assert {name for name in OPERATORS.keys() - tested if not any(part in name for part in elsewhere)} == in_litert


def test_channels_first_is_channels_last_transposed(tmp_path):
    image, operands = w(2, 5, 6, 3), [w(3, 2, 3, 4), w(4)]
    last = single("_FusedConv2D", [Fed(image), *operands], window("SAME", 2, 3) | fused("BiasAdd"))
    attributes = window("SAME", 1, 1, data_format="NCHW") | fused("BiasAdd") | {"strides": [1, 1, 2, 3]}
    first = single("_FusedConv2D", [Fed(image.transpose(0, 3, 1, 2)), *operands], attributes)
    [expected] = run_jobs({"last": last.job(tmp_path / "last")})["last"]
    assert_all_close(run(first.save(tmp_path), first.feeds), [expected.transpose(0, 3, 1, 2)])


def test_padded_soft_suppression_starts_with_what_tfjs_keeps(tmp_path):
    model = single("NonMaxSuppressionV5", [Fed(data.boxes(20)), positive(20), 12, 0.5, 1.0, 0.3], {}, 2)
    expected = run_jobs({"unpadded": model.job(tmp_path)})["unpadded"]
    model.nodes[-1]["attr"]["pad_to_max_output_size"] = {"b": True}
    padded = [np.pad(part, (0, 12 - len(part))) for part in expected]
    assert_all_close(run(model.save(tmp_path), model.feeds), padded)
