"""ONNX keeps channels on axis 1, and its older operators broadcast from a given axis."""

from gpuconv.ir.builder import Value
from gpuconv.nn.movement import axis_index, move_axis, reshape


def along(x: Value, axis: int, rank: int) -> Value:
    """x with trailing axes added, so that it broadcasts from `axis` on in a tensor of the given rank."""
    return reshape(x, (*x.shape, *[1] * (rank - axis_index(axis, rank) - x.rank))) if x.rank else x


def channels_last(x: Value) -> Value:
    return move_axis(x, 1, -1)


def channels_first(x: Value) -> Value:
    return move_axis(x, -1, 1)
