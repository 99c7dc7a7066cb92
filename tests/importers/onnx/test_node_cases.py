"""The standard's node cases, on the interpreter."""

from functools import partial

import pytest

from gpuconv.errors import UnsupportedError
from gpuconv.importers import import_model
from gpuconv.options import Interface
from tests.importers.onnx import node_cases
from tests.importers.onnx.node_cases import all_cases, bfloat16_cases, check_case, interpret, plain_cases

SIZED = ["ConstantOfShape", "Expand", "OneHot", "Pad", "Range", "Reshape", "Resize", "Slice", "Split", "Tile", "TopK"]


@pytest.mark.parametrize("name", node_cases.passing_names())
def test_case(name):
    check_case(plain_cases()[name], interpret)


@pytest.mark.parametrize("operator", SIZED)
def test_cases_pass_with_their_sizes_as_data(operator):
    cases = [plain_cases()[name] for name in node_cases.passing_names()]
    chosen = [case for case in cases if [node.op_type for node in case.model.graph.node] == [operator]]
    assert chosen
    for case in chosen:
        check_case(case, partial(interpret, sizes_from_inputs=True))


def test_missing_operators_are_refused_by_name():
    cases = list(filter(node_cases.is_refused, plain_cases().values()))
    assert {node.op_type for case in cases for node in case.model.graph.node} >= node_cases.REFUSED
    for case in cases:
        with pytest.raises(UnsupportedError, match="unsupported operator"):
            check_case(case, interpret)


def test_cases_with_other_types_are_refused():
    names = all_cases().keys() - plain_cases().keys() - bfloat16_cases().keys()
    assert names
    for name in names:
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
