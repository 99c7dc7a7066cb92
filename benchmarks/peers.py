"""What gpuconv is measured against. Each function loads a model and returns one run of it."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np


@cache
def _webgpu_device() -> Any:
    import onnxruntime
    import onnxruntime_ep_webgpu as provider

    onnxruntime.register_execution_provider_library("webgpu", provider.get_library_path())
    return next(device for device in onnxruntime.get_ep_devices() if device.ep_name == provider.get_ep_name())


def webgpu_session(path: Path, capture: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.enable_mem_pattern = False
    options.add_provider_for_devices([_webgpu_device()], {"enableGraphCapture": str(int(capture)), "enableInt64": "1"})
    return onnxruntime.InferenceSession(path, options)


def onnxruntime_webgpu(path: Path, x: np.ndarray, y: np.ndarray) -> Callable[[], np.ndarray]:
    """Its fastest mode, graph capture. That needs both ends bound on the device, so a run copies in and out."""
    session = webgpu_session(path, capture=True)
    ends = [session.create_ortvalue_from_shape_and_type(end.shape, end.dtype.type, "webgpu") for end in (x, y)]
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", ends[0])
    binding.bind_ortvalue_output("y", ends[1])

    def run() -> np.ndarray:
        ends[0].update_inplace(x)
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]

    return run


def cuda_graph(name: str) -> Callable[[], Any]:
    """cuDNN and cuBLAS in true float32, with no transfers and no gaps between launches: the vendor's ceiling."""
    import torch

    from benchmarks.workloads import build

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    model, x = (part.cuda() for part in build(name))
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            model(x)
        with torch.cuda.graph(graph):
            model(x)

    def run() -> Any:
        graph.replay()
        torch.cuda.synchronize()
        return model, x  # the graph points into their memory

    return run
