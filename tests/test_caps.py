"""Past a cap the refusal is quick and clear, and just under one nothing runs away. All under caps of the system's."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import helper

from gpuconv import caps
from tests.confined import GIB, ROOT, confined
from tests.importers.onnx.models import parse
from tests.importers.tfjs import models as tfjs
from tests.importers.tflite import models as tflite

ONE = np.ones(1, np.float32)
DEEP, ELEMENTS, NODES = (f"more than {cap:,}" for cap in (caps.MAX_DEPTH, caps.MAX_ELEMENTS, caps.MAX_NODES))
NEARLY = 2 * 10**9

# One process starts, and each command line runs in a fork of it, with CPU time of its own.
FORKS = """
import json, os, sys, gpuconv.cli, gpuconv.compiler, gpuconv.batch.config
import gpuconv.importers.onnx, gpuconv.importers.tflite, gpuconv.importers.tfjs
os.dup2(1, 2)
for line in json.loads(sys.argv[1]):
    if not os.fork():
        status = gpuconv.cli.main(line)
        sys.stdout.flush()
        os._exit(status)
    print("\\0", os.waitstatus_to_exitcode(os.wait()[1]), end="\\0", flush=True)
"""


def written(model, folder):
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return ["convert", folder / "m.onnx"]


def text(body, size=1, outputs="float y", inputs="float[1] x"):
    return lambda folder: written(parse(f"g ({inputs}) => ({outputs}) <int64[1] n = {{{size}}}> {{ {body} }}"), folder)


def flat(folder):
    model = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    model.graph.node.extend([model.graph.node[0]] * caps.MAX_NODES)
    return written(model, folder)


def functions(levels, calls):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    bodies = [" ".join(f"t{k + 1} = local.F{n + 1}(t{k})" for k in range(calls)) for n in range(levels - 1)]
    listed = (f"{header} F{n} (t0) => (t{calls}) {{ {b} }}" for n, b in enumerate([*bodies, f"t{calls} = Sin(t0)"]))
    source = "g (float[1] x) => (float[1] y) { y = local.F0(x) }" + "\n".join(listed)
    return lambda folder: written(parse(source), folder)


def branches(levels):
    def write(folder):
        model = parse("g (float[1] x) => (float[1] y0) <bool c = {1}> {}")
        graph = model.graph
        for n in range(1, levels + 1):
            node = graph.node.add(op_type="If", input=["c"], output=[f"y{n - 1}"])
            other, graph = (node.attribute.add(name=f"{side}_branch", type=5).g for side in ("else", "then"))
            other.output.add(name="x")
            graph.output.add(name=f"y{n}")
        graph.node.add(op_type="Neg", input=["x"], output=[f"y{levels}"])
        return written(model, folder)

    return write


def initializer(dims, count=1, sparse=False):
    def write(folder):
        model = parse(f"g (float[1] x) => (float y) {{ y = Sum(x, {', '.join(f'w{n}' for n in range(count))}) }}")
        for n in range(count):
            if sparse:
                parts = onnx.numpy_helper.from_array(ONE, f"w{n}"), onnx.numpy_helper.from_array(np.int64([n]))
                model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, dims))
            else:
                model.graph.initializer.add(name=f"w{n}", data_type=1, dims=dims, float_data=[1])
        return written(model, folder)

    return write


def tflite_sparse(size, dense_level):
    def write(folder):
        levels = [tflite.schema.DimensionMetadataT(denseSize=dense_level)]
        sparsity = tflite.schema.SparsityParametersT(traversalOrder=[0], dimMetadata=levels)
        stored = tflite.Stored(ONE, fields={"shape": [size], "sparsity": sparsity})
        return ["convert", tflite.single("DENSIFY", [stored]).save(folder)]

    return write


def tflite_calls(levels):
    def write(folder):
        model = tflite.Model()
        for n in range(1, levels + 1):
            settings = tflite.options("If", thenSubgraphIndex=n, elseSubgraphIndex=n)
            model.graph.outputs = model.node("IF", [model.add(True), model.input(ONE)], [model.tensor()], settings)
            model.subgraph()
        model.graph.outputs = [model.input(ONE)]
        return ["convert", model.save(folder)]

    return write


def tflite_shared(folder):
    """One subgraph that is listed 20,000 times, and lists one tensor as often."""

    class Once:
        def __init__(self, part):
            self.part, self.place = part, None

        def Pack(self, builder):
            self.place = self.place or self.part.Pack(builder)
            return self.place

    model = tflite.single("SIN", [tflite.Fed(ONE)])
    model.graph.tensors += [Once(model.graph.tensors[0])] * 20_000
    model.root.subgraphs = [Once(model.graph)] * 20_000
    return ["convert", model.save(folder)]


def tfjs_weight(shape, repeats=1, dtype="float32"):
    def write(folder):
        path = tfjs.single("Add", [tfjs.Fed(ONE), np.zeros(1 << 18, np.float32)]).save(folder)
        model = json.loads(path.read_text())
        [group] = model["weightsManifest"]
        group["weights"][0] |= {"shape": shape, "dtype": dtype}
        group["paths"] *= repeats
        path.write_text(json.dumps(model))
        return ["convert", path]

    return write


def tfjs_parts(operator, inputs, **attributes):
    return lambda folder: ["convert", tfjs.single(operator, inputs, attributes).save(folder)]


def tfjs_calls(levels):
    def write(folder):
        model = tfjs.Model()

        def choose(x, function):
            return [model.node("StatelessIf", True, x, then_branch=function, else_branch=function)]

        function = model.function("f0", ["x"], lambda: ["x"])
        for n in range(1, levels):
            function = model.function(f"f{n}", ["x"], lambda inner=function: choose("x", inner))
        model.outputs = choose(tfjs.Fed(ONE), function)
        return ["convert", model.save(folder)]

    return write


def keras_nested(levels):
    def write(folder):
        layer = {"class_name": "ReLU", "config": {"name": "relu", "batch_input_shape": [1, 1]}}
        for n in range(levels):
            layer = {"class_name": "Sequential", "config": {"name": f"s{n}", "layers": [layer]}}
        (folder / "model.json").write_text(json.dumps({"modelTopology": layer}))
        return ["convert", folder / "model.json"]

    return write


def yaml(source, *line):
    def write(folder):
        (folder / "c.yaml").write_text(source)
        return [*(line or ["batch"]), folder / "c.yaml"]

    return write


def npy(folder):
    with (folder / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    return ["run", text("y = Neg(x)")(folder)[1], "--input", f"x={folder / 'x.npy'}"]


LAUGHS = "x-0: &a0 [1, 1]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 99)}]\n" for n in range(5))
MERGES = "x-0: &a0 {favor: speed}\n" + "".join(f"x-{n + 1}: &a{n + 1} {{<<: *a{n}}}\n" for n in range(2000))
MATRIX = "".join(f"  {key}: {list(range(1, 200))}\n" for key in ("runs", "tolerance", "keep_fp32", "outputs"))
FILLED = "c = ConstantOfShape <value = float[1] {2}> (n)"
ONES = "c = ConstantOfShape <value = int64[1] {1}> (n)"

REFUSED = {
    "a filled tensor": (text("y = ConstantOfShape(n)", 10**12), ELEMENTS),
    "a broadcast": (text("y = Expand(x, n)", caps.MAX_ELEMENTS + 1), ELEMENTS),
    "an input": (text("y = Neg(x)", inputs="float[1000000, 1000000] x"), ELEMENTS),
    "an empty input": (text("y = Neg(x)", inputs=f"float[0, {2**62}] x"), ELEMENTS),
    "axes": (text("y = Neg(x)", inputs=f"float[{', '.join('1' * 999)}] x"), "999 axes"),
    "a long shape": (text(f"{ONES} y = Reshape(x, c)", NEARLY), "the shape has more than"),
    "axes from a shape": (text(f"{ONES} y = Expand(x, c)", 999), "999 axes"),
    "a costly shape": (
        text(f"{ONES} t = Cast <to = 1> (c) u = Softmax(t) v = ArgMax(u) y = Expand(x, v)", NEARLY),
        "elements to compute",
    ),
    "a weight": (initializer([10**12]), ELEMENTS),
    "a weight without its data": (initializer([NEARLY]), "does not fill its shape"),
    "a sparse weight": (initializer([NEARLY], sparse=True), "sparse tensors take more than"),
    "many sparse weights": (initializer([10**8], 50, sparse=True), "sparse tensors take more than"),
    "parts": (text("e = Expand(x, n) y, z = Split <num_outputs = 1000000000> (e)", NEARLY), NODES),
    "TF.js parts": (tfjs_parts("Split", [0, tfjs.Fed(ONE)], num_split=NEARLY), NODES),
    "TF.js rows": (tfjs_parts("Unpack", [tfjs.Fed(ONE)], num=NEARLY), NODES),
    "nodes": (flat, NODES),
    "nodes in functions": (functions(20, 4), NODES),
    "functions in functions": (functions(caps.MAX_DEPTH + 1, 1), DEEP),
    "branches in branches": (branches(caps.MAX_DEPTH + 1), DEEP),
    "branches past protobuf's depth": (branches(60), DEEP),
    "a sparse TFLite weight": (tflite_sparse(NEARLY, NEARLY), "sparse tensors take more than"),
    "a sparse TFLite level": (tflite_sparse(2 * 10**8, 2 * 10**8), "does not fit its shape"),
    "nodes in TFLite subgraphs": (tflite_calls(20), NODES),
    "deep TFLite subgraphs": (tflite_calls(500), DEEP),
    "shared TFLite tables": (tflite_shared, "is not a TFLite model"),
    "a TF.js weight": (tfjs_weight([10**6, 10**6]), ELEMENTS),
    "a TF.js weight without its data": (tfjs_weight([NEARLY]), "bytes short"),
    "TF.js strings without their data": (tfjs_weight([NEARLY], dtype="string"), "bytes short"),
    "a repeated shard": (tfjs_weight([7000 << 18], 7000), "twice"),
    "nodes in TF.js functions": (tfjs_calls(20), NODES),
    "nested Keras models": (keras_nested(caps.MAX_DEPTH + 1), DEEP),
    "aliases": (yaml(LAUGHS + "path: m.onnx\nfix: {x: *a5}"), "line 4: the aliases here expand"),
    "merges": (yaml(MERGES + "path: m.onnx\n<<: *a2000"), DEEP),
    "a matrix": (yaml("path: m.onnx\nmatrix:\n" + MATRIX), f"more than {caps.MAX_JOBS:,} jobs"),
    "a long config": (yaml("- a\n" * caps.MAX_YAML_BYTES), "larger than a config may be"),
    "long limits": (yaml("- a\n" * caps.MAX_YAML_BYTES, "convert", "m.onnx", "--limits"), "is larger than"),
    "a long limit": (yaml(f"path: m.onnx\nlimit: {{max_workgroups: {'9' * 330}}}"), "must be a positive number"),
    "an array without its data": (npy, "declares more data"),
}
CONVERTED = {
    "a filled tensor": text(f"{FILLED} y = Add(c, x)", NEARLY),
    "a filled output": text(FILLED, NEARLY, "float c"),
    "a sum of constants": text(f"{FILLED} s = Sin(c) y = ReduceSum(s)", NEARLY),
    "a broadcast": text("e = Expand(x, n) y = ReduceMax(e)", NEARLY),
    "a broadcast weight": text("w = Constant <value_floats = [3.0]> () e = Expand(w, n) y = Mul(e, x)", NEARLY),
    "a scatter": text("i = Constant <value = int64[1, 1] {7}> () e = Expand(x, n) y = ScatterND(e, i, x)", 5 * 10**8),
    "a fixed input": lambda folder: [*text("y = Neg(x)", inputs=f"float[{NEARLY}] x")(folder), "--fix", "x=1"],
    "functions in functions": functions(caps.MAX_DEPTH, 1),
    "branches in branches": branches(caps.MAX_DEPTH),
    "nested Keras models": keras_nested(caps.MAX_DEPTH),
}


def outcomes(writers, factory):
    """The output and the exit status of each."""
    lines = []
    for write in writers.values():
        folder = factory.mktemp("caps")
        lines.append([*map(str, write(folder)), "-o", str(folder / "out")])
    parts = confined("-c", FORKS, json.dumps(lines), memory=GIB, seconds=20).stdout.split("\0")
    return dict(zip(writers, zip(parts[::2], map(int, parts[1::2])), strict=True))


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    return outcomes({name: write for name, (write, _) in REFUSED.items()}, tmp_path_factory)


@pytest.fixture(scope="module")
def conversions(tmp_path_factory):
    return outcomes(CONVERTED, tmp_path_factory)


@pytest.mark.parametrize("name", REFUSED)
def test_past_a_cap(name, refusals):
    output, status = refusals[name]
    assert status == 2 and re.fullmatch(r"error: .{20,600}\n", output) and REFUSED[name][1] in output, output


@pytest.mark.parametrize("name", CONVERTED)
def test_just_under_a_cap(name, conversions):
    output, status = conversions[name]
    assert status == 0 and output.startswith("wrote"), output


def test_the_manual_states_every_cap():
    rows = dict(re.findall(r"^\| `(MAX_\w+)` \| ([\d,]+) \|", (ROOT / "docs/limits.md").read_text(), re.MULTILINE))
    assert rows == {name: f"{value:,}" for name, value in vars(caps).items() if name.isupper()}
