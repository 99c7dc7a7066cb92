import numpy as np
import pytest
from PIL import Image

import gpuconv
from gpuconv.cli import main
from gpuconv.inputs.pictures import fit_pictures
from gpuconv.profile.samples import read_inputs
from tests.profile.helpers import save_model


def fitted(tmp_path, declared, pixels=None, image=None, **options):
    (image or Image.new("RGB", (10, 6), (255, 0, 51))).save(tmp_path / "in.PNG")
    model = save_model(tmp_path / "m.onnx", f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")
    manifest = gpuconv.convert(model, **options).manifest
    return fit_pictures(manifest, read_inputs(None, {"x": tmp_path / "in.PNG"}, pixels))["x"]


@pytest.mark.parametrize(
    ("declared", "pixels", "pixel", "expected"),
    [
        ("float[2, 3, 4, 5]", None, np.s_[1, :, 3, 4], [1, 0, 0.2]),
        ("float[1, 4, 5, 3]", "-1..1", np.s_[0, 3, 4], [1, -1, -0.6]),
        ("float[3, 5, 5]", "ImageNet", np.s_[:, 0, 0], [2.249, -2.036, -0.916]),
        ("uint8[1, 5, 5, 3]", None, np.s_[0, 0, 0], [255, 0, 51]),
        ("int8[1, 5, 5, 3]", None, np.s_[0, 0, 0], [127, -128, -77]),
        ("float[1, 1, 5, 5]", "0..255", np.s_[0, :, 0, 0], [82]),
    ],
)
def test_a_picture_takes_the_layout_and_range_of_its_input(tmp_path, declared, pixels, pixel, expected):
    array = fitted(tmp_path, declared, pixels)
    assert str(list(array.shape)) in declared
    np.testing.assert_allclose(array[pixel], expected, atol=1e-3)


def test_a_picture_takes_the_nearest_size_in_a_range(tmp_path):
    assert fitted(tmp_path, "float[1, 3, H, W]", dims={"H": (4, 16, 4), "W": (2, 8)}).shape == (1, 3, 4, 8)


def test_sixteen_bit_grey_is_scaled(tmp_path):
    grey = Image.fromarray(np.full((5, 5), 0x8000, np.uint16))
    np.testing.assert_allclose(fitted(tmp_path, "float[5, 5]", image=grey), 0.5, atol=0.01)


def test_a_model_with_free_sizes_takes_them_from_the_picture(tmp_path, random):
    pixels = random.integers(0, 255, (6, 10, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "in.png")
    model = save_model(tmp_path / "m.onnx", "(float[N, 3, H, W] x) => (float[N, 3, H, W] y) { y = Neg(x) }")
    assert main(["run", str(model), "--input", f"x={tmp_path}/in.png", "-o", f"{tmp_path}/y.npz"]) == 0
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["y"][0], pixels.transpose(2, 0, 1) / -255, atol=1e-6)


@pytest.mark.parametrize(
    ("declared", "pixels", "message"), [("float[7]", None, "no picture fits"), ("float[5, 5]", "bright", "--pixels")]
)
def test_a_picture_that_cannot_be_used_is_refused(tmp_path, declared, pixels, message):
    with pytest.raises(gpuconv.Error, match=message):
        fitted(tmp_path, declared, pixels)


def test_a_damaged_picture_is_refused(tmp_path):
    (tmp_path / "in.jpg").write_bytes(b"\xff\xd8\xff nothing")
    with pytest.raises(gpuconv.InputError, match="not a whole picture"):
        read_inputs(None, {"x": tmp_path / "in.jpg"})
