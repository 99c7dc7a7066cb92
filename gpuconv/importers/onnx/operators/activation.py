"""Activations."""

from gpuconv.importers.arguments import option
from gpuconv.importers.onnx.operators.axes import along
from gpuconv.importers.onnx.table import Context, op
from gpuconv.ir import ops
from gpuconv.ir.builder import Value
from gpuconv.nn import activation
from gpuconv.nn.arithmetic import as_float

op("Relu")(activation.relu)
op("Sigmoid")(ops.sigmoid)
op("HardSwish")(activation.hard_swish)
op("Softplus")(activation.softplus)
op("Softsign")(activation.softsign)
op("Mish")(activation.mish)


@op("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return activation.leaky_relu(x, alpha)


@op("PRelu")
def prelu(x: Value, slope: Value, *, node: Context) -> Value:
    by_channel = node.opset < 7 and slope.rank == 1 and x.rank > 1
    return activation.leaky_relu(x, along(slope, 1, x.rank) if by_channel else slope)


@op("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return activation.elu(x, alpha)


@op("Selu")
def selu(x: Value, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Value:
    return activation.selu(x, alpha, gamma)


@op("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return activation.celu(x, alpha)


@op("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return activation.thresholded_relu(x, alpha)


@op("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return activation.hard_sigmoid(x, alpha, beta)


@op("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return activation.swish(x, alpha)


@op("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return ops.gelu(x) if option("approximate", approximate, ["none", "tanh"]) == "none" else ops.gelu_tanh(x)


@op("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    y = as_float(x)
    return ops.where(y < -lambd, y + bias, ops.where(y > lambd, y - bias, 0)).cast(x.dtype)
