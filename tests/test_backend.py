"""The ONNX backend, and through it the standard's node cases on every target."""

import functools
import random

import numpy as np
import onnx
import pytest

from gpuconv import backend
from gpuconv.errors import InputError, UnsupportedError, UsageError
from gpuconv.target import TARGETS
from tests.importers.onnx import node_cases
from tests.importers.onnx.models import parse

SAMPLE = 150
X = np.arange(-3, 3, dtype=np.float32)


def pytest_generate_tests(metafunc):
    if "case_name" in metafunc.fixturenames:
        names = sorted(n for n in node_cases.passing_names() if not node_cases.matches(n, node_cases.BEYOND_32_BITS))
        cases = [(name, target) for name in names for target in TARGETS]
        everything = metafunc.config.getoption("--all", default=False)
        metafunc.parametrize(
            ("case_name", "target"), cases if everything else sorted(random.Random(0).sample(cases, SAMPLE))
        )


def test_node_case(case_name, target):
    node_cases.check_case(node_cases.plain_cases()[case_name], functools.partial(backend.run_model, target=target))


def test_node_cases_that_need_64_bits_are_refused():
    cases = [
        case for name, case in node_cases.plain_cases().items() if node_cases.matches(name, node_cases.BEYOND_32_BITS)
    ]
    assert len(cases) == 4
    for case in cases:
        with pytest.raises(UnsupportedError, match="64"):
            node_cases.check_case(case, backend.run_model)


@pytest.mark.parametrize("name", node_cases.bfloat16_cases())
def test_bfloat16_node_case(name):
    node_cases.check_case(node_cases.bfloat16_cases()[name], functools.partial(backend.run_model, target="wasm"))


@pytest.fixture
def conversions(monkeypatch):
    """The bundles that the backend has made."""
    made, convert = [], backend.convert

    def recording(*args, **options):
        made.append(convert(*args, **options))
        return made[-1]

    monkeypatch.setattr(backend, "convert", recording)
    return made


def test_a_model_of_fixed_shapes_is_converted_by_prepare(conversions):
    prepared = backend.prepare(parse("g (float[6] x) => (float[6] y) { y = Relu(x) }"), target="webgpu")
    assert len(conversions) == 1
    for inputs in [X], {"x": X}, X:
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(outputs[0], np.maximum(X, 0))
        assert outputs["y"] is outputs[0]
    assert len(conversions) == 1


def test_it_converts_again_only_for_new_shapes_or_shape_like_values(conversions):
    prepared = backend.prepare(parse("g (float[N] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }"))
    for x, shape, count in (X, [2, -1], 1), (-X, [2, -1], 1), (X, [3, -1], 2), (X[:3], [3, -1], 3):
        np.testing.assert_array_equal(prepared.run([x, np.int64(shape)])[0], x.reshape(shape))
        assert len(conversions) == count


def test_ranges_of_sizes_need_one_conversion(conversions):
    prepared = backend.prepare(parse("g (float[N] x) => (float[N] y) { y = Neg(x) }"), dims={"N": (1, 6)})
    for x in X, X[:2]:
        np.testing.assert_array_equal(prepared.run([x])[0], -x)
    assert len(conversions) == 1


def test_run_node():
    (y,) = backend.run_node(onnx.helper.make_node("Clip", ["x", "", "most"], ["y"]), [X, np.float32(1)])
    np.testing.assert_array_equal(y, np.minimum(X, 1))


def test_mistakes_are_explained():
    model = parse("g (float[6] x) => (float[6] y) { y = Neg(x) }")
    with pytest.raises(InputError, match="takes 1 input"):
        backend.run_model(model, [X, X])
    with pytest.raises(InputError, match=r"takes the inputs \['x'\]"):
        backend.run_model(model, {"z": X})
    with pytest.raises(InputError, match="'x'"):
        backend.run_model(model, [X[:2]])
    with pytest.raises(UsageError, match="device cannot be 'CUDA'"):
        backend.prepare(model, "CUDA")
    with pytest.raises(UnsupportedError, match="ImageDecoder"):
        backend.prepare(parse("g (uint8[6] x) => (uint8[?, ?, 3] y) { y = ImageDecoder(x) }"))


def test_state_is_refused():
    with pytest.raises(UsageError, match="Session"):
        backend.prepare(parse("g (float[6] x) => (float[6] y) { y = Relu(x) }"), state={"x": "y"})
