"""Ctrl-C, forks and the end of a process. Each runs in a child, since a fault here aborts or hangs."""

import subprocess
import sys

import pytest

import gpuconv
from tests.confined import ROOT
from tests.graphs import parse

START = """
import multiprocessing, random, signal, sys, threading, time
import numpy as np
import gpuconv
from tests.runtime.device.shaders import SCALE, times

device, bundle = gpuconv.Device(), gpuconv.load(sys.argv[1])
scale, session = device.kernel(SCALE), gpuconv.Session(bundle, device=device)
x = np.arange(64, dtype=np.float32)

def run():
    assert np.array_equal(session.run({"x": x})["y"], -x)

def mapped():
    assert [outputs["y"][1] for outputs in session.map({"x": x * n} for n in range(4))] == [0, -1, -2, -3]

def kernel():
    scale(data=(a := device.tensor(x)), params=times(2), threads=64)
    a.download()
    assert np.array_equal(a.numpy(), 2 * x)

def everything():
    run(), mapped(), kernel(), device.synchronize()

everything()
"""


@pytest.fixture
def child(tmp_path):
    gpuconv.convert(parse("(float[64] x) => (float[64] y) { y = Neg(x) }")).save(tmp_path / "out")

    def output(code):
        command = [sys.executable, "-c", START + code, tmp_path / "out"]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return output


@pytest.mark.parametrize("work", ["run", "mapped", "kernel"])
def test_everything_works_after_ctrl_c(child, work):
    caught = child(f"""
random.seed(0)
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
caught = 0
for _ in range(150):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 3e-3))
        end = time.monotonic() + 0.1  # Python ignores an interrupt in a finaliser
        while time.monotonic() < end:
            {work}()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        caught += 1
    everything()
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
print(caught)
""")
    assert int(caught) > 100


def test_a_forked_child_is_told_to_spawn(child):
    said = child("""
def refused():
    for use in gpuconv.Device, lambda: gpuconv.Session(bundle), run, mapped, kernel:
        try:
            use()
        except gpuconv.UsageError as error:
            print(error, flush=True)

forked = multiprocessing.get_context("fork").Process(target=refused)
forked.start()
forked.join()
everything()
""")
    assert said.count('get_context("spawn")') == 5


def test_a_thread_may_outlive_the_main_one(child):
    said = child("""
def late():
    threading.main_thread().join()
    everything()
    large = np.ones(3_000_000, np.float32)
    print(device.tensor(large).upload().result(timeout=60).numpy().sum())

threading.Thread(target=late).start()
""")
    assert float(said) == 3_000_000


def test_busy_daemon_threads_do_not_abort_the_exit(child):
    said = child("""
def busy():
    while True:
        run(), kernel()

for _ in range(4):
    threading.Thread(target=busy, daemon=True).start()
time.sleep(0.3)
print("done")
""")
    assert said == "done\n"
