"""Masks and maxima survive Apple's shader compilers. conftest.py emulates those for every test."""

import numpy as np
import pytest

import gpuconv
from gpuconv.targets.webgl.glsl import Glsl
from gpuconv.targets.webgpu.wgsl import Wgsl
from tests.graphs import error, normal, parse, reference, run

RANDOM = np.random.default_rng(0)
MODEL = parse(
    """(float[1, 4, 8, 8] x) => (float[?] soft, float[?] most, float[?] log, float[?] sine, float[?] stem) {
        below = Less(x, one)
        masked = Where(below, x, never)
        soft = Softmax(masked)
        shifted = Sub(x, ten)
        most = ReduceMax <axes = [3]> (shifted)
        size = Abs(x)
        log = Log(size)
        sine = Sin(x)
        conv = Conv <pads = [1, 1, 1, 1]> (x, w)
        stem = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]> (conv)
    }""",
    one=np.float32(1),
    ten=np.float32(10),
    never=np.float32(-np.inf),
    w=normal(RANDOM, 8, 4, 3, 3),
)
FEED = {"x": normal(RANDOM, 1, 4, 8, 8)}


def wrong_outputs(target):
    actual = run(gpuconv.convert(MODEL, targets=[target]), FEED)
    return {name for name, expected in reference(MODEL, FEED).items() if not error(actual[name], expected) < 1e-5}


@pytest.mark.parametrize("target", ["webgpu", "webgl"])
def test_masks_and_maxima_are_right(target):
    assert wrong_outputs(target) == set()


def test_the_emulation_catches_a_choice_by_mix(monkeypatch):
    spell = Glsl.operation

    def by_mix(self, x, args, wide):
        if x.name == "select" and x.dtype == np.float32:
            return f"mix({args[2]}, {args[1]}, {'bvec4' if wide else 'bool'}({args[0]}))"
        return spell(self, x, args, wide)

    monkeypatch.setattr(Glsl, "operation", by_mix)
    assert {"soft", "log", "sine"} <= wrong_outputs("webgl")


@pytest.mark.parametrize(
    ("target", "emitter", "veil"), [("webgpu", Wgsl, " ^ workgroup.z"), ("webgl", Glsl, " ^ zero")]
)
def test_the_emulation_catches_an_infinity_in_plain_sight(monkeypatch, target, emitter, veil):
    spell = emitter.literal
    monkeypatch.setattr(emitter, "literal", lambda self, x: spell(self, x).replace(veil, ""))
    assert {"soft", "stem"} <= wrong_outputs(target)
