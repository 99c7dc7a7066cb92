"""Tensors, the pool, and transfers."""

import asyncio
import copy
import gc
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import gpuconv
from gpuconv.runtime.device.futures import Stream
from tests.graphs import normal
from tests.runtime.device.shaders import SCALE, each, times

SLOW = each(
    "var x = a[i]; for (var n = 0; n < 3000; n++) { x = abs(x); x = max(x, a[(i + u32(n)) % 64]); } out[i] = x;"
)


def test_a_tensor_is_uploaded_at_its_first_use_and_only_then(device, random):
    array = normal(random, 1000)
    expected, held = array * 6 + 1, weakref.ref(array)
    a, scale = device.tensor(array, copy=False), device.kernel(SCALE)
    del array
    assert not a.on_device and (device.stats.uploaded_bytes, device.stats.bytes_in_use) == (0, 0) and held() is not None
    scale(data=a, params=times(2), threads=a.shape)
    scale(data=a, params=times(3, 1), threads=a.shape)
    assert held() is None and (device.stats.uploaded_bytes, device.stats.submissions) == (4000, 0)
    np.testing.assert_allclose(a.numpy(), expected, atol=1e-5)
    a.upload().result()
    assert (device.stats.uploaded_bytes, device.stats.downloaded_bytes) == (4000, 4000)


def test_a_tensor_does_not_follow_the_array_that_it_was_made_from(device):
    array = np.ones(3, np.float32)
    a = device.tensor(array)
    array[:] = 5
    a.numpy()[:] = 6
    assert a.upload().result().numpy().tolist() == [1, 1, 1]


@pytest.mark.parametrize("portable", ["", "1"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "uint32", "bool", "int64", "uint8", ">f8"])
def test_every_type_comes_back_from_a_copy_on_the_device(dtype, portable, random, monkeypatch):
    monkeypatch.setenv("GPUCONV_PORTABLE", portable)
    with gpuconv.Device() as device:
        for shape in (3, 5, 7), (), (0, 2), (3, 5, 7):
            array = np.asfortranarray(random.integers(0, 3, shape)).reshape(shape).astype(dtype)
            a, b = device.tensor(array), device.zeros(shape, dtype)
            assert not b.upload().result().numpy().any()
            a.upload()
            before = device.stats
            c = device.copy(a, b).result().copy()
            assert (device.stats.uploaded_bytes, device.stats.downloaded_bytes) == (
                before.uploaded_bytes,
                before.downloaded_bytes,
            )
            assert c.numpy().dtype == array.dtype.newbyteorder("=") and np.array_equal(c.numpy(), array)


def test_the_pool_reuses_a_buffer_without_showing_its_contents(device):
    first = device.tensor(np.ones(1000, np.float32)).upload().result()
    used = device.stats.bytes_in_use
    first.free()
    assert (device.stats.bytes_in_use, device.stats.bytes_pooled) == (0, used)
    assert not device.zeros(990).upload().result().numpy().any()
    gc.collect()
    assert device.tensor(np.arange(1000, dtype=np.int32)).upload().result().numpy().tolist() == list(range(1000))
    assert (device.stats.allocations, device.stats.pool_hits, device.stats.peak_bytes) == (1, 2, used)


def test_no_buffer_is_reused_while_the_device_may_still_read_it(device):
    """The device is far behind the host here, so a staging buffer or a tensor that came back early would show."""
    slow, results = device.kernel(SLOW), []
    for number in range(40):
        a, out = device.tensor(np.full(64, number, np.float32)), device.zeros(64)
        slow(a=a, out=out, threads=64)
        a.free()
        results.append(out.download() if number % 3 else out)
    assert [(r.result() if isinstance(r, gpuconv.Future) else r.numpy()).tolist() for r in results] == [
        [n] * 64 for n in range(40)
    ]
    assert device.stats.pool_hits >= 39


def test_the_budget_gives_a_clear_error_and_free_memory_makes_room():
    with gpuconv.Device(budget="1MiB") as device:
        a, b = device.zeros(200_000), device.tensor(np.ones(100_000, np.float32))
        device.kernel(SCALE)(data=a, params=times(1), threads=1)
        with pytest.raises(gpuconv.OutOfMemoryError, match=r"416.0 KiB more .* budget of 1.0 MiB"):
            b.upload()
        a.free()
        assert b.upload().result().numpy().all()
        assert device.stats.bytes_in_use + device.stats.bytes_pooled <= 1 << 20


