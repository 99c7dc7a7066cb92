import dataclasses
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuconv
from gpuconv.target import TARGETS
from tests.graphs import parse

MODEL = parse(
    "(float[N] x, int64[M] at) => (float[?, ?] y) { [pick] p = Gather(x, at) y = Reshape(p, pairs) }",
    pairs=np.int64([-1, 2]),
)


def convert(target="webgpu"):
    return gpuconv.convert(MODEL, targets=[target], dims={"N": (4, 40, 4), "M": (0, 9)})


def feed(n=8, at=(1, -1)):
    return {"x": np.arange(n, dtype=np.float32), "at": np.int64(at)}


def test_a_steady_run_creates_nothing_and_submits_once(monkeypatch):
    from wgpu.backends.wgpu_native import _api

    from gpuconv.runtime.webgpu import native

    calls, library = Counter(), native.lib

    class Spy:
        def __getattr__(self, name):
            calls[name] += 1
            return getattr(library, name)

    with gpuconv.Session(convert()) as session:
        for n in 8, 40, 12:  # each plan is loaded, and its memory grown, by the first run that needs it
            session.run(feed(n))
        for module, name in (native, "lib"), (native, "libf"), (_api, "libf"):
            monkeypatch.setattr(module, name, Spy())
        for n in 8, 40, 12:
            assert session.run(feed(n))["y"].tolist() == [[1, n - 1]]
        monkeypatch.undo()
    assert calls["wgpuQueueSubmit"] == 3
    assert {name for name in calls if "Create" in name} == {"wgpuDeviceCreateCommandEncoder"}


def test_the_public_wgpu_path_gives_the_same(monkeypatch):
    monkeypatch.setenv("GPUCONV_PORTABLE", "1")
    with gpuconv.Session(convert()) as session:
        assert type(session.program.link).__module__.endswith(".link")
        assert [session.run(feed(n))["y"].tolist() for n in (8, 12)] == [[[1, 7]], [[1, 11]]]


@pytest.mark.parametrize("target", TARGETS)
def test_faults_are_errors_that_leave_the_session_working(target):
    wrong = [
        (feed(at=[8, 0]), "pick: an index is outside"),
        (feed(at=[0, 1, 2]), "cannot run with N=8, M=3"),
        (feed(n=6), "with N in 4..40:4"),
        (feed(at=[2**31, 0]), "does not fit the int32"),
    ]
    with gpuconv.Session(convert(target)) as session:
        for inputs, message in wrong:
            with pytest.raises(gpuconv.InputError, match=message):
                session.run(inputs)
            assert session.run(feed())["y"].tolist() == [[1, 7]]
        assert session.run(feed(at=[]))["y"].shape == (0, 2)
    with pytest.raises(gpuconv.Error, match="closed"):
        session.run(feed())


@pytest.mark.parametrize("target", TARGETS)
def test_threads_can_share_a_session(target):
    with gpuconv.Session(convert(target)) as session, ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: session.run(feed(n))["y"][0, 1], [4, 8, 12, 40] * 10)
        assert list(results) == [3, 7, 11, 39] * 10


def test_a_plan_that_needs_more_than_the_adapter_has_is_refused():
    bundle = convert()
    requires = dataclasses.replace(bundle.plan().requires, limits={"max_workgroup_bytes": 1 << 30})
    bundle.manifest.plans[0] = dataclasses.replace(bundle.plan(), requires=requires)
    with pytest.raises(gpuconv.DeviceError, match="needs max_workgroup_bytes of 1073741824"):
        gpuconv.Session(bundle)
