"""Files as exporters, caches and downloads leave them give the clean file's result, or say what they are."""

import copy
import json
import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest

import gpuconv
from gpuconv.cli import main
from gpuconv.importers import companions
from gpuconv.target import TARGETS
from tests.confined import confined
from tests.graphs import error, normal, parse, reference, run
from tests.importers.tfjs import models as tfjs

RANDOM = np.random.default_rng(0)
WEIGHTS = {"w": normal(RANDOM, 600, 512), "b": normal(RANDOM, 512)}  # large enough to be mapped
CLEAN = parse("(float[2, 600] x) => (float[2, 512] y) { p = MatMul(x, w) s = Add(p, b) y = Relu(s) }", **WEIGHTS)
X = normal(RANDOM, 2, 600)
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 1230848\n"


@pytest.fixture
def model():
    return copy.deepcopy(CLEAN)


@pytest.fixture
def check(tmp_path):
    def check(path, *options, x=X, adapter="cpu"):
        np.save(tmp_path / "x.npy", x)
        line = ["run", path, "--input", f"x={tmp_path / 'x.npy'}", "-o", tmp_path / "y.npz", "--adapter", adapter]
        assert main([*map(str, line), *options]) == 0
        [y] = np.load(tmp_path / "y.npz").values()
        assert error(y, reference(CLEAN, {"x": X})["y"]) < 1e-5

    return check


def save(model, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def save_apart(model, folder, location="weights.bin", **options):
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location=location, size_threshold=0, **options)
    return folder / "model.onnx"


def point(model, **entries):
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            entry.value = str(entries.get(entry.key, entry.value))


def unsorted(graph):
    graph.node.reverse()


def weights_as_inputs(graph):
    graph.input.extend(onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer)


def no_shapes(graph):
    graph.input[0].type.tensor_type.ClearField("shape")
    graph.output[0].ClearField("type")


def stale_shapes(graph):
    graph.value_info.append(onnx.helper.make_tensor_value_info("p", onnx.TensorProto.INT8, [7]))
    graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1


@pytest.mark.parametrize("change", [unsorted, weights_as_inputs, no_shapes, stale_shapes])
def test_an_untidy_graph(change, model, check, tmp_path):
    change(model.graph)
    check(save(model, tmp_path / "m.onnx"))


@pytest.mark.parametrize("dim", [{"dim_value": -1}, {}, *({"dim_param": name} for name in ["", "?", "-1", "2*s0 + 1"])])
def test_a_dimension_with_no_size(dim, model, check, tmp_path):
    model.graph.input[0].type.tensor_type.shape.dim[0].CopyFrom(onnx.TensorShapeProto.Dimension(**dim))
    check(save(model, tmp_path / "m.onnx"))
    check(tmp_path / "m.onnx", "--shape", "x=N,600", "--dim", "N=1..3")


@pytest.mark.parametrize(
    "name", ["M.ONNX", "m.tflite", "m.json", "m", "a b/模型 é=[1]*%s'\"\n.onnx", os.fsdecode(b"caf\xe9/m.onnx")]
)
def test_any_path(name, model, check, tmp_path):
    path = save(model, tmp_path / name)
    check(path)
    assert main(["convert", str(path), "-o", f"{path}.out", "--target", "wasm"]) == 0
    check(f"{path}.out")


def test_names_that_are_not_utf8(model, check, tmp_path):
    model.graph.node[0].name = model.graph.node[2].output[0] = model.graph.output[0].name = "@@@@"
    damaged = model.SerializeToString().replace(b"@@@@", "输出".encode("gbk"))
    (tmp_path / "m.onnx").write_bytes(damaged)
    check(tmp_path / "m.onnx")
    proto = onnx.ModelProto.FromString(damaged)
    assert gpuconv.convert(proto).manifest.outputs[0].name == r"\xca\xe4\xb3\xf6"
    assert proto.SerializeToString() == damaged


@pytest.mark.parametrize("target", TARGETS)
def test_arrays_of_any_width_byte_order_and_axis_order(target, random):
    model = parse(
        "(float[3, 5] x, int64[3, 5] n, int32[3, 5] k) => (float[3, 5] y, int64[3, 5] m, int32[3, 5] j)"
        "{ y = Neg(x) m = Neg(n) j = Neg(k) }"
    )
    x, n = normal(random, 3, 5), random.integers(-999, 999, (3, 5))
    with gpuconv.Session(gpuconv.convert(model, targets=[target])) as session:
        for floats, ints, order in ("<f8", "<i4", "C"), (">f4", ">i8", "C"), ("<f4", "<i8", "F"), (">f8", ">i4", "F"):
            outputs = session.run({"x": x.astype(floats, order), **dict.fromkeys("nk", n.astype(ints, order))})
            np.testing.assert_equal(outputs, {"y": -x, "m": -n, "j": -n})


