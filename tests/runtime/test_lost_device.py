"""A device that goes away in the middle of a command is an error, with exit status 3."""

import onnx
import pytest

from tests.confined import GIB, confined
from tests.graphs import parse

# Destroying a device is WebGPU's own way to lose it. It happens before the call of that number.
LOSE = """
import os, sys, gpuconv.cli
from gpuconv.runtime.webgpu.program import WebGpuProgram
from wgpu.backends.wgpu_native._ffi import lib

method, calls, portable, *line = sys.argv[1:]
os.environ["GPUCONV_PORTABLE"] = portable
original, left = getattr(WebGpuProgram, method), iter(range(int(calls), -10**6, -1))

def losing(program, *arguments, **keywords):
    if not next(left):
        lib.wgpuDeviceDestroy(program.gpu.device._internal)
    return original(program, *arguments, **keywords)

setattr(WebGpuProgram, method, losing)
sys.exit(gpuconv.cli.main(line))
"""
MOMENTS = [("_upload", 0), ("execute", 0), ("execute", 2), ("host_memory", 0), ("host_memory", 3), ("time_kernels", 0)]


@pytest.mark.parametrize(
    ("method", "calls", "portable"),
    [
        pytest.param(*moment, portable, marks=[] if (*moment, portable) == ("execute", 2, "") else pytest.mark.sweep)
        for moment in MOMENTS
        for portable in ("", "1")
    ],
)
def test_a_lost_device(method, calls, portable, tmp_path):
    onnx.save(parse("(float[64] x) => (float[64] y) { y = Sin(x) }"), tmp_path / "m.onnx")
    line = "profile", tmp_path / "m.onnx", "--adapter", "webgpu", "--runs", 3, "--no-roofline"
    result = confined("-c", LOSE, method, calls, portable, *line, memory=8 * GIB)
    assert result.returncode == 3 and "error: the device" in result.stderr, result.stderr
    assert "Traceback" not in result.stderr
