"""The standard's node cases, on the interpreter."""

import pytest

from gpuconv.errors import UnsupportedError
from gpuconv.importers import import_model
from gpuconv.options import Interface
from tests.importers.onnx import node_cases
from tests.importers.onnx.node_cases import all_cases, bfloat16_cases, check_case, interpret, plain_cases


@pytest.mark.parametrize("name", node_cases.passing_names())
def test_case(name):
    check_case(plain_cases()[name], interpret)


def test_missing_operators_are_refused_by_name():
    for case in filter(node_cases.is_refused, plain_cases().values()):
        with pytest.raises(UnsupportedError, match="unsupported operator"):
            check_case(case, interpret)


def test_cases_with_other_types_are_refused():
    for name in all_cases().keys() - plain_cases().keys() - bfloat16_cases().keys():
        model = all_cases()[name].model
        with pytest.raises(UnsupportedError):
            import_model(model, Interface())


@pytest.mark.parametrize("pattern", node_cases.EXCEPTIONS)
def test_exceptions_name_cases_that_convert(pattern):
    cases = [case for name, case in plain_cases().items() if node_cases.matches(name, [pattern])]
    assert cases
    for case in cases:
        inputs, outputs = case.data_sets[0]
        results = interpret(case.model, inputs)
        assert [(y.dtype, y.shape) for y in results] == [(y.dtype, y.shape) for y in outputs]
