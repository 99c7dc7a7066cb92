"""Each subject writes a valid file with a few changes into a folder, and returns what a user would do with it."""

import copy
import hashlib
import io
import json
import struct
from contextlib import redirect_stdout, suppress
from functools import cache, partial
from pathlib import Path

import numpy as np

import gpuconv
from gpuconv.bundle import codec
from gpuconv.bundle.validate import check_files, check_manifest
from gpuconv.target import TARGETS
from tests.fuzz.mutations import flip_bytes, mutate_message, mutate_tree, set_word

BYTE_FLIPS = 0.25  # the share of cases


def _times(random):
    return range(random.choice([1, 1, 1, 2, 3]))


def _flipped(path, random):
    path.write_bytes(flip_bytes(path.read_bytes(), random))


def _converter(path, random, **options):
    def convert(target):
        made = gpuconv.convert(path, targets=[target], **options)
        check_manifest(made.manifest)  # what converts must load
        check_files(made.manifest, made.blobs)

    return partial(convert, random.choice(TARGETS))


def _edit_json(path, random):
    if random.random() < BYTE_FLIPS:
        return _flipped(path, random)
    tree = json.loads(path.read_text())
    for _ in _times(random):
        mutate_tree(tree, random)
    path.write_text(json.dumps(tree))


@cache
def _onnx_models():
    from examples.make_model import make_model
    from tests.importers.onnx import test_against_onnxruntime as cases
    from tests.importers.onnx.models import parse

    nested = parse("""
    g (float[2] s, float[3, 2] x) => (float[2] last, float[3, 2] y, float[2] z) <bool c = {1}> {
        last, y = Scan(s, x) <num_scan_inputs = 1, body = b (float[2] old, float[2] item) => (float[2] n, float[2] o) {
            n = Add(old, item) o = local.Leak <gain = 0.5> (n)
        }>
        z = If(c) <then_branch = t () => (float[2] r) { r = Neg(s) }, else_branch = e () => (float[2] r) { r = Abs(s) }>
    }
    <domain: "local", opset_import: ["": 18]> Leak <gain> (p) => (q) { q = LeakyRelu <alpha: float = @gain> (p) }""")
    nodes = [*cases.OLD_OPSETS, *cases.VARIANTS, *cases.SYMBOLIC, *cases.MICROSOFT]
    models = [(node.model, {name: cases.RANGES[name] for name in node.symbols}) for node in nodes]
    return models + [(nested, {}), (make_model(), {})] * 10


def onnx(folder, random):
    model, dims = copy.deepcopy(random.choice(_onnx_models()))
    path, flip = folder / "model.onnx", random.random() < BYTE_FLIPS
    for _ in () if flip else _times(random):
        with suppress(ValueError):  # the field cannot hold the number
            mutate_message(model, random)
    path.write_bytes(model.SerializeToString())
    if flip:
        _flipped(path, random)
    return _converter(path, random, dims=dims)


@cache
def _tflite_models():
    from tests.importers.tflite import test_graph, test_operators, test_weights
    from tests.importers.tflite.models import Model, Stored, schema, single

    levels = [test_weights.level(2), test_weights.level(0, [0, 1, 3], [1, 0, 1]), test_weights.level(2)]
    sparsity = schema.SparsityParametersT(traversalOrder=[0, 1, 2], blockMap=[0], dimMetadata=levels)
    sparse = Model()
    stored = sparse.add(Stored(np.ones(6, np.float32), fields={"shape": [4, 2], "sparsity": sparsity}))
    sparse.graph.outputs = sparse.node("DENSIFY", [stored], [sparse.tensor()])
    sparse.signature("main", {}, {"dense": sparse.graph.outputs[0]})
    others = [sparse, test_graph.chain(), test_graph.branching(), test_graph.looping(2)]
    return [single(*case) for case in (*test_operators.CASES, *test_weights.CASES)] + others * 8


def tflite(folder, random):
    original = random.choice(_tflite_models())
    if random.random() >= BYTE_FLIPS:
        model = copy.deepcopy(original)
        for _ in _times(random):
            mutate_tree(model.root, random, typed=True)
        # The format may be unable to hold the change.
        with suppress(TypeError, AttributeError, UnicodeError, OverflowError, struct.error):
            return _converter(model.save(folder), random)
    _flipped(path := original.save(folder), random)
    return _converter(path, random)


def tfjs_graph(folder, random):
    from tests.importers.tfjs import test_control_flow, test_operators

    path = random.choice([*test_operators.MODELS.values(), *test_control_flow.MODELS.values()]).save(folder)
    if (shard := folder / "shard1.bin").exists() and random.random() < 0.2:
        shard.write_bytes(set_word(shard.read_bytes(), random))
    else:
        _edit_json(path, random)
    return _converter(path, random)


def _layer(kind, name, *sources, **config):
    calls = [[[source, 0, 0, {}] for source in sources]] if sources else []
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": calls}


