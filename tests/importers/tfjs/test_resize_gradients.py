"""The gradients of resizing are those of TF.js, and are the transposes of its resizes."""

from itertools import product

import numpy as np
import pytest

from tests.importers.tfjs.models import Fed, shape, single
from tests.importers.tfjs.runtime import run_jobs
from tests.importers.tflite.checks import ENGINES, Data, assert_close, run

KINDS = ["Bilinear", "NearestNeighbor"]
MODES = {"plain": (False, False), "corners": (True, False), "centres": (False, True)}
# tf.grad takes no notice of half_pixel_centers, and is right only for one square image.
GRADIENTS = list(product(KINDS, ["plain", "corners"], [((4, 4), (9, 7)), ((8, 8), (3, 5))]))
TRANSPOSES = list(product(KINDS, MODES, [((4, 7), (9, 5)), ((1, 9), (6, 1)), ((3, 16), (24, 2))]))


def tensors(sizes):
    data, batch = Data(), 1 if sizes[0][0] == sizes[0][1] else 2
    return {"x": data.floats(batch, *sizes[0], 3), "dy": data.floats(batch, *sizes[1], 3)}


def model_of(kind, mode, dy, original):
    corners, centres = MODES[mode]
    return single(f"Resize{kind}Grad", [Fed(dy), original], {"align_corners": corners, "half_pixel_centers": centres})


@pytest.fixture(scope="module")
def expected():
    jobs = {}
    for cases, use in (GRADIENTS, "tf.grad(x => {})(x, dy)"), (TRANSPOSES, "{}"):
        for kind, mode, sizes in cases:
            resize = f"tf.image.resize{kind}(x, {list(sizes[1])}, ...{str(list(MODES[mode])).lower()})"
            jobs[f"{kind}{mode}{sizes}"] = {"compute": use.format(resize), "inputs": tensors(sizes)}
    return run_jobs(jobs)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("kind", "mode", "sizes"), GRADIENTS)
def test_it_is_tf_grad(kind, mode, sizes, engine, expected, tmp_path):
    x, dy = tensors(sizes).values()
    model = model_of(kind, mode, dy, x)
    [gradient] = run(model.save(tmp_path), model.feeds, engine).values()
    assert_close(gradient, expected[f"{kind}{mode}{sizes}"][0])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("kind", "mode", "sizes"), TRANSPOSES)
def test_it_is_the_transpose_of_the_resize(kind, mode, sizes, engine, expected, tmp_path):
    x, dy = tensors(sizes).values()
    model = model_of(kind, mode, dy, list(sizes[0]))
    [gradient], [resized] = run(model.save(tmp_path), model.feeds, engine).values(), expected[f"{kind}{mode}{sizes}"]
    assert gradient.shape == x.shape
    assert np.vdot(x.astype(float), gradient) == pytest.approx(np.vdot(resized.astype(float), dy), abs=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_size_may_be_free(kind, engine, expected, tmp_path):
    sizes = (4, 4), (9, 7)
    model = model_of(kind, "corners", tensors(sizes)["dy"], [4, 4])
    model.nodes[0]["attr"]["shape"] = shape(1, -1, -1, 3)
    free = {"shapes": dict.fromkeys(model.feeds, "1,H,W,3"), "dims": {"H": (1, 32), "W": (1, 32)}}
    [gradient] = run(model.save(tmp_path), model.feeds, engine, **free).values()
    assert_close(gradient, expected[f"{kind}corners{sizes}"][0])
