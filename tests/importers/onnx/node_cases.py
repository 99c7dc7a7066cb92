"""Runs the ONNX standard's node cases through any runner."""

import functools
import re
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from gpuconv.backend import input_to_fix
from gpuconv.errors import UnsupportedError
from gpuconv.importers import import_model
from gpuconv.ir import interpreter
from gpuconv.ir.verifier import verify
from gpuconv.options import Interface

_PLAIN_TYPES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT DOUBLE"

# Cases whose expected values cannot be met, by the pattern of their names.
EXCEPTIONS = {
    r"bernoulli.*|training_dropout(_default)?(_mask)?": "it depends on numpy's random stream",
    r"logsoftmax_small_log_probability_.*_expanded(_ver18)?": "its graph takes the log of a sum that rounds to 1",
    r"attention_4d_causal_fp16_expanded": "it allows one float16 step, after a chain of operators that each round",
    r"log1p_near_negative_one_float64": "its input is -1 in float32",
    r"dft_inverse(_opset19)?": "it wants sums of float32 terms near 45 to cancel to within 1e-7",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts what a window overhangs beyond the padding, which onnxruntime does not"
    ),
}

# Cases that the interpreter passes, and that are refused for a device.
BEYOND_32_BITS = {
    r"bitcast_(float64_to_int64|int64_to_float64)": "it reads all 64 bits",
    r"unpack_uint32_axis(_expanded)?": "the standard defines it with int64 values of 2**31 and more",
}

# Operators that must be refused: they are outside the standard's numeric tensor operators.
REFUSED = {
    *["ImageDecoder", "DequantizePacked"],
    *["Adagrad", "Adam", "Momentum", "ArrayFeatureExtractor", "Binarizer", "TreeEnsemble"],
}


@functools.cache
def all_cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


@functools.cache
def plain_cases():
    """The cases, by name, whose inputs and outputs are all tensors of types that numpy has."""
    return _cases_with_types(_PLAIN_TYPES)


@functools.cache
def bfloat16_cases():
    """The cases that would be plain, but for tensors of bfloat16."""
    return _cases_with_types(f"{_PLAIN_TYPES} BFLOAT16", plain_cases())


def _cases_with_types(names, without=()):
    types = {getattr(onnx.TensorProto, name) for name in names.split()}
    return {
        name: case
        for name, case in all_cases().items()
        if name not in without
        and all(
            info.type.tensor_type.elem_type in types for info in (*case.model.graph.input, *case.model.graph.output)
        )
    }


def is_refused(case):
    return any(node.op_type in REFUSED for node in case.model.graph.node)


def matches(name, patterns):
    return any(re.fullmatch(f"test_(?:{pattern})", name) for pattern in patterns)


def passing_names():
    return [name for name, case in plain_cases().items() if not is_refused(case) and not matches(name, EXCEPTIONS)]


def interpret(model, arrays, sizes_from_inputs=False):
    """A runner. Inputs whose values conversion asks for are fixed, one by one."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = dict(zip((info.name for info in model.graph.input if info.name not in weights), arrays))
    fix = {}
    while True:
        try:
            samples = {name: array.shape for name, array in inputs.items() if name not in fix}
            graph = import_model(model, Interface(fix=fix, samples=samples, sizes_from_inputs=sizes_from_inputs))
            break
        except UnsupportedError as error:
            wanted = input_to_fix(error)
            if not wanted:
                raise
            fix[wanted] = inputs[wanted]
    verify(graph)
    outputs = interpreter.run(graph, inputs)
    return [outputs[info.name] for info in model.graph.output]


def check_case(case, runner):
    """Compare `runner(model, arrays)` with the case's outputs, at the case's own tolerances."""
    for inputs, outputs in case.data_sets:
        results = runner(case.model, [_array(data) for data in inputs])
        for result, expected in zip(results, map(_array, outputs), strict=True):
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
            if expected.dtype.name == "bfloat16":  # the standard's runner allows these two steps
                np.testing.assert_allclose(np.float32(result), np.float32(expected), max(case.rtol, 2**-6), case.atol)
            elif expected.dtype.kind == "f":
                np.testing.assert_allclose(result, expected, rtol=case.rtol, atol=case.atol)
            else:
                np.testing.assert_array_equal(result, expected)


def _array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)
