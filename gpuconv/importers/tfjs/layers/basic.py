"""Dense layers, activations, normalisations, merges and changes of shape."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from gpuconv.errors import ModelError, UnsupportedError
from gpuconv.importers.arguments import option
from gpuconv.importers.tfjs.layers.table import Context, Writer, activation_called, layer
from gpuconv.ir import index as ix
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.ir.dtypes import BOOL, INT32
from gpuconv.ir.shape import describe
from gpuconv.nn import activation as activations
from gpuconv.nn import movement, reduction
from gpuconv.nn.linear import matmul
from gpuconv.nn.movement import axis_index

Axes = int | Sequence[int]


def _axes(given: Axes, x: Value) -> list[int]:
    return sorted(axis_index(axis, x.rank) for axis in ([given] if isinstance(given, int) else given))


def _along(node: Context, name: str, x: Value, axes: Sequence[int]) -> Value:
    """A weight that spans some axes of x, shaped to broadcast against it."""
    weight = node.weight(name, [x.shape[axis] for axis in axes])
    return movement.reshape(weight, [x.shape[axis] if axis in axes else 1 for axis in range(axes[0], x.rank)])


@layer("Dense")
def dense(x: Value, *, node: Context, units: int, activation: str | None = None, use_bias: bool = True) -> Value:
    return node.finish(matmul(x, node.weight("kernel", (x.shape[-1], units))), use_bias, activation)


@layer("Embedding")
def embedding(
    x: Value, *, node: Context, input_dim: int, output_dim: int, mask_zero: bool = False, input_length: object = None
) -> Value:
    """`input_length` only describes the input."""
    y = movement.gather(node.weight("embeddings", (input_dim, output_dim)), x.cast(INT32), 0)
    return node.masked(y, ~ops.equal(x, 0) if mask_zero else None)


@layer("Masking")
def masking(x: Value, *, node: Context, mask_value: float = 0.0) -> Value:
    counts = reduction.reduce("max", ~ops.equal(x, mask_value), [-1])
    return node.masked(ops.where(movement.unsqueeze(counts, [-1]), x, 0), counts)


@layer("Dropout", "SpatialDropout1D", "SpatialDropout2D", "AlphaDropout", "GaussianDropout", "GaussianNoise")
def noise(x: Value, *, rate: float = 0, stddev: float = 0, noise_shape: object = None, data_format: str = "") -> Value:
    """These act only in training."""
    return x


@layer("Activation")
def activate(x: Value, *, activation: str | None) -> Value:
    return activation_called(activation)(x)


@layer("ReLU")
def relu(x: Value, *, max_value: float | None = None, negative_slope: float = 0, threshold: float = 0) -> Value:
    plain = not negative_slope and not threshold
    y = activations.relu(x) if plain else ops.where(x > threshold, x, (x - threshold) * negative_slope)
    return y if max_value is None else ops.minimum(y, max_value)


@layer("LeakyReLU")
def leaky_relu(x: Value, *, alpha: float = 0.3) -> Value:
    return activations.leaky_relu(x, alpha)


@layer("PReLU")
def parametric_relu(x: Value, *, node: Context, shared_axes: Axes = ()) -> Value:
    shared = _axes(shared_axes, x)
    shape = [1 if axis in shared else x.shape[axis] for axis in range(1, x.rank)]
    return activations.leaky_relu(x, node.weight("alpha", shape))


@layer("ELU")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return activations.elu(x, alpha)


@layer("ThresholdedReLU")
def thresholded_relu(x: Value, *, theta: float = 1.0) -> Value:
    return activations.thresholded_relu(x, theta)


@layer("Softmax")
def softmax(x: Value, *, node: Context, axis: Axes = -1) -> Value:
    if node.mask(x) is not None:
        raise UnsupportedError("its input has a mask, which lacks the last axis; use a softmax activation instead")
    return reduction.softmax(x, _axes(axis, x))


@layer("Rescaling")
def rescale(x: Value, *, scale: float | Sequence[float], offset: float | Sequence[float] = 0) -> Value:
    return x * x.builder.constant(scale, x.dtype) + x.builder.constant(offset, x.dtype)


@layer("BatchNormalization")
def batch_norm(
    x: Value, *, node: Context, axis: Axes = -1, epsilon: float = 1e-3, center: bool = True, scale: bool = True
) -> Value:
    axes = _axes(axis, x)
    gamma = _along(node, "gamma", x, axes) if scale else x.builder.constant(1, x.dtype)
    beta = _along(node, "beta", x, axes) if center else x.builder.constant(0, x.dtype)
    average, variance = (_along(node, name, x, axes) for name in ("moving_mean", "moving_variance"))
    return reduction.batch_norm(x, gamma, beta, average, variance, epsilon)


@layer("LayerNormalization")
def layer_norm(
    x: Value, *, node: Context, axis: Axes = -1, epsilon: float = 1e-3, center: bool = True, scale: bool = True
) -> Value:
    axes = _axes(axis, x)
    y = reduction.standardize(x, axes, epsilon)
    y = y * _along(node, "gamma", x, axes) if scale else y
    return y + _along(node, "beta", x, axes) if center else y


@layer("Flatten")
def flatten(x: Value, *, data_format: str = "channels_last") -> Value:
    if option("data_format", data_format, ["channels_last", "channels_first"]) == "channels_first" and x.rank > 1:
        x = movement.move_axis(x, 1, -1)
    return movement.reshape(x, (x.shape[0], ix.product(x.shape[1:])))


@layer("Reshape")
def reshape(x: Value, *, target_shape: Sequence[int | None]) -> Value:
    known = ix.product(size for size in target_shape if size is not None and size >= 0)
    rest = ix.product(x.shape[1:]) // known
    return movement.reshape(x, (x.shape[0], *(rest if size is None or size < 0 else size for size in target_shape)))


@layer("Permute")
def permute(x: Value, *, dims: Sequence[int]) -> Value:
    return movement.transpose(x, [0, *dims])


@layer("RepeatVector")
def repeat(x: Value, *, n: int) -> Value:
    return movement.tile(movement.unsqueeze(x, [1]), [1, n, 1])


def _joint_mask(node: Context, inputs: Sequence[Value]) -> Value | None:
    """A step of a merged sequence counts if it does in every input, or for Keras 3 in any. TF.js takes the first."""
    given = [mask for x in inputs if (mask := node.mask(x))]
    if node.store.writer is Writer.KERAS_3:
        return reduce(operator.or_, given) if len(given) == len(inputs) else None
    return reduce(operator.and_, given) if given and node.store.writer is Writer.KERAS_2 else None


def _merge(combine: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def merge(*inputs: Value, node: Context) -> Value:
        """An input of lower rank gains axes after the batch."""
        linear = combine in (operator.add, operator.sub)
        if not linear and node.store.writer is Writer.KERAS_3 and any(map(node.mask, inputs)):
            raise UnsupportedError("an input has a mask; convert the model to a graph model instead")
        rank = max(x.rank for x in inputs)
        parts = (movement.unsqueeze(x, range(1, 1 + rank - x.rank)) if x.rank < rank else x for x in inputs)
        return node.masked(reduce(combine, parts), _joint_mask(node, inputs))

    return merge


add = layer("Add")(_merge(operator.add))
layer("Subtract")(_merge(operator.sub))
layer("Multiply")(_merge(operator.mul))
layer("Maximum")(_merge(ops.maximum))
layer("Minimum")(_merge(ops.minimum))


@layer("Average")
def average(*inputs: Value, node: Context) -> Value:
    total = add(*inputs, node=node)
    return node.masked(total / len(inputs), node.mask(total))


@layer("Concatenate")
def concatenate(*inputs: Value, node: Context, axis: int = -1) -> Value:
    y = movement.concat(inputs, axis)
    if axis_index(axis, y.rank) == y.rank - 1 or node.store.writer is Writer.TFJS or not any(map(node.mask, inputs)):
        return node.masked(y, _joint_mask(node, inputs))
    masks = [node.mask(x) or y.builder.full(x.shape[:-1], True, BOOL) for x in inputs]
    return node.masked(y, movement.concat(masks, axis_index(axis, y.rank)))


@layer("Dot")
def dot(a: Value, b: Value, *, axes: Axes, normalize: bool = False) -> Value:
    def rows(x: Value, axis: int) -> Value:
        """[batch, others, axis]"""
        if axis_index(axis, x.rank) == 0:
            raise ModelError(f"the batch axis of {describe(x.shape)} cannot be summed")
        if normalize:
            x = x * ops.rsqrt(ops.maximum(reduction.reduce("add", x * x, [axis], keep_dims=True), 1e-12))
        return movement.move_axis(x, axis, -1)

    a, b = map(rows, (a, b), (axes, axes) if isinstance(axes, int) else axes)
    left, right = (movement.reshape(x, (x.shape[0], ix.product(x.shape[1:-1]), x.shape[-1])) for x in (a, b))
    product = matmul(left, movement.move_axis(right, 1, 2))
    return movement.reshape(product, (a.shape[0], *((*a.shape[1:-1], *b.shape[1:-1]) or [1])))
