"""Every kind of kernel agrees with numpy in float64."""

import pytest

from gpuconv.target import TARGETS
from tests.graphs import assert_matches_interpreter
from tests.targets.kernel_cases import CASES, FORCED


def check(case, target):
    graph, bundle = case.build(target)
    feeds = map(case.feed, (70, 1, 37) if graph.symbols else [None])
    assert_matches_interpreter(bundle, graph, *feeds, tolerance=case.tolerance)
    return bundle


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_kernel(name, target):
    check(CASES[name], target)


@pytest.mark.parametrize("name", FORCED)
def test_webgpu_algorithm(name):
    case = FORCED[name]
    bundle = check(case, "webgpu")
    source = "".join(map(bundle.source, bundle.manifest.kernels))
    marks = {"folded dispatch": "workgroup.y", "in place": "= result[", "fp16": "= halve("}
    used = (f"tile: {case.choice.tile}".replace("×", "x") if case.choice else marks[name]) in source
    assert used