@pytest.mark.parametrize("x", [X.astype("<f8"), X.astype(">f4"), np.asfortranarray(X)], ids=["f8", "big", "fortran"])
def test_such_arrays_as_files(x, model, check, tmp_path):
    check(path := save(model, tmp_path / "m.onnx"), x=x)
    np.save(tmp_path / "fixed.npy", x)
    assert main(["convert", str(path), "-o", str(tmp_path / "out"), "--fix", f"x={tmp_path / 'fixed.npy'}"]) == 0
    assert error(run(gpuconv.load(tmp_path / "out"), {})["y"], reference(CLEAN, {"x": X})["y"]) < 1e-5


@pytest.mark.parametrize("options", [{}, {"location": "data/wé.bin"}, {"all_tensors_to_one_file": False}])
def test_external_weights(options, model, check, tmp_path):
    check(save_apart(model, tmp_path, **options))


def test_external_weights_from_windows_at_odd_offsets(model, check, tmp_path):
    path, data = save_apart(model, tmp_path, "data/w.bin"), tmp_path / "data/w.bin"
    data.write_bytes(b"\0" + data.read_bytes())
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = {
            "location": ".\\data\\w.bin",
            "offset": entry.value.isdecimal() and str(int(entry.value) + 1),
        }.get(entry.key, entry.value)
    check(save(model, path))


def in_a_cache(model, repository, is_shared):
    """As huggingface_hub leaves it. Version 2.8 moves large blobs on to a store that its repositories share."""
    path = save_apart(model, repository / "snapshots/0123/onnx")
    (repository / "blobs").mkdir()
    (repository.parent / "blobs/ab").mkdir(parents=True)
    for number, file in enumerate(list(path.parent.iterdir())):
        blob = file.rename(repository / f"blobs/{number}")
        file.symlink_to(f"../../../blobs/{number}")
        if is_shared and file != path:
            blob.rename(repository.parent / f"blobs/ab/ab{number:062}")
            blob.symlink_to(f"../../blobs/ab/ab{number:062}")
    return path


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_hugging_face_cache(is_shared, model, check, tmp_path):
    check(path := in_a_cache(model, tmp_path / ".cache/hub/models--a--b", is_shared))
    assert main(["verify", str(path), "--adapter", "cpu", "--reference", "runtime"]) == 0


def test_other_links_out_of_a_snapshot_are_refused(model, tmp_path):
    stranger = in_a_cache(copy.deepcopy(model), tmp_path / "home/unpacked", is_shared=True)
    path = in_a_cache(model, tmp_path / "hub/models--a--b", is_shared=True)
    blob = path.with_name("weights.bin").resolve()
    blob.symlink_to(blob.rename(tmp_path / "hub/token"))
    for each in stranger, path:
        with pytest.raises(gpuconv.ModelError, match="outside the model's folder"):
            gpuconv.convert(each)


@pytest.mark.sweep
@pytest.mark.parametrize("apart", [False, True])
def test_more_external_tensors_than_file_descriptors(apart, tmp_path):
    """Each is a row of a file that is large enough to be mapped."""
    count = 300
    model = parse(f"(float[4] x) => (float[4] y) {{ y = Sum(x, {', '.join(f'w{n}' for n in range(count))}) }}")
    for n in range(count):
        tensor = model.graph.initializer.add(name=f"w{n}", data_type=1, dims=[4], data_location=1)
        tensor.external_data.add(key="location", value=f"{n * apart}.bin")
        with (tmp_path / f"{n * apart}.bin").open("wb") as file:
            file.write(np.float32([1, 2, 3, 4]).tobytes())
            file.truncate(1 << 20)
    path = save(model, tmp_path / "m.onnx")
    result = confined("-m", "gpuconv", "convert", path, "-o", tmp_path / "out", "--target", "wasm", NOFILE=256)
    assert result.returncode == 0, result.stderr
    assert run(gpuconv.load(tmp_path / "out"), {"x": np.zeros(4)})["y"].tolist() == [300, 600, 900, 1200]


def test_a_large_file_is_mapped_once(tmp_path):
    (path := tmp_path / "w.bin").write_bytes(bytes(1 << 20))
    assert np.shares_memory(companions.read_bytes(path), companions.read_bytes(path, 8, 8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.unlink(), "'weights.bin' is missing"),
        (lambda path: path.write_bytes(LFS), "'weights.bin' is a Git LFS pointer.*git lfs pull"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "weights.bin ends before tensor 'b'"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "'weights.bin' is missing"),
    ],
)
def test_external_weights_that_did_not_arrive(change, message, model, tmp_path):
    path = save_apart(model, tmp_path)
    change(tmp_path / "weights.bin")
    with pytest.raises(gpuconv.ModelError, match=message):
        gpuconv.convert(path)


