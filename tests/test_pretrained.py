"""Pretrained ONNX models match onnxruntime."""

import numpy as np
import pytest

import gpuconv
from gpuconv.target import TARGETS
from tests import corpus
from tests.graphs import error, loadable, reference

SYMBOLIC = {
    "minilm": {"dims": {"batch_size": (1, 8), "sequence_length": (1, 256)}},
    "ppocr4-det": {"shapes": {"x": "1,3,H,W"}, "dims": {"H": (32, 960, 32), "W": (32, 960, 32)}},
    "piper": {"dims": {"batch_size": 1, "phonemes": (1, 64)}},
}
MODELS = ["minilm", "ppocr-cls", "ppocr4-det", "ppocr6-rec"]
MEMORY_GOALS = [("webgpu", "speed", 1.3), ("webgpu", "memory", 1.05), ("webgl", "speed", 1.5)]
TIGHT = {"webgpu": {"max_binding_bytes": "1MiB"}, "webgl": {"max_texture_size": 256}}


def fixed(name):
    return {"shapes": {key: array.shape for key, array in corpus.inputs(name).items()}}


def feeds(name):
    """The corpus's inputs, then others at another size if the bundle is symbolic."""
    yield corpus.inputs(name)
    if name == "ppocr4-det":
        yield corpus.inputs(name, x=(1, 3, 96, 224))
    if name == "piper":
        phonemes = corpus.inputs(name)["input"][:, :13]
        yield {"input": phonemes, "input_lengths": np.int64([13]), "scales": np.float32([0, 1.5, 0])}
    if name == "minilm":
        ids = np.random.default_rng(0).integers(1000, 30000, (3, 37))
        yield {
            "input_ids": ids,
            "attention_mask": (np.arange(37) < [[37], [20], [1]]).astype(np.int64),
            "token_type_ids": ids % 2,
        }


def assert_matches(name, bundle, inputs):
    with gpuconv.Session(loadable(bundle), adapter="software" if bundle.plan().target == "webgpu" else None) as session:
        for feed in inputs:
            actual = session.run(feed)
            for key, expected in reference(corpus.model_path(name), feed).items():
                assert actual[key].dtype == expected.dtype
                assert error(actual[key], expected) <= corpus.tolerance(name), key


def cases(quick, names=MODELS):
    every = [(name, target) for target in TARGETS for name in names]
    return [pytest.param(*case, marks=() if quick(*case) else pytest.mark.sweep) for case in every]


@pytest.mark.parametrize(
    ("name", "target"),
    cases(lambda name, target: target != "webgl" or name in MODELS[:2])
    + cases(lambda *_: False, ["minilm-int8", "piper", "silero-vad"]),
)
def test_matches_onnxruntime(name, target):
    bundle = gpuconv.convert(corpus.model_path(name), targets=[target], **SYMBOLIC.get(name, fixed(name)))
    assert_matches(name, bundle, feeds(name))


@pytest.mark.parametrize(("name", "target"), cases(lambda _, target: target == "wasm", ["silero-vad"]))
def test_the_voice_detector_chooses_its_rate_in_each_run(name, target):
    """Chunks for 8 kHz are valid at 16 kHz too, so one bundle can take both branches."""
    feed = corpus.inputs(name, input=(1, 288))
    shapes = {key: array.shape for key, array in feed.items()}
    bundle = gpuconv.convert(corpus.model_path(name), targets=[target], shapes=shapes)
    assert_matches(name, bundle, [feed | {"sr": np.array(rate)} for rate in (8000, 16000, 8000)])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("rate", "samples"), [(16000, 576), pytest.param(8000, 288, marks=pytest.mark.sweep)])
def test_the_voice_detector_keeps_its_state_between_chunks(rate, samples, target):
    path, feed = corpus.model_path("silero-vad"), corpus.inputs("silero-vad", input=(1, samples))
    shapes = {key: array.shape for key, array in feed.items()}
    bundle = gpuconv.convert(path, targets=[target], shapes=shapes, state={"state": "stateN"})
    state = np.zeros_like(feed["state"])
    with gpuconv.Session(bundle) as session:
        for chunk in corpus.inputs("silero-vad", input=(5, 1, samples))["input"] * 10:
            given = {"input": chunk, "sr": np.array(rate)}
            expected, state = reference(path, given | {"state": state}).values()
            assert error(session.run(given)["output"], expected) <= corpus.tolerance("silero-vad")


@pytest.mark.parametrize(
    ("name", "target"), [case for case in cases(lambda name, _: name == "minilm") if case.values[1] in TIGHT]
)
def test_matches_when_tensors_are_split(name, target):
    bundle = gpuconv.convert(corpus.model_path(name), targets=[target], limits=TIGHT[target], **fixed(name))
    assert_matches(name, bundle, [corpus.inputs(name)])


@pytest.mark.parametrize(
    "name", ["ppocr-cls", *(pytest.param(name, marks=pytest.mark.sweep) for name in MODELS if name != "ppocr-cls")]
)
@pytest.mark.parametrize(("target", "favor", "most"), MEMORY_GOALS)
def test_memory_is_near_its_lower_bound(name, target, favor, most):
    memory = gpuconv.convert(corpus.model_path(name), targets=[target], favor=favor, **fixed(name)).plan().memory
    assert memory.lower_bound_bytes <= memory.planned_bytes <= most * memory.lower_bound_bytes


@pytest.mark.parametrize("target", ["webgpu", "wasm"])
def test_fp16_minilm_keeps_its_direction_at_half_the_download(target):
    path, feed = corpus.model_path("minilm"), corpus.inputs("minilm")
    bundle = gpuconv.convert(path, targets=[target], precision="fp16", **fixed("minilm"))
    assert (
        sum(bundle.manifest.blobs[pool.blob].bytes for pool in bundle.plan().pools if pool.blob is not None)
        < 0.51 * path.stat().st_size
    )
    with gpuconv.Session(bundle) as session:
        [actual], [expected] = session.run(feed).values(), reference(path, feed).values()
    cosine = (actual * expected).sum(-1) / np.linalg.norm(actual, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert cosine.min() >= 0.9999
