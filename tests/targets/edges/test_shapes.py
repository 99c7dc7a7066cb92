"""Windows, resizing, broadcasting, shared tensors and empty ones. The oracle is onnxruntime, unless one is given."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import gpuconv
from tests.differential.cases import assert_no_feedback
from tests.graphs import normal
from tests.targets.edges.pack import Pack

# By default, each test takes a seeded sample of its combinations.
sampled = pytest.mark.parametrize("everything", [False, pytest.param(True, marks=pytest.mark.sweep)])
SAME = [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"auto_pad": "VALID"}]


def some(random, everything, count, *choices):
    """All combinations, or a few, in which each list's options come up in turn."""
    if everything:
        return list(itertools.product(*choices))
    columns = [[options[n % len(options)] for n in random.permutation(count)] for options in choices]
    return list(zip(*columns))


@sampled
def test_pools_with_ceil_mode_and_auto_pad(target, random, everything):
    """With a stride of 3, the last window overhangs the width, and would start in the padding of the height."""
    kinds = [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
    paddings = [*({"pads": pads, "ceil_mode": 1} for pads in ([0] * 4, [0, 2, 1, 0])), *SAME]
    pack = Pack()
    for x in [normal(random, 1, channels, 5, 7) - 3 for channels in ((3, 4) if everything else (4,))]:
        for (op, options), padding, strides in some(random, everything, 4, kinds, paddings, [[2, 3], [2, 2]]):
            pack.output(op, x, kernel_shape=[2, 3], strides=strides, **options, **padding)
        pack.output("MaxPool", x, kernel_shape=[2, 3], strides=[3, 3], pads=[1] * 4, ceil_mode=1, outputs=2)
    pack.check(target)


@sampled
def test_convolutions_with_auto_pad_and_output_padding(target, random, everything):
    x, w = normal(random, 1, 2, 5, 6), normal(random, 2, 2, 4, 3).tolist()
    extras = [{"output_padding": [1, 2]}, {"output_padding": [0, 1], "pads": [2, 0, 1, 3], "dilations": [1, 2]}]
    pack = Pack()
    for padding in SAME if everything else SAME[1:2]:
        pack.output("Conv", x, w, strides=[2, 2], **padding)
    for padding in [*extras, *SAME, {"output_shape": [11, 17]}] if everything else extras[1:]:
        pack.output("ConvTranspose", x, w, strides=[2, 3], **padding)
    pack.check(target, atol=1e-5)


HALF = Fraction(1, 2)
COORDINATES = {
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF if new > 1 else 0,
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
}
ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


@sampled
def test_nearest_resize_rounds_exact_ties_as_specified(target, random, everything):
    """Against fractions: in floats, coordinates such as 7 × (3 / 21) fall to either side."""
    x = np.arange(14, dtype=np.float32)
    pack, parts, expected = Pack(), [], []
    for (mode, coordinate), (name, rounding), size in some(
        random, everything, 8, [*COORDINATES.items()], [*ROUNDINGS.items()], [1, 7, 27, 42]
    ):
        parts.append(pack.node("Resize", x, None, None, [size], coordinate_transformation_mode=mode, nearest_mode=name))
        expected += [rounding(coordinate(i, len(x), size)) for i in range(size)]
    pack.output("Concat", *parts, axis=0, equals=np.clip(expected, 0, 13))
    pack.check(target, rtol=0, atol=0)


@sampled
def test_every_form_of_broadcast(target, random, everything):
    """Either side may lack leading axes, or have 1 on any. Rows of 4 are read as vectors, and rows of 3 are not."""
    pack = Pack()
    for full in (2, 3, 4), (4, 2, 3):
        shapes = {tuple(np.where(kept, full, 1)[start:]) for kept in np.ndindex(2, 2, 2) for start in range(4)}
        forms = [np.array(normal(random, *shape)) for shape in sorted(shapes)]
        pack.output("Sum", *forms)
        for a in forms if everything else []:
            pack.output("Sum", *(pack.node("Mul", a, b) for b in forms))
    row, column = normal(random, 4), normal(random, 3, 1)
    pack.output("Where", normal(random, 2, 1, 1) > 0, pack.node("Expand", row, [3, 1]), pack.node("Sub", column, row))
    pack.check(target, atol=1e-5)


@sampled
def test_products_broadcast_their_batches(target, random, everything):
    lefts, rights = [(5,), (3, 5), (1, 3, 5), (2, 1, 3, 5), (3, 3, 5)], [(2, 1, 5, 4), (3, 5, 4), (5, 4), (5,)]
    pack = Pack()
    for left, right in some(random, everything, 2, lefts[::-1], rights):
        pack.output("MatMul", normal(random, *left), normal(random, *right))
    pack.check(target, atol=1e-5)


def test_one_tensor_as_two_operands_and_two_outputs(target, random):
    pack = Pack()
    x = pack.input(normal(random, 4, 4))
    y = pack.output("Exp", x)
    pack.expected[x] = None
    pack.output("Identity", y)
    z = pack.node("MatMul", y, y)
    pack.output("Gemm", z, z, z, transA=1)
    pack.output("Concat", pack.node("Sub", z, pack.node("Transpose", z)), z, z, pack.node("Pow", y, y), axis=1)
    pack.check(target, favor="memory")  # which shares memory most eagerly


def test_an_output_that_another_reads_has_its_own_texture(random):
    pack = Pack()
    pack.output("ReduceSum", pack.output("Exp", normal(random, 4, 4)))
    assert_no_feedback(gpuconv.convert(pack.model, targets=["webgl"]).plan())


def empty_operators(pack, x, full):
    """x is [0, 4], or becomes that in some runs."""
    pack.output("Concat", full, pack.node("Exp", x), pack.node("Softmax", x), full, axis=0)
    pack.output("ReduceSum", x, [0])
    pack.output("ReduceMax", x, [0])
    pack.output("MatMul", pack.node("Transpose", x), x)
    pack.output("MatMul", x, full)
    pack.output("Pad", pack.node("CumSum", x, 0), [1, 0, 1, 0], 2.0)


def test_empty_tensors(target, random):
    x, full, none = normal(random, 0, 4), normal(random, 4, 4), np.zeros((0, 4), np.int64)
    pack = Pack()
    empty_operators(pack, x, full)
    pack.output("ReduceProd", x, [0])
    pack.output("Slice", full, [3], [1])
    pack.output("Gather", full, none)
    pack.output("Gather", x, none)
    pack.output("ScatterElements", full, none, x)
    pack.output("TopK", full, [0], outputs=2)
    pack.output("Tile", full, [0, 2])
    pack.output("Reshape", x, [2, 0], allowzero=1)
    pack.output("Conv", normal(random, 0, 1, 4), [[[1.0, 2.0]]])
    pack.output("Conv", normal(random, 1, 0, 4), normal(random, 2, 0, 3), [1.0, 2.0], equals=[[[1, 1], [2, 2]]])
    pack.check(target)


def test_a_free_size_of_zero(target, random):
    """After a run that filled all memory, so that anything left over would show."""
    pack, full = Pack(), normal(random, 4, 4)
    x = pack.input(normal(random, 0, 4), ["N", 4])
    empty_operators(pack, x, full)
    pack.output("Reshape", pack.node("Transpose", x), [-1])
    pack.output("Slice", x, [-1], [-9], [0], [-2])
    with pack.session(target, dims={"N": (0, 9)}) as session:
        for size in 9, 0, 1:
            pack.compare(session, pack.feed | {x: normal(random, size, 4)}, atol=1e-5)


LOOKUPS = {
    "Gather": lambda pack, x, at: pack.output("Gather", x, at),
    "GatherElements": lambda pack, x, at: pack.output("GatherElements", x, at),
    "GatherND": lambda pack, x, at: pack.output("GatherND", x, at),
    "Scatter": lambda pack, x, at: pack.output("ScatterND", x, at, [[1.0] * 4]),
    "chain": lambda pack, x, at: pack.output("Gather", [5.0], pack.node("Cast", pack.node("Gather", x, at), to=7)),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_is_checked_on_an_axis_of_one_element(target, name):
    """The index takes no part in the address there."""
    pack = Pack()
    at = pack.input(np.int64([[-1]]))
    LOOKUPS[name](pack, np.zeros((1, 4), np.float32), at)
    with pack.session(target) as session:
        for wrong in 1, -2:
            with pytest.raises(gpuconv.InputError, match="an index is outside"):
                session.run(pack.feed | {at: np.int64([[wrong]])})
        pack.compare(session, pack.feed)


@pytest.mark.parametrize(("rows", "index"), [(0, 0), ("N", -1), ("N", np.array(0))], ids=["fixed", "free", "data"])
def test_nothing_can_be_gathered_from_an_empty_axis(target, rows, index):
    pack = Pack()
    pack.output("Gather", pack.input(np.zeros((0, 70_000), np.float32), [rows, 70_000]), index)
    with pytest.raises(gpuconv.Error, match="an index is outside"):
        pack.session(target, dims={"N": (0, 2)} if rows else {}).run(pack.feed)
