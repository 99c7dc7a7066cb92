"""Steps that sum, rank or interpolate."""

import numpy as np

from tests.differential.draft import Unfit
from tests.differential.operands import require

_SOME, _IMAGES = range(1, 7), (3, 4, 5)


def _reduce(g, op, x, axes, keep=1):
    exact = op in ("ReduceMin", "ReduceMax")
    if g.opset >= 18 or op == "ReduceSum":
        return g.node(op, x, np.int64(axes), keepdims=keep, exact=exact)
    return g.node(op, x, axes=axes, keepdims=keep, exact=exact)


def reduce(g):
    op = g.pick(*["Sum", "Mean", "Max", "Min"] * 3, "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    x = g.any("fiu" if op in ("Sum", "Max", "Min", "L1") else "f", _SOME, empty=op == "Sum")
    # onnxruntime leaves an empty tensor's axes in place if they count from the end.
    axes = [axis % x.rank if 0 in x.least else axis for axis in g.axes(x)]
    return _reduce(g, f"Reduce{op}", x, axes, g.between(0, 1))


def arg_extreme(g):
    x = g.any("fiu", _SOME)
    flags = {"keepdims": g.between(0, 1), "select_last_index": g.between(0, 1)}
    return g.node(g.pick("ArgMax", "ArgMin"), x, axis=g.axis(x), exact=True, **flags)


def top_k(g):
    x = g.any("fi", _SOME)
    axis = g.axis(x)
    k = g.pick(1, x.least[axis], g.between(1, x.least[axis]))
    return g.node("TopK", x, np.int64([k]), axis=axis, largest=g.between(0, 1), outputs=2, exact=True)


def cumulative(g):
    x = g.any("fi", _SOME, empty=True)
    return g.node("CumSum", x, np.int64(g.axis(x)), exclusive=g.between(0, 1), reverse=g.between(0, 1))


def softmax(g):
    x, op = g.any("f", _SOME), g.pick("Softmax", "Softmax", "Softmax", "LogSoftmax", "Hardmax")
    return g.node(op, x, axis=g.pick(-1, g.axis(x)), exact=op == "Hardmax")


def norm(g):
    op = g.pick("Layer", "Layer", "Batch", "Batch", "Instance", "Lp", "LRN")
    x = g.any("f", _SOME if op in ("Layer", "Lp") else [4] if op == "LRN" else _IMAGES)
    if op == "Instance" and any(np.prod(values[0].shape[2:]) == 1 for values in x.values):
        raise Unfit  # the result is exactly the bias, which onnxruntime loses digits of
    if op == "Lp":
        return g.node("LpNormalization", x, axis=g.axis(x), p=g.between(1, 2))
    if op == "LRN":
        return g.node(op, x, size=g.pick(1, 3, 5), alpha=0.1)
    if op == "Layer":
        axis = g.pick(-1, g.axis(x))
        weights = [g.fresh(x.shape[axis:], x.dtype) for _ in range(g.between(1, 2))]
        return g.node("LayerNormalization", x, *weights, axis=axis, epsilon=0.01)
    weights = [g.fresh(x.shape[1:2], x.dtype, fixed=0.9) for _ in range(3 if op == "Batch" else 2)]
    if op == "Batch":
        weights.append(g.drawn(x.shape[1:2], lambda shape: g.random.uniform(0.5, 2, shape).astype(x.dtype), 0.9))
    return g.node(f"{op}Normalization", x, *weights, epsilon=0.01)


def spelled_out(g):
    """What rewrites recognise, and near misses that they must leave alone."""
    x = g.any("f", _SOME)
    axes = g.pick([-1], g.axes(x))

    def over(op, y):
        return _reduce(g, op, y, axes if g.chance(0.85) else g.axes(x))

    def number(value):
        return np.array(value if g.chance(0.85) else value + 0.25, x.dtype)

    kind = g.pick("softmax", "norm", "gelu")
    if kind == "softmax":
        weights = g.node("Exp", g.node("Sub", x, over("ReduceMax", x)))
        return g.node("Div", weights, over("ReduceSum", weights))
    if kind == "norm":
        x = g.node("Sub", x, over("ReduceMean", x)) if g.chance(0.7) else x
        variance = over("ReduceMean", g.node("Mul", x, x))
        return g.node("Div", x, g.node("Sqrt", g.node("Add", variance, number(0.01))))
    gate = g.node("Add", g.node("Erf", g.node("Div", x, number(2**0.5))), number(1))
    return g.node("Mul", g.node("Mul", x, gate), number(0.5))


def _weights(g, x, shape, terms):
    return g.fresh(shape, x.dtype, terms**-0.5, fixed=0.75)


def _swap(g, x):
    return g.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2], exact=True)


def matmul(g):
    x = g.any(g.pick("f", "f", "f", "fi"), range(1, 6))
    kind, depth = g.pick("right", "right", "left", "own"), x.shape[-1]
    if kind == "own":
        return g.node("MatMul", x, _swap(g, x) if x.rank > 1 else x)
    batch = [dim if g.nameable(dim) and g.chance() else 1 for dim in x.shape[:-2]] if g.chance(0.3) else []
    if kind == "left":
        axis = max(x.rank - 2, 0)
        return g.node("MatMul", _weights(g, x, [*batch, g.size(), x.shape[axis]], max(x.sizes[axis])), x)
    shape = [*batch, depth, g.pick(g.size(), g.size(), 40, 70)] if g.chance(0.9) else [depth]
    return g.node("MatMul", x, _weights(g, x, shape, max(x.sizes[-1])))


