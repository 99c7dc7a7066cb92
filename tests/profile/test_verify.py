import json
import math
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from PIL import Image

import gpuconv
from gpuconv.bundle.store import describe_blob
from gpuconv.cli import main
from gpuconv.profile.verify import references
from gpuconv.profile.verify.difference import error
from tests import corpus
from tests.profile.helpers import plant_fault, save_model, save_network, words


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def net(tmp_path):
    return save_network(tmp_path / "net.onnx")


def verify(*arguments):
    status = main(["verify", *map(str, arguments), "--json", "report.json"])
    report = json.loads(Path("report.json").read_text())
    assert status == (0 if report["passed"] else 1)
    return report


def finding(report):
    return report["finding"]["kind"], report["finding"]["node"]


@pytest.mark.parametrize(
    ("actual", "expected", "result"),
    [
        ([1.0, 4.4], [1.0, 4.0], 0.1),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], 0),
        ([np.nan, 1.0], [1.0, 1.0], math.inf),
        ([-np.inf], [np.inf], math.inf),
        ([[1.0]], [1.0], math.inf),
        ([0.5], [0.0], 0.5),
        ([1000001, 2], [1000000, 2], 0.5),
        (np.uint8([99, 200]), np.uint8([100, 200]), 0.005),
        ([], [], 0),
    ],
)
def test_error(actual, expected, result):
    assert error(np.asarray(actual), np.asarray(expected)) == pytest.approx(result)


def test_the_report_says_what_the_reference_was(net, monkeypatch, capsys):
    report = verify(net)
    assert report["passed"] and report["reference"]["name"].startswith("onnxruntime ")
    monkeypatch.setattr(references, "find_spec", lambda name: None)
    report = verify(net)
    assert report["passed"] and report["reference"]["kind"] == "interpreter"
    assert "onnxruntime is not installed" in words(capsys.readouterr().out)
    assert main(["verify", str(net), "--reference", "runtime"]) == 2
    assert not Path("net.repro").exists()


