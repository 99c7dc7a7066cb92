"""GroupQueryAttention, wired as onnxruntime-genai's exporter wires it, against onnxruntime."""

import numpy as np
import onnx
import pytest

import gpuconv
from gpuconv.ir import interpreter
from gpuconv.ir.nodes import Attention
from gpuconv.passes import simplify
from gpuconv.target import TARGETS
from tests.graphs import error, normal, reference, run
from tests.importers.onnx.models import assert_matches_onnxruntime, load

HEADS, SHARED, WIDTH, POSITIONS = 4, 2, 32, 24
DIMS = {"B": (1, 3), "S": (1, 8), "P": (0, 16), "T": (1, 20)}
SHAPES = {
    "qkv": ("B", "S", (HEADS + 2 * SHARED) * WIDTH),
    "q": ("B", "S", HEADS * WIDTH),
    **dict.fromkeys(["k", "v"], ("B", "S", SHARED * WIDTH)),
    **dict.fromkeys(["past_k", "past_v"], ("B", SHARED, "P", WIDTH)),
    **dict.fromkeys(["cos", "sin"], (POSITIONS, WIDTH // 2)),
    **dict.fromkeys(["part_cos", "part_sin"], (POSITIONS, WIDTH // 4)),
    "bias": ("B", 1, "S", "T"),
    "sinks": (HEADS,),
    **dict.fromkeys(["q_norm", "k_norm"], (WIDTH,)),
    "none": ("B", 0, SHARED * WIDTH),
}
PLAIN = "q, k, v, past_k, past_v, last, total"
ROTARY = f"{PLAIN}, cos, sin"
CASES = {
    "plain": (PLAIN, {}),
    "packed": ("qkv, , , past_k, past_v, last, total, cos, sin", {"do_rotary": 1}),
    "interleaved": (ROTARY, {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.3}),
    "partly rotary": (f"{PLAIN}, part_cos, part_sin", {"do_rotary": 1}),
    "window and cap": (ROTARY, {"do_rotary": 1, "local_window_size": 3, "softcap": 1.5}),
    "positions and bias": (f"{ROTARY}, positions, bias", {"do_rotary": 1, "softcap": 2.0}),
    "sinks": (f"{PLAIN}, , , , , sinks", {"local_window_size": 4}),
    "smooth": (PLAIN, {"smooth_softmax": 1}),
    "both ways": (PLAIN, {"causal": 0}),
    "a cache of no bits": (PLAIN, {"kv_cache_bit_width": 0}),
}
# New tokens, the past's length, and how many tokens each row of the batch holds afterwards.
STEPS = {
    "prompt": (6, 0, [6, 6]),
    "padded prompt": (6, 0, [6, 4, 5]),
    "first token": (1, 0, [1]),
    "next token": (1, 7, [8, 8]),
    "ragged next token": (1, 7, [5, 8, 2]),
    "chunk": (4, 9, [13]),
    "prompt into a buffer": (5, 16, [5, 5]),
    "token into a buffer": (1, 16, [7, 3]),
}


def make_model(inputs, attributes, total_is_data=False):
    names = inputs.split(", ")
    declared = [f"float[{','.join(map(str, SHAPES[name]))}] {name}" for name in names if name in SHAPES]
    declared += ["int64[B, S] positions"] * ("positions" in names) + ["int32 total"] * total_is_data
    from_mask = "shape = Shape(mask) length = Gather(shape, one) total = Cast <to = 6> (length)"
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        model (int64[B, T] mask, {", ".join(declared)}) => (float[?,?,?] y, float[?,?,?,?] new_k, float[?,?,?,?] new_v)
        <int64[1] axis = {{1}}, int64 one = {{1}}> {{
            count = ReduceSum <keepdims = 0> (mask, axis) less = Sub(count, one) last = Cast <to = 6> (less)
            {"" if total_is_data else from_mask}
        }}""")
    settings = {"num_heads": HEADS, "kv_num_heads": SHARED, "domain": "com.microsoft", **attributes}
    model.graph.node.append(onnx.helper.make_node("GroupQueryAttention", names, ["y", "new_k", "new_v"], **settings))
    return model


def draw(random, model, new, past, lengths):
    sizes = {"B": len(lengths), "S": new, "P": past, "T": max(lengths)}
    feed = {name: normal(random, *(sizes.get(dim, dim) for dim in shape)) for name, shape in SHAPES.items()}
    feed["mask"] = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    feed["positions"] = random.integers(POSITIONS - new, size=(len(lengths), new))
    feed["total"] = np.array(max(lengths), np.int32)
    return {value.name: feed[value.name] for value in model.graph.input}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("case", CASES)
def test_against_onnxruntime(random, case, step):
    model = make_model(*CASES[case])
    assert_matches_onnxruntime(model, load(model, dims=DIMS), draw(random, model, *STEPS[step]))


def test_without_a_past(random):
    model = make_model("q, k, v, , , last, total", {})
    graph = load(model, dims={name: DIMS[name] for name in "BST"})
    assert_matches_onnxruntime(model, graph, draw(random, model, *STEPS["prompt"]))


def with_borrower(inputs, attributes, total_is_data=False):
    """A second layer, with no keys of its own, reads the first one's cache."""
    model = make_model(inputs, attributes, total_is_data)
    model.graph.input.append(onnx.helper.make_tensor_value_info("none", onnx.TensorProto.FLOAT, SHAPES["none"]))
    layer = model.graph.node.add()
    layer.CopyFrom(model.graph.node[-2])
    layer.input[:5], layer.output[:] = ["y", "none", "none", "new_k", "new_v"], ["z", "same_k", "same_v"]
    model.graph.output.append(onnx.helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, None))
    return model


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("case", ["plain", "window and cap", "positions and bias", "both ways"])
def test_over_another_layers_cache(random, case, step):
    model = with_borrower(*CASES[case])
    assert_matches_onnxruntime(model, load(model, dims=DIMS), draw(random, model, *STEPS[step]))


def test_over_another_layers_cache_with_a_total_that_is_data(random):
    model = with_borrower(*CASES["interleaved"], total_is_data=True)
    assert_matches_onnxruntime(model, load(model, dims=DIMS), draw(random, model, *STEPS["chunk"]))


@pytest.mark.parametrize("target", TARGETS)
def test_fused_norms_come_before_the_rotation(random, target):
    """onnxruntime's CPU kernel lacks them, so it is given queries and keys that numpy has normalised."""
    settings = {"do_rotary": 1, "qk_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}
    model = make_model(f"{ROTARY}, , , , , , q_norm, k_norm", settings)
    feed = draw(random, model, *STEPS["chunk"])
    plain = {name: value for name, value in feed.items() if "norm" not in name}
    for name, epsilon in ("q", 0.5), ("k", 2.0):
        heads = feed[name].astype(np.float64).reshape(1, 4, -1, WIDTH)
        heads *= feed[f"{name}_norm"] / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon)
        plain[name] = np.float32(heads).reshape(feed[name].shape)
    outputs = run(gpuconv.convert(model, targets=[target], dims=DIMS), feed)
    for name, expected in reference(make_model(ROTARY, {"do_rotary": 1}), plain).items():
        assert error(outputs[name], expected) < 1e-5, name


def test_a_total_that_is_data_needs_a_cache_that_grows(random):
    model = make_model(*CASES["packed"], total_is_data=True)
    graph = load(model, dims=DIMS)
    for step in "prompt", "ragged next token", "chunk":
        assert_matches_onnxruntime(model, graph, draw(random, model, *STEPS[step]))
    with pytest.raises(gpuconv.InputError, match="not the past's length plus the query's"):
        interpreter.run(graph, draw(random, model, *STEPS["token into a buffer"]))


def test_lengths_that_do_not_fit_fail_the_run(random):
    model = make_model(*CASES["plain"])
    with pytest.raises(gpuconv.InputError, match="seqlens_k must lie in"):
        interpreter.run(load(model, dims=DIMS), draw(random, model, 1, 3, [4, 0]))


@pytest.mark.parametrize(
    "attribute",
    [{"sliding_window_cache": 1}, {"k_quant_type": "PER_TENSOR"}, {"kv_cache_bit_width": 4}, {"qk_output": 1}],
)
def test_what_is_not_implemented_is_refused(attribute):
    with pytest.raises(gpuconv.UnsupportedError):
        load(make_model(PLAIN, attribute), dims=DIMS)


@pytest.mark.parametrize("case", ["packed", "window and cap", "positions and bias"])
def test_the_scores_are_never_stored(case):
    graph = simplify(load(make_model(*CASES[case]), dims=DIMS))
    assert sum(isinstance(node, Attention) for node in graph.nodes) == 1


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "case", [case if case == "window and cap" else pytest.param(case, marks=pytest.mark.sweep) for case in CASES]
)
def test_one_bundle_serves_every_step(random, case, target):
    model = make_model(*CASES[case])
    with gpuconv.Session(gpuconv.convert(model, targets=[target], dims=DIMS)) as session:
        for step, sizes in STEPS.items():
            feed = draw(random, model, *sizes)
            outputs = session.run(feed)
            for name, expected in reference(model, feed).items():
                assert error(outputs[name], expected) < 1e-5, (step, name)