def test_futures_end_in_order_take_callbacks_and_can_be_awaited(device):
    a, seen, done = device.tensor(np.zeros(4, np.float32)), [], threading.Event()
    for number in range(1, 6):
        a.write(np.full(4, number))
        a.download().add_done_callback(lambda future: seen.append(future.result()[0]))
    device.download(a).add_done_callback(lambda _: (seen.append(a.numpy()[0]), done.set()))
    assert done.wait(60) and sorted(seen) == [1, 2, 3, 4, 5, 5]

    async def both():
        return await asyncio.gather(a.download(), device.download(a, a))

    one, two = asyncio.run(both())
    assert one.tolist() == two[1].tolist() == [5] * 4


def test_many_buffers_are_written_in_one_go(device, random):
    for _ in "fresh", "recycled":
        arrays = [normal(random, size) for size in (3_000_000, 5, *[90_000] * 20)]
        tensors = device.upload(*map(device.tensor, arrays)).result()
        assert list(map(np.array_equal, device.download(*tensors).result(), arrays)) == [True] * len(arrays)
        for tensor in tensors:
            tensor.free()
    assert device.stats.pool_hits == 22


def test_threads_share_a_device(device):
    scale, shared = device.kernel(SCALE), device.zeros(100)

    def work(number):
        for _ in range(30):
            a = device.tensor(np.full(100 + number, number, np.float32))
            scale(data=a, params=times(2, 1), threads=a.size)
            scale(data=shared, params=times(1, 1), threads=100)
            assert (a.copy().numpy() == 2 * number + 1).all()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert (shared.numpy() == 180).all()


def test_a_result_does_not_wait_for_the_jobs_after_it():
    stream, started, first_may_end, second_may_end = Stream("test"), *(threading.Event() for _ in range(3))
    first = stream.add(gpuconv.Future(stream.finish), lambda: (started.set(), first_may_end.wait(60))[1])
    second = stream.add(gpuconv.Future(stream.finish), lambda: second_may_end.wait(60))
    started.wait(60)
    threading.Timer(0.05, first_may_end.set).start()
    assert first.result() and not second.done()
    second_may_end.set()
    assert second.result()


def test_a_callback_can_wait_for_a_later_future_with_a_timeout(device):
    a, later, seen = device.tensor(np.ones(64, np.float32)), gpuconv.Future(), gpuconv.Future()
    device._queue.then(later.result).add_done_callback(lambda done: seen.set_result(done.result().result(timeout=30)))
    later.set_result(a.upload())
    assert seen.result(timeout=60) is a


def test_callbacks_that_finish_other_jobs_do_not_nest():
    stream, order = Stream("test"), []
    for number in range(2000):
        future = stream.add(gpuconv.Future(stream.finish), partial(int, number), wake=False)
        future.add_done_callback(lambda done: (stream.finish(), order.append(done.result())))
    stream.finish()
    assert order == list(range(2000))


def test_fields_go_by_their_names(device):
    ab, ba = np.dtype([("a", "f4"), ("b", "i4")]), np.dtype([("b", "i8"), ("a", "f8")])
    made, written = device.tensor(np.array([(1, 2.5)], ba), ab), device.zeros(1, ab)
    written.write(np.array([(1, 2.5)], ba))
    assert (
        made.numpy().tolist()
        == written.numpy().tolist()
        == device.tensor([(2.5, 1)], ab).numpy().tolist()
        == [(2.5, 1)]
    )
    assert device.zeros(2, np.uint32).write([0, 2**31]).result().numpy().tolist() == [0, 2**31]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_pythons_copies_have_memory_of_their_own(device, duplicate):
    a = device.tensor(np.ones(4, np.float32)).upload().result()
    duplicate(a).free()
    device.zeros(4).upload()
    assert a.numpy().tolist() == [1] * 4 and (len(a), a.nbytes) == (4, 16)


@pytest.mark.parametrize("method", ["result", "exception"])
def test_ctrl_c_does_not_leave_a_future_locked(method):
    """The stream's thread may yet look at the future, and would wait for ever."""

    class Interrupted(threading.Condition):
        def __exit__(self, *error):
            signal.raise_signal(signal.SIGINT)
            return super().__exit__(*error)

    (future := gpuconv.Future()).set_result(1)
    lock = threading.Lock()
    future._condition = Interrupted(lock)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            getattr(future, method)()
    finally:
        signal.signal(signal.SIGINT, usual)
    assert not lock.locked()