def tfjs_layers(folder, random):
    window = {"strides": [1, 1], "padding": "same", "data_format": "channels_last"}
    dense = _layer("Dense", "dense", units=2, activation="tanh", use_bias=False, batch_input_shape=[1, 2])
    cell = _layer("SimpleRNN", "cell", units=2, use_bias=False, return_sequences=False)
    layers = [
        _layer("InputLayer", "x", batch_input_shape=[1, 4, 4, 2], dtype="float32"),
        _layer("Conv2D", "conv", "x", filters=2, kernel_size=[3, 3], use_bias=False, **window),
        _layer("Concatenate", "both", "x", "conv", axis=1),
        _layer("MaxPooling2D", "pool", "both", pool_size=[2, 2], **window),
        _layer("Cropping2D", "crop", "pool", cropping=[[3, 3], [1, 2]]),
        _layer("Reshape", "rows", "crop", target_shape=[-1, 2]),
        _layer("TimeDistributed", "each", "rows", layer=_layer("Softmax", "soft", axis=-1)),
        {**cell, "inbound_nodes": [[["each", 0, 0, {}]]]},
        _layer("Sequential", "head", "cell", layers=[dense]),
    ]
    config = {"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["head", 1, 0]]}
    shapes = dict.fromkeys(["dense/kernel", "cell/kernel", "cell/recurrent_kernel"], (2, 2)) | {
        "conv/kernel": (3, 3, 2, 2)
    }
    weights = [{"name": name, "shape": shape, "dtype": "float32"} for name, shape in shapes.items()]
    model = {
        "modelTopology": {"model_config": {"class_name": "Functional", "config": config}},
        "weightsManifest": [{"paths": ["shard"], "weights": weights}],
    }
    (folder / "shard").write_bytes(np.arange(48, dtype=np.float32).tobytes())
    (path := folder / "model.json").write_text(json.dumps(model))
    _edit_json(path, random)
    return _converter(path, random)


def config(folder, random):
    import yaml

    from gpuconv.batch.config import OWN_KEYS, Config
    from gpuconv.batch.gates import GATES
    from gpuconv.cli.config import config_keys
    from gpuconv.target import read_limits

    source = random.choice(sorted((Path(__file__).parents[2] / "configs").rglob("*.yaml")))
    path, text, way = folder / "config.yaml", source.read_text(), random.random()
    if way < BYTE_FLIPS:
        path.write_bytes(flip_bytes(text.encode(), random))
    elif way < 0.5:
        at = random.randrange(len(text))
        marks = [*"*&![]{}:-?|>%,'\"~\t\n", "&a ", "*a ", "<<: ", "!!binary ", "---\n", "9" * 5000]
        path.write_text(text[:at] + random.choice(marks) + text[at:])
    else:
        tree = yaml.safe_load(text)
        values = ["1..8", "1x3", "9" * 400, "9" * 5000, "nan", "inf", "1e999 s", "~x/y", "a" * 300, "[", "²", 0, -1]
        value = random.choice(values)
        key = random.choice([*config_keys(), *OWN_KEYS, *GATES])
        setting = {key: random.choice([value, [value], {"x": value}, {"max_workgroups": value}])}
        tree |= {"gates": setting} if key in GATES else random.choice([setting, {"matrix": setting}, {}])
        for _ in range(random.randrange(3)):
            mutate_tree(tree, random) if tree else None
        path.write_text(yaml.safe_dump(tree))
    return partial(read_limits, path) if source.parent.name == "limits" else lambda: Config(path, config_keys()).jobs()


@cache
def sample_bundle(number, target):
    from tests.graphs import parse

    weights = {"w": np.arange(64, dtype=np.float32).reshape(8, 8), "most": np.int64(3), "go": np.bool_(True)}
    lookup = "(float[N, 8] x, int64[2] at) => (float[2, 8] y) { p = MatMul(x, w) s = Softmax(p) y = Gather(s, at) }"
    control = """(float[N, 8] x, float[8] old) => (float[N, 8] y, float[8] new) {
        y = Loop(most, go, x) <body = b (int64 i, bool c, float[N, 8] v) => (bool d, float[N, 8] u) {
            u = MatMul(v, w) t = ReduceMax <keepdims = 0> (u) d = Cast <to = 9> (t)
        }>
        new = Cos(old)
    }"""
    split = {"max_binding_bytes": 512, "max_texture_size": 8}
    text, options = [
        (lookup, {}),
        (lookup, {"limits": split, "precision": "fp16"}),
        (control, {"state": {"old": "new"}}),
    ][number]
    return gpuconv.convert(parse(text, **weights), targets=[target], dims={"N": (1, 40)}, **options)


def seal(tree):
    """A manifest with the hash that fits it."""
    tree = {key: value for key, value in tree.items() if key != "sha256"}
    return json.dumps({**tree, "sha256": hashlib.sha256(codec._canonical(tree)).hexdigest()}).encode()


def bundle(folder, random):
    from gpuconv.cli import cli
    from gpuconv.cli.chain import run_chain

    original = sample_bundle(random.randrange(3), random.choice(TARGETS))
    files, way = original.files(), random.random()
    tree = json.loads(files["manifest.json"])
    if way < 0.1:
        name = random.choice(["manifest.json", *(blob.file for blob in original.manifest.blobs)])
        files[name] = flip_bytes(files[name], random)
    elif way < 0.2:
        blob = tree["blobs"][original.plan().notes]
        mutate_tree(notes := json.loads(files[blob["file"]]), random)
        files[blob["file"]] = data = json.dumps(notes).encode()
        blob |= {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    else:
        for _ in _times(random):
            mutate_tree(tree, random)
    for name, data in (files if way < 0.1 else files | {"manifest.json": seal(tree)}).items():
        (folder / name).write_bytes(data)

    def use():
        with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace")):
            run_chain(cli, ["inspect", str(folder), "--tensors"])
        with gpuconv.Session(loaded := gpuconv.load(folder)) as session:
            if loaded.plan().control == original.plan().control:  # other statements are a program that may not end
                feed = {"x": np.ones((33, 8), np.float32), "at": np.array([0, 32])}
                session.run({t.name: feed[t.name] for t in original.manifest.inputs if t.name in feed})

    return use


SUBJECTS = {subject.__name__: subject for subject in (onnx, tflite, tfjs_graph, tfjs_layers, config, bundle)}
