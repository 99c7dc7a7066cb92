"""Branches, functions, weights, and what the importer says when it refuses."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from gpuconv.errors import InputError, ModelError, UnsupportedError
from gpuconv.importers.onnx.support import supported_operators
from tests.importers.onnx.models import Node, assert_matches_onnxruntime, floats, ints, load, parse, run

X = np.array([-1, 0, 2], np.float32)

BRANCHES = """
g (float[N] x) => (float[N] y) {
    size = Size(x)
    four = Constant <value_int = 4> ()
    short = Less(size, four)
    doubled = Add(x, x)
    odd = local.Odd(x)
    y = If(short) <
        then_branch = a () => (float[N] r) { r = Neg(doubled) },
        else_branch = b () => (float[N] r) { s = local.Strange(x) r = Add(s, odd) }
    >
}"""


def test_only_the_branch_taken_is_imported():
    (y,) = run(parse(BRANCHES), {"x": X}, dims={"N": "1..3"})
    np.testing.assert_array_equal(y, -2 * X)


def test_a_cut_model_keeps_the_inputs_that_only_a_branch_reads():
    model = parse("""
    g (bool c, float[3] x, float[M] spare) => (float[3] y, float[M] z) {
        y = If(c) <then_branch = a () => (float[3] r) { r = Neg(x) }, else_branch = b () => (float[3] r) { r = Abs(x) }>
        z = Neg(spare)
    }""")
    np.testing.assert_array_equal(run(model, {"x": X}, outputs=["y"], fix={"c": False})[0], abs(X))
    np.testing.assert_array_equal(run(model, {"c": np.array(True), "x": X}, outputs=["y"])[0], -X)


def test_the_listing_covers_the_branch_taken_and_what_it_reads():
    with pytest.raises(UnsupportedError, match=r"(?s)2 unsupported operators.*local\.Odd.*local\.Strange"):
        load(parse(BRANCHES), dims={"N": "4..9"})


def test_the_listing_covers_both_sides_of_a_branch_that_sizes_do_not_settle():
    with pytest.raises(UnsupportedError, match=r"(?s)2 unsupported operators.*local\.Odd.*local\.Strange"):
        load(parse(BRANCHES), dims={"N": "1..9"})


def test_unsupported_operators_are_listed_before_sizes_are_asked_for():
    model = parse("""
    g (float[N] x) => (float[N] y) { unread = local.Spare(x) a = ImageDecoder(x) y = local.Outer(a) }
    <domain: "local", opset_import: ["": 18, "local": 1]> Outer (p) => (q) { q = local.Inner(p) }""")
    with pytest.raises(UnsupportedError, match=r"(?s)2 unsupported operators.*Image.*local\.Inner \(1 node\): y/q"):
        load(model)


def test_functions_take_attributes_defaults_and_omitted_inputs():
    model = parse("""
    g (float[3] x) => (float[3] a, float[3] b) {
        top = Constant <value_float = 1.0> ()
        a = local.Twice <slope = 0.5> (x)
        b = local.Leak(x, top)
    }
    <domain: "local", opset_import: ["": 18]>
    Leak <gain: float = 0.25> (p, most) => (q) { r = LeakyRelu <alpha: float = @gain> (p) q = Clip(r, "", most) }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Twice <slope> (p) => (q) { r = local.Leak <gain: float = @slope> (p) q = local.Leak(r) }""")
    np.testing.assert_array_equal(run(model, {"x": X}), [[-0.125, 0, 2], [-0.25, 0, 1]])


def test_a_recursive_function_is_refused():
    model = parse("""
    g (float[3] x) => (float[3] y) { y = local.Again(x) }
    <domain: "local", opset_import: ["local": 1]> Again (p) => (q) { q = local.Again(p) }""")
    with pytest.raises(ModelError, match="refer to themselves"):
        load(model)


def test_nodes_may_come_in_any_order_but_not_in_a_cycle():
    (y,) = run(parse("g (float[3] x) => (float[3] y) { y = Neg(a) a = Relu(x) }"), {"x": X})
    np.testing.assert_array_equal(y, [0, 0, -2])
    with pytest.raises(ModelError, match="cycle"):
        load(parse("g (float[3] x) => (float[3] y) { y = Neg(a) a = Add(x, y) }"))


def test_scan_follows_its_axes_and_directions():
    model = parse("""
    g (float[2] s, float[2, 5] x) => (float[2] last, float[2, 5] y) {
        last, y = Scan(s, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] old, float[2] item) => (float[2] new, float[2] out) {
                new = Add(old, item)
                out = Mul(new, s)
            }
        >
    }""")
    inputs = {"s": np.float32([2, 3]), "x": np.arange(10, dtype=np.float32).reshape(2, 5)}
    assert_matches_onnxruntime(model, load(model), inputs)


@pytest.mark.parametrize(
    ("code", "values"), [(onnx.TensorProto.INT4, [-8, 7, -1]), (onnx.TensorProto.UINT4, [15, 0, 9])]
)
def test_four_bit_weights_can_be_dequantised(code, values):
    model = parse("g (float s) => (float[3] y) { y = DequantizeLinear(w, s) }", opset=21)
    model.graph.initializer.append(helper.make_tensor("w", code, [3], values))
    np.testing.assert_array_equal(run(model, {"s": np.float32(0.5)})[0], np.multiply(values, 0.5))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    model = parse("g () => (float[2, 3] y) { y = Neg(w) }")
    values = numpy_helper.from_array(np.float32([3, 4]), "w")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    )
    np.testing.assert_array_equal(run(model, {})[0], [[0, -3, 0], [0, 0, -4]])


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (Node("Add", 6, floats(2, 3, 4), floats(3), broadcast=1, axis=1), lambda a, b: a + b[:, None]),
        (Node("Sub", 6, floats(2, 3, 4), floats(3, 4), broadcast=1), lambda a, b: a - b),
        (Node("Less", 6, floats(2, 3, 4), floats(2, 3), broadcast=1, axis=0), lambda a, b: a < b[..., None]),
        (Node("PRelu", 6, floats(2, 3, 3), floats(3)), lambda x, s: np.where(x < 0, x * s[:, None], x)),
        (Node("Gemm", 6, floats(2, 3), floats(3, 4), floats(4), broadcast=1), lambda a, b, c: a @ b + c),
        (Node("Upsample", 6, floats(1, 1, 2, 2), height_scale=2.0, width_scale=1.0), lambda x: x.repeat(2, 2)),
    ],
    ids=lambda value: getattr(value, "label", ""),
)
def test_opset_6(node, expected):
    """onnxruntime starts at opset 7."""
    inputs = node.draw()
    np.testing.assert_allclose(run(node.model, inputs)[0], expected(*inputs.values()), rtol=1e-6)


def test_shape_arithmetic_stays_symbolic():
    model = parse("""
    g (float[N, T, 6] x) => (float[?, ?] y, int64[?, ?] positions)
    <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] rest = {-1}, int64[2] ones = {1, 1}> {
        shape = Shape(x)
        n = Gather(shape, zero)
        t = Gather(shape, one)
        rows = Mul(n, t)
        head = Unsqueeze(rows, first)
        flat = Concat <axis = 0> (head, rest)
        y = Reshape(x, flat)
        batch = Unsqueeze(n, first)
        asked = Concat <axis = 0> (batch, rest)
        kept = Equal(asked, rest)
        sizes = Where(kept, ones, asked)
        range = Range(zero, t, one)
        positions = Expand(range, sizes)
    }""")
    graph = load(model, dims={"N": "1..4", "T": "1..50"})
    n, t, _ = graph.inputs[0].shape
    assert [node.shape for node in graph.outputs.values()] == [(n * t, 6), (n, t)]
    assert not graph.guards
    assert_matches_onnxruntime(model, graph, {"x": np.ones((3, 7, 6), np.float32)})


def test_resize_scales_give_exact_symbolic_sizes():
    graph = load(
        Node("Resize", 13, floats(1, 3, "H", "W"), None, [1, 1, 2, 0.25]).model, dims=dict.fromkeys("HW", "32..960:32")
    )
    _, _, height, width = graph.inputs[0].shape
    assert graph.outputs["y0"].shape == (1, 3, 2 * height, width // 4)
    assert not any(load.lookups for node in graph.nodes for operand in node.operands for load in operand.body.loads)


@pytest.mark.parametrize(
    ("node", "error", "message"),
    [
        (Node("Relu", 14, floats(3), slope=2), UnsupportedError, "Relu node 'y0': the attribute 'slope'"),
        (Node("SwiGLU", 28, floats(3), floats(3), slope=2), UnsupportedError, "the attribute 'slope'"),
        (Node("GRU", 14, floats(1, 1, 1), floats(1, 3, 1), floats(1, 3, 1), gain=2), UnsupportedError, "'gain'"),
        (Node("Pad", 18, floats(3), [1, 1], mode="mirror"), UnsupportedError, "mode is 'mirror'; choose from"),
        (Node("Cast", 19, floats(3), to=onnx.TensorProto.FLOAT8E5M2), UnsupportedError, "float8"),
        (Node("Unsqueeze", 13, floats(6), ints(1, high=2)), UnsupportedError, "--fix x1=VALUE"),
        (Node("Reshape", 14, floats(6), [4, -1]), ModelError, "cannot reshape"),
        (Node("Add", 14, floats(2), floats(3)), ModelError, "do not broadcast"),
        (Node("Concat", 13, floats(2), None, floats(2), axis=0), ModelError, "is missing"),
        (Node("Softmax", 13, floats(2), axis=1), ModelError, "axis 1 is out of range"),
        (Node("MaxPool", 12, floats(1, 1, 2), kernel_shape=[3]), ModelError, "smaller than the window"),
        (Node("Einsum", 12, floats(2, 3), equation="ij->ik"), ModelError, "does not fit"),
        (Node("TopK", 11, floats(3), [4], outputs=2), ModelError, "only 3 elements"),
        (Node("ScatterND", 18, floats(99), np.full((70, 1), 99), floats(70)), ModelError, "outside 0..98"),
    ],
    ids=lambda value: getattr(value, "label", ""),
)
def test_refusals_name_the_cause(node, error, message):
    with pytest.raises(error, match=message):
        load(node.model)


@pytest.mark.parametrize(
    "node",
    [
        Node("Gather", 13, floats(3), ints(2, low=3, high=4)),
        Node("GatherElements", 13, floats(3), ints(2, low=-4, high=-3)),
        Node("GatherND", 13, floats(3, 9), ints(1, 2, low=3, high=4)),
        Node("GatherND", 13, floats(1, 9), ints(1, 2, low=3, high=4)),
        Node("ScatterElements", 18, floats(3), ints(2, low=3, high=4), floats(2)),
        Node("ScatterND", 18, floats(3, 9), ints(1, 2, low=3, high=4), floats(1)),
        Node("TensorScatter", 24, floats(1, 4, 2), floats(1, 2, 2), ints(1, low=3, high=4)),
        Node("ReverseSequence", 10, floats(3, 2), ints(2, low=4, high=5)),
        Node("NegativeLogLikelihoodLoss", 13, floats(2, 3), ints(2, low=3, high=4)),
        Node("RoiAlign", 16, floats(1, 1, 4, 4), floats(1, 4, low=0, high=3), ints(1, low=1, high=2), sampling_ratio=1),
    ],
    ids=lambda node: node.label,
)
def test_an_index_out_of_range_fails_the_run(node):
    with pytest.raises(InputError, match=r"outside|past the end"):
        run(node.model, node.draw())


def test_the_list_of_operators():
    listed = supported_operators()
    assert listed == sorted(set(listed))
    assert {("", "Conv"), ("", "SwiGLU"), ("com.microsoft", "MatMulNBits")} <= set(listed)
    assert ("", "ImageDecoder") not in listed