def test_an_intel_mac_is_told_which_python_has_the_runtime(net, monkeypatch, capsys):
    monkeypatch.setattr(references, "find_spec", lambda name: None)
    monkeypatch.setattr(references, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(references, "platform", SimpleNamespace(machine=lambda: "x86_64"))
    assert main(["verify", str(net), "--reference", "runtime"]) == 2
    assert "only up to Python 3.13); use --reference interpreter" in capsys.readouterr().err


def test_saved_outputs_are_compared_and_blamed_when_wrong(net, random, capsys):
    np.savez("in.npz", x=random.normal(size=(4, 8)))
    assert main(["run", str(net), "--inputs", "in.npz", "-o", "out.npz"]) == 0
    assert verify(net, "--inputs", "in.npz", "--expected", "out.npz")["error"] == 0
    np.savez("out.npz", y=np.ones((4, 8)))
    assert finding(verify(net, "--inputs", "in.npz", "--expected", "out.npz")) == ("expected", None)
    assert main(["verify", str(net), "--expected", "out.npz"]) == 2
    assert "add --inputs" in capsys.readouterr().err


@pytest.mark.parametrize(("target", "node", "operator"), [("webgpu", "bias", "Add"), ("wasm", "second", "MatMul")])
def test_a_fault_is_traced_to_its_node_and_reproduced(net, monkeypatch, target, node, operator):
    with monkeypatch.context() as patch:
        plant_fault(patch, lambda sources: node in sources)
        report = verify(net, "--target", target)
        assert finding(report) == ("fault", node) and report["reproduction"]["confirmed"]
        assert [each.op_type for each in onnx.load("net.repro/model.onnx").graph.node] == [operator]
        onnx.checker.check_model("net.repro/model.onnx", full_check=True)
        command = shlex.split(report["reproduction"]["command"])[2:]
        assert finding(verify(*command)) == ("fault", node)
    assert verify(*command, "--expected", "net.repro/expected.npz")["passed"]


def test_a_fault_that_needs_fusion_is_traced_to_its_kernel(net, monkeypatch):
    plant_fault(monkeypatch, lambda sources: {"second", "gate"} <= sources)
    report = verify(net, "--target", "webgpu")
    assert finding(report) == ("fault", "second") and "when fused" in report["finding"]["explanation"]
    assert report["reproduction"]["confirmed"] and report["reproduction"]["nodes"] == 2


def test_a_fault_that_hides_when_looked_at_is_found_by_bisection(net, monkeypatch):
    from gpuconv.profile.verify import subject

    compile_model = subject.compile_model

    def compile_with_fault(model, interface, destination):
        with monkeypatch.context() as patch:
            plant_fault(patch, lambda sources: "gate" in sources and "f" not in interface.outputs)
            return compile_model(model, interface, destination)

    with monkeypatch.context() as patch:
        plant_fault(patch, lambda sources: "gate" in sources)
        gpuconv.convert(net).save("bundle")
    monkeypatch.setattr(subject, "compile_model", compile_with_fault)
    assert finding(verify(net, "--bundle", "bundle")) == ("fault", "gate")


def test_an_edited_bundle_is_traced_to_the_edited_kernel(net, monkeypatch):
    bundle = gpuconv.convert(net).narrowed(gpu="integrated", features=())
    kernel = bundle.manifest.kernels[bundle.plan().steps[2].kernel]
    text = bytearray(bundle.blobs[kernel.blob])
    text[kernel.offset :] = text[kernel.offset :].replace(b"exp(", b"abs(")
    bundle.blobs[kernel.blob], bundle.manifest.blobs[kernel.blob] = text, describe_blob("webgpu", "wgsl", text)
    bundle.save("bundle")
    assert finding(verify(net, "--bundle", "bundle")) == ("bundle", "normalize")


def test_every_variant_that_the_adapter_can_run_is_checked(tmp_path, monkeypatch):
    """The fault lies in a plan that neither this adapter nor the largest sizes would choose."""
    text = "(float[N, 64] x) => (float[N, 64] y) { [first] a = MatMul(x, w) [squash] y = Tanh(a) }"
    model, flags = save_model(tmp_path / "m.onnx", text, w=(64, 64)), ("--dim", "N=1..40", "--adapter", "software")
    others = verify(model, *flags)["variants"]
    assert {bound["max"] for each in others if each["passed"] for bound in each["sizes"]} == {1}
    assert {gpu for each in others if each["passed"] for gpu in each["gpus"]} >= {"mobile", "discrete"}
    plant_fault(
        monkeypatch, lambda _: True, where=lambda plan: (plan.variant.gpu.name, plan.sizes.most) == ("mobile", 1)
    )
    report = verify(model, *flags)
    assert finding(report) == ("variant", None) and "add --gpu mobile --features" in report["finding"]["explanation"]
    given = "--inputs", "m.repro/inputs.npz"
    assert finding(verify(model, *flags, "--gpu", "mobile", "--features", "none", *given))[0] == "fault"
    others = verify(model, *flags, "--gpu", "discrete", *given)["variants"]
    assert [each["note"] for each in others if not each["sizes"]] == ["it is for other sizes than the inputs have"]


def test_float16_is_checked_where_it_ships_or_said_not_to_be(net):
    report = verify(net, "--precision", "fp16")
    assert (report["target"], report["not_checked"]) == ("webgpu", [])
    [text] = verify(net, "--precision", "fp16", "--target", "wasm")["not_checked"]
    assert text.startswith("float16 activations")


def test_a_variant_that_the_adapter_cannot_run_is_named(tmp_path, capsys):
    text = "(float[64, 64] x) => (float[64, 64] y) { a = LayerNormalization(x, g, g) y = MatMul(a, w) }"
    model = save_model(tmp_path / "m.onnx", text, w=(64, 64), g=(64,))
    report = verify(model, "--precision", "fp16", "--gpu", "discrete", "--adapter", "software")
    assert report["passed"] and any(each["passed"] is None for each in report["variants"])
    assert "not checked the variant for discrete GPUs, with chromium" in words(capsys.readouterr().out)


def test_an_operator_that_is_imported_wrongly_is_told_from_a_kernel_fault(net, monkeypatch):
    from gpuconv.importers.onnx import table

    find = table.find
    monkeypatch.setattr(table, "find", lambda domain, name, opset: find(domain, name.replace("Tanh", "Sin"), opset))
    report = verify(net)
    assert finding(report) == ("import", "squash") and report["reproduction"]["nodes"] == 1


def test_rounding_that_a_model_magnifies_is_no_fault(tmp_path, monkeypatch):
    """A device may happen to round just as the reference does, so the first kernel is put off by 32 units."""
    text = """(float[8, 64] x) => (float[8, 64] y) {
        [first] a = MatMul(x, same) [magnify] b = MatMul(a, big) [wave] c = Sin(b) [second] y = MatMul(c, same)
    }"""
    model = save_model(tmp_path / "m.onnx", text, same=np.eye(64), big=1024 * np.eye(64))  # exact in any order
    plant_fault(monkeypatch, lambda sources: "first" in sources, 1 + 2**-18)
    report = verify(model, "--reference", "interpreter")
    assert finding(report) == ("rounding", "wave") and report["reproduction"] is None


@pytest.mark.parametrize(("scale", "offset", "kind"), [(1e6, 1.0, "overflow"), (1.0, 900.0, "rounding")])
def test_the_nodes_named_for_float32_make_float16_pass(tmp_path, scale, offset, kind):
    """One intermediate is huge, or lies far from zero, until the next kernel brings it back."""
    text = """(float[4, 8] x) => (float[4, 8] y) {
        [before] a = MatMul(x, w) [squash] b = Tanh(a)
        [grow] c = MatMul(b, up) [lift] d = Add(c, offset)
        [shrink] e = MatMul(d, down) [after] f = Tanh(e) [last] y = MatMul(f, w)
    }"""
    down = (np.eye(8) - 1 / 8) / scale
    model = save_model(tmp_path / "m.onnx", text, w=(8, 8), up=np.eye(8) * scale, offset=[offset] * 8, down=down)
    arguments = model, "--target", "webgpu", "--precision", "fp16"
    report = verify(*arguments)
    assert report["finding"]["kind"] == kind and report["finding"]["step"] in (1, 2)
    assert set(report["keep_fp32"]["nodes"]) in ({"grow", "lift"}, {"shrink", "after"})
    again = verify(*arguments, *shlex.split(report["keep_fp32"]["option"]))
    assert again["passed"] and again["outputs"][0]["error"] == report["keep_fp32"]["error"]


def test_weights_in_a_linked_file_go_into_the_minimal_model(net, monkeypatch):
    onnx.save(onnx.load(net), net, save_as_external_data=True, location="w.bin", size_threshold=0)
    Path("w.bin").rename("blob")
    Path("w.bin").symlink_to("blob")
    plant_fault(monkeypatch, lambda sources: "second" in sources)
    assert verify(net, "--target", "webgpu")["reproduction"]["confirmed"]
    assert [weight.name for weight in onnx.load("net.repro/model.onnx").graph.initializer] == ["v"]


def test_a_mismatch_is_reported_even_if_the_search_fails(net, monkeypatch):
    def refuse(*_):
        raise gpuconv.LimitError("it does not fit")

    plant_fault(monkeypatch, lambda sources: "second" in sources)
    monkeypatch.setattr("gpuconv.profile.verify.subject.compile_model", refuse)
    report = verify(net, "--target", "webgpu")
    assert finding(report) == ("unknown", None) and "it does not fit" in report["finding"]["explanation"]


def test_the_runtime_is_given_a_picture_input_as_the_bundle_prepares_it(tmp_path, monkeypatch, random):
    text = "(float[1, 3, 4, 4] x) => (float[1, 3, 4, 4] y) { [squash] a = Tanh(x) [soft] y = Softmax(a) }"
    Image.fromarray(random.integers(0, 255, (6, 10, 3), np.uint8)).save("in.png")
    arguments = save_model(tmp_path / "m.onnx", text), "--image-input=x", "--input=x=in.png", "--target=webgpu"
    assert verify(*arguments, "--reference=runtime")["passed"]
    plant_fault(monkeypatch, lambda sources: "soft" in sources)
    report = verify(*arguments)
    assert finding(report) == ("fault", "soft") and report["reproduction"]["confirmed"]


def test_every_target_of_a_conversion_is_checked(net, capsys):
    assert main(["convert", str(net), "--target=webgl", "--target=wasm", "verify", "--json=-"]) == 0
    assert [report["target"] for report in json.loads(capsys.readouterr().out)["verifications"]] == ["webgl", "wasm"]


def test_the_reference_sees_the_same_cut_constants_and_sizes(tmp_path, monkeypatch):
    text = """(float[N, 4] x, float scale, float[4] late) => (float[N, 4] y) {
        [times] a = Mul(x, scale) [soft] b = Softmax(a) y = Add(b, late)
    }"""
    arguments = save_model(tmp_path / "m.onnx", text), "--fix", "scale=3", "--output", "b", "--dim", "N=1..5"
    report = verify(*arguments, "--reference", "runtime")
    assert report["passed"] and report["inputs"] == {"x": [5, 4]}
    plant_fault(monkeypatch, lambda sources: "times" in sources)
    report = verify(*arguments)
    assert finding(report) == ("fault", "times") and report["reproduction"]["confirmed"]


@pytest.mark.sweep
def test_a_fault_in_a_real_model_is_traced(monkeypatch):
    np.savez("in.npz", **corpus.inputs("ppocr-cls"))
    arguments = corpus.model_path("ppocr-cls"), "--inputs", "in.npz", "--target", "webgpu"
    assert verify(*arguments)["passed"]
    plant_fault(monkeypatch, lambda sources: "Conv@21" in sources, factor=2.0)
    report = verify(*arguments)
    assert finding(report) == ("fault", "Conv@21") and report["reproduction"]["nodes"] == 1


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "kind"), [("tflite-face-detect", "runtime"), ("tfjs-blazeface", "interpreter")])
def test_a_fault_in_another_format_is_traced(monkeypatch, name, kind):
    path = corpus.model_path(name)
    node = gpuconv.convert(path).plan().steps[4].sources[-1]
    plant_fault(monkeypatch, lambda sources: node in sources)
    report = verify(path, "--target", "webgpu")
    assert report["reference"]["kind"] == kind and finding(report) == ("fault", node)
    assert finding(verify(*shlex.split(report["reproduction"]["command"])[2:])) == ("fault", node)