def test_a_shard_that_is_a_pointer(tmp_path):
    path = tfjs.single("Add", [tfjs.Fed(X), X]).save(tmp_path)
    (tmp_path / "shard1.bin").write_bytes(LFS)
    with pytest.raises(gpuconv.ModelError, match="git lfs pull"):
        gpuconv.convert(path)


@pytest.mark.parametrize(
    "location", ["../other.bin", "..\\other.bin", "{outside}/other.bin", "link.bin", "up/other.bin", ".env", "loop"]
)
def test_a_model_reads_only_its_own_files(location, model, tmp_path):
    from gpuconv.batch.cache import Cache

    path = save_apart(model, folder := tmp_path / "model")
    (folder / ".env").write_bytes((folder / "weights.bin").read_bytes())
    (folder / "link.bin").symlink_to((folder / "weights.bin").rename(tmp_path / "other.bin"))
    (folder / "up").symlink_to(tmp_path)
    (folder / "loop").symlink_to("loop")
    point(model, location=location.format(outside=tmp_path))
    message = {".env": "is hidden", "loop": "is missing"}.get(location, "outside the model's folder")
    with pytest.raises(gpuconv.ModelError, match=message):
        gpuconv.convert(save(model, path))
    assert Cache(tmp_path / "cache").place(path, []) is None  # a batch does not hash the file either


def archive(*names):
    def write(path):
        with zipfile.ZipFile(path, "w") as file:
            for name in names:
                file.writestr(name, "{}")

    return write


def saved_model(path):
    path.mkdir()
    (path / "saved_model.pb").touch()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n\n\n<!DOCTYPE html>\n<html>", "web page; download the raw file"),
        (b"\xef\xbb\xbf<!-- saved from url -->\n<html>", "web page"),
        (archive("net/data.pkl", "net/data/0", "net/version"), "is a PyTorch checkpoint; export .* torch.onnx.export"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch checkpoint"),
        (pickle.dumps({"state": 1}, 5), "PyTorch checkpoint"),
        (archive("metadata.json", "config.json", "model.weights.h5"), "is a Keras model; convert it to TFLite"),
        (b"\x89HDF\r\n\x1a\n", "Keras model; convert it to TFLite"),
        (archive("face_detector.tflite"), "zip archive; unpack it"),
        (b"PK\x03\x04 cut short", "zip archive"),
        ((9).to_bytes(8, "little") + json.dumps({"w": {}}).encode(), "safetensors"),
        (saved_model, "SavedModel"),
        (lambda path: path.mkdir(), "is a folder"),
    ],
)
def test_what_is_no_model_is_told_for_what_it_is(content, message, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(content) if isinstance(content, bytes) else content(path)
    with pytest.raises(gpuconv.ModelError, match=message):
        gpuconv.convert(path)


PEAK = """
import sys, gpuconv.cli
status = gpuconv.cli.main(sys.argv[1:])
print(*(line for line in open("/proc/self/status") if line.startswith("VmHWM")))
sys.exit(status)
"""


@pytest.mark.sweep
def test_a_model_past_2_gb(random, tmp_path):
    """Its file is sparse on disk. The cap on memory has room for the bundle's copy of the weights, and for no other."""
    count, side = 36, 4096
    size, x = 4 * side * side, np.zeros((1, side), np.float32)
    products = " ".join(f"y{n} = MatMul(x, w{n})" for n in range(count))
    names = ", ".join(f"y{n}" for n in range(count))
    model = parse(f"(float[1, {side}] x) => (float[?, ?] y) {{ {products} y = Concat <axis = 0> ({names}) }}")
    x[0, -1], last_rows = 1, normal(random, count, side)
    with (tmp_path / "w.bin").open("wb") as file:
        for n, row in enumerate(last_rows):
            tensor = model.graph.initializer.add(name=f"w{n}", data_type=1, dims=[side, side], data_location=1)
            tensor.external_data.add(key="location", value="w.bin")
            tensor.external_data.add(key="offset", value=str(n * size))
            file.seek((n + 1) * size - row.nbytes)
            file.write(row.tobytes())
    line = "convert", save(model, tmp_path / "m.onnx"), "-o", tmp_path / "out"
    result = confined("-c", PEAK, *line, memory=int(1.25 * count * size), seconds=300)
    assert count * size > 2**31 and result.returncode == 0, result.stderr
    print(result.stdout)
    np.testing.assert_array_equal(run(gpuconv.load(tmp_path / "out"), {"x": x})["y"], last_rows)
