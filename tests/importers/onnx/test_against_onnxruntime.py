"""What the standard's node cases leave out: old opsets, symbolic dimensions and onnxruntime's own operators."""

import itertools

import numpy as np
import pytest

from tests.importers.onnx.models import Node, assert_matches_onnxruntime, floats, ints, load

END = np.iinfo(np.int64).max
EMPTY = np.zeros(0, np.float32)
IMAGE = floats(2, 3, 7, 6)
FREE_IMAGE = floats("N", 4, "H", "W")
FREE = floats("N", "H", "W")
RANGES = {"N": (1, 3), "H": (5, 40), "W": (5, 300), "T": (1, 9)}
SIZES = [{"N": 1, "H": 5, "W": 5, "T": 1}, {"N": 2, "H": 12, "W": 7, "T": 4}, {"N": 3, "H": 9, "W": 300, "T": 9}]


def codes(*shape):
    return ints(*shape, high=256, dtype="uint8")


def small_codes(*shape):
    """On some processors onnxruntime adds pairs of products in 16 bits, which larger weights would saturate."""
    return ints(*shape, low=-60, high=60, dtype="int8")


def positive(*shape):
    return floats(*shape, low=0.5, high=2)


def recurrent(name, gates, opset=14, time=5, directions=1, lengths=None, **attributes):
    state = [floats(directions, 2, 4)] * (2 if name == "LSTM" else 1)
    weights = [floats(directions, gates * 4, 3), floats(directions, gates * 4, 4), floats(directions, gates * 8)]
    inputs = [floats(time, 2, 3), *weights, lengths, *state, *([floats(directions, 12)] if name == "LSTM" else [])]
    return Node(name, opset, *inputs, outputs=1 + len(state), hidden_size=4, **attributes)


