import signal

import pytest


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the long sweeps")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: a long test that runs only with --all")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("sweep")])
        items[:] = [item for item in items if not item.get_closest_marker("sweep")]


@pytest.fixture(autouse=True, scope="session")
def as_on_metal():
    """Every kernel that a test runs from Python meets the faults of Apple's devices."""
    from gpuconv.bundle import Bundle
    from tests.metal import emulate

    source = Bundle.source
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Bundle, "source", lambda bundle, kernel: emulate(source(bundle, kernel)))
        yield


@pytest.fixture
def random():
    import numpy as np

    return np.random.default_rng(0)


@pytest.fixture(scope="session", autouse=True)
def plain_terminal():
    """Tests read reports, whose wrapping and colours follow the caller's terminal."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", "80")
        for name in "FORCE_COLOR", "TTY_COMPATIBLE":
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell starts a background job with SIGINT ignored, and children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def exports(tmp_path_factory, monkeypatch):
    """Keeps exports for the whole run, and makes them in this process, which has already paid for its imports."""
    from gpuconv.sources import graphs, programs
    from gpuconv.sources.pytorch.__main__ import work

    shared = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("GPUCONV_CACHE", str((shared.parent if shared.name.startswith("popen-") else shared) / "cache"))
    for module in graphs, programs:
        monkeypatch.setattr(module, "run_worker", lambda arguments, *_: work(*arguments))
