"""One bundle for every GPU and size: what its variants share, which one runs, and what a run holds."""

import numpy as np
import pytest

import gpuconv
from gpuconv.errors import LimitError
from gpuconv.target import GPU_CLASSES, TARGETS
from tests.graphs import error, loadable, normal, parse, reference

WEIGHTS = {"w": normal(np.random.default_rng(1), 96, 512), "v": normal(np.random.default_rng(2), 512, 96)}
LAYER = parse("(float[N, 96] x) => (float[N, 96] y) { a = MatMul(x, w) b = Relu(a) y = MatMul(b, v) }", **WEIGHTS)


def expected(x):
    return np.maximum(x.astype(np.float64) @ WEIGHTS["w"], 0) @ WEIGHTS["v"]


def weights_of(bundle, variant):
    return {pool.blob for pool in bundle.view(variant).plan().pools if pool.role == "weights"}


@pytest.fixture(scope="module")
def bundle():
    return loadable(gpuconv.convert(LAYER, dims={"N": (1, 4096)}, targets=TARGETS))


def test_all_variants_share_one_copy_of_the_weights(bundle):
    variants = [variant for variant in bundle.manifest.all_variants if variant.target == "webgpu"]
    assert {gpu for variant in variants for gpu in variant.gpus} == set(GPU_CLASSES)
    [blobs] = {frozenset(weights_of(bundle, variant)) for variant in variants}
    assert sum(bundle.manifest.blobs[blob].bytes for blob in blobs) == sum(x.nbytes for x in WEIGHTS.values())
    assert [plan.target for plan in bundle.manifest.plans] == list(TARGETS)


@pytest.mark.parametrize("gpu", GPU_CLASSES)
def test_a_run_takes_the_smallest_class_that_fits_it(bundle, gpu, random):
    with gpuconv.Session(bundle, "webgpu", gpu=gpu, features=()) as session:
        for rows, reach in (1, 1), (2, 32), (32, 32), (33, 512), (513, np.inf):
            x = normal(random, rows, 96)
            assert error(session.run({"x": x})["y"], expected(x)) < 1e-5
            assert session.variant.reach == reach and gpu in (session.variant.gpus or [gpu])


@pytest.mark.parametrize("target", TARGETS)
def test_memory_follows_the_run(bundle, target, random):
    with gpuconv.Session(bundle, target) as session:
        session.run({"x": normal(random, 8, 96)})
        held = sum(pool.bytes for pool in session.program.plan.pools if pool.role != "weights")
    assert held < 4096 * 512 * 4 / 16  # a sixteenth of the largest intermediate


def test_sessions_on_one_device_share_weights(bundle, random):
    x = {"x": normal(random, 2, 96)}
    with gpuconv.Device() as device, gpuconv.Session(bundle, device=device) as first:
        first.run(x)
        before = device.stats.uploaded_bytes, device.stats.bytes_in_use
        with gpuconv.Session(bundle, device=device) as second:
            assert error(second.run(x)["y"], expected(x["x"])) < 1e-5
            after = device.stats.uploaded_bytes, device.stats.bytes_in_use
    assert max(np.subtract(after, before)) < WEIGHTS["w"].nbytes


def test_a_file_describes_a_gpu(tmp_path, random):
    (path := tmp_path / "handheld.yaml").write_text("like: mobile\nunits: 2\nregisters: 40\nfeatures: []\n")
    made = gpuconv.convert(LAYER, dims={"N": 64}, gpu=[path, "discrete"])
    assert [(gpu.name, gpu.like) for gpu in made.manifest.gpus] == [("handheld", "mobile"), ("discrete", "discrete")]
    with gpuconv.Session(made, gpu="mobile") as session:
        x = normal(random, 64, 96)
        assert error(session.run({"x": x})["y"], expected(x)) < 1e-5
        assert session.variant.gpus == ["handheld"]
    path.write_text("units: many\n")
    with pytest.raises(gpuconv.UsageError, match="units must be a whole number from 1 to 1024"):
        gpuconv.convert(LAYER, dims={"N": 64}, gpu=path)


def test_the_mobile_limits_imply_the_mobile_class():
    assert [gpu.name for gpu in gpuconv.convert(LAYER, dims={"N": 8}, limits="mobile").manifest.gpus] == ["mobile"]


def test_sizes_that_cannot_fit_are_left_out(random):
    made = gpuconv.convert(LAYER, dims={"N": (1, 1 << 21)}, targets=["wasm"])
    assert any("runs are limited to N up to" in notice for notice in made.manifest.notices)
    with gpuconv.Session(made) as session:
        x = normal(random, 3, 96)
        assert error(session.run({"x": x})["y"], expected(x)) < 1e-5
        with pytest.raises(
            gpuconv.InputError, match="no plan for N=2097152 fits the limits; the largest is for N up to"
        ):
            session.run({"x": np.broadcast_to(x[:1], (1 << 21, 96))})


def convolutions(random, sides):
    pads = "<pads = [1, 1, 1, 1]>"
    body = f"a = Conv {pads} (x, u) b = Relu(a) c = Conv {pads} (b, v) d = Relu(c) y = Conv {pads} (d, w)"
    weights = {"u": normal(random, 8, 4, 3, 3), "v": normal(random, 8, 8, 3, 3), "w": normal(random, 4, 8, 3, 3)}
    return parse(f"(float[1, 4, {sides}] x) => (float[1, 4, ?, ?] y) {{ {body} }}", **weights)


@pytest.mark.parametrize("target", ["webgpu", "webgl"])
def test_a_free_axis_splits_into_few_steps_that_are_right_around_the_seams(target, random):
    options = {"targets": [target], "gpu": "integrated", "limits": {"max_binding_bytes": 16384, "max_texture_size": 32}}
    fixed, model = gpuconv.convert(convolutions(random, "40, 40"), **options), convolutions(random, "H, W")
    free = gpuconv.convert(model, dims={"H": (1, 40), "W": (1, 40)}, **options)
    assert 6 < len(free.plan().steps) <= 2 * len(fixed.plan().steps)
    with gpuconv.Session(loadable(free)) as session:
        for sides in (40, 40), (1, 40), (40, 1), (10, 39), (11, 40), (20, 33), (21, 40), (31, 17):
            feed = {"x": normal(random, 1, 4, *sides)}
            assert error(session.run(feed)["y"], reference(model, feed)["y"]) < 1e-5


def test_a_plan_that_would_take_thousands_of_steps_is_refused():
    body = " ".join(f"t{n + 1} = Softmax(t{n})" for n in range(12))
    model = parse(f"(float[65536, 16] t0) => (float[65536, 16] t12) {{ {body} }}")
    with pytest.raises(LimitError, match=r"max_binding_bytes=8192 would add over 4,096 steps; raise that limit"):
        gpuconv.convert(model, limits={"max_binding_bytes": 8192})
