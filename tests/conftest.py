import pytest


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the long sweeps")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: a long test that runs only with --all")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("sweep")])
        items[:] = [item for item in items if not item.get_closest_marker("sweep")]


@pytest.fixture
def random():
    import numpy as np

    return np.random.default_rng(0)
