"""The tensor that a picture becomes, beside Pillow's."""

import numpy as np
import pytest
import skimage.data
from PIL import Image

import gpuconv
from gpuconv.cli import main
from gpuconv.target import TARGETS
from tests.graphs import loadable, parse, reference
from tests.profile.helpers import save_model

PHOTO = skimage.data.astronaut()
FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
FREE = {"H": "32..96:16", "W": "32..128:16"}


def opened(shape, settings, target="wasm", **options):
    model = parse(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Identity(x) }}")
    bundle = gpuconv.convert(model, targets=[target], image_inputs={"x": {"scale": 1, **settings}}, **options)
    return gpuconv.Session(loadable(bundle))


def pillow(picture, width, height, kind="bilinear"):
    """In floats, without the rounding to bytes, but clipped after each pass as bytes are."""

    def resized(plane, size):
        return np.clip(Image.fromarray(plane).resize(size, FILTERS[kind]), 0, 255)

    planes = picture.astype(np.float32).transpose(2, 0, 1)
    return np.stack([resized(resized(plane, (width, len(plane))), (width, height)) for plane in planes], -1)


@pytest.mark.parametrize("target", TARGETS)
def test_resize_and_centre_crop_match_pillow(target):
    settings = {"crop": "56/58", "filter": "bicubic", "antialias": True}
    with opened("1, 3, 56, 56", settings, target) as session:
        for picture in PHOTO[:333], PHOTO[:, :201], PHOTO[:40, :23]:
            height, width = (58 * side // min(picture.shape[:2]) for side in picture.shape[:2])
            top, left = (height - 56) // 2, (width - 56) // 2
            actual = session.run({"x": picture})["y"][0].transpose(1, 2, 0)
            expected = pillow(picture, width, height, "bicubic")[top : top + 56, left : left + 56]
            assert np.abs(actual - expected).max() < 0.02
            in_bytes = np.asarray(Image.fromarray(picture).resize((width, height), FILTERS["bicubic"]))
            assert np.abs(actual - in_bytes[top : top + 56, left : left + 56]).mean() < 0.5  # its rounding


@pytest.mark.parametrize("target", TARGETS)
def test_a_letterbox_is_centred_between_its_bars(target):
    with opened("40, 64, 3", {"fit": "letterbox", "pad": "114,0,7", "antialias": True}, target) as session:
        for picture, (left, top, width, height) in [
            (PHOTO[:100], (0, 13, 64, 13)),
            (PHOTO[:, :256], (22, 0, 20, 40)),
            (PHOTO[:1], (0, 19, 64, 1)),
        ]:
            expected = np.full((40, 64, 3), [114, 0, 7], np.float32)
            expected[top : top + height, left : left + width] = pillow(picture, width, height)
            assert np.abs(session.run({"x": picture})["y"] - expected).max() < 0.02


@pytest.mark.parametrize(("kind", "mode"), [("bilinear", "linear"), ("bicubic", "cubic")])
def test_without_antialias_it_is_a_plain_resize(kind, mode):
    picture = PHOTO[:150, :211] // 2 + 64  # which leaves room for a cubic to overshoot
    text = f'(float[1, 3, 150, 211] x) => (float[1, 3, 32, 45] y) {{ y = Resize <mode = "{mode}"> (x, , , size) }}'
    resize = parse(text, size=np.array([1, 3, 32, 45]))
    planes = reference(resize, {"x": picture.transpose(2, 0, 1)[None].astype(np.float32)})["y"]
    with opened("1, 3, 32, 32", {"fit": "crop", "filter": kind}) as session:
        assert np.abs(session.run({"x": picture})["y"] - planes[..., 6:38]).max() < 0.02


@pytest.mark.parametrize("target", TARGETS)
def test_free_sizes_follow_the_picture(target):
    with opened("N, 3, H, W", {"antialias": True}, target, dims={"N": "1..4", **FREE}) as session:
        for given, wanted in [
            ((64, 80), (64, 80)),
            ((256, 512), (64, 128)),
            ((500, 270), (96, 48)),
            ((8, 20), (32, 80)),
        ]:
            picture = PHOTO[: given[0], : given[1]]
            y = session.run({"x": picture})["y"]
            assert y.shape == (1, 3, *wanted)
            assert np.abs(y[0].transpose(1, 2, 0) - pillow(picture, *wanted[::-1])).max() < 0.02


@pytest.mark.parametrize(
    ("shape", "dims", "fit", "wanted"),
    [
        ("16, W, 1", {"W": "8..400:8"}, "stretch", (16, 48)),
        ("S, S, 1", {"S": "8..400"}, "crop", (30, 30)),
        ("S, S, 1", {"S": "8..400"}, "letterbox", (90, 90)),
        ("H, W, 1", {"H": "0..96:16", "W": "16..128:16"}, "letterbox", (32, 96)),
    ],
)
def test_a_side_that_is_fixed_or_shared(shape, dims, fit, wanted):
    with opened(shape, {"fit": fit}, dims=dims) as session:
        assert session.run({"x": PHOTO[:30, :90]})["y"].shape[:2] == wanted


def test_other_inputs_and_state_share_the_size_that_follows():
    model = parse("(float[H, W, 3] x, float[H, W, 3] before) => (float[H, W, 3] sum) { sum = Add(x, before) }")
    options = {"targets": ["wasm"], "dims": FREE, "image_inputs": {"x": {"scale": 1}}}
    picture = PHOTO[:48, :64]
    with gpuconv.Session(gpuconv.convert(model, **options)) as session:
        assert np.allclose(session.run({"x": picture, "before": np.ones((48, 64, 3))})["sum"], picture + 1.0)
        with pytest.raises(gpuconv.InputError, match="the picture makes W 64, and it is 32 elsewhere"):
            session.run({"x": picture, "before": np.ones((48, 32, 3))})
    model = parse(
        "(float[H, W, 3] x, float[H, W, 3] a) => (float[H, W, 3] b, float[H, W, 3] y) { b = Add(x, a) y = Neg(b) }"
    )
    with gpuconv.Session(gpuconv.convert(model, state={"a": "b"}, **options)) as session:
        assert np.allclose([session.run({"x": picture})["y"] for _ in range(2)][1], picture * -2.0)


@pytest.mark.parametrize("settings", [{}, {"crop": 0.8}, {"crop": 0.8, "fit": "stretch"}, {"fit": "letterbox"}])
@pytest.mark.parametrize("scale", [1, 9])
def test_a_point_maps_back_to_where_it_was(settings, scale):
    """The larger picture is over the limit on a side."""
    picture = np.zeros((201 * scale, 333 * scale), np.uint8)
    picture[60 * scale : 80 * scale, 150 * scale : 190 * scale] = 255
    with opened("48, 64, 1", {"antialias": True, **settings}) as session:
        seen, region = session.run({"x": picture})["y"][..., 0], session.region(picture)
    y, x = ((places + 0.5) * seen / seen.sum() for places in np.indices(seen.shape))
    centre = np.array([x.sum(), y.sum()])
    assert np.allclose(region.to_picture([centre, centre]) / scale, [170, 70], atol=0.2)
    assert np.allclose(region.to_picture(centre / [64, 48], normalized=True) / scale, [170, 70], atol=0.2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fit": "cover"}, "fit of the picture 'x' cannot be 'cover'"),
        ({"crop": 256 / 224}, "from 0.1 to 1"),
        ({"crop": 0.9, "fit": "letterbox"}, "keeps the whole"),
        ({"pad": 114}, "only a letterbox"),
        ({"fit": "letterbox", "pad": [1, 2]}, "one number or that many"),
        ({"antialias": "no"}, "True or False"),
        ({"mean": "nan"}, "write it like"),
        ({"std": 2}, "no setting called 'std'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(gpuconv.UsageError, match=message):
        opened("1, 3, 8, 8", settings)


def test_the_commands_take_the_settings_from_flags_and_configs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "m.onnx", "(float[1, H, W, 3] x) => (float[1, H, W, 3] y) { y = Abs(x) }")
    Image.fromarray(PHOTO[:256]).save("in.png")
    (tmp_path / "c.yaml").write_text(
        "models: [{path: m.onnx, image_inputs: x, image_scale: 1, image_filter: Bicubic, image_antialias: yes,\n"
        "  targets: wasm, dims: {H: '32..96:16', W: '32..128:16'}}]"
    )
    assert main(["convert", "m.onnx", "--config=c.yaml", "--out=out", "verify", "--input=x=in.png"]) == 0
    with gpuconv.Session(gpuconv.load("out")) as session:
        assert np.abs(session.run({"x": PHOTO[:256]})["y"] - pillow(PHOTO[:256], 128, 64, "bicubic")).max() < 0.02
    quick = ["--runs=1", "--seconds=0.01", "--no-roofline"]
    assert main(["profile", "out", "--shape=x=90x160", *quick]) == 0
    assert main(["profile", "out", "--dim=H=32", *quick]) != 0
    assert main(["convert", "m.onnx", "--image-antialias"]) != 0
    errors = " ".join(capsys.readouterr().err.split())
    assert "H follows from the picture" in errors and "--image-antialias needs an --image-input" in errors
