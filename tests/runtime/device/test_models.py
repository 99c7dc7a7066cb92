"""Sessions on a device: tensors in and out, and runs in flight."""

import gc
import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import gpuconv
from gpuconv.target import TARGETS
from tests.graphs import error, normal, parse, reference
from tests.runtime.control_cases import CASES
from tests.runtime.device.shaders import SCALE, each, times
from tests.runtime.test_state import DECODER, OPTIONS, steps

MODEL = parse(
    """(float[N, 24] x, int64[N] ids) => (float[N, 10] y, int64[N] best) {
        [embed] rows = Gather(table, ids)
        sum = Add(rows, x)
        y = MatMul(sum, w)
        best = ArgMax <axis = 1, keepdims = 0> (y)
    }""",
    table=normal(np.random.default_rng(0), 9, 24),
    w=normal(np.random.default_rng(1), 24, 10),
)


def convert(**options):
    return gpuconv.convert(MODEL, dims={"N": (1, 20)}, **options)


def feed(random, rows):
    return {"x": normal(random, rows, 24), "ids": random.integers(0, 9, rows)}


@pytest.mark.parametrize("limits", [{}, {"max_binding_bytes": 400}])
@pytest.mark.parametrize("shared", [True, False])
def test_a_kernel_a_model_and_a_kernel_need_no_host_copy(device, random, limits, shared):
    given, scale = feed(random, 13), device.kernel(SCALE)
    with gpuconv.Session(
        convert(limits=limits), **{"device": device} if shared else {"adapter": device.adapter}
    ) as session:
        x, ids = device.upload(device.tensor(given["x"]), device.tensor(given["ids"])).result()
        session.run(given)  # which loads the plan for these sizes
        before = device.stats
        scale(data=x, params=times(2), threads=x.size)
        outputs = session.run({"x": x, "ids": ids})
        scale(data=outputs["y"], params=times(3), threads=130)
        after = device.stats
        assert (after.uploaded_bytes, after.downloaded_bytes, after.submissions) == (
            before.uploaded_bytes,
            before.downloaded_bytes,
            before.submissions,
        )
        assert (before.bytes_in_use > 4000) == shared
        session.run(feed(random, 4))
    expected = reference(MODEL, given | {"x": 2 * given["x"]})
    assert error(outputs["y"].numpy(), 3 * expected["y"]) < 1e-5
    assert outputs["best"].numpy().dtype == np.int64 and np.array_equal(outputs["best"], expected["best"])


def test_a_fault_in_a_recorded_run_reaches_whatever_depends_on_it(device, random):
    session, good = gpuconv.Session(convert(), device=device), feed(random, 2)
    bad = session.run(good | {"ids": np.array([0, 99])}, on_device=True)
    fine = session.run(good, on_device=True)
    later = session.run({"x": device.tensor(good["x"]), "ids": bad["best"].copy()})
    del session  # its runs are still pending
    gc.collect()
    with pytest.raises(gpuconv.InputError, match="embed"):
        later["y"].numpy()
    assert error(fine["y"].numpy(), reference(MODEL, good)["y"]) < 1e-5


@pytest.mark.parametrize("target", TARGETS)
def test_map_keeps_runs_in_flight_and_yields_in_order(target, random):
    feeds, taken = [feed(random, rows) for rows in (3, 20, 1, 7, 7, 12)], []

    def source():
        for given in feeds:
            taken.append(reused := {name: array.copy() for name, array in given.items()})
            yield reused
            reused["x"][:] = 0

    with gpuconv.Session(convert(targets=[target])) as session:
        for number, outputs in enumerate(session.map(source(), in_flight=3)):
            assert len(taken) == min(number + 3, 6)
            assert error(outputs["y"], reference(MODEL, feeds[number])["y"]) < 1e-5
        futures = [session.run_async(given) for given in (feeds[0] | {"ids": np.full(3, 99)}, {}, feeds[1])]
    assert "embed" in str(futures[0].exception()) and "missing" in str(futures[1].exception())
    assert error(futures[2].result()["y"], reference(MODEL, feeds[1])["y"]) < 1e-5
    assert "closed" in str(session.run_async(feeds[0]).exception())


def test_state_and_control_flow_work_with_tensors(device, random):
    feeds, expected = zip(*steps(random, [2, 1, 1, 2]))
    with gpuconv.Session(gpuconv.convert(DECODER, **OPTIONS), device=device) as session:
        results = [session.run(feeds[0], on_device=True), session.run(feeds[1]), *session.map(feeds[2:])]
        assert all(error(np.asarray(outputs["y"]), y) < 1e-5 for outputs, y in zip(results, expected, strict=True))
        session.reset()
        session.run(feeds[0] | {"row": np.array(7)}, on_device=True)
        with pytest.raises(gpuconv.InputError, match="index"):
            session.run_async(feeds[1]).result()
    for model, feeds, options in list(CASES.values())[-3:]:
        with gpuconv.Session(gpuconv.convert(model, **options), device=device) as session:
            for given in feeds:
                outputs = session.run({name: device.tensor(array) for name, array in given.items()})
                assert all(
                    error(outputs[name].numpy(), array) < 1e-5 for name, array in reference(model, given).items()
                )


