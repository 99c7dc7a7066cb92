"""Measures the figures of an adapter's GPU, as `--gpu` takes them."""

import dataclasses

from gpuconv.gpus import GPUS, clamped, format_gpu
from gpuconv.profile.roofline import measure_ceilings
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.variants import allowed_features, class_of


def describe_gpu(adapter: Adapter) -> str:
    """No API gives the other figures, so they are its class's, with fewer units for a slower GPU."""
    base, ceilings = GPUS[class_of(adapter)], measure_ceilings("webgpu", adapter)
    tflops = ceilings["gflops_per_s"] / 1e3
    gpu = dataclasses.replace(
        base,
        units=round(base.units * min(2 * tflops / base.tflops, 1)),  # a product reaches about half of a data sheet's
        gb_per_s=float(f"{ceilings['gb_per_s']:.3g}"),
        tflops=float(f"{tflops:.3g}"),
        dispatch_us=float(f"{1e3 * ceilings['dispatch_ms']:.3g}"),
        features=tuple(name for name in base.features if name in allowed_features(adapter, None)),
    )
    note = "gb_per_s, tflops and dispatch_us were measured, and the others are estimates"
    return f"# {adapter.name}\n# {note}\n{format_gpu(clamped(gpu))}"