def gemm(g):
    x, flip_a, flip_b, width = g.any("f", [2]), g.between(0, 1), g.between(0, 1), g.size()
    w = _weights(g, x, [x.shape[1 - flip_a], width][:: -1 if flip_b else 1], max(x.sizes[1 - flip_a]))
    bias = g.fresh(g.pick([], [width], [1, width], [x.shape[flip_a], 1]), x.dtype) if g.chance(0.7) else None
    return g.node("Gemm", x, w, bias, transA=flip_a, transB=flip_b, alpha=g.pick(1.0, -0.5), beta=g.pick(1.0, 2.0))


def einsum(g):
    x = g.any("f", range(1, 5))
    sizes = dict(zip("abcd", x.shape)) | {"z": g.size()}
    second = "".join(g.random.permutation(list(sizes))[: g.between(1, min(len(sizes), 3))])
    first = "abcd"[: x.rank]
    result = "".join(letter for letter in g.random.permutation(sorted({*first, *second})) if g.chance(0.6))
    w = g.fresh([sizes[letter] for letter in second], x.dtype, 0.5)
    return g.node("Einsum", x, w, equation=f"{first},{second}->{result}")


def attention(g):
    x, depth = g.any("f", (2, 3, 4)), g.pick(3, 4, 8, 16)
    q, k, v = (g.node("MatMul", x, _weights(g, x, [x.shape[-1], depth], max(x.sizes[-1]))) for _ in range(3))
    scores = g.node(g.pick("Mul", "Div"), g.node("MatMul", q, _swap(g, k)), np.array(g.pick(0.5, 2), x.dtype))
    if g.chance(0.3):
        scores = g.node("Add", scores, g.partner(scores, widen=False))
    elif g.chance(0.3):
        scores = g.node("Where", g.partner(scores, "bool", widen=False), scores, np.array(-50, x.dtype), exact=True)
    return g.node("MatMul", g.node("Softmax", scores, axis=g.pick(-1, -1, -1, -2)), v)


def _window(g, x, dilate=True):
    """Attributes of a window that fits the smallest image."""
    space = x.least[2:]
    sizes, strides = ([g.pick(*options) for _ in space] for options in ((1, 2, 3, 3, 5), (1, 1, 1, 2, 2, 3)))
    if g.chance(0.2):
        strides = list(map(min, strides, sizes))  # beyond that, onnxruntime pads by a negative amount
        return {"kernel_shape": sizes, "strides": strides, "auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}
    gaps = [g.pick(1, 1, 1, 2) if dilate and extent > 1 else 1 for extent in space]
    pads = [g.between(0, size - 1) for size in sizes * 2]
    require(all(n + a + b > (k - 1) * d for n, a, b, k, d in zip(space, pads, pads[len(space) :], sizes, gaps)))
    return {"kernel_shape": sizes, "strides": strides, "pads": pads} | ({"dilations": gaps} if dilate else {})


def conv(g):
    x = g.any("f", _IMAGES)
    channels, window = g.fixed(x.shape[1]), _window(g, x)
    group = g.pick(*(n for n in (1, 1, 1, 2, 4, channels) if channels % n == 0))
    each, taps = g.pick(1, 1, 2) if group > 4 else g.size(), window["kernel_shape"]
    bias = g.fresh([group * each], x.dtype, fixed=0.9) if g.chance() else None
    terms = np.prod(taps) * channels / group
    if "auto_pad" in window or g.chance(0.75):
        w = _weights(g, x, [group * each, channels // group, *taps], terms)
        return g.node("Conv", x, w, bias, group=group, **window)
    extra = [g.between(0, stride - 1) for stride in window["strides"]]
    w = _weights(g, x, [channels, each, *taps], terms)
    return g.node("ConvTranspose", x, w, bias, group=group, output_padding=extra, **window)


def pool(g):
    x, op = g.any("f", _IMAGES), g.pick("Max", "Max", "Average", "Average", "Lp", "GlobalAverage", "GlobalMax")
    if op.startswith("Global"):
        return g.node(f"{op}Pool", x, exact=op == "GlobalMax")
    window = _window(g, x, dilate=op == "Max" or g.opset >= 19)
    if "pads" in window and op != "Lp":
        window["ceil_mode"] = g.between(0, 1)
    if op == "Average":
        window["count_include_pad"] = g.between(0, 1)
    return g.node(f"{op}Pool", x, outputs=g.between(1, 2) if op == "Max" else 1, exact=op == "Max", **window)


def resize(g):
    """By scales that floats hold exactly, since onnxruntime rounds its coordinates."""
    x, mode = g.any("f", [4]), g.pick("nearest", "nearest", "linear", "linear", "cubic")
    scales = [g.pick(0.5, 0.75, 1, 1.5, 2, 2, 2.5, 3) for _ in range(2)]
    # onnxruntime ignores a scale that leaves the size as it is.
    require(all(s == 1 or int(n * s) not in (0, n) for s, sizes in zip(scales, x.sizes[2:]) for n in sizes))
    options = {
        "coordinate_transformation_mode": g.pick("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"),
        "nearest_mode": g.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    }
    return g.node("Resize", x, None, np.float32([1, 1, *scales]), mode=mode, exact=mode == "nearest", **options)


STEPS = [*[reduce, matmul, conv, conv] * 4, *[softmax, norm, pool, pool, resize, spelled_out] * 2]
STEPS += [arg_extreme, top_k, cumulative, gemm, gemm, einsum, attention]
