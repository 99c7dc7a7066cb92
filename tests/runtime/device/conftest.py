import pytest

import gpuconv


@pytest.fixture
def device():
    with gpuconv.Device() as device:
        yield device