def test_tensors_that_do_not_fit_are_refused(device, random):
    given = feed(random, 2)
    with (
        gpuconv.Session(convert(targets=["wasm"])) as session,
        pytest.raises(gpuconv.UsageError, match="device=device"),
    ):
        session.run(given | {"x": device.tensor(given["x"])})
    session = gpuconv.Session(convert(), device=device)
    assert [(t.name, t.shape) for t in (session.inputs[0], session.outputs[1])] == [("x", ["N", 24]), ("best", ["N"])]
    for x, message in (device.zeros((2, 24), np.int32), "tensor of int32"), (device.zeros((2, 3)), "has shape"):
        with pytest.raises(gpuconv.InputError, match=message):
            session.run(given | {"x": x})
    device.close()
    with pytest.raises(gpuconv.UsageError, match="closed"):
        session.run(given)
    with gpuconv.Device(budget=1000) as small:
        with pytest.raises(gpuconv.OutOfMemoryError):
            gpuconv.Session(convert(), device=small)
        assert small.stats.bytes_in_use == 0


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_ten_thousand_mixed_operations_leave_memory_flat(device, random):
    scale, session = device.kernel(SCALE), gpuconv.Session(convert(), device=device)
    slots = [device.zeros(1) for _ in range(8)]

    def operate(count):
        for kind, slot, size in zip(
            random.integers(0, 20, count), random.integers(0, 8, count), random.integers(1, 20_000, count)
        ):
            if kind < 5:
                slots[slot] = device.tensor(np.ones(size, np.float32))
            elif kind < 13:
                scale(data=slots[slot], params=times(1), threads=64)
            elif kind < 15:
                slots[slot] = slots[slot - 1].copy()
            elif kind < 17:
                slots[slot].download()
            elif kind < 19:
                slots[slot].write(np.zeros(slots[slot].shape))
            else:
                slots[slot] = session.run(feed(random, size % 20 + 1), on_device=True)["y"]
        device.synchronize()
        gc.collect()
        return device.stats, len(gc.get_objects()), resident_bytes()

    (before, objects, resident), (after, more_objects, more_resident) = operate(3000), operate(10_000)
    assert after.peak_bytes < 2 * before.peak_bytes and after.bytes_pooled < 5 * after.peak_bytes
    assert more_objects - objects < 5000 and more_resident - resident < 30 << 20


def test_runs_at_ever_other_sizes_leave_the_drivers_memory_flat(device, random):
    model = parse("(float[N] x) => (float[N] y) { y = Neg(x) }")
    with gpuconv.Session(gpuconv.convert(model, dims={"N": (1, 100)}), device=device) as session:

        def run(count):
            for size in random.integers(1, 101, count):
                x = normal(random, size)
                assert np.array_equal(session.run({"x": x})["y"], -x)
            return resident_bytes()

        before = run(500)
        assert run(1500) - before < 20 << 20


@pytest.mark.parametrize("then", ["run", "close"])
def test_a_session_waits_for_a_flush_that_another_thread_has_begun(device, random, then, monkeypatch):
    """The model has no status word, since waiting for that would keep the runs in order too."""
    model = parse("(float[4] x, float[4] old) => (float[4] y, float[4] new) { new = Add(x, old) y = Neg(new) }")
    feeds = [{"x": normal(random, 4)} for _ in range(2)]
    expected = -np.cumsum([given["x"] for given in feeds], axis=0)
    session = gpuconv.Session(gpuconv.convert(model, state={"old": "new"}), device=device)
    first = session.run(feeds[0], on_device=True)
    driver, begun = device._queue._driver, threading.Event()
    monkeypatch.setattr(
        driver, "submit", lambda *given, real=driver.submit: (begun.set(), time.sleep(0.2), real(*given))
    )
    threading.Thread(target=device.flush).start()
    begun.wait(60)
    if then == "run":
        assert error(session.run(feeds[1])["y"], expected[1]) < 1e-5
    session.close()
    assert error(first["y"].numpy(), expected[0]) < 1e-5


def test_a_fault_that_was_raised_does_not_spoil_the_next_frame(device, random):
    session, good, out = gpuconv.Session(convert(), device=device), feed(random, 2), device.zeros((2, 10))
    copy = device.kernel(each("out[i] = a[i];"))

    def frame(given):
        copy(a=session.run(given, on_device=True)["y"], out=out, threads=20)

    frame(good | {"ids": np.array([0, 99])})
    frame(good)
    for _ in range(2):
        with pytest.raises(gpuconv.InputError, match="embed"):
            out.numpy()
    frame(good | {"x": device.tensor(good["x"].astype(np.float64))})
    assert error(out.numpy(), reference(MODEL, good)["y"]) < 1e-5


def test_map_gives_the_runs_in_flight_before_the_error_of_its_source(random):
    def source():
        yield from (feed(random, rows) for rows in (1, 2))
        raise OSError("the camera is gone")

    with gpuconv.Session(convert()) as session:
        results = session.map(source())
        assert [len(next(results)["y"]) for _ in range(2)] == [1, 2]
        with pytest.raises(OSError, match="camera"):
            next(results)
        with pytest.raises(gpuconv.UsageError, match="iterable"):
            session.map(None)
