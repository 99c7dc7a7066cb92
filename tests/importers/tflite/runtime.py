"""LiteRT, as the reference."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def reference(path, inputs, delegate=False):
    """The outputs by name. MediaPipe's transposed convolution exists only in the default delegate."""
    kernels = OpResolverType.AUTO if delegate else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    for info in interpreter.get_input_details():
        if tuple(info["shape"]) != inputs[info["name"]].shape:
            interpreter.resize_tensor_input(info["index"], inputs[info["name"]].shape)
    interpreter.allocate_tensors()
    for info in interpreter.get_input_details():
        interpreter.set_tensor(info["index"], inputs[info["name"]])
    interpreter.invoke()
    return {info["name"]: _result(interpreter, info) for info in interpreter.get_output_details()}


def _result(interpreter, info):
    """LiteRT tells the shape of an empty tensor, but refuses to give it."""
    return np.zeros(info["shape"], info["dtype"]) if 0 in info["shape"] else interpreter.get_tensor(info["index"])
