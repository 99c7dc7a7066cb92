"""Tables that are quantised in blocks, against onnxruntime."""

import ml_dtypes
import numpy as np
import pytest

import gpuconv
from gpuconv.target import TARGETS
from tests.graphs import error, reference, run
from tests.importers.onnx.models import Node, assert_matches_onnxruntime, ints, load

GATHER = "com.microsoft.GatherBlockQuantized"


def table(random, kind, bits, shape, zeros, scale=np.float32, gather_axis=0, quantize_axis=1):
    """Indices reach past both ends."""
    blocks = [-(-size // 16) if axis == quantize_axis % len(shape) else size for axis, size in enumerate(shape)]

    def codes(shape):
        if kind == np.uint8:
            return random.integers(256, size=(*shape[:-1], -(-shape[-1] * bits // 8)), dtype=kind)
        return random.integers(ml_dtypes.iinfo(kind).min, ml_dtypes.iinfo(kind).max + 1, shape).astype(kind)

    reach = shape[gather_axis] * 5 // 4
    inputs = codes(shape), ints(3, 9, low=-reach, high=reach), random.uniform(0.1, 1, blocks).astype(scale)
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    return Node(GATHER, 21, *inputs, *[codes(blocks)] * zeros, bits=bits, block_size=16, **axes)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(
    ("kind", "bits", "shape", "options"),
    [
        *((np.uint8, bits, (20, 40), {}) for bits in (2, 4, 8)),
        (np.uint8, 4, (20, 3, 48), {"quantize_axis": -1, "scale": np.float16}),
        (ml_dtypes.int4, 4, (20, 35), {}),
        (ml_dtypes.uint4, 4, (35, 5), {"quantize_axis": 0}),
        (ml_dtypes.int4, 4, (3, 20, 9), {"gather_axis": -1}),
    ],
)
def test_gathering(random, kind, bits, shape, options, zeros):
    node = table(random, kind, bits, shape, zeros, **options)
    assert_matches_onnxruntime(node.model, load(node.model), node.draw())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", [np.uint8, ml_dtypes.int4])
def test_a_table_stays_packed(random, kind, target):
    node = table(random, kind, 4, (1100, 128), zeros=True)
    bundle, feed = gpuconv.convert(node.model, targets=[target]), node.draw()
    assert error(run(bundle, feed)["y0"], reference(node.model, feed)["y0"]) < 1e-6
    stored = sum(pool.bytes for pool in bundle.plan().pools if pool.role == "weights")
    assert 8 * stored < 1100 * 128 * (4 + (32 + 4) / 16) * 1.05