OLD_OPSETS = [
    Node("Softmax", 11, IMAGE),
    Node("Softmax", 7, IMAGE, axis=2),
    Node("LogSoftmax", 11, IMAGE, axis=-2),
    Node("Hardmax", 11, IMAGE, axis=2),
    Node("Clip", 7, IMAGE, min=-0.5),
    Node("Pad", 7, IMAGE, pads=[0, 0, 1, 2, 0, 0, -1, 3], value=1.5),
    Node("Pad", 7, IMAGE, pads=[0, 0, 1, 2, 0, 0, 4, 3], mode="reflect"),
    Node("Slice", 9, IMAGE, starts=[1, -4], ends=[END, -1], axes=[2, 3]),
    Node("Split", 11, IMAGE, outputs=2, axis=2, split=[3, 4]),
    Node("Split", 7, IMAGE, outputs=3, axis=3),
    Node("Squeeze", 11, floats(1, 3, 1)),
    Node("Unsqueeze", 11, IMAGE, axes=[-1, 0]),
    Node("ReduceSum", 11, IMAGE, axes=[1, -1], keepdims=0),
    Node("ReduceMean", 13, ints(3, 4, low=-9, high=9, dtype="int32"), axes=[1]),
    Node("TopK", 9, IMAGE, outputs=2, k=3, axis=2),
    Node("Scatter", 9, floats(3, 5), [[1, 3], [0, 2]], floats(2, 2), axis=1),
    Node("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5]),
    Node("Upsample", 9, IMAGE, [1.0, 1, 2, 3], mode="linear"),
    Node("Resize", 10, IMAGE, [1, 1, 0.6, 2.5]),
    Node("Resize", 10, IMAGE, [1, 1, 0.6, 2.5], mode="linear"),
    Node("Resize", 11, IMAGE, EMPTY, EMPTY, [2, 3, 5, 11], coordinate_transformation_mode="tf_half_pixel_for_nn"),
    Node("BatchNormalization", 7, IMAGE, *[positive(3, 7, 6)] * 4, spatial=0),
    Node("Dropout", 7, IMAGE, ratio=0.3),
    Node("PRelu", 7, IMAGE, floats(3, 1, 1)),
    Node("RoiAlign", 10, IMAGE, [[0.5, 1, 4, 6], [-2, -2, 8, 9], [3, 3, 3, 3]], [1, 0, 1], output_height=2),
    Node("MaxRoiPool", 7, IMAGE, [[1, 0.5, 1, 4, 6], [0, -2, -2, 20, 9]], pooled_shape=[2, 3], spatial_scale=0.8),
    Node("GlobalLpPool", 7, IMAGE, p=3),
    recurrent("LSTM", 4, opset=7),
]

VARIANTS = [
    Node("AveragePool", 19, IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1),
    Node("ConvTranspose", 11, floats(1, 4, 3, 5), floats(4, 3, 3, 2), floats(6), group=2, strides=[2, 3]),
    Node("ConvTranspose", 11, floats(1, 2, 5), floats(2, 3, 3), strides=[2], dilations=[2], pads=[3, 1]),
    Node("ConvTranspose", 11, floats(1, 2, 5), floats(2, 3, 3), strides=[2], auto_pad="SAME_LOWER"),
    Node("ConvTranspose", 11, floats(1, 2, 5), floats(2, 3, 4), strides=[3], output_shape=[13]),
    Node("Pad", 19, IMAGE, [0, 0, 9, 1, 0, 0, 2, 13], mode="wrap"),
    Node("Pad", 19, IMAGE, [0, 0, -2, 1, 0, 0, 2, -1], mode="edge"),
    Node("Pow", 15, ints(9, high=9), floats(9, low=0, high=3)),
    Node("Mod", 13, ints(20, low=-9, high=9), [-4]),
    Node("Resize", 19, floats(1, 1, 10, 10), None, [1, 1, 0.7, 1.3]),
    Node("Resize", 19, IMAGE, None, [1, 1, 0.45, 1.7], mode="cubic", antialias=1, exclude_outside=1),
    Node("Resize", 19, floats(1, 2, 3, 4, 5), None, [1, 1, 2, 1.5, 0.6], mode="linear"),
    Node("GridSample", 20, IMAGE, floats(2, 5, 4, 2), mode="cubic", padding_mode="reflection"),
    Node("GridSample", 20, IMAGE, floats(2, 5, 4, 2), mode="nearest", padding_mode="reflection", align_corners=1),
    Node("GridSample", 20, IMAGE, floats(2, 5, 4, 2), mode="linear", padding_mode="border"),
    Node("Einsum", 12, floats(2, 3, 4), floats(4, 5), floats(5, 2), equation="abc,cd,da->b"),
    Node("Det", 11, floats(3, 5, 5)),
    Node("STFT", 17, floats(2, 64, 1), 8, floats(16)),
    Node("MatMulInteger", 10, codes(2, 3, 4), small_codes(4, 5), np.uint8(7), small_codes(5)),
    Node(
        "ScatterElements", 18, floats(2, 200), ints(2, 300, low=-200, high=200), floats(2, 300), axis=1, reduction="add"
    ),
    recurrent(
        "RNN", 1, directions=2, direction="bidirectional", activations=["LeakyRelu", "Tanh"], activation_alpha=[0.3]
    ),
    recurrent("GRU", 3, direction="reverse", lengths=ints(2, low=1, high=5, dtype="int32"), clip=0.8),
    recurrent("GRU", 3, linear_before_reset=1),
    recurrent("LSTM", 4, directions=2, direction="bidirectional", lengths=ints(2, low=1, high=5, dtype="int32")),
    recurrent("LSTM", 4, input_forget=1, clip=1.5),
]

TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric"]
SYMBOLIC = [
    Node("Add", 14, FREE, floats("H", 1)),
    Node("Conv", 11, FREE_IMAGE, floats(6, 2, 3, 3), floats(6), group=2, strides=[2, 1], pads=[1, 0, 1, 2]),
    Node("Conv", 11, FREE_IMAGE, floats(2, 4, 3, 2), strides=[2, 3], auto_pad="SAME_LOWER"),
    Node("ConvTranspose", 11, FREE_IMAGE, floats(4, 2, 3, 3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
    Node("MaxPool", 12, FREE_IMAGE, outputs=2, kernel_shape=[3, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
    Node("MaxPool", 12, FREE_IMAGE, outputs=2, kernel_shape=[2, 2], dilations=[2, 1], storage_order=1),
    Node("AveragePool", 19, FREE_IMAGE, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    Node("AveragePool", 19, FREE_IMAGE, kernel_shape=[3, 3], strides=[2, 3], pads=[1] * 4, ceil_mode=1),
    Node("GlobalAveragePool", 7, FREE_IMAGE),
    Node("InstanceNormalization", 7, FREE_IMAGE, floats(4), floats(4)),
    Node("GroupNormalization", 21, FREE_IMAGE, floats(4), floats(4), num_groups=2),
    Node("LayerNormalization", 17, floats("N", "T", 8), floats(8), floats(8), outputs=3),
    Node("Softmax", 11, FREE),
    Node("LogSoftmax", 13, FREE, axis=1),
    Node("ArgMin", 13, ints("N", "W", high=4, dtype="int32"), axis=1, select_last_index=1),
    Node("ArgMax", 13, FREE, axis=1),
    Node("Reshape", 14, FREE, [0, -1]),
    Node("Flatten", 13, FREE_IMAGE, axis=2),
    Node("Slice", 13, FREE, [1, -2], [END, -END], [1, 2], [2, -3]),
    Node("Slice", 13, FREE, [-8], [10], [1]),
    Node("Split", 18, FREE, outputs=2, axis=2, num_outputs=2),
    Node("Concat", 13, FREE, floats("N", "T", "W"), axis=1),
    Node("Tile", 13, FREE, [2, 1, 3]),
    Node("Trilu", 14, FREE, ints(low=-2, high=3), upper=0),
    Node("EyeLike", 9, floats("H", "W"), k=2),
    Node("DepthToSpace", 13, FREE_IMAGE, blocksize=2, mode="CRD"),
    Node("CenterCropPad", 18, FREE, [8, 8], axes=[1, 2]),
    Node("Gather", 13, FREE, ints("T", low=-5, high=5), axis=2),
    Node("Gather", 13, FREE, [4, 2, 0], axis=1),
    Node("Gather", 13, FREE, [-1, 0, 1], axis=1),
    Node("GatherND", 13, FREE, ints("N", "T", 2, low=-5, high=5), batch_dims=1),
    Node("ScatterND", 18, floats("W", 3), ints("H", 1, low=-5, high=5), floats("H", 3), reduction="max"),
    Node("ScatterND", 18, floats("W", 3), ints("W", 1, low=-5, high=5), floats("W", 3), reduction="add"),
    Node("OneHot", 11, ints("N", "T", low=-4, high=4), 4, [0.0, 1.0], axis=1),
    Node("CumSum", 14, FREE, 2, exclusive=1, reverse=1),
    Node("TopK", 11, FREE, [3], outputs=2),
    Node("TopK", 11, FREE, [4], outputs=2, axis=1, largest=0),
    Node("Gemm", 13, floats("H", "N"), floats("W", "H"), floats("W"), transA=1, transB=1, alpha=0.5),
    Node("Einsum", 12, FREE, floats("N", "T", "W"), equation="bqd,bkd->bqk"),
    Node("DFT", 17, floats("N", "H", 2)),
    Node("GridSample", 16, FREE_IMAGE, floats("N", "T", 3, 2)),
    Node("DynamicQuantizeLinear", 11, FREE, outputs=3),
    Node("Attention", 23, floats("N", 4, "T", 8), *[floats("N", 2, "T", 8)] * 2, floats("T", "T"), is_causal=1),
    Node("Resize", 19, FREE_IMAGE, None, None, [7, 9], axes=[2, 3], mode="linear"),
    Node("Resize", 19, FREE_IMAGE, None, None, [7, 9], axes=[2, 3], mode="linear", antialias=1),
    recurrent("LSTM", 4, time="T", directions=2, direction="bidirectional"),
    *(Node("Pad", 19, FREE, [0, 2, 4, 0, 3, 1], mode=mode) for mode in ["constant", "reflect", "edge", "wrap"]),
    *(
        Node("Resize", 19, FREE_IMAGE, None, [1, 1, 2, 0.5], mode=mode, coordinate_transformation_mode=transform)
        for mode, transform in itertools.product(["nearest", "linear", "cubic"], TRANSFORMS)
    ),
    # Narrow, because onnxruntime's float32 coordinates drift from these fractions across a wide image.
    *(
        Node(
            "Resize",
            19,
            floats(1, 2, "H", 6),
            None,
            [1, 1, 2, 0.5],
            mode=mode,
            coordinate_transformation_mode="align_corners",
        )
        for mode in ["linear", "cubic"]
    ),
]

TOKENS = floats("N", "T", 8)
STEP = np.float32(0.0437)
PACKED = {"K": 40, "N": 6, "block_size": 16}


def contrib(name, *inputs, **attributes):
    return Node(f"com.microsoft.{name}", 17, *inputs, **attributes)


def mask(*shape):
    return ints(*shape, high=2, dtype="int32")


def quantized(*shape):
    return codes(*shape), np.float32(0.0213), np.uint8(120)


MICROSOFT = [
    contrib("Gelu", TOKENS),
    contrib("BiasGelu", TOKENS, floats(8)),
    contrib("FastGelu", TOKENS, floats(8)),
    contrib("QuickGelu", TOKENS, alpha=1.5),
    contrib("FusedConv", IMAGE, floats(4, 3, 3, 3), floats(4), floats(2, 4, 5, 4), activation="Relu"),
    contrib("FusedConv", IMAGE, floats(4, 3, 1, 1), activation="Clip", activation_params=[0.0, 1.0], strides=[2, 2]),
    contrib("FusedGemm", floats(3, 4), floats(5, 4), floats(5), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    contrib("FusedMatMul", floats(2, 4, 3), floats(2, 5, 4), transA=1, transB=1, alpha=0.5),
    contrib("FusedMatMul", floats(3, 2, 4), floats(5, 2, 4), transBatchA=1, transBatchB=1, transB=1),
    Node("SimplifiedLayerNormalization", 17, TOKENS, floats(8)),
    contrib("SkipLayerNormalization", TOKENS, TOKENS, floats(8), floats(8), floats(8), epsilon=1e-5),
    contrib("SkipSimplifiedLayerNormalization", TOKENS, TOKENS, floats(8), epsilon=1e-5),
    contrib(
        "EmbedLayerNormalization",
        *[ints("N", "T", high=11, dtype="int32"), mask("N", "T"), floats(11, 8), floats(9, 8), floats(2, 8)],
        *[floats(8), floats(8), mask("N", "T")],
        outputs=3,
    ),
    contrib("MatMulNBits", floats("T", 40), codes(6, 3, 8), positive(6, 3), bits=4, **PACKED),
    contrib("MatMulNBits", floats(2, 40), codes(6, 3, 8), positive(18), codes(12), None, floats(6), bits=4, **PACKED),
    contrib("MatMulNBits", floats(2, 40), codes(6, 3, 8), positive(6, 3), positive(6, 3), bits=4, **PACKED),
    contrib("MatMulNBits", floats(2, 40), codes(6, 3, 16), positive(6, 3), codes(6, 3), bits=8, **PACKED),
    contrib("MatMulNBits", floats(2, 40), codes(6, 3, 4), positive(6, 3), codes(6, 1), bits=2, **PACKED),
    contrib("Attention", floats(2, 9, 8), floats(8, 24), floats(24), mask(2, 9), num_heads=2),
    contrib(
        "Attention",
        floats(2, 5, 8),
        floats(8, 20),
        floats(20),
        np.int32([3, 5]),
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 4],
    ),
    contrib("Attention", floats(2, 5, 8), floats(8, 24), floats(24), np.int32([4, 5, 1, 2]), num_heads=2, scale=0.1),
    contrib(
        "Attention",
        TOKENS,
        floats(8, 24),
        floats(24),
        None,
        floats(2, "N", 2, 3, 4),
        outputs=2,
        num_heads=2,
        unidirectional=1,
    ),
    contrib(
        "MultiHeadAttention", TOKENS, *[floats("N", "H", 8)] * 2, floats(24), None, floats(1, 2, "T", "H"), num_heads=2
    ),
    contrib("MultiHeadAttention", *[floats(2, 9, 8)] * 3, None, mask(2, 9), num_heads=2),
    # Causal, with more keys than queries and with fewer.
    *(
        contrib("MultiHeadAttention", *inputs, outputs=outputs, num_heads=2, unidirectional=1)
        for outputs, inputs in [
            (1, [TOKENS, *[floats("N", "H", 8)] * 2]),
            (1, [floats("N", "H", 8), TOKENS, TOKENS]),
            (1, [floats(2, 3, 8), *[floats(2, 2, 9, 4)] * 2, None, mask(2, 9)]),
            (3, [TOKENS, *[floats("N", 4, 8)] * 2, None, None, None, *[floats("N", 2, "H", 4)] * 2]),
        ]
    ),
    contrib(
        "MultiHeadAttention",
        *[TOKENS] * 3,
        None,
        None,
        None,
        *[floats("N", 2, "H", 4)] * 2,
        outputs=3,
        num_heads=2,
        unidirectional=1,
    ),
    contrib("RotaryEmbedding", TOKENS, ints("N", "T", high=12), floats(12, 2), floats(12, 2), interleaved=1),
    contrib(
        "RotaryEmbedding", floats(2, 3, "T", 8), [2], floats(12, 2), floats(12, 2), rotary_embedding_dim=4, num_heads=3
    ),
    contrib("DynamicQuantizeMatMul", TOKENS, small_codes(8, 5), positive(5), small_codes(5), floats(5)),
    contrib("MatMulIntegerToFloat", codes(3, 8), small_codes(8, 5), [0.1], positive(5), np.uint8([9])),
    contrib("QLinearAdd", *quantized(4, 9), *quantized(9), STEP, np.uint8(100)),
    contrib("QLinearMul", *quantized(4, 9), *quantized(9), STEP, np.uint8(100)),
    contrib("QLinearSigmoid", *quantized(40), np.float32(1 / 255), None),
    contrib("QLinearLeakyRelu", *quantized(40), STEP, np.uint8(30), alpha=0.2),
    contrib("QLinearConcat", STEP, np.uint8(100), *quantized(2, 3), *quantized(2, 5), axis=1),
    contrib("QLinearGlobalAveragePool", *quantized(1, 3, 5, 5), STEP, np.uint8(100)),
    contrib("QLinearAveragePool", *quantized(1, 5, 5, 3), STEP, np.uint8(100), kernel_shape=[3, 3], channels_last=1),
    contrib(
        "QGemm", *quantized(3, 8), small_codes(5, 8), STEP, np.int8(0), np.int32([7] * 5), 0.3, np.uint8(99), transB=1
    ),
]


@pytest.mark.parametrize("node", [*OLD_OPSETS, *VARIANTS, *SYMBOLIC, *MICROSOFT], ids=lambda node: node.label)
def test_node(node):
    graph = load(node.model, dims={name: RANGES[name] for name in node.symbols})
    for sizes in SIZES if node.symbols else SIZES[:1]:
        assert_matches_onnxruntime(node.model, graph, node.draw(sizes))
