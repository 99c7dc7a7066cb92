import itertools

import numpy as np
import pytest

from gpuconv.ir.dtypes import FLOAT64
from gpuconv.ir.index import Symbol
from gpuconv.ir.nodes import MatMul
from gpuconv.nn import fourier, movement, reduction, resize
from gpuconv.nn.determinant import determinant
from gpuconv.nn.einsum import einsum
from tests.nn.harness import apply, run, trace


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric"])
@pytest.mark.parametrize("width", [(0, 1), (2, 2), (7, 11)])
def test_extend_by_more_or_less_than_the_axis(mode, width):
    graph = trace(lambda x: movement.extend(x, [width], mode), ([Symbol("n", 1, 20, 1).size], FLOAT64))
    for size in 1, 2, 3, 20:
        np.testing.assert_array_equal(run(graph, normal(size)), np.pad(normal(size), width, mode))
        fixed = apply(lambda x: movement.extend(x, [width], mode), normal(size))
        np.testing.assert_array_equal(fixed, np.pad(normal(size), width, mode))


@pytest.mark.parametrize("step", [1, 3, -1, -2, 2**62])
def test_slices_of_a_symbolic_axis(step):
    for start, stop in itertools.product([0, 3, -2, 2**63 - 1], [0, 4, -1, -(2**63), 2**63 - 1]):
        size = Symbol("n", 2, 9, 1).size
        graph = trace(lambda x, a=start, b=stop: movement.slice_axis(x, 0, a, b, step), ([size], FLOAT64))
        for x in map(normal, [2, 5, 9]):
            np.testing.assert_array_equal(run(graph, x), x[start:stop:step])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("abcd,dce->eab", [(2, 3, 4, 5), (5, 4, 6)]),
        ("iij,jk,k", [(3, 3, 4), (4, 5), (5,)]),
        ("ij,jk,Al->ikA", [(2, 3), (3, 4), (5, 2)]),
        ("bij,bjk->bik", [(1, 2, 3), (4, 3, 1)]),
    ],
)
def test_einsum_contracts_with_matrix_products(equation, shapes):
    arrays = [normal(*shape) for shape in shapes]
    graph = trace(lambda *operands: einsum(equation, operands), *((shape, FLOAT64) for shape in shapes))
    assert any(isinstance(node, MatMul) for node in graph.nodes)
    np.testing.assert_allclose(run(graph, *arrays), np.einsum(equation, *arrays), atol=1e-12)


@pytest.mark.parametrize("length", [1, 7, 16, 1200, 4096])
def test_fourier_transforms(length):
    x = normal(2, length, 2)
    signal = x @ [1, 1j]
    np.testing.assert_allclose(apply(fourier.dft, x) @ [1, 1j], np.fft.fft(signal), atol=1e-10)
    real = apply(lambda v: fourier.dft(v, length // 2 + 1), x[..., :1])
    np.testing.assert_allclose(real @ [1, 1j], np.fft.rfft(x[..., 0]), atol=1e-10)
    restored = apply(lambda v: fourier.inverse_real_dft(v, length), x)
    np.testing.assert_allclose(restored[..., 0], np.fft.irfft(signal, length), atol=1e-10)


def test_determinant_pivots_and_survives_singular_matrices():
    x = normal(4, 6, 6)
    x[0, 0, 0], x[1, :, 2], x[2] = 0, 0, np.eye(6)[::-1]
    np.testing.assert_allclose(apply(determinant, x), np.linalg.det(x), atol=1e-12)


def test_interpolation_does_not_drift_across_a_wide_image():
    x, size = normal(3000).astype(np.float32), 7001
    sampling = resize.Sampling(size, resize.align_corners(len(x), size))
    y = apply(lambda v: resize.interpolate(v, {0: sampling}, resize.LINEAR), x)
    np.testing.assert_allclose(y, np.interp(np.linspace(0, len(x) - 1, size), np.arange(len(x)), x), atol=1e-6)


def test_log_sum_exp_of_large_and_infinite_values():
    x = np.array([[1000, 1001], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 2]])
    np.testing.assert_allclose(apply(lambda v: reduction.log_sum_exp(v, [1]), x), np.logaddexp.reduce(x, 1))
