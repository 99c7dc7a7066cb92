import pytest

from gpuconv.target import TARGETS


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param
