"""The examples run from their command lines. The places that they should find are model-labelled."""

import base64
import hashlib
import io
import re
import runpy

import numpy as np
import pytest
import skimage.data
from PIL import Image

from tests import corpus

pytestmark = pytest.mark.sweep


def picture(name):
    return Image.fromarray(getattr(skimage.data, name)())


def figure():
    """A rendered person with bare hands, which no picture of scikit-image has. The Human library warms up on it."""
    source = corpus._fetch({"npm": "@vladmandic/human@3.3.5"}, "src/sample.ts")
    assert hashlib.sha256(source).hexdigest() == "5e6e03412f8b1a653865c45a4ae9be7078a8adc4ccea46189db717c08d827145"
    return Image.open(io.BytesIO(base64.b64decode(re.findall(rb"`([^`]+)`", source)[-1])))


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    def run(name, image, *paths):
        image.save(tmp_path / "picture.png")
        paths = [corpus.model_path(path) if path in corpus.MODELS else path for path in paths]
        monkeypatch.setattr("sys.argv", [name, *map(str, paths), str(tmp_path / "picture.png")])
        runpy.run_module(f"examples.zoo.{name}", run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def assert_near(line, points, pixels):
    """The line's points lie near the given ones."""
    found = np.array(re.findall(r"\[(-?[\d.]+), (-?[\d.]+)\]", line), float)
    np.testing.assert_allclose(found, points, rtol=0, atol=pixels)


def test_face_detection(example):
    [face] = example("face_detection", picture("astronaut"), "tflite-face-detect")
    assert_near(face, [(178, 80), (272, 176)], 10)


def test_face_landmarks_follow_a_turned_face(example):
    turned = picture("astronaut").rotate(30, center=(224, 130))
    [face] = example("face_landmarks", turned, "tflite-face-detect", "tflite-face-landmark")
    upright = np.array([(224, 131), (194, 101), (256, 104), (224, 143), (223, 175)]) - (224, 130)
    cos, sin = np.cos(np.pi / 6), np.sin(np.pi / 6)
    assert_near(face, upright @ [[cos, -sin], [sin, cos]] + (224, 130), 5)


def test_hand_pose(example):
    left, right = example("hand_pose", figure(), "tflite-palm", "tflite-hand-landmark")
    assert_near(left, [(905, 517), (870, 571), (908, 613), (924, 624), (938, 623), (946, 615)], 10)
    assert_near(right, [(287, 509), (262, 544), (221, 574), (221, 582), (229, 581), (238, 576)], 10)


def test_object_detection(example):
    cup, table = example("object_detection", picture("coffee"), "tfjs-coco-ssd")
    assert (cup.split()[0], table.split()[0]) == ("cup", "dining_table")
    assert_near(cup, [(172, 20), (412, 255)], 20)


def test_person(example):
    share, *lines = example("person", picture("astronaut"), "tflite-selfie", "tfjs-posenet")
    assert 45 < int(re.search(r"\d+", share)[0]) < 60
    parts = dict(line.split(" at ") for line in lines)
    for part, point in {"nose": (223, 128), "left eye": (246, 103), "right shoulder": (104, 272)}.items():
        assert_near(parts[part], [point], 10)
    assert "left ankle" not in parts


def test_nearest_neighbours(example, tmp_path):
    for label in "astronaut", "chelsea", "coffee", "rocket":
        (tmp_path / "examples" / label).mkdir(parents=True)
        for margin in 0, 30, 60:
            picture(label).crop((margin, margin, 400, 300)).save(tmp_path / "examples" / label / f"{margin}.png")
    mirrored = picture("chelsea").transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    assert example("nearest_neighbours", mirrored, "tfjs-coco-ssd", tmp_path / "examples") == ["chelsea"]