CACHE = """(float[new, 4] x, float[seen, 4] past) => (float[new, 4] y, float[?, 4] present) {
    [key] k = Tanh(x) [append] present = Concat <axis = 0> (past, k)
    [sum] total = ReduceSumSquare <axes = [0]> (past) [add] y = Add(x, total)
}"""
KEEPING = "--state", "past=present", "--dim", "new=1..2", "--target", "wasm"


@pytest.mark.parametrize("reference", ["runtime", "interpreter"])
def test_a_fault_that_only_the_state_holds_is_found(reference, monkeypatch):
    arguments = save_model(Path("cache.onnx"), CACHE), *KEEPING, "--dim", "seen=0..5", "--reference", reference
    assert verify(*arguments)["state"]["passed"]
    plant_fault(monkeypatch, lambda sources: "key" in sources)
    report = verify(*arguments)
    assert report["outputs"][0]["passed"] and finding(report) == ("state", None) and report["error"] > 1e-3


def test_a_state_that_cannot_be_checked_is_said_to_be_so(capsys):
    report = verify(save_model(Path("cache.onnx"), CACHE), *KEEPING, "--dim", "seen=1..2")
    assert report["passed"] and report["state"]["passed"] is None
    assert "state not checked" in words(capsys.readouterr().out)


def test_a_bundle_that_passes_is_not_converted_again(net, monkeypatch):
    gpuconv.convert(net, targets=["wasm"]).save("out")
    monkeypatch.delattr("gpuconv.compiler.schedule")
    assert verify(net, "--bundle", "out")["passed"]


@pytest.mark.parametrize("most", [6, 63, 64, 99])
def test_made_up_sizes_suit_a_mask_that_covers_the_cache(most):
    masked = CACHE.replace("past) =>", "past, float[total, 1] mask) =>").replace("(past) [add]", "(m) [add]")
    model = save_model(Path("masked.onnx"), masked.replace("[sum]", "m = Mul(present, mask) [sum]"))
    report = verify(model, *KEEPING, "--dim", "seen=0..63", "--dim", f"total=1..{most}")
    new, seen, total = (shape[0] for shape in report["inputs"].values())
    assert new + seen == total == min(most, 2 + 63)
    assert report["passed"] and report["state"]["passed"]
