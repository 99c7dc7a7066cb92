"""Activations that are not single operations of the IR."""

from typing import Any

from gpuconv.ir import ops
from gpuconv.ir.ops import T


def relu(x: T) -> T:
    return ops.maximum(x, 0)


def relu6(x: T) -> T:
    return ops.clamp(x, 0, 6)


def leaky_relu(x: T, slope: Any) -> T:
    return _below_zero(x, x * slope)


def elu(x: T, alpha: float = 1.0) -> T:
    return _below_zero(x, alpha * ops.expm1(x))


def selu(x: T, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> T:
    return gamma * elu(x, alpha)


def celu(x: T, alpha: float = 1.0) -> T:
    return _below_zero(x, alpha * ops.expm1(x / alpha))


def thresholded_relu(x: T, threshold: float = 1.0) -> T:
    return ops.where(x > threshold, x, 0)


def hard_sigmoid(x: T, alpha: float = 0.2, beta: float = 0.5) -> T:
    return ops.clamp(alpha * x + beta, 0, 1)


def hard_swish(x: T) -> T:
    return x * hard_sigmoid(x, 1 / 6)


def swish(x: T, alpha: float = 1.0) -> T:
    return x * ops.sigmoid(x * alpha)


def softplus(x: T) -> T:
    """log(1 + exp(x)), in a form that does not overflow."""
    return relu(x) + ops.log1p(ops.exp(-abs(x)))


def softsign(x: T) -> T:
    return x / (1 + abs(x))


def mish(x: T) -> T:
    return x * ops.tanh(softplus(x))


def _below_zero(x: T, replacement: T) -> T:
    return ops.where(x < 0, replacement, x)
