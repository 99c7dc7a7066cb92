"""What ships passes the browser's own validators, and gives the reference's results there."""

import gzip

import pytest

import gpuconv
from gpuconv.ir import ops
from gpuconv.target import TARGETS
from tests import corpus
from tests.codegen.test_maths import UNARY, X
from tests.graphs import bundle_of, error, reference, trace
from tests.targets.kernel_cases import CASES, FORCED
from tests.test_pretrained import SYMBOLIC

VALIDATE = {
    "webgpu": """async (sources) => {
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const modules = sources.map((code) => device.createShaderModule({ code }));
        const infos = await Promise.all(modules.map((module) => module.getCompilationInfo()));
        return infos.map((info) => info.messages.filter((m) => m.type === "error").map((m) => m.message).join());
    }""",
    "webgl": """(sources) => {
        const gl = new OffscreenCanvas(1, 1).getContext("webgl2");
        return sources.map((source) => {
            const shader = gl.createShader(gl.FRAGMENT_SHADER);
            gl.shaderSource(shader, source);
            gl.compileShader(shader);
            return gl.getShaderParameter(shader, gl.COMPILE_STATUS) ? "" : gl.getShaderInfoLog(shader);
        });
    }""",
}


def on_integers(a, b):
    return [a / b, a << b, a >> 3, ops.power(a, b), ops.where(~(a < b) ^ (a <= 5), -a, ~b), a / 0, a < b]


@pytest.mark.parametrize("target", VALIDATE)
def test_every_kind_of_kernel_is_valid(browser, visit, target):
    bundles = [case.build(target)[1] for case in (CASES | FORCED if target == "webgpu" else CASES).values()]
    bundles.append(bundle_of(trace(lambda x: [getattr(ops, name)(x) for name in UNARY], X)[0], target))
    bundles += [
        bundle_of(trace(on_integers, *[X[:size].astype(dtype)] * 2)[0], target)
        for size, dtype in ((8, "i4"), (7, "u4"), (4, "i8"))
    ]
    sources = [bundle.source(kernel) for bundle in bundles for kernel in bundle.manifest.kernels]
    *complaints, control = visit({}).evaluate(VALIDATE[target], [*sources, "not a shader"])
    assert control
    assert [(complaint, source) for complaint, source in zip(complaints, sources, strict=True) if complaint] == []


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["ppocr-cls", "minilm"])
def test_pretrained_models_with_symbolic_sizes_and_split_tensors(name, target):
    sizes = SYMBOLIC.get(name, {"shapes": {"x": "N,3,48,192"}, "dims": {"N": (1, 2)}})
    limits = (
        {"max_binding_bytes": "16MiB", "max_texture_size": 1024}
        if name == "minilm"
        else {"max_binding_bytes": "256KiB", "max_texture_size": 128}
    )
    bundle = gpuconv.convert(corpus.model_path(name), targets=[target], limits=limits, **sizes)
    assert (b'"splits": []' in bundle.blobs[bundle.plan().notes]) == (target == "wasm")  # which has one linear memory
    with gpuconv.Session(bundle, adapter="chromium") as session:
        actual = session.run(corpus.inputs(name))
    for key, expected in reference(corpus.model_path(name), corpus.inputs(name)).items():
        assert error(actual[key], expected) <= 1e-4


@pytest.mark.parametrize("target", TARGETS)
def test_minilms_kernels_and_manifest_are_small(target):
    bundle = gpuconv.convert(corpus.model_path("minilm"), targets=[target], **SYMBOLIC["minilm"])
    code = bundle.blobs[bundle.manifest.kernels[0].blob]
    assert len(gzip.compress(code)) + len(gzip.compress(bundle.files()["manifest.json"])) <= 40_000
