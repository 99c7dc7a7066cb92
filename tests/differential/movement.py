"""Steps that move elements, by shapes or by indices."""

from functools import partial

import numpy as np

from tests.differential.operands import require

_END = np.iinfo(np.int64).max
_SOME = range(1, 7)


def _exact(g):
    return partial(g.node, exact=True)


def transpose(g):
    x = g.any(ranks=range(2, 7), empty=True)
    return _exact(g)("Transpose", x, perm=g.random.permutation(x.rank).tolist())


def reshape(g):
    """Keeps some leading axes, and deals the fixed factors of the others out again."""
    x = g.any()
    kept = g.between(0, x.rank)
    left = int(np.prod([dim for dim in x.shape[kept:] if isinstance(dim, int)]))
    sizes = []
    for _ in range(g.between(0, max(4 - kept, 0))):
        sizes.append(g.pick(*(n for n in range(1, 65) if left % n == 0)))
        left //= sizes[-1]
    sizes.insert(g.between(0, len(sizes)), -1)
    return _exact(g)("Reshape", x, np.int64([0] * kept + sizes))


def reshape_by_shape(g):
    """As exporters write it: the sizes come from Shape."""
    x = g.any(ranks=range(2, 6))
    sizes = g.node("Gather", g.node("Shape", x), g.random.permutation(x.rank)[: g.between(1, x.rank - 1)])
    return _exact(g)("Reshape", x, g.node("Concat", *g.pick(list, reversed)([sizes, np.int64([-1])]), axis=0))


def positions(g):
    """A size, or the positions along an axis, as data."""
    x = g.any("fi", _SOME, empty=True)
    size = g.node("Gather", g.node("Shape", x), np.int64(-1))
    numbers = g.node("Range", np.int64(0), size, np.int64(1)) if g.chance() else size
    return g.node(g.pick("Add", "Mul", "Less"), x, g.cast(numbers, x.dtype))


def change_rank(g):
    x, op = g.any(empty=True), g.pick("Flatten", "Unsqueeze", "Squeeze")
    if op == "Flatten":
        return _exact(g)(op, x, axis=g.between(-x.rank, x.rank))
    if op == "Unsqueeze":
        return _exact(g)(op, x, np.int64([g.between(-x.rank - 1, x.rank)]))
    return _exact(g)(op, x, np.int64([g.pick(*(axis for axis, dim in enumerate(x.shape) if dim == 1))]))


