"""The operators of graph models: TensorFlow's, with those that only TF.js has or that it reads in its own way."""

from collections.abc import Callable, Sequence
from typing import Any

from gpuconv.errors import ModelError
from gpuconv.importers.arguments import Ints, option, scalar
from gpuconv.importers.tensorflow import TENSORFLOW, control, linear, windows
from gpuconv.importers.tensorflow.control import Function
from gpuconv.importers.tensorflow.table import Table
from gpuconv.ir.builder import Builder, Value
from gpuconv.ir.dtypes import DType, is_float
from gpuconv.ir.shape import describe
from gpuconv.nn.activation import leaky_relu
from gpuconv.nn.arithmetic import floor_div
from gpuconv.nn.ranges import arange

Dims = Sequence[int | None] | None

OPERATORS = Table({**TENSORFLOW, "Mod": TENSORFLOW["FloorMod"]})
del OPERATORS["Range"]
op = OPERATORS.op

_ACTIVATIONS = ["Relu", "Relu6", "Elu", "Sigmoid", "Tanh", "LeakyRelu", "Prelu"]


@op("Div")
def divide(a: Value, b: Value) -> Value:
    """TF.js rounds the quotient of integers down."""
    return a / b if is_float(a.dtype) else floor_div(a, b)


@op("Range")
def range_(start: Value, limit: Value, delta: Value) -> Value:
    """TF.js counts the elements in float64."""
    return arange(scalar(start), scalar(limit), scalar(delta))


@op("Identity", "IdentityN", "LoopCond", "NoOp", "Snapshot", "StopGradient", structured=True)
def identity(*inputs: Any) -> list[Any]:
    return list(inputs)


@op("PlaceholderWithDefault")
def default(x: Value, *, dtype: DType, shape: Dims = None) -> Value:
    return ensure_shape(x.cast(dtype), shape=shape)


@op("EnsureShape")
def ensure_shape(x: Value, *, shape: Dims) -> Value:
    if shape is not None:
        message = f"its input has the shape {describe(x.shape)}, not {list(shape)}"
        if x.rank != len(shape):
            raise ModelError(message)
        for extent, wanted in zip(x.shape, shape):
            x.builder.require_equal(extent, extent if wanted is None else wanted, message)
    return x


@op("If", "StatelessIf", structured=True)
def branch(
    condition: Value, *inputs: Any, then_branch: Function, else_branch: Function, output_shapes: Sequence[Dims] = ()
) -> list[Any]:
    """`output_shapes` are hints, and the true shapes follow from the inputs."""
    return control.branch(condition, lambda: then_branch(inputs), lambda: else_branch(inputs))


@op("While", "StatelessWhile", structured=True)
def loop(*inputs: Any, node: Builder, cond: Function, body: Function, output_shapes: Sequence[Dims] = ()) -> list[Any]:
    return control.loop(node, cond, body, inputs)


def _finish(y: Value, steps: Sequence[str], operands: Sequence[Value], alpha: float, data_format: str) -> Value:
    """The operators that were fused into a product, each of which may take the next operand."""
    if len(operands) != sum(step in ("BiasAdd", "Prelu") for step in steps):
        raise ModelError(f"the fused operators {list(steps)} do not take {len(operands)} more inputs")
    pending = iter(operands)
    for step in steps:
        if option("a fused operator", step, ["BiasAdd", "NoOp", *_ACTIVATIONS]) == "BiasAdd":
            y = windows.bias_add(y, next(pending), data_format=data_format)
        elif step in ("LeakyRelu", "Prelu"):
            y = leaky_relu(y, next(pending) if step == "Prelu" else alpha)
        elif step != "NoOp":
            y = TENSORFLOW[step].function(y)
    return y


def _fused(convolve: Callable[..., Value]) -> Callable[..., Value]:
    def operator(
        x: Value,
        filters: Value,
        *operands: Value,
        fused_ops: Sequence[str],
        strides: Ints,
        padding: str,
        dilations: Ints = (),
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
        filter_format: str = "HWIO",
        leakyrelu_alpha: float = 0.2,
        epsilon: float = 0.0,  # belongs to a fused batch norm, which is refused
    ) -> Value:
        option("filter_format", filter_format, ["HWIO"])
        y = convolve(
            x,
            filters,
            strides=strides,
            padding=padding,
            dilations=dilations,
            explicit_paddings=explicit_paddings,
            data_format=data_format,
        )
        return _finish(y, fused_ops, operands, leakyrelu_alpha, data_format)

    return operator


op("_FusedConv2D")(_fused(windows.conv))
op("FusedDepthwiseConv2dNative")(_fused(windows.depthwise_conv))


@op("_FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *operands: Value,
    fused_ops: Sequence[str],
    transpose_a: bool = False,
    transpose_b: bool = False,
    leakyrelu_alpha: float = 0.2,
    epsilon: float = 0.0,  # belongs to a fused batch norm, which is refused
) -> Value:
    y = linear.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return _finish(y, fused_ops, operands, leakyrelu_alpha, "NHWC")