def slice_(g):
    x = g.any(ranks=_SOME, empty=True)
    axes, bounds = g.axes(x), []
    for axis in axes:
        most, step = max(x.sizes[axis]), g.pick(1, 1, 1, 2, 3, -1, -2)
        start, stop = g.between(0, x.least[axis] // 2), g.pick(_END, _END, -1, g.between(most // 2, most + 1))
        bounds.append((start, stop, step) if step > 0 else (-1 - start, g.pick(-_END, 0), step))
    starts, stops, steps = np.int64(bounds).T
    return _exact(g)("Slice", x, starts, stops, np.int64(axes), steps)


def split(g):
    x = g.any(ranks=_SOME)
    axis = g.axis(x)
    size = g.fixed(x.shape[axis])
    cuts = sorted(g.between(1, size) for _ in range(g.between(1, 3)))
    return _exact(g)("Split", x, np.diff([0, *cuts, size]), axis=axis, outputs=len(cuts) + 1)


def concat(g):
    x = g.any(ranks=_SOME, empty=True)
    axis = g.axis(x) % x.rank

    def with_size(shape, size):
        return [*shape[:axis], size, *shape[axis + 1 :]]

    alike = [y for y in g.pool if (y.dtype, y.rank, with_size(y.shape, 0)) == (x.dtype, x.rank, with_size(x.shape, 0))]
    parts = [x]
    for _ in range(g.pick(1, 1, 1, 2, 3, 9)):
        new = all(map(g.nameable, x.shape)) and g.chance(0.4)
        part = g.fresh(with_size(x.shape, g.pick(0, 1, 2, 3, 4, 8)), x.dtype) if new else g.pick(x, *alike)
        parts.insert(g.between(0, len(parts)), part)
    return _exact(g)("Concat", *parts, axis=axis)


def pad(g):
    x, mode = g.any("fiu", _SOME), g.pick("constant", "constant", "edge", "reflect", "wrap")
    require(mode != "wrap" or g.opset >= 19)
    least = -1 if mode == "constant" else 0
    widths = [g.between(least * (size > 2), min(size - 1, 4) if least == 0 else 4) * g.chance() for size in x.least * 2]
    value = g.fresh([], x.dtype) if mode == "constant" and g.chance() else None
    return _exact(g)("Pad", x, np.int64(widths), value, mode=mode)


def repeat(g):
    x = g.any(ranks=_SOME, empty=True)
    if g.chance():
        return _exact(g)("Tile", x, np.int64([g.pick(1, 1, 2, 3) for _ in x.shape]))
    shape = [g.pick(1, 3, 4) if dim == 1 else 1 for dim in [1, *x.shape]]
    return _exact(g)("Expand", x, np.int64(shape[g.between(0, 1) :]))


def blocks(g):
    x = g.any("f", [4])
    if g.chance():
        require(g.fixed(x.shape[1]) % 4 == 0)
        return _exact(g)("DepthToSpace", x, blocksize=2, mode=g.pick("DCR", "CRD"))
    require(all(size % 2 == 0 for size in g.fixed(*x.shape[2:])))
    return _exact(g)("SpaceToDepth", x, blocksize=2)


def triangle(g):
    x = g.any(ranks=range(2, 7))
    return _exact(g)("Trilu", x, g.fresh([], "int64"), upper=g.between(0, 1))


def gather(g):
    x = g.any(ranks=_SOME, empty=True)
    axis = g.axis(x)
    require(x.least[axis] > 0)
    if g.chance(0.3):  # indices that the graph computes
        indices = g.node("Mod", g.cast(g.any("iu", range(3)), "int64"), np.int64(x.least[axis]))
    else:
        shape = [g.pick(*g.symbols, 1, 2, 3, 4, 8) for _ in range(g.pick(0, 1, 1, 2))]
        indices = g.indices(shape, x.least[axis], g.pick("int32", "int64"))
    return _exact(g)("Gather", x, indices, axis=axis)


def _element_indices(g, x, axis):
    shape = [dim if g.nameable(dim) and g.chance(0.8) else g.between(1, n) for dim, n in zip(x.shape, x.least)]
    shape[axis] = g.size()
    return g.indices(shape, x.least[axis])


def gather_elements(g):
    x = g.any(ranks=_SOME)
    axis = g.axis(x)
    return _exact(g)("GatherElements", x, _element_indices(g, x, axis), axis=axis)


def gather_nd(g):
    x = g.any(ranks=_SOME)
    batch = g.between(0, min(x.rank - 1, 1))
    extents = np.int64(x.least[batch : g.between(batch + 1, x.rank)])
    indices = g.drawn([*x.shape[:batch], g.size(), len(extents)], lambda s: g.random.integers(-extents, extents, s))
    return _exact(g)("GatherND", x, indices, batch_dims=batch)


def _reduction(g):
    require(g.opset >= 18)
    return g.pick("add", "mul", "min", "max")


def scatter_elements(g):
    x = g.any("fi", _SOME)
    axis = g.axis(x)
    if g.chance(0.7):
        indices, reduction = _element_indices(g, x, axis), _reduction(g)
        updates = g.fresh(indices.shape, x.dtype)
        require(reduction != "mul" or x.dtype.kind == "f")
        return g.node("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)
    # Without a reduction, no index may come twice.
    indices = g.drawn(x.least, lambda shape: g.random.random(shape).argsort(axis))
    return _exact(g)("ScatterElements", x, indices, g.fresh(x.least, x.dtype), axis=axis)


def scatter_nd(g):
    x = g.any("fi", _SOME)
    extents = x.least[: g.between(1, x.rank)]
    places, reduction = int(np.prod(extents)), _reduction(g) if g.chance() else None
    count = g.pick(1, 3, 8, 150) if reduction in ("add", "min", "max") else g.between(1, places)

    def draw(_):
        return np.stack(np.unravel_index(g.random.choice(places, count, count > places), extents), -1)

    indices, updates = g.drawn([count, len(extents)], draw), g.fresh([count, *x.shape[len(extents) :]], x.dtype)
    return g.node("ScatterND", x, indices, updates, reduction=reduction, exact=reduction is None)


def one_hot(g):
    x = g.cast(g.any("iu", range(4)), "int64")
    return _exact(g)("OneHot", x, np.int64(g.size()), np.float32([-1, 2]), axis=g.between(-1, x.rank))


STEPS = [*[transpose, reshape, slice_, concat] * 3, reshape_by_shape, positions, change_rank, change_rank, split]
STEPS += [pad, pad, repeat, blocks, triangle, gather, gather, gather_elements, gather_nd, scatter_elements]
STEPS += [scatter_nd, one_hot]
